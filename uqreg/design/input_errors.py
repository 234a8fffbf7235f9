"""Features measured with error: what their true values may be, and the noise that they add.

True values are taken to be normal around a linear function of the exact features.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from uqreg.arrays import AnyArray, Array, namespaces
from uqreg.design.design import Rows
from uqreg.design.factors import Number
from uqreg.design.known import X_ERR
from uqreg.design.training import Training
from uqreg.errors import UqregError

MAX_FEATURES = 10
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(5)


def errors_of(rows: Rows) -> dict[str, Array]:
    """Map each feature that has errors to their standard deviation in each row."""
    return {k.removeprefix(X_ERR): v for k, v in rows.known.items() if k.startswith(X_ERR)}


class Population(NamedTuple):
    """The measurements' distances from their regression on the exact features."""

    residuals: Array  # (n, m)
    errors: Array  # (n, m)
    covariance: Array  # (m, m) of the true values


def describe_population(training: Training) -> Population:
    """Estimate how the true values are spread, by taking the errors' variance away."""
    rows, weights, errors = training.rows, training.weights, errors_of(training.rows)
    if len(errors) > MAX_FEATURES:
        raise UqregError(f"x_err takes at most {MAX_FEATURES} features; got {len(errors)}.")
    for name in errors:
        uses = [
            f
            for f in rows.design.factors.values()
            if isinstance(f, Number) and name in f.variable.columns
        ]
        if [factor.variable.name for factor in uses] != [name] or np.isnan(rows.values[name]).any():
            raise UqregError(
                f"x_err needs {name!r} to be a numeric feature, untransformed and without gaps."
            )
    measured, sd = (
        np.column_stack(each) for each in ([rows.values[k] for k in errors], [*errors.values()])
    )
    exact = rows.with_values({name: np.zeros(len(rows)) for name in errors}).matrix()
    exact = (exact - exact[0]) / np.where(np.ptp(exact, axis=0) > 0, np.ptp(exact, axis=0), 1)
    exact, root = np.column_stack([np.ones(len(rows)), exact]), np.sqrt(weights)[:, None]
    coef, _, rank, _ = np.linalg.lstsq(exact * root, (measured - measured[0]) * root)
    residuals = measured - measured[0] - exact @ coef
    total = (residuals.T * weights) @ residuals / max(weights.sum() - rank, 1)
    noise = np.average(sd**2, axis=0, weights=weights)
    for name, spread, error in zip(errors, np.diag(total), noise, strict=True):
        if error >= spread:
            raise UqregError(
                f"The errors of {name!r} (sd {error**0.5:.3g}) are as large as its whole spread "
                f"given the other features (sd {spread**0.5:.3g}), so it says nothing."
            )
    unit = np.sqrt(np.diag(total))
    values, vectors = np.linalg.eigh((total - np.diag(noise)) / unit / unit[:, None])
    return Population(
        residuals, sd, (vectors * values.clip(0.01)) @ vectors.T * unit * unit[:, None]
    )


def true_values(population: Population) -> tuple[AnyArray, AnyArray, AnyArray]:
    """Condition on each measurement in turn, with NumPy or JAX.

    Returns the true values' expected distance from the measured ones ``(n, m)``, their covariance
    ``(n, m, m)``, and the log density of the measurements ``(n,)``.
    """
    residuals, errors, covariance = population
    xp, _ = namespaces(covariance)
    mean, covariance, log_density = 0 * residuals, covariance[None], 0.0
    for at in range(residuals.shape[1]):
        variance, surprise = (
            covariance[:, at, at] + errors[:, at] ** 2,
            residuals[:, at] - mean[:, at],
        )
        log_density -= (surprise**2 / variance + xp.log(variance)) / 2
        gain = covariance[:, at] / variance[:, None]
        mean = mean + gain * surprise[:, None]
        covariance = covariance - gain[:, :, None] * covariance[:, None, at]
    return mean - residuals, covariance, log_density


def added_variance(rows: Rows, predictor: Callable[[Rows], Array]) -> Array:
    """Compute the mean squared distance of the true input's mean from the measured one's."""
    errors, total = errors_of(rows), np.zeros(len(rows))
    center = predictor(rows) if errors else total
    for name, sd in errors.items():
        for node, weight in zip(_NODES, _WEIGHTS / _WEIGHTS.sum(), strict=True):
            moved = rows.with_values({name: rows.filled(name) + node * sd})
            total += weight * (predictor(moved) - center) ** 2
    return total
