"""Time every estimator, family and command, one axis at a time, with OLS beside statsmodels.

Each case runs in a new process with no compilation cache, so that its first fit is cold.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from common import Experiment, in_new_process, show, timed
from speed_cases import ESTIMATORS, table

import uqreg
from uqreg.families import FAMILIES

BASE = 10_000, 5
OTHER_SHAPES = [(100, 5), (100_000, 5), (1_000_000, 5), (10_000, 500)]
LONG_FITS = [
    ("DeepEnsemble", 500_000, 90),
    ("tweedie", 1_000_000, 20),
    ("nuts", 200_000, 20),
    ("BayesianNonlinear", 1_000_000, 5),
]
CONFIG = """
datasets: [{name: data, path: data.csv, target: y}]
splits: {kind: random, n: 1}
models: {linear: {type: BayesianLinear}}
"""


def operations(model: str, rows: int, columns: int) -> dict[str, float]:
    """Time a model through everything that can be done with it."""
    return in_new_process("speed_cases.py", model, rows, columns)


def interrupt(model: str, rows: int, columns: int) -> dict[str, float]:
    """Press Ctrl-C at several moments of a long first fit; keep the slowest response."""
    waits = [in_new_process("speed_interrupts.py", model, rows, columns, at) for at in (1, 4, 12)]
    return {"seconds": max(each["seconds"] for each in waits)}


def against_statsmodels(rows: int) -> dict[str, float]:
    """Fit 20 columns and compute both intervals for every row; the best of several turns."""
    import statsmodels.api as sm

    X, y = (part.to_numpy().copy() for part in table(rows, 20))
    ways = {
        "uqreg": lambda: uqreg.OLS().fit(X, y).predict_dist(X).to_frame(),
        "statsmodels": lambda: sm.OLS(y, sm.add_constant(X)).fit().get_prediction().summary_frame(),
    }
    turns = range(max(3, 300_000 // rows))
    best = {name: min(timed(work)[0] for _ in turns) for name, work in ways.items()}
    return best | {"ratio": best["statsmodels"] / best["uqreg"]}


def process(words: list[str], folder: str) -> tuple[float, float]:
    """Run Python in a folder with its own compilation cache; return seconds and peak GB."""
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(Path(folder, "compiled"))}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    child = subprocess.Popen([sys.executable, *words], cwd=folder, env=environment, **quiet)
    seconds, (_, status, usage) = timed(lambda: os.wait4(child.pid, 0))
    if status:
        sys.exit(f"{words} failed.")
    return seconds, usage.ru_maxrss / 2**20


def start_up() -> dict[str, float]:
    """Time whole processes that do no work; the best of five."""
    lines = {
        "import uqreg": ["-c", "import uqreg"],
        "import sklearn, pandas": ["-c", "import sklearn, pandas"],
        "uqreg --help": ["-m", "uqreg", "--help"],
    }
    with tempfile.TemporaryDirectory() as folder:
        return {k: min(process(words, folder)[0] for _ in range(5)) for k, words in lines.items()}


def commands(rows: int, columns: int) -> dict[str, float]:
    """Time each command on a CSV file. `compare` comes first and cold; `fit` repeats its work."""
    lines = {
        "compare": "compare data.csv --target y",
        "fit": "fit data.csv --target y --out model",
        "predict": "predict model data.csv --out out.csv",
        "score": "score model data.csv",
        "run": "run config.yaml --out results",
        "report": "report results",
    }
    with tempfile.TemporaryDirectory() as folder:
        X, y = table(rows, columns)
        X.assign(y=y).round(5).to_csv(Path(folder, "data.csv"), index=False)
        Path(folder, "config.yaml").write_text(CONFIG)
        used = {k: process(["-m", "uqreg", *line.split()], folder) for k, line in lines.items()}
    return {name: seconds for name, (seconds, _) in used.items()} | {
        f"{name}_gb": used[name][1] for name in ("fit", "predict")
    }


def main() -> None:
    """Run the parts that were asked for."""
    parts = "statsmodels", "estimators", "families", "sizes", "commands", "interrupts"
    run = Experiment(__file__, __doc__, *parts)
    others = OTHER_SHAPES[:1] if run.quick else OTHER_SHAPES
    cases = [(model, *BASE) for model in ESTIMATORS] * run.wants("estimators")
    cases += [(name, *BASE) for name in list(FAMILIES)[:: 1 + 4 * run.quick]] * run.wants(
        "families"
    )
    cases += [(m, *shape) for m in (*ESTIMATORS, "poisson") for shape in others] * run.wants(
        "sizes"
    )
    cases = [case for case in cases if case[0] != "MCDropout" or case[1] * case[2] <= 50_000]
    if cases:
        rows = [run.measure(operations, model=m, rows=n, columns=p) for m, n, p in cases]
        frame = pd.DataFrame(rows).set_index(["model", "rows", "columns"]).sort_index()
        rates = frame.filter(like="/s")
        show("Seconds, and memory", frame.drop(columns=rates.columns))
        show("Thousands of rows a second", rates.rename(columns=lambda name: name[:-2]) / 1_000)

    if run.wants("commands"):
        show("Starting up, in seconds", pd.Series(run.measure(start_up)))
        rows = [run.measure(commands, rows=n, columns=p) for n, p in sorted([BASE, *others])]
        show("Commands, in seconds", pd.DataFrame(rows))

    if run.wants("interrupts") and not run.quick:
        rows = [run.measure(interrupt, model=m, rows=n, columns=p) for m, n, p in LONG_FITS]
        show("From Ctrl-C to the prompt", pd.DataFrame(rows))

    # Last, since new processes inherit this one's peak memory as their own.
    if run.wants("statsmodels"):
        rows = [run.measure(against_statsmodels, rows=10**power) for power in (4, 5, 6)]
        show("OLS with intervals, in seconds", pd.DataFrame(rows))


if __name__ == "__main__":
    main()
