"""The predictive distribution of one chunk of rows, small enough to hold in memory."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
import scipy.linalg
from scipy.sparse import sparray
from scipy.special import ndtri

from uqreg.arrays import Array
from uqreg.errors import UqregError
from uqreg.predictive.law import Law

type Seed = int | np.random.Generator | np.random.RandomState | None

UNSHARED = -1


class Moments(NamedTuple):
    """The mean, the variance and its two parts, each of shape ``(n,)``."""

    mean: Array
    var: Array
    epistemic_var: Array
    aleatoric_var: Array

    @classmethod
    def from_parts(cls, mean: Array, epistemic_var: Array, aleatoric_var: Array) -> Moments:
        """Add the two parts up."""
        return cls(mean, epistemic_var + aleatoric_var, epistemic_var, aleatoric_var)


class Unknown(NamedTuple):
    """A normal effect on the linear predictor about which the training rows say nothing.

    Rows with the same key share one value of it, as the rows of one unseen level do.
    """

    name: str
    spread: Array  # (n, 1) its standard deviation, or (n, draws) where that is uncertain too
    keys: Array  # (n,) whole numbers from 0, or UNSHARED

    def times(self, factor: Array) -> Unknown:
        """Scale the effect by a factor for each row."""
        return self._replace(spread=self.spread * factor[:, None])


def unknown_variance(unknowns: Sequence[Unknown]) -> Array:
    """Add up the variance of the unknown effects; it broadcasts to ``(n, draws)``."""
    return sum((unknown.spread**2 for unknown in unknowns), np.zeros((1, 1)))


def split_unknowns(
    unknowns: Sequence[Unknown], groups: tuple[str, ...]
) -> tuple[list[Unknown], Array]:
    """Return the unknown effects that are not those of `groups`, and the variance of those."""
    others = [each for each in unknowns if not each.name.endswith(groups)]
    return others, unknown_variance([each for each in unknowns if each.name.endswith(groups)])


@dataclass(frozen=True)
class Sampler:
    """The randomness of one joint sample, which spans many blocks."""

    count: int
    seed: int
    rng: np.random.Generator  # for whatever differs from row to row
    joint: bool = True  # if not, each row's draws are right by themselves, and alike in any batch
    balanced: bool = False  # whether shared normal draws have exactly the right moments
    shrink: float = 1.0  # a small factor on classical errors gives the delta method

    @classmethod
    def seeded(cls, count: int, random_state: Seed) -> Sampler:
        """Start a sample of `count` draws."""
        if not isinstance(count, int | np.integer) or count < 1:
            raise UqregError(
                f"The number of draws must be a whole number from 1 up; got {count!r}."
            )
        rng = np.random.default_rng(random_state)  # type: ignore[arg-type]
        return cls(int(count), int(rng.integers(2**62)), rng)

    def shared(self, *tags: int) -> np.random.Generator:
        """Start a stream that is the same in every block."""
        return np.random.default_rng([self.seed, *tags])

    def normals(self, size: int) -> Array:
        """Draw shared standard normal vectors, with shape ``(size, count)``."""
        if self.balanced:
            return _balanced_normals(self.seed, size, self.count)
        return self.shared(0).standard_normal((self.count, size)).T

    def paired_levels(self) -> Array:
        """Spread levels evenly over (0, 1) in random order, one for each pair of opposite draws."""
        pairs = -(-self.count // 2)
        return np.repeat((self.shared().permutation(pairs) + 0.5) / pairs, 2)[: self.count]

    def effects(self, unknowns: Sequence[Unknown], rows: int) -> Array:
        """Draw the sum of the unknown effects, with shape ``(rows, count)``."""
        total = np.zeros((rows, self.count))
        for name, spread, keys in unknowns:
            affected = spread.any(axis=1)
            for key in np.unique(keys[affected]).tolist():
                chosen = affected & (keys == key)
                if key == UNSHARED and self.joint:
                    normal = self.rng.standard_normal((chosen.sum(), self.count))
                else:
                    normal = self.shared(key + 1, *name.encode()).standard_normal(self.count)
                total[chosen] += spread[chosen] * normal
        return total

    def effect_sums(self, unknowns: Sequence[Unknown], weights: Array) -> Array:
        """Draw weighted sums of `effects`: ``(k, rows)`` to ``(k, count)``."""
        return weights @ self.effects(unknowns, weights.shape[1]) if unknowns else np.zeros((1, 1))


@lru_cache(maxsize=8)  # every chunk of rows asks for the same
def _balanced_normals(seed: int, size: int, count: int) -> Array:
    """Draw in opposite pairs and, where there are enough of them, with unit covariance."""
    half = np.random.default_rng(seed).standard_normal((size, -(-count // 2)))
    if 0 < 8 * size <= count:
        root = np.linalg.cholesky(half @ half.T / half.shape[1])
        half = scipy.linalg.solve_triangular(root, half, lower=True)
    return np.stack([half, -half], axis=2).reshape(size, 2 * half.shape[1])[:, :count]


class Conditional(ABC):
    """The distribution of new observations given each posterior draw.

    Results have shape ``(n, count)``.
    """

    @property
    @abstractmethod
    def mean(self) -> Array:
        """The conditional mean."""

    @property
    @abstractmethod
    def var(self) -> Array:
        """The variance of the noise; it may broadcast."""

    @abstractmethod
    def prob_above(self, threshold: Array) -> Array:
        """Compute the chance of exceeding a threshold of shape ``(n, 1)``."""

    @abstractmethod
    def sample(self, rng: np.random.Generator) -> Array:
        """Draw one observation for each row and posterior draw."""

    @property
    def ceiling(self) -> Array | float:
        """The most that each row can be, where that differs by row; it broadcasts to ``(n,)``."""
        return np.inf

    def point(self, quantile: float | None) -> Array:
        """Compute the mean, or a quantile, for which the noise is taken as normal."""
        return self.mean if quantile is None else self.mean + ndtri(quantile) * np.sqrt(self.var)


class Block(ABC):
    """A posterior and its noise, evaluated on ``n`` rows."""

    @property
    @abstractmethod
    def moments(self) -> Moments:
        """The mean and the split of the variance."""

    @property
    @abstractmethod
    def law(self) -> Law:
        """The distribution of a new observation."""

    @property
    @abstractmethod
    def mean_law(self) -> Law:
        """The posterior of the conditional mean."""

    @abstractmethod
    def draw(self, sampler: Sampler) -> Conditional:
        """Draw from the posterior. Each draw serves every row."""

    @property
    def mean(self) -> Array:
        """The mean alone, for forms that can skip the variances."""
        return self.moments.mean

    def point(self, quantile: float | None) -> Array:
        """Compute what ``predict`` returns: the mean, or the quantile that was fitted."""
        return self.mean if quantile is None else self.law.quantile(quantile)

    @property
    def draw_count(self) -> int:
        """The size of a sample that does the posterior justice."""
        return 4_000

    def draw_sums(self, sampler: Sampler, weights: Array) -> Array:
        """Draw weighted sums of the rows' conditional means: ``(k, n)`` to ``(k, count)``."""
        return weights @ self.draw(sampler).mean

    def without_groups(self, groups: tuple[str, ...], *, as_noise: bool) -> Block:
        """Take out the unknown effects whose names end so, or count them as noise."""
        raise UqregError("This model cannot leave out or average over its group effects.")

    def interval(self, level: float) -> tuple[Array, Array]:
        """Bound a new observation."""
        return self.law.interval(level)

    def mean_interval(self, level: float) -> tuple[Array, Array]:
        """Bound the conditional mean."""
        return self.mean_law.interval(level)


class Summable(Block):
    """A block whose sums of rows can have its own form."""

    @property
    @abstractmethod
    def adds_up(self) -> bool:
        """Whether they have, for these rows."""

    @abstractmethod
    def summed(self, members: sparray) -> Self:
        """Add up the rows that each row of a ``(k, n)`` matrix of zeros and ones marks."""

    @abstractmethod
    def plus(self, other: Self) -> Self:
        """Add other rows of the same model, one to each."""
