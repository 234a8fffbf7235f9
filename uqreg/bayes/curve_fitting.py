"""Fit a curve: by least squares first, and then through its NumPyro model."""

import itertools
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
from uqreg.bayes.inference import Request, Sampled, sample_posterior
from uqreg.bayes.laplace import laplace
from uqreg.bayes.model import sample_site, sample_true_inputs
from uqreg.bayes.priors import Prior
from uqreg.bayes.problem import input_error_parts, padded_rows, parameter_site
from uqreg.bayes.structure import Batch, Inputs, Site
from uqreg.bayes.target import Model, Target
from uqreg.compiled import padded_size, precision
from uqreg.design.input_errors import describe_population, errors_of
from uqreg.design.training import Training
from uqreg.errors import UqregError
from uqreg.families import Family, Parameter
from uqreg.families.observed import log_likelihood


@partial(jax.jit, static_argnums=0)
def _with_jacobian(curve: Curve, theta: AnyArray, x: list[AnyArray], y: AnyArray) -> AnyArray:
    def residuals(theta: AnyArray) -> AnyArray:
        return curve(theta, x) - y

    return residuals(theta), jax.jacfwd(residuals)(theta)


def least_squares(
    curve: Curve, training: Training, start: Array, bounds: Array
) -> tuple[pd.DataFrame, float]:
    """Return each parameter's estimate and standard error, and the residual deviation."""
    chosen, weights = padded_rows(
        training, slice(0, len(training.y)), padded_size(len(training.y), 64)
    )
    x, y = curve.inputs(training.rows[chosen]), training.y[chosen]
    errors = training.rows.known.get("y_err", np.zeros(1))
    root = np.sqrt(weights) / (errors[chosen] if errors.all() else 1.0)

    def both(theta: Array) -> tuple[Array, Array]:
        residuals, jacobian = map(np.asarray, _with_jacobian(curve, theta, x, y))
        residuals = np.where(np.abs(residuals) < 1e140, residuals, 1e140)
        return root * residuals, root[:, None] * np.nan_to_num(jacobian, posinf=0, neginf=0)

    with precision(double=True), np.errstate(all="ignore"):
        if not np.isfinite(_with_jacobian(curve, start, x, y)[0]).all():
            raise UqregError("The curve is not a finite number on every row at its start values.")
        # Hard curves have plateaus, and each way of scaling the steps falls onto different ones.
        tolerances = dict.fromkeys(("ftol", "xtol", "gtol"), 1e-15)
        fits = [
            scipy.optimize.least_squares(
                *(lambda t: both(t)[0], start, lambda t: both(t)[1], bounds),
                x_scale=scale,
                max_nfev=3_000,
                **tolerances,
            )
            for scale in (1.0, "jac", np.where(start != 0, np.abs(start), 1.0))
        ]
        least = min(fit.cost for fit in fits)
        tied = [
            fit for fit in fits if fit.cost <= least * (1 + 1e-7) + 1e-24 * (root * y) @ (root * y)
        ]
        best = min(
            tied, key=lambda fit: np.abs(np.arcsinh(fit.x * 1e9) - np.arcsinh(start * 1e9)).sum()
        )

        df = weights.sum() - len(start)
        sigma = np.sqrt(2 * best.cost / df) if df > 0 else np.nan
        lengths = np.linalg.norm(best.jac, axis=0).clip(1e-300)
        _, singular, axes = np.linalg.svd(best.jac / lengths, full_matrices=False)
        error = sigma * np.linalg.norm(axes.T / singular.clip(1e-300), axis=1) / lengths
    table = pd.DataFrame({"estimate": best.x, "std_error": error}, list(curve.parameters))
    return table, float(np.sqrt(np.average((best.fun / root.clip(1e-300)) ** 2, weights=weights)))


def segmented_start(curve: Curve, training: Training) -> tuple[Array, Array]:
    """Search a grid for the breaks; return start values, and bounds that keep breaks in order."""
    (x,), root, count = curve.inputs(training.rows), np.sqrt(training.weights), curve.breaks
    distinct = np.unique(x)
    if len(distinct) < 2 * count + 3:
        raise UqregError(f"A line with {count} break(s) needs {2 * count + 3} distinct inputs.")
    every = -(-len(x) // 2_000)
    x, y, root = x[::every], training.y[::every], root[::every]

    def solve(breaks: tuple[float, ...]) -> tuple[Array, float]:
        columns = np.column_stack(
            [np.ones(len(x)), x - x[0], *(np.maximum(x - b, 0) for b in breaks)]
        )
        coef = np.linalg.lstsq(columns * root[:, None], y * root)[0]
        return coef, float(np.sum((root * (columns @ coef - y)) ** 2))

    size = {1: 100, 2: 40, 3: 20}.get(count, 13)
    grid = np.quantile(distinct[1:-1], (np.arange(size) + 0.5) / size)
    breaks = min(itertools.combinations(grid, count), key=lambda each: solve(each)[1])
    coef = solve(breaks)[0]
    start = np.r_[coef[0] - coef[1] * x[0], coef[1], np.column_stack([coef[2:], breaks]).ravel()]
    edges = np.r_[distinct[1], np.convolve(breaks, [0.5, 0.5])[1:-1], distinct[-2]]
    bounds = np.tile([[-np.inf], [np.inf]], len(start))
    bounds[:, 3::2] = edges[:-1], edges[1:]
    return start, bounds


class CurveStructure(NamedTuple):
    """The shape of a curve's model."""

    curve: Curve
    family: Family
    parameters: tuple[str, ...]
    uncertain: tuple[int, ...]  # the columns that have errors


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
    curve, family, names, uncertain = structure
    aux = dict(zip(names, sample_site("aux", inputs.sites["aux"]), strict=True))
    theta, x = sample_site("theta", inputs.sites["theta"]), list(batch.matrices["x"].T)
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
    chosen, weights = padded_rows(training, slice(0, count), padded_size(count, 64))
    rows = training.rows[chosen]
    matrices = {"x": np.reshape(curve.inputs(rows), (-1, len(rows))).T}
    if errors := errors_of(rows):
        population = describe_population(training)
        constants["x_err"] = population.covariance
        sites["x_err"], start["x_err"] = input_error_parts(population)
        matrices |= {"residuals": population.residuals[chosen], "errors": population.errors[chosen]}
    scales = sum(map(len, start.values()))

    priors = [plan.priors[name] for name in curve.parameters]
    sites["theta"] = Site.of(curve.parameters, priors, *plan.bounds)
    estimate, error = plan.start.fillna(1.0).to_numpy().T
    start["theta"] = sites["theta"].unconstrain(estimate, error, clear=True)

    columns = [column for _, column in curve.columns]
    structure = CurveStructure(
        curve, plan.family, tuple(plan.parameters), tuple(map(columns.index, errors))
    )
    layout = tuple((name, len(values)) for name, values in start.items())
    point = np.concatenate([*start.values()])
    with precision(double=True):
        batch = jax.device_put(Batch(training.y[chosen], weights, dict(rows.known), matrices, {}))
        target = Target(
            Model(curve_model, structure, layout, scales, len(point)), None, [batch], tick
        )
        target = target.with_inputs(Inputs(sites, constants, {}))
        sampled = sample_posterior(target, laplace(target, point), lambda: target, count, request)
    scalars = dict(zip(plan.parameters, sampled.sites["aux"].T, strict=True))
    return CurvePosterior(curve, plan.family, sampled.sites["theta"].T, scalars), sampled
