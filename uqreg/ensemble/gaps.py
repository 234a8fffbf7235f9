"""Uncertainty where an input has no training values nearby.

Networks can agree with each other in a gap and all be wrong. So each input gets a random slope
that starts at the nearest training value, as steep as the input matters to the fit.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import final

import numpy as np

from uqreg.arrays import Array

_GAPS = 8  # the widest of each input
_PROBES = 64
_STEEPNESS = 0.5
_SAMPLE = 50_000


@final
@dataclass(frozen=True)
class EmptyStretches:
    """The stretches of each standardised input that hold no training value."""

    start: Array  # (d, k)
    end: Array  # (d, k)
    slope: Array  # (d,)

    @classmethod
    def find(
        cls, x: Array, predict: Callable[[Array], Array], rng: np.random.Generator
    ) -> "EmptyStretches":
        """Find the stretches, and measure how much `predict` depends on each input."""
        start, end = np.zeros((2, x.shape[1], _GAPS + 2))
        for column in range(x.shape[1]):
            values = np.unique(x[:: -(-len(x) // _SAMPLE), column]).astype(float)
            values = np.r_[-np.inf, x[:, column].min(), values, x[:, column].max(), np.inf]
            if len(values) <= 6:  # an indicator lies between its values only by being unknown
                continue
            # Random spacing alone leaves holes of about this width, and held-out rows cover those.
            usual = 2 * np.log(len(x)) / len(x)
            widest = np.argsort(-np.diff(values))[: _GAPS + 2]
            start[column, : len(widest)] = values[widest] + usual
            end[column, : len(widest)] = values[widest + 1] - usual

        probes, others = x[rng.integers(len(x), size=(2, _PROBES))].astype(float)
        varied = np.flatnonzero(start.any(axis=1))
        swapped = np.tile(probes, (len(varied) + 1, 1, 1))
        swapped[np.arange(len(varied)), :, varied] = others[:, varied].T
        means = predict(swapped.reshape(len(swapped) * _PROBES, -1)).reshape(len(swapped), -1)
        slope = np.zeros(x.shape[1])
        slope[varied] = np.sqrt(((means[:-1] - means[-1]) ** 2).mean(axis=1) / 2)
        # Collinear inputs can each look decisive; together they move the fit only so far.
        slope *= min(1.0, 1.5 * means[-1].std() / (np.linalg.norm(slope) + 1e-30))
        return cls(start, end, _STEEPNESS * slope)

    def loadings(self, x: Array) -> Array:
        """Compute each input's part in the error of the mean, with shape ``(n, d)``."""
        depth = np.minimum(x[..., None] - self.start, self.end - x[..., None]).max(axis=2)
        return self.slope * np.maximum(depth, 0.0)
