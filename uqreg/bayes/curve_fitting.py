"""Fit a curve by least squares."""

import itertools
from functools import partial

import jax
import numpy as np
import pandas as pd
import scipy.optimize
import scipy.stats

from uqreg.arrays import AnyArray, Array
from uqreg.bayes.curve import Curve
from uqreg.bayes.problem import padded_rows
from uqreg.compiled import padded_size, precision
from uqreg.design.training import Training
from uqreg.errors import UqregError


@partial(jax.jit, static_argnums=0)
def with_jacobian(curve: Curve, theta: AnyArray, x: list[AnyArray], y: AnyArray) -> AnyArray:
    """Compute the residuals, and their slopes in the parameters."""

    def residuals(theta: AnyArray) -> AnyArray:
        return curve(theta, x) - y

    return residuals(theta), jax.jacfwd(residuals)(theta)


def least_squares(
    curve: Curve, training: Training, start: Array, bounds: Array
) -> tuple[pd.DataFrame, float]:
    """Return each parameter's estimate and standard error, and the residual deviation."""
    chosen, weights = padded_rows(
        training, slice(0, len(training.y)), padded_size(len(training.y), 64)
    )
    x, y = curve.inputs(training.rows[chosen]), training.y[chosen]
    errors = training.rows.known.get("y_err", np.zeros(1))
    root = np.sqrt(weights) / (errors[chosen] if errors.all() else 1.0)

    def both(theta: Array) -> tuple[Array, Array]:
        residuals, jacobian = map(np.asarray, with_jacobian(curve, theta, x, y))
        residuals = np.where(np.abs(residuals) < 1e140, residuals, 1e140)
        return root * residuals, root[:, None] * np.nan_to_num(jacobian, posinf=0, neginf=0)

    with precision(double=True), np.errstate(all="ignore"):
        if not np.isfinite(with_jacobian(curve, start, x, y)[0]).all():
            raise UqregError("The curve is not a finite number on every row at its start values.")
        # Hard curves have plateaus, and each way of scaling the steps falls onto different ones.
        tolerances = dict.fromkeys(("ftol", "xtol", "gtol"), 1e-15)
        fits = [
            scipy.optimize.least_squares(
                *(lambda t: both(t)[0], start, lambda t: both(t)[1], bounds),
                x_scale=scale,
                max_nfev=3_000,
                **tolerances,
            )
            for scale in (1.0, "jac", np.where(start != 0, np.abs(start), 1.0))
        ]
        least = min(fit.cost for fit in fits)
        tied = [
            fit for fit in fits if fit.cost <= least * (1 + 1e-7) + 1e-24 * (root * y) @ (root * y)
        ]
        best = min(
            tied, key=lambda fit: np.abs(np.arcsinh(fit.x * 1e9) - np.arcsinh(start * 1e9)).sum()
        )

        df = weights.sum() - len(start)
        sigma = np.sqrt(2 * best.cost / df) if df > 0 else np.nan
        lengths = np.linalg.norm(best.jac, axis=0).clip(1e-300)
        _, singular, axes = np.linalg.svd(best.jac / lengths, full_matrices=False)
        error = sigma * np.linalg.norm(axes.T / singular.clip(1e-300), axis=1) / lengths
    table = pd.DataFrame({"estimate": best.x, "std_error": error}, list(curve.parameters))
    return table, float(np.sqrt(np.average((best.fun / root.clip(1e-300)) ** 2, weights=weights)))


def segmented_start(curve: Curve, training: Training) -> tuple[Array, Array]:
    """Search a grid for the breaks; return start values, and bounds that keep breaks in order."""
    (x,), root, count = curve.inputs(training.rows), np.sqrt(training.weights), curve.breaks
    distinct = np.unique(x)
    if len(distinct) < 2 * count + 3:
        raise UqregError(f"A line with {count} break(s) needs {2 * count + 3} distinct inputs.")
    every = -(-len(x) // 2_000)
    x, y, root = x[::every], training.y[::every], root[::every]

    def solve(breaks: tuple[float, ...]) -> tuple[Array, float]:
        columns = np.column_stack(
            [np.ones(len(x)), x - x[0], *(np.maximum(x - b, 0) for b in breaks)]
        )
        coef = np.linalg.lstsq(columns * root[:, None], y * root)[0]
        return coef, float(np.sum((root * (columns @ coef - y)) ** 2))

    size = {1: 100, 2: 40, 3: 20}.get(count, 13)
    grid = np.quantile(distinct[1:-1], (np.arange(size) + 0.5) / size)
    breaks = min(itertools.combinations(grid, count), key=lambda each: solve(each)[1])
    coef = solve(breaks)[0]
    start = np.r_[coef[0] - coef[1] * x[0], coef[1], np.column_stack([coef[2:], breaks]).ravel()]
    edges = np.r_[distinct[1], np.convolve(breaks, [0.5, 0.5])[1:-1], distinct[-2]]
    bounds = np.tile([[-np.inf], [np.inf]], len(start))
    bounds[:, 3::2] = edges[:-1], edges[1:]
    return start, bounds
