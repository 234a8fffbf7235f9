"""Fit a GLM through its NumPyro model: find the modes, then hand over to the engine."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from uqreg.arrays import Array
from uqreg.bayes.distributions import PriorSite
from uqreg.bayes.engine.density import MAX_DENSE, Batches, Target, sample_prior
from uqreg.bayes.engine.laplace import ImpossibleStart, Mode, find_modes
from uqreg.bayes.engine.sampling import Request, Sampled, heaviest_modes, sample_posterior
from uqreg.bayes.glm import starts
from uqreg.bayes.glm.arguments import model_priors, model_rows, read_draws, reported_sites
from uqreg.bayes.glm.model import Priors, glm
from uqreg.bayes.glm.posterior import DrawnPosterior
from uqreg.bayes.glm.quadratic import Expansion, Quadratic
from uqreg.bayes.glm.reparam import recentred_glm
from uqreg.bayes.glm.specification import Specification
from uqreg.bayes.local_fits import spread_rows
from uqreg.bayes.priors import Prior
from uqreg.compiled import padded_size, precision
from uqreg.design.input_errors import describe_population, errors_of
from uqreg.design.training import Training

_RECENTRING_ROUNDS = 3
_SEARCHED_ROWS = 500  # or ten for each column, if that is more


def model_arguments(specification: Specification, training: Training) -> tuple[Priors, Batches]:
    """Return the priors that `glm` takes, and its rows in batches of a size that suits them."""
    priors, count = model_priors(specification, training.rows), len(training.y)
    measured = describe_population(training) if errors_of(training.rows) else None
    # Each batch repeats the recentring, whose cost goes with the combinations of levels.
    cells = math.prod(each.levels * each.size for each in priors.effects if each.kind == "group")
    most = -(-count // 1_024) * 1_024 if cells > MAX_DENSE else 4_096 if count > 16_384 else 1_024
    gather = partial(model_rows, specification, training, measured)
    return priors, Batches(count, min(padded_size(count, 64), most), gather)


def sample_glm(
    specification: Specification,
    training: Training,
    request: Request,
    *,
    own_priors: bool,
    while_climbing: Mapping[str, float] | None = None,
) -> tuple[DrawnPosterior, Sampled]:
    """Draw from the posterior of a linear model or GLM.

    `own_priors` says that the user set some, which may conflict with the data. `while_climbing`
    holds further parameters of the family, which apply only during the search for modes.
    """
    priors, batches = model_arguments(specification, training)
    scale, parameters = training.family_scales(specification.family)
    first = {name: np.array(each.start) for name, each in parameters.items()}
    chosen = spread_rows(training.y, max(_SEARCHED_ROWS, 10 * len(specification.mean.names)))
    few = batches.gather(chosen, len(chosen))
    inside = partial(starts.within_bounds, priors, few, scale)
    if request.inference == "auto" and specification.mean.where("horseshoe").any():
        request = request._replace(inference="nuts")  # each slope's posterior has two modes

    every = batches.gather(slice(0, batches.rows), batches.rows) if priors.effects else few
    expansion = Expansion(priors, every, scale.unit)
    flat = expansion.flat()

    with precision(double=True):
        target = Target.of(
            recentred_glm,
            *(priors, flat),
            batches=batches,
            start=inside(starts.level_state(priors, few, scale, first)),
            sites=reported_sites(priors),
            tick=request.tick,
        )
        search = _Search(target, priors, expansion, flat, while_climbing or {})
        quadratics, modes = search.climb(target.start, {})
        conflict = own_priors and starts.priors_can_conflict(specification)
        if conflict or not starts.is_log_concave(priors, few, scale, first):
            mode = search.state(quadratics, modes[0].normal.mean)
            response = training[chosen].typical_response(specification.family)
            states = starts.other_states(specification, priors, few, response, mode)
            others = [(target.point(inside(state)), state) for state in states]
            quadratics, modes = search.widen(quadratics, modes[0], others)
        sampled = sample_posterior(target.with_arguments(priors, quadratics), request, modes)
    posterior = read_draws(specification, priors, training.rows.design, sampled.sites)
    return replace(posterior, training_rows=len(training.y)), sampled


type _Quadratics = Mapping[str, Quadratic]


@dataclass(frozen=True)
class _Search:
    """The search for modes, which also fits the quadratics that the effects are recentred by."""

    target: Target
    priors: Priors
    expansion: Expansion
    flat: _Quadratics
    while_climbing: Mapping[str, float]

    def _climbed(self, quadratics: _Quadratics) -> Target:
        fixed = [PriorSite.scalar(k, Prior("fixed", (v,))) for k, v in self.while_climbing.items()]
        priors = replace(self.priors, parameters=(*self.priors.parameters, *fixed))
        return self.target.with_arguments(priors, quadratics)

    def state(self, quadratics: _Quadratics, point: Array) -> starts.State:
        """Compute the values of the sites at a point."""
        sites = self.target.with_arguments(self.priors, quadratics).sites(point[None])
        return {name: values[0] for name, values in sites.items()}

    def _recentred(self, point: Array) -> Array:
        return np.where(np.arange(len(point)) < self.target.model.leading, point, 0.0)

    def climb(self, point: Array, given: starts.State) -> tuple[_Quadratics, list[Mode]]:
        """Find the mode nearest a point, whose effects start at zero or at their `given` values."""
        quadratics = self.flat
        values = {each.name: given[each.name] for each in self.priors.effects if given}
        for round_ in range(_RECENTRING_ROUNDS if quadratics else 0):
            if round_:
                brief = replace(self._climbed(quadratics), brief=True)
                point = find_modes(brief, [point], steps=8)[0].normal.mean
            state = {**self.state(quadratics, point), **({} if round_ else values)}
            quadratics = self.expansion.around(state)
            point = self._recentred(point)
        return quadratics, find_modes(self._climbed(quadratics), [point])

    def widen(
        self, quadratics: _Quadratics, mode: Mode, others: list[tuple[Array, starts.State]]
    ) -> tuple[_Quadratics, list[Mode]]:
        """Add the modes near other starts. The heaviest one's quadratics then serve them all."""
        points = [point for point, _ in others]
        if quadratics:
            found = [(quadratics, mode)]
            for point, state in others:
                with suppress(ImpossibleStart):
                    own, (reached,) = self.climb(point, state)
                    found.append((own, reached))
            quadratics, mode = max(found, key=lambda pair: pair[1].log_mass)
            rest = heaviest_modes([each for _, each in found])[1:]
            points = [self._recentred(each.normal.mean) for each in rest]
        return quadratics, find_modes(self._climbed(quadratics), points, known=[mode])


def draw_from_priors(
    specification: Specification, training: Training, draws: int, seed: int
) -> DrawnPosterior:
    """Run the model forwards. Of `training`, only the design matters."""
    priors = model_priors(specification, training.rows)
    rows, names = model_rows(specification, training, None, slice(0, 1), 1), reported_sites(priors)
    with precision(double=True):
        sites = sample_prior(glm, priors, rows, sites=names, draws=draws, seed=seed)
    return read_draws(specification, priors, training.rows.design, sites)
