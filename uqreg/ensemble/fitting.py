"""Fit an ensemble from start to end."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from uqreg.arrays import Array
from uqreg.design.training import Training
from uqreg.ensemble import calibration
from uqreg.ensemble.blend import Blend, HeldOut
from uqreg.ensemble.folds import Folds, Memory, deal_folds, distinct_rows, find_repeated, row_hashes
from uqreg.ensemble.gaps import EmptyStretches
from uqreg.ensemble.heads import FamilyHead, FamilyScales
from uqreg.ensemble.inputs import learn_inputs, training_columns
from uqreg.ensemble.posterior import FamilyEnsemble, NormalEnsemble
from uqreg.ensemble.recipes import plan_budget
from uqreg.ensemble.ridge import fit_ridge, linear
from uqreg.ensemble.stacking import Candidate, stack
from uqreg.ensemble.task import FamilyTask, NormalTask, Task
from uqreg.ensemble.tournament import Bout, Entry, Tournament
from uqreg.families import GAUSSIAN, Family
from uqreg.families.base import location_and_spread

_ASSESSED_ROWS = 10_000
_LEAST_ROWS_FOR_NETWORKS = 10
_LEAST_ROWS_FOR_MIXTURE = 400


class Fit(NamedTuple):
    """A fitted ensemble."""

    posterior: NormalEnsemble | FamilyEnsemble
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
    training = distinct_rows(training, least=2 if family == GAUSSIAN else 5)
    rows, count = training.rows, len(training.y)
    weights, rate = training.weights / training.weights.mean(), training.typical_response(family)
    old = previous.posterior if previous else None
    if old is None:
        inputs, x = learn_inputs(rows, weights, rate, rng)
    else:
        inputs, x = old.inputs, training_columns(old.inputs, rows, rate, rng)

    exposure, ridge = rows.known.get("exposure", np.ones(count)), None
    assessed = np.arange(0, count, -(-count // _ASSESSED_ROWS))
    line, candidates = np.zeros((3, len(assessed))), []
    task: Task
    if family == GAUSSIAN:
        center, unit = location_and_spread(rate, weights * exposure)
        if isinstance(old, NormalEnsemble):
            center, unit = old.center, old.unit
        # Rounded as the networks will see it, so that the target's units change nothing.
        y = ((rate - center) / unit).astype("f").astype(float)
        rounding = 0.0 if rows.known else _grid_step(y)
        targets = {"y": y, "precision": exposure / exposure.mean()}
        task = NormalTask(x, weights, targets, floor=max(0.45 * rounding, 0.003))
        ridge, left_out, variance = fit_ridge(x, y, weights * targets["precision"])
        line = np.array([left_out[assessed], variance[assessed], linear(x[assessed], ridge.coef)])
        candidates = [Candidate(np.column_stack([line[0], 0 * line[0]]), 0 * line[0], False)]
        start = ridge.penalty, float(np.sqrt(np.mean((y - left_out) ** 2)))
    else:
        task, start = _family_task(training, family, x, weights, old), None

    budget = plan_budget(options.effort, count, max(x.shape[1], 1))
    repeated = find_repeated(training.weights)
    tournament = Tournament(task, inputs, budget, assessed, repeated, rng, options.advance)

    def blend(entries: list[Entry]) -> tuple[Blend, HeldOut, list[Entry]]:
        shares = stack(task, [*map(tournament.candidate, entries), *candidates], assessed)
        for at, entry in enumerate(entries):  # a mixture head is judged later, by its density
            shares[at] = max(shares[at], 1e-6 * (entry.outputs.shape[2] > task.outputs))
        if entries and not shares[: len(entries)].any():  # networks still tell where noise is
            shares[0] = 1e-6
        shares = (shares / shares.sum())[: len(entries)]
        kept = [entry for entry, share in zip(entries, shares, strict=True) if share]
        result = Blend(
            tuple(e.committee for e in kept), shares[shares > 0], ridge, task.outputs - 1
        )
        folds = [entry.folds[assessed] for entry in kept]
        return result, result.held_out([entry.outputs for entry in kept], folds, line), kept

    hashes = row_hashes(training)
    if previous is not None:
        entries = tournament.play(_resumed(previous, hashes, tournament), 1.0)
    elif isinstance(task, NormalTask) and (count < _LEAST_ROWS_FOR_NETWORKS or not x.shape[1]):
        entries = []
    else:
        recipes = budget.recipes * budget.repeats
        entries = tournament.play([tournament.newcomer(recipe, start) for recipe in recipes], 0.5)
        first, held, kept = blend(entries)
        may_mix = options.family is None and not rows.known and budget.more_steps > 0
        bouts = _second_round(
            tournament, first, kept, may_mix and _wants_mixture(task, held, assessed)
        )
        longer = tournament.play(bouts, 0.5)
        replaced = [id(bout.folds) for bout in bouts]
        entries = [entry for entry in entries if id(entry.folds) not in replaced] + longer
    final, held, kept = blend(entries)

    def network_mean(x: Array) -> Array:
        return sum(
            (
                s * c.outputs(inputs, x)[..., 0].mean(axis=0)
                for s, c in zip(final.shares, final.committees, strict=True)
                if s > 0.05
            ),
            np.zeros(len(x)),
        )

    stretches = EmptyStretches.find(x, network_mean, rng)
    diagnostics: dict[str, Any] = {"method": "ensemble", "shares": _named_shares(final)}
    posterior: NormalEnsemble | FamilyEnsemble
    if isinstance(task, NormalTask):
        free = options.family is None
        normal = calibration.calibrate_normal(
            task, held, assessed, free_shape=free, rounding=rounding
        )
        mixture = calibration.calibrate_mixture(task, held, assessed, normal)
        scales = center, unit, float(exposure.mean())
        posterior = NormalEnsemble(inputs, final, stretches, *scales, normal, mixture)
        diagnostics |= {
            "epistemic_share": normal.share,
            "mixture_share": mixture.share if mixture else 0.0,
        }
    else:
        assert isinstance(task, FamilyTask)
        calibrated = calibration.calibrate_family(task, held, assessed)
        posterior = FamilyEnsemble(
            inputs, final, stretches, task.family_head, task.scales, calibrated
        )
    order = np.argsort(hashes)
    folds = np.array([entry.folds.fold[:, order] for entry in kept])
    return Fit(posterior, diagnostics, Memory(hashes[order], folds))


def _grid_step(y: Array) -> float:
    """Measure the usual distance from a value to its neighbours, if most values are tied."""
    values, counts = np.unique(y, return_counts=True)
    if len(values) < 2 or counts[counts > 1].sum() < 0.5 * len(y):
        return 0.0
    gaps = np.diff(values)
    nearest = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))
    return float(np.median(np.repeat(nearest, counts)))


def _family_task(
    training: Training, family: Family, x: Array, weights: Array, old: object
) -> FamilyTask:
    rate = training.typical_response(family)
    parameters = family.parameters(rate, training.weights)
    ranges = np.array([(p.start, p.lower, p.upper) for p in parameters.values()]).reshape(-1, 3)
    scales = FamilyScales(*family.scale(rate, training.weights), ranges)
    head = FamilyHead(family, tuple(parameters))
    if isinstance(old, FamilyEnsemble):
        head, scales = old.head, old.scales
    return FamilyTask(x, weights, {"y": training.y, **training.rows.known}, head, scales)


def _wants_mixture(task: Task, held: HeldOut, rows: Array) -> bool:
    """Tell whether noise matters here, and is too skewed or too flat for a bell's shape."""
    assert isinstance(task, NormalTask)
    residuals = task.targets["y"][rows] - held.mean
    if len(rows) < _LEAST_ROWS_FOR_MIXTURE or not task.floor < 0.4 * residuals.std() > 0.08:
        return False
    z = residuals * np.exp(-held.extras[:, 0])
    low, lower, middle, upper, high = np.quantile(z, [0.05, 0.25, 0.5, 0.75, 0.95])
    skew, flatness = (high + low - 2 * middle) / (high - low), (upper - lower) / (high - low)
    error = 1 / np.sqrt(len(rows))
    return bool(abs(skew) > 0.05 + 2 * error or flatness > 0.43 + error)


def _second_round(
    tournament: Tournament, blend: Blend, kept: list[Entry], mixture: bool
) -> list[Bout]:
    """Go on with the committees that carry the blend, while they gain from it."""
    budget, order = tournament.budget, np.argsort(-blend.shares)
    bouts = [
        Bout(kept[at].committee, kept[at].folds, budget.more_steps)
        for at in order[: 2 * budget.repeats]
        if kept[at].improving and budget.more_steps and blend.shares[at] >= 0.2 / budget.repeats
    ]
    if mixture:
        free = [kept[at] for at in order if kept[at].committee.base is None]
        start = free[0] if free else tournament.newcomer(budget.recipes[-1], None)
        mixed = Bout(tournament.with_mixture(start.committee), start.folds, budget.more_steps)
        bouts = [mixed, *(bout for bout in bouts if bout.folds is not start.folds)][
            : 2 * budget.repeats
        ]
    return bouts


def _resumed(previous: Fit, hashes: Array, tournament: Tournament) -> list[Bout]:
    """Keep each known row in the folds that it had, so that held-out rows stay unseen."""
    memory = previous.memory
    at = np.searchsorted(memory.hashes, hashes).clip(max=len(memory.hashes) - 1)
    known, bouts = memory.hashes[at] == hashes, []
    steps = int(tournament.budget.first_steps * min(0.15 + 3 * (1 - known.mean()), 2))
    for committee, before in zip(previous.posterior.blend.committees, memory.folds, strict=True):
        fold = np.where(known, before[:, at], deal_folds(len(hashes), tournament.rng))
        bouts.append(Bout(committee, Folds(fold, tournament.repeated), steps, speed=0.25))
    return bouts


def _named_shares(blend: Blend) -> dict[str, float]:
    shares = {"linear": round(blend.linear_share, 3)}
    for committee, share in zip(blend.committees, blend.shares, strict=True):
        shares[committee.recipe.name] = round(
            shares.get(committee.recipe.name, 0) + float(share), 3
        )
    return shares
