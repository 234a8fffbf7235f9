"""Benchmarks from config files: data sets, splits, jobs and the runner."""
