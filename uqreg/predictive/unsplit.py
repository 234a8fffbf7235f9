"""Predictive distributions of outside models, which do not say how their uncertainty splits."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, final

import numpy as np
import pandas as pd

from uqreg.arrays import Array
from uqreg.errors import UqregError
from uqreg.predictive.block import Block, Moments, Sampler
from uqreg.predictive.law import Empirical, Law
from uqreg.predictive.normal import Noise, NormalBlock
from uqreg.predictive.predictive import Predictive


@final
@dataclass(frozen=True)
class UnsplitBlock(Block):
    """Another block's observations, with NaN for all that concerns the true mean."""

    whole: Block

    @cached_property
    def moments(self) -> Moments:
        mean, variance, _, _ = self.whole.moments
        return Moments(mean, variance, *np.full((2, len(mean)), np.nan))

    @property
    def law(self) -> Law:
        return self.whole.law

    @property
    def mean_law(self) -> Law:
        return Empirical(np.full((len(self.mean), 1), np.nan))

    def sample(self, sampler: Sampler, *, noise: bool) -> Array:
        draws = self.whole.sample(sampler, noise=noise)
        return draws if noise else np.full_like(draws, np.nan)


@dataclass(frozen=True)
class _ScaledNoise:
    mean: Array
    scale: Array
    shape: Noise

    def __call__(self, rows: slice) -> Block:
        mean, scale = self.mean[rows, None], self.scale[rows, None, None]
        noise = Noise(self.shape.share, scale * self.shape.offset, scale * self.shape.sd)
        no_basis = np.zeros((len(mean), 0)), np.zeros((1, 0))
        return UnsplitBlock(NormalBlock(np.ones(1), mean, *no_basis, noise))


def normal_predictive(mean: Any, std: Any, index: Any, shape: Noise | None = None) -> Predictive:
    """Describe each row as `mean` plus `std` times standard normal noise, or another shape."""
    mean, std = np.ravel(mean).astype(float), np.ravel(std).astype(float)
    if not (np.isfinite(mean).all() and (std >= 0).all()):
        raise UqregError("The model predicted a mean or a standard deviation that is not valid.")
    index = index if isinstance(index, pd.Index) else pd.RangeIndex(len(mean))
    blocks = _ScaledNoise(
        mean, np.broadcast_to(std, mean.shape), shape or Noise.normal(np.ones((1, 1)))
    )
    return Predictive(blocks, index, 4_096)
