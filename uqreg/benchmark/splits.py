"""Divide a data set into training and test rows."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, KFold

from uqreg.arrays import Array
from uqreg.benchmark.config import Splits
from uqreg.design.table import Table, read_table
from uqreg.errors import UqregError

MAX_POSITIONS = 500_000_000

Split = tuple[Array, Array]


def make_splits(spec: Splits, X: pd.DataFrame, seed: int, folder: Path) -> list[Split]:
    """List the positions of training and test rows. Standard splits come with their source."""
    table, count, rows = read_table(X), spec.n or 5, np.arange(len(X))
    if count * len(X) > MAX_POSITIONS:
        raise UqregError(f"The splits of a data set can list {MAX_POSITIONS:,} rows in all.")
    tests: Iterator[Array]
    if spec.kind == "time":
        return _forward_in_time(
            _ordered(table, spec.column or ""), count, spec.test_fraction or 0.5
        )
    if spec.kind == "random":
        rng, size = np.random.default_rng(seed), max(1, round((spec.test_fraction or 0.1) * len(X)))
        tests = (rng.permutation(len(X))[:size] for _ in range(count))
    elif spec.kind in ("kfold", "group"):
        groups = table.labels(spec.column).codes if spec.column else None
        if count > (most := len(X) if groups is None else len(np.unique(groups))):
            raise UqregError(f"n is {count}, but there are only {most} to share out.")
        splitter = (KFold if groups is None else GroupKFold)(count, shuffle=True, random_state=seed)
        tests = (test for _, test in splitter.split(rows, groups=groups))
    elif spec.kind == "files":
        tests = (_listed_rows(folder / name, len(X)) for name in spec.files or [])
    else:
        tests = _shifted(spec, table)
    splits = [(np.delete(rows, test), np.sort(test)) for test in itertools.islice(tests, spec.n)]
    if not splits or not all(len(train) and len(test) for train, test in splits):
        raise UqregError(f"Splits of kind {spec.kind!r} leave no training rows or no test rows.")
    return splits


def _ordered(table: Table, name: str) -> Array:
    return table.days(name) if table.kind(name) == "date" else table.numbers(name)


def _forward_in_time(times: Array, count: int, fraction: float) -> list[Split]:
    """Test consecutive periods, each after training on all that came strictly before."""
    if np.isnan(times).any():
        raise UqregError("The time column has gaps.")
    starts = np.sort(times)[
        (len(times) * np.linspace(1 - fraction, 1, count + 1)[:-1] + 1e-9).astype(int)
    ]
    if len(np.unique(np.append(starts, times.min()))) <= count:
        raise UqregError(f"The time column has too few distinct values for {count} splits.")
    periods = itertools.pairwise([*starts, np.inf])
    return [
        (np.flatnonzero(times < a), np.flatnonzero((times >= a) & (times < b))) for a, b in periods
    ]


def _shifted(spec: Splits, table: Table) -> Iterator[Array]:
    """Hold out, for each numeric feature, its middle third (Foong et al., 2019) or its top."""
    names = [spec.column] if spec.column else [n for n in table.columns if table.kind(n) != "label"]
    for name in names:
        values = _ordered(table, name)
        order = np.argsort(values, kind="stable")[: np.count_nonzero(~np.isnan(values))]
        if len(order) and values[order[0]] < values[order[-1]]:
            top = max(1, round((spec.test_fraction or 0.1) * len(order)))
            yield (
                order[len(order) // 3 : 2 * len(order) // 3] if spec.kind == "gap" else order[-top:]
            )


def _listed_rows(path: Path, count: int) -> Array:
    try:
        rows = np.array(path.read_text("utf-8-sig").replace(",", " ").split(), dtype=float)
    except (OSError, ValueError) as error:
        raise UqregError(f"Cannot read row numbers from {path}: {error}") from None
    if not np.isin(rows, np.arange(count)).all() or len(np.unique(rows)) < len(rows):
        raise UqregError(f"{path} must list distinct row numbers from 0 to {count - 1}.")
    return rows.astype(int)
