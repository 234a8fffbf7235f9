"""Train every recipe briefly, then spend the rest of the budget on those that earn it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from uqreg.arrays import Array
from uqreg.compiled import in_threads, precision
from uqreg.ensemble import training
from uqreg.ensemble.committee import Committee
from uqreg.ensemble.folds import MEMBERS, PARTITIONS, Folds, deal_folds
from uqreg.ensemble.heads import COMPONENTS
from uqreg.ensemble.inputs import Inputs
from uqreg.ensemble.network import Weights, initial_weights
from uqreg.ensemble.recipes import Budget, Recipe
from uqreg.ensemble.ridge import fold_ridges, linear
from uqreg.ensemble.stacking import Candidate
from uqreg.ensemble.task import FamilyTask, Task

_JUDGED_ROWS = 3_000


class Entry(NamedTuple):
    """A committee, its folds, its outputs on the assessed rows, and whether it was still gaining."""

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

    task: Task
    inputs: Inputs
    budget: Budget
    assessed: Array  # the rows on which committees are compared and calibrated
    repeated: Array
    rng: np.random.Generator
    advance: Callable[[float], None]

    def newcomer(self, recipe: Recipe, ridge: tuple[float, float] | None) -> Bout:
        """Draw a committee and its folds. `ridge` is the linear fit's penalty and error."""
        task, folds = self.task, Folds(deal_folds(len(self.repeated), self.rng), self.repeated)
        shape = MEMBERS, task.x.shape[1], task.outputs
        committee = Committee(recipe, initial_weights(recipe, self.budget, shape, self.rng))
        if recipe.on_ridge and ridge is not None:
            weights = task.weights * task.targets["precision"]
            base = fold_ridges(task.x, task.targets["y"], weights, folds.trains_on, ridge[0])
            committee = replace(committee, base=base, unit=max(ridge[1], 1e-9))
        return Bout(committee, folds, self.budget.first_steps)

    def with_mixture(self, committee: Committee) -> Committee:
        """Add outputs for a mixture whose components start spread over the target."""
        weights, y = committee.weights, self.task.targets["y"]
        centers = np.quantile(y, (np.arange(COMPONENTS) + 0.5) / COMPONENTS)
        start = np.tile(np.r_[np.zeros(COMPONENTS), centers, -np.ones(COMPONENTS)], (MEMBERS, 1, 1))
        matrix = np.pad(weights.matrices[-1], ((0, 0), (0, 0), (0, 3 * COMPONENTS)))
        bias = np.concatenate([weights.biases[-1], start], axis=2, dtype="f")
        layers = (*weights.matrices[:-1], matrix), (*weights.biases[:-1], bias)
        return replace(committee, weights=Weights(*weights[:4], *layers))

    def play(self, bouts: Sequence[Bout], share_of_work: float) -> list[Entry]:
        """Train committees side by side."""
        steps = PARTITIONS * sum(bout.steps for bout in bouts)
        per_block = share_of_work * training.BLOCK / max(steps, 1)

        def run(job: tuple[Bout, np.random.Generator], check: Callable[[], None]) -> Entry:
            with precision(double=isinstance(self.task, FamilyTask)):
                return self._train(*job, lambda: check() or self.advance(per_block))

        seeds = self.rng.integers(2**62, size=len(bouts))
        return in_threads(run, zip(bouts, map(np.random.default_rng, seeds), strict=True))

    def candidate(self, entry: Entry) -> Candidate:
        """Describe a committee for stacking."""
        outputs, removed = entry.folds[self.assessed].as_new(
            entry.outputs[..., : self.task.outputs]
        )
        return Candidate(outputs, removed)

    def _train(self, bout: Bout, rng: np.random.Generator, tick: Callable[[], None]) -> Entry:
        task, (committee, folds, steps, speed) = self.task, bout
        x, targets = committee.network_inputs(self.inputs, task.x), dict(task.targets)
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
