"""Prepare a continuous target: its gross values, the scale to learn it on, and its latent values.

A quick closed-form fit gives the held-out errors that these choices need.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.special import log_ndtr, ndtri, ndtri_exp

from uqreg.arrays import LOG_SQRT_2PI, Array, average_ranks, slices
from uqreg.design.far_cells import far_cells
from uqreg.design.training import Training
from uqreg.ensemble.calibration import constants as tuned
from uqreg.ensemble.networks.inputs import learn_encoder, squashed
from uqreg.ensemble.selection.folds import Validation
from uqreg.ensemble.selection.kernel import Kernel, learn_kernel
from uqreg.ensemble.selection.ridge import RidgeFit, fit_ridge
from uqreg.families import Support
from uqreg.predictive.warp import LogScale, TargetWarp
from uqreg.threads import in_threads

_LEAST_ROWS = 20  # to choose a scale
_QUICK_ROWS, _EM_STEPS = 1_500, 5
_MOST_COPIES = 32  # of a row on a bound, which each get their own latent value


@dataclass(frozen=True)
class QuickRidge:
    """A kernel ridge regression on a sample of the rows, which are sorted by their target."""

    training: Training
    rng: np.random.Generator

    @cached_property
    def sample(self) -> Array:
        """The positions of the rows that it is fitted on."""
        return np.arange(0, len(self.training.y), -(-len(self.training.y) // _QUICK_ROWS))

    @cached_property
    def inputs(self) -> tuple[Array, Kernel | None]:
        """All rows' inputs, and a kernel for the target's normal scores."""
        training, at = self.training, self.sample
        scores = ndtri((average_ranks(training.rate) - 0.5) / len(training.y))
        split = partial(Validation.of_rows(training).coding_splits, self.rng)
        x = squashed(learn_encoder(training.rows, training.weights, scores, split)[1], 6.0)
        return x, learn_kernel(x[at], scores[at], np.ones(len(at)))

    def fit(self, z: Array, side: Array) -> tuple[RidgeFit, float, float]:
        """Fit a Tobit model by EM; return it, its held-out deviation and its log-likelihood.

        Where `side` is -1 or 1, the latent value lies below or above `z`.
        """
        (x, kernel), at = self.inputs, self.sample
        z, side, weights = z[at], side[at], self.training.weights[at]
        weights, expected, variance = weights / weights.mean(), z, 0.0 * z
        for _ in range(_EM_STEPS if side.any() else 1):
            ridge = fit_ridge(x[at], expected, weights, kernel)
            sd = np.sqrt(weights @ ((expected - ridge.held_out) ** 2 + variance) / len(z)) + 1e-12
            inside = side * (ridge.held_out - z) / sd
            log_density = -(((z - ridge.held_out) / sd) ** 2) / 2 - LOG_SQRT_2PI
            hazard = np.exp(np.where(side, log_density - log_ndtr(inside), 0).clip(max=30))
            expected = np.where(side, ridge.held_out + side * sd * hazard, z)
            variance = np.abs(side) * sd**2 * np.clip(1 - hazard * (hazard + inside), 0, 1)
        log_lik = np.where(side, log_ndtr(inside), log_density - np.log(sd))
        return ridge, sd, weights @ log_lik / len(z)


def _skew(y: Array) -> float:
    return np.mean(((y - y.mean()) / (y.std() or 1.0)) ** 3)


def without_gross_targets(training: Training, rng: np.random.Generator) -> Training:
    """Leave out a few targets that stand far apart from the rest, unless inputs foretell them."""
    far = far_cells(training.rate)
    if not far.any() or np.average(far, weights=training.weights) > tuned.MOST_GROSS:
        return training
    from sklearn.ensemble import RandomForestRegressor  # slow to import, and seldom needed

    quick = QuickRidge(training, rng)
    rows = np.union1d(quick.sample, np.flatnonzero(far)[: _QUICK_ROWS // 10])
    forest = RandomForestRegressor(60, max_features=0.5, oob_score=True, random_state=0)
    foretold = forest.fit(quick.inputs[0][rows], far[rows]).oob_prediction_[far[rows]].mean()
    return training if foretold > tuned.FORETOLD else training[np.flatnonzero(~far)]


def learn_warp(
    quick: QuickRidge, support: Support, scale: LogScale | None, *, inferred: bool
) -> TargetWarp:
    """Set the margins at the bounds, and choose the scale unless it is given."""
    y = quick.training.y
    nearest = np.array([y.min() - support.lower, support.upper - y.max()])
    margins = np.where(np.isfinite(nearest), np.minimum(nearest / 2, 1e-3 * y.std()), 0.0)
    return TargetWarp(
        support, (*margins.tolist(),), scale or _choose_scale(quick, support), inferred
    )


def _sides(y: Array, support: Support) -> Array:
    return np.isin(y, support.atoms) * np.where(y == support.lower, -1, 1)


def _choose_scale(quick: QuickRidge, support: Support) -> LogScale:
    """Compare shifted logarithms by held-out likelihood, as Box and Cox (1964) do with powers."""
    y, at = quick.training.y, quick.sample
    if len(y) < _LEAST_ROWS or np.ptp(y) < 1e-9 * abs(y[0]) or _skew(y) < tuned.LEAST_SKEW:
        return LogScale()
    side, weights = _sides(y, support), quick.training.weights[at]

    def log_lik(scale: LogScale) -> float:
        z = scale.latent(y)
        slopes = (scale.log_slope(y) - np.log(z.std())) * (side == 0)
        return quick.fit((z - z.mean()) / z.std(), side)[2] + weights @ slopes[at] / weights.sum()

    above = y[y > y.min()] - y.min()
    units = np.geomspace(y.std(), np.quantile(above, 0.01), 7)
    scales = [LogScale(), *(LogScale(float(y.min()), float(y.max()), float(u)) for u in units)]
    first = log_lik(scales[0])  # alone, as it learns the kernel that the rest share
    scores = np.array([first, *in_threads(lambda scale, _: log_lik(scale), scales[1:])])
    # The mean is safest on the raw scale, so the mildest scale that is nearly the best is taken.
    best = scales[np.argmax(scores > scores.max() - tuned.SCALE_TOLERANCE)]
    # The largest values, which decide the mean, stay on a straight scale for the same reason.
    end = np.quantile(y, tuned.LOG_UNTIL, weights=quick.training.weights, method="inverted_cdf")
    return replace(best, end=float(end)) if best.span else best


def on_latent_scale(quick: QuickRidge, warp: TargetWarp) -> tuple[Training, Array]:
    """Return rows with latent targets, sorted by those, and the position that each came from.

    A row on a bound gets a draw from beyond it. Any such value gives the same target back, so a
    poor fit costs precision and brings no bias.
    """
    training, rng = quick.training, quick.rng
    latent, side = (
        replace(training, y=warp.scale.latent(training.y)),
        _sides(training.y, warp.support),
    )
    if not side.any():
        return latent, np.arange(len(side))
    unit = latent.rate.std() + 1e-100
    # Rounded, so that the target's units change nothing.
    z = ((latent.rate - latent.rate.mean()) / unit).astype("f").astype(float)
    (ridge, sd, _), x = quick.fit(z, side), quick.inputs[0]
    center = np.concatenate([ridge.model.mean(x[at]) for at in slices(len(x), 8_192)])
    center[quick.sample] = ridge.held_out

    copies = np.where(side, np.round(training.weights / np.median(training.weights)), 1)
    copies = copies.clip(1, _MOST_COPIES).astype(int)
    source = np.repeat(np.arange(len(z)), copies)
    levels = (np.arange(len(source)) % copies[source] + rng.random(len(source))) / copies[source]
    inside = (side * (center - z) / sd)[source]
    beyond = sd * np.abs(inside - ndtri_exp(np.log(levels) + log_ndtr(inside)))
    y = latent.y[source] + (side * unit * training.exposure)[source] * beyond
    order = np.argsort(y, kind="stable")
    weights = (training.weights / copies)[source[order]]
    return replace(training[source[order]], y=y[order], weights=weights), source[order]
