"""Time every estimator and command, one axis at a time, with OLS beside statsmodels."""

import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import Experiment, draw_target, show, timed

import uqreg
from uqreg.families import FAMILIES

ESTIMATORS = ("OLS", "BayesianLinear", "DeepEnsemble")


def table(rows: int, columns: int, family: str = "gaussian") -> tuple[np.ndarray, np.ndarray]:
    """Draw from a GLM."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns))
    eta = 0.3 + X @ rng.normal(0, 0.5 / columns**0.5, columns)
    return X, draw_target(family, eta, rng)


def operations(model: str, rows: int, columns: int) -> dict[str, float]:
    """Time a first fit of this shape, a refit, and what can be done with the result."""
    X, y = table(rows, columns, "gaussian" if model in ESTIMATORS else model)
    estimator = getattr(uqreg, model)() if model in ESTIMATORS else uqreg.BayesianGLM(family=model)
    seconds = {name: timed(lambda: estimator.fit(X, y))[0] for name in ("first_fit", "refit")}
    new, target = (each[: 20_000 if model in ESTIMATORS else 2_000] for each in (X, y))
    with tempfile.TemporaryDirectory() as folder:
        seconds["save"], _ = timed(lambda: estimator.save(Path(folder, "model")))
        seconds["load"], _ = timed(lambda: uqreg.load(Path(folder, "model")))
    members: dict[str, Any] = {
        "predict": lambda: estimator.predict(new),
        "to_frame": lambda: estimator.predict_dist(new).to_frame(),
        "logpdf": lambda: estimator.predict_dist(new).logpdf(target),
        "sample": lambda: estimator.predict_dist(new).sample(100),
        "evaluate": lambda: uqreg.evaluate(estimator, new, target),
    }
    rates = {f"{name}_rows_per_s": len(new) / timed(work)[0] for name, work in members.items()}
    tracemalloc.start()
    members["to_frame"]()
    peak = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    return seconds | rates | {"to_frame_mb": peak}


def against_statsmodels(rows: int) -> dict[str, float]:
    """Fit 20 columns and compute both intervals for every row; the best of three."""
    import statsmodels.api as sm

    X, y = table(rows, 20)
    ways = {
        "uqreg": lambda: uqreg.OLS().fit(X, y).predict_dist(X).to_frame(),
        "statsmodels": lambda: sm.OLS(y, sm.add_constant(X)).fit().get_prediction().summary_frame(),
    }
    return {name: min(timed(work)[0] for _ in range(3)) for name, work in ways.items()}


def commands() -> dict[str, float]:
    """Time whole processes; the best of five."""
    X, y = table(200, 5)
    with tempfile.TemporaryDirectory() as folder:
        data = pd.DataFrame(X).add_prefix("x")
        data.assign(y=y).to_csv(Path(folder, "data.csv"), index=False)
        uqreg.DeepEnsemble().fit(data, y).save(Path(folder, "model"))
        lines = {
            "import uqreg": ["-c", "import uqreg"],
            "import sklearn, pandas": ["-c", "import sklearn, pandas"],
            "uqreg --help": ["-m", "uqreg", "--help"],
            "uqreg predict": ["-m", "uqreg", "predict", "model", "data.csv", "--out", "out.csv"],
            "uqreg score": ["-m", "uqreg", "score", "model", "data.csv"],
        }

        def seconds(words: list[str]) -> float:
            line = [sys.executable, *words]
            return timed(lambda: subprocess.run(line, cwd=folder, check=True, capture_output=True))[
                0
            ]

        return {name: min(seconds(words) for _ in range(5)) for name, words in lines.items()}


def main() -> None:
    """Run the parts that were asked for."""
    run = Experiment(
        __file__, __doc__, "commands", "statsmodels", "estimators", "families", "sizes"
    )
    cases = [(model, 10_000, 5) for model in ESTIMATORS] * run.wants("estimators")
    cases += [(name, 10_000, 5) for name in FAMILIES if name != "binomial"] * run.wants("families")
    if run.wants("sizes") and not run.quick:
        shapes = [(100, 5), (100_000, 5), (1_000_000, 5), (10_000, 500)]
        cases += [(model, *shape) for model in (*ESTIMATORS, "poisson") for shape in shapes]
    if run.wants("commands"):
        show("Commands, in seconds", pd.Series(run.measure(commands)))
    if run.wants("statsmodels"):
        rows = [run.measure(against_statsmodels, rows=count) for count in (10_000, 1_000_000)]
        show("OLS with intervals, in seconds", pd.DataFrame(rows))
    if cases:
        rows = [run.measure(operations, model=m, rows=n, columns=p) for m, n, p in cases]
        show("Operations", pd.DataFrame(rows))


if __name__ == "__main__":
    main()
