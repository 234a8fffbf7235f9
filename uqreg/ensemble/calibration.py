"""Turn a blend into a posterior and a noise law, using rows that its members held out.

Held-out errors fix the total variance. Its split comes from an identity of Gaussian processes:
the product of a row's held-out and in-sample residuals has the noise variance as its mean.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import final

import numpy as np
import scipy.optimize

from uqreg.arrays import LOG_SQRT_2PI, Array, log_sum_exp
from uqreg.ensemble.blend import HeldOut, View
from uqreg.ensemble.heads import components, mixture_log_terms
from uqreg.ensemble.task import FamilyTask, NormalTask
from uqreg.ensemble.unfamiliar import Unfamiliarity
from uqreg.predictive.normal import Noise, NormalBlock

# The error of the mean has heavier tails than a normal law, as its size is itself estimated.
_ERROR_SHARES = np.array([0.62, 0.35, 0.03])
_ERROR_VARIANCES = np.array([0.45, 1.46, 7.0])

# The identity holds for a posterior; on known truth, a stopped network errs this much less.
_ERROR_PER_LEVERAGE = 0.85
_OPTIMISM = 10.0  # in rows: choosing checkpoints and shares flatters the held-out errors

_NOISE_SHARES = np.array([0.28, 0.53, 0.17, 0.019, 0.001])
_NOISE_NODES = np.array([-1.2, 0.2, 1.6, 3.0, 4.8])
_OUTLIER_SD = 4.0


def minimise(
    objective: Callable[[Array], float],
    start: Sequence[float],
    bounds: Sequence[tuple[float, float]],
) -> Array:
    """Minimise a mean loss over a few bounded numbers."""
    options = {"ftol": 1e-6, "maxiter": 40, "eps": 1e-6}
    return scipy.optimize.minimize(objective, start, bounds=bounds, options=options).x


def epistemic_share(held: Array, fitted: Array, weights: Array) -> float:
    """Estimate how much of the held-out variance more rows would remove, from both residuals."""
    weights = weights / (1 + held**2 / (9 * np.average(held**2, weights=weights) + 1e-300))
    noise = (weights @ (held * fitted)) / (weights @ held**2 + 1e-300)
    return float(np.clip(_ERROR_PER_LEVERAGE * (1 - noise), 1 / (len(held) + 1), 0.9))


def noise_shape(tail: float, skew: float) -> tuple[Array, Array, Array]:
    """Build a mixture of normals with mean 0 and variance 1: shares, offsets and deviations."""
    sd = np.exp(tail * _NOISE_NODES / 2)
    offset = skew * (sd - _NOISE_SHARES @ sd)
    sd[-1] = max(sd[-1], _OUTLIER_SD)
    unit = np.sqrt(_NOISE_SHARES @ (offset**2 + sd**2))
    return _NOISE_SHARES, offset / unit, sd / unit


@final
@dataclass(frozen=True)
class NormalCalibration:
    """The variance is ``level * noise ** power``, moved in part by the members' spread."""

    level: float
    power: float
    log_noise: tuple[float, float, float]  # its centre, and the range that held-out rows covered
    share: float  # epistemic, on average
    trust: float  # the part of the epistemic variance that follows the members' spread
    spread_unit: float
    shape: tuple[Array, Array, Array]
    floor: float

    def relative_noise(self, log_noise: Array) -> Array:
        """Compute the noise variance, over that of a typical row."""
        center, low, high = self.log_noise
        return np.exp(2 * self.power * (np.clip(log_noise, low, high) - center))

    def variances(self, spread: Array, log_noise: Array) -> tuple[Array, Array]:
        """Compute the epistemic and aleatoric variances."""
        noise = self.relative_noise(log_noise)
        pattern = (1 - self.trust) * noise + self.trust * spread / self.spread_unit
        return self.level * self.share * pattern, self.level * (1 - self.share) * noise

    def noise_law(self, variance: Array) -> Noise:
        """Scale the noise's shape for each row."""
        (shares, offsets, sds), sd = self.shape, np.sqrt(variance)[:, None, None]
        return Noise(shares[None, None], sd * offsets, np.maximum(sd * sds, self.floor))

    def log_density(self, held: HeldOut, residuals: Array, precision: Array) -> Array:
        """Score held-out residuals."""
        epistemic, aleatoric = self.variances(held.spread, held.extras[:, 0])
        shares, offsets, sds = self.noise_law(aleatoric / precision)
        variance = sds**2 + (epistemic[:, None] * _ERROR_VARIANCES)[..., None]
        density = np.exp(-((residuals[:, None, None] - offsets) ** 2) / (2 * variance))
        density *= shares * _ERROR_SHARES[:, None] / np.sqrt(variance)
        # The floor keeps one wild row from setting the scale of all the others.
        return np.log(density.sum(axis=(1, 2)) + 1e-12 / np.sqrt(self.level)) - LOG_SQRT_2PI

    def block(self, view: View, unfamiliar: Unfamiliarity, precision: Array) -> NormalBlock:
        """Build the posterior of new rows, for a standardised target."""
        epistemic, aleatoric = self.variances(view.spread, view.extras[:, 0])
        basis = unfamiliar.basis(view, epistemic)
        scales = np.sqrt(_ERROR_VARIANCES)[:, None] * np.ones(basis.shape[1])
        centers = np.repeat(view.mean[:, None], len(scales), axis=1)
        return NormalBlock(
            _ERROR_SHARES, centers, basis, scales, self.noise_law(aleatoric / precision)
        )


def new_row_residuals(task: NormalTask, held: HeldOut, rows: Array) -> Array:
    """Shrink held-out residuals by what averaging over all members removes."""
    residuals = task.targets["y"][rows] - held.mean
    weights = task.weights[rows] * np.exp(-2 * held.extras[:, 0])
    removed = (weights @ held.removed) / (weights @ residuals**2 + 1e-300)
    return residuals * np.sqrt(max(1 - removed, 0.7))


def calibrate_normal(
    task: NormalTask, held: HeldOut, rows: Array, *, free_shape: bool
) -> NormalCalibration:
    """Fit the level, the variation and the shape of the errors by penalised likelihood."""
    y, precision, weights = (
        task.targets["y"][rows],
        task.targets["precision"][rows],
        task.weights[rows],
    )
    residuals, log_noise = new_row_residuals(task, held, rows), held.extras[:, 0]
    mean_square = np.average(precision * residuals**2, weights=weights) + 1e-24
    span = float(np.average(log_noise, weights=weights)), log_noise.min() - 0.3, log_noise.max() + 1
    # A target that is predicted well within its grid is no rounded measurement.
    floor = task.floor if mean_square > (0.25 * task.rounding) ** 2 > 0 else 0.0

    def build(
        level: float, power: float, trust: float, tail: float, skew: float
    ) -> NormalCalibration:
        shape = noise_shape(tail, skew) if free_shape else (np.ones(1), np.zeros(1), np.ones(1))
        draft = NormalCalibration(
            mean_square * np.exp(level), power, span, 0, trust, 1, shape, floor
        )
        noise = draft.relative_noise(log_noise)
        scale = np.sqrt(precision / noise)
        share = epistemic_share(scale * (y - held.mean), scale * (y - held.fitted), weights)
        relative = held.spread / noise
        relative = relative / (1 + relative / (30 * np.average(relative, weights=weights) + 1e-300))
        return replace(
            draft, share=share, spread_unit=np.average(relative, weights=weights) + 1e-300
        )

    def objective(values: Array) -> float:
        _, power, trust, tail, skew = values
        doubt = power + 10 * (trust - 0.7) ** 2 + (tail - 0.2) ** 2 * 3 + skew**2
        density = build(*values).log_density(held, residuals, precision)
        return doubt / len(rows) - np.average(density, weights=weights)

    least_tail = min(np.sqrt(2 / len(rows)), 0.8)  # few rows leave the level itself uncertain
    bounds = [(-9, 3), (0, 1.5), (0.3, 0.95), (least_tail, 1.6), (-2.5, 2.5)]
    level, *rest = minimise(objective, [-0.2, 0.5, 0.7, max(0.4, least_tail), 0.0], bounds)
    return build(level + _OPTIMISM / (len(rows) + 40), *rest)


@final
@dataclass(frozen=True)
class MixtureCalibration:
    """The share given to the mixture head, and how much its members are blurred."""

    share: float
    blur: float  # the members' deviations are drawn again, times this
    floor: float

    def block(self, outputs: Array, unfamiliar: Array) -> NormalBlock:
        """Build the posterior of new rows: each member, with its own mixture as noise."""
        log_shares, centers, sds = components(outputs.swapaxes(0, 1), self.floor)
        shares = np.exp(log_shares)
        means = (shares * centers).sum(axis=2)
        members = means.shape[1]
        deviations = (means - means.mean(axis=1, keepdims=True)) / np.sqrt(members - 1)
        basis = np.hstack([self.blur * deviations, unfamiliar])
        noise = Noise(shares, centers - means[..., None], sds)
        scales = np.ones((members, basis.shape[1]))
        return NormalBlock(np.full(members, 1 / members), means, basis, scales, noise)


def calibrate_mixture(
    task: NormalTask, held: HeldOut, rows: Array, normal: NormalCalibration
) -> MixtureCalibration | None:
    """Pool the mixture head with the plain law, if held-out rows clearly support that."""
    if held.mixture is None:
        return None
    y, weights, outputs = task.targets["y"][rows], task.weights[rows], held.mixture
    plain = normal.log_density(held, new_row_residuals(task, held, rows), np.ones(len(rows)))

    log_shares, centers, _ = components(outputs, task.floor)
    spread = (np.exp(log_shares) * centers).sum(axis=2).var(axis=0, ddof=1)
    spread = (spread + np.median(spread))[:, None] / 2  # two members measure it roughly

    def gains(values: Array) -> Array:
        share, blur = values
        terms = mixture_log_terms(outputs, y, task.floor, extra=blur**2 * spread)
        own = log_sum_exp(np.hstack(list(terms))) - np.log(len(outputs))
        return np.logaddexp(np.log(share) + own, np.log1p(-share) + plain) - plain

    def objective(values: Array) -> float:
        return 3 * (values[1] - 1) ** 2 / len(rows) - np.average(gains(values), weights=weights)

    best = minimise(objective, [0.5, 0.5], [(0.01, 0.98), (0.01, 2)])
    if -objective(best) < 2 * gains(best).std() / np.sqrt(len(rows)) + 0.005:
        return None
    # Ten members fill in each other's holes, which the two held-out ones cannot.
    return MixtureCalibration(float(best[0] ** 0.6), float(best[1]), task.floor)


@final
@dataclass(frozen=True)
class FamilyCalibration:
    """A factor on the members' deviations, and a line through each parameter's output."""

    stretch: float
    base: float  # variance that every row gets
    center: Array  # (p,)
    power: Array  # (p,)
    shift: Array  # (p,)

    def parameters(self, extras: Array) -> Array:
        """Recalibrate the outputs for the family's parameters."""
        return self.center + self.power * (extras - self.center) + self.shift

    def variance(self, spread: Array) -> Array:
        """Compute the epistemic variance of the first output."""
        return self.stretch * spread + self.base


def calibrate_family(task: FamilyTask, held: HeldOut, rows: Array) -> FamilyCalibration:
    """Set the posterior's width from the split, then fit the family's parameters under it."""
    weights, count = task.weights[rows], held.extras.shape[1]
    center = np.average(held.extras, axis=0, weights=weights)
    nodes, node_weights = np.polynomial.hermite_e.hermegauss(5)

    def fit_parameters(draft: FamilyCalibration) -> FamilyCalibration:
        means = held.mean + nodes[:, None] * np.sqrt(draft.variance(held.spread))

        def build(values: Array) -> FamilyCalibration:
            return replace(draft, power=np.full(count, values[0]), shift=values[1:])

        def objective(values: Array) -> float:
            extras = np.broadcast_to(build(values).parameters(held.extras), (*means.shape, count))
            terms = task.log_lik(np.dstack([means, extras]), rows).T + np.log(node_weights)
            doubt = values[0] + values[1:] @ values[1:] / 20
            return doubt / len(rows) - np.average(log_sum_exp(terms), weights=weights)

        return build(minimise(objective, [0.5, *draft.shift], [(0, 1.2), *[(-10, 10)] * count]))

    draft = FamilyCalibration(0.0, 0.0, center, np.ones(count), np.zeros(count))
    draft = fit_parameters(draft) if count else draft
    outputs = np.column_stack([held.mean, draft.parameters(held.extras)])
    means = held.mean, held.fitted, held.mean - 0.05, held.mean + 0.05
    score, fitted, below, above = (task.score(outputs, mean, rows) for mean in means)
    share, information = epistemic_share(score, fitted, weights), (below - above) / 0.1
    information = weights * np.maximum(information, 0) + 1e-12
    # An error of the first output, times the information, is the part of the score that it causes.
    variance = share * (weights @ score**2) * weights.sum() / information.sum() ** 2
    typical = np.average(held.spread, weights=information) + 1e-12
    draft = replace(draft, stretch=min(0.7 * variance / typical, 30.0), base=0.3 * variance)
    return fit_parameters(draft) if count else draft
