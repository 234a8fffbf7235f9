"""Fit a regression through its NumPyro model."""

from collections.abc import Callable

import numpy as np

from uqreg.arrays import Array
from uqreg.bayes.inference import Request, Sampled, sample_posterior
from uqreg.bayes.laplace import Normal, laplace
from uqreg.bayes.model import regression
from uqreg.bayes.pilot import blank_pilot, fit_pilots
from uqreg.bayes.plan import MEAN, group_scale_names
from uqreg.bayes.posterior import DrawnPosterior, GroupDraws, PredictorDraws
from uqreg.bayes.problem import Problem
from uqreg.bayes.structure import Inputs
from uqreg.bayes.target import Model, Target
from uqreg.compiled import padded_size, precision
from uqreg.design.design import Group
from uqreg.design.smooth import Smooth

_PILOT_ROUNDS = 3


def sample_regression(
    problem: Problem, request: Request, tick: Callable[[float], None]
) -> tuple[DrawnPosterior, Sampled]:
    """Draw from the posterior of a linear model or GLM."""
    inputs, layout, start, scales, head = problem.parameters()
    model = Model(regression, problem.structure, layout, scales, head)
    count = len(problem.training.y)
    most = 32_768 if model.dense < model.size else 4_096 if count > 16_384 else 1_024
    with precision(double=True):
        target = Target(model, count, problem.batch, tick)
        target = target.in_batches(min(padded_size(count, 64), most))
        target, normal = _find_mode(problem, target, inputs, start)
        if request.inference == "auto" and any(e.kind == "horseshoe" for e in problem.sources):
            request = request._replace(inference="nuts")  # each slope's posterior has two modes
        sampled = sample_posterior(target, normal, request)
    return _posterior(problem, sampled.sites), sampled


def _find_mode(
    problem: Problem, target: Target, inputs: Inputs, start: Array
) -> tuple[Target, Normal]:
    """Find the mode, fitting the effects' pilots on the way."""
    structure, count = problem.structure, len(problem.training.y)
    kinked = structure.family.name == "asymmetric_laplace"
    # Newton's method needs curvature, so the kink is rounded off until the mode is found.
    if kinked:
        inputs = inputs._replace(constants={**inputs.constants, "blur": 2 * count ** (-1 / 3)})

    if structure.effects:
        widths = {role: int(problem.ordinary(role).sum()) for role in structure.predictors}
        pilots = {e.key: blank_pilot(e, widths[e.predictor]) for e in structure.effects}
        inputs, everything = inputs._replace(pilots=pilots), problem.batch(slice(0, count), count)
        for round_ in range(_PILOT_ROUNDS):
            state = {k: v[0] for k, v in target.with_inputs(inputs).sites(start[None]).items()}
            pilots = fit_pilots(structure, inputs, everything, state, problem.plan.scale.unit)
            inputs, start = inputs._replace(pilots=pilots), start.copy()
            start[target.model.head :] = 0.0
            if round_ < _PILOT_ROUNDS - 1:
                start = laplace(target.with_inputs(inputs), start, steps=8).mean

    normal = laplace(target.with_inputs(inputs), start)
    if kinked:
        inputs = inputs._replace(constants={**inputs.constants, "blur": 1e-9})
    return target.with_inputs(inputs), normal


def _posterior(problem: Problem, sites: dict[str, Array]) -> DrawnPosterior:
    """Gather the sites' draws under the names that users see."""
    plan, design = problem.plan, problem.training.rows.design
    coefs, scalars = {}, dict(zip(plan.parameters, sites["aux"].T, strict=True))
    for role, predictor in plan.predictors.items():
        coefs[role] = np.zeros((len(predictor.names), len(sites[role])))
        coefs[role][problem.ordinary(role)] = sites[role].T
    smooths: dict[str, list[Array]] = {role: [] for role in plan.predictors}
    groups = []
    for effect, source in problem.sources.items():
        values, sd = np.moveaxis(sites[effect.key], 0, -1), sites[f"{effect.key}/sd"].T
        if isinstance(source, Group):
            root = np.moveaxis(sites[f"{effect.key}/root"], 0, -1)
            groups.append(GroupDraws(source, np.ascontiguousarray(values), root))
            scalars |= dict(zip(group_scale_names(design, source), sd, strict=True))
        elif isinstance(source, Smooth):
            smooths[effect.predictor].append(values[:, 0])
            scalars[plan.predictors[effect.predictor].scale_name(source)] = sd[0]
        else:
            coefs[MEAN][source] = values[:, 0] * plan.predictors[MEAN].units[source, None]
    predictors = {role: PredictorDraws(coefs[role], tuple(smooths[role])) for role in coefs}
    return DrawnPosterior(plan, predictors, scalars, tuple(groups))
