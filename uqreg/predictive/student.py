"""The exact predictive distribution of least squares."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self, final

import numpy as np
import scipy.special

from uqreg.arrays import Array
from uqreg.families import Support
from uqreg.families.base import REAL
from uqreg.families.real import StudentT, t_variance
from uqreg.predictive.block import (
    Block,
    Moments,
    Sampler,
    Unknown,
    positive_scale,
    unknown_variance,
)
from uqreg.predictive.law import Law

_STUDENT = StudentT("identity")


@final
@dataclass(frozen=True)
class StudentLaw(Law):
    """A Student-t distribution for each row, with shared degrees of freedom."""

    center: Array
    scale: Array
    df: float
    support: Support = REAL

    def logpdf(self, y: Array) -> Array:
        return _STUDENT.log_prob(y, self.center, {"sigma": self.scale, "nu": self.df})

    def cdf(self, y: Array) -> Array:
        return _STUDENT.cdf(y, self.center, {"sigma": self.scale, "nu": self.df})

    def take(self, rows: Array) -> Self:
        return StudentLaw(self.center[rows], self.scale[rows], self.df)

    def outline(self) -> tuple[Array, Array]:
        return self.center, self.scale

    def quantile(self, q: float | Array) -> Array:
        standard = np.where(q == 0, -np.inf, scipy.special.stdtrit(self.df, q))
        return self.center + self.scale * standard


@final
@dataclass(frozen=True)
class StudentBlock(Block):
    """Normal errors in the mean and the noise, both divided by one chi-distributed factor."""

    center: Array  # (n,)
    loadings: Array  # (n, p), the mean's response to independent standard errors
    noise: Array  # (n,)
    df: float
    unknowns: Sequence[Unknown] = ()

    @cached_property
    def _mean_scale_squared(self) -> Array:
        known = np.einsum("ij,ij->i", self.loadings, self.loadings)
        return known + unknown_variance(self.unknowns)[:, 0]

    @cached_property
    def moments(self) -> Moments:
        squares = np.stack([self._mean_scale_squared, self.noise**2])
        variances = np.multiply(squares, t_variance(self.df), where=squares > 0, out=squares)
        return Moments.from_parts(self.center, *variances)

    @property
    def law(self) -> Law:
        return self._law_with(self._mean_scale_squared + self.noise**2)

    @property
    def mean_law(self) -> Law:
        return self._law_with(self._mean_scale_squared)

    def _law_with(self, scale_squared: Array) -> Law:
        return StudentLaw(self.center, positive_scale(np.sqrt(scale_squared), self.center), self.df)

    def sample(self, sampler: Sampler, *, noise: bool) -> Array:
        shared = sampler.shared()
        factor = np.sqrt(self.df / shared.chisquare(self.df, sampler.count))
        errors = self.loadings @ shared.standard_normal((self.loadings.shape[1], sampler.count))
        errors += sampler.effects(self.unknowns, len(errors))
        if noise:
            errors += self.noise[:, None] * sampler.rng.standard_normal(errors.shape)
        return self.center[:, None] + factor * errors
