"""Train every recipe briefly, then spend the rest of the budget on those that earn it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from uqreg.arrays import Array
from uqreg.compiled import precision
from uqreg.ensemble import training
from uqreg.ensemble.blend import NOMINAL_SHARE, Blend, HeldOut
from uqreg.ensemble.committee import Committee
from uqreg.ensemble.folds import MEMBERS, PARTITIONS, Folds, deal_folds
from uqreg.ensemble.heads import COMPONENTS
from uqreg.ensemble.inputs import Inputs
from uqreg.ensemble.network import Weights, initial_weights
from uqreg.ensemble.recipes import Budget, Recipe
from uqreg.ensemble.ridge import fold_ridges, linear
from uqreg.ensemble.stacking import Candidate, stack
from uqreg.ensemble.task import FamilyTask, NormalTask
from uqreg.threads import in_threads

_SECOND_SPEED = 0.4  # of the learning rate, when training goes on
_JUDGED_ROWS = 3_000
_LEAST_ROWS = 10  # with fewer, the ridge stands alone
_LEAST_ROWS_FOR_MIXTURE = 400


class Entry(NamedTuple):
    """A committee, its folds, its outputs on the assessed rows, and if it was still gaining."""

    committee: Committee
    folds: Folds
    outputs: Array
    improving: bool


class Bout(NamedTuple):
    """One spell of training."""

    committee: Committee
    folds: Folds
    steps: int
    speed: float = 1.0


@dataclass(frozen=True)
class Tournament:
    """Trains committees on one task."""

    task: NormalTask | FamilyTask
    inputs: Inputs
    budget: Budget
    assessed: Array  # the rows on which committees are compared and calibrated
    repeated: Array
    rng: np.random.Generator
    advance: Callable[[float], None]

    def hold(self, *, may_mix: bool) -> list[Entry]:
        """Play both rounds."""
        task, budget = self.task, self.budget
        if isinstance(task, NormalTask) and (len(task.x) < _LEAST_ROWS or not task.x.shape[1]):
            return []
        newcomers = [self._newcomer(recipe) for recipe in budget.recipes * budget.repeats]
        entries = self._play(newcomers, 0.5 if budget.more_steps else 1.0)
        if not budget.more_steps:
            return entries

        blend, held, kept = self.blend(entries)
        ranked = sorted(zip(blend.shares, kept, strict=True), key=lambda pair: -pair[0])
        bouts = [
            Bout(entry.committee, entry.folds, budget.more_steps, _SECOND_SPEED)
            for share, entry in ranked
            if entry.improving and share >= 0.25 / budget.repeats
        ]
        if may_mix and isinstance(task, NormalTask) and _wants_mixture(task, held, self.assessed):
            start = next(e for e in [*(e for _, e in ranked), *entries] if e.committee.base is None)
            residuals = task.targets["y"][self.assessed] - held.mean
            mixed = Bout(_with_mixture(start.committee, residuals), start.folds, budget.more_steps)
            bouts = [mixed, *(bout for bout in bouts if bout.folds is not start.folds)]
        bouts = bouts[: 2 * budget.repeats]
        resting = [entry for entry in entries if all(entry.folds is not b.folds for b in bouts)]
        return resting + self._play(bouts, 0.5)

    def resume(self, blend: Blend, folds: Array, new_share: float) -> list[Entry]:
        """Train a little more. Known rows keep their `folds`, so held-out rows stay unseen."""
        steps = int(self.budget.first_steps * min(0.1 + 3 * new_share, 2))
        bouts = [
            Bout(committee, Folds(fold, self.repeated), steps, speed=0.2)
            for committee, fold in zip(blend.committees, folds, strict=True)
        ]
        return self._play(bouts, 1.0)

    def blend(self, entries: Sequence[Entry]) -> tuple[Blend, HeldOut, list[Entry]]:
        """Weigh the committees; return the blend, its held-out view and the entries in it."""
        task, rows = self.task, self.assessed
        candidates = [
            Candidate(*entry.folds[rows].as_new(entry.outputs[..., : task.outputs]))
            for entry in entries
        ]
        ridge, line = None, np.zeros((3, len(rows)))
        if isinstance(task, NormalTask):
            ridge, line = task.line.ridge, np.array(task.line[1:])[:, rows]
            candidates.append(
                Candidate(np.outer(line[0], [1, 0]), 0 * line[0], is_curved=bool(ridge.kernel))
            )
        shares = stack(task, candidates, rows)[: len(entries)]
        # A mixture head is judged later, by its density; and some network must say where noise is.
        needed = np.array([entry.outputs.shape[2] > task.outputs for entry in entries], dtype=bool)
        needed[:1] |= not shares.any()
        shares = np.maximum(shares, NOMINAL_SHARE * needed)
        kept = [entry for entry, share in zip(entries, shares, strict=True) if share]
        blend = Blend(tuple(e.committee for e in kept), shares[shares > 0], ridge, task.outputs - 1)
        held = blend.held_out([e.outputs for e in kept], [e.folds[rows] for e in kept], line)
        return blend, held, kept

    def _newcomer(self, recipe: Recipe) -> Bout:
        """Draw a committee and its folds."""
        task = self.task
        folds = Folds(deal_folds(len(task.x), self.assessed, self.rng), self.repeated)
        shape = MEMBERS, task.x.shape[1], task.outputs
        committee = Committee(recipe, initial_weights(recipe, self.budget, shape, self.rng))
        if recipe.on_ridge and isinstance(task, NormalTask):
            y, weights = task.targets["y"], task.weights * task.targets["precision"]
            base = fold_ridges(task.x, y, weights, folds.trains_on, task.line.ridge.penalty)
            error = float(np.sqrt(np.mean((y - task.line.left_out) ** 2)))
            committee = replace(committee, base=base, unit=max(error, 1e-9))
        return Bout(committee, folds, self.budget.first_steps)

    def _play(self, bouts: Sequence[Bout], share_of_work: float) -> list[Entry]:
        """Train committees side by side."""
        steps = PARTITIONS * sum(bout.steps for bout in bouts)
        per_block = share_of_work * training.BLOCK / max(steps, 1)

        def run(job: tuple[Bout, np.random.Generator], check: Callable[[], None]) -> Entry:
            with precision(double=isinstance(self.task, FamilyTask)):
                return self._train(*job, check, per_block)

        seeds = self.rng.integers(2**62, size=len(bouts))
        return in_threads(run, zip(bouts, map(np.random.default_rng, seeds), strict=True))

    def _train(
        self, bout: Bout, rng: np.random.Generator, check: Callable[[], None], per_block: float
    ) -> Entry:
        def tick() -> None:
            check()
            self.advance(per_block)

        task, (committee, folds, steps, speed) = self.task, bout
        x, targets = committee.network_inputs(self.inputs, task.x, check), dict(task.targets)
        if committee.base is not None:
            targets["y"] = (
                targets["y"] - linear(task.x, committee.base.astype("f")).T
            ) / committee.unit
        head, constants = task.head(mixture=committee.weights.biases[-1].shape[2] > task.outputs)
        if not isinstance(task, FamilyTask):
            targets = {name: values.astype("f") for name, values in targets.items()}
        lesson = training.Lesson(head, constants, x, targets, folds.trains_on * task.weights)

        def outputs_on(rows: Array, weights: Weights) -> Array:
            return committee.complete(training.evaluate(weights, x[rows]), task.x[rows])

        judged = self.assessed[:: -(-len(self.assessed) // _JUDGED_ROWS)]

        def judge(weights: Weights) -> float:
            return task.judge(outputs_on(judged, weights), folds[judged], judged)

        schedule = training.Schedule(steps, self.budget.batch, speed)
        weights, improving = training.train(
            committee.weights, committee.recipe, lesson, schedule, judge, rng, tick
        )
        outputs = outputs_on(self.assessed, weights)
        return Entry(replace(committee, weights=weights), folds, outputs, improving)


def _with_mixture(committee: Committee, residuals: Array) -> Committee:
    """Add outputs for a mixture whose components start at the mean plus quantiles of the noise.

    Components that start flat must follow the mean by trading shares, which is far noisier.
    """
    weights, zeros = committee.weights, np.zeros(COMPONENTS)
    offsets = np.quantile(residuals, (np.arange(COMPONENTS) + 0.5) / COMPONENTS)
    follows, start = np.r_[zeros, zeros + 1, zeros], np.r_[zeros, offsets, zeros - 1]
    matrix, bias = weights.matrices[-1], weights.biases[-1]
    matrix = np.concatenate([matrix, matrix[..., :1] * follows], axis=2, dtype="f")
    bias = np.concatenate([bias, bias[..., :1] * follows + start], axis=2, dtype="f")
    layers = (*weights.matrices[:-1], matrix), (*weights.biases[:-1], bias)
    return replace(committee, weights=Weights(*weights[:4], *layers))


def _wants_mixture(task: NormalTask, held: HeldOut, rows: Array) -> bool:
    """Tell whether noise matters here, and is too skewed or too flat for a bell's shape."""
    residuals = task.targets["y"][rows] - held.mean
    if len(rows) < _LEAST_ROWS_FOR_MIXTURE or residuals.std() < max(0.2, 2.5 * task.floor):
        return False
    z = residuals * np.exp(-held.extras[:, 0])
    low, lower, middle, upper, high = np.quantile(z, [0.05, 0.25, 0.5, 0.75, 0.95])
    skew, flatness = (high + low - 2 * middle) / (high - low), (upper - lower) / (high - low)
    error = 1 / np.sqrt(len(rows))
    return bool(abs(skew) > 0.05 + 2 * error or flatness > 0.43 + error)
