import json

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.stats as st
from numpy.testing import assert_allclose
from scipy.optimize import curve_fit
from scipy.special import softmax

from tests.support import reference
from uqreg import BayesianNonlinear, UqregError

NIST = [
    *("Bennett5", "BoxBOD", "Chwirut1", "Chwirut2", "DanWood", "ENSO", "Eckerle4"),
    *("Gauss1", "Gauss2", "Gauss3", "Hahn1", "Kirby2", "Lanczos1", "Lanczos2"),
    *("Lanczos3", "MGH09", "MGH10", "MGH17", "Misra1a", "Misra1b", "Misra1c"),
    *("Misra1d", "Nelson", "Rat42", "Rat43", "Roszman1", "Thurber"),
]
CURVE, START = "y ~ top * (1 - exp(-rate * x))", {"top": 5, "rate": 1}


def saturating(n=60, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 8, n)
    return pd.DataFrame({"x": x, "y": 10 * (1 - np.exp(-0.5 * x)) + rng.normal(0, 0.3, n)})


@pytest.mark.filterwarnings("ignore::uqreg.errors.UqregWarning")  # only least squares is at stake
@pytest.mark.parametrize("name", NIST)
def test_nist_certified_values_from_both_starts(name):
    entry = json.loads(reference("nist_nls/certified.json").read_text())[name]
    data = pd.read_csv(reference(f"nist_nls/{name}.csv"))
    for start in (entry["start1"], entry["start2"]):
        start = dict(zip(entry["parameters"], start, strict=True))
        model = BayesianNonlinear(
            f"{entry['response']} ~ {entry['formula']}", start=start, inference="laplace"
        )
        table = model.fit(data).least_squares_
        assert_allclose(table["estimate"], entry["coef"], rtol=1e-4)
        # Lanczos1's residuals are rounding error, so its deviations have fewer digits to give.
        assert_allclose(
            table["std_error"], entry["coef_sd"], rtol=1e-2 if name == "Lanczos1" else 1e-4
        )


def test_expressions_and_functions_agree_with_scipy(tmp_path):
    data = saturating()
    estimate, covariance = curve_fit(
        lambda x, a, b: a * (1 - np.exp(-b * x)), data["x"], data["y"], [5, 1]
    )
    text = BayesianNonlinear(CURVE, start=START, random_state=0).fit(data)
    function = BayesianNonlinear(
        lambda x, top, rate: top * (1 - jnp.exp(-rate * x)), start=START, random_state=0
    )
    function.fit(data[["x"]].to_numpy(), data["y"])
    assert_allclose(text.least_squares_.T, [estimate, np.sqrt(np.diag(covariance))], rtol=1e-4)
    assert_allclose(text.summary()["std_error"][:2], np.sqrt(np.diag(covariance)), rtol=0.1)
    assert_allclose(function.predict(data[["x"]].to_numpy()), text.predict(data), rtol=1e-6)
    with pytest.raises(UqregError, match="Python function, which cannot be saved"):
        function.save(tmp_path / "model")


def test_an_amplitude_on_a_bent_ridge_matches_quadrature():
    data = saturating(200).query("x < 1.2")  # far short of the plateau, so top trades against rate
    priors = {"top": "normal(12, 8)", "rate": "lognormal(-1, 1)", "sigma": "fixed(0.3)"}
    model = BayesianNonlinear(CURVE, start=START, priors=priors, random_state=0).fit(data)
    top, rate = np.meshgrid(np.linspace(2, 50, 700), np.linspace(0.05, 3, 700))
    log_density = st.norm.logpdf(top, 12, 8) + st.lognorm.logpdf(rate, 1, scale=np.exp(-1))
    for x, y in data.to_numpy():
        log_density += st.norm.logpdf(y, top * (1 - np.exp(-rate * x)), 0.3)
    weights = softmax(log_density)
    for name, grid in [("top", top), ("rate", rate)]:
        mean = np.sum(weights * grid)
        sd = np.sum(weights * (grid - mean) ** 2) ** 0.5
        assert model.summary().loc[name, "estimate"] == pytest.approx(mean, abs=0.07 * sd)
        assert model.summary().loc[name, "std_error"] == pytest.approx(sd, rel=0.07)
    assert model.diagnostics_["method"] == "laplace"


def test_bounds_and_priors_hold():
    options = {"bounds": {"top": (None, 9.8)}, "priors": {"rate": "fixed(0.5)"}, "random_state": 0}
    model = BayesianNonlinear(CURVE, start=START, **options).fit(saturating())
    draws = model.posterior_draws()
    assert model.least_squares_.loc["top", "estimate"] == pytest.approx(9.8)
    assert 9.6 < draws["top"].min() < draws["top"].max() < 9.8
    assert (draws["rate"] == 0.5).all()


def test_a_break_point_matches_its_exact_posterior():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 80)
    y = 1 + 0.5 * x - 1.5 * np.maximum(x - 6, 0) + rng.normal(0, 0.4, 80)
    priors = dict.fromkeys(["Intercept", "slope", "change1", "sigma"], "flat")
    row = (
        BayesianNonlinear("segmented(x)", priors=priors, random_state=0)
        .fit({"x": x}, y)
        .summary()
        .loc["break1"]
    )
    grid, log_density = np.linspace(4, 8, 800), []
    for point in grid:  # the other parameters integrate out in closed form
        design = np.column_stack([np.ones(80), x, np.maximum(x - point, 0)])
        squares = np.linalg.lstsq(design, y)[1][0]
        log_density.append(-np.linalg.slogdet(design.T @ design)[1] / 2 - 38 * np.log(squares))
    mass = np.exp(np.array(log_density) - max(log_density))
    mean = np.average(grid, weights=mass)
    sd = np.sqrt(np.average((grid - mean) ** 2, weights=mass))
    assert_allclose(row[["estimate", "std_error"]], [mean, sd], atol=0.1 * sd)


def test_input_errors_do_not_flatten_a_curve():
    rng = np.random.default_rng(0)
    x = rng.normal(size=500)
    data = {"x": x + rng.normal(0, 0.5, 500), "y": 2 * np.exp(0.7 * x) + rng.normal(0, 0.3, 500)}
    rates = [
        BayesianNonlinear(
            "y ~ a * exp(b * x)", start={"a": 1, "b": 1}, x_err=errors, random_state=0
        )
        .fit(data)
        .summary(0.99)
        .loc["b"]
        for errors in (None, {"x": 0.5})
    ]
    assert rates[0]["upper"] < 0.7
    assert rates[1]["lower"] < 0.7 < rates[1]["upper"]


@pytest.mark.parametrize(
    ("curve", "options", "words"),
    [
        (CURVE, {"start": {"top": 1}}, "'rate'"),
        (CURVE, {"start": START | {"extra": 1}}, "does not use"),
        (CURVE, {"start": START, "bounds": {"top": (6, 9)}}, "outside its bounds"),
        ("y ~ log(a - x)", {"start": {"a": 1}}, "not a finite number"),
        ("y ~ a * open(x)", {"start": {"a": 1}}, "Unknown function"),
    ],
)
def test_mistakes_are_named(curve, options, words):
    with pytest.raises(UqregError, match=words):
        BayesianNonlinear(curve, **options).fit(saturating())
