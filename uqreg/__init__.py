"""Regression that says how sure it is.

Names are imported on first use, so ``import uqreg`` itself is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from uqreg import effects as effects
    from uqreg import plots as plots
    from uqreg.bayes.curves.estimator import BayesianNonlinear as BayesianNonlinear
    from uqreg.bayes.custom.estimator import BayesianModel as BayesianModel
    from uqreg.bayes.glm.estimator import BayesianGLM as BayesianGLM
    from uqreg.bayes.glm.estimator import BayesianLinear as BayesianLinear
    from uqreg.combine.comparison import compare as compare
    from uqreg.combine.conformal import Conformal as Conformal
    from uqreg.combine.inverse import inverse_predict as inverse_predict
    from uqreg.combine.point_model import PointModel as PointModel
    from uqreg.combine.stack import Stack as Stack
    from uqreg.ensemble.dropout import MCDropout as MCDropout
    from uqreg.ensemble.estimator import DeepEnsemble as DeepEnsemble
    from uqreg.errors import UqregError as UqregError
    from uqreg.errors import UqregWarning as UqregWarning
    from uqreg.linear.ols import OLS as OLS
    from uqreg.predictive import Predictive as Predictive
    from uqreg.scoring.evaluation import evaluate as evaluate
    from uqreg.scoring.evaluation import log_lik_scorer as log_lik_scorer
    from uqreg.storage.model_file import load as load

__version__ = "0.2.0"

_HOMES = {
    "OLS": "linear.ols",
    "BayesianLinear": "bayes.glm.estimator",
    "BayesianGLM": "bayes.glm.estimator",
    "BayesianNonlinear": "bayes.curves.estimator",
    "BayesianModel": "bayes.custom.estimator",
    "DeepEnsemble": "ensemble.estimator",
    "MCDropout": "ensemble.dropout",
    "Stack": "combine.stack",
    "Conformal": "combine.conformal",
    "inverse_predict": "combine.inverse",
    "PointModel": "combine.point_model",
    "Predictive": "predictive",
    "compare": "combine.comparison",
    "evaluate": "scoring.evaluation",
    "log_lik_scorer": "scoring.evaluation",
    "load": "storage.model_file",
    "UqregError": "errors",
    "UqregWarning": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("effects", "plots"):
        return import_module(f"uqreg.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'uqreg' has no attribute {name!r}")
    return getattr(import_module(f"uqreg.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
