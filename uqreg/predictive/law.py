"""Laws: one univariate distribution for each of a run of rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self, final

import numpy as np

from uqreg.arrays import Array, log_sum_exp
from uqreg.families import Family, Support
from uqreg.families.base import REAL
from uqreg.predictive.inversion import invert_continuous, invert_discrete


class Law(ABC):
    """One distribution per row. Values of ``y`` and results have shape ``(n,)``."""

    @property
    @abstractmethod
    def support(self) -> Support:
        """The values that have any probability."""

    @abstractmethod
    def logpdf(self, y: Array) -> Array:
        """Compute the log density, or the log mass where there is an atom."""

    @abstractmethod
    def cdf(self, y: Array) -> Array:
        """Compute the probability of at most `y`."""

    @abstractmethod
    def take(self, rows: Array) -> Self:
        """Keep the rows at the given positions."""

    @abstractmethod
    def outline(self) -> tuple[Array, Array]:
        """Give a rough centre and width, always finite, from which to start a search."""

    def quantile(self, q: float | Array) -> Array:
        """Find the least value whose `cdf` reaches `q`: one level, or one for each row."""
        invert = invert_discrete if self.support.discrete else invert_continuous
        return invert(self, q)

    def interval(self, level: float) -> tuple[Array, Array]:
        """Find the central interval."""
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)


def take_rows(array: Array, rows: Array | slice) -> Array:
    """Index the rows of an array whose first axis may be a broadcast one."""
    return array if len(array) == 1 else array[rows]


@final
@dataclass(frozen=True)
class Mixture(Law):
    """A weighted mixture of one family. Arrays broadcast to ``eta``, of shape ``(n, k)``."""

    family: Family
    weights: Array
    eta: Array
    aux: Mapping[str, Array]

    @property
    def support(self) -> Support:
        return self.family.support

    def logpdf(self, y: Array) -> Array:
        possible = self.support.holds(y)
        safe = np.where(possible, y, self.support.inside)[:, None]
        with np.errstate(divide="ignore", over="ignore"):
            terms = self.family.log_prob(safe, self.eta, self.aux) + np.log(self.weights)
        return np.where(possible, log_sum_exp(terms), np.where(np.isnan(y), np.nan, -np.inf))

    def cdf(self, y: Array) -> Array:
        y = np.floor(y) if self.support.discrete else y
        possible = self.support.holds(y)
        safe = np.where(possible, y, self.support.inside)[:, None]
        with np.errstate(divide="ignore", over="ignore"):
            below = (self.family.cdf(safe, self.eta, self.aux) * self.weights).sum(axis=1)
        beyond = np.where(np.isnan(y), np.nan, y >= self.support.upper)
        return np.where(possible, np.minimum(below, 1.0), beyond)

    def take(self, rows: Array) -> Self:
        aux = {name: take_rows(value, rows) for name, value in self.aux.items()}
        return Mixture(self.family, take_rows(self.weights, rows), self.eta[rows], aux)

    def outline(self) -> tuple[Array, Array]:
        with np.errstate(over="ignore", invalid="ignore"):
            means = self.family.mean(self.eta, self.aux)
            center = (self.weights * means).sum(axis=1)
            spread = self.family.var(self.eta, self.aux) + (means - center[:, None]) ** 2
            width = np.sqrt((self.weights * spread).sum(axis=1))
        center = np.where(np.isfinite(center), center, 1.0)
        fallback = np.mean(self.aux.get("sigma", np.ones((1, 1))), axis=1)
        return center, np.where(np.isfinite(width), width, fallback)


@final
@dataclass(frozen=True)
class Empirical(Law):
    """Equally likely values, sorted along each row of shape ``(n, draws)``."""

    values: Array
    support: Support = REAL

    def logpdf(self, y: Array) -> Array:
        if not self.support.discrete:
            return np.full(len(y), np.nan)  # no density; searches fall back on bisection
        with np.errstate(divide="ignore"):
            return np.log((self.values == y[:, None]).mean(axis=1))

    def cdf(self, y: Array) -> Array:
        return (self.values <= y[:, None]).mean(axis=1)

    def take(self, rows: Array) -> Self:
        return Empirical(self.values[rows], self.support)

    def outline(self) -> tuple[Array, Array]:
        return self.quantile(0.5), self.quantile(0.84) - self.quantile(0.5)

    def quantile(self, q: float | Array) -> Array:
        count, draws = self.values.shape
        position = np.clip(np.ceil(q * draws - 1e-9).astype(int) - 1, 0, draws - 1)
        return self.values[np.arange(count), position]


@final
@dataclass(frozen=True)
class Pool(Law):
    """A weighted mixture of laws that are all discrete or all continuous."""

    laws: tuple[Law, ...]
    weights: Array

    @property
    def support(self) -> Support:
        supports = [law.support for law in self.laws]
        return Support(
            "the values of any pooled model",
            min(support.lower for support in supports),
            max(support.upper for support in supports),
            supports[0].discrete,
            supports[0].atom_at_zero,
        )

    def logpdf(self, y: Array) -> Array:
        terms = np.stack([law.logpdf(y) for law in self.laws], axis=1)
        return log_sum_exp(terms + np.log(self.weights))

    def cdf(self, y: Array) -> Array:
        return np.minimum(self.weights @ np.stack([law.cdf(y) for law in self.laws]), 1.0)

    def take(self, rows: Array) -> Self:
        return Pool(tuple(law.take(rows) for law in self.laws), self.weights)

    def outline(self) -> tuple[Array, Array]:
        centers, widths = np.stack([law.outline() for law in self.laws], axis=1)
        center = self.weights @ centers
        return center, self.weights @ np.hypot(widths, centers - center)


@final
@dataclass(frozen=True)
class Patchwork(Law):
    """Rows shared out among laws: row ``i`` belongs to ``laws[owner[i]]``, in order."""

    laws: Mapping[int, Law]
    owner: Array

    @property
    def support(self) -> Support:
        return next(iter(self.laws.values())).support

    def _gather(self, compute: Callable[[Law, Array], Array]) -> Array:
        result = np.empty(len(self.owner))
        for key, law in self.laws.items():
            result[self.owner == key] = compute(law, self.owner == key)
        return result

    def logpdf(self, y: Array) -> Array:
        return self._gather(lambda law, rows: law.logpdf(y[rows]))

    def cdf(self, y: Array) -> Array:
        return self._gather(lambda law, rows: law.cdf(y[rows]))

    def outline(self) -> tuple[Array, Array]:
        center = self._gather(lambda law, _: law.outline()[0])
        return center, self._gather(lambda law, _: law.outline()[1])

    def quantile(self, q: float | Array) -> Array:
        levels = np.broadcast_to(q, self.owner.shape)
        return self._gather(lambda law, rows: law.quantile(levels[rows]))

    def take(self, rows: Array) -> Self:
        owner = self.owner[rows]
        laws = {
            key: law.take((np.cumsum(self.owner == key) - 1)[rows[owner == key]])
            for key, law in self.laws.items()
        }
        return Patchwork(laws, owner)
