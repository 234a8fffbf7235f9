"""What conformal intervals, chosen experiments and modelled input errors gain."""

import numpy as np
import pandas as pd
from common import Experiment, development_tables, show
from sklearn.ensemble import HistGradientBoostingRegressor

from uqreg import BayesianLinear, BayesianNonlinear, Conformal, DeepEnsemble
from uqreg.benchmark.peers import TableEncoder
from uqreg.benchmark.problems import PROBLEMS


def conformal(table: str, seed: int) -> dict[str, float]:
    """Give both methods the same 60% to fit on, 20% to calibrate on and 20% to test on."""
    from mapie.regression import ConformalizedQuantileRegressor

    X, y = development_tables()[table]
    order = np.random.default_rng(seed).permutation(len(y))
    rows = np.split(order, [int(0.6 * len(y)), int(0.8 * len(y))])
    train, held, (X_test, y_test) = ((X.iloc[each], y.iloc[each].to_numpy()) for each in rows)
    ours = Conformal(DeepEnsemble(random_state=seed).fit(*train)).calibrate(*held)
    encode = TableEncoder().fit(train[0]).transform
    boosting = HistGradientBoostingRegressor(loss="quantile", random_state=seed)
    mapie = ConformalizedQuantileRegressor(boosting, confidence_level=0.9)
    mapie.fit(encode(train[0]), train[1]).conformalize(encode(held[0]), held[1])
    theirs = mapie.predict_interval(encode(X_test), symmetric_correction=True)[1][..., 0].T
    result = {}
    for name, (lower, upper) in [
        ("ours", ours.predict_dist(X_test).interval(0.9)),
        ("mapie", theirs),
    ]:
        result[f"{name}_cover"] = np.mean((lower <= y_test) & (y_test <= upper))
        result[f"{name}_width"] = np.mean(upper - lower)
    return result


def choosing(goal: str, rule: str, seed: int) -> dict[str, float]:
    """Start from a few rows of a pool, and measure 15 more, one at a time."""
    rng = np.random.default_rng(seed)
    if goal == "optimum":
        pool, start = PROBLEMS["friedman"].draw(2_000, seed), 15
        X, mean, y, model = pool.X, pool.mean, pool.y, DeepEnsemble(effort="low", random_state=seed)
    else:
        X, start = pd.DataFrame(rng.normal(size=(2_000, 5))), 8
        mean = X.to_numpy() @ rng.normal(size=5)
        y, model = rng.normal(mean), BayesianLinear()
    seen = list(range(start))
    for _ in range(15):
        value = rng.random(len(y))
        if rule != "random":
            p = model.fit(X.iloc[seen], y[seen]).predict_dist(X)
            value = (
                p.expected_improvement(p.mean[seen].max())
                if goal == "optimum"
                else p.information_gain()
            )
        value[seen] = -np.inf
        seen.append(int(value.argmax()))
    if goal == "optimum":
        return {"loss": mean.max() - mean[seen].max()}
    return {"loss": np.sqrt(np.mean((model.fit(X.iloc[seen], y[seen]).predict(X) - mean) ** 2))}


def input_errors(model: str, modelled: bool, seed: int) -> dict[str, float]:
    """Fit 200 rows whose input has errors of half its deviation; test 90% intervals."""
    rng, grid = np.random.default_rng(seed), np.linspace(-1.5, 1.5, 31)
    options = {"x_err": {"x": 0.5} if modelled else None, "random_state": seed}
    truth, estimator, slope = {
        "linear": (lambda x: 2 * x, BayesianLinear(**options), ("x", 2.0)),
        "nonlinear": (
            lambda x: 2 * np.exp(0.7 * x),
            BayesianNonlinear("a * exp(b * x)", start={"a": 1, "b": 1}, draws=1_000, **options),
            ("b", 0.7),
        ),
        "ensemble": (lambda x: 2 * np.tanh(x), DeepEnsemble(**options), None),
    }[model]
    x = rng.normal(size=200)
    estimator.fit({"x": rng.normal(x, 0.5)}, rng.normal(truth(x), 0.4))
    lower, upper = estimator.predict_dist({"x": grid}).mean_interval(0.9)
    result = {"function": np.mean((lower < truth(grid)) & (truth(grid) < upper))}
    if slope is not None:
        row = estimator.summary(0.9).loc[slope[0]]
        result["slope"] = float(row["lower"] < slope[1] < row["upper"])
    return result


def main() -> None:
    """Run the parts that were asked for."""
    run = Experiment(__file__, __doc__, "conformal", "choosing", "input_errors")
    share = 4 if run.quick else 1
    if run.wants("conformal"):
        rows = [
            run.measure(conformal, table=t, seed=s)
            for t in development_tables()
            for s in range(1 if run.quick else 3)
        ]
        table = pd.DataFrame(rows).drop(columns="seed").groupby("table").mean()
        table["ratio"] = table["ours_width"] / table["mapie_width"]
        show(
            f"Width over MAPIE's: {np.exp(np.log(table['ratio']).mean()):.3f}",
            table,
        )
    if run.wants("choosing"):
        cases = [
            (goal, rule, seed)
            for goal, count in [("optimum", 12), ("fit", 100)]
            for rule in ("chosen", "random")
            for seed in range(count // share)
        ]
        rows = [
            run.measure(choosing, goal=goal, rule=rule, seed=seed) for goal, rule, seed in cases
        ]
        show(
            "Regret, or error to the true mean",
            pd.DataFrame(rows).groupby(["goal", "rule"])["loss"].agg(["mean", "sem"]),
        )
    if run.wants("input_errors"):
        counts = {"linear": 200, "nonlinear": 100, "ensemble": 10}
        rows = [
            run.measure(input_errors, model=m, modelled=k, seed=s)
            for m, n in counts.items()
            for k in (True, False)
            for s in range(n // share)
        ]
        show(
            "Coverage",
            pd.DataFrame(rows)
            .groupby(["model", "modelled"])[["slope", "function"]]
            .agg(["mean", "sem"]),
        )


if __name__ == "__main__":
    main()
