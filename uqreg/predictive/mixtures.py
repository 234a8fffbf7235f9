"""Laws that are made of parts: components, draws, pooled models or sets of rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self, final

import numpy as np

from uqreg.arrays import Array, log_sum_exp
from uqreg.families import GAUSSIAN, Family, Support
from uqreg.families.support import REAL
from uqreg.predictive.law import Law, log_of_tail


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

    @np.errstate(divide="ignore", over="ignore")
    def log_tail(self, y: Array, *, upper: bool) -> Array:
        y = np.floor(y) if self.support.discrete else y
        possible = self.support.holds(y)
        safe = np.where(possible, y, self.support.inside)[:, None]

        def far(rows: Array) -> Array:
            own = self.take(rows)
            terms = self.family.log_tail(safe[rows], own.eta, own.aux, upper=upper)
            return log_sum_exp(terms + np.log(own.weights))

        tail = (self.family.tail(safe, self.eta, self.aux, upper=upper) * self.weights).sum(axis=1)
        beyond = np.where(np.isnan(y), np.nan, (y >= self.support.upper) != upper)
        return np.where(possible, log_of_tail(tail, far), np.log(beyond))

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

    @np.errstate(divide="ignore")
    def log_tail(self, y: Array, *, upper: bool) -> Array:
        return np.log(((self.values > y[:, None]) == upper).mean(axis=1))

    def take(self, rows: Array) -> Self:
        return Empirical(self.values[rows], self.support)

    def outline(self) -> tuple[Array, Array]:
        return self.quantile(0.5), self.quantile(0.84) - self.quantile(0.5)

    def tail_quantile(self, log_tail: float | Array, *, upper: bool) -> Array:
        count, draws = self.values.shape
        q = -np.expm1(log_tail) if upper else np.exp(log_tail)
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
            supports[0].atoms,
        )

    def _pooled(self, logs: list[Array]) -> Array:
        return log_sum_exp(np.stack(logs).T + np.log(self.weights))

    def logpdf(self, y: Array) -> Array:
        return self._pooled([law.logpdf(y) for law in self.laws])

    def log_tail(self, y: Array, *, upper: bool) -> Array:
        return np.minimum(self._pooled([law.log_tail(y, upper=upper) for law in self.laws]), 0.0)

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

    def log_tail(self, y: Array, *, upper: bool) -> Array:
        return self._gather(lambda law, rows: law.log_tail(y[rows], upper=upper))

    def outline(self) -> tuple[Array, Array]:
        center = self._gather(lambda law, _: law.outline()[0])
        return center, self._gather(lambda law, _: law.outline()[1])

    def tail_quantile(self, log_tail: float | Array, *, upper: bool) -> Array:
        levels = np.broadcast_to(log_tail, self.owner.shape)
        return self._gather(lambda law, rows: law.tail_quantile(levels[rows], upper=upper))

    def take(self, rows: Array) -> Self:
        owner = self.owner[rows]
        laws = {
            key: law.take((np.cumsum(self.owner == key) - 1)[rows[owner == key]])
            for key, law in self.laws.items()
        }
        return Patchwork(laws, owner)


def normal_mixture(weights: Array, centers: Array, sd: Array) -> Mixture:
    """Build the law of a mixture of normals, with arrays that broadcast to ``(n, k)``."""
    return Mixture(GAUSSIAN, weights, centers, {"sigma": positive_scale(sd, centers)})


def positive_scale(scale: Array, center: Array) -> Array:
    """Keep a scale above rounding error, so that a noiseless fit still has a density."""
    return np.maximum(scale, 1e-15 * np.abs(center) + 1e-100)


def join(parts: Sequence[tuple[Array, Law]]) -> Law:
    """Make one law from those of several sets of rows; mixtures of one size become one."""
    alike: dict[object, list[tuple[Array, Law]]] = {}
    pending = list(parts)
    for rows, law in pending:
        if isinstance(law, Patchwork):
            pending += [(rows[law.owner == key], each) for key, each in law.laws.items()]
        else:
            key = law.eta.shape[1] if isinstance(law, Mixture) else id(law)
            alike.setdefault(key, []).append((rows, law))
    laws, owner = {}, np.zeros(sum(len(rows) for rows, _ in parts), dtype=int)
    for at, members in enumerate(alike.values()):
        rows = np.concatenate([own for own, _ in members])
        mixtures = [law for _, law in members if isinstance(law, Mixture)]
        law = _stacked(mixtures) if len(members) > 1 else members[0][1]
        owner[rows], laws[at] = at, law.take(np.argsort(rows)) if len(members) > 1 else law
    return Patchwork(laws, owner) if len(laws) > 1 else laws[0]


def _stacked(mixtures: list[Mixture]) -> Mixture:
    def stack(arrays: list[Array]) -> Array:
        if all(len(each) == 1 and np.array_equal(each, arrays[0]) for each in arrays):
            return arrays[0]
        pairs = zip(arrays, mixtures, strict=True)
        return np.vstack([np.broadcast_to(array, each.eta.shape) for array, each in pairs])

    first, eta = mixtures[0], np.vstack([each.eta for each in mixtures])
    aux = {name: stack([each.aux[name] for each in mixtures]) for name in first.aux}
    return Mixture(first.family, stack([each.weights for each in mixtures]), eta, aux)
