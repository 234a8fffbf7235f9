"""Quadratic stand-ins for the likelihood of each effect, which the model straightens itself by.

They set how efficient sampling is, never what it converges to, so rough derivatives will do.
"""

from collections.abc import Mapping

import numpy as np
import scipy.sparse

from uqreg.arrays import TINY, Array
from uqreg.bayes.plan import MEAN, NOISE
from uqreg.bayes.structure import Batch, Effect, Inputs, Pilot, Structure
from uqreg.families.observed import log_likelihood
from uqreg.families.ranges import shifted

_SWEEPS = 4


def blank_pilot(effect: Effect, coefficients: int) -> Pilot:
    """Make the stand-in of a likelihood that says nothing."""
    shape = (effect.levels, effect.columns)
    return Pilot(
        np.zeros((*shape, effect.columns)),
        np.zeros(shape),
        np.zeros((*shape, coefficients)),
        np.zeros(coefficients),
        np.eye(effect.levels) if effect.kind == "smooth" else None,
        np.array([1.0, 0.0]),
    )


def fit_pilots(
    structure: Structure, inputs: Inputs, batch: Batch, state: Mapping[str, Array], unit: float
) -> dict[str, Pilot]:
    """Expand the likelihood around `state`, first moving each effect towards its own mode."""
    aux = dict(zip(structure.parameters, state["aux"], strict=True))
    values = {effect: state[effect.key].copy() for effect in structure.effects}
    spreads = {effect: _Spread(effect, batch) for effect in structure.effects}
    predictors = {
        role: batch.matrices[role] @ state[role]
        + sum(spreads[effect].to_rows(values[effect]) for effect in structure.effects_on(role))
        for role in structure.predictors
    }
    errors = float(np.mean(batch.known.get("y_err", 0.0) ** 2))
    variance = np.array([aux.get("sigma", 1.0) ** 2, errors])
    linear = structure.family.link_name == "identity"

    def rows(role: str, shift: float) -> Array:
        moved, own = {**predictors, role: predictors[role] + shift}, dict(aux)
        if NOISE in moved:
            name = structure.parameters[0]
            own[name] = shifted(own[name], moved[NOISE], *inputs.constants["range"])
        return batch.weights * log_likelihood(
            structure.family, batch.y, moved[MEAN], own, batch.known
        )

    @np.errstate(all="ignore")
    def derivatives(role: str) -> tuple[Array, Array]:
        # Differences as wide as the noise smooth over a kink or a heavy tail.
        wide = role == MEAN and linear and "sigma" in aux
        step = np.sqrt(variance.sum()) if wide else 0.01 * (unit if role == MEAN else 1.0)
        below, at, above = (rows(role, shift) for shift in (-step, 0.0, step))
        slope, curvature = (above - below) / (2 * step), (2 * at - above - below) / step**2
        return np.nan_to_num(slope, posinf=0, neginf=0), np.nan_to_num(curvature, posinf=0).clip(0)

    pilots = {}
    for sweep in range(_SWEEPS):
        for effect, spread in spreads.items():
            role, (slope, weights) = effect.predictor, derivatives(effect.predictor)
            curvature, rotation = spread.curvature(weights)
            turn = (lambda x: x) if rotation is None else rotation.T.__matmul__
            pull = turn(spread.to_levels(slope[:, None])[..., 0])
            pull = pull + np.einsum("lij,lj->li", curvature, turn(values[effect]))
            if sweep == _SWEEPS - 1 or f"{effect.key}/root" not in state:
                coupling = spread.to_levels(weights[:, None] * batch.matrices[role])
                coupling = turn(coupling.reshape(effect.levels, -1)).reshape(coupling.shape)
                pilots[effect.key] = Pilot(
                    curvature, pull, coupling, state[role], rotation, variance
                )
                continue
            root = state[f"{effect.key}/root"]
            precision = np.eye(effect.columns) + root.T @ curvature @ root
            mode = np.linalg.solve(precision, (pull @ root)[..., None])[..., 0] @ root.T
            change = (mode if rotation is None else rotation @ mode) - values[effect]
            if role == NOISE or not linear:  # a quadratic overshoots through a link
                change = change * spread.damping(change, unit if role == MEAN else 1.0)
            values[effect] += change
            predictors[role] = predictors[role] + spread.to_rows(change)
    return pilots


class _Spread:
    """The linear map from an effect's ``(l, k)`` values to the rows, and its transpose."""

    def __init__(self, effect: Effect, batch: Batch) -> None:
        self._effect, self._matrix = effect, batch.matrices[effect.key]
        self._codes = batch.codes.get(effect.key)
        if self._codes is not None:
            entries = np.ones(len(self._codes)), (self._codes, np.arange(len(self._codes)))
            self._members = scipy.sparse.csr_array(entries, (effect.levels, len(self._codes)))

    def to_rows(self, values: Array) -> Array:
        if self._codes is None:
            return self._matrix @ values[:, 0]
        return (self._matrix * values[self._codes]).sum(axis=1)

    def to_levels(self, columns: Array) -> Array:
        """Map ``(n, m)`` to ``(l, k, m)``."""
        if self._codes is None:
            return (self._matrix.T @ columns)[:, None]
        return np.stack([self._members @ (z[:, None] * columns) for z in self._matrix.T], axis=1)

    def curvature(self, weights: Array) -> tuple[Array, Array | None]:
        """Return each level's own ``(k, k)`` curvature and, for a smooth, its principal axes."""
        if self._codes is not None:
            return self.to_levels(weights[:, None] * self._matrix), None
        if self._effect.kind != "smooth":
            return (weights @ self._matrix**2)[:, None, None], None
        values, axes = np.linalg.eigh(self._matrix.T @ (weights[:, None] * self._matrix))
        return values.clip(0)[:, None, None], axes

    def damping(self, change: Array, limit: float) -> Array | float:
        """Shorten a step so that it moves no row, or no level, by much more than `limit`."""
        moved = np.abs(self.to_rows(change))
        if self._codes is None:
            return limit / max(moved.max(), limit)
        typical = self._members @ moved / np.maximum(self._members.sum(axis=1), TINY)
        return limit / np.maximum(typical, limit)[:, None]
