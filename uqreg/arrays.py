"""Array types, and the few numerical tools that every layer uses."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.special
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    import pandas as pd
    from narwhals.typing import IntoDataFrame

type Array = NDArray[Any]
type AnyArray = Any  # NumPy or JAX, in code written once for both
type TableLike = (
    pd.DataFrame
    | IntoDataFrame
    | ArrayLike
    | Mapping[str, ArrayLike]
    | Sequence[Mapping[str, object]]
)

TINY = 1e-300
UNDERFLOW = 1e-250  # special functions lose digits on probabilities not far below this
LOG_SQRT_2PI = 0.9189385332046727


def namespaces(array: AnyArray) -> tuple[Any, Any]:
    """Return the ``numpy`` and ``scipy.special`` modules that suit an array."""
    if isinstance(array, np.ndarray | np.generic | float):
        return np, scipy.special
    import jax.numpy
    import jax.scipy.special

    return jax.numpy, jax.scipy.special


def slices(length: int, size: int) -> Iterator[slice]:
    """Cut ``range(length)`` into chunks of at most `size`."""
    return (slice(start, min(start + size, length)) for start in range(0, length, size))


def mean_and_sd(values: Array, weights: Array) -> tuple[Any, Any]:
    """Compute the weighted mean and standard deviation down the rows.

    Deviations are taken from the first row, so a constant column has exactly its value as
    mean and exactly zero as standard deviation.
    """
    total, deviations = weights.sum(), np.subtract(values, values[0], dtype=float)
    shift = weights @ deviations / total
    deviations -= shift
    deviations *= deviations
    return values[0] + shift, np.sqrt(weights @ deviations / total)


def average_ranks(values: Array) -> Array:
    """Rank a vector from 1, sharing ties. Importing SciPy's would slow every first fit."""
    ordered = np.sort(values)
    return (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right") + 1) / 2


def row_products(left: Array, right: Array) -> Array:
    """Multiply every column of `left` by every column of `right`, the latter varying fastest."""
    product = left[:, :, None] * right[:, None, :]
    return product.reshape(len(product), left.shape[1] * right.shape[1])


def log_sum_exp(terms: AnyArray) -> AnyArray:
    """Add up the last axis of an array of logarithms; several times faster than SciPy's."""
    xp, special = namespaces(terms)
    if xp is not np:
        return special.logsumexp(terms, axis=-1)
    peak = np.nan_to_num(terms.max(axis=-1, keepdims=True), posinf=0.0, neginf=0.0)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(terms - peak).sum(axis=-1)) + peak[..., 0]


@cache
def normal_rule(count: int) -> tuple[Array, Array]:
    """Return Gauss-Hermite nodes and weights for an average over a standard normal variable."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, weights / weights.sum()
