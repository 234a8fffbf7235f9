"""Predict from a posterior's mean and covariance, where it is narrow and close to normal.

A row then needs only the joint normal law of its ``m`` linear predictors and the family's ``d``
parameters. About ``2 (m + d)`` cubature points stand in for thousands of draws.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self, final

import numpy as np

from uqreg.arrays import TINY, Array
from uqreg.families import Family
from uqreg.families.ranges import shifted
from uqreg.predictive.block import Moments
from uqreg.predictive.draws import FamilyConditional
from uqreg.predictive.law import Law
from uqreg.predictive.mixtures import Mixture
from uqreg.predictive.quantiles import QuantileLaw

_LEAST_DRAWS = 3_000  # fewer have noisier quantiles than the bound below allows for
_MOST_SKEW, _MOST_EXCESS = 0.2, 0.5  # five Monte Carlo errors of normal draws
_MOST_REACH = 0.3  # the sd of a parameter's logarithm, times the root of the number of axes
# With this sd of the predictor under a link, the mean is within 0.2% of the epistemic sd.
_MOST_SPREAD = 0.2
# A normal quantile is up to 0.08 sd from that of 4,000 normal draws. With this ratio of the
# epistemic sd to the whole, that is 0.5% of the predictive sd.
_MOST_EPISTEMIC = 0.06
# An observation's quantiles feel the draws' skew only by the cube of that ratio: here by 0.3% of
# an sd at most. That is trusted where the fit had enough rows to be close to normal in its tails.
_MOST_EPISTEMIC_FOR_LAW, _MANY_ROWS = 0.25, 3_000
_SCORES = np.array([-4, -2.576, -1.96, -1.645, -0.8, 0, 0.8, 1.645, 1.96, 2.576, 4])


@cache
def _rule(size: int) -> tuple[Array, Array]:
    """Give points on the axes of `size` normals, then their centre, with weights.

    Up to three axes, each has its first five moments right.
    """
    squared = max(size, 3)
    axes = np.eye(size) * np.sqrt(squared)
    points = np.hstack([axes, -axes, np.zeros((size, 1))])
    weights = np.append(np.full(2 * size, 0.5 / squared), 1 - size / squared)
    return points[:, weights > 0], weights[weights > 0]


@final
@dataclass(frozen=True)
class NormalApproximation:
    """The coefficients and the logarithms of the family's parameters, as one normal vector."""

    coef: Array  # (p,)
    loadings: Array  # (p, d + p) on independent normals, of which the parameters use the first d
    irregular: Array  # (p,) the sd of each coefficient whose draws are far from normal, or 0
    log_aux: Array  # (d,)
    aux_loadings: Array  # (d, d)
    ranges: Mapping[str, tuple[float, float]]  # of each parameter's draws
    fixed: Mapping[str, Array]
    training_rows: int

    @classmethod
    def of(cls, coef: Array, aux: Mapping[str, Array], training_rows: int) -> Self | None:
        """Summarise draws along the last axis, unless the parameters are too uncertain."""
        ranges = {name: (v.min(), v.max()) for name, v in aux.items() if np.ptp(v)}
        if coef.shape[1] < _LEAST_DRAWS:
            return None
        if any(low <= 0 for low, _ in ranges.values()):
            return None
        draws, size = np.vstack([*(np.log(aux[name]) for name in ranges), coef]), len(ranges)
        mean = draws.mean(axis=1)
        deviations = (draws - mean[:, None]) * (np.ptp(draws, axis=1) > 0)[:, None]
        loadings = np.linalg.qr(deviations.T, mode="r").T / np.sqrt(draws.shape[1])
        sd = deviations.std(axis=1)
        if (sd[:size] * np.sqrt(size + 1) > _MOST_REACH).any():
            return None
        # The parameters' own skew is slight beside their effect, which the reach has bounded.
        scores = (deviations / np.maximum(sd, TINY)[:, None])[size:]
        squares = scores * scores
        skew, excess = (squares * scores).mean(axis=1), (squares * squares).mean(axis=1) - 3
        irregular = sd[size:] * ((np.abs(skew) > _MOST_SKEW) | (np.abs(excess) > _MOST_EXCESS))
        fixed = {name: values[None, :1] for name, values in aux.items() if name not in ranges}
        own = loadings[:size, :size]
        return cls(
            mean[size:], loadings[size:], irregular, mean[:size], own, ranges, fixed, training_rows
        )

    def rows(
        self,
        family: Family,
        matrices: Sequence[Array],
        known: Mapping[str, Array],
        moved: Mapping[str, tuple[float, float]],
    ) -> Cubature:
        """Evaluate the design matrix of the mean, then one for each `moved` parameter."""
        size, count, start = len(self.log_aux), len(matrices[0]), 0
        center, regular = np.empty((count, len(matrices))), np.ones(count, dtype=bool)
        slopes, axes = np.zeros((*center.shape, size + len(matrices))), list[Array]()
        for at, matrix in enumerate(matrices):
            span = slice(start, start := start + matrix.shape[1])
            loadings = self.loadings[span].T @ matrix.T
            center[:, at], slopes[:, at, :size] = matrix @ self.coef[span], loadings[:size].T
            own = loadings[size:]
            for column, axis in enumerate(axes, size):  # Gram-Schmidt, for each row
                slopes[:, at, column] = np.einsum("kn,kn->n", own, axis)
                own = own - slopes[:, at, column] * axis
            slopes[:, at, size + at] = norm = np.sqrt(np.einsum("kn,kn->n", own, own))
            if matrices[at + 1 :]:
                axes.append(own / np.maximum(norm, TINY))
            if self.irregular[span].any():  # half of a row's sd brings an eighth of their skew
                variance = np.vecdot(slopes[:, at], slopes[:, at])
                regular &= matrix**2 @ self.irregular[span] ** 2 <= variance / 4
        center[:, 0] += known.get("offset", 0.0)
        reach = np.linalg.norm(slopes[:, 1:], axis=2) * np.sqrt(slopes.shape[2])
        regular &= (reach <= _MOST_REACH).all(axis=1)
        trials = {"trials": known["trials"][:, None]} if "trials" in known else {}
        return Cubature(self, family, center, slopes, regular, known.get("exposure"), trials, moved)


@final
@dataclass(frozen=True)
class Cubature:
    """Rows whose predictors are ``center + slopes @ z``, for ``d + m`` independent normals."""

    normal: NormalApproximation
    family: Family
    center: Array  # (n, m) the mean's first
    slopes: Array  # (n, m, d + m)
    regular: Array  # (n,) whether that is close to the truth
    exposure: Array | None
    known: Mapping[str, Array]  # arguments of the family, of shape (n, 1)
    moved: Mapping[str, tuple[float, float]]  # the bounds of what each other predictor moves

    def _at(self, points: Array) -> FamilyConditional:
        """Evaluate points that broadcast to ``(n, d + m, k)``."""
        normal = self.normal
        eta, *shifts = self.center.T[..., None] + np.einsum("nij,njk->ink", self.slopes, points)
        own = points[:, : len(normal.log_aux)]
        values = np.exp(normal.log_aux[:, None] + normal.aux_loadings @ own)
        aux = {
            name: values[:, at].clip(*bounds)
            for at, (name, bounds) in enumerate(normal.ranges.items())
        }
        aux |= {**normal.fixed, **self.known}
        for (name, bounds), shift in zip(self.moved.items(), shifts, strict=True):
            aux[name] = shifted(aux[name], shift, *bounds)
        return FamilyConditional(self.family, eta, aux, self.exposure)

    @cached_property
    def _points(self) -> FamilyConditional:
        return self._at(_rule(self.slopes.shape[2])[0][None])

    @property
    def _weights(self) -> Array:
        return _rule(self.slopes.shape[2])[1]

    @cached_property
    def has_moments(self) -> Array:
        """The rows whose mean and variances are accurate. The exposure plays no part in that."""
        if self.family.link_name == "identity":
            return self.regular
        unit = np.abs(self.center[:, 0]) if self.family.link_name == "inverse" else 1.0
        return self.regular & (np.linalg.norm(self.slopes[:, 0], axis=1) <= _MOST_SPREAD * unit)

    def _narrower_than(self, ratio: float) -> Array:
        _, whole, epistemic, _ = self.moments
        if "nu" in self._points.aux:  # a heavy tail inflates the variance, and not the quantiles
            whole = epistemic + self._points.arguments()[1]["sigma"].mean(axis=1) ** 2
        return self.has_moments & (epistemic <= ratio**2 * whole)

    @property
    def has_law(self) -> Array:
        """The rows whose densities and quantiles are accurate too."""
        many = self.normal.training_rows >= _MANY_ROWS
        return self._narrower_than(_MOST_EPISTEMIC_FOR_LAW if many else _MOST_EPISTEMIC)

    @property
    def has_mean_law(self) -> Array:
        """The rows for which even the quantiles of the mean are."""
        # A change of exposure only scales the mean, so it must not change a row's route.
        return self._narrower_than(_MOST_EPISTEMIC) & (self.exposure is None)

    @cached_property
    def mean(self) -> Array:
        """The mean of each row."""
        return self._points.mean @ self._weights

    @cached_property
    @np.errstate(over="ignore", invalid="ignore")
    def moments(self) -> Moments:
        """The mean and the split of the variance."""
        epistemic = (self._points.mean - self.mean[:, None]) ** 2 @ self._weights
        noise = np.broadcast_to(self._points.var, self._points.mean.shape) @ self._weights
        return Moments.from_parts(self.mean, epistemic, noise)

    def take(self, rows: Array) -> Self:
        """Keep the rows at the given positions."""
        exposure = None if self.exposure is None else self.exposure[rows]
        known = {name: values[rows] for name, values in self.known.items()}
        arrays = self.center[rows], self.slopes[rows], self.regular[rows]
        return Cubature(self.normal, self.family, *arrays, exposure, known, self.moved)

    def law(self) -> Law:
        """Build the law of a new observation."""
        return Mixture(self.family, self._weights[None], *self._points.arguments())

    def mean_law(self) -> Law:
        """Follow the conditional mean along the direction in which it rises fastest."""
        deviations = self._points.mean - self.mean[:, None]
        gradient = np.einsum("nk,jk->nj", deviations, _rule(self.slopes.shape[2])[0])
        direction = gradient / np.maximum(np.linalg.norm(gradient, axis=1, keepdims=True), TINY)
        return QuantileLaw(_SCORES, self._at(direction[..., None] * _SCORES).mean)
