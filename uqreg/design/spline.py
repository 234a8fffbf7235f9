"""Penalised cubic splines, written so that their coefficients are independent a priori."""

from dataclasses import dataclass
from typing import NamedTuple, final

import numpy as np
import scipy

from uqreg.arrays import Array, mean_and_sd
from uqreg.errors import UqregError

# In units of the range of the densest values: the longest axis that is left as it is, and the
# length to which a longer one is shortened.
_LONGEST, _SHORTENED = 10.0, 4.0
_ANCHORS = 100


class Warp(NamedTuple):
    """An axis on which distances across empty stretches grow only as their logarithm.

    One roughness cannot serve both a cluster of values and a gap a million times as wide.
    """

    anchors: Array  # (m,) increasing values
    positions: Array  # (m,) their places on the axis
    softness: float  # the distance from a value at which the logarithm takes over

    @classmethod
    def learn(cls, distinct: Array) -> Warp | None:
        """Shorten the gaps between sorted values, if they dwarf the range of the densest 40%."""
        some = int(0.4 * len(distinct))
        if some < 4:
            return None
        spread, gaps = (distinct[some:] - distinct[:-some]).min() / 0.4, np.diff(distinct)
        if gaps.sum() <= _LONGEST * spread:
            return None

        def lengths(log_softness: float) -> Array:
            softness = spread * np.exp(log_softness)
            return 2 * softness * np.log1p(gaps / (2 * softness))

        found = scipy.optimize.brentq(lambda s: lengths(s).sum() - _SHORTENED * spread, -40, 40)
        positions = np.r_[0.0, np.cumsum(lengths(found))]
        marks = np.searchsorted(positions, np.linspace(0, positions[-1], _ANCHORS))
        kept = np.unique(np.r_[marks, marks - 1].clip(0, len(distinct) - 1))
        return cls(distinct[kept], positions[kept], float(spread * np.exp(found)))

    def __call__(self, x: Array) -> Array:
        """Place values on the axis."""
        inside, length = np.clip(x, self.anchors[0], self.anchors[-1]), self.positions[-1]
        left = np.clip(np.searchsorted(self.anchors, inside) - 1, 0, len(self.anchors) - 2)
        after, before = inside - self.anchors[left], self.anchors[left + 1] - inside
        half = np.log1p((after + before) / 2 / self.softness)
        share = np.log1p(np.minimum(after, before) / self.softness) / (2 * half)
        step = np.where(after < before, share, 1 - share) * np.diff(self.positions)[left]
        beyond = np.sign(x - inside) * length * np.log1p(np.abs(x - inside) / length)
        return self.positions[left] + step + beyond


@final
@dataclass(frozen=True)
class Spline:
    """The curved part of ``s(x)``; its straight part is an ordinary term.

    With independent normal coefficients, the curve's second derivative is white noise. That goes
    on beyond the outer knots, as `drift`, so uncertainty keeps growing.
    """

    low: float
    width: float
    knots: Array  # (k,) from 0 to 1
    values: Array  # (k, size) each basis function at the knots
    curvature: Array  # (k, size) and its second derivative
    unit: float  # scales the basis so that its curves have variance 1 on the training rows
    warp: Warp | None = None  # if there is one, the spline lies along it

    @classmethod
    def learn(cls, name: str, x: Array, weights: Array, count: int) -> Spline:
        """Place knots at quantiles of the distinct values and build the basis."""
        distinct = np.unique(x)
        if len(distinct) < 3:
            raise UqregError(f"{name} needs at least 3 distinct values; it has {len(distinct)}.")
        if warp := Warp.learn(distinct):
            x, distinct = warp(x), warp(distinct)
        low, width = float(distinct[0]), float(np.ptp(distinct))
        knots = np.quantile(distinct, np.linspace(0, 1, min(count, len(distinct))))
        if warp:  # a knot at each end of a wide gap keeps its stiffness out of the clusters
            wide = np.flatnonzero(np.diff(distinct) > 0.1 * width)
            ends = np.r_[distinct[[0, -1]], distinct[wide], distinct[wide + 1]]
            knots = np.union1d(
                knots[np.abs(knots[:, None] - ends).min(axis=1) > 1e-3 * width], ends
            )
        knots = (knots - low) / width

        # A natural spline's inner second derivatives c and its values v satisfy
        # overlap @ c = difference @ v, and its roughness is c @ overlap @ c.
        gaps = np.diff(knots)
        difference = np.diff(np.diff(np.eye(len(knots)), axis=0) / gaps[:, None], axis=0)
        overlap = np.diag((gaps[:-1] + gaps[1:]) / 3)
        overlap += np.diag(gaps[1:-1] / 6, 1) + np.diag(gaps[1:-1] / 6, -1)
        root = np.linalg.cholesky(overlap)
        values = np.linalg.pinv(difference) @ root
        curvature = np.pad(np.linalg.inv(root).T, ((1, 1), (0, 0)))

        # Take out the best line, then turn to principal axes: smoothest first.
        share = np.sqrt(weights / weights.sum())[:, None]
        basis = share * cls(low, width, knots, values, curvature, 1.0).basis(x)
        line = share * np.column_stack([np.ones_like(x), (x - low) / width])
        trend = np.linalg.lstsq(line, basis)[0]
        basis -= line @ trend
        values = values - trend[0] - np.outer(knots, trend[1])
        variances, axes = np.linalg.eigh(basis.T @ basis)
        axes = axes[:, ::-1] * np.where((values @ axes)[0, ::-1] < 0, -1, 1)
        values, curvature = values @ axes, curvature @ axes
        if warp:  # a line along the warp is not the ordinary term's, so it joins the basis
            center, sd = mean_and_sd((x - low) / width, weights)
            values = np.column_stack([(knots - center) / sd * variances.sum() ** 0.5, values])
            curvature = np.pad(curvature, ((0, 0), (1, 0)))
        unit = float(variances.sum() ** -0.5)
        return cls(low, width, knots, values, curvature, unit, warp)

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return self.values.shape[1]

    def _position(self, x: Array) -> Array:
        return ((self.warp(x) if self.warp else x) - self.low) / self.width

    def basis(self, x: Array) -> Array:
        """Evaluate the basis, with shape ``(n, size)``."""
        position = self._position(x)[:, None]
        inside = np.clip(position, 0, 1)
        left = np.clip(np.searchsorted(self.knots, inside[:, 0]) - 1, 0, len(self.knots) - 2)
        gap = np.diff(self.knots)[left, None]
        after = (inside - self.knots[left, None]) / gap
        before = 1 - after
        v0, v1 = self.values[left], self.values[left + 1]
        c0, c1 = self.curvature[left] * gap**2 / 6, self.curvature[left + 1] * gap**2 / 6
        value = before * v0 + after * v1 + (before**3 - before) * c0 + (after**3 - after) * c1
        slope = (v1 - v0 - (3 * before**2 - 1) * c0 + (3 * after**2 - 1) * c1) / gap
        return self.unit * (value + slope * (position - inside))

    def drift(self, x: Array) -> Array:
        """Compute the sd that bending beyond the knots adds, per unit of roughness: ``(n,)``.

        It is negative below the knots.
        """
        position = self._position(x)
        beyond = position - np.clip(position, 0, 1)
        return self.unit * beyond * np.sqrt(np.abs(beyond) / 3)
