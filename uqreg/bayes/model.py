"""The NumPyro model of every linear model and GLM. Each engine reads its density."""

from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.distributions.transforms import CorrCholeskyTransform

from uqreg.arrays import AnyArray
from uqreg.bayes.plan import MEAN, NOISE
from uqreg.bayes.priors import distribution
from uqreg.bayes.structure import Batch, Effect, Inputs, Pilot, Site, Structure
from uqreg.design.input_errors import Population, true_values
from uqreg.families.observed import log_likelihood
from uqreg.families.ranges import shifted, to_range

_ANYWHERE = dist.ImproperUniform(dist.constraints.real, (), ())


def regression(structure: Structure, inputs: Inputs, batch: Batch) -> None:
    """State the joint density of the parameters and a batch of rows."""
    values = sample_site("aux", inputs.sites["aux"])
    aux = dict(zip(structure.parameters, values, strict=True))

    predictors, known = {}, dict(batch.known)
    for name in structure.predictors:
        coef = sample_site(name, inputs.sites[name])
        predictors[name] = batch.matrices[name] @ coef
        if name == MEAN and "x_err" in inputs.sites:
            shift, covariance = sample_true_inputs(inputs, batch)
            slopes = coef[inputs.constants["uncertain"]]
            predictors[name] += shift @ slopes
            variance = known.get("y_err", 0.0) ** 2 + covariance @ slopes @ slopes
            known["y_err"] = jnp.sqrt(variance.clip(1e-200))
        for effect in structure.effects_on(name):
            value = _sample_effect(effect, inputs, coef, aux.get("sigma") if name == MEAN else None)
            if effect.kind == "group":
                value = value[batch.codes[effect.key]]
                predictors[name] += (batch.matrices[effect.key] * value).sum(axis=1)
            else:
                predictors[name] += batch.matrices[effect.key] @ value[:, 0]

    if NOISE in predictors:
        dispersion = structure.parameters[0]
        aux[dispersion] = shifted(aux[dispersion], predictors[NOISE], *inputs.constants["range"])
    if "blur" in inputs.constants:
        aux["blur"] = inputs.constants["blur"]
    rows = log_likelihood(structure.family, batch.y, predictors[MEAN], aux, known)
    numpyro.factor("y", jnp.sum(batch.weights * rows))


def free(name: str) -> Any:
    """Declare a vector on the real line; engines supply its value, and factors its density."""
    return numpyro.sample(f"{name}/free", _ANYWHERE)


def sample_site(name: str, site: Site) -> AnyArray:
    """Declare a vector of parameters with independent priors."""
    return apply_priors(name, site, constrained(name, site))


def constrained(name: str, site: Site) -> AnyArray:
    """Declare a site's free values, and map them to a whole vector within its bounds."""
    value = free(name)
    if site.bounds is not None:
        value, log_slope = to_range(value, *site.bounds)
        numpyro.factor(f"{name}/range", log_slope.sum())
    return value if site.fixed is None else site.fixed[1].at[site.fixed[0]].set(value)


def apply_priors(name: str, site: Site, value: AnyArray) -> AnyArray:
    """State the priors of a site's whole vector."""
    loose = value if site.fixed is None else value[site.fixed[0]]
    for kind, (positions, arguments) in site.priors.items():
        chosen = loose if len(positions) == len(loose) else loose[positions]
        numpyro.sample(f"{name}/{kind}", distribution(kind, arguments), obs=chosen)
    return numpyro.deterministic(name, value)


def sample_true_inputs(inputs: Inputs, batch: Batch) -> tuple[AnyArray, AnyArray]:
    """Declare how true inputs are spread; return their shift and covariance given each row's."""
    offset, log_factor = sample_site("x_err", inputs.sites["x_err"]).reshape(2, -1)
    estimate, factor = inputs.constants["x_err"], jnp.exp(log_factor)
    residuals = batch.matrices["residuals"] - offset * jnp.sqrt(jnp.diag(estimate))
    population = Population(
        residuals, batch.matrices["errors"], estimate * factor * factor[:, None]
    )
    shift, covariance, log_density = true_values(population)
    numpyro.factor("x", jnp.sum(batch.weights * log_density))
    return shift, covariance


def _prior_root(effect: Effect, inputs: Inputs) -> AnyArray:
    """Declare an effect's scales; return a root of its prior covariance, ``(l or 1, k, k)``."""
    key = effect.key
    sd = sample_site(f"{key}/sd", inputs.sites[f"{key}/sd"])
    if effect.kind in ("horseshoe", "lasso"):
        local = sd * sample_site(f"{key}/local", inputs.sites[f"{key}/local"]) ** (
            0.5 if effect.kind == "lasso" else 1  # exponential variances make a Laplace prior
        )
        if effect.kind == "horseshoe":  # a slab of width 1 holds back the largest slopes
            local = local / jnp.sqrt(1 + local**2)
        return local[:, None, None]

    root = jnp.diag(sd)
    if effect.correlated:
        angles, transform = free(f"{key}/cor"), CorrCholeskyTransform()
        correlation = transform(angles)
        prior = dist.LKJCholesky(effect.columns, inputs.constants[key])
        numpyro.sample(f"{key}/lkj", prior, obs=correlation)
        numpyro.factor(f"{key}/cor/range", transform.log_abs_det_jacobian(angles, correlation))
        root = sd[:, None] * correlation
    return numpyro.deterministic(f"{key}/root", root)[None]


def _sample_effect(effect: Effect, inputs: Inputs, coef: AnyArray, sigma: AnyArray) -> AnyArray:
    """Declare an effect, ``root @ standard`` for each level, with shape ``(l, k)``."""
    root, pilot = _prior_root(effect, inputs), inputs.pilots[effect.key]
    standard = _decouple(effect, root, pilot, coef, sigma)
    numpyro.sample(f"{effect.key}/standard", dist.Normal(), obs=standard)
    value = _times(root, standard[..., None])[..., 0]
    return numpyro.deterministic(
        effect.key, value if pilot.rotation is None else pilot.rotation @ value
    )


def _decouple(
    effect: Effect, root: AnyArray, pilot: Pilot, coef: AnyArray, sigma: AnyArray
) -> AnyArray:
    """Measure an effect from its approximate conditional mean, in conditional deviations.

    This change of variables leaves the posterior as it is but removes its funnels: however weak
    or strong the data, the free values are close to standard normal and independent of the rest.
    """
    was, errors = pilot.variance
    strength = 1.0 if sigma is None else (was + errors) / (sigma**2 + errors)
    pull = strength * _times(
        root.mT, (pilot.pull - pilot.coupling @ (coef - pilot.coef))[..., None]
    )
    precision = jnp.eye(effect.columns) + strength * _times(root.mT, _times(pilot.curvature, root))

    # Cholesky's method and both triangular solves, written out: the matrices are tiny.
    size, offsets = effect.columns, free(effect.key).reshape(effect.levels, effect.columns)
    lower: dict[tuple[int, int], AnyArray] = {}
    forward: list[AnyArray] = []
    for i in range(size):
        for j in range(i + 1):
            rest = precision[:, i, j] - sum(lower[i, m] * lower[j, m] for m in range(j))
            lower[i, j] = jnp.sqrt(rest) if i == j else rest / lower[j, j]
        forward.append(
            (pull[:, i, 0] - sum(lower[i, m] * forward[m] for m in range(i))) / lower[i, i]
        )
    standard: dict[int, AnyArray] = {}
    for i in reversed(range(size)):
        later = sum(lower[m, i] * standard[m] for m in range(i + 1, size))
        standard[i] = (forward[i] + offsets[:, i] - later) / lower[i, i]
    numpyro.factor(f"{effect.key}/volume", -sum(jnp.log(lower[i, i]).sum() for i in range(size)))
    return jnp.stack([standard[i] for i in range(size)], axis=1)


def _times(left: AnyArray, right: AnyArray) -> AnyArray:
    """Multiply stacks of tiny matrices elementwise, which fuses where a matrix product cannot."""
    return sum(left[..., :, k, None] * right[..., None, k, :] for k in range(left.shape[-1]))
