"""The continuous ranked probability score of any law: the integral of ``(F - step) ** 2``."""

from itertools import pairwise

import numpy as np
from scipy.special import betaln, stdtr

from uqreg.arrays import TINY, Array
from uqreg.predictive.law import Law
from uqreg.predictive.student import StudentLaw

_TAIL = 1e-4  # beyond this level the integrand is under 1e-8
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(10)
_KNOTS = 64


def crps(law: Law, y: Array) -> Array:
    """Score each row, in the target's units; lower is better."""
    if isinstance(law, StudentLaw) and law.df > 1:
        return law.scale * _student((y - law.center) / law.scale, law.df)
    low = law.quantile(_TAIL)
    if not law.support.discrete:
        return _continuous(law, y, np.minimum(low, y), np.maximum(law.quantile(1 - _TAIL), y))
    total, wide = _few_counts(law, y, low)
    if len(wide):
        total[wide] = _many_counts(law.take(wide), y[wide], low[wide])
    return total


def _student(z: Array, df: float) -> Array:
    """Score a standard Student-t law in closed form, as every comparison with OLS needs to."""
    peak = np.exp(-betaln(0.5, df / 2)) / np.sqrt(df)
    moment = peak * np.exp((1 - df) / 2 * np.log1p(z**2 / df))
    spread = peak * np.exp(betaln(0.5, df - 0.5) - betaln(0.5, df / 2))
    return z * (2 * stdtr(df, z) - 1) + 2 * df / (df - 1) * (moment - spread)


def _continuous(law: Law, y: Array, low: Array, high: Array) -> Array:
    """Integrate between the median, `y` and the tails, on an axis that is finest at the median."""
    median = law.quantile(0.5)
    width = np.maximum(law.quantile(0.75) - median, np.maximum(1e-3 * (high - low), TINY))
    edges = np.sort(np.arcsinh((np.stack([low, y, median, high]) - median) / width), axis=0)
    total = np.zeros(len(y))
    for start, end in pairwise(edges):
        for node, weight in zip(_NODES, _WEIGHTS, strict=True):
            position = start + (end - start) * (node + 1) / 2
            value = median + width * np.sinh(position)
            step = weight * (end - start) / 2 * width * np.cosh(position)
            total += step * (law.cdf(value) - (value >= y)) ** 2
    return total


def _few_counts(law: Law, y: Array, low: Array) -> tuple[Array, Array]:
    """Add up over whole numbers by their masses; also return the rows that this would not end."""
    total, done = np.maximum(low - y, 0), np.zeros(len(y), dtype=bool)
    rows = np.flatnonzero(law.outline()[1] < _KNOTS / 8)
    law, value, below = law.take(rows), low[rows], law.cdf(low)[rows]
    for _ in range(2 * _KNOTS):
        if not len(rows):
            break
        before = np.clip(y[rows] - value, 0, 1)  # the share of this step that lies below y
        total[rows] += before * below**2 + (1 - before) * (1 - below) ** 2
        if (last := below >= 1 - _TAIL).any():
            total[rows[last]] += np.maximum(y[rows] - value - 1, 0)[last]
            done[rows[last]], going = True, np.flatnonzero(~last)
            law, rows, value, below = law.take(going), rows[going], value[going], below[going]
        value = value + 1
        below = below + np.exp(law.logpdf(value))
    return total, np.flatnonzero(~done)


def _many_counts(law: Law, y: Array, low: Array) -> Array:
    """Add up over runs of whole numbers, each at its middle."""
    high = law.quantile(1 - _TAIL)
    inside = np.clip(np.floor(y), low, high)
    total, y = np.abs(y - inside), inside
    rows, start = np.arange(len(y)), low.copy()
    for knot in range(1, 2 * _KNOTS + 2):
        # Runs lengthen to the right, where count laws have their long tail.
        end = low[rows] + np.round((high - low + 1)[rows] * (knot / (2 * _KNOTS)) ** 2)
        end = np.maximum(end, start + 1)
        end = np.where((start < y[rows]) & (end > y[rows]), y[rows], end)
        middle = (start + end - 1) / 2
        below = law.cdf(middle)
        if (between := middle % 1 != 0).any():
            below = np.where(between, (below + law.cdf(middle + 1)) / 2, below)
        total[rows] += (end - start) * (below - (start >= y[rows])) ** 2
        going = np.flatnonzero(end <= high[rows])
        if not len(going):
            break
        rows, start, law = rows[going], end[going], law.take(going)
    return total
