"""The saved parts of families, OLS and the wrappers."""

from collections.abc import Callable

import numpy as np

from uqreg.families import FAMILIES
from uqreg.storage.document import Migrations, Part

TAGS = {
    "Conformal": "combine.conformal:Conformal",
    "Scores": "combine.conformal_scores:Scores",
    "Feedback": "combine.conformal_scores:Feedback",
    "Stack": "combine.stack:Stack",
    "LeastSquares": "linear.least_squares:LeastSquares",
    "OLS": "linear.ols:OLS",
}
TAGS |= {
    f"family:{name}": f"{kind.__module__.removeprefix('uqreg.')}:{kind.__name__}"
    for name, kind in FAMILIES.items()
}

_FAMILIES_IN_VERSION_1 = {
    "Gaussian": "gaussian",
    "StudentT": "student_t",
    "AsymmetricLaplace": "asymmetric_laplace",
    "LogNormal": "lognormal",
    "Gamma": "gamma",
    "InverseGaussian": "inverse_gaussian",
    "Poisson": "poisson",
    "NegativeBinomial": "negative_binomial",
    "Bernoulli": "bernoulli",
    "Binomial": "binomial",
    "Beta": "beta",
    "Ordinal": "ordinal",
    "Tweedie": "tweedie",
    "ZeroInflatedPoisson": "zero_inflated_poisson",
    "ZeroInflatedNegativeBinomial": "zero_inflated_negative_binomial",
    "HurdlePoisson": "hurdle_poisson",
    "HurdleNegativeBinomial": "hurdle_negative_binomial",
    "HurdleGamma": "hurdle_gamma",
    "HurdleLogNormal": "hurdle_lognormal",
}


def _family(part: Part) -> Part:
    return Part(f"family:{_FAMILIES_IN_VERSION_1[part.tag]}", part.fields)


def _adding(**fields: object) -> Callable[[Part], Part]:
    return lambda part: Part(part.tag, fields | part.fields, part.options)


@np.errstate(divide="ignore")
def _scores(part: Part) -> Part:
    part.fields["log_tail"] = np.log(part.fields.pop("tail"))
    return part


FROM_VERSION_1: Migrations = {
    **dict.fromkeys(_FAMILIES_IN_VERSION_1, _family),
    "Conformal": _adding(feedback_=None),
    "OLS": _adding(hat_sums_=np.zeros((0, 0))),
    "Scores": _scores,
}
