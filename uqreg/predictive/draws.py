"""The predictive distribution of any family, from draws of its linear predictor."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import final

import numpy as np
from scipy.special import ndtri

from uqreg.arrays import TINY, Array, normal_rule
from uqreg.families import Aux, Family
from uqreg.families.real import AsymmetricLaplace
from uqreg.predictive.block import (
    Block,
    Conditional,
    Moments,
    Sampler,
    Unknown,
    split_unknowns,
    unknown_variance,
)
from uqreg.predictive.condense import condense
from uqreg.predictive.law import Law
from uqreg.predictive.mixtures import Empirical


@cache
def _normal_scores(count: int) -> Array:
    """Return evenly spread standard normal values, in a fixed random order."""
    scores = ndtri((np.random.default_rng(count).permutation(count) + 0.5) / count)
    return scores / scores.std()


def _pick(values: Array, draws: Array) -> Array:
    return values if values.shape[1] == 1 else values.take(draws, axis=1)


def _order_statistics(values: Array, positions: Array) -> Array:
    """Order each row's deviations in float32, which is twice as fast and right to 1e-7 sd."""
    first = values[:, :1]
    widths = np.ptp(values[:, :32], axis=1)
    fits = ((widths > 1e-20) & (widths < 1e20)).all()
    deviations = np.subtract(values, first, out=np.empty(values.shape, "f" if fits else float))
    if len(positions) > 2:
        deviations.sort(axis=1)
    else:  # twice as fast again, though only for one position at a time
        low, high = np.sort(positions % values.shape[1])
        deviations.partition(high, axis=1)
        deviations[:, : max(high, low + 1)].partition(low, axis=1)
    return first + deviations[:, positions]


@final
@dataclass(frozen=True)
class FamilyConditional(Conditional):
    """A family with its arguments, which broadcast to ``(n, count)``."""

    family: Family
    eta: Array
    aux: Aux
    exposure: Array | None = None  # (n,)
    spread: Array | None = None  # of normal noise on `eta`, such as the effect of a random group

    def arguments(self, score: Array | float = 0.0) -> tuple[Array, Aux]:
        """Apply the exposure, and the noise on `eta` at the given normal score."""
        eta, aux = self.eta if self.spread is None else self.eta + score * self.spread, self.aux
        if self.exposure is not None:
            eta, aux = self.family.expose(eta, aux, self.exposure[:, None])
        return self.family.clip(eta), aux

    @cached_property
    def _plain_arguments(self) -> tuple[Array, Aux]:
        return self.arguments()

    def _average(self, compute: Callable[[Array, Aux], Array], nodes: int = 9) -> Array:
        if self.spread is None:
            return compute(*self._plain_arguments)
        terms = (w * compute(*self.arguments(z)) for z, w in zip(*normal_rule(nodes), strict=True))
        return sum(terms, np.zeros(1))

    @cached_property
    def mean(self) -> Array:
        return self._average(self.family.mean)

    @property
    def var(self) -> Array:
        noise = self._average(self.family.var)
        if self.spread is None:
            return noise
        return noise + self._average(lambda *given: (self.family.mean(*given) - self.mean) ** 2)

    @property
    def ceiling(self) -> Array | float:
        return self.aux["trials"][:, 0] if "trials" in self.aux else np.inf

    def fits(self, quantile: float | None) -> bool:
        """Tell whether the linear predictor is that quantile."""
        return isinstance(self.family, AsymmetricLaplace) and self.family.quantile == quantile

    def point(self, quantile: float | None) -> Array:
        return self.arguments()[0] if self.fits(quantile) else super().point(quantile)

    def prob_above(self, threshold: Array) -> Array:
        support = self.family.support
        y = np.floor(threshold) if support.discrete else threshold
        safe = np.where(possible := support.holds(y), y, support.inside)
        # A tail can be nearly a step in eta, so it takes more nodes than a mean.
        tail = self._average(partial(self.family.tail, safe, upper=True), nodes=25)
        return np.where(possible, tail, y < support.upper)

    def sample(self, rng: np.random.Generator) -> Array:
        score = 0.0 if self.spread is None else rng.standard_normal(self.eta.shape)
        return self.family.sample(rng, *self.arguments(score))


@final
@dataclass(frozen=True)
class DrawsBlock(Block):
    """Equally likely posterior draws. Each of `aux` broadcasts to ``(n, draws)``."""

    family: Family
    eta: Array  # (n, draws)
    aux: Mapping[str, Array]
    exposure: Array | None = None  # (n,)
    unknowns: Sequence[Unknown] = ()
    spread: Array | None = None  # as in `FamilyConditional`

    def _with_variance(self, variance: Array | None, spread: Array | None) -> FamilyConditional:
        """Spread each row's draws by a variance; that is right for one row at a time."""
        eta = self.eta
        if variance is not None:
            eta = eta + np.sqrt(variance) * _normal_scores(eta.shape[1])
        return FamilyConditional(self.family, eta, self.aux, self.exposure, spread)

    @cached_property
    def _conditional(self) -> FamilyConditional:
        variance = unknown_variance(self.unknowns) if self.unknowns else None
        return self._with_variance(variance, self.spread)

    @cached_property
    def parameters(self) -> tuple[Array, Aux]:
        """The family's arguments for each row and draw, with exposure and unknown effects."""
        if self.spread is None:
            return self._conditional.arguments()
        variance = unknown_variance(self.unknowns) + self.spread**2
        return self._with_variance(variance, None).arguments()

    @cached_property
    def mean(self) -> Array:
        return self._conditional.mean.mean(axis=1)

    def point(self, quantile: float | None) -> Array:
        if self._conditional.fits(quantile):
            return self._conditional.point(quantile).mean(axis=1)
        return super().point(quantile)

    @cached_property
    @np.errstate(over="ignore")
    def moments(self) -> Moments:
        deviation = self._conditional.mean - self.mean[:, None]
        noise = np.broadcast_to(self._conditional.var.mean(axis=1), self.mean.shape)
        return Moments.from_parts(
            self.mean, np.vecdot(deviation, deviation) / deviation.shape[1], noise
        )

    @cached_property
    def law(self) -> Law:
        return self.condensed((self if self.spread is None else self._as_draws).moments)

    @np.errstate(over="ignore", invalid="ignore")
    def condensed(self, moments: Moments) -> Law:
        """Build the law of a new observation, with as many parts as its moments call for."""
        (eta, aux), (_, _, epistemic, aleatoric) = self.parameters, moments
        coarseness = np.sqrt(epistemic / np.maximum(aleatoric, TINY))
        if "nu" in aux:  # a heavy tail inflates the variance but does not blur the peak
            coarseness = eta[:, ::8].std(axis=1) / aux["sigma"].mean(axis=1) + coarseness / 4
        if self.family.link_name != "identity":
            coarseness = np.maximum(coarseness, eta[:, ::8].std(axis=1) / 2)
        for values in aux.values():
            spread = np.log(np.maximum(values[:, ::8], TINY)).std(axis=1)
            coarseness = np.maximum(coarseness, np.minimum(spread / 2, 0.9))
        return condense(self.family, eta, aux, coarseness)

    @property
    def _as_draws(self) -> DrawsBlock:
        return DrawsBlock(self.family, *self.parameters)

    @cached_property
    def mean_law(self) -> Law:
        return Empirical(np.sort(self._conditional.mean, axis=1))

    def mean_quantiles(self, levels: Array) -> Array:
        """Compute quantiles of the conditional mean, with shape ``(n, levels)``."""
        positions = (np.ceil(levels * self.eta.shape[1] - 1e-9).astype(int) - 1).clip(0)
        given = self._conditional
        if self.spread is not None or not self.family.mean_is_link:
            return np.sort(given.mean, axis=1)[:, positions]
        falling = self.family.link_name == "inverse"
        eta = _order_statistics(given.eta, -1 - positions if falling else positions)
        return replace(given, eta=eta).mean

    def without_groups(self, groups: tuple[str, ...], *, as_noise: bool) -> DrawsBlock:
        others, variance = split_unknowns(self.unknowns, groups)
        return replace(self, unknowns=others, spread=np.sqrt(variance) if as_noise else None)

    @property
    def draw_count(self) -> int:
        return self.eta.shape[1] * -(-2_000 // self.eta.shape[1])

    def _order(self, sampler: Sampler) -> Array:
        # Going through every draw in turn leaves less Monte Carlo error than picking at random.
        return np.resize(sampler.shared().permutation(self.eta.shape[1]), sampler.count)

    def draw(self, sampler: Sampler) -> Conditional:
        draws = self._order(sampler)
        unknowns = [each._replace(spread=_pick(each.spread, draws)) for each in self.unknowns]
        eta = self.eta.take(draws, axis=1)
        if unknowns:
            eta += sampler.effects(unknowns, len(eta))
        aux = {name: _pick(values, draws) for name, values in self.aux.items()}
        spread = None if self.spread is None else _pick(self.spread, draws)
        return FamilyConditional(self.family, eta, aux, self.exposure, spread)

    def draw_sums(self, sampler: Sampler, weights: Array) -> Array:
        if self.unknowns:
            return super().draw_sums(sampler, weights)
        return (weights @ self._conditional.mean)[:, self._order(sampler)]
