import re
import time

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import uqreg
from tests.support import line
from uqreg import effects
from uqreg.workflows import selection


def test_groups_are_held_out_and_get_a_mixed_model(run):
    rng, patient = np.random.default_rng(0), np.repeat(np.arange(12), 3)
    X, y = line(36)
    X.assign(Patient=patient, y=y + 3 * rng.normal(size=12)[patient]).to_csv("a.csv", index=False)
    said = run("fit a.csv --target y --groups patient --family gaussian --cv 2 --out model")
    assert "on new groups of 'patient'" in said
    assert "Saved mixed gaussian GLM" in said
    with pytest.raises(uqreg.UqregError, match="patient"):
        uqreg.load("model").predict({"x": [0.0]})
    X.to_csv("new.csv", index=False)
    assert "slope" in run("effects model new.csv --group-effects average")


def test_a_table_with_dates_is_scored_forward(run):
    X, y = line(120)
    days = pd.date_range("2024", periods=120)
    X.assign(day=days, y=y + np.arange(120) ** 2 / 300).to_csv("a.csv", index=False)
    for words, out in [("", "forward.csv"), ("--time none", "shuffled.csv")]:
        said = run(f"compare a.csv --target y --model linear {words} --out {out}")
        assert ("on later values of 'day'" in said) == (not words)
    forward, shuffled = (
        pd.read_csv(f"{name}.csv")["coverage_90"][0] for name in ("forward", "shuffled")
    )
    assert forward < 0.5 < 0.85 < shuffled


def test_counters_and_parcel_numbers_are_left_aside_whatever_their_names(run):
    (X, y), rng = line(60), np.random.default_rng(0)
    aside = {"Nummer": 1 + rng.permutation(70)[:60], "parcel": rng.integers(5e8, 9e8, 60)}
    kept = {"year": np.arange(1960, 2020), "people": np.geomspace(1e5, 1e10, 60).round()}
    X.assign(y=y, **aside, **kept).to_csv("a.csv", index=False)
    assert "aside 'Nummer', 'parcel':" in run("fit a.csv --target y --model ols --cv 0 --out model")
    pd.DataFrame({"dose": np.arange(60), "y": y}).to_csv("a.csv", index=False)
    assert "aside" not in run("fit a.csv --target y --model ols --cv 0 --out model")


def test_scores_by_group_and_period_say_where_coverage_is_off(run):
    X, y = line(1_200)
    uqreg.OLS().fit(X, pd.Series(y, name="y")).save("model")
    rows = X.assign(
        y=y, site=["north", "south"] * 600, day=pd.date_range("2024", periods=1_200, freq="3h")
    )
    rows.to_csv("a.csv", index=False)
    assert "cover as they should" in run("score model a.csv --by SITE")
    rows.assign(y=y + 2 * (rows["day"].dt.month == 3)).to_csv("a.csv", index=False)
    said = run("score model a.csv --by day")
    assert re.search(r"For day 2024-03.*too low", said)
    assert not re.search("For day 2024-0[15]", said)
    assert "lacks 'nothing'" in run("score model a.csv --by nothing", status=2)


def test_clear_losers_are_dropped_and_progress_is_shown(run, monkeypatch):
    X, y = line(1_400)
    X.assign(y=y).to_csv("a.csv", index=False)
    models = {"flat": uqreg.OLS(formula="~ 1"), "line": uqreg.BayesianLinear()}
    monkeypatch.setattr(selection, "choose_candidates", lambda *_: ("continuous", dict(models)))
    said = run("fit a.csv --target y --out model")
    for words in ["After fold 1", "Dropped flat after fold 1", "Stopped after 560", "Saved line"]:
        assert words in said
    assert "Dropped" not in run("compare a.csv --target y")


class Endless(uqreg.OLS):
    def _fit(self, training):
        for _ in range(3_000):
            time.sleep(0.01)
        raise AssertionError("the fit was not interrupted")


def test_the_time_limit_saves_the_best_model_so_far(run, monkeypatch):
    X, y = line(100)
    X.assign(y=y).to_csv("a.csv", index=False)
    models = {"line": uqreg.BayesianLinear(), "endless": Endless()}
    monkeypatch.setattr(selection, "choose_candidates", lambda *_: ("continuous", dict(models)))
    assert "Saved line, fitted on all" in run("fit a.csv --target y --time-limit 1 --out model")
    del models["line"]
    assert "Saved ols, fitted on all 100 rows" in run(
        "fit a.csv --target y --time-limit 0.3 --out model"
    )
    assert "OLS" in run("score model a.csv")


def test_effects_are_those_of_the_library(run):
    run("fit houses.csv --formula log(price)~log(area)+town --model ols --cv 0 --out model")
    model, rows = uqreg.load("model"), pd.read_csv("houses.csv")
    first, second = sorted(set(rows["town"]))[:2]
    assert f"{second} - {first}" in run("effects model houses.csv")
    questions = {
        "--feature Area --by town": effects.slope(model, rows, "area", by="town"),
        f"--feature town --values {second.upper()},{first} --scale ratio": effects.contrast(
            model, rows, "town", [second, first], scale="ratio"
        ),
        "--show average --at area=80,120": effects.average(model, rows, at={"area": [80, 120]}),
    }
    for words, expected in questions.items():
        run(f"effects model houses.csv {words} --out out.csv")
        assert_allclose(
            pd.read_csv("out.csv")[["estimate", "lower"]], expected[["estimate", "lower"]]
        )
    assert "log_lik_loss" in run("effects model houses.csv --show importance")
    run("effects model houses.csv --show explain --of epistemic_std --out out.csv")
    expected = model.predict_dist(rows).in_raw_units().epistemic_std
    assert_allclose(pd.read_csv("out.csv").iloc[:, 1:].sum(axis=1), expected)
    assert "not overwritten" in run("effects model model --out houses.csv", status=2)
    assert "Unknown level" in run("effects model houses.csv --at town=Atlantis", status=2)
