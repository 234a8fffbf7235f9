"""A GLM's posterior as predictions use it: by its moments where those are enough."""

from dataclasses import dataclass
from functools import cached_property
from typing import final

import numpy as np

from uqreg.arrays import Array
from uqreg.bayes.glm.posterior import DrawnPosterior
from uqreg.design.design import Rows
from uqreg.design.input_errors import errors_of
from uqreg.posterior import Posterior
from uqreg.predictive.cubature import MOST_COEFFICIENTS, NormalApproximation
from uqreg.predictive.summarised import SummarisedBlock


@final
@dataclass(frozen=True)
class SummarisedPosterior(Posterior):
    """Draws, and their normal approximation if there is only one linear predictor."""

    drawn: DrawnPosterior

    @cached_property
    def _normal(self) -> NormalApproximation | None:
        (mean, *others), drawn = self.drawn.predictors, self.drawn
        if others or sum(each.effects[..., 0].size for each in mean.groups) > MOST_COEFFICIENTS:
            return None
        aux = {name: drawn.scalars[name] for name in drawn.specification.bounds}
        effects = [each.effects.reshape(-1, mean.coef.shape[1]) for each in mean.groups]
        return NormalApproximation.of(np.vstack([mean.coef, *mean.smooths, *effects]), aux)

    @property
    def chunk_size(self) -> int:
        """How many rows to evaluate at once. A far-out row's law keeps all its draws."""
        return self.drawn.chunk_size * (4 if self._normal is None else 32)

    def _matrix(self, rows: Rows) -> Array:
        mean = self.drawn.specification.mean
        bases = [smooth.basis(rows) for smooth in mean.smooths]
        bases += [group.level_columns(rows) for group in self.drawn.groups]
        return np.hstack([mean.matrix(rows), *bases]) if bases else mean.matrix(rows)

    def block(self, rows: Rows) -> SummarisedBlock:
        drawn, normal, cubature = self.drawn, self._normal, None
        plain = np.ones(len(rows), dtype=bool)
        if normal is not None and not errors_of(rows):
            cubature = normal.rows(drawn.specification.family, self._matrix(rows), rows.known)
            factors = [each.group.factor for each in drawn.groups]
            for factor in factors:
                plain &= rows.values[factor] >= 0
            for unknown in rows.unknowns(lambda each: self._matrix(each) @ normal.coef, factors):
                plain &= unknown.spread[:, 0] == 0
            for smooth in drawn.specification.mean.smooths:
                plain &= smooth.drift(rows)[0] == 0
        count = drawn.predictors[0].coef.shape[1]
        return SummarisedBlock(lambda at: drawn.block(rows[at]), len(rows), count, cubature, plain)
