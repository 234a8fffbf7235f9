"""The predictive distribution of any family, from draws of its linear predictor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import final

import numpy as np
from scipy.special import ndtri

from uqreg.arrays import TINY, Array
from uqreg.families import Aux, Family
from uqreg.families.real import AsymmetricLaplace
from uqreg.predictive.block import Block, Moments, Sampler, Unknown, unknown_variance
from uqreg.predictive.condense import condense
from uqreg.predictive.law import Empirical, Law


@cache
def _normal_scores(count: int) -> Array:
    """Return evenly spread standard normal values, in a fixed random order."""
    scores = ndtri((np.random.default_rng(count).permutation(count) + 0.5) / count)
    return scores / scores.std()


def _pick(values: Array, draws: Array) -> Array:
    return values if values.shape[1] == 1 else values[:, draws]


@final
@dataclass(frozen=True)
class DrawsBlock(Block):
    """Equally likely posterior draws. Each of `aux` broadcasts to ``(n, draws)``."""

    family: Family
    eta: Array  # (n, draws)
    aux: Mapping[str, Array]
    exposure: Array | None = None  # (n,)
    unknowns: Sequence[Unknown] = ()

    def _finish(self, eta: Array, aux: Aux) -> tuple[Array, Aux]:
        if self.exposure is not None:
            eta, aux = self.family.expose(eta, aux, self.exposure[:, None])
        return self.family.clip(eta), aux

    @cached_property
    def parameters(self) -> tuple[Array, Aux]:
        """The family's arguments for each row and draw, with exposure and unknown effects."""
        eta = self.eta
        if self.unknowns:
            eta = eta + np.sqrt(unknown_variance(self.unknowns)) * _normal_scores(eta.shape[1])
        return self._finish(eta, self.aux)

    @cached_property
    def _means(self) -> Array:
        return self.family.mean(*self.parameters)

    @cached_property
    def mean(self) -> Array:
        return self._means.mean(axis=1)

    @property
    def point(self) -> Array:
        is_quantile = isinstance(self.family, AsymmetricLaplace)
        return self.parameters[0].mean(axis=1) if is_quantile else self.mean

    @cached_property
    @np.errstate(over="ignore")
    def moments(self) -> Moments:
        deviation = self._means - self.mean[:, None]
        noise = np.broadcast_to(self.family.var(*self.parameters).mean(axis=1), self.mean.shape)
        return Moments.from_parts(
            self.mean, np.vecdot(deviation, deviation) / deviation.shape[1], noise
        )

    @cached_property
    @np.errstate(over="ignore", invalid="ignore")
    def law(self) -> Law:
        eta, aux = self.parameters
        _, _, epistemic, aleatoric = self.moments
        coarseness = np.sqrt(epistemic / np.maximum(aleatoric, TINY))
        if "nu" in aux:  # a heavy tail inflates the variance but does not blur the peak
            coarseness = eta[:, ::8].std(axis=1) / aux["sigma"].mean(axis=1) + coarseness / 4
        if self.family.link_name != "identity":
            coarseness = np.maximum(coarseness, eta[:, ::8].std(axis=1) / 2)
        for values in aux.values():
            spread = np.log(np.maximum(values[:, ::8], TINY)).std(axis=1)
            coarseness = np.maximum(coarseness, np.minimum(spread / 2, 0.9))
        return condense(self.family, eta, aux, coarseness)

    @cached_property
    def mean_law(self) -> Law:
        return Empirical(np.sort(self._means, axis=1))

    def sample(self, sampler: Sampler, *, noise: bool) -> Array:
        # Going through every draw in turn leaves less Monte Carlo error than picking at random.
        draws = np.resize(sampler.shared().permutation(self.eta.shape[1]), sampler.count)
        unknowns = [each._replace(spread=_pick(each.spread, draws)) for each in self.unknowns]
        eta = self.eta[:, draws] + sampler.effects(unknowns, len(self.eta))
        eta, aux = self._finish(eta, {name: _pick(v, draws) for name, v in self.aux.items()})
        return self.family.sample(sampler.rng, eta, aux) if noise else self.family.mean(eta, aux)
