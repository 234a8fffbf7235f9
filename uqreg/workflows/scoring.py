"""Score a saved model on a file, whole and in parts, and say where its coverage is off."""

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtr

from uqreg.combine.setup import BASELINE
from uqreg.errors import UqregError, UqregWarning
from uqreg.estimator import Regressor
from uqreg.scoring import metrics
from uqreg.scoring.forecast import forecast
from uqreg.scoring.rules import Rule
from uqreg.tables.files import Dialect
from uqreg.workflows.saved_model import model_chunks, model_input, own_spelling
from uqreg.workflows.training_file import without_target

MAX_PARTS = 1_000
_MOST_PERIODS = 24
_MATERIAL = 0.03  # a smaller error in coverage is not worth a sentence
_FINE = "The 90% intervals cover as they should, within what chance allows."


class FileScores(NamedTuple):
    """The table of models, the model's table by part, and findings in words."""

    overall: pd.DataFrame
    parts: pd.DataFrame | None
    findings: list[str]


def score_file(model: Regressor, path: Path, dialect: Dialect, by: str | None = None) -> FileScores:
    """Score the model and, if it was saved with one, its baseline."""
    if model.target_models():
        raise UqregError("This model has several targets; score it with uqreg.evaluate in Python.")
    name, also, keys = type(model).__name__, own_spelling(model, [by] if by else []), []
    chunks, target, unlabelled = dict[str, list[pd.DataFrame]](), model.response_.name, 0
    for seed, (_, values, _) in enumerate(
        model_chunks(model, path, dialect, scoring=True, also=also)
    ):
        labelled = values[values[target].notna()]
        unlabelled += len(values) - len(labelled)
        if labelled.empty:
            continue
        X, y = model_input(model, labelled), labelled[target]
        forecasts = {name: forecast(model, X)}
        with warnings.catch_warnings():  # the model has said it already
            warnings.simplefilter("ignore", UqregWarning)
            forecasts |= {BASELINE: forecast(model.baseline_, X)} if model.baseline_ else {}
        rule = Rule.common_to(each.in_raw_units().support for each in forecasts.values())
        observed = model.read_observations(X, y)
        for key, each in forecasts.items():
            chunks.setdefault(key, []).append(metrics.score_rows(each, observed, rule, seed))
        keys += [labelled[column] for column in also]
    if not chunks:
        raise UqregError(f"No row has a value of {target!r}.")
    notes = [without_target(unlabelled, target)] if unlabelled else []
    scored = {key: pd.concat(each) for key, each in chunks.items()}
    overall = metrics.tabulate(scored, BASELINE, rule)
    overall = overall if model.formats_ else overall.drop(index=BASELINE)
    findings = [coverage_verdict("Overall", scored[name])]
    if by is None:
        return FileScores(overall, None, [*notes, findings[0] or _FINE])
    positions = scored[name].groupby(_parts(pd.concat(keys)), observed=True, dropna=False).indices
    if len(positions) > MAX_PARTS:
        raise UqregError(f"{by!r} has {len(positions):,} values; --by takes up to {MAX_PARTS:,}.")
    rows = {}
    for part, at in positions.items():
        own = {key: each.iloc[at] for key, each in scored.items()}
        rows[str(part)] = {"rows": len(at), **metrics.tabulate(own, BASELINE, rule).loc[name]}
        findings.append(coverage_verdict(f"For {by} {part}", own[name], tests=len(positions)))
    parts = pd.DataFrame(rows.values(), pd.Index(list(rows), name=by))
    return FileScores(overall, parts, notes + ([each for each in findings if each] or [_FINE]))


def _parts(column: pd.Series) -> pd.Series:
    """Cut dates into the finest periods that are few enough, and a quantity into tenths."""
    if column.dtype.kind == "M":
        periods = (column.dt.tz_localize(None).dt.to_period(unit) for unit in "DWMQY")
        return next((p for p in periods if p.nunique() <= _MOST_PERIODS), column.dt.year)
    if (
        column.dtype.kind == "f"
        and (column.dropna() % 1).any()
        and column.nunique() > _MOST_PERIODS
    ):
        return pd.qcut(column, 10, duplicates="drop")
    return column


def coverage_verdict(subject: str, rows: pd.DataFrame, tests: int = 1) -> str:
    """Say whether coverage is off by more than chance, at 1% over all the `tests`."""
    count, covered, limit = len(rows), int(rows["covered"].sum()), 0.01 / tests
    said = f"{subject}, the 90% intervals hold {covered / count:.0%} of the {count:,} values"
    if covered / count < metrics.LEVEL - _MATERIAL and bdtr(covered, count, metrics.LEVEL) < limit:
        above = np.mean((rows["y"] > rows["upper"])[rows["covered"] == 0])
        side = "too low" if above > 0.8 else "too high" if above < 0.2 else "too narrow"
        return f"{said}: they are {side}."
    # Whole-number ends cover more than their level, so the randomised PIT must agree.
    missed = max(count - covered, int((np.abs(rows["pit"] - 0.5) > metrics.LEVEL / 2).sum()))
    if (
        missed / count < 1 - metrics.LEVEL - _MATERIAL
        and bdtr(missed, count, 1 - metrics.LEVEL) < limit
    ):
        return f"{said}: they are wider than they need be."
    return ""
