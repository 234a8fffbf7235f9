"""Describe a smooth by its effective degrees of freedom, in place of its coefficients."""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri

from uqreg.arrays import TINY, Array, average_ranks
from uqreg.bayes.glm.specification import Predictor
from uqreg.design.design import Design
from uqreg.design.factors import Number
from uqreg.design.smooth import Cycle, Smooth
from uqreg.design.terms import Product


def straight_parts(predictor: Predictor, design: Design) -> Iterator[tuple[Smooth, str]]:
    """Yield the ordinary columns that are part of a smooth, and so mean nothing by themselves."""

    def line(name: str) -> str:
        factor = design.factors[name]
        return factor.variable.line if isinstance(factor, Number) else name

    owners: dict[frozenset[str], Smooth] = {}
    for smooth in sorted(predictor.smooths, key=lambda each: each.by is not None):
        if not isinstance(smooth.shape, Cycle):
            for names in (smooth.factors, (*smooth.factors, smooth.by or smooth.factors[0])):
                owners.setdefault(frozenset(map(line, names)), smooth)
    for term, span in predictor.terms.spans():
        parts = term.parts if isinstance(term, Product) else ()
        if owner := owners.get(frozenset(line(name) for name, _ in parts)):
            yield from ((owner, name) for name in predictor.names[span])


def curved_freedom(values: Array, sd: Array) -> Array:
    """Count what the data determine of coefficients ``(k, draws)`` with the prior N(0, sd²).

    Given `sd`, that is the trace of the smoother matrix: `k` minus the posterior variance of the
    coefficients over their prior one. Regressing on the draws of `sd` gives both moments.
    """
    powers = np.vander(ndtri((average_ranks(sd) - 0.5) / len(sd)), 3)

    def given_sd(draws: Array) -> Array:
        return powers @ np.linalg.lstsq(powers, draws)[0]

    standard = (values / sd.clip(TINY)).T
    variance = given_sd(((standard - given_sd(standard)) ** 2).sum(axis=1))
    return (len(values) - variance).clip(0, len(values))
