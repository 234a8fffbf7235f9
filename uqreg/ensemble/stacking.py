"""Weigh committees, and the ridge, by how well their blend predicts held-out rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uqreg.arrays import Array
from uqreg.ensemble.task import Task

_STEP = 1 / 20
_LEAST_SHARE = 0.1
_PRICE_OF_CURVES = 2.0  # nats in all; covers the optimism of choosing checkpoints
_PRICE_OF_FAVOURITES = 15.0  # few rows cannot tell recipes apart, and then an even blend is best


class Candidate(NamedTuple):
    """Outputs for new rows, and the variance that a whole committee would not have."""

    outputs: Array
    removed: Array
    is_curved: bool = True


def stack(task: Task, candidates: Sequence[Candidate], rows: Array) -> Array:
    """Find shares that add up to 1, by moving a twentieth at a time while that helps."""
    outputs, removed, is_curved = (np.array(each) for each in zip(*candidates, strict=True))

    def loss(shares: Array) -> float:
        blend = np.tensordot(shares, outputs, 1)
        price = _PRICE_OF_CURVES * (shares @ is_curved)
        own = shares[is_curved]
        price += _PRICE_OF_FAVOURITES * (own @ own - own.sum() ** 2 / max(len(own), 1))
        return task.loss(blend, shares**2 @ removed, rows) + price / len(rows)

    single = np.eye(len(candidates))
    shares = min(single, key=loss)
    for _ in range(60):
        moves = [
            shares + step * (single[to] - single[source])
            for source in np.flatnonzero(shares > _STEP / 2)
            for to in range(len(single))
            for step in (_STEP, 4 * _STEP)
            if to != source and shares[source] > step - 1e-9
        ]
        best = min([shares, *moves], key=loss)
        if best is shares:
            break
        shares = best
    shares = np.where(shares > min(_LEAST_SHARE, shares.max() / 3) - 1e-9, shares, 0.0)
    return shares / shares.sum()
