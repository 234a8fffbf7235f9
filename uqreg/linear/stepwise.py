"""Stepwise selection of whole terms by an information criterion."""

import numpy as np
import scipy.linalg

from uqreg.arrays import Array
from uqreg.design.terms import Product, Terms
from uqreg.errors import UqregError

MAX_TERMS = 200


def select_columns(
    terms: Terms, matrix: Array, y: Array, weights: Array, count: float, criterion: str
) -> Array:
    """Add or drop one term at a time while the criterion falls, and mark the columns kept.

    The search starts from the full model, or from the intercept if that would fit exactly.
    An interaction stays only with its parts. `matrix` and `y` come centred.
    """
    spans = [span for _, span in terms.spans()]
    if len(spans) > MAX_TERMS:
        raise UqregError(f"Stepwise selection takes at most {MAX_TERMS} terms; got {len(spans)}.")
    parts = [{n for n, _ in t.parts} if isinstance(t, Product) else {t.name} for t in terms.terms]
    columns = np.column_stack([matrix, y]) * np.sqrt(weights)[:, None]
    lengths = np.linalg.norm(columns, axis=0)
    triangle = np.asarray(np.linalg.qr(columns / np.where(lengths > 0, lengths, 1), mode="r"))
    price = 2.0 if criterion == "aic" else np.log(count)

    def mask(chosen: frozenset[int]) -> Array:
        kept = np.zeros(matrix.shape[1], dtype=bool)
        for at in chosen:
            kept[spans[at]] = True
        return kept

    def score(chosen: frozenset[int]) -> float:
        design, residuals, rank = triangle[:, :-1][:, mask(chosen)], triangle[:, -1], 0
        if chosen:
            coef, _, rank, _ = scipy.linalg.lstsq(design, residuals, 1e-12, lapack_driver="gelsy")
            residuals = residuals - design @ coef
        if rank > count - 3 and chosen != always:  # a near-exact fit always looks best
            return np.inf
        return count * np.log(residuals @ residuals + 1e-28) + price * rank + 1e-9 * len(chosen)

    def may_toggle(at: int, chosen: frozenset[int]) -> bool:
        if at in chosen:
            return at not in always and not any(parts[at] < parts[other] for other in chosen)
        return all(other in chosen for other, part in enumerate(parts) if part < parts[at])

    always = frozenset([0] if terms.has_intercept else [])
    chosen = frozenset(range(len(spans))) if matrix.shape[1] <= count - 3 else always
    while True:
        moves = [chosen ^ {at} for at in range(len(spans)) if may_toggle(at, chosen)]
        best = min([chosen, *moves], key=score)
        if best == chosen:
            return mask(chosen)
        chosen = best
