"""Predictive distributions and the few forms that they take."""

from uqreg.predictive.predictive import Predictive

__all__ = ["Predictive"]
