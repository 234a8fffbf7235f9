"""Fit an ensemble from start to end."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from uqreg.arrays import Array
from uqreg.design.training import Training
from uqreg.ensemble.blend import Blend
from uqreg.ensemble.calibration import calibrate_family, calibrate_mixture, calibrate_normal
from uqreg.ensemble.folds import Memory, distinct_rows, find_repeated, row_hashes
from uqreg.ensemble.inputs import Inputs, learn_inputs, training_columns
from uqreg.ensemble.posterior import FamilyEnsemble, NormalEnsemble
from uqreg.ensemble.recipes import plan_budget
from uqreg.ensemble.task import FamilyTask, NormalTask
from uqreg.ensemble.tournament import Tournament
from uqreg.ensemble.unfamiliar import EmptyStretches, Novelty
from uqreg.families import GAUSSIAN, Family

_ASSESSED_ROWS = 10_000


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
    family, rng = options.family or GAUSSIAN, options.rng
    training = distinct_rows(training, least=2 if family == GAUSSIAN else 4)
    count, typical = len(training.y), training.typical_response(family)
    old = previous.posterior if previous else None
    if old is None:
        inputs, x = learn_inputs(training.rows, training.weights, typical, rng)
    else:
        inputs, x = old.inputs, training_columns(old.inputs, training.rows, typical, rng)
    if family == GAUSSIAN:
        task: Any = NormalTask.of(training, x, old and (old.center, old.unit))
    else:
        task = FamilyTask.of(training, x, family, old and old.scales)

    budget = plan_budget(options.effort, count, max(x.shape[1], 1))
    assessed, hashes = np.arange(0, count, -(-count // _ASSESSED_ROWS)), row_hashes(training)
    repeated = find_repeated(training.weights)
    tournament = Tournament(task, inputs, budget, assessed, repeated, rng, options.advance)
    if previous is None:
        entries = tournament.hold(may_mix=options.family is None and not training.rows.known)
    else:
        entries = tournament.resume(previous.posterior.blend, previous.memory, hashes)
    blend, held, kept = tournament.blend(entries)

    parts = inputs, blend, *_unfamiliarity(inputs, blend, x, assessed, rng)
    diagnostics: dict[str, Any] = {"method": "ensemble", "shares": blend.named_shares()}
    posterior: NormalEnsemble | FamilyEnsemble
    if isinstance(task, NormalTask):
        normal = calibrate_normal(task, held, assessed, free_shape=options.family is None)
        mixture = calibrate_mixture(task, held, assessed, normal)
        scales = task.center, task.unit, float(np.mean(training.exposure))
        posterior = NormalEnsemble(*parts, *scales, normal, mixture)
        diagnostics["epistemic_share"] = normal.share
        diagnostics["mixture_share"] = mixture.share if mixture else 0.0
    else:
        calibration = calibrate_family(task, held, assessed)
        posterior = FamilyEnsemble(*parts, task.family_head, task.scales, calibration)
    order = np.argsort(hashes)
    folds = np.array([entry.folds.fold[:, order] for entry in kept], dtype=np.int8)
    return Fit(posterior, diagnostics, Memory(hashes[order], folds))


def _unfamiliarity(
    inputs: Inputs, blend: Blend, x: Array, assessed: Array, rng: np.random.Generator
) -> tuple[EmptyStretches, Novelty]:
    def curved_part(probes: Array) -> Array:
        """Predict without the linear fits, which carry their own uncertainty outwards."""
        total = np.zeros(len(probes))
        for share, committee in zip(blend.shares, blend.committees, strict=True):
            if share > 0.05:
                outputs = replace(committee, base=None).outputs(inputs, probes)
                total += share * committee.unit * outputs[..., 0].mean(axis=0)
        return total

    bounded = inputs.bounded(x[assessed])
    return EmptyStretches.find(x, curved_part, rng), Novelty.learn(bounded, rng)
