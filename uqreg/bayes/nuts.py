"""NumPyro's No-U-Turn sampler, in coordinates where a normal approximation is standard."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.stats
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from numpyro.infer.hmc import hmc

from uqreg.arrays import AnyArray, Array
from uqreg.bayes.laplace import Normal
from uqreg.bayes.target import Model, Target
from uqreg.compiled import precision
from uqreg.threads import in_threads

CHAINS = 4
_MAX_CHECKED = 300  # coordinates whose mixing is measured


class Settings(NamedTuple):
    """How long and how carefully each chain runs."""

    warmup: int
    draws: int
    thinning: int
    acceptance: float


class Chains(NamedTuple):
    """The draws of all chains, one after another."""

    points: Array  # (chains * draws, size)
    statistics: dict[str, Array]  # (chains, draws) each
    diagnostics: dict[str, Any]


def _segment(batch: Any) -> int:
    """Count the steps in one compiled call. Progress and Ctrl-C are seen only between calls."""
    return int(np.clip(50_000 // len(batch.y), 1, 25))


def _kernels(model: Model, warmup: int, problem: Any, start: AnyArray, key: AnyArray) -> Any:
    normal, inputs, batch, acceptance = problem

    def potential(standard: AnyArray) -> AnyArray:
        dense = model.dense
        point = normal.mean + jnp.concatenate([normal.root @ standard[:dense], standard[dense:]])
        return -model(point, inputs, batch)[0]

    initialise, step = hmc(potential_fn=potential)
    state = initialise(
        start,
        warmup,
        step_size=0.5,
        adapt_mass_matrix=model.dense == model.size,  # thousands of variances are mostly noise
        target_accept_prob=acceptance,
        trajectory_length=None,
        rng_key=key,
    )
    return state, step


@partial(jax.jit, static_argnums=(0, 1))
def _begin(model: Model, warmup: int, problem: Any, start: AnyArray, key: AnyArray) -> Any:
    return _kernels(model, warmup, problem, start, key)[0]


@partial(jax.jit, static_argnums=(0, 1))
def _advance(model: Model, warmup: int, problem: Any, state: Any) -> Any:
    _, step = _kernels(model, warmup, problem, state.z, state.rng_key)

    def one(state: Any, _: None) -> tuple[Any, dict[str, AnyArray]]:
        state = step(state)
        return state, {
            "standard": state.z,
            "diverging": state.diverging,
            "energy": state.energy,
            "n_steps": state.num_steps,
            "acceptance_rate": state.accept_prob,
        }

    return jax.lax.scan(one, state, length=_segment(problem[2]))


def run_nuts(
    target: Target, normal: Normal, settings: Settings, rng: np.random.Generator
) -> Chains:
    """Run the chains side by side on a target that has a single batch."""
    model, (batch,) = target.model, target.batches
    warmup, kept = settings.warmup, settings.draws * settings.thinning
    starts = _starts(target, normal, rng)
    seeds = rng.integers(2**31, size=CHAINS)
    problem = jax.device_put((normal, target.inputs, batch, np.float64(settings.acceptance)))

    def begin(chain: int) -> Any:
        state = _begin(model, warmup, problem, starts[chain], jax.random.key(seeds[chain]))
        # Strong types, or the second call would compile again.
        return jax.tree.map(
            lambda x: x.astype(x.dtype) if getattr(x, "weak_type", False) else x, state
        )

    def run(state: Any, check: Callable[[], None]) -> dict[str, Array]:
        segments = []
        with precision(double=True):
            for _ in range(0, warmup + kept, _segment(batch)):
                check()
                state, segment = _advance(model, warmup, problem, state)
                segments.append(jax.device_get(segment))
                target.tick(_segment(batch) / (warmup + kept) / CHAINS)
        return {k: np.concatenate([s[k] for s in segments])[warmup:][:kept] for k in segments[0]}

    states = [begin(chain) for chain in range(CHAINS)]
    _advance(model, warmup, problem, states[0])  # compiled once, before the threads ask for it
    chains = in_threads(run, states)
    divergences = int(sum(chain["diverging"].sum() for chain in chains))
    statistics = {k: np.stack([c[k][:: settings.thinning] for c in chains]) for k in chains[0]}
    points = normal.place(statistics.pop("standard").reshape(-1, model.size))
    ess, r_hat = mixing(
        points.reshape(CHAINS, -1, model.size)[..., : max(model.head, _MAX_CHECKED)]
    )
    diagnostics = {"method": "nuts", "ess": ess, "r_hat": r_hat, "divergences": divergences}
    return Chains(points, statistics, diagnostics)


def _starts(target: Target, normal: Normal, rng: np.random.Generator) -> Array:
    """Start from draws of the approximation, pulled in wherever the density is far below it."""
    standard = rng.standard_normal((CHAINS, target.model.size))
    floor = target.log_density(normal.mean[None])[0] - 2 * target.model.size - 20
    for _ in range(30):
        poor = ~(target.log_density(normal.place(standard)) > floor)
        if not poor.any():
            break
        standard[poor] /= 2
    return standard


def mixing(draws: Array) -> tuple[float, float]:
    """Return the least bulk effective size and greatest R-hat of ``(chains, draws, k)``."""
    flat = draws.reshape(-1, draws.shape[2])
    scores = scipy.stats.norm.ppf((scipy.stats.rankdata(flat, axis=0) - 0.375) / (len(flat) + 0.25))
    scores = scores.reshape(draws.shape)
    with np.errstate(invalid="ignore", divide="ignore"):  # a stuck chain has no variance
        ess, r_hat = np.abs(effective_sample_size(scores)).min(), split_gelman_rubin(scores).max()
    return float(np.nan_to_num(ess)), float(np.nan_to_num(r_hat, nan=np.inf))
