import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import uqreg
from tests.support import command, line, python
from uqreg.tables import files
from uqreg.workflows.candidates import describe_target


def test_from_a_file_to_scores(run, tmp_path):
    said = run("fit houses.csv --target Price --out model --report page.html --cv 2")
    assert "Leaving aside 'House ID', 'address'" in said
    assert "Chose " in said
    assert "better than OLS" in said
    assert "depend most on" in (tmp_path / "page.html").read_text()

    (tmp_path / "new.csv").write_text("note;TOWN;Area;mean\n=1+1;york;100,5;x\nb;Hull;900;y\n")
    assert "1 lie outside" in run("predict model new.csv --out out.csv")
    out = pd.read_csv("out.csv")
    assert list(out.columns[:6]) == ["note", "TOWN", "Area", "mean", "predicted_mean", "std"]
    assert list(out["note"]) == ["'=1+1", "b"]
    assert out["outside_columns"][1] == "area; town"
    assert out["predicted_mean"][0] == pytest.approx(
        uqreg.load("model").predict({"area": [100.5], "town": ["York"]})[0]
    )
    table, verdict = run("score model houses.csv").split("\n\n")
    assert len([row for row in table.splitlines() if "%" in row]) == 3
    assert "cover as they should" in verdict


def test_options_override_the_choice(run):
    options = "--model linear --set draws=400 --cv 0 --out model"
    run(f"fit houses.csv --formula log(price)~log(area)+(1|town) {options}")
    model = uqreg.load("model")
    assert (type(model).__name__, model.draws) == ("BayesianLinear", 400)
    run("compare houses.csv --target price --family gamma --model glm --drop town --out scores.csv")
    assert list(pd.read_csv("scores.csv")["model"]) == ["ols", "gamma GLM"]
    curve = "--set 'curve=a * area ** b' --set 'start={a: 1000, b: 1}' --cv 0"
    run(f"fit houses.csv --target price --model nonlinear {curve} --out model")
    assert uqreg.load("model").least_squares_["estimate"]["b"] == pytest.approx(1, abs=0.3)


def test_a_long_file_is_streamed_with_a_model_from_python(run, monkeypatch):
    data = pd.read_csv("houses.csv").assign(
        big=lambda d: d["area"] > 100, rooms=lambda d: d["area"] // 50
    )
    data.to_csv("more.csv", index=False)
    model = uqreg.OLS(formula="price ~ area + town + big + C(rooms)").fit(
        data.assign(big=data["area"] > 120)
    )
    model.save("model")
    monkeypatch.setattr(files, "CHUNK_ROWS", 50)
    for name, read in [("out.csv", pd.read_csv), ("out.parquet", pd.read_parquet)]:
        run(f"predict model more.csv --level 0.5 --out {name}")
        assert_allclose(read(name)["lower"], model.predict_dist(data).interval(0.5)[0])
    assert "ols" not in run("score model more.csv")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("fit houses.csv --target prize --out m", "Did you mean 'price'"),
        ("fit houses.csv --out m", "--target"),
        ("fit houses.csv --target address --out m", "not a number"),
        ("fit houses.csv --target price --out houses.csv", "overwrite"),
        ("fit houses.csv --target price --out no/m", "folder that exists"),
        ("fit houses.csv --target price --out m --model forest", "Unknown model"),
        ("fit houses.csv --target price --out m --family poisson --model glm", "whole numbers"),
        ("fit houses.csv --target price --out m --set nonsense=1", "nonsense"),
        ("fit none.csv --target price --out m", "no file"),
        ("fit houses.csv --target price", "--out"),
        ("predict houses.csv houses.csv --out o.csv", "not a uqreg model"),
        ("score none houses.csv", "none"),
        ("run none.yaml --out o", "no config file"),
        ("report .", "no results"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(run, words, cause):
    lines = run(words, status=2).splitlines()
    assert lines[-1].startswith("Error: ")
    assert cause in lines[-1]
    assert not any("Traceback" in line for line in lines)


def test_a_failed_prediction_leaves_the_old_output(run, tmp_path, monkeypatch):
    uqreg.OLS().fit(*line(9)).save("model")
    (tmp_path / "new.csv").write_text("x\n1\n")
    run("predict model new.csv --out out.csv")
    old = (tmp_path / "out.csv").read_text()
    (tmp_path / "new.csv").write_text("x\n1\n2\n3\nfour\n")
    monkeypatch.setattr(files, "CHUNK_ROWS", 2)
    assert "Row 5, column 'x'" in run("predict model new.csv --out out.csv", status=2)
    assert (tmp_path / "out.csv").read_text() == old


@pytest.mark.parametrize(
    ("values", "description"),
    [
        ([0, 1, 1], "binary"),
        ([0, 2, 7, 30], "a count"),
        ([0, 0, 2.5, 300], "zero or a positive amount"),
        ([120_000, 250_000], "positive"),
        ([-1.5, 2], "continuous"),
    ],
)
def test_targets_are_told_apart(values, description):
    assert describe_target(np.array(values, dtype=float)).description == description


def test_help_and_import_load_no_heavy_library():
    loaded = python("import sys, uqreg, uqreg.cli.main; print(*sys.modules)").split()
    assert not {"numpy", "pandas", "sklearn", "jax"} & set(loaded)
    assert "predict" in command("--help").stdout


def test_a_dry_run_lists_the_jobs_and_writes_nothing(run, tmp_path):
    (tmp_path / "run.yaml").write_text("datasets: [{name: diabetes, source: sklearn}]")
    assert run("run run.yaml --dry-run --out results").count("to run") == 5
    assert not (tmp_path / "results").exists()


def test_a_shipped_config_is_found_by_name_from_anywhere(run):
    assert "diabetes" in run("run quickstart --dry-run")


def test_identifiers_and_types_reach_the_output_unchanged(run, monkeypatch):
    sites = pd.array([123_456_789_012_345_678 + k % 3 for k in range(11)] + [None], "Int64")
    data = pd.DataFrame({"site": sites, "x": [*range(11), 11.5], "y": np.cos(np.arange(12))})
    data.to_parquet("in.parquet")
    data.to_csv("in.csv", index=False, float_format="%.15g")
    expected = uqreg.OLS(formula="y ~ C(site) + x").fit(data).predict(data)
    monkeypatch.setattr(files, "CHUNK_ROWS", 5)
    for source in ("in.parquet", "in.csv"):
        run(f"fit {source} --formula y~C(site)+x --model ols --cv 0 --out model")
        for out, read in [("out.csv", pd.read_csv), ("out.parquet", pd.read_parquet)]:
            run(f"predict model {source} --out {out}")
            written = read(out, dtype_backend="pyarrow")
            assert list(written["site"].astype("Int64").fillna(0)) == list(sites.fillna(0))
            assert list(written["x"]) == list(data["x"])
            assert_allclose(written["mean"].astype(float), expected, atol=1e-9)


def test_a_file_of_times_with_a_zone_then_one_without(run):
    times = pd.Series(pd.date_range("2024-01-13", periods=20, freq="5h"))
    data = pd.DataFrame({"at": times.dt.tz_localize("Asia/Kolkata"), "y": 5.0 * np.arange(20)})
    data.to_csv("zoned.csv", index=False)
    data.assign(at=times).to_csv("local.csv", index=False, date_format="%d/%m/%y %H:%M")
    run("fit zoned.csv --target y --model ols --cv 0 --out model")
    for source in ("zoned.csv", "local.csv"):
        run(f"predict model {source} --out out.csv")
        assert_allclose(pd.read_csv("out.csv")["mean"], data["y"], atol=1e-5)


def test_word_grades_from_parquet_are_scored_on_text_that_lacks_one(run):
    X, y = line(40)
    grades = pd.Series(pd.qcut(y, 3, ["poor", "fair", "good"]))
    X.assign(y=grades).to_parquet("train.parquet")
    kept = grades != "poor"
    X.assign(y=grades.str.upper())[kept].to_csv("test.csv", index=False)
    run("fit train.parquet --target y --model ols --cv 0 --out model")
    expected = uqreg.evaluate(uqreg.OLS().fit(X, grades), X[kept], grades.cat.codes[kept] + 1)
    assert f"{expected['log_lik']:.3f}" in run("score model test.csv")


def test_a_model_fitted_on_an_array_reads_x0_and_so_on(run):
    rows = np.random.default_rng(0).normal(size=(12, 3))
    model = uqreg.OLS(formula="~ x1").fit(rows[:, :2], rows[:, 2])
    model.save("model")
    pd.DataFrame({"y": rows[:, 2], "x1": rows[:, 1]}).to_csv("new.csv", index=False)
    run("predict model new.csv --out out.csv")
    assert_allclose(pd.read_csv("out.csv")["mean"], model.predict(rows[:, :2]))
    assert "OLS" in run("score model new.csv")


def test_a_transformed_response_is_predicted_in_the_raw_units(run):
    run("fit houses.csv --formula log(price)~log(area)+town --model ols --cv 0 --out model")
    run("predict model houses.csv --out out.csv")
    out = pd.read_csv("out.csv")
    logs = uqreg.load("model").predict_dist(out)
    assert_allclose(out[["lower", "upper"]].T, np.exp(logs.interval(0.9)))
    assert_allclose(out["mean"], np.exp(logs.mean + logs.var / 2), rtol=0.01)
    assert_allclose(out["std"], out["mean"] * np.sqrt(np.expm1(logs.var)), rtol=0.05)


def test_a_quantile_of_a_transformed_response_is_in_the_raw_units(run):
    options = "--model glm --set quantile=0.9 --cv 0 --out model"
    run(f"fit houses.csv --formula log(price)~log(area) {options}")
    run("predict model houses.csv --out out.csv")
    out = pd.read_csv("out.csv")
    assert_allclose(out["quantile"], np.exp(uqreg.load("model").predict(out)))
    assert (out["price"] < out["quantile"]).mean() == pytest.approx(0.9, abs=0.05)


def test_rows_without_a_target_are_left_aside_and_counted(run):
    data = pd.read_csv("houses.csv")
    data.assign(price=data["price"].mask(data.index < 7)).to_csv("some.csv", index=False)
    data[7:].to_csv("rest.csv", index=False)
    assert "7 rows that have no value" in run("fit some.csv --target price --model ols --out a")
    run("fit rest.csv --target price --model ols --out b")
    assert_allclose(uqreg.load("a").coef_, uqreg.load("b").coef_)
    lines = run("score a some.csv").splitlines()
    lines.remove("Leaving aside 7 rows that have no value of 'price'.")
    assert lines == run("score a rest.csv").splitlines()
    data.assign(price=np.nan).to_csv("none.csv", index=False)
    assert "No row has a value" in run("score a none.csv", status=2)
    assert "No row has a value" in run("fit none.csv --target price --out c", status=2)


def test_fit_says_when_its_intervals_miss_on_held_out_rows(run):
    rng, day = np.random.default_rng(0), np.arange(300)
    data = {"day": day, "x": rng.normal(size=300), "y": rng.normal(size=300) * 1.02**day}
    pd.DataFrame(data).to_csv("growing.csv", index=False)
    line = "fit growing.csv --target y --model ols --out a"
    assert "too narrow" in run(f"{line} --time day")
    assert "too narrow" not in run(line)
