"""A committee: ten networks of one recipe, each holding out a fifth of the rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import final

import numpy as np

from uqreg.arrays import Array, slices
from uqreg.ensemble.inputs import Inputs
from uqreg.ensemble.network import Weights, forward, pad
from uqreg.ensemble.recipes import Recipe
from uqreg.ensemble.ridge import linear


@final
@dataclass(frozen=True)
class Committee:
    """Trained networks. With a `base`, they predict what it leaves, in multiples of `unit`."""

    recipe: Recipe
    weights: Weights
    base: Array | None = None  # (d + 1, members) each member's own linear fit
    unit: float = 1.0

    def network_inputs(
        self, inputs: Inputs, x: Array, check: Callable[[], None] = lambda: None
    ) -> Array:
        """Bound and pad standardised columns, calling `check` between runs of rows."""
        bounded = pad(x, self.weights.scale.shape[2])
        for run in slices(len(x), 8_192):
            check()
            bounded[run, : x.shape[1]] = inputs.bounded(
                x[run], self.recipe.clip, ranks=self.recipe.ranks
            )
        return bounded

    def complete(self, outputs: Array, x: Array) -> Array:
        """Add the base to raw outputs ``(m, n, outputs)``, so that all committees are alike."""
        outputs = outputs.astype(float)
        outputs[..., 0] *= self.unit
        if self.base is not None:
            outputs[..., 0] += linear(x, self.base).T
        return outputs

    def outputs(self, inputs: Inputs, x: Array) -> Array:
        """Evaluate standardised columns with NumPy; the result is ``(m, n, outputs)``."""
        weights, bounded = (
            self.weights.for_numpy(),
            self.network_inputs(inputs, x).astype("f")[None],
        )
        runs = [forward(weights, bounded[:, run]) for run in slices(len(x), 256)]
        return self.complete(np.concatenate(runs, axis=1), x)
