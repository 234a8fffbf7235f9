"""Ask a saved model for its effects over the rows of a file."""

import csv
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from uqreg import effects
from uqreg.design.factors import Category, Number
from uqreg.effects.marginal import overview
from uqreg.effects.model import FittedModel, label
from uqreg.errors import UqregError, check_choice
from uqreg.estimator import Regressor
from uqreg.tables.files import Dialect
from uqreg.workflows.saved_model import model_chunks, model_input, own_spelling

# The options that each kind of table takes, beyond the level and the group effects.
_TAKES = {
    "effects": ("feature", "values", "by", "at", "scale", "above", "weights"),
    "average": ("by", "at", "above", "weights"),
    "importance": ("weights",),
    "explain": ("of",),
}


class Question(NamedTuple):
    """The options of ``uqreg effects``, as they were typed."""

    show: str
    level: float
    group_effects: Any
    feature: list[str] | None
    values: str | None
    by: list[str] | None
    at: list[str] | None
    scale: str | None
    above: float | None
    weights: str | None
    of: str | None


def effects_of_file(
    model: Regressor, path: Path, dialect: Dialect, asked: Question
) -> pd.DataFrame:
    """Compute the table that was asked for."""
    check_choice("--show", asked.show, _TAKES)
    for option in Question._fields[3:]:
        if getattr(asked, option) is not None and option not in _TAKES[asked.show]:
            raise UqregError(f"--{option} does not go with --show {asked.show}.")
    by, weights = (
        own_spelling(model, asked.by or []),
        own_spelling(model, filter(None, [asked.weights])),
    )
    settings = [setting.partition("=") for setting in asked.at or []]
    if not all(equals for _, equals, _ in settings):
        raise UqregError("--at takes a feature and its values, as in dose=0,5,10.")
    at = dict(
        zip(
            own_spelling(model, [s[0].strip() for s in settings]),
            (s[2] for s in settings),
            strict=True,
        )
    )
    labels = (
        ()
        if asked.group_effects == "include"
        else FittedModel(model, pd.DataFrame(), True, "include").group_columns
    )
    scoring = asked.show == "importance"
    chunks = model_chunks(
        model, path, dialect, scoring=scoring, also=[*by, *weights], optional=[*at, *labels]
    )
    rows = pd.concat([chunk.values for chunk in chunks])
    if scoring:
        rows = rows.dropna(subset=model.response_.name)
    X = model_input(model, rows)
    fitted = FittedModel.on(model, X)
    options: dict[str, Any] = {"level": asked.level, "group_effects": asked.group_effects}
    if asked.show == "explain":
        shares = effects.explain(model, X, asked.of or "mean", **options)  # type: ignore[arg-type]
        return shares.reset_index(names="row", allow_duplicates=True)
    options["sample_weight"] = rows[weights[0]] if weights else None
    if scoring:
        return effects.importance(model, X, rows[model.response_.name], **options).reset_index()
    options |= {
        "by": by,
        "at": {k: _values(fitted, k, v) for k, v in at.items()},
        "above": asked.above,
    }
    if asked.show == "average":
        return effects.average(model, X, **options)
    options |= {"scale": asked.scale} if asked.scale else {}
    features = own_spelling(model, asked.feature or [])
    if asked.values is None:
        return overview(
            model, X, features or [n for n in fitted.ordinary_features if n not in at], **options
        )
    if len(features) != 1:
        raise UqregError("--values goes with exactly one --feature.")
    return effects.contrast(
        model, X, features[0], _values(fitted, features[0], asked.values), **options
    )


def _values(fitted: FittedModel, name: str, text: str) -> list[Any]:
    """Read a list separated by commas as a feature's levels, dates or numbers."""
    fitted.check_column(name)
    words, factor = next(csv.reader([text], skipinitialspace=True), []), fitted.factor(name)
    levels = {label(level).casefold(): level for level in fitted.levels(name) or ()}
    if isinstance(factor, Category):
        for word in words:
            check_choice(f"level of {name!r}:", word.strip().casefold(), levels)
    read = pd.Timestamp if isinstance(factor, Number) and factor.is_date else float
    try:
        return [
            levels[key] if (key := word.strip().casefold()) in levels else read(word)
            for word in words
        ]
    except ValueError:
        raise UqregError(f"Cannot read {text!r} as values of {name!r}.") from None
