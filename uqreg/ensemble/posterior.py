"""The fitted ensemble: NumPy arrays that evaluate new rows."""

from dataclasses import dataclass, replace
from functools import cache
from typing import final

import numpy as np

from uqreg.arrays import Array
from uqreg.design.design import Rows
from uqreg.ensemble.blend import Blend, View
from uqreg.ensemble.calibration import FamilyCalibration, MixtureCalibration, NormalCalibration
from uqreg.ensemble.gaps import EmptyStretches
from uqreg.ensemble.heads import FamilyHead, FamilyScales
from uqreg.ensemble.inputs import Inputs
from uqreg.predictive.block import Block, Unknown
from uqreg.predictive.draws import DrawsBlock
from uqreg.predictive.normal import Noise, NormalBlock
from uqreg.predictive.pooled import PooledBlock

_DRAWS = 1_000
_MAX_LINK_SD = 1.5  # through a log link, more would make the mean absurd


@dataclass(frozen=True)
class _Networks:
    inputs: Inputs
    blend: Blend
    stretches: EmptyStretches

    run = 512

    def _evaluate(self, rows: Rows) -> tuple[View, Array, list[Unknown]]:
        def mean(tried: Rows) -> Array:
            return self.blend.view(self.inputs, self.inputs.standardised(tried)).mean

        x = self.inputs.standardised(rows)
        return self.blend.view(self.inputs, x), self.stretches.loadings(x), rows.unknowns(mean)


@final
@dataclass(frozen=True)
class NormalEnsemble(_Networks):
    """An ensemble for a continuous target, whose noise is a mixture of normals."""

    center: float
    unit: float
    mean_exposure: float
    calibration: NormalCalibration
    mixture: MixtureCalibration | None

    def block(self, rows: Rows) -> Block:
        """Evaluate a run of rows."""
        view, stretches, unknowns = self._evaluate(rows)
        exposure = rows.known.get("exposure", np.ones(len(rows)))
        origin = (self.center + rows.known.get("offset", 0.0)) * exposure
        factor = self.unit * exposure

        def in_target_units(block: NormalBlock) -> NormalBlock:
            (share, offset, sd), by_row = block.noise, factor[:, None]
            return replace(
                block,
                centers=origin[:, None] + by_row * block.centers,
                basis=by_row * block.basis,
                noise=Noise(share, by_row[..., None] * offset, by_row[..., None] * sd),
                unknowns=[each.times(factor) for each in unknowns],
            )

        plain = in_target_units(
            self.calibration.block(view, stretches, exposure / self.mean_exposure)
        )
        if self.mixture is None or view.mixture is None:
            return plain
        mixed = in_target_units(self.mixture.block(view.mixture, stretches))
        return PooledBlock((plain, mixed), np.array([1 - self.mixture.share, self.mixture.share]))


@cache
def _standard_draws(size: int) -> Array:
    """Draw ``(size, draws)`` normals, always the same, with exactly mean 0 and variance 1."""
    half = np.random.default_rng(size).standard_normal((_DRAWS // 2, size))
    half = np.linalg.qr(half)[0] * np.sqrt(len(half)) if size < len(half) else half
    return np.vstack([half, -half]).T


@final
@dataclass(frozen=True)
class FamilyEnsemble(_Networks):
    """An ensemble that predicts a named family's arguments."""

    head: FamilyHead
    scales: FamilyScales
    calibration: FamilyCalibration

    def block(self, rows: Rows) -> Block:
        """Evaluate a run of rows."""
        (view, stretches, unknowns), family = self._evaluate(rows), self.head.family
        spread = np.vecdot(view.deviations, view.deviations)
        factor = np.sqrt(self.calibration.variance(spread) / np.maximum(spread, 1e-300))
        basis = self.scales.unit * np.hstack([view.deviations * factor[:, None], stretches])
        if family.link_name == "log":
            basis /= (1 + (np.vecdot(basis, basis)[:, None] / _MAX_LINK_SD**2) ** 2) ** 0.25

        outputs = np.column_stack([view.mean, self.calibration.parameters(view.extras)])
        eta, aux = self.head.arguments(outputs[:, None], self.scales)
        eta = eta + basis @ _standard_draws(basis.shape[1])
        if "offset" in rows.known:
            eta += rows.known["offset"][:, None]
        if "trials" in rows.known:
            aux["trials"] = rows.known["trials"][:, None]
        unknowns = [each.times(np.full(1, self.scales.unit)) for each in unknowns]
        return DrawsBlock(family, eta, aux, rows.known.get("exposure"), unknowns)
