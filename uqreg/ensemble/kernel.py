"""A layer of Gaussian bumps, on which ridge regression is close to a Gaussian process.

On a few hundred rows of a smooth function, that is more accurate than any trained network.
"""

from dataclasses import dataclass
from typing import final

import numpy as np
import scipy.optimize
from scipy.linalg import lapack, solve_triangular
from scipy.spatial.distance import cdist

from uqreg.arrays import Array
from uqreg.ensemble.inputs import squashed

_MAX_COLUMNS = 32
_TUNING_ROWS = 400
_MAX_BUMPS = 192
_CLIP = 6.0
_LEAST_GAIN = 3.0  # in nats of evidence over a straight line, on top of a price for each input


def _bumps(points: Array, centers: Array) -> Array:
    return np.exp(-0.5 * cdist(points, centers, "sqeuclidean"))


@final
@dataclass(frozen=True)
class Kernel:
    """Turns ``d`` standardised columns into themselves, scaled, and ``k`` more."""

    slope: float  # the prior deviation of a linear effect, beside the bumps'
    sharpness: Array  # (d,) one over each input's length scale
    centers: Array  # (k, d)
    whitening: Array  # (k, k)

    @property
    def tuned(self) -> int:
        """How many numbers were fitted to the target."""
        return len(self.sharpness) + 2

    def expand(self, x: Array) -> Array:
        """Build the ``(n, d + k)`` columns, whose coefficients are alike a priori."""
        bumps = _bumps(squashed(x, _CLIP) * self.sharpness, self.centers)
        return np.hstack([self.slope * x, bumps @ self.whitening])


def learn_kernel(x: Array, y: Array, weights: Array) -> Kernel | None:
    """Set the length scales by evidence, on a sample. Return nothing if a line does as well."""
    count, columns = x.shape
    if not 0 < columns <= min(_MAX_COLUMNS, count / 4):
        return None
    sample = np.linspace(0, count - 1, min(count, _TUNING_ROWS)).astype(int)
    x, y, weights = x[sample].astype(float), y[sample], weights[sample]
    process = _Process(x, y - np.average(y, weights=weights), weights)
    curved = scipy.optimize.minimize(
        process.loss,
        np.r_[np.full(columns, -0.5 * np.log(columns)), -3.0, -2.5],
        jac=True,
        bounds=[(-6, 2.5)] * columns + [(-14, 6), (-14, 4)],
        options={"maxfun": 25, "ftol": 1e-4},
    )
    if len(y) * (process.loss_of_line() - curved.fun) < _LEAST_GAIN + 0.5 * columns:
        return None

    sharpness = np.exp(curved.x[:columns])
    points = squashed(x, _CLIP) * sharpness
    # The mean of three neighbours, so that the model keeps no training row.
    centers = points[np.argpartition(cdist(points, points), 2)[:, :3]].mean(axis=1)
    factor, order, rank, _ = lapack.dpstrf(_bumps(centers, centers), tol=1e-9)
    rank = min(rank, _MAX_BUMPS)  # pivoting puts the most distinct centres first
    whitening = solve_triangular(factor[:rank, :rank], np.eye(rank))
    return Kernel(float(np.exp(curved.x[-2] / 2)), sharpness, centers[order[:rank] - 1], whitening)


class _Process:
    """A Gaussian process of bumps, a line and noise. Its overall variance is profiled out."""

    def __init__(self, x: Array, y: Array, weights: Array) -> None:
        self._x, self._y, self._weights = x, y, weights
        self._bounded, self._line = squashed(x, _CLIP), x @ x.T

    def loss(self, logs: Array) -> tuple[float, Array]:
        """Compute the negative log evidence per row, and its gradient.

        `logs` holds those of each input's sharpness, the line's variance and the noise's.
        """
        y, count, (line, noise) = self._y, len(self._y), np.exp(logs[-2:])
        points = self._bounded * np.exp(logs[:-2])
        bumps = _bumps(points, points)
        covariance = bumps + line * self._line
        covariance.flat[:: count + 1] += noise / self._weights + 1e-9
        factor, _ = lapack.dpotrf(covariance.T, overwrite_a=True)
        log_root = np.log(factor.diagonal()).sum()
        pull, _ = lapack.dpotrs(factor, y)
        squares = y @ pull + 1e-30
        half, _ = lapack.dpotri(factor, overwrite_c=True)
        slopes = half + half.T - np.outer(pull, pull * count / squares)
        slopes.flat[:: count + 1] -= half.diagonal()
        others = line * np.vdot(slopes, self._line), noise * slopes.diagonal() @ self._weights**-1
        slopes *= bumps
        by_input = (points * (slopes @ points)).sum(axis=0) - slopes.sum(axis=1) @ points**2
        return np.log(squares) / 2 + log_root / count, np.r_[by_input, np.divide(others, 2)] / count

    def loss_of_line(self) -> float:
        """Find the least loss without the bumps."""
        root, count = np.sqrt(self._weights), len(self._y)
        vectors, singular, _ = np.linalg.svd(self._x * root[:, None], full_matrices=False)
        ratios, y = np.geomspace(1e-6, 1e12, 60)[:, None] * singular**2, self._y * root
        squares = y @ y - (ratios / (1 + ratios)) @ (vectors.T @ y) ** 2
        log_root = np.log1p(ratios).sum(axis=1) / 2 - np.log(root).sum()
        return float((np.log(np.maximum(squares, 1e-30)) / 2 + log_root / count).min())
