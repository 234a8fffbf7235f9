"""Many rows of a sampled posterior, without holding every draw of each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import final

import numpy as np
from scipy.special import ndtri

from uqreg.arrays import Array, slices
from uqreg.predictive.block import Block, Conditional, Moments, Sampler
from uqreg.predictive.cubature import Cubature
from uqreg.predictive.draws import DrawsBlock
from uqreg.predictive.law import Law
from uqreg.predictive.mixtures import join
from uqreg.predictive.quantiles import QuantileLaw

_CELLS = 100_000  # rows times draws at once; these stay in the processor's cache
# The mean's quantiles are kept at every half per cent, and in ever finer steps beyond.
_TAIL_LEVELS = np.array([0.0005, 0.001, 0.0025])
_LEVELS = np.concatenate([_TAIL_LEVELS, np.arange(1, 200) / 200, 1 - _TAIL_LEVELS[::-1]])


def _quantile_laws(parts: list[tuple[Array, Array]], levels: Array) -> list[tuple[Array, Law]]:
    """Join rows and their quantiles into one law, or none."""
    if not parts:
        return []
    rows, values = map(np.concatenate, zip(*parts, strict=True))
    return [(rows, QuantileLaw(ndtri(levels), values))]


@final
@dataclass(frozen=True)
class SummarisedBlock(Block):
    """Rows take the cubature where it is accurate, and otherwise their draws, a few at a time."""

    with_draws: Callable[[Array], DrawsBlock]  # of the rows at the given positions
    size: int
    draws: int
    cubature: Cubature | None
    plain: Array  # (n,) the rows that the cubature describes, having no unknown effects

    def _few_at_a_time(
        self, marked: Array, cells: int = _CELLS
    ) -> Iterator[tuple[Array, DrawsBlock]]:
        rows = np.flatnonzero(marked)
        for part in slices(len(rows), max(1, cells // self.draws)):
            yield rows[part], self.with_draws(rows[part])

    @cached_property
    def _simple_moments(self) -> Array:
        return self.plain & (self.cubature is not None and self.cubature.has_moments)

    @cached_property
    def _simple_laws(self) -> Array:
        return self.plain & (self.cubature is not None and self.cubature.has_law)

    @cached_property
    def _simple_mean_laws(self) -> Array:
        return self.plain & (self.cubature is not None and self.cubature.has_mean_law)

    @cached_property
    def mean(self) -> Array:
        if "moments" in vars(self):
            return self.moments.mean
        mean = np.empty(self.size) if self.cubature is None else self.cubature.mean.copy()
        for rows, block in self._few_at_a_time(~self._simple_moments):
            mean[rows] = block.mean
        return mean

    def _cubature_moments(self) -> Array:
        if self.cubature is None:
            return np.empty((4, self.size))
        return np.array(self.cubature.moments)

    @cached_property
    def _summaries(self) -> tuple[Array, list[tuple[Array, Law]], list[tuple[Array, Array]]]:
        """Go once through the draws of the rows that need them for everything."""
        moments, laws, quantiles = self._cubature_moments(), [], []
        for rows, block in self._few_at_a_time(~self._simple_moments):
            moments[:, rows] = block.moments
            laws.append((rows, block.law))
            quantiles.append((rows, block.mean_quantiles(_LEVELS)))
        return moments, laws, quantiles

    @cached_property
    def moments(self) -> Moments:
        if "_summaries" in vars(self):
            return Moments(*self._summaries[0])
        moments = self._cubature_moments()
        for rows, block in self._few_at_a_time(~self._simple_moments):
            moments[:, rows] = block.moments
        return Moments(*moments)

    @cached_property
    def law(self) -> Law:
        moments, parts = self._summaries[0], list(self._summaries[1])
        for rows, block in self._few_at_a_time(
            self._simple_moments & ~self._simple_laws, 2 * _CELLS
        ):
            parts.append((rows, block.condensed(Moments(*moments[:, rows]))))
        if self.cubature is not None and len(rows := np.flatnonzero(self._simple_laws)):
            parts.append((rows, self.cubature.take(rows).law()))
        return join(parts)

    def _mean_law(self, levels: Array) -> Law:
        """Build a law of the mean that is right at the given levels, at least."""
        parts = _quantile_laws(self._summaries[2], _LEVELS)
        if self.cubature is not None and len(rows := np.flatnonzero(self._simple_mean_laws)):
            parts.append((rows, self.cubature.take(rows).mean_law()))
        blocks = self._few_at_a_time(self._simple_moments & ~self._simple_mean_laws, 4 * _CELLS)
        drawn = [(rows, block.mean_quantiles(levels)) for rows, block in blocks]
        return join(parts + _quantile_laws(drawn, levels))

    @cached_property
    def mean_law(self) -> Law:
        return self._mean_law(_LEVELS)

    def mean_interval(self, level: float) -> tuple[Array, Array]:
        return self._mean_law(np.array([1 - level, 1 + level]) / 2).interval(level)

    def point(self, quantile: float | None) -> Array:
        if quantile is None:
            return self.mean
        blocks = self._few_at_a_time(np.ones(self.size, dtype=bool))
        return np.concatenate([block.point(quantile) for _, block in blocks])

    @property
    def draw_count(self) -> int:
        return self.draws * -(-2_000 // self.draws)

    def draw(self, sampler: Sampler) -> Conditional:
        return self.with_draws(np.arange(self.size)).draw(sampler)

    def draw_sums(self, sampler: Sampler, weights: Array) -> Array:
        blocks = self._few_at_a_time(np.ones(self.size, dtype=bool))
        sums = (block.draw_sums(sampler, weights[:, rows]) for rows, block in blocks)
        return sum(sums, np.zeros((1, 1)))

    def without_groups(self, groups: tuple[str, ...], *, as_noise: bool) -> Block:
        def with_draws(rows: Array) -> DrawsBlock:
            return self.with_draws(rows).without_groups(groups, as_noise=as_noise)

        return replace(self, with_draws=with_draws)
