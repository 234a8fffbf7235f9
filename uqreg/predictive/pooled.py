"""A weighted pool of several models' predictive distributions."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from uqreg.arrays import Array
from uqreg.predictive.block import Block, Moments, Sampler
from uqreg.predictive.law import Law, Pool


@dataclass(frozen=True)
class PooledBlock(Block):
    """The choice of model is one more unknown, so disagreement counts as epistemic."""

    blocks: tuple[Block, ...]
    weights: Array

    @cached_property
    def moments(self) -> Moments:
        means, total, epistemic, noise = np.stack([block.moments for block in self.blocks], axis=1)
        mean = self.weights @ means
        disagreement = (means - mean) ** 2
        parts = total + disagreement, epistemic + disagreement, noise  # a model may have no split
        return Moments(mean, *(self.weights @ part for part in parts))

    @property
    def law(self) -> Law:
        return Pool(tuple(block.law for block in self.blocks), self.weights)

    @property
    def mean_law(self) -> Law:
        return Pool(tuple(block.mean_law for block in self.blocks), self.weights)

    def sample(self, sampler: Sampler, *, noise: bool) -> Array:
        shared = sampler.shared()
        chosen = shared.choice(len(self.blocks), sampler.count, p=self.weights)
        draws = np.empty((len(self.mean), sampler.count))
        for position, block in enumerate(self.blocks):
            seed = int(shared.integers(2**62))
            if count := int((chosen == position).sum()):
                own = replace(sampler, count=count, seed=seed)
                draws[:, chosen == position] = block.sample(own, noise=noise)
        return draws
