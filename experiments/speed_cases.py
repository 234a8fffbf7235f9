"""One case of speed_everywhere.py: a model or a family, a number of rows, a number of columns."""

import json
import resource
import sys
import tempfile
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import draw_target, timed

import uqreg

ESTIMATORS: dict[str, Callable[[], Any]] = {
    "OLS": lambda: uqreg.OLS(),
    "BayesianLinear": lambda: uqreg.BayesianLinear(),
    "DeepEnsemble": lambda: uqreg.DeepEnsemble(random_state=0),
    "MCDropout": lambda: uqreg.MCDropout(random_state=0),
    "BayesianNonlinear": lambda: uqreg.BayesianNonlinear(
        "a * sin(b * x0) + c", start={"a": 1, "b": 2, "c": 0}, random_state=0
    ),
    "Stack": lambda: uqreg.Stack({"a": uqreg.OLS(formula="~ sin(2 * x0)"), "b": uqreg.OLS()}),
    "Conformal": lambda: uqreg.Conformal(uqreg.OLS()),
}
MEMBERS: dict[str, Callable[[Any, Any], Any]] = {
    "mean": lambda p, y: p.mean,
    "std": lambda p, y: p.std,  # the two parts of the variance come with it
    "logpdf": lambda p, y: p.logpdf(y),
    "cdf": lambda p, y: p.cdf(y),
    "quantile": lambda p, y: p.quantile(0.9),
    "interval": lambda p, y: p.interval(),
    "mean_interval": lambda p, y: p.mean_interval(),
    "sample": lambda p, y: p.sample(100),
    "sample_mean": lambda p, y: p.sample_mean(100),
    "total": lambda p, y: p.total(draws=1_000),
    "expected_improvement": lambda p, y: p.expected_improvement(1.0),
}
LONG = 5.0  # seconds; what takes longer is not done again


def table(rows: int, columns: int, family: str | None = None) -> tuple[pd.DataFrame, pd.Series]:
    """Draw from a GLM or, with no family, from a curved mean that a line cannot fit."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, columns))
    eta = 0.3 + x @ rng.normal(0, 0.5 / columns**0.5, columns)
    if family is None:
        eta += np.sin(2 * x[:, 0]) + np.abs(x[:, 1]) * (x[:, 2] > 0) / 2
    X = pd.DataFrame(x).add_prefix("x")
    y = pd.Series(draw_target(family or "gaussian", eta, rng))
    return X.assign(n=9) if family == "binomial" else X, y


def rate(work: Callable[[slice], Any], rows: int, seconds: float) -> float:
    """Measure rows a second, on as many rows as take about `seconds`."""
    count = min(rows, 1_000)
    count = int(np.clip(seconds * count / timed(lambda: work(slice(count)))[0], count, rows))
    return count / timed(lambda: work(slice(count)))[0]


def measure(name: str, rows: int, columns: int) -> dict[str, float]:
    """Time a cold fit, a warm one, and what can be done with the result."""
    X, y = table(rows, columns, None if name in ESTIMATORS else name)
    options = {"family": name, "trials": "n" if name == "binomial" else None, "random_state": 0}
    model = ESTIMATORS[name]() if name in ESTIMATORS else uqreg.BayesianGLM(**options)
    found = {"cold_fit": timed(lambda: model.fit(X, y))[0]}
    found["fit_gb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    if found["cold_fit"] < 3 * LONG:
        found["warm_fit"] = timed(lambda: model.fit(X, y))[0]
    if found.get("warm_fit", LONG) + rows / 20_000 < LONG / 2:
        found["compare"] = timed(lambda: uqreg.compare({"model": model}, X, y, cv=2))[0]
    with tempfile.TemporaryDirectory() as folder:
        found["save"] = timed(lambda: model.save(Path(folder, "model")))[0]
        found["load"] = timed(lambda: uqreg.load(Path(folder, "model")))[0]

    found["predict/s"] = rate(lambda run: model.predict(X[run]), rows, 1.0)
    found["to_frame/s"] = rate(lambda run: model.predict_dist(X[run]).to_frame(), rows, LONG)
    found["evaluate/s"] = rate(lambda run: uqreg.evaluate(model, X[run], y[run]), rows, 0.3)
    for member, use in MEMBERS.items():
        found[f"{member}/s"] = rate(
            lambda run, use=use: use(model.predict_dist(X[run]), y[run]), min(rows, 100_000), 0.05
        )
    if rows / found["predict/s"] < 4 * LONG:
        tracemalloc.start()
        model.predict(X, return_std=True)
        found["predict_gb"] = tracemalloc.get_traced_memory()[1] / 2**30
    return found


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], *map(int, sys.argv[2:]))))
