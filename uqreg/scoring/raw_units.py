"""Laws of the target as it was recorded: in raw units, and with its measurement error."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self, final

import numpy as np
from scipy.special import ndtr

from uqreg.arrays import LOG_SQRT_2PI, Array, log_sum_exp
from uqreg.design.response import Response
from uqreg.families import Support
from uqreg.families.base import REAL
from uqreg.predictive.block import Block
from uqreg.predictive.law import Law


def _normal_rule(count: int) -> tuple[Array, Array]:
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, weights / weights.sum()


@final
@dataclass(frozen=True)
class Untransformed(Law):
    """The law of the raw target, when `law` is that of its transform."""

    law: Law
    response: Response
    support: Support = REAL

    def _forward(self, y: Array) -> Array:
        z = self.response.forward(y)
        return np.where(np.isnan(z), -np.inf, z)  # below the domain of a logarithm

    @np.errstate(invalid="ignore")
    def logpdf(self, y: Array) -> Array:
        z = self._forward(y)
        return np.where(np.isfinite(z), self.law.logpdf(z) + self.response.log_jacobian(y), -np.inf)

    def cdf(self, y: Array) -> Array:
        return self.law.cdf(self._forward(y))

    def quantile(self, q: float | Array) -> Array:
        return self.response.inverse(self.law.quantile(q))

    def take(self, rows: Array) -> Self:
        return Untransformed(self.law.take(rows), self.response)

    def outline(self) -> tuple[Array, Array]:
        center, width = self.law.outline()
        middle = self.response.inverse(center)
        return middle, middle - self.response.inverse(center - width)


def raw_mean(block: Block, response: Response) -> Array:
    """Compute the mean of the raw target.

    Through ``exp``, a Student-t law has no mean, on account of tails that no data reach. So the
    mean is a quadrature over the quantiles within 3.75 normal scores of the median.
    """
    if not response.steps:
        return block.mean
    nodes, weights = _normal_rule(7)
    return weights @ [response.inverse(block.law.quantile(ndtr(node))) for node in nodes]


_NODES, _WEIGHTS = _normal_rule(24)


@final
@dataclass(frozen=True)
class Measured(Law):
    """A law plus independent normal error. The narrower of the two is integrated over."""

    law: Law
    error: Array
    support: Support = REAL

    @cached_property
    def _quantiles(self) -> Array:
        return np.column_stack([self.law.quantile(ndtr(min(node, 8))) for node in _NODES])

    def _scores(self, y: Array) -> tuple[Array, Array, Array]:
        wide = self.error > self.law.outline()[1]
        error = np.where(wide, self.error, 1.0)[:, None]
        return wide, error, (y[:, None] - self._quantiles) / error

    def logpdf(self, y: Array) -> Array:
        wide, error, z = self._scores(y)
        shifted = np.column_stack([self.law.logpdf(y + node * self.error) for node in _NODES])
        terms = np.where(wide[:, None], -(z**2) / 2 - np.log(error) - LOG_SQRT_2PI, shifted)
        return log_sum_exp(terms + np.log(_WEIGHTS))

    def cdf(self, y: Array) -> Array:
        wide, _, z = self._scores(y)
        shifted = np.column_stack([self.law.cdf(y + node * self.error) for node in _NODES])
        return np.where(wide[:, None], ndtr(z), shifted) @ _WEIGHTS

    def take(self, rows: Array) -> Self:
        return Measured(self.law.take(rows), self.error[rows])

    def outline(self) -> tuple[Array, Array]:
        center, width = self.law.outline()
        return center, np.hypot(width, self.error)
