"""Train a committee's members together, in one compiled block of steps, called repeatedly."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from uqreg.arrays import AnyArray, Array, slices
from uqreg.compiled import precision
from uqreg.ensemble import optimiser
from uqreg.ensemble.folds import FOLDS, MEMBERS
from uqreg.ensemble.heads import FamilyHead, Head, Targets
from uqreg.ensemble.network import DEPTH, Weights, forward
from uqreg.ensemble.recipes import Recipe
from uqreg.threads import in_threads

BLOCK = 20  # steps in one compiled call
_OBSERVE_EVERY = 2
_RATE = 0.02
_CHECKPOINTS = 8
_PATIENCE = 3
_ROWS_AT_ONCE = 256


class Lesson(NamedTuple):
    """What one committee learns from."""

    head: Head
    constants: Any  # the head's
    x: Array  # (n, d)
    targets: Targets  # (n,) each, or (m, n) where members differ
    weights: Array  # (m, n) zero on the rows that a member holds out


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def _block(head: Head, state: optimiser.State, axes: Any, batches: Any, constants: Any) -> Any:
    head_constants, sparsity, decay = constants

    def loss(weights: Weights, x: AnyArray, targets: Targets, masks: AnyArray) -> AnyArray:
        in_use = sum(jnp.log(0.01 + gates**2).sum() for gates in (weights.scale, weights.gate))
        return (
            head.loss(forward(weights, x, masks), targets, head_constants).sum() + sparsity * in_use
        )

    def step(carry: Any, batch: Any) -> Any:
        rate, *data = batch
        gradient = jax.tree.map(jnp.nan_to_num, jax.grad(loss)(carry[0].weights, *data))
        return optimiser.update(carry[0], gradient, rate, decay), None

    def steps(state: optimiser.State, batches: Any) -> Any:
        return optimiser.observe(
            *jax.lax.scan(step, (state, state.mean.matrices), batches)[0]
        ), None

    grouped = jax.tree.map(lambda a: a.reshape(-1, _OBSERVE_EVERY, *a.shape[1:]), batches)
    state, _ = jax.lax.scan(steps, optimiser.change_axes(state, axes), grouped)
    return state, optimiser.power_step(state)


_forward = jax.jit(forward)


def evaluate(weights: Weights, x: Array) -> Array:
    """Run every member on every row, in runs of one size; the result is ``(m, n, outputs)``."""
    weights, runs = jax.device_put(weights), []
    for start in range(0, len(x), _ROWS_AT_ONCE):
        rows = np.arange(start, start + _ROWS_AT_ONCE).clip(max=len(x) - 1)
        runs.append(np.asarray(_forward(weights, x[None, rows])))
    return np.concatenate(runs, axis=1)[:, : len(x)]


class Schedule(NamedTuple):
    """The length of training, the rows in a step, and the learning rate relative to the usual."""

    steps: int
    batch: int
    speed: float


def train(
    weights: Weights,
    recipe: Recipe,
    lesson: Lesson,
    schedule: Schedule,
    judge: Callable[[Weights], float] | None,
    rng: np.random.Generator,
    tick: Callable[[], None],
) -> tuple[Weights, bool]:
    """Return the weights that `judge` scores lowest, and whether they came late in training.

    With no judge, the last weights are returned.
    """
    blocks = max(round(schedule.steps / BLOCK), 1)
    position = np.arange(blocks * BLOCK)
    ramp = np.minimum(1 - position / len(position), (position + 1) / BLOCK)
    rates = (schedule.speed * _RATE * ramp).astype("f").reshape(blocks, BLOCK)
    stages = np.array_split(rates, min(_CHECKPOINTS, blocks))

    # Products this small do not gain from a second core, so each partition gets a thread.
    teams = []
    for members in slices(MEMBERS, FOLDS):
        own = lesson._replace(
            targets={k: v[members] if v.ndim > 1 else v for k, v in lesson.targets.items()},
            weights=lesson.weights[members],
        )
        start = jax.tree.map(itemgetter(members), weights)
        teams.append(_Team(start, recipe, own, schedule.batch, rng.spawn(1)[0]))

    best, best_score, best_stage = weights, judge(weights) if judge else 0.0, 0
    worse, previous = 0, np.inf
    for stage, stage_rates in enumerate(stages, 1):
        parts = in_threads(partial(_Team.advance, rates=stage_rates, tick=tick), teams)
        current = jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)
        score = judge(current) if judge else -stage
        if score < best_score:
            best, best_score, best_stage = current, score, stage
        # A falling rate can still mend a plateau, but not a steady rise.
        worse, previous = worse + 1 if score > max(previous, best_score) else 0, score
        if worse == _PATIENCE:
            break
    return best, best_stage > 0.8 * len(stages)


class _Team:
    """The members that train in one thread."""

    def __init__(
        self, weights: Weights, recipe: Recipe, lesson: Lesson, batch: int, rng: np.random.Generator
    ) -> None:
        self._head, self._blocks = lesson.head, 0
        self._state = jax.device_put(optimiser.initial_state(weights))
        self._axes = jax.tree.map(np.array, self._state.axes)
        self._batches = _batches(lesson, batch, weights.matrices[-1].shape[1], recipe.dropout, rng)
        sparsity = np.float32(recipe.sparsity / len(lesson.x))
        self._constants = lesson.constants, sparsity, np.float32(recipe.decay)

    def advance(self, check: Callable[[], None], rates: Array, tick: Callable[[], None]) -> Weights:
        """Take one block of steps for each row of `rates`."""
        with precision(double=isinstance(self._head, FamilyHead)):
            for rate in rates:
                check()
                tick()
                batches = rate, *next(self._batches)
                self._state, moved = _block(
                    self._head, self._state, self._axes, batches, self._constants
                )
                jax.block_until_ready(moved)  # or batches pile up, waiting for their turn
                self._blocks += 1
                if self._blocks <= 4 or self._blocks % (2 if self._blocks < 20 else 4) == 0:
                    self._axes = optimiser.orthonormalise(moved)  # they soon settle
            return jax.tree.map(np.array, self._state.weights)


def _batches(
    lesson: Lesson, batch: int, width: int, dropout: float, rng: np.random.Generator
) -> Iterator[tuple[Array, Targets, Array | None]]:
    """Yield blocks of batches, gathered here so that compiled code never sees the table's size."""
    members, needed = len(lesson.weights), BLOCK * batch
    edges = np.cumsum(lesson.weights, axis=1)
    queue = np.zeros((members, 0), dtype=np.intp)
    while True:
        if queue.shape[1] < needed:  # whole epochs, each row as often as its weight says
            length = max(4 * needed, edges.shape[1])
            levels = (np.arange(length) + rng.random()) / length
            queue = np.stack([np.searchsorted(each, levels * each[-1]) for each in edges])
            queue = _shuffled_by_epoch(queue, edges.shape[1], rng)
        rows, queue = (
            queue[:, :needed].reshape(members, BLOCK, batch).swapaxes(0, 1),
            queue[:, needed:],
        )
        member = np.arange(members)[:, None]
        targets = {
            k: v[rows] if v.ndim == 1 else v[member, rows] for k, v in lesson.targets.items()
        }
        masks = None
        if dropout:
            kept = rng.random((BLOCK, DEPTH, 1, batch, width), "f") >= dropout
            masks = kept / np.float32(1 - dropout)
        yield lesson.x.take(rows, axis=0), targets, masks


def _shuffled_by_epoch(ordered: Array, rows: int, rng: np.random.Generator) -> Array:
    """Deal sorted positions out into epochs, and shuffle within each."""
    members, length = ordered.shape
    epochs = max(length // rows, 1)
    dealt = ordered[:, : length // epochs * epochs].reshape(members, -1, epochs).swapaxes(1, 2)
    return rng.permuted(dealt, axis=2).reshape(members, -1)
