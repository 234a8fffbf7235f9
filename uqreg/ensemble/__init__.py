"""Deep ensembles: networks trained in JAX, calibrated and evaluated in NumPy."""
