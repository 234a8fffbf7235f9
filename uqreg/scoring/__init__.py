"""Scores of predictive distributions against what was observed."""
