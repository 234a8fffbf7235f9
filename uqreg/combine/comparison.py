"""Cross-validate several models against OLS."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.model_selection import GroupKFold, KFold, check_cv

from uqreg.combine.contest import BASELINE, Contest, Data, Unavailable
from uqreg.combine.point_model import with_uncertainty
from uqreg.combine.resampling import indexable
from uqreg.errors import UqregError
from uqreg.progress import progress
from uqreg.scoring.metrics import tabulate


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
    options = {"test": test, "groups": groups, "sample_weight": sample_weight}
    return run_trial(
        models, X, y, cv, seed=random_state, n_jobs=n_jobs, verbose=verbose, **options
    ).table


class Trial(NamedTuple):
    """The table of a comparison, each model's scored rows, and why any model has none."""

    table: pd.DataFrame
    rows: dict[str, pd.DataFrame]
    failures: dict[str, str]


def run_trial(
    models: Mapping[str, Any],
    X: Any,
    y: Any,
    cv: Any,
    *,
    test: Any = None,
    groups: Any = None,
    sample_weight: Any = None,
    seed: int = 0,
    n_jobs: int | None = None,
    verbose: bool | None = None,
    forgiving: bool = False,
) -> Trial:
    """Carry out `compare`. If `forgiving`, a model that refuses the data is left out."""
    contest = Contest.between(models, X, y)
    entrants = {BASELINE: contest.baseline} | {k: with_uncertainty(m) for k, m in models.items()}
    data, repeats = contest.read(X, y, sample_weight), 1.0
    if test is not None:
        held = contest.read(*(test if isinstance(test, tuple | list) else (test, None)))
        splits: list[Any] = [(None, None)]
    else:
        splits = _splits(cv, data, indexable(groups), seed)
        tested = np.concatenate([rows for _, rows in splits])
        repeats = len(tested) / len(np.unique(tested))

    def job(name: str, train: Any, rows: Any) -> Any:
        parts = (data, held) if train is None else (data.take(train), data.take(rows))
        return delayed(_play)(contest, name, entrants[name], *parts, forgiving)

    results: dict[str, list[Any]] = {name: [] for name in entrants}
    jobs, failures = [(name, *split) for name in entrants for split in splits], dict[str, str]()
    with progress("Comparing", len(jobs), verbose) as advance:
        outcomes = Parallel(n_jobs, return_as="generator")(job(*each) for each in jobs)
        for (name, *_), outcome in zip(jobs, outcomes, strict=True):
            results[name].append(outcome)
            failures |= {name: outcome} if isinstance(outcome, str) else {}
            advance(1)

    done = {
        name: list(zip(*each, strict=True))
        for name, each in results.items()
        if name not in failures
    }
    scored = {name: pd.concat(rows) for name, (rows, _) in done.items()}
    table = tabulate(scored, BASELINE, contest.rule)
    table["log_lik_gain_se"] *= np.sqrt(repeats)  # a row tested twice is still one observation
    seconds = pd.Series({name: np.mean(times) for name, (_, times) in done.items()}, dtype=float)
    table.insert(len(table.columns) - 1, "fit_seconds", seconds)
    return Trial(table, scored, failures)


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


def _play(contest: Contest, name: str, model: Any, train: Data, test: Data, forgiving: bool) -> Any:
    try:
        return contest.play(name, model, train, test)
    except UqregError as error:
        if forgiving or isinstance(error, Unavailable):
            return str(error)
        raise UqregError(f"Model {name!r}: {error}") from error
