"""A GLM in the user's terms: its family, its predictors and every prior, given or by default."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, final

import numpy as np

from uqreg.arrays import Array
from uqreg.bayes.glm.columns import FAR_FROM_ZERO, describe_columns, origin_factors
from uqreg.bayes.priors import SPARSE, GivenPriors, Prior, apart_from
from uqreg.design.design import Design, Group, Rows
from uqreg.design.smooth import Smooth
from uqreg.design.terms import INTERCEPT, Terms
from uqreg.design.training import Training
from uqreg.errors import UqregError
from uqreg.families import Family
from uqreg.families.base import Scale
from uqreg.families.zeros import Hurdle

CENTERED = "Intercept_centered"
ZERO_PROB = "zero_prob"
MAX_GROUP_COLUMNS = 8
_WIDTH = 2.5  # of the default priors, in units of the response's scale


class Shrinkage(NamedTuple):
    """The upper levels of a sparse prior."""

    kind: Literal["horseshoe", "lasso"]
    overall: Prior  # of the scale that the slopes share, relative to their widths
    widths: Array  # the size of a large slope, for each column that has this prior


@final
@dataclass(frozen=True)
class Predictor:
    """One linear predictor: its columns, their priors, and its effects."""

    parameter: str | None  # the family's own parameter that it moves; None for the mean
    terms: Terms
    names: tuple[str, ...]
    center: Array  # (p,) subtracted from the columns
    priors: tuple[Prior, ...]
    smooths: tuple[Smooth, ...] = ()
    groups: tuple[Group, ...] = ()
    shrinkage: tuple[Shrinkage, ...] = ()
    # By a group's position, what is subtracted from its columns while it is fitted.
    group_centers: Mapping[int, Array] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The name of what it predicts."""
        return self.parameter or "mean"

    @property
    def prefix(self) -> str:
        """What comes before the names of its coefficients, such as ``sigma:``."""
        return f"{self.parameter}:" if self.parameter else ""

    @property
    def ordinary(self) -> Array:
        """Mark the columns whose priors have a known scale."""
        return ~self.where(*SPARSE)

    def matrix(self, rows: Rows) -> Array:
        """Build the centred design matrix."""
        matrix = rows.matrix(self.terms)
        matrix -= self.center
        return matrix

    def where(self, *kinds: str) -> Array:
        """Mark the columns that have one of these kinds of prior."""
        return np.array([prior.kind in kinds for prior in self.priors], dtype=bool)

    def scale_name(self, smooth: Smooth) -> str:
        """Name the parameter that sets a smooth's roughness."""
        return f"sd({self.prefix}{smooth.name})"

    def scale_names(self, group: Group, design: Design) -> list[str]:
        """Name the standard deviations of a group's effects."""
        columns = group.terms.column_names(design.factors)
        varying = ["" if column == INTERCEPT else f"{column}|" for column in columns]
        return [f"sd({self.prefix}{each}{group.name})" for each in varying]

    def prior_names(self, group: Group, design: Design) -> list[str]:
        """Name the standard deviations that have priors."""
        names = self.scale_names(group, design)
        if self.groups.index(group) in self.group_centers:
            names[0] = f"sd({self.prefix}{CENTERED}|{group.name})"
        return names

    def group_to_raw(self, group: Group) -> Array:
        """Return the ``(k, k)`` map from a group's fitted effects to those of its raw columns."""
        matrix = np.eye(sum(group.terms.sizes))
        matrix[0] -= self.group_centers.get(self.groups.index(group), 0.0)
        return matrix

    @property
    def is_centered(self) -> bool:
        """Whether the first coefficient is an intercept at the column means."""
        return self.names[:1] == (INTERCEPT,) and bool(self.center.any())

    def to_raw(self) -> Array:
        """Return the ``(p, p)`` map from coefficients to those of the raw columns."""
        matrix = np.eye(len(self.names))
        if self.is_centered:
            matrix[0] -= self.center
        return matrix


@final
@dataclass(frozen=True)
class Specification:
    """Everything that states a GLM but its rows."""

    family: Family
    predictors: tuple[Predictor, ...]  # the mean's first
    bounds: Mapping[str, tuple[float, float]]  # of each of the family's own parameters
    priors: Mapping[str, Prior]  # of those, and of each group's and smooth's scale

    @property
    def mean(self) -> Predictor:
        """The predictor of the mean."""
        return self.predictors[0]

    def all_priors(self) -> dict[str, Prior]:
        """List every prior under the name that sets it."""
        listed: dict[str, Prior] = {}
        for predictor in self.predictors:
            listed |= zip(predictor.names, predictor.priors, strict=True)
        if self.mean.is_centered:
            listed = {CENTERED: listed.pop(INTERCEPT), **listed}
        return listed | {apart_from(listed, name): prior for name, prior in self.priors.items()}


def specify(training: Training, family: Family, user_priors: object) -> Specification:
    """Settle the priors: the user's where given, and otherwise ones scaled to these rows."""
    design, given = training.rows.design, GivenPriors(user_priors)
    scale, parameters = training.family_scales(family)
    priors = given.of_family(parameters, design.column_names)

    predictors = [_mean_predictor(training, family, scale, given)]
    if design.noise_terms is not None:
        if not parameters or family.name == "ordinal":
            raise UqregError(f"noise_formula needs a dispersion, which {family.name} lacks.")
        dispersion = next(iter(parameters))
        predictors.append(_parameter_predictor(training, dispersion, design.noise_terms, given))
    if design.zero_terms is not None:
        # A hurdle's zeros are a logistic regression, but inflated ones are only weakly identified.
        width = _WIDTH if isinstance(family, Hurdle) else 1.0
        width *= _crowding(training.weights.sum(), sum(design.zero_terms.sizes))
        zeros = _parameter_predictor(training, ZERO_PROB, design.zero_terms, given, width)
        zeros = replace(zeros, groups=tuple(group for group in design.groups if group.on_zeros))
        predictors += [zeros] if zeros.names or zeros.smooths or zeros.groups else []

    predictors = [_with_group_centers(training, each, given) for each in predictors]
    for predictor in predictors:
        curve, level = _curve_size(family, scale), scale.unit
        if predictor.parameter:
            curve = level = 1.5
        for name in map(predictor.scale_name, predictor.smooths):
            priors[name] = given.get(name) or _scale_prior(family, predictor, curve)
        for group in predictor.groups:
            priors |= _group_priors(training, predictor, group, family, level, given)
    given.check_all_used()
    bounds = {name: (each.lower, each.upper) for name, each in parameters.items()}
    return Specification(family, tuple(predictors), bounds, priors)


def _curve_size(family: Family, scale: Scale) -> float:
    """Give a smooth the prior width of a slope per standard deviation."""
    return _WIDTH * scale.unit / (2 if family.link_name == "log" else 1)


def _scale_prior(family: Family, predictor: Predictor, scale: float) -> Prior:
    """Choose the prior of a learned scale. Through exp, only a light tail keeps means finite."""
    if predictor.parameter or family.link_name == "log":
        return Prior("half_normal", (scale,))
    return Prior("half_student_t", (4.0, scale))


def _smooths_in(design: Design, terms: Terms) -> tuple[Smooth, ...]:
    return tuple(s for s in design.smooths if s.name in terms.smooths)


def _mean_predictor(
    training: Training, family: Family, scale: Scale, given: GivenPriors
) -> Predictor:
    design = training.rows.design
    terms, names = design.terms, design.column_names
    mean, sd, step = describe_columns(training, terms)
    if family.link_name == "identity":
        step = sd  # through a link, a rare level's tiny deviation would allow it an absurd effect
    elif family.link_name == "log" and family.name != "lognormal":
        step = np.where(step == sd, 2 * sd, step)  # a log link's means grow exponentially
    step = step / origin_factors(training.rows, terms)

    def widths(narrowing: float) -> Array:
        plain = _WIDTH * narrowing * scale.unit / step
        if terms.has_intercept:
            return plain
        return np.hypot(plain, _WIDTH * scale.center / np.hypot(mean, sd))  # to reach y's level

    chosen = [
        None if name == INTERCEPT else given.get(name, term.name, "coef", allow=SPARSE)
        for term, span in terms.spans()
        for name in names[span]
    ]
    kinds, count = (
        np.array([prior.kind if prior else "" for prior in chosen]),
        training.weights.sum(),
    )
    # A sparse prior shrinks by itself, so crowding neither counts its columns nor narrows them.
    defaults = widths(_crowding(count, int((~np.isin(kinds, SPARSE)).sum()))).tolist()
    priors = [prior or Prior("normal", (0.0, w)) for prior, w in zip(chosen, defaults, strict=True)]
    shrinkage = tuple(
        Shrinkage(kind, _overall_scale(priors, kind, count), widths(1.0)[kinds == kind])
        for kind in SPARSE
        if kind in kinds
    )

    center = np.zeros(len(names))
    if terms.has_intercept:
        raw, centered = given.get(INTERCEPT), given.get(CENTERED)
        if raw and centered:
            raise UqregError(f"Give a prior for {INTERCEPT} or for {CENTERED}, not both.")
        default = Prior("normal", (scale.center, _WIDTH * scale.unit))
        priors[0] = raw or centered or default
        if raw is None or raw.kind == "flat":
            center[1:] = mean[1:]
    groups = tuple(group for group in design.groups if not group.on_zeros)
    effects = _smooths_in(design, terms), groups, shrinkage
    return Predictor(None, terms, tuple(names), center, tuple(priors), *effects)


def _overall_scale(priors: list[Prior], kind: str, rows: float) -> Prior:
    """Choose the prior of sparse slopes' shared scale; Piironen and Vehtari's for the horseshoe."""
    if kind == "lasso":
        return Prior("half_student_t", (3.0, 0.2))
    own = [prior for prior in priors if prior.kind == kind]
    (expected,) = own[0].arguments or (min(5.0, len(own) / 2),)
    expected = min(expected, len(own) - 0.5)
    return Prior("half_cauchy", (float(expected / (len(own) - expected) / rows**0.5 / _WIDTH),))


def _crowding(rows: float, columns: int) -> float:
    """Narrow the slopes' priors as columns come to rival rows.

    With twice as many rows the data decide. With as many columns as rows the prior does, and the
    slopes together may then explain about the response's variance, not thousands of times it.
    """
    crowded = np.clip(2 * columns / rows - 1, 0, 1) if columns > 3 else 0.0
    return float((_WIDTH * np.sqrt(max(columns, 1))) ** -crowded)


def _parameter_predictor(
    training: Training, parameter: str, terms: Terms, given: GivenPriors, width: float = 1.0
) -> Predictor:
    # The parameter itself is the intercept: its value at the column means.
    design, skip = training.rows.design, int(terms.has_intercept)
    terms = Terms(terms.terms[skip:], terms.sizes[skip:], terms.smooths)
    mean, _, step = describe_columns(training, terms)
    step, prefix = step / origin_factors(training.rows, terms), f"{parameter}:"
    names = tuple(prefix + name for name in terms.column_names(design.factors))
    priors = tuple(
        given.get(name, prefix + term.name, f"{prefix}coef") or Prior("normal", (0.0, width / each))
        for term, span in terms.spans()
        for name, each in zip(names[span], step[span].tolist(), strict=True)
    )
    return Predictor(parameter, terms, names, mean, priors, _smooths_in(design, terms))


def _with_group_centers(training: Training, predictor: Predictor, given: GivenPriors) -> Predictor:
    """Centre the slopes of numbers far from zero, unless the user has a prior for the raw ones.

    With ``(1 + year | g)``, the intercepts at year 0 are huge and follow from the slopes. No
    default prior for them allows that, so the slopes would be shrunk to nothing.
    """
    centers = {}
    for at, group in enumerate(predictor.groups):
        own = given.get(f"sd({predictor.prefix}{group.name})")
        has_slopes = sum(group.terms.sizes) > 1
        if has_slopes and group.correlated and group.terms.has_intercept and not own:
            mean, sd, _ = describe_columns(training, group.terms)
            if (far := np.abs(mean) > FAR_FROM_ZERO * sd).any():
                centers[at] = far * mean
    return replace(predictor, group_centers=centers)


def _group_priors(
    training: Training,
    predictor: Predictor,
    group: Group,
    family: Family,
    unit: float,
    given: GivenPriors,
) -> dict[str, Prior]:
    names = predictor.prior_names(group, training.rows.design)
    if not 1 <= len(names) <= MAX_GROUP_COLUMNS:
        raise UqregError(
            f"A group term takes 1 to {MAX_GROUP_COLUMNS} columns; the one for {group.name} "
            f"has {len(names)}."
        )
    step = describe_columns(training, group.terms).step
    priors = {}
    for name, each in zip(names, step.tolist(), strict=True):
        default = _scale_prior(family, predictor, unit / each)
        priors[name] = given.get(name, f"sd({predictor.prefix}{group.name})") or default
    if group.correlated and len(names) > 1:
        name = f"cor({predictor.prefix}{group.name})"
        priors[name] = given.get(name, allow=("lkj",)) or Prior("lkj", (2.0,))
    return priors
