"""Draw from a curve's posterior, through its NumPyro model."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
import scipy.optimize
import scipy.stats

from uqreg.arrays import AnyArray, Array
from uqreg.bayes.curve import Curve, CurvePosterior
from uqreg.bayes.curve_fitting import with_jacobian
from uqreg.bayes.inference import Request, Sampled, sample_posterior
from uqreg.bayes.laplace import laplace
from uqreg.bayes.model import apply_priors, constrained, sample_site, sample_true_inputs
from uqreg.bayes.priors import Prior
from uqreg.bayes.problem import input_error_parts, padded_rows, parameter_site
from uqreg.bayes.projection import find_linear, project
from uqreg.bayes.structure import Batch, Inputs, Site
from uqreg.bayes.target import Model, Target
from uqreg.compiled import padded_size, precision
from uqreg.design.input_errors import Population, describe_population, errors_of
from uqreg.design.training import Training
from uqreg.families import Family, Parameter
from uqreg.families.observed import log_likelihood

_BATCH = 2_048


class CurveStructure(NamedTuple):
    """The shape of a curve's model."""

    curve: Curve
    family: Family
    parameters: tuple[str, ...]
    uncertain: tuple[int, ...]  # the columns that have errors
    linear: tuple[int, ...]  # the parameters that are projected


def _input_nodes(count: int) -> tuple[Array, AnyArray, float]:
    """Cover a standard normal with narrow ones: their centres, log weights and variance."""
    if count == 1:
        nodes = np.linspace(-3.5, 3.5, 21)[:, None]
        return nodes, jax.nn.log_softmax(-(nodes[:, 0] ** 2) / (2 * 0.94)), 0.06
    nodes = scipy.stats.norm.ppf(scipy.stats.qmc.Sobol(count, rng=0).random(128))
    return (
        (nodes - nodes.mean(axis=0)) / nodes.std(axis=0) * 0.85**0.5,
        np.full(128, -np.log(128)),
        0.15,
    )


def curve_model(structure: CurveStructure, inputs: Inputs, batch: Batch) -> None:
    """State the joint density of a curve's parameters and a batch of rows."""
    curve, family, names, uncertain, linear = structure
    aux = dict(zip(names, sample_site("aux", inputs.sites["aux"]), strict=True))
    theta, x = constrained("theta", inputs.sites["theta"]), list(batch.matrices["x"].T)
    if linear:
        scale = jnp.sqrt(batch.weights) / jnp.hypot(aux["sigma"], batch.known.get("y_err", 0.0))
        theta, log_slope = project(
            lambda at: scale * (curve(at, x) - batch.y), theta, linear, inputs.constants["pull"]
        )
        numpyro.factor("theta/volume", log_slope)
    apply_priors("theta", inputs.sites["theta"], theta)
    if not uncertain:
        rows = log_likelihood(family, batch.y, curve(theta, x) + 0 * batch.y, aux, batch.known)
    else:  # each row's true input is integrated out, the curve being straight within each node
        shift, covariance = sample_true_inputs(inputs, batch)
        nodes, log_weights, narrow = _input_nodes(len(uncertain))
        sd = jnp.sqrt(jnp.diagonal(covariance, axis1=1, axis2=2).clip(1e-200))
        for k, at in enumerate(uncertain):
            x[at] = x[at] + shift[:, k] + sd[:, k] * nodes[:, k, None]
        variance = batch.known.get("y_err", 0.0) ** 2 + 1e-200
        for k, at in enumerate(uncertain):
            step = [jnp.broadcast_to(sd[:, k] * (i == at), each.shape) for i, each in enumerate(x)]
            mean, slope = jax.jvp(partial(curve, theta), (x,), (step,))
            variance += narrow * jnp.nan_to_num(slope) ** 2
        known = {**batch.known, "y_err": jnp.sqrt(variance)}
        terms = log_likelihood(family, batch.y, mean, aux, known) + log_weights[:, None]
        rows = jax.nn.logsumexp(terms, axis=0)
    numpyro.factor("y", jnp.sum(batch.weights * rows))


class CurvePlan(NamedTuple):
    """A curve's priors, bounds and starting values."""

    curve: Curve
    family: Family
    parameters: Mapping[str, Parameter]
    priors: Mapping[str, Prior]
    bounds: Array
    start: pd.DataFrame  # the least-squares estimates and their errors


def sample_curve(
    plan: CurvePlan, training: Training, request: Request, tick: Callable[[float], None]
) -> tuple[CurvePosterior, Sampled]:
    """Draw from the posterior of a curve."""
    curve, count = plan.curve, len(training.y)
    sites, start, constants = {}, {}, {}
    sites["aux"], start["aux"] = parameter_site(plan.parameters, plan.priors)
    errors = errors_of(training.rows)
    if population := describe_population(training) if errors else None:
        constants["x_err"] = population.covariance
        sites["x_err"], start["x_err"] = input_error_parts(population)
    scales = sum(map(len, start.values()))

    priors = [plan.priors[name] for name in curve.parameters]
    sites["theta"] = Site.of(curve.parameters, priors, *plan.bounds)
    estimate, error = plan.start.fillna(1.0).to_numpy().T
    # Errors in the inputs blur the ridges; and the projection must be the same for every batch.
    linear = () if errors or count > _BATCH else _projectable(plan, training, estimate)
    constants["pull"] = np.array([_pull(priors[at], estimate[at]) for at in linear]).T
    scores = np.where(np.isin(range(len(priors)), linear), 0.0, estimate)
    start["theta"] = sites["theta"].unconstrain(scores, error, clear=True)

    uncertain = tuple(map([column for _, column in curve.columns].index, errors))
    structure = CurveStructure(curve, plan.family, tuple(plan.parameters), uncertain, linear)
    layout = tuple((name, len(values)) for name, values in start.items())
    point = np.concatenate([*start.values()])
    with precision(double=True):
        model = Model(curve_model, structure, layout, scales, len(point))
        target = Target(model, count, partial(_batch, curve, training, population), tick)
        target = target.in_batches(min(padded_size(count, 64), _BATCH))
        target = target.with_inputs(Inputs(sites, constants, {}))
        sampled = sample_posterior(target, laplace(target, point), request)
    scalars = dict(zip(plan.parameters, sampled.sites["aux"].T, strict=True))
    return CurvePosterior(curve, plan.family, sampled.sites["theta"].T, scalars), sampled


def _batch(
    curve: Curve,
    training: Training,
    population: Population | None,
    run: slice,
    size: int,
    weight: float,
) -> Batch:
    chosen, weights = padded_rows(training, run, size)
    rows = training.rows[chosen]
    matrices = {"x": np.reshape(curve.inputs(rows), (-1, size)).T}
    if population is not None:
        matrices |= {"residuals": population.residuals[chosen], "errors": population.errors[chosen]}
    return Batch(training.y[chosen], weight * weights, dict(rows.known), matrices, {})


def _projectable(plan: CurvePlan, training: Training, theta: Array) -> tuple[int, ...]:
    """Find the linear parameters that are free to take any value."""
    priors = [plan.priors[name] for name in plan.curve.parameters]
    candidates = [
        at
        for at, prior in enumerate(priors)
        if prior.kind != "fixed" and np.isinf([*prior.bounds, *plan.bounds[:, at]]).all()
    ]
    count = len(training.y)
    chosen, _ = padded_rows(training, slice(0, count), padded_size(count, 64))
    x, y = plan.curve.inputs(training.rows[chosen]), training.y[chosen]
    with precision(double=True):
        return find_linear(
            lambda at: np.asarray(with_jacobian(plan.curve, at, x, y)[1]), theta, candidates
        )


def _pull(prior: Prior, estimate: float) -> tuple[float, ...]:
    """Give a prior's centre and width."""
    return prior.arguments[-2:] or (estimate, 1e3 * (abs(estimate) or 1.0))
