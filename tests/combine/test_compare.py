import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import KFold, RepeatedKFold, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.support import line
from uqreg import (
    OLS,
    BayesianGLM,
    BayesianLinear,
    PointModel,
    UqregError,
    compare,
    evaluate,
    log_lik_scorer,
)


def test_scores_are_those_of_cross_validation():
    X, y = line(100)
    table = compare({"linear": BayesianLinear()}, X, y, cv=5)
    folds = KFold(5, shuffle=True, random_state=0)
    expected = [
        cross_val_score(m, X, y, cv=folds, scoring=log_lik_scorer).mean()
        for m in (OLS(), BayesianLinear())
    ]
    assert list(table.index) == ["ols", "linear"]
    assert_allclose(table["log_lik"], expected)
    assert table.loc["linear", "log_lik_gain"] == pytest.approx(expected[1] - expected[0])
    assert_allclose(compare([BayesianLinear()], X, y, n_jobs=2)["log_lik"], expected)


def test_a_test_set_scores_as_evaluate_does():
    (X, y), test = line(40), line(50, seed=1)
    row = compare({"flat": OLS(formula="~ 1"), "all": BayesianLinear()}, X, y, test=test).loc[
        "flat"
    ]
    expected = evaluate(OLS(formula="~ 1").fit(X, y), *test, baseline=OLS().fit(X, y))
    assert_allclose(row[expected.index].astype(float), expected)


def test_repeating_folds_does_not_shrink_the_standard_error():
    X, y = line(100)
    models = {"flat": OLS(formula="~ 1"), "all": OLS()}
    errors = [
        compare(models, X, y, cv=RepeatedKFold(n_repeats=k, random_state=0))["log_lik_gain_se"][
            "flat"
        ]
        for k in (1, 6)
    ]
    assert errors[1] == pytest.approx(errors[0], rel=0.1)


def test_a_response_is_never_a_feature_of_another_model():
    X, y = line(100)
    models = {
        "log": OLS(formula="log(price) ~ x"),
        "all": BayesianLinear(),
        "near": KNeighborsRegressor(),
    }
    table = compare(models, X.assign(price=np.exp(y / 3)))
    assert (table["rmse"] > 0.4).all()
    assert table.loc["log", "log_lik_gain"] > 0.1


def test_a_lognormal_and_a_log_formula_score_alike():
    X, y = line(200)
    models = {
        "formula": OLS(formula="log(y) ~ x"),
        "family": BayesianGLM(family="lognormal", random_state=0),
    }
    table = compare(models, X.assign(y=np.exp(y / 2)))
    columns = ["log_lik", "rmse", "crps", "width_90"]
    assert_allclose(
        table.loc["formula", columns].astype(float),
        table.loc["family", columns].astype(float),
        rtol=0.01,
    )


def test_the_baseline_sees_the_same_features_and_exposure():
    rng = np.random.default_rng(0)
    X = line(200)[0].assign(years=rng.uniform(1, 9, 200), g=np.arange(200) % 3)
    y = rng.poisson(X["years"] * (1 + (X["g"] == 1)))
    model = BayesianGLM(family="poisson", formula="~ C(g)", exposure="years", random_state=0)
    table = compare(
        {"glm": model, "same": OLS(formula="~ C(g)", exposure="years")}, X.assign(leak=y), y
    )
    assert table.loc["same", "log_lik_gain"] == pytest.approx(0, abs=1e-12)
    assert set(table["scored_as"]) == {"mass"}


def test_groups_stay_together():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(30), 5)
    X, y = rng.normal(size=(30, 1))[groups], rng.normal(size=30)[groups]
    model = {"near": KNeighborsRegressor(1)}
    assert (
        compare(model, X, y)["rmse"]["near"]
        < 0.3
        < 1
        < compare(model, X, y, groups=groups)["rmse"]["near"]
    )


def test_point_regressors_get_a_calibrated_predictive_without_a_split():
    X, y = line(600)
    y = y + 3 * np.sin(3 * X["x"])
    kernel = make_pipeline(StandardScaler(), KernelRidge(kernel="rbf", gamma=2))
    table = compare({"kernel": kernel, "near": KNeighborsRegressor(15)}, X, y)[1:]
    assert (table["log_lik"] > -1.55).all()
    assert_allclose(table["coverage_90"], 0.9, atol=0.035)
    assert table["epistemic_std"].isna().all()
    p = PointModel(kernel).fit(X, y).predict_dist(X[:3])
    assert_allclose(p.mean, kernel.fit(X, y).predict(X[:3]))
    assert np.isnan(p.mean_interval()).all()


def test_mistakes_are_named():
    X, y = line(20)
    with pytest.raises(UqregError, match="Model 'counts': The poisson"):
        compare({"counts": BayesianGLM(family="poisson")}, X, y)
    with pytest.raises(UqregError, match="kept for OLS"):
        compare({"ols": BayesianLinear()}, X, y)
    with pytest.raises(UqregError, match="Pass y"):
        compare({"a": OLS()}, X)
