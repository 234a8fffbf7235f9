"""Cells that stand far apart from an otherwise compact column: often typos, or codes like -999."""

from collections.abc import Mapping
from itertools import chain

import numpy as np

from uqreg.arrays import Array
from uqreg.design.table import Table
from uqreg.errors import warn

_LEAST_VALUES = 20
_CORE = 0.95  # of the values, nearest to the median
_GAP = 3.5  # around a normal column's far cells, as a ratio of distances from the median
_COMPACT, _TAIL_POWER = 3.0, 4  # the core's reach over its mean distance; how fast more widens gaps


def plausible_range(values: Array) -> tuple[float, float]:
    """Find limits that only far cells lie beyond. They are infinite on a side that has none.

    A long tail thins out gradually. Far cells lie beyond a gap that is nearly empty, and the longer
    the tail that the rest of the column has, the wider that gap must be.
    """
    values, nothing = values[~np.isnan(values)], (-np.inf, np.inf)
    if len(values) < _LEAST_VALUES:
        return nothing
    # Far cells need a core within this of its middle, which most columns rule out with no median.
    core, mean, radius = int(_CORE * len(values)), values.mean(), np.ptp(values) / (3 * _GAP)
    sides = np.count_nonzero(values < mean - radius), np.count_nonzero(values > mean + radius)
    if min(sides) > len(values) - core:
        return nothing
    center = np.median(values)
    distances = np.abs(values - center)
    if np.count_nonzero(3 * _GAP * distances < distances.max()) < core:  # spares most the sort
        return nothing
    distances.sort()
    if not (reach := distances[core - 1]):
        return nothing
    gap = _GAP * max(reach / distances[:core].mean() / _COMPACT, 1) ** _TAIL_POWER
    outer = np.arange(core, len(values))
    in_gap = outer - np.searchsorted(distances, distances[outer] / gap)
    apart = (distances[outer] > 3 * gap * reach) & (2 * in_gap <= len(values) - outer)
    if not apart.any():
        return nothing
    limit = distances[outer[apart.argmax()]] / gap
    low, high = center - limit, center + limit
    return (low if values.min() < low else -np.inf), (high if values.max() > high else np.inf)


def far_cells(values: Array) -> Array:
    """Mark the far cells."""
    low, high = plausible_range(values)
    return (values < low) | (values > high)


def warn_of_far_cells(
    table: Table, features: Mapping[str, bool], target: Mapping[str, Array]
) -> None:
    """Name, in one warning, the far cells of the target and of `features` that are not coded."""
    numbers = (name for name in features if not features[name] and table.kind(name) == "number")
    notes = []
    for name, values in chain(target.items(), ((each, table.numbers(each)) for each in numbers)):
        if (far := far_cells(values)).any():
            shown = ", ".join(f"{value:g}" for value in list(dict.fromkeys(values[far]))[:3])
            rest = f"{np.nanmin(values[~far]):g} and {np.nanmax(values[~far]):g}"
            notes.append(
                f"{name!r} has {shown} in {table.rows_named(far)}, and else lies between {rest}"
            )
    if notes:
        more = f"; and {len(notes) - 5} more columns" if notes[5:] else ""
        warn(
            f"Some cells stand far apart from the rest of their column: {'; '.join(notes[:5])}"
            f"{more}. Check whether they are typos, or codes for a missing value."
        )
