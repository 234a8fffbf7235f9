"""Fit an ensemble from start to end."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from uqreg.arrays import Array
from uqreg.design.training import Training
from uqreg.ensemble.calibration import calibrate_family, calibrate_mixture, calibrate_normal
from uqreg.ensemble.folds import (
    NEVER_HELD,
    Memory,
    assessed_rows,
    distinct_rows,
    find_repeated,
    row_hashes,
)
from uqreg.ensemble.inputs import learn_inputs, training_columns
from uqreg.ensemble.posterior import FamilyEnsemble, NormalEnsemble
from uqreg.ensemble.recipes import plan_budget
from uqreg.ensemble.task import FamilyTask, NormalTask
from uqreg.ensemble.tournament import Tournament
from uqreg.ensemble.unfamiliar import EmptyStretches, Novelty
from uqreg.families import GAUSSIAN, Family


class Fit(NamedTuple):
    """A fitted ensemble."""

    posterior: Any
    diagnostics: dict[str, Any]
    memory: Memory


class Options(NamedTuple):
    """What the user chose. Without a family, held-out rows choose the shape of the noise."""

    family: Family | None
    effort: str
    rng: np.random.Generator
    advance: Callable[[float], None]


def fit_ensemble(training: Training, options: Options, previous: Fit | None = None) -> Fit:
    """Train, blend and calibrate; or go on from a `previous` fit with the same design."""
    old, rng = previous and previous.posterior, options.rng
    tournament, hashes = _prepare(training, options, old)
    entries = None
    if previous is not None:
        folds, new_share = previous.memory.recall(hashes, rng)
        held_out = np.flatnonzero(folds[0, 0] != NEVER_HELD)
        if 4 * len(held_out) > len(tournament.assessed):  # not so, if most old rows have gone
            tournament = replace(tournament, assessed=held_out)
            entries = tournament.resume(previous.posterior.blend, folds, new_share)
    may_mix = options.family is None and not training.rows.known
    entries = entries or tournament.hold(may_mix=may_mix)
    task, inputs, assessed = tournament.task, tournament.inputs, tournament.assessed

    blend, held, kept = tournament.blend(entries)
    if isinstance(task, NormalTask) and entries and len(assessed) == len(task.x):
        # The kernel comes last, as it needs the networks to say which rows are noisy.
        plain = calibrate_normal(task, held, assessed, free_shape=False)
        noise = plain.relative_noise(held.extras[:, 0])
        task = task.with_kernel(noise, old.blend.ridge.kernel if old else None)
        blend, held, kept = replace(tournament, task=task).blend(entries)

    stretches = EmptyStretches.find(task.x, partial(blend.curved_part().mean, inputs), rng)
    parts = inputs, blend, stretches, Novelty.learn(inputs.bounded(task.x[assessed]), rng)
    diagnostics: dict[str, Any] = {"method": "ensemble", "shares": blend.named_shares()}
    posterior: NormalEnsemble | FamilyEnsemble
    if isinstance(task, FamilyTask):
        calibration = calibrate_family(task, held, assessed)
        posterior = FamilyEnsemble(*parts, task.family_head, task.scales, calibration)
    else:
        normal = calibrate_normal(task, held, assessed, free_shape=options.family is None)
        mixture = calibrate_mixture(task, held, assessed, normal)
        scales = task.center, task.unit, task.mean_exposure
        posterior = NormalEnsemble(*parts, *scales, normal, mixture)
        diagnostics["epistemic_share"] = normal.share
        diagnostics["mixture_share"] = mixture.share if mixture else 0.0
    return Fit(posterior, diagnostics, Memory.of(hashes, [entry.folds for entry in kept]))


def _prepare(training: Training, options: Options, old: Any) -> tuple[Tournament, Array]:
    """Set up the distinct rows, scaled as an `old` posterior has them; also hash them."""
    family, rng = options.family or GAUSSIAN, options.rng
    training = distinct_rows(training, least=2 if family == GAUSSIAN else 4)
    count, typical = len(training.y), training.typical_response(family)
    if old is None:
        inputs, x = learn_inputs(training.rows, training.weights, typical, rng)
    else:
        inputs, x = old.inputs, training_columns(old.inputs, training.rows, typical, rng)
    task: NormalTask | FamilyTask
    if family == GAUSSIAN:
        task = NormalTask.of(training, x, old and (old.center, old.unit))
    else:
        task = FamilyTask.of(training, x, family, old and old.scales)
    budget = plan_budget(options.effort, count, max(x.shape[1], 1))
    rows = assessed_rows(count), find_repeated(training.weights)
    return Tournament(task, inputs, budget, *rows, rng, options.advance), row_hashes(training)
