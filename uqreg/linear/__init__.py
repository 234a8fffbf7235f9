"""Ordinary least squares and classical inference."""
