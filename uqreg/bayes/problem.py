"""Turn a plan and training rows into the arrays that the NumPyro model takes."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uqreg.arrays import Array
from uqreg.bayes.plan import MEAN, NOISE, Plan, PredictorPlan, group_scale_names
from uqreg.bayes.priors import SPARSE, Prior
from uqreg.bayes.structure import Batch, Effect, Inputs, Layout, Site, Structure
from uqreg.design.design import Group
from uqreg.design.input_errors import Population, describe_population, errors_of
from uqreg.design.smooth import Smooth
from uqreg.design.terms import Product
from uqreg.design.training import Training
from uqreg.errors import UqregError
from uqreg.families import Parameter


def parameter_site(
    parameters: Mapping[str, Parameter], priors: Mapping[str, Prior]
) -> tuple[Site, Array]:
    """Pack the priors of a family's own parameters, with free values to start from."""
    settled = []
    for name, parameter in parameters.items():
        prior = priors[name]
        if prior.kind == "fixed":
            value = prior.arguments[0]
            if not (0 < value < parameter.upper or (value == 0 and name == "sigma")):
                raise UqregError(f"{name} cannot be fixed at {value:g}.")
            prior = Prior("fixed", (value or parameter.lower,))
        settled.append(prior)
    start, lower, upper = (
        np.array([getattr(each, field) for each in parameters.values()], dtype=float)
        for field in ("start", "lower", "upper")
    )
    site = Site.of(list(parameters), settled, lower, upper)
    return site, site.unconstrain(start, start)


def input_error_parts(population: Population) -> tuple[Site, Array]:
    """Pack priors for the true inputs' means and log scales, relative to their estimates."""
    count = 2 * len(population.covariance)
    site = Site.of(["x_err"] * count, [Prior("normal", (0.0, 1.0))] * count, -np.inf, np.inf)
    return site, np.zeros(count)


def padded_rows(training: Training, run: slice, size: int) -> tuple[slice | Array, Array]:
    """Index a run of rows, padded to `size` with weightless copies of its own; also the weights."""
    length = len(training.y[run])
    chosen = run if length == size else run.start + np.arange(size) % length
    return chosen, training.weights[chosen] * (np.arange(size) < length)


@dataclass(frozen=True)
class Problem:
    """A plan and the rows to fit it on."""

    plan: Plan
    training: Training

    @cached_property
    def sources(self) -> dict[Effect, Group | Smooth | Array]:
        """Each effect, with the group, the smooth or the mask of columns that it stands for."""
        design = self.training.rows.design
        sources: dict[Effect, Group | Smooth | Array] = {}
        for role, predictor in self.plan.predictors.items():
            for smooth in predictor.smooths:
                sources[Effect(f"effect{len(sources)}", "smooth", role, smooth.size - 2)] = smooth
        for kind in ("horseshoe", "lasso"):
            if (mask := self.plan.predictors[MEAN].where(kind)).any():
                sources[Effect(f"effect{len(sources)}", kind, MEAN, int(mask.sum()))] = mask
        for group in design.groups:
            levels, columns = len(design.levels(group)), sum(group.terms.sizes)
            correlated = group.correlated and columns > 1
            effect = Effect(f"effect{len(sources)}", "group", MEAN, levels, columns, correlated)
            sources[effect] = group
        return sources

    @cached_property
    def structure(self) -> Structure:
        """The shape of the model."""
        plan = self.plan
        return Structure(
            plan.family, tuple(plan.parameters), tuple(plan.predictors), tuple(self.sources)
        )

    @cached_property
    def population(self) -> Population | None:
        """The spread of the features that have errors, if any do."""
        return describe_population(self.training) if errors_of(self.training.rows) else None

    def _uncertain_columns(self) -> Array:
        """Find each feature that has errors among the ordinary coefficients."""
        design, predictor = self.training.rows.design, self.plan.predictors[MEAN]
        names = np.array(predictor.names)[self.ordinary(MEAN)].tolist()
        every = [design.terms, design.noise_terms, *(group.terms for group in design.groups)]
        products = [t for terms in every if terms for t in terms.terms if isinstance(t, Product)]
        for name in errors_of(self.training.rows):
            if name not in names or sum(name in dict(term.parts) for term in products) > 1:
                raise UqregError(
                    f"With x_err, {name!r} must enter the model once, as a plain term. For a "
                    f"curve in it, use BayesianNonlinear."
                )
        return np.array([names.index(name) for name in errors_of(self.training.rows)])

    def ordinary(self, role: str) -> Array:
        """Mark the columns of a predictor whose priors have a known scale."""
        return ~self.plan.predictors[role].where(*SPARSE)

    def parameters(self) -> tuple[Inputs, Layout, Array, int, int]:
        """Return the inputs, the layout, a starting point, and the counts that `Model` takes."""
        plan = self.plan
        sites, constants, start = {}, {}, {}
        sites["aux"], start["aux"] = parameter_site(plan.parameters, plan.priors)
        if NOISE in plan.predictors:
            constants["range"] = np.array(plan.parameters[plan.dispersion][2:])
        for effect, source in self.sources.items():
            for part, (names, priors, typical) in self._scale_priors(effect, source).items():
                sites[f"{effect.key}/{part}"] = site = Site.of(names, priors, 0.0, np.inf)
                start[f"{effect.key}/{part}"] = site.unconstrain(typical, typical)
            if isinstance(source, Group) and effect.correlated:
                constants[effect.key] = np.array(plan.priors[f"cor({source.name})"].arguments[0])
                start[f"{effect.key}/cor"] = np.zeros(effect.columns * (effect.columns - 1) // 2)
        if self.population is not None:
            sites["x_err"], start["x_err"] = input_error_parts(self.population)
            constants |= {
                "x_err": self.population.covariance,
                "uncertain": self._uncertain_columns(),
            }
        scales = sum(map(len, start.values()))

        for role, predictor in plan.predictors.items():
            kept = np.flatnonzero(self.ordinary(role))
            names, priors = [predictor.names[k] for k in kept], [predictor.priors[k] for k in kept]
            sites[role] = site = Site.of(names, priors, -np.inf, np.inf)
            start[role] = site.unconstrain(self._start(role)[kept], predictor.units[kept])
        head = sum(map(len, start.values()))

        start |= {effect.key: np.zeros(effect.levels * effect.columns) for effect in self.sources}
        layout = tuple((name, len(values)) for name, values in start.items())
        return Inputs(sites, constants, {}), layout, np.concatenate([*start.values()]), scales, head

    def _scale_priors(
        self, effect: Effect, source: Group | Smooth | Array
    ) -> dict[str, tuple[list[str], list[Prior], Array]]:
        """Give the names, priors and starting values of an effect's scales."""
        plan = self.plan
        if isinstance(source, Group | Smooth):
            if isinstance(source, Group):
                names = group_scale_names(self.training.rows.design, source)
                columns = self.training.rows[:4_096].matrix(source.terms)
                typical = 0.5 * plan.scale.unit / np.sqrt((columns**2).mean(axis=0)).clip(1e-12)
            else:
                names = [plan.predictors[effect.predictor].scale_name(source)]
                typical = np.array([0.5 * (plan.scale.unit if effect.predictor == MEAN else 1)])
            return {"sd": (names, [plan.priors[name] for name in names], typical)}

        # Sparse slopes are measured in their default prior's width.
        count = effect.levels
        if effect.kind == "lasso":
            overall, local = Prior("half_student_t", (3.0, 0.2)), Prior("exponential", (1.0,))
        else:  # the overall scale that Piironen and Vehtari (2017) derive
            given = plan.predictors[MEAN].priors[int(np.argmax(source))].arguments
            expected = min(given[0] if given else min(5.0, count / 2), count - 0.5)
            overall = Prior("half_cauchy", (0.4 * expected / (count - expected) / plan.count**0.5,))
            local = Prior("half_cauchy", (1.0,))
        return {
            "sd": ([effect.kind], [overall], np.array(overall.arguments[-1:])),
            "local": ([effect.kind] * count, [local] * count, np.ones(count)),
        }

    def _start(self, role: str) -> Array:
        """Start with a predictor that is as level as the columns allow."""
        predictor: PredictorPlan = self.plan.predictors[role]
        coef = np.zeros(len(predictor.names))
        if role == MEAN and predictor.terms.has_intercept:
            coef[0] = self.plan.scale.center
        elif role == MEAN and len(coef):
            matrix = predictor.matrix(self.training.rows[:4_096]) * predictor.units
            level = np.full(len(matrix), self.plan.scale.center)
            coef = np.linalg.lstsq(matrix, level, rcond=1e-6)[0] * predictor.units
        return coef

    def batch(self, run: slice, size: int, weight: float = 1.0) -> Batch:
        """Gather a run of rows, padded to `size`."""
        training = self.training
        chosen, weights = padded_rows(training, run, size)
        rows, weights = training.rows[chosen], weight * weights
        matrices = {role: each.matrix(rows) for role, each in self.plan.predictors.items()}
        codes, units = {}, self.plan.predictors[MEAN].units
        for effect, source in self.sources.items():
            if isinstance(source, Group):
                matrices[effect.key] = rows.matrix(source.terms)
                codes[effect.key] = rows.values[source.factor].astype(np.int32)
            elif isinstance(source, Smooth):
                matrices[effect.key] = source.basis(rows.filled(source.name))[:, :-2]
            else:
                matrices[effect.key] = matrices[MEAN][:, source] * units[source]
        if not self.ordinary(MEAN).all():
            matrices[MEAN] = matrices[MEAN][:, self.ordinary(MEAN)]
        if self.population is not None:
            residuals, errors, _ = self.population
            matrices |= {"residuals": residuals[chosen], "errors": errors[chosen]}
        return Batch(training.y[chosen], weights, dict(rows.known), matrices, codes)
