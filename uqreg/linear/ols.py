"""Ordinary least squares: the baseline that every model is scored against."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.special

from uqreg.design.rank import entangled, warn_if_entangled
from uqreg.design.training import Training
from uqreg.errors import UqregError, check_fraction
from uqreg.estimator import TableRegressor
from uqreg.linear.least_squares import LeastSquares, solve


class OLS(TableRegressor):
    posterior_: LeastSquares

    def __init__(self, *, formula=None, fit_intercept=True, offset=None, exposure=None) -> None:
        self._store(locals())

    def _fit(self, training: Training) -> dict[str, Any]:
        rows, design = training.rows, training.rows.design
        exposure = rows.known.get("exposure", 1.0)
        rate = training.y / exposure - rows.known.get("offset", 0.0)
        fit = solve(rows.matrix(), rate, training.weights * exposure, training.weights.sum(), intercept=design.terms.has_intercept)
        return {"posterior_": fit, "df_resid_": fit.df}
