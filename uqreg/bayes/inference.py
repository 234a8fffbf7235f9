"""Choose the fastest route to a posterior that its own diagnostics accept."""

from typing import Any, NamedTuple

import numpy as np

from uqreg.arrays import Array
from uqreg.bayes.importance import importance_sample
from uqreg.bayes.laplace import Normal
from uqreg.bayes.nuts import CHAINS, Settings, run_nuts
from uqreg.bayes.target import Target
from uqreg.errors import warn

_HOPELESS_STEPS = 400
_SMALL, _LARGE = 2_000, 100_000_000  # rows times coordinates


class Sampled(NamedTuple):
    """Draws of a model's deterministic sites."""

    sites: dict[str, Array]
    diagnostics: dict[str, Any]
    statistics: dict[str, Array]


class Request(NamedTuple):
    """What the user asked of inference."""

    inference: str
    draws: int
    rng: np.random.Generator


def sample_posterior(target: Target, normal: Normal, request: Request) -> Sampled:
    """Try importance sampling from `normal`, then NUTS."""
    (inference, draws, rng), rows = request, target.rows
    # Simulated data often share the model's seed, and draws that repeat their rows are not random.
    rng = np.random.default_rng(rng.integers(2**62))
    if inference != "nuts":
        result = importance_sample(target, normal, draws, rng)
        if inference == "laplace" and not result.trusted:
            warn(
                f"The Laplace approximation is poor here ({_describe(result.diagnostics)}). "
                f"Use inference='auto', which moves on to NUTS."
            )
        if inference == "laplace" or result.trusted:
            points = result.points
            if len(points) < draws:
                points = normal.place(rng.standard_normal((draws, target.model.size)))
            return Sampled(target.sites(points), result.diagnostics, {})
        if result.diagnostics["ess"] > 0.02 * draws:
            normal = result.shape

    single = target.whole()
    if rows * target.model.size > _LARGE:
        draws = min(draws, 800)
        attempts = [Settings(50, -(-draws // CHAINS), 1, 0.8)]
    else:
        attempts = [Settings(400, -(-draws // CHAINS), 1, 0.9)]
    attempts += [attempts[0]._replace(thinning=k, acceptance=a) for k, a in [(3, 0.97), (6, 0.995)]]
    for settings in attempts:
        chains = run_nuts(single, normal, settings, rng)
        found, total = chains.diagnostics, CHAINS * settings.draws
        diverged = found["divergences"] / (total * settings.thinning)
        mixed = found["r_hat"] < 1.01 + 20 / total
        # Where a longer run is cheap, it is worth having for the tails of skewed parameters.
        share = 0.5 if rows * target.model.size < _SMALL and settings.thinning == 1 else 0.2
        if mixed and found["ess"] > share * total and diverged < 0.001:
            break
        if chains.statistics["n_steps"].mean() > _HOPELESS_STEPS:
            break  # smaller steps would only run into the limit on a trajectory's length
        normal = _recentre(normal, chains.points) if mixed else normal
    if not mixed or found["ess"] < total / 10 or diverged > 0.002:
        warn(
            f"NUTS may have missed part of the posterior, even with its most careful settings "
            f"({_describe(found)}). Tighter priors or a simpler model may help."
        )
    return Sampled(target.sites(chains.points), found, chains.statistics)


def _recentre(normal: Normal, points: Array) -> Normal:
    """Precondition the next run with the moments of the last."""
    dense = len(normal.root)
    if len(points) < 20 * dense:
        return normal
    white = np.linalg.solve(normal.root, (points - normal.mean)[:, :dense].T)
    covariance = np.atleast_2d(np.cov(white)) + 1e-6 * np.eye(dense)
    return Normal(points.mean(axis=0), normal.root @ np.linalg.cholesky(covariance))


def _describe(diagnostics: dict[str, Any]) -> str:
    return ", ".join(
        f"{name} {value:.4g}" for name, value in diagnostics.items() if name != "method"
    )
