"""The exact posterior under Gaussian noise and normal or flat priors on the coefficients.

In a basis that diagonalises both the data's precision and the prior's, the coefficients are
independent normals given sigma. That leaves one dimension, which a grid integrates.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import final

import numpy as np
import pandas as pd
import scipy.linalg
from scipy.special import softmax

from uqreg.arrays import Array, slices
from uqreg.bayes.glm.gaps import allows_for_gaps
from uqreg.bayes.glm.posterior import DrawnPosterior, PredictorDraws
from uqreg.bayes.glm.specification import Predictor, Specification
from uqreg.bayes.posterior import BayesianPosterior, summarise_draws
from uqreg.bayes.priors import apart_from, family_prior
from uqreg.design.design import Design, Rows
from uqreg.design.training import Training
from uqreg.errors import UqregError
from uqreg.families import GAUSSIAN
from uqreg.families.ranges import from_range, to_range
from uqreg.predictive.normal import Noise, NormalBlock

_NEGLIGIBLE = 22.0  # nats below the peak
_FINE = 400


def is_exact(specification: Specification, design: Design) -> bool:
    """Tell whether the model has the form that this module solves."""
    return (
        specification.family == GAUSSIAN
        and len(specification.predictors) == 1
        and not (design.groups or design.smooths)
        and set(design.roles) <= {"offset", "exposure"}
        and bool(specification.mean.where("normal", "flat", "fixed").all())
    )


@final
@dataclass(frozen=True)
class ExactPosterior(BayesianPosterior):
    """A mixture over ``j`` values of sigma: ``coef = centers[j] + basis @ (scales[j] * z)``."""

    specification: Specification
    sigma: Array  # (j,)
    weights: Array  # (j,)
    centers: Array  # (j, p)
    basis: Array  # (p, q)
    scales: Array  # (j, q)
    sigma_quantiles: Array  # (draws,) evenly spread over its posterior
    seed: int

    chunk_size = 4_096

    def _rate(self, rows: Rows) -> Array:
        return self.specification.mean.matrix(rows) @ (self.weights @ self.centers)

    def _functionals(self, matrix: Array, shift: Array | float, noise: Array) -> NormalBlock:
        centers = matrix @ self.centers.T + shift
        return NormalBlock(
            self.weights, centers, matrix @ self.basis, self.scales, Noise.normal(noise)
        )

    def point(self, rows: Rows) -> Array:
        """Predict the mean alone."""
        return (self._rate(rows) + rows.known.get("offset", 0.0)) * rows.known.get("exposure", 1.0)

    def block(self, rows: Rows) -> NormalBlock:
        matrix = self.specification.mean.matrix(rows)
        exposure = rows.known.get("exposure", np.ones(1))[:, None]
        offset = rows.known.get("offset", np.zeros(1))[:, None]
        block = self._functionals(matrix * exposure, offset * exposure, self.sigma * exposure**0.5)
        unknowns = rows.unknowns(self._rate)
        if allows_for_gaps(rows.design, GAUSSIAN):
            unknowns += rows.fill_errors(self._rate)
        return replace(block, unknowns=[each.times(exposure[:, 0]) for each in unknowns])

    def drawn(self) -> DrawnPosterior:
        """Draw from the posterior; the same draws every time."""
        rng = np.random.default_rng(self.seed)
        sigma = rng.permutation(self.sigma_quantiles)

        def between_nodes(values: Array) -> Array:
            return np.array([np.interp(sigma, self.sigma, column) for column in values.T])

        normal = rng.standard_normal((self.basis.shape[1], len(sigma)))
        coef = between_nodes(self.centers).reshape(-1, len(sigma))
        coef += self.basis @ (between_nodes(self.scales).reshape(normal.shape) * normal)
        return DrawnPosterior(self.specification, (PredictorDraws(coef),), {"sigma": sigma})

    def named_draws(self, design: Design) -> dict[str, Array]:
        return self.drawn().named_draws(design)

    def summary(self, design: Design, level: float) -> pd.DataFrame:
        """Summarise each parameter, the coefficients without Monte Carlo error."""
        predictor = self.specification.mean
        block = self._functionals(predictor.to_raw(), 0.0, np.zeros((1, 1)))
        lower, upper = block.mean_interval(level)
        columns = [block.mean, np.sqrt(block.moments.epistemic_var), lower, upper]
        columns.append(1 - block.mean_law.cdf(np.zeros(len(lower))))
        sigma = summarise_draws({apart_from(predictor.names, "sigma"): self.sigma_quantiles}, level)
        return pd.concat(
            [pd.DataFrame(np.transpose(columns), predictor.names, sigma.columns), sigma]
        )


def gram_matrix(training: Training, predictor: Predictor, weights: Array) -> Array:
    """Compute ``X'WX`` of the centred columns, a chunk of rows at a time."""
    gram = np.zeros((len(predictor.names),) * 2)
    for chunk in slices(len(weights), 4_096):
        matrix = predictor.matrix(training.rows[chunk])
        matrix *= np.sqrt(weights[chunk, None])
        gram += matrix.T @ matrix
    return gram


def fit_exact(
    training: Training,
    specification: Specification,
    gram: Array,
    draws: int,
    rng: np.random.Generator,
) -> ExactPosterior:
    """Solve the model. `gram` is weighted by the rows' precision."""
    predictor, rate = specification.mean, training.rate
    weights, count = training.precision, training.weights.sum()
    spread = training.family_scales(GAUSSIAN)[0].unit
    free = ~predictor.where("fixed")
    prior_mean = np.array([(*prior.arguments, 0.0)[0] for prior in predictor.priors])
    precision = np.array(
        [p.arguments[1] ** -2 if p.kind == "normal" else 0 for p in predictor.priors]
    )

    def residual_sums(coef: Array) -> tuple[Array, float]:
        pull, squares = np.zeros(len(coef)), 0.0
        for chunk in slices(len(rate), 4_096):
            matrix = predictor.matrix(training.rows[chunk])
            residual = rate[chunk] - matrix @ coef
            pull += (weights[chunk] * residual) @ matrix
            squares += weights[chunk] @ residual**2
        return pull, squares

    basis = np.zeros((len(free), int(free.sum())))
    own = gram[np.ix_(free, free)] / spread**2
    unit = 1 / np.sqrt(np.diag(own) + precision[free])
    both = (own + np.diag(precision[free])) * unit * unit[:, None]
    prior_share, axes = scipy.linalg.eigh(np.diag(precision[free] * unit**2), both)
    basis[free] = unit[:, None] * axes
    prior_share = prior_share.clip(0, 1)
    data = np.where(prior_share < 1 - 1e-13, 1 - prior_share, 0) * spread**2

    # Expanding around a near-solution keeps the digits of a small residual.
    reach = np.where(data > 0, 1 / (data + 1e-12 * spread**2), 0)
    rough = prior_mean + basis @ (reach * (basis.T @ residual_sums(prior_mean)[0]))
    pull, squares = residual_sums(rough)
    pull, prior_pull = (basis.T @ pull) * (data > 0), basis.T @ (precision * (prior_mean - rough))

    def conditional(sigma: Array) -> tuple[Array, Array, Array]:
        """Return each axis's mean and precision, and the log density of sigma."""
        inverse = sigma[:, None] ** -2
        certainty = data * inverse + prior_share
        shift = (pull * inverse + prior_pull) / certainty
        fit = (shift**2 * certainty - np.log(certainty)).sum(axis=1) - squares / sigma**2
        return shift, certainty, fit / 2 - count * np.log(sigma)

    sigma, node_weights, quantiles = _integrate_sigma(
        specification, spread, lambda s: conditional(s)[2], draws
    )
    shift, certainty, _ = conditional(sigma)
    centers, seed = rough + shift @ basis.T, int(rng.integers(2**31))
    return ExactPosterior(
        specification, sigma, node_weights, centers, basis, certainty**-0.5, quantiles, seed
    )


def _integrate_sigma(
    specification: Specification,
    spread: float,
    log_likelihood: Callable[[Array], Array],
    draws: int,
) -> tuple[Array, Array, Array]:
    """Return nodes and weights for sigma's posterior, and evenly spread quantiles of it."""
    prior = family_prior("sigma", specification.priors["sigma"], *specification.bounds["sigma"])
    if prior.kind == "fixed":
        return np.array(prior.arguments), np.ones(1), np.repeat(prior.arguments, draws)
    lower, upper = bounds = prior.within("sigma", *specification.bounds["sigma"])
    inside = spread if lower < spread < upper else lower + min(0.1 * spread, (upper - lower) / 2)
    start = from_range(np.float64(inside), lower, upper)

    def posterior(free: Array) -> tuple[Array, Array]:
        sigma, log_slope = to_range(free, *bounds)
        return sigma, log_likelihood(sigma) + prior.log_density(sigma) + log_slope

    grid = start + np.linspace(-50, 30, _FINE)
    for zoom in range(4):
        sigma, density = posterior(grid)
        # The variance weighs each value by its square, so the grid reaches further up.
        tilted = density + 2 * np.log(sigma)
        matters = (density > density.max() - _NEGLIGIBLE) | (tilted > tilted.max() - _NEGLIGIBLE)
        if zoom == 0 and density[-1] > density.max() - _NEGLIGIBLE:
            raise UqregError("These rows are too few for flat priors: the posterior is improper.")
        first, last = np.flatnonzero(matters)[[0, -1]]
        grid = np.linspace(grid[max(first - 1, 0)], grid[min(last + 1, _FINE - 1)], _FINE)

    sigma, density = posterior(grid)
    mass = softmax(density)
    quantiles = np.interp((np.arange(draws) + 0.5) / draws, np.cumsum(mass) - mass / 2, sigma)
    # The trapezoid rule converges so fast on a smooth bump that a step of 0.7 sd gives 6 digits.
    step = min(0.7 * np.sqrt(mass @ (grid - mass @ grid) ** 2), 0.25)
    sigma, density = posterior(np.linspace(grid[0], grid[-1], int(np.ptp(grid) / step) + 2))
    return sigma, softmax(density), quantiles
