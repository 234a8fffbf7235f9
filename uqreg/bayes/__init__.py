"""Bayesian models, written in NumPyro, and the engines that fit them."""
