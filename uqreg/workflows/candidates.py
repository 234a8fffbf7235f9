"""The models worth trying for a target, the simplest first."""

import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from uqreg.arrays import Array
from uqreg.benchmark.config import ModelConfig
from uqreg.benchmark.models import OURS, build_model, class_of
from uqreg.errors import UqregError, unknown

SHORT_NAMES = {
    "ols": "OLS",
    "linear": "BayesianLinear",
    "glm": "BayesianGLM",
    "nonlinear": "BayesianNonlinear",
    "ensemble": "DeepEnsemble",
    "dropout": "MCDropout",
}
_LEAST_ROWS_FOR_ENSEMBLE = 40


class TargetKind(NamedTuple):
    """What a target looks like, and the families that suit it."""

    description: str
    families: tuple[str, ...]
    ensemble_family: str = "auto"


def describe_target(y: Array) -> TargetKind:
    """Look at the target's values."""
    values, zeros = np.unique(y), np.mean(y == 0)
    if set(values) == {0, 1}:
        return TargetKind("binary", ("bernoulli",), "bernoulli")
    # Whole numbers far from zero, such as prices or years, behave as continuous ones do.
    if (values % 1 == 0).all() and 0 <= values[0] <= 2 and np.median(y) <= 50 and len(values) > 1:
        extra = ("zero_inflated_negative_binomial",) if zeros > 0.1 else ()
        graded = ("ordinal",) if values[-1] <= 10 and len(values) == np.ptp(values) + 1 else ()
        families = ("poisson", "negative_binomial", *extra, *graded)
        return TargetKind(
            "a count", families, "ordinal" if graded and not zeros else "negative_binomial"
        )
    if values[0] == 0 and 0.05 < zeros < 1:
        families = ("hurdle_gamma", "hurdle_lognormal", "tweedie")
        return TargetKind("zero or a positive amount", families, "hurdle_gamma")
    if values[0] > 0:
        share = ("beta",) if values[-1] < 1 else ()
        return TargetKind("positive", ("gaussian", "student_t", "lognormal", "gamma", *share))
    return TargetKind("continuous", ("gaussian", "student_t"))


def choose_candidates(
    y: Array, model: str | None, options: Mapping[str, Any], seed: int
) -> tuple[str, dict[str, Any]]:
    """Describe the target, and build every model that suits it and the user's choices."""
    kind = describe_target(y)
    if "trials" in options:
        kind = TargetKind("a number of successes", ("binomial",), "binomial")
    if "quantile" in options or "family" in options:
        family = options.get("family", "asymmetric_laplace")
        kind = TargetKind(kind.description, (family,), family)
    elif "censoring" in options or "y_err" in options or "x_err" in options:
        kind = TargetKind(kind.description, ("gaussian", "student_t"))

    specs: dict[str, dict[str, Any]] = {
        f"{family} GLM": {"type": "BayesianGLM", "family": family}
        for family in kind.families
        if family != "auto"
    }
    specs["ensemble"] = {"type": "DeepEnsemble", "family": kind.ensemble_family}
    if model is not None:
        names = {name.casefold(): name for name in OURS} | SHORT_NAMES
        if model.casefold() not in names:
            raise unknown("model", model, SHORT_NAMES)
        chosen = names[model.casefold()]
        specs = {k: s for k, s in specs.items() if s["type"] == chosen} or {
            chosen: {"type": chosen}
        }
    else:
        if len(y) < _LEAST_ROWS_FOR_ENSEMBLE and len(specs) > 1:
            del specs["ensemble"]
        specs = {k: s for k, s in specs.items() if _takes(s, options)} or specs
    if reserved := {"type", "import", "tune"} & set(options):
        raise UqregError(f"--set cannot change {reserved.pop()}.")
    return kind.description, {
        k: build_model(ModelConfig(**s | dict(options)), seed) for k, s in specs.items()
    }


def _takes(spec: Mapping[str, Any], options: Mapping[str, Any]) -> bool:
    return set(options) <= set(inspect.signature(class_of(ModelConfig(**spec))).parameters)
