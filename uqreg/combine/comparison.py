"""Cross-validate several models against OLS."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.model_selection import GroupKFold, KFold, check_cv

from uqreg.combine.contest import BASELINE, Contest, Data, Unavailable
from uqreg.combine.point_model import with_uncertainty
from uqreg.combine.resampling import indexable
from uqreg.errors import UqregError
from uqreg.progress import progress
from uqreg.scoring.metrics import GAINS, SCORES, SPLIT, gains, summarise


def compare(
    models: Mapping[str, Any] | Sequence[Any],
    X: Any,
    y: Any = None,
    cv: Any = 5,
    *,
    test: Any = None,
    groups: Any = None,
    sample_weight: Any = None,
    random_state: int = 0,
    n_jobs: int | None = None,
    verbose: bool | None = None,
) -> pd.DataFrame:
    """Fit each model and OLS on the same rows, and score them on rows that none has seen.

    Parameters
    ----------
    models : dict of estimators by name, or a list of them
        Ours, pipelines, searches or any scikit-learn regressor. They are cloned, not changed.
    X : array or data frame of shape (n, features)
    y : array of shape (n,), optional if a formula names the response
    cv : int, scikit-learn splitter or list of (train, test) positions, default=5
        A number of folds shuffles the rows.
    test : tuple (X_test, y_test), optional
        Score on these rows in place of `cv`. A frame that holds the response does too.
    groups : array of shape (n,), optional
        Rows of one group share a fold.
    sample_weight : array of shape (n,), optional
    random_state : int, default=0
        Seeds the shuffle.
    n_jobs : int, optional
        Fits to run at once, through joblib.
    verbose : bool, optional
        By default, a long comparison shows progress in a terminal or notebook.

    Returns
    -------
    DataFrame of shape (models + 1, 13)
        A row for each model and one, ``ols``, for the baseline. The columns are those of
        `evaluate`, the mean ``epistemic_std`` and ``aleatoric_std``, the mean ``fit_seconds``
        and ``scored_as``. That is "unavailable", with NaN gains, if OLS cannot be scored.
    """
    if not isinstance(models, Mapping):
        listed = list(models) if isinstance(models, list | tuple) else [models]
        names = [type(model).__name__ for model in listed]
        models = {
            name if names.count(name) == 1 else f"{name}_{at + 1}": model
            for at, (name, model) in enumerate(zip(names, listed, strict=True))
        }
    contest = Contest.between(models, X, y)
    entrants = {BASELINE: contest.baseline} | {k: with_uncertainty(m) for k, m in models.items()}
    data = contest.read(X, y, sample_weight)
    if test is not None:
        splits = [(None, None)]
        held = contest.read(*(test if isinstance(test, tuple | list) else (test, None)))
    else:
        splits = _splits(cv, data, indexable(groups), random_state)

    def job(name: str, train: Any, rows: Any) -> Any:
        parts = (data, held) if train is None else (data.take(train), data.take(rows))
        return delayed(_play)(contest, name, entrants[name], *parts)

    results: dict[str, list[Any]] = {name: [] for name in entrants}
    jobs = [(name, *split) for name in entrants for split in splits]
    with progress("Comparing", len(jobs), verbose) as advance:
        outcomes = Parallel(n_jobs, return_as="generator")(job(*each) for each in jobs)
        for (name, *_), outcome in zip(jobs, outcomes, strict=True):
            results[name].append(outcome)
            advance(1)
    return _tabulate(results, contest, [rows for _, rows in splits])


def _splits(cv: Any, data: Data, groups: Any, seed: int) -> list[Any]:
    count = len(data.observed.y) if groups is None else len(pd.unique(np.ravel(groups)))
    if isinstance(cv, int | np.integer):
        if not 2 <= cv <= count:
            unit = "rows" if groups is None else "groups"
            raise UqregError(f"cv must be from 2 to the number of {unit}, {count}; got {cv}.")
        cv = (KFold if groups is None else GroupKFold)(cv, shuffle=True, random_state=seed)
    positions = np.arange(len(data.observed.y))
    splits = check_cv(cv).split(positions, data.observed.y, groups)
    return [(positions[train], positions[test]) for train, test in splits]


def _play(contest: Contest, name: str, model: Any, train: Data, test: Data) -> Any:
    try:
        return contest.play(name, model, train, test)
    except Unavailable:
        return None
    except UqregError as error:
        raise UqregError(f"Model {name!r}: {error}") from error


def _tabulate(results: dict[str, list[Any]], contest: Contest, tested: list[Any]) -> pd.DataFrame:
    scored = {
        name: pd.concat([rows for rows, _ in outcomes])
        for name, outcomes in results.items()
        if all(outcome is not None for outcome in outcomes)
    }
    # A row that is tested several times is still one observation.
    positions = None if tested[0] is None else np.concatenate(tested)
    repeats = 1.0 if positions is None else len(positions) / len(np.unique(positions))
    table: dict[str, dict[str, Any]] = {BASELINE: {"scored_as": "unavailable"}}
    for name, rows in scored.items():
        table[name] = {**summarise(rows), "scored_as": contest.rule.name}
        table[name]["fit_seconds"] = np.mean([seconds for _, seconds in results[name]])
        if BASELINE in scored:
            table[name] |= gains(rows, scored[BASELINE])
            table[name]["log_lik_gain_se"] *= np.sqrt(repeats)
    columns = [*SCORES, *GAINS, *SPLIT, "fit_seconds", "scored_as"]
    return pd.DataFrame(table.values(), pd.Index(list(table), name="model")).reindex(columns=columns)
