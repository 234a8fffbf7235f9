"""Condense thousands of posterior draws into a small mixture with the same distribution.

Draws are sorted into a few cells by the family's own parameters. Within a cell, a row's linear
predictor is replaced by the Gauss quadrature rule of its draws: ``k`` nodes that reproduce
their first ``2k - 1`` moments. The less noise there is to blur the nodes, the more a row gets.
"""

from collections.abc import Mapping

import numpy as np

from uqreg.arrays import TINY, Array
from uqreg.families import Family
from uqreg.predictive.law import Law, Mixture, Patchwork

_COARSENESS_LIMITS = (0.15, 0.4, 1.0)
_NODES = (3, 5, 12, None)  # None keeps every draw
_CUTS_PER_PARAMETER = {0: 1, 1: 10, 2: 4}


def condense(family: Family, eta: Array, aux: Mapping[str, Array], coarseness: Array) -> Law:
    """Build the law of equally weighted draws ``eta`` of shape ``(n, draws)``.

    `coarseness` is each row's posterior spread over the scale on which its likelihood varies.
    """
    tiers = np.searchsorted(_COARSENESS_LIMITS, coarseness)
    whole = Mixture(family, np.full((1, 1), 1 / eta.shape[1]), eta, aux)
    laws: dict[int, Law] = {}
    for tier in np.unique(tiers):
        rows = np.flatnonzero(tiers == tier)
        laws[tier] = _condense(whole.take(rows) if len(rows) < len(eta) else whole, _NODES[tier])
    return Patchwork(laws, tiers) if len(laws) > 1 else laws[tiers[0]]


def _condense(whole: Mixture, nodes: int | None) -> Mixture:
    count, draws = whole.eta.shape
    varying = [name for name, value in whole.aux.items() if value.shape[1] > 1]
    if nodes is None or len(varying) not in _CUTS_PER_PARAMETER:
        return whole
    cuts = _CUTS_PER_PARAMETER[len(varying)]
    cells = cuts ** len(varying)
    if draws % cells or draws < 4 * cells * nodes:
        return whole

    eta, aux = whole.eta, dict(whole.aux)
    if varying:
        order = _cell_order([aux[name] for name in varying], cuts)
        eta = _reorder(eta, order)
        for name in varying:
            by_cell = _reorder(aux[name], order).reshape(-1, cells, draws // cells)
            aux[name] = np.repeat(np.sqrt((by_cell**2).mean(axis=2)), nodes, axis=1)
    points, weights = _gauss_rule(eta.reshape(count, cells, -1), nodes)
    return Mixture(whole.family, weights.reshape(count, -1) / cells, points.reshape(count, -1), aux)


def _cell_order(parameters: list[Array], cuts: int) -> Array:
    """Order draws by the first parameter, then by the second within each cut of the first."""
    order = np.argsort(parameters[0], axis=1)
    if len(parameters) == 1:
        return order
    second = _reorder(parameters[1], order)
    within = np.argsort(second.reshape(len(second), cuts, -1), axis=2)
    order = np.broadcast_to(order, second.shape).reshape(within.shape)
    return np.take_along_axis(order, within, axis=2).reshape(second.shape)


def _reorder(values: Array, order: Array) -> Array:
    if len(order) == 1:
        return values.take(order[0], axis=1)
    return np.take_along_axis(values, order, axis=1)


def _gauss_rule(values: Array, nodes: int) -> tuple[Array, Array]:
    """Compute nodes and weights along the last axis, by Lanczos's recurrence."""
    center = values.mean(axis=-1, keepdims=True)
    deviation = values - center
    jacobi = np.zeros((*values.shape[:-1], nodes, nodes))
    vector = np.full((1, 1, 1), values.shape[-1] ** -0.5)
    residual = deviation * vector
    for k in range(1, nodes):
        norm = np.sqrt(np.vecdot(residual, residual))[..., None]
        previous, vector = vector, residual * (1 / np.maximum(norm, TINY))
        residual = deviation * vector
        diagonal = np.vecdot(residual, vector)[..., None]
        jacobi[..., k, k - 1], jacobi[..., k, k] = norm[..., 0], diagonal[..., 0]
        if k < nodes - 1:
            residual -= diagonal * vector + norm * previous
    points, vectors = np.linalg.eigh(jacobi)
    return center + points, vectors[..., 0, :] ** 2
