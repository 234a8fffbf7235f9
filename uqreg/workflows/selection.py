"""Score the candidates fold by fold, and fit the best."""

import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import replace
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from uqreg.combine.comparison import CrossValidation, Scored
from uqreg.combine.setup import BASELINE, ComparisonSetup, Unavailable
from uqreg.design.response import Response
from uqreg.design.table import read_table
from uqreg.ensemble.estimator import DeepEnsemble
from uqreg.errors import UqregError, UqregWarning
from uqreg.estimator import Regressor
from uqreg.report.tables import score_table, to_text
from uqreg.workflows.candidates import SLOW, choose_candidates
from uqreg.workflows.scoring import coverage_verdict
from uqreg.workflows.training_file import TrainingFile

_MOST_ROWS_FOR_FOLDS = 5_000
_MOST_ROWS_TRIED = 50_000
_ENOUGH_ROWS = 500  # held out, for a coverage of 90% to be known within 3 points
_NOT_WORTH_IT = 0.01  # nats per row, for which a simpler model is kept
_CLEARLY = 2.5  # standard errors behind the leader, at which a candidate is dropped
_LEAST_FIT_SECONDS = 2.0  # for the final fit, even if another model's compilation overran


class OutOfTime(Exception):
    """The time limit has ended a fit."""


class ModelRequest(NamedTuple):
    """What the user asked for."""

    model: str | None
    options: Mapping[str, Any]
    folds: int | None
    seed: int


class Deadline(NamedTuple):
    """When the work must end, by `time.monotonic`, and what raises `OutOfTime` at a given time."""

    end: float = np.inf
    enforce: Callable[[float], AbstractContextManager[None]] = lambda _: nullcontext()


@dataclass
class Selection:
    """The candidates that are still in the running, and how they have done on held-out rows."""

    file: TrainingFile
    models: dict[str, Regressor]
    say: Callable[[str], None]
    deadline: Deadline
    plan: CrossValidation | None = None
    notes: list[str] = field(default_factory=list)
    results: dict[str, list[Scored]] = field(default_factory=dict)
    latest_fits: dict[str, Regressor] = field(default_factory=dict)

    def note(self, sentence: str) -> None:
        """Say something that the report should say too."""
        self.notes.append(sentence)
        self.say(sentence)

    def table(self, against: str = BASELINE) -> pd.DataFrame:
        """Tabulate the folds that every remaining model has finished."""
        assert self.plan is not None
        return self.plan.table(self._finished(), against)

    def rows(self, name: str) -> pd.DataFrame:
        """Return a model's scored rows behind `table`."""
        return pd.concat([fold.rows for fold in self._finished()[name]])

    def _finished(self) -> dict[str, list[Scored]]:
        count = min(map(len, self.results.values()), default=0)
        return {name: each[:count] for name, each in self.results.items()}

    def _leave_out(self, name: str, reason: str) -> None:
        self.models.pop(name, None)
        self.results.pop(name, None)
        self.note(reason)

    def cross_validate(self, *, dropping: bool, stopping: bool) -> None:
        """Go through the folds, `dropping` clear losers and `stopping` once one is left."""
        assert self.plan is not None
        count = len(self.plan.splits)
        for fold in range(count):
            try:
                self._score_fold(fold, dropping=dropping)
            except OutOfTime:
                return self.note(f"The time limit ended the comparison in fold {fold + 1}.")
            if fold + 1 == count:
                return None
            so_far = self.table()[["log_lik", "log_lik_gain", "coverage_90", "scored_as"]]
            for line in to_text([score_table(f"After fold {fold + 1}", so_far)]).splitlines():
                self.say(line)
            for name, behind in self._losers().items() if dropping else ():
                self._leave_out(name, f"Dropped {name} after fold {fold + 1}: {behind}.")
            tested = sum(len(rows) for _, rows in self.plan.splits[: fold + 1])
            if stopping and len(self.models) == 1 and tested >= _ENOUGH_ROWS:
                return self.note(f"Stopped after {tested:,} held-out rows, with one model left.")
        return None

    def _score_fold(self, fold: int, *, dropping: bool) -> None:
        assert self.plan is not None
        setup, (train, test) = self.plan.setup, self.plan.rows(fold)
        for name, model in {BASELINE: setup.baseline, **self.models}.items():
            if fold and name not in self.results:
                continue
            if dropping and not fold and name in SLOW and SLOW[name] in self._losers():
                self._leave_out(name, f"Skipped {name}: it is slow, and like {SLOW[name]}.")
                continue
            if name != BASELINE:
                self.say(f"Fold {fold + 1} of {len(self.plan.splits)}: fitting {name}")
            end = np.inf if name == BASELINE and not fold else self.deadline.end - self._reserve()
            try:
                with _quiet(), self.deadline.enforce(end):
                    fitted, *scored = setup.fit_and_score(name, model, train, test)
            except UqregError as error:
                if len(self.models) == 1 and not isinstance(error, Unavailable):
                    raise
                self._leave_out(name, f"Skipped {name}: {error}")
            else:
                self.results.setdefault(name, []).append(Scored(*scored))
                self.latest_fits[name] = fitted

    def _scores(self) -> pd.Series:
        """Average each candidate's log-likelihood, the simplest first."""
        finished = self._finished()
        means = {
            name: self.rows(name)["log_lik"].mean() for name in self.models if name in finished
        }
        return pd.Series(means, dtype=float).fillna(-np.inf)

    def _reserve(self) -> float:
        """Estimate the seconds that fitting the leader on all rows will take."""
        if not len(scores := self._scores()):
            return 0.0
        assert self.plan is not None
        folds = self.results[str(scores.idxmax())]
        rows = len(self.plan.splits[len(folds) - 1].train)
        return 1.2 * folds[-1].seconds * len(self.file.frame) / rows

    def _losers(self) -> dict[str, str]:
        if len(scores := self._scores()) < 2:
            return {}
        leader = str(scores.idxmax())
        table = self.table(leader).loc[scores.index]
        gain, error = table["log_lik_gain"], table["log_lik_gain_se"]
        return {
            str(name): f"{-gain[name]:.3f} ± {error[name]:.3f} nats behind {leader}"
            for name in table.index[gain + _CLEARLY * error < -_NOT_WORTH_IT]
            # One period says little of the next, and only the ensemble allows for drift.
            if not ("time" in self.file.dependence and isinstance(self.models[name], DeepEnsemble))
        }

    def choice(self) -> tuple[str, str]:
        """Name the simplest candidate that is as good as any, and give the reason."""
        if self.plan is None:
            return next(iter(self.models)), ""
        if not len(scores := self._scores()):
            if BASELINE not in self.results:
                raise UqregError("No model was fitted within the time limit; allow more time.")
            return BASELINE, "Chose OLS: no other model was fitted within the time limit."
        name = str(next(k for k, score in scores.items() if score >= scores.max() - _NOT_WORTH_IT))
        why = "it has the highest held-out log-likelihood"
        if name != scores.idxmax():
            why = f"it is the simplest within {_NOT_WORTH_IT} nats of the best held-out score"
        sentences = [f"Chose {name}: {why}.", _against_ols(self.table().loc[name])]
        sentences.append(coverage_verdict("On held-out rows", self.rows(name)))
        return name, " ".join(sentences).strip()

    def fit(self, name: str) -> tuple[Regressor, bool]:
        """Fit a candidate for the model file; also tell whether there was time for all rows."""
        frame, target, formats, dependence = self.file
        X, y = frame.drop(columns=target), frame[target]
        model = self.models.get(name) or self.latest_fits[name]
        setup = ComparisonSetup.between({"model": model}, X, y, dependence)
        data = setup.read(X, y)
        try:
            with _quiet():
                baseline = setup.fit(setup.baseline, data)
        except UqregError:  # too many columns for it; scores will mark it as unavailable
            baseline = None
        try:
            end = max(self.deadline.end, time.monotonic() + _LEAST_FIT_SECONDS)
            with self.deadline.enforce(np.inf if name == BASELINE else end):
                fitted, complete = setup.fit(model, data), True
        except OutOfTime:
            if name not in self.latest_fits:
                raise UqregError("The fit did not finish within the time limit.") from None
            fitted, complete = self.latest_fits[name], False
        fitted.response_ = replace(setup.response, name=target, steps=fitted.response_.steps)
        fitted.formats_ = formats
        fitted.baseline_ = baseline if baseline and baseline.has_distribution() else None
        return fitted, complete


@contextmanager
def _quiet() -> Iterator[None]:
    with warnings.catch_warnings():  # the final fit repeats whatever concerns the chosen model
        warnings.simplefilter("ignore", UqregWarning)
        yield


def _against_ols(row: pd.Series) -> str:
    gain, error, ratio = row[["log_lik_gain", "log_lik_gain_se", "rmse_ratio"]]
    if pd.isna(gain):
        return "OLS cannot be scored on these rows."
    verdict = (
        "about as good as"
        if abs(gain) <= max(2 * error, _NOT_WORTH_IT)
        else ("worse", "better")[int(gain > 0)] + " than"
    )
    rmse = f", with {ratio:.2f} times its RMSE" if pd.notna(ratio) else ""
    return f"It is {verdict} OLS: {gain:+.3f} ± {error:.3f} nats per row{rmse}."


def try_models(
    file: TrainingFile,
    request: ModelRequest,
    say: Callable[[str], None],
    deadline: Deadline,
    *,
    dropping: bool,
) -> Selection:
    """Score every suitable model. With zero folds and one candidate, skip the scoring."""
    frame, target, _, dependence = file
    table = read_table(frame)
    two_words = table.kind(target) == "label" and frame[target].nunique() == 2
    y = Response(target).with_grades(table, target, binary=two_words).read(table, target)
    description, models = choose_candidates(
        y, request.model, request.options, request.seed, dependence.get("groups")
    )
    selection = Selection(file, models, say, deadline)
    if request.folds == 0:
        if len(models) > 1:
            raise UqregError("--cv 0 leaves no way to choose: name a --model, and its --family.")
        return selection

    most = frame[dependence["groups"]].nunique() if "groups" in dependence else len(frame)
    cv: float = request.folds or max(2, min(5, most))
    if request.folds is None and len(frame) > _MOST_ROWS_FOR_FOLDS:
        cv = 3 if "time" in dependence else 0.2  # one period says little of the next
        frame = frame.sample(min(len(frame), _MOST_ROWS_TRIED), random_state=request.seed)
    X = frame.drop(columns=target)
    selection.plan = CrossValidation.of(
        models, X, frame[target], cv, None, request.seed, **dependence
    )
    splits = selection.plan.splits
    method = (
        f"{len(splits)}-fold cross-validation"
        if splits[1:]
        else f"{len(splits[0].test):,} held-out rows"
    )
    words = {"groups": "new groups of", "time": "later values of"}
    method += "".join(f", on {words[option]} {name!r}" for option, name in dependence.items())
    selection.note(
        f"{target} is {description}, on {len(file.frame):,} rows. "
        f"Tried against OLS, by {method}: {', '.join(models)}."
    )
    stopping = dropping and request.folds is None and not dependence
    selection.cross_validate(dropping=dropping, stopping=stopping)
    return selection
