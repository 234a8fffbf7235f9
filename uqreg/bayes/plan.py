"""Settle every prior of a model: the user's where given, otherwise one scaled to the data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, final

import numpy as np

from uqreg.arrays import Array, slices
from uqreg.bayes.priors import SPARSE, Prior
from uqreg.design.design import Design, Group, Rows
from uqreg.design.smooth import Smooth
from uqreg.design.terms import INTERCEPT, Product, Terms
from uqreg.design.training import Training
from uqreg.errors import UqregError, unknown
from uqreg.families import Family, Parameter
from uqreg.families.base import Scale

CENTERED = "Intercept_centered"
MEAN, NOISE = "mean", "noise"
MAX_GROUP_COLUMNS = 8
_WIDTH = 2.5  # of the default priors, in units of the response's scale


@final
@dataclass(frozen=True)
class PredictorPlan:
    """The columns of one linear predictor: the mean's, or the noise's."""

    terms: Terms
    smooths: tuple[Smooth, ...]
    prefix: str  # before each name: "" or, say, "sigma:"
    names: tuple[str, ...]
    center: Array  # (p,) subtracted from the columns
    units: Array  # (p,) the size of a large coefficient
    priors: tuple[Prior, ...]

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
class Plan:
    """A model's family, linear predictors and priors."""

    family: Family
    scale: Scale
    count: float
    predictors: Mapping[str, PredictorPlan]
    parameters: Mapping[str, Parameter]  # the family's own
    priors: Mapping[str, Prior]  # of those, and of each group's and smooth's scale

    @property
    def dispersion(self) -> str:
        """The parameter that a noise formula moves."""
        return next(iter(self.parameters))

    def all_priors(self) -> dict[str, Prior]:
        """List every prior under the name that sets it."""
        listed: dict[str, Prior] = {}
        for predictor in self.predictors.values():
            listed |= dict(zip(predictor.names, predictor.priors, strict=True))
        if self.predictors[MEAN].is_centered:
            listed = {CENTERED: listed.pop(INTERCEPT), **listed}
        return listed | dict(self.priors)


def group_scale_names(design: Design, group: Group) -> list[str]:
    """Name the standard deviations of a group's effects."""
    columns = group.terms.column_names(design.factors)
    return [f"sd({group.name})" if c == INTERCEPT else f"sd({c}|{group.name})" for c in columns]


class Choices:
    """The user's priors, which keeps track of the names that could have been meant."""

    def __init__(self, priors: object) -> None:
        if not isinstance(priors, Mapping | None):
            raise UqregError("priors must be a dict such as {'coef': 'normal(0, 1)'}.")
        self._given = {_key(k): (k, Prior.parse(v)) for k, v in (priors or {}).items()}
        self._offered: dict[str, str] = {}

    def get(self, *names: str, allow: tuple[str, ...] = ()) -> Prior | None:
        """Return the prior given under the first of `names` that has one."""
        self._offered |= {_key(name): name for name in names}
        for name in names:
            if _key(name) in self._given:
                prior = self._given[_key(name)][1]
                usual = prior.is_distribution or prior.kind == "fixed"
                if not (prior.kind in allow if "lkj" in allow else usual or prior.kind in allow):
                    raise UqregError(f"The prior {prior} does not suit {name}.")
                return prior
        return None

    def check_all_used(self) -> None:
        """Refuse a prior for something that the model does not have."""
        for key, (name, _) in self._given.items():
            if key not in self._offered:
                raise unknown("parameter in priors:", name, self._offered.values())


def _key(name: object) -> str:
    return "".join(str(name).split())


def plan_parameters(parameters: Mapping[str, Parameter], choices: Choices) -> dict[str, Prior]:
    """Settle the priors of a family's own parameters."""
    return {k: choices.get(k) or Prior.parse(each.prior) for k, each in parameters.items()}


def make_plan(training: Training, family: Family, user_priors: object) -> Plan:
    """Settle the priors for these training rows."""
    design, weights, choices = training.rows.design, training.weights, Choices(user_priors)
    scale, parameters = training.family_scales(family)
    priors = plan_parameters(parameters, choices)

    predictors = {MEAN: _plan_mean(training, family, scale, choices)}
    if design.noise_terms is not None:
        if not parameters or family.name == "ordinal":
            raise UqregError(f"noise_formula needs a dispersion, which {family.name} lacks.")
        predictors[NOISE] = _plan_noise(training, next(iter(parameters)), choices)

    for role, predictor in predictors.items():
        default = _scale_prior(family, _curve_size(family, scale) if role == MEAN else 1.5, role)
        for name in map(predictor.scale_name, predictor.smooths):
            priors[name] = choices.get(name) or default
    for group in design.groups:
        priors |= _plan_group(training, group, family, scale, choices)
    choices.check_all_used()
    return Plan(family, scale, float(weights.sum()), predictors, parameters, priors)


def _curve_size(family: Family, scale: Scale) -> float:
    """Give a smooth the prior width of a slope per standard deviation."""
    return _WIDTH * scale.unit / (2 if family.link_name == "log" else 1)


def _scale_prior(family: Family, scale: float, role: str) -> Prior:
    """Choose the prior of a learned scale. Through exp, only a light tail keeps means finite."""
    if role == NOISE or family.link_name == "log":
        return Prior("half_normal", (scale,))
    return Prior("half_student_t", (4.0, scale))


class _Columns(NamedTuple):
    """Facts about each column of a design matrix."""

    mean: Array
    sd: Array  # for a constant column, its size
    step: Array  # the distance between its values if it has only two, and otherwise `sd`


def _describe_columns(training: Training, terms: Terms) -> _Columns:
    rows, share = training.rows, training.weights / training.weights.sum()
    first = rows[:1].matrix(terms)[0]
    shift, square, low, high = np.zeros((4, len(first)))
    for run in slices(len(rows), 4_096):
        matrix = rows[run].matrix(terms)
        matrix -= first
        shift += share[run] @ matrix
        low, high = np.minimum(low, matrix.min(axis=0)), np.maximum(high, matrix.max(axis=0))
        square += share[run] @ np.square(matrix, out=matrix)
    mean, variance = first + shift, np.maximum(square - shift**2, 0)
    sd = np.where(variance > 0, np.sqrt(variance), np.where(mean != 0, np.abs(mean), 1.0))
    # Only a column with two values has the greatest variance that its range allows.
    two_valued = (variance > 0) & (variance > (1 - 1e-9) * (shift - low) * (high - shift))
    return _Columns(mean, sd, np.where(two_valued, high - low, sd))


def _smooths_in(design: Design, terms: Terms) -> tuple[Smooth, ...]:
    return tuple(s for s in design.smooths if Product(((s.name, False),)) in terms.terms)


def _plan_mean(training: Training, family: Family, scale: Scale, choices: Choices) -> PredictorPlan:
    design = training.rows.design
    terms, names = design.terms, design.column_names
    mean, sd, step = _describe_columns(training, terms)
    if family.link_name == "identity":
        step = sd  # through a link, a rare level's tiny deviation would allow it an absurd effect
    elif family.link_name == "log" and family.name != "lognormal":
        step = np.where(step == sd, 2 * sd, step)  # a log link's means grow exponentially
    units = _WIDTH * _crowding(training.weights.sum(), len(names)) * scale.unit / step
    if not terms.has_intercept:  # the slopes must reach the response's level as well
        units = np.hypot(units, _WIDTH * scale.center / np.hypot(mean, sd))

    priors = []
    for term, span in terms.spans():
        for name, unit in zip(names[span], units[span], strict=True):
            keys = (name, term.name, "coef") if name != INTERCEPT else ()
            priors.append(choices.get(*keys, allow=SPARSE) or Prior("normal", (0.0, float(unit))))

    center = np.zeros(len(names))
    if terms.has_intercept:
        raw, centered = choices.get(INTERCEPT), choices.get(CENTERED)
        if raw and centered:
            raise UqregError(f"Give a prior for {INTERCEPT} or for {CENTERED}, not both.")
        default = Prior("normal", (scale.center, _WIDTH * scale.unit))
        priors[0] = raw or centered or default
        if raw is None or raw.kind == "flat":
            center[1:] = mean[1:]
    smooths = _smooths_in(design, terms)
    return PredictorPlan(terms, smooths, "", tuple(names), center, units, tuple(priors))


def _crowding(rows: float, columns: int) -> float:
    """Narrow the slopes' priors as columns come to rival rows.

    With twice as many rows the data decide. With as many columns as rows the prior does, and the
    slopes together may then explain about the response's variance, not thousands of times it.
    """
    crowded = np.clip(2 * columns / rows - 1, 0, 1) if columns > 3 else 0.0
    return float((_WIDTH * np.sqrt(max(columns, 1))) ** -crowded)


def _plan_noise(training: Training, dispersion: str, choices: Choices) -> PredictorPlan:
    design = training.rows.design
    assert design.noise_terms is not None
    # The dispersion itself is the intercept: its value at the column means.
    skip = int(design.noise_terms.has_intercept)
    terms = Terms(design.noise_terms.terms[skip:], design.noise_terms.sizes[skip:])
    mean, _, step = _describe_columns(training, terms)
    prefix = f"{dispersion}:"
    names = tuple(prefix + name for name in terms.column_names(design.factors))
    priors = tuple(
        choices.get(name, prefix + term.name, f"{prefix}coef") or Prior("normal", (0.0, 1 / each))
        for term, span in terms.spans()
        for name, each in zip(names[span], step[span].tolist(), strict=True)
    )
    return PredictorPlan(terms, _smooths_in(design, terms), prefix, names, mean, 1 / step, priors)


def _plan_group(
    training: Training, group: Group, family: Family, scale: Scale, choices: Choices
) -> dict[str, Prior]:
    names = group_scale_names(training.rows.design, group)
    if not 1 <= len(names) <= MAX_GROUP_COLUMNS:
        raise UqregError(
            f"A group term takes 1 to {MAX_GROUP_COLUMNS} columns; the one for {group.name} "
            f"has {len(names)}."
        )
    step = _describe_columns(training, group.terms).step
    priors = {}
    for name, each in zip(names, step.tolist(), strict=True):
        default = _scale_prior(family, scale.unit / each, MEAN)
        priors[name] = choices.get(name, f"sd({group.name})") or default
    if group.correlated and len(names) > 1:
        name = f"cor({group.name})"
        priors[name] = choices.get(name, allow=("lkj",)) or Prior("lkj", (2.0,))
    return priors
