"""A GLM's posterior as predictions use it: by its moments where those are enough."""

from dataclasses import dataclass
from functools import cached_property
from typing import final

import numpy as np

from uqreg.arrays import Array
from uqreg.bayes.glm.gaps import allows_for_gaps
from uqreg.bayes.glm.posterior import DrawnPosterior
from uqreg.design.design import Rows
from uqreg.design.input_errors import errors_of
from uqreg.posterior import Posterior
from uqreg.predictive.cubature import NormalApproximation
from uqreg.predictive.summarised import SummarisedBlock

_MOST_COEFFICIENTS = 400  # beyond which the covariance costs as much as the draws


@final
@dataclass(frozen=True)
class SummarisedPosterior(Posterior):
    """Draws, and their normal approximation."""

    drawn: DrawnPosterior

    @cached_property
    def _normal(self) -> NormalApproximation | None:
        drawn, parts = self.drawn, list[Array]()
        for each in drawn.predictors:
            effects = [group.effects.reshape(-1, each.coef.shape[1]) for group in each.groups]
            parts += [each.coef, *each.smooths, *effects]
        if sum(map(len, parts)) > _MOST_COEFFICIENTS:
            return None
        aux = {name: drawn.scalars[name] for name in drawn.specification.bounds}
        return NormalApproximation.of(np.vstack(parts), aux, drawn.training_rows)

    @property
    def chunk_size(self) -> int:
        """How many rows to evaluate at once. A far-out row's law keeps all its draws."""
        return self.drawn.chunk_size * (4 if self._normal is None else 32)

    def _matrix(self, at: int, rows: Rows) -> Array:
        predictor = self.drawn.specification.predictors[at]
        bases = [smooth.basis(rows) for smooth in predictor.smooths]
        bases += [group.level_columns(rows) for group in self.drawn.predictors[at].groups]
        return np.hstack([predictor.matrix(rows), *bases]) if bases else predictor.matrix(rows)

    def _plain(self, rows: Rows, coef: Array) -> Array:
        """Mark the rows that have no unknown effects."""
        plain = np.ones(len(rows), dtype=bool)
        factors = [group.factor for group in rows.design.groups]
        for factor in factors:
            plain &= rows.values[factor] >= 0
        for unknown in rows.unknowns(lambda each: self._matrix(0, each) @ coef, factors):
            plain &= unknown.spread[:, 0] == 0
        if allows_for_gaps(rows.design, self.drawn.specification.family):
            plain &= ~rows.incomplete
        for smooth in self.drawn.specification.mean.smooths:
            plain &= smooth.drift(rows)[0] == 0
        return plain

    def block(self, rows: Rows) -> SummarisedBlock:
        drawn, normal, cubature = self.drawn, self._normal, None
        specification, plain = drawn.specification, np.ones(len(rows), dtype=bool)
        if normal is not None and not errors_of(rows):
            matrices = [self._matrix(at, rows) for at in range(len(drawn.predictors))]
            moved = {p.name: specification.bounds[p.name] for p in specification.predictors[1:]}
            cubature = normal.rows(specification.family, matrices, rows.known, moved)
            plain = self._plain(rows, normal.coef[: matrices[0].shape[1]])
        count = drawn.predictors[0].coef.shape[1]
        return SummarisedBlock(lambda at: drawn.block(rows[at]), len(rows), count, cubature, plain)
