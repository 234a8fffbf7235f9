"""Name the columns that a design cannot tell apart."""

from collections.abc import Sequence

import numpy as np

from uqreg.arrays import Array
from uqreg.design.factors import MISSING_LEVEL
from uqreg.errors import listing, warn


def entangled(row_space: Array) -> Array:
    """Mark the columns whose coefficient is not determined, given orthonormal ``(p, rank)``."""
    return (row_space**2).sum(axis=1) < 1 - 1e-8


def warn_if_entangled(names: Sequence[str], marked: Array, remedy: str) -> None:
    """Warn about columns that are constant or combinations of each other."""
    tangled = np.array(names, dtype=object)[marked].tolist()
    # Columns that mark gaps are ours, and often coincide; that leaves the user's effects alone.
    if not all(name.endswith(("[missing]", f"{MISSING_LEVEL}]")) for name in tangled):
        warn(
            f"The effects of {listing(tangled)} cannot be told apart on "
            f"these rows: the columns are constant, collinear or outnumber the rows. {remedy}"
        )
