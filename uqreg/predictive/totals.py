"""The predictive distribution of sums of rows: in closed form, or else from joint draws."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, final

import numpy as np
from scipy.sparse import csr_array

from uqreg.arrays import TINY, Array
from uqreg.families import Support
from uqreg.predictive.block import Block, Conditional, Moments, Sampler, Summable
from uqreg.predictive.extended import ExtendedLaw
from uqreg.predictive.law import Law
from uqreg.predictive.mixtures import Empirical, normal_mixture

type Blocks = Callable[[int], Iterable[tuple[slice, Block]]]  # small enough for so many draws
type MapBlocks = Callable[[Callable[[Block, slice], Any], int], Iterable[Any]]  # likewise

_TRIAL_DRAWS, _USUAL_DRAWS = 128, 4_000
_REUSES = 5  # noise is drawn so many times for each posterior draw, at most
_MANY_ROWS = 1_000  # beyond which the error that rows share leads, and more noise adds little
# A sum's noise is taken as a gamma law if no single row's reaches this share of the sum's sd.
# Its fourth cumulant, which that law does not match, is then under a ninth of its variance squared.
_LARGEST_TERM = 1 / 3


def _members(codes: Array) -> tuple[Array, csr_array]:
    """Find the labels among some rows, and the matrix that adds up the rows of each."""
    present, position = np.unique(codes, return_inverse=True)
    return present, csr_array((np.ones(len(codes)), (position, np.arange(len(codes)))))


def exact_totals(blocks: Blocks, codes: Array) -> Summable | None:
    """Add up the rows of each label in closed form, if the model has one."""
    total, members = None, _members(codes)[1].tocsc()
    for rows, block in blocks(1):
        if not (isinstance(block, Summable) and block.adds_up):
            return None
        part = block.summed(members[:, rows])
        total = part if total is None else total.plus(part)
    return total


def _of_chunk(sampler: Sampler, rows: slice) -> Sampler:
    """Give a chunk its own stream of noise, so that threads may take chunks in any order."""
    return replace(sampler, rng=sampler.shared(sampler.count, rows.start, rows.stop))


def _trial(sampler: Sampler, block: Block, rows: slice) -> tuple[Array, int]:
    """Describe each row by its mean, noise, third cumulant, largest error and ceiling."""
    sampler = _of_chunk(replace(sampler, count=_TRIAL_DRAWS), rows)
    given, (mean, _, _, noise) = block.draw(sampler), block.moments
    errors = given.sample(sampler.rng) - given.mean
    third, largest = (errors * errors * errors).mean(axis=1), np.abs(errors).max(axis=1)
    columns = np.broadcast_arrays(mean, noise, third, largest, given.ceiling)
    return np.array(columns), block.draw_count


def drawn_totals(
    map_blocks: MapBlocks, codes: Array, support: Support, sampler: Sampler
) -> TotalBlock:
    """Draw the sum of each label. Noise is drawn row by row only where one row can matter."""
    # A posterior may hold all its draws of a row, however few are taken.
    trials, counts = zip(*map_blocks(partial(_trial, sampler), _USUAL_DRAWS), strict=True)
    *cumulants, errors, ceilings = np.hstack(trials)
    mean, noise, third = (np.bincount(codes, values) for values in cumulants)
    sizes, largest = np.bincount(codes), np.zeros(len(mean))
    np.maximum.at(largest, codes, errors)
    ends = np.array([sizes * support.lower, np.bincount(codes, ceilings.clip(max=support.upper))])
    by_row = ~((largest < _LARGEST_TERM * np.sqrt(noise)) & np.isfinite(noise))

    count = min(sampler.count, max(counts[-1], -(-sampler.count // _REUSES)))
    shared, reuses = replace(sampler, count=count, balanced=True), -(-sampler.count // count)
    if by_row.any() and sizes[by_row].min() > _MANY_ROWS:
        reuses = 1

    def add_up(block: Block, rows: slice) -> tuple[Array, Array, Array, Array]:
        (present, members), own = _members(codes[rows]), _of_chunk(shared, rows)
        given, variances, observed = block.draw(own), np.zeros(1), np.zeros(1)
        if not by_row[present].all():
            variances = members @ np.broadcast_to(given.var, (members.shape[1], count))
        if by_row[present].any():
            observed = np.hstack([members @ given.sample(own.rng) for _ in range(reuses)])
        return present, members @ given.mean, variances, observed

    means, variances = np.zeros((2, len(mean), count))
    observed = np.zeros((len(mean), reuses * count))
    for present, *sums in map_blocks(add_up, count):
        for total, part in zip((means, variances, observed), sums, strict=True):
            total[present] += part
    means, variances = np.tile(means, reuses), np.tile(variances, reuses)
    for label in np.flatnonzero(~by_row):
        errors = _standard_gamma(third[label] / noise[label] ** 1.5, means.shape[1], sampler.rng)
        sums = (means[label] + np.sqrt(variances[label]) * errors).clip(*ends[:, label])
        observed[label] = np.round(sums) if support.discrete else sums
    whole = Support("sums", 0.0 if support.lower >= 0 else -np.inf, discrete=support.discrete)
    return TotalBlock(means, observed, mean, noise, ends.T, whole)


def _standard_gamma(skew: float, count: int, rng: np.random.Generator) -> Array:
    """Draw values with mean 0, variance 1 and the given skewness."""
    shape = 4 / max(skew**2, 1e-8)
    return np.copysign(shape**-0.5, skew) * (rng.standard_gamma(shape, count) - shape)


def _with_moments(draws: Array, mean: Array, variance: Array) -> Array:
    """Remove the Monte Carlo error in the mean and, where it is finite, in the variance."""
    factor = np.sqrt(variance / np.maximum(draws.var(axis=1), TINY))
    factor = np.where(np.isfinite(factor), factor, 1.0)
    return mean[:, None] + (draws - draws.mean(axis=1, keepdims=True)) * factor[:, None]


@final
@dataclass(frozen=True)
class TotalConditional(Conditional):
    """Stored draws of totals, each with one observation."""

    means: Array
    observed: Array

    @property
    def mean(self) -> Array:
        return self.means

    @property
    def var(self) -> Array:
        return (self.observed - self.means) ** 2

    def prob_above(self, threshold: Array) -> Array:
        return 1.0 * (self.observed > threshold)

    def sample(self, rng: np.random.Generator) -> Array:
        return self.observed


@final
@dataclass(frozen=True)
class TotalBlock(Block):
    """Paired draws of each total, with and without noise, of shape ``(n, draws)``."""

    means: Array
    observed: Array
    exact_mean: Array
    aleatoric_var: Array
    ends: Array  # (n, 2) the least and the greatest possible total
    support: Support

    def __getitem__(self, rows: slice) -> TotalBlock:
        arrays = (self.means, self.observed, self.exact_mean, self.aleatoric_var, self.ends)
        means, observed, exact_mean, aleatoric_var, ends = (array[rows] for array in arrays)
        return TotalBlock(means, observed, exact_mean, aleatoric_var, ends, self.support)

    @cached_property
    def moments(self) -> Moments:
        return Moments.from_parts(self.exact_mean, self.means.var(axis=1), self.aleatoric_var)

    @cached_property
    def law(self) -> Law:
        return ExtendedLaw.of(self._drawn_law(), self.observed, self.ends.T)

    def _drawn_law(self) -> Law:
        if self.support.discrete:
            return Empirical(np.sort(self.observed, axis=1), self.support)
        # A narrow kernel on each draw gives the total a density.
        mean, variance, _, _ = self.moments
        width = 0.05 * np.subtract(*np.quantile(self.observed, [0.75, 0.25], axis=1))
        if self.support.lower == 0:
            width = np.minimum(width, self.observed.min(axis=1) / 8)
            centers = self.observed
        else:
            centers = _with_moments(self.observed, mean, variance - width**2)
        return normal_mixture(np.full((1, 1), 1 / centers.shape[1]), centers, width[:, None])

    @cached_property
    def mean_law(self) -> Law:
        return Empirical(np.sort(self.means, axis=1))

    def draw(self, sampler: Sampler) -> Conditional:
        draws = np.resize(sampler.shared().permutation(self.means.shape[1]), sampler.count)
        return TotalConditional(self.means[:, draws], self.observed[:, draws])
