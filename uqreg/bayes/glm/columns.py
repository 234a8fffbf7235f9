"""What default priors need to know of a design matrix's columns."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from uqreg.arrays import Array, slices
from uqreg.design.design import Rows
from uqreg.design.factors import Number
from uqreg.design.terms import Product, Terms
from uqreg.design.training import Training

FAR_FROM_ZERO = 2.0  # in deviations; products of a nearer number are not nearly collinear
_SHUFFLED_ROWS, _MOST_COLUMNS = 4_000, 1_000


class ColumnFacts(NamedTuple):
    """Facts about each column of a design matrix."""

    mean: Array
    sd: Array  # for a constant column, its size
    step: Array  # the distance between its values if it has only two, and otherwise `sd`


def describe_columns(training: Training, terms: Terms) -> ColumnFacts:
    """Measure the columns on the training rows."""
    rows, share = training.rows, training.weights / training.weights.sum()
    first = rows[:1].matrix(terms)[0]
    shift, square, low, high = np.zeros((4, len(first)))
    for chunk in slices(len(rows), 4_096):
        matrix = rows[chunk].matrix(terms)
        matrix -= first
        shift += share[chunk] @ matrix
        low, high = np.minimum(low, matrix.min(axis=0)), np.maximum(high, matrix.max(axis=0))
        square += share[chunk] @ np.square(matrix, out=matrix)
    mean, variance = first + shift, np.maximum(square - shift**2, 0)
    sd = np.where(variance > 0, np.sqrt(variance), np.where(mean != 0, np.abs(mean), 1.0))
    # Only a column with two values has the greatest variance that its range allows.
    two_valued = (variance > 0) & (variance > (1 - 1e-9) * (shift - low) * (high - shift))
    return ColumnFacts(mean, sd, np.where(two_valued, high - low, sd))


def origin_factors(rows: Rows, terms: Terms) -> Array:
    """Find by how much to widen each column's prior, so that a number's origin does not matter.

    In ``year * arm``, the product nearly repeats ``arm``, so a modest interaction takes two huge
    coefficients that cancel. The factor is half the root of the variance inflation, measured on
    shuffled features so that it counts what the formula brings, and not how features correlate.
    """
    factors, result = rows.design.factors, np.ones(sum(terms.sizes))
    reads = {
        name: {*factor.variable.columns} if isinstance(factor, Number) else {name}
        for name, factor in factors.items()
    }
    products = [(term, span) for term, span in terms.spans() if isinstance(term, Product)]
    sources = [set[str]().union(*(reads[name] for name, _ in term.parts)) for term, _ in products]
    uses = Counter(source for own in sources for source in own)
    far = {
        source
        for name, factor in factors.items()
        if isinstance(factor, Number) and abs(factor.mean) > FAR_FROM_ZERO * factor.sd
        for source in reads[name]
    }
    involved = set[str]().union(
        *(
            own
            for own, (_, span) in zip(sources, products, strict=True)
            if own & far and (len(own) > 1 or span.stop - span.start > 1 or uses[min(own)] > 1)
        )
    )
    chosen = [each for each, own in zip(products, sources, strict=True) if own & involved]
    positions = [at for _, span in chosen for at in range(span.start, span.stop)]
    if not 1 < len(positions) <= _MOST_COLUMNS:
        return result

    shuffled = _shuffled(rows, reads)
    matrix = np.hstack([term.columns(shuffled) for term, _ in chosen])
    matrix -= matrix.mean(axis=0)
    matrix /= np.maximum(np.linalg.norm(matrix, axis=0), 1e-100)
    inflation = np.linalg.norm(np.linalg.pinv(matrix, rtol=1e-10), axis=1)
    result[positions] = np.maximum(inflation / 2, 1)
    return result


def _shuffled(rows: Rows, reads: dict[str, set[str]]) -> Rows:
    """Draw each feature from its own values. Factors that read one column stay together."""
    rng, values, left = np.random.default_rng(0), dict[str, Array](), dict(reads)
    while left:
        columns = set(next(iter(left.values())))
        columns.update(*(own for own in left.values() if own & columns))
        names = [name for name, own in left.items() if own & columns or not own]
        order = np.lexsort([rows.values[name] for name in names])  # so row order plays no part
        picked = order[rng.permutation(_SHUFFLED_ROWS) * len(rows) // _SHUFFLED_ROWS]
        values |= {name: rows.values[name][picked] for name in names}
        left = {name: own for name, own in left.items() if name not in names}
    return Rows(rows.design, values, {}, _SHUFFLED_ROWS)
