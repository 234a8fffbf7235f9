"""Translate a specification and rows into the NumPyro model's arguments, and its draws back."""

from collections.abc import Mapping

import numpy as np

from uqreg.arrays import Array
from uqreg.bayes.distributions import Batch, PriorSite, PriorVector, measured_in, padded_rows
from uqreg.bayes.glm.model import Effect, PredictorPriors, Priors
from uqreg.bayes.glm.posterior import DrawnPosterior, GroupDraws, PredictorDraws
from uqreg.bayes.glm.specification import CENTERED, Predictor, Specification
from uqreg.bayes.priors import Prior, family_prior
from uqreg.design.design import Design, Group, Rows
from uqreg.design.input_errors import Population, errors_of
from uqreg.design.terms import INTERCEPT, Product
from uqreg.design.training import Training
from uqreg.errors import UqregError

_LOCAL_PRIORS = {"lasso": Prior("exponential", (1.0,)), "horseshoe": Prior("half_cauchy", (1.0,))}


def model_priors(specification: Specification, rows: Rows) -> Priors:
    """Pack the priors. Of `rows`, only the design matters, and which features have errors."""
    parameters = tuple(
        PriorSite.scalar(name, family_prior(name, specification.priors[name], *bounds), *bounds)
        for name, bounds in specification.bounds.items()
    )
    mean, *others = (
        _predictor_priors(specification, each, rows.design) for each in specification.predictors
    )
    uncertain = _uncertain_columns(specification.mean, rows) if errors_of(rows) else None
    return Priors(specification.family, parameters, mean, tuple(others), uncertain)


def _predictor_priors(
    specification: Specification, predictor: Predictor, design: Design
) -> PredictorPriors:
    def scales(effect: str, names: list[str]) -> PriorVector:
        return PriorVector.of(f"sd({effect})", [(k, specification.priors[k]) for k in names], 0.0)

    effects = []
    for smooth in predictor.smooths:
        name = predictor.prefix + smooth.name
        sd = scales(name, [predictor.scale_name(smooth)])
        effects.append(Effect(name, "smooth", smooth.size, 1, sd))
    for kind, overall, widths in predictor.shrinkage:
        name, count = f"{kind}(coef)", len(widths)
        sd = PriorVector.of(f"sd({name})", [(kind, overall)], 0.0)
        local = PriorVector.of(f"local({name})", [(kind, _LOCAL_PRIORS[kind])] * count, 0.0)
        effects.append(Effect(name, kind, count, 1, sd, local=local, widths=widths))
    for group in sorted(predictor.groups, key=lambda each: len(design.levels(each))):
        name, names = _effect_name(predictor, group, design), predictor.prior_names(group, design)
        correlations = f"cor({predictor.prefix}{group.name})"
        lkj = specification.priors[correlations] if group.correlated and names[1:] else None
        levels, sd = len(design.levels(group)), scales(name, names)
        effects.append(Effect(name, "group", levels, len(names), sd, lkj and lkj.arguments[0]))

    skip = int(predictor.terms.has_intercept)
    name = CENTERED if predictor.is_centered else INTERCEPT
    masks = [predictor.ordinary, *(predictor.where(each.kind) for each in predictor.shrinkage)]
    slopes = [(predictor.names[k], predictor.priors[k]) for k in np.flatnonzero(masks[0])[skip:]]
    return PredictorPriors(
        predictor.name,
        PriorSite.scalar(name, predictor.priors[0]) if skip else None,
        PriorVector.of("dense(coef)" if masks[1:] else f"{predictor.prefix}coef", slopes),
        tuple(effects),
        tuple(np.flatnonzero(mask[skip:]) for mask in masks),
        predictor.center[1:] if predictor.is_centered else None,
        specification.bounds[predictor.parameter] if predictor.parameter else (),
    )


def _effect_name(predictor: Predictor, group: Group, design: Design) -> str:
    return f"{predictor.prefix}{'+'.join(group.terms.column_names(design.factors))}|{group.name}"


def _uncertain_columns(mean: Predictor, rows: Rows) -> Array:
    """Find each feature that has errors among the ordinary coefficients."""
    design, names = rows.design, np.array(mean.names)[mean.ordinary].tolist()
    every = [design.terms, design.noise_terms, *(group.terms for group in design.groups)]
    products = [t for terms in every if terms for t in terms.terms if isinstance(t, Product)]
    for name in errors_of(rows):
        if name not in names or sum(name in dict(term.parts) for term in products) > 1:
            raise UqregError(
                f"With x_err, {name!r} must enter the model once, as a plain term. For a "
                f"curve in it, use BayesianNonlinear."
            )
    return np.array([names.index(name) for name in errors_of(rows)])


def model_rows(
    specification: Specification,
    training: Training,
    measured: Population | None,
    chunk: slice | Array,
    size: int,
) -> Batch:
    """Gather some rows, padded to `size`."""
    chosen, weights = padded_rows(training, chunk, size)
    rows, columns, levels = training.rows[chosen], {}, {}
    for predictor in specification.predictors:
        matrix = predictor.matrix(rows)
        columns[predictor.name] = matrix[:, predictor.ordinary] if predictor.shrinkage else matrix
        for smooth in predictor.smooths:
            columns[predictor.prefix + smooth.name] = smooth.basis(rows)
        for each in predictor.shrinkage:
            columns[f"{each.kind}(coef)"] = matrix[:, predictor.where(each.kind)]
        for group in predictor.groups:
            name = _effect_name(predictor, group, rows.design)
            columns[name] = rows.matrix(group.terms) @ predictor.group_to_raw(group)
            levels[name] = rows.values[group.factor].astype(np.int32)
    measured = measured_in(measured, chosen)
    return Batch(training.y[chosen], weights, dict(rows.known), columns, levels, measured)


def reported_sites(priors: Priors) -> list[str]:
    """Name the sites that `read_draws` takes."""
    names = [site.name for site in priors.parameters]
    names += [name for predictor in priors.predictors for name in predictor.coef_sites]
    return names + [k for each in priors.effects for k in (each.name, each.sd.name, each.root_site)]


def read_draws(
    specification: Specification, priors: Priors, design: Design, sites: Mapping[str, Array]
) -> DrawnPosterior:
    """Gather the sites' draws into a posterior, under the names that users see."""
    sites = {name: np.moveaxis(draws, 0, -1) for name, draws in sites.items()}
    scalars, predictors = {name: sites[name] for name in specification.bounds}, []
    for predictor, own in zip(specification.predictors, priors.predictors, strict=True):
        ordinary = np.vstack([sites[name] for name in own.coef_sites])
        coef = np.zeros((len(predictor.names), ordinary.shape[1]))
        coef[predictor.ordinary] = ordinary
        for each in predictor.shrinkage:
            coef[predictor.where(each.kind)] = sites[f"{each.kind}(coef)"][:, 0]
        smooths, groups = [], []
        for smooth in predictor.smooths:
            smooths.append(np.ascontiguousarray(sites[predictor.prefix + smooth.name][:, 0]))
            scalars[predictor.scale_name(smooth)] = sites[predictor.scale_name(smooth)][0]
        for group in predictor.groups:
            name = _effect_name(predictor, group, design)
            effects, root, sd = sites[name], sites[f"root({name})"][0], sites[f"sd({name})"]
            if (to_raw := predictor.group_to_raw(group))[0, 1:].any():
                effects, root = to_raw @ effects, np.tensordot(to_raw, root, 1)
                sd = np.linalg.norm(root, axis=1)
            groups.append(GroupDraws(group, np.ascontiguousarray(effects), root))
            scalars |= zip(predictor.scale_names(group, design), sd, strict=True)
        predictors.append(PredictorDraws(coef, tuple(smooths), tuple(groups)))
    return DrawnPosterior(specification, tuple(predictors), scalars)
