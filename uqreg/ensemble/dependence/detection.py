"""Find the groups and the time that a table has, whether or not the user named them."""

import numpy as np

from uqreg.arrays import average_ranks
from uqreg.design.design import Rows
from uqreg.design.factors import Number
from uqreg.design.training import Training
from uqreg.ensemble.networks.committee import FOLDS
from uqreg.ensemble.selection.stacking import Selected
from uqreg.errors import warn
from uqreg.posterior import Posterior

MANY_GROUPS = 20
_LEAST_ROWS, _LEAST_TIMES = 20, 3
_MOST_FACTORS = 3  # each costs a fit
_SHUFFLED_ROWS, _LEAST_EFFECT = 512, 0.02  # of the error variance, which is 0.01 nats
_RUNS, _RUN_LENGTH = 5, 1_000  # of neighbouring rows that are checked
_CORRELATION, _STANDARD_ERRORS = 0.15, 5.0


def group_factors(rows: Rows) -> dict[str, int]:
    """Count the levels of the named groups, and of the labels that have most, most first."""
    named, sizes = {group.factor for group in rows.design.groups}, {}
    for name in rows.design.categories if len(rows) >= _LEAST_ROWS else ():
        counts = np.unique_counts(rows.values[name]).counts
        # Where many rows have a label to themselves, held-out rows show new labels already.
        if len(counts) >= FOLDS and (name in named or (counts == 1).sum() < 0.1 * len(rows)):
            sizes[name] = len(counts)
    ordered = sorted(sizes, key=lambda name: (name not in named, -sizes[name]))
    return {name: sizes[name] for name in ordered[: max(_MOST_FACTORS, len(named))]}


def label_matters(main: Selected, rows: Rows, name: str, rng: np.random.Generator) -> bool:
    """Tell whether shuffling a label moves predictions by much, beside their errors."""
    sample, held = rows[rng.integers(len(rows), size=_SHUFFLED_ROWS)], main.held
    shuffled = sample.with_values({name: rng.permutation(sample.values[name])})
    moved = np.var(main.regression.mean(shuffled) - main.regression.mean(sample)) / 2
    score, information = main.task.derivatives(held.mean, held.extras, main.validation.assessed)
    return bool(moved > _LEAST_EFFECT * np.mean(score**2) / information.mean() ** 2)


def nested_in(rows: Rows, group: str) -> tuple[str, ...]:
    """List the labels that are new whenever a `group` is: its own, and those within it."""
    nested = []
    for name, category in rows.design.categories.items():
        owner = np.zeros(len(category.levels), dtype=int)
        owner[rows.values[name]] = rows.values[group]
        if (owner[rows.values[name]] == rows.values[group]).all():
            nested.append(name)
    return tuple(nested)


def time_factor(rows: Rows, named: str | None) -> str | None:
    """Pick the `named` time, or else the date that ends last, if it can be validated forward."""
    ends = {
        name: factor.high
        for name, factor in rows.design.factors.items()
        if isinstance(factor, Number) and (name == named if named else factor.is_date)
        if len(np.unique(rows.filled(name))) >= _LEAST_TIMES and len(rows) >= _LEAST_ROWS
    }
    return max(ends, key=ends.__getitem__, default=None)


def warn_of_correlated_neighbours(training: Training, posterior: Posterior) -> None:
    """Say so if the errors of neighbouring rows, in the order given, are clearly correlated."""
    if time_factor(training.rows, None):
        return
    count, y = len(training.y), training.y
    starts = np.linspace(0, max(count - _RUN_LENGTH, 0), _RUNS).astype(int)
    at = np.unique(starts[:, None] + np.arange(min(count, _RUN_LENGTH)))
    rows, steps = training.rows[at], np.diff(y[at])
    # Copies agree for a reason of their own, and so do rows that were sorted by the target.
    pairs = (np.diff(at) == 1) & (np.abs(steps) > 0.01 * y.std())
    if pairs.sum() < _LEAST_ROWS or abs(np.sign(steps[pairs]).mean()) > 0.95:
        return
    for name, category in rows.design.categories.items():
        if len(category.levels) >= MANY_GROUPS and np.mean(np.diff(rows.values[name]) == 0) > 0.4:
            return  # this label marks the neighbours, so new groups will be recognised
    ranks = average_ranks(y[at] - posterior.point(rows)) / len(at) - 0.5
    correlation = np.mean((ranks[1:] * ranks[:-1])[pairs]) / (np.mean(ranks**2) + 1e-12)
    if correlation > max(_CORRELATION, _STANDARD_ERRORS / np.sqrt(pairs.sum())):
        warn(
            "Neighbouring rows have clearly correlated errors, so they seem to come in groups or "
            "in time order. Intervals will be too narrow for new groups and later times: name "
            "the column with groups= or time=."
        )
