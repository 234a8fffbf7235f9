"""The training rows as the ensemble sees them: a standardised target, or a family's."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, final

import numpy as np

from uqreg.arrays import Array, log_sum_exp
from uqreg.ensemble.folds import Folds
from uqreg.ensemble.heads import (
    FamilyHead,
    FamilyScales,
    Head,
    NormalHead,
    Targets,
    mixture_log_terms,
    noise_sd,
)


@dataclass(frozen=True)
class Task(ABC):
    """Distinct rows, with weights that average 1."""

    x: Array  # (n, d) standardised
    weights: Array
    targets: Targets

    @abstractmethod
    def head(self, *, mixture: bool) -> tuple[Head, Any]:
        """Return the head and its constants."""

    @abstractmethod
    def loss(self, outputs: Array, removed: Array | float, rows: Array) -> float:
        """Score outputs ``(n, outputs)`` for new rows, in nats per row.

        `removed` is variance of the first output that a whole committee would not have.
        """

    @abstractmethod
    def surprise(self, outputs: Array, mean: Array, rows: Array) -> Array:
        """Compute residuals of `mean`, standardised as `outputs` would have it."""

    @property
    @abstractmethod
    def outputs(self) -> int:
        """The number of outputs without a mixture."""

    def judge(self, outputs: Array, folds: Folds, rows: Array) -> float:
        """Score a committee's outputs on some rows; lower is better."""
        return self.loss(*folds.as_new(outputs), rows)


@final
@dataclass(frozen=True)
class NormalTask(Task):
    """A continuous target with mean 0 and deviation 1, and no family chosen yet."""

    floor: float  # no mixture component is narrower

    outputs = 2

    def head(self, *, mixture: bool) -> tuple[Head, Any]:
        return NormalHead(mixture), np.float32(self.floor)

    def loss(self, outputs: Array, removed: Array | float, rows: Array) -> float:
        squares = self.targets["precision"][rows] * (self.targets["y"][rows] - outputs[:, 0]) ** 2
        weights = self.weights[rows] / self.weights[rows].sum()
        # Half for the squared error, half for the typical one: the first is what RMSE sees, the
        # second is closer to what a likelihood with varying noise sees.
        mean_square = weights @ squares + 1e-30
        kept = max(1 - weights @ (self.targets["precision"][rows] * removed) / mean_square, 0.5)
        typical = weights @ np.sqrt(squares) + 1e-15
        return float(np.log(kept) / 2 + np.log(mean_square) / 4 + np.log(typical) / 2)

    def surprise(self, outputs: Array, mean: Array, rows: Array) -> Array:
        residuals = (self.targets["y"][rows] - mean) * np.sqrt(self.targets["precision"][rows])
        return residuals / noise_sd(outputs)

    def judge(self, outputs: Array, folds: Folds, rows: Array) -> float:
        if outputs.shape[2] == self.outputs:
            return super().judge(outputs, folds, rows)
        terms = mixture_log_terms(folds.held_out(outputs), self.targets["y"][rows], self.floor)
        density = log_sum_exp(np.hstack(terms)).clip(-10)
        return super().judge(outputs, folds, rows) - np.average(density, weights=self.weights[rows])


@final
@dataclass(frozen=True)
class FamilyTask(Task):
    """A target with a named family."""

    family_head: FamilyHead
    scales: FamilyScales

    @property
    def outputs(self) -> int:
        return 1 + len(self.family_head.names)

    def head(self, *, mixture: bool) -> tuple[Head, Any]:
        return self.family_head, self.scales

    @np.errstate(all="ignore")
    def log_lik(self, outputs: Array, rows: Array) -> Array:
        """Compute each row's log-likelihood; very low where it is undefined."""
        targets = {name: values[rows] for name, values in self.targets.items()}
        values = self.family_head.log_lik(outputs, targets, self.scales)
        return np.nan_to_num(values, nan=-1e6, neginf=-1e6)

    def loss(self, outputs: Array, removed: Array | float, rows: Array) -> float:
        return -float(np.average(self.log_lik(outputs, rows), weights=self.weights[rows]))

    def surprise(self, outputs: Array, mean: Array, rows: Array) -> Array:
        """Compute the score of the first output: the residual over the variance, roughly."""
        below, above = (np.column_stack([mean + step, outputs[:, 1:]]) for step in (-1e-4, 1e-4))
        return (self.log_lik(above, rows) - self.log_lik(below, rows)) / 2e-4
