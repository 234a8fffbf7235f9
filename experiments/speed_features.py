"""Time groups, times, effects, survival, smooths, gaps and checks, on a table as people have it.

Each case runs in a new process with no compilation cache, once cold and, if quick, once more.
"""

import json
import resource
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import Experiment, in_new_process, show, timed
from sklearn.model_selection import GroupKFold, cross_val_score
from speed_everywhere import process

import uqreg
from uqreg import OLS, BayesianGLM, BayesianLinear, Conformal, DeepEnsemble, effects

SIZES = 600, 60_000
LONG = 10.0  # seconds; what takes longer is not done again
TERMS = "arm * age + dose + region"
COLUMNS = ["arm", "age", "dose", "region", "clinic", "day", "hour"]


def visits(rows: int) -> pd.DataFrame:
    """Draw visits to clinics, with labels, dates, gaps and several kinds of target."""
    rng, clinics = np.random.default_rng(1), int(rows**0.5)
    clinic, day = rng.integers(clinics, size=rows), np.sort(rng.integers(730, size=rows))
    age, hour, treated = rng.uniform(20, 80, rows), rng.uniform(0, 24, rows), rng.random(rows) < 0.5
    dose = age / 40 + rng.normal(size=rows)
    eta = 0.3 * (dose - treated * age / 50 + np.sin(hour * np.pi / 12)) + day / 1_500
    eta += 0.3 * rng.normal(size=clinics)[clinic]
    lifetime = 10 * np.exp(eta) * rng.weibull(1.5, rows)
    columns = {
        "arm": np.where(treated, "drug", "placebo"),
        "age": age,
        "dose": np.where(rng.random(rows) < 0.1, np.nan, dose),
        "region": rng.choice(list("ABCDEF"), rows),
        "clinic": [f"c{code}" for code in clinic],
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"),
        "hour": hour,
        "score": eta + rng.normal(0, 0.5, rows),
        "count": rng.poisson(np.exp(eta)),
        "cost": (rng.random(rows) < 0.7) * rng.gamma(2, 50 * np.exp(eta)),
        "months": np.minimum(lifetime, 20),
        "died": lifetime <= 20,
    }
    return pd.DataFrame(columns)


def counts_by_clinic(X: dict[str, Any], y: Any = None) -> None:
    """State a Poisson model with an effect for each clinic."""
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist

    level, slope = numpyro.sample("line", dist.Normal().expand([2]))
    spread = numpyro.sample("spread", dist.HalfNormal())
    with numpyro.plate("clinic", X["clinic"].max() + 1):
        own = numpyro.sample("own", dist.Normal(level, spread))
    numpyro.sample("y", dist.Poisson(jnp.exp(own[X["clinic"]] + slope * X["age"] / 50)), obs=y)


def glm(family: str, formula: str, **options: Any) -> BayesianGLM:
    """Make a seeded GLM."""
    return BayesianGLM(family=family, formula=formula, random_state=0, **options)


def ensemble(target: str, **options: Any) -> DeepEnsemble:
    """Make a seeded ensemble of every feature."""
    return DeepEnsemble(formula=f"{target} ~ {' + '.join(COLUMNS)}", random_state=0, **options)


MODELS: dict[str, Callable[[], Any]] = {
    "OLS with gaps": lambda: OLS(formula=f"score ~ {TERMS}"),
    "Poisson with groups": lambda: glm("poisson", f"count ~ {TERMS} + (1 | clinic)"),
    "smooths by arm": lambda: BayesianLinear(formula="score ~ s(hour, by=arm, period=24) + s(age)"),
    "surface": lambda: BayesianLinear(formula="score ~ te(age, hour)"),
    "hurdle": lambda: glm("hurdle_gamma", f"cost ~ {TERMS}"),
    "survival": lambda: glm("weibull", f"months ~ {TERMS}", event="died"),
    "own model": lambda: uqreg.BayesianModel(counts_by_clinic, random_state=0),
    "Conformal in time": lambda: Conformal(OLS(formula=f"score ~ {TERMS}"), time="day"),
    "ensemble, groups": lambda: ensemble("score", groups="clinic"),
    "ensemble, time, zeros": lambda: ensemble("cost", time="day"),
}
USES: dict[str, Callable[[Any, pd.DataFrame, Any], Any]] = {
    "to_frame": lambda model, data, y: model.predict_dist(data[:5_000]).to_frame(),
    "contrast": lambda model, data, y: effects.contrast(model, data[:5_000], "age"),
    "importance": lambda model, data, y: effects.importance(model, data[:1_000], y(1_000)),
    "explain": lambda model, data, y: effects.explain(model, data[:10], "epistemic_std"),
    "check": lambda model, data, y: model.check(data, y(None)) if hasattr(model, "loo") else None,
}
COMMANDS = {
    "fit --groups": "fit data.csv --target cost --groups clinic --out model",
    "fit --time --report": "fit data.csv --target cost --time day --out model --report page.html",
    "effects": "effects model data.csv",
    "score --by": "score model data.csv --by region",
}


def in_python(name: str, rows: int) -> dict[str, float]:
    """Fit a model and use it."""
    warnings.simplefilter("ignore", uqreg.UqregWarning)
    data, model, own = visits(rows), MODELS[name](), name == "own model"

    def y(count: int | None) -> pd.Series | None:
        return data["count"][:count] if own else None

    seconds = {"first fit": timed(lambda: model.fit(data, y(None)))[0]}
    if seconds["first fit"] < LONG:
        seconds["refit"] = timed(lambda: model.fit(data, y(None)))[0]
    for use, work in USES.items():
        taken, result = timed(partial(work, model, data, y))
        seconds[use] = np.nan if result is None else taken
    if seconds.get("refit", LONG) < 1:
        scoring, cv = uqreg.log_lik_scorer, GroupKFold(3).split(data, groups=data["clinic"])
        work = partial(cross_val_score, model, data, y(None), scoring=scoring, cv=cv)
        seconds["cross_val_score"] = timed(work)[0]
    return seconds | {"peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20}


def model_case(model: str, rows: int) -> dict[str, float]:
    """Run `in_python` in a new process."""
    return in_new_process("speed_features.py", "--case", model, rows)


def commands(rows: int) -> dict[str, float]:
    """Time each command in turn, with one cache of compiled programs."""
    with tempfile.TemporaryDirectory() as folder:
        visits(rows)[[*COLUMNS, "cost"]].to_csv(Path(folder, "data.csv"), index=False)
        return {k: process(["-m", "uqreg", *v.split()], folder)[0] for k, v in COMMANDS.items()}


def main() -> None:
    """Print the tables."""
    run = Experiment(__file__, __doc__, "python", "commands")
    sizes = SIZES[:1] if run.quick else SIZES
    if run.wants("python"):
        rows = [run.measure(model_case, model=name, rows=n) for n in sizes for name in MODELS]
        show("Seconds in Python", pd.DataFrame(rows).set_index(["rows", "model"]))
    if run.wants("commands"):
        show("Seconds for commands", pd.DataFrame([run.measure(commands, rows=n) for n in sizes]))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--case"]:
        print(json.dumps(in_python(sys.argv[2], int(sys.argv[3]))))
    else:
        main()
