"""From a user's file to a saved model, and from a saved model to predictions."""
