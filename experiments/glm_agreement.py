"""Automatic inference against long NUTS runs, and simulation-based calibration of each route."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import scipy.stats
from common import Experiment, data_folder, draw_target, show, timed

from uqreg import BayesianGLM
from uqreg.families import FAMILIES

Case = tuple[str, pd.DataFrame, dict[str, Any]]


def classic_cases() -> Iterator[Case]:
    """Yield textbook models."""

    def case(name: str, formula: str, **options: Any) -> Case:
        data = pd.read_csv(data_folder("classic") / f"{name}.csv")
        data["seen"] = np.where(data.iloc[:, -1] == 0, "left", "none")
        return f"{name}, {options.get('family', 'gaussian')}", data, {"formula": formula, **options}

    yield case("warpbreaks", "breaks ~ wool * tension", family="poisson")
    yield case(
        "roaches",
        "y ~ roach1 + treatment + senior",
        family="zero_inflated_negative_binomial",
        exposure="exposure2",
    )
    yield case("wells", "switch ~ dist + arsenic", family="bernoulli", link="probit")
    yield case("GasolineYield", "yield ~ C(batch) + temp", family="beta")
    yield case("wine_ordinal", "rating ~ temp + contact + (1 | judge)", family="ordinal")
    yield case("tobin", "durable ~ age + quant", censoring="seen")
    yield case("sleepstudy", "Reaction ~ Days + (1 + Days | Subject)")
    yield case("cbpp", "incidence ~ C(period) + (1 | herd)", family="binomial", trials="size")
    yield case("mcycle", "accel ~ s(times)")
    yield case("cars", "dist ~ speed", noise_formula="~ speed")
    yield case("mtcars", "mpg ~ wt + hp + qsec + drat", priors={"coef": "laplace"})


def hard_cases() -> Iterator[Case]:
    """Yield every family on 15 rows, and posteriors that are far from normal."""
    rng = np.random.default_rng(0)
    for name in FAMILIES:
        x = np.linspace(-1.5, 1.5, 15)
        y = draw_target(name, 0.5 + 0.6 * x, rng)
        options = {"formula": "y ~ x", "family": name} | (
            {"trials": "n"} if name == "binomial" else {}
        )
        yield f"15 rows, {name}", pd.DataFrame({"x": x, "y": y, "n": 9}), options
    data = pd.DataFrame(
        {"x": rng.normal(size=1_000), "g": np.arange(1_000) % 5, "h": np.arange(1_000) % 12}
    )
    binary = {"formula": "y ~ x", "family": "bernoulli"}
    yield "separation", data[:40].assign(y=data["x"] > 0), binary
    yield "rare events", data.assign(y=data.index < 3), binary
    y = data["x"] + rng.normal(size=1_000)
    yield (
        "five groups",
        data[:40].assign(y=y + rng.normal(size=5)[data["g"]]),
        {"formula": "y ~ x + (1 | g)"},
    )
    yield "group scale near zero", data[:120].assign(y=y), {"formula": "y ~ x + (1 | h)"}
    yield "five groups, binary", data[:60].assign(y=y > 0), binary | {"formula": "y ~ x + (1 | g)"}


def agreement(name: str) -> dict[str, Any]:
    """Measure the worst gap over all parameters, in posterior standard deviations."""
    _, data, options = next(
        case for cases in (hard_cases, classic_cases) for case in cases() if case[0] == name
    )
    auto = BayesianGLM(random_state=0, **options).fit(data)
    seconds, _ = timed(lambda: auto.fit(data))
    long = BayesianGLM(inference="nuts", draws=24_000, random_state=1, **options).fit(data)
    ours, reference = auto.summary(), long.summary()
    gaps = (ours - reference).abs().div(reference["std_error"], axis=0).max()
    return {
        "method": auto.diagnostics_["method"],
        "ess": auto.diagnostics_["ess"],
        "seconds": seconds,
        "mean": gaps["estimate"],
        "sd": gaps["std_error"],
        "quantiles": max(gaps["lower"], gaps["upper"]),
    }


ROUTES = {
    "exact": {},
    "laplace": {"family": "poisson", "inference": "laplace"},
    "laplace with groups": {"formula": "~ x + (1 | g)", "inference": "laplace"},
    "nuts": {"family": "poisson", "inference": "nuts", "draws": 400},
}


def calibration(route: str, repeats: int) -> dict[str, float]:
    """Rank parameters drawn from fixed priors among their posterior draws (Talts et al., 2018)."""
    rng, options, ranks = np.random.default_rng(0), ROUTES[route], []
    X = pd.DataFrame({"x": np.linspace(-1, 1, 24), "g": np.arange(24) % 6})
    for seed in range(repeats):
        truth = {"Intercept": rng.normal(), "x": rng.normal()}
        priors = dict.fromkeys(truth, "normal(0, 1)")
        scales = (
            [] if "family" in options else ["sigma", "sd(g)"] if "formula" in options else ["sigma"]
        )
        truth |= {name: abs(rng.normal()) for name in scales}
        priors |= dict.fromkeys(scales, "half_normal(1)")
        eta = (
            truth["Intercept"]
            + truth["x"] * X["x"]
            + rng.normal(0, truth.get("sd(g)", 0), 6)[X["g"]]
        )
        y = rng.normal(eta, truth["sigma"]) if scales else rng.poisson(np.exp(eta))
        model = BayesianGLM(**{"formula": "~ x", **options}, priors=priors, random_state=seed)
        draws = model.fit(X, y).posterior_draws()
        ranks.append({name: (draws[name] < value).mean() for name, value in truth.items()})
    return {
        name: scipy.stats.kstest(column, "uniform").pvalue
        for name, column in pd.DataFrame(ranks).items()
    }


def main() -> None:
    """Run the parts that were asked for."""
    run = Experiment(__file__, __doc__, "agreement", "calibration")
    if run.wants("agreement"):
        names = [case[0] for cases in (hard_cases, classic_cases) for case in cases()]
        rows = [run.measure(agreement, name=name) for name in names[:: 4 if run.quick else 1]]
        show(
            "Worst gap to 24,000 NUTS draws, in posterior sd", pd.DataFrame(rows).set_index("name")
        )
    if run.wants("calibration"):
        rows = [
            run.measure(calibration, route=route, repeats=100 if run.quick else 400)
            for route in ROUTES
        ]
        show("Kolmogorov-Smirnov p-values for uniform ranks", pd.DataFrame(rows).set_index("route"))


if __name__ == "__main__":
    main()
