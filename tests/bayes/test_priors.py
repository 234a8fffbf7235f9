import contextlib

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as s
from numpy.testing import assert_allclose

from tests.support import line
from uqreg import OLS, BayesianLinear, UqregError
from uqreg.bayes.priors import Prior, distribution


def test_prior_predictive_and_priors_in_words():
    X, y = line(40)
    priors = {"Intercept": "normal(5, 1)", "x": "normal(0, 2)", "sigma": "half_normal(3)"}
    model = BayesianLinear(priors=priors, random_state=0).fit(X, y)
    p = model.prior_predictive({"x": [0.0, 2.0]})
    assert_allclose(
        [p.mean, p.epistemic_var, p.aleatoric_var], [[5, 5], [1, 17], [9, 9]], rtol=0.12
    )
    assert model.priors_ == priors
    assert (
        "x has the prior normal(0, 2): with probability 95%, between -3.92 and 3.92."
        in model.describe_priors()
    )


def test_a_prior_can_bound_a_slope():
    X, y = line(30)
    assert (
        BayesianLinear(priors={"x": "uniform(0, 1.5)"}, random_state=0)
        .fit(X, y)
        .posterior_draws()["x"]
        < 1.5
    ).all()


@pytest.mark.parametrize(
    "text",
    [
        *("normal(1, 2)", "student_t(3, 1, 2)", "cauchy(1, 2)", "laplace(1, 2)", "half_normal(2)"),
        *("half_cauchy(2)", "half_student_t(3, 2)", "exponential(2)", "gamma(2, 3)"),
        *("inverse_gamma(2, 3)", "lognormal(1, 2)", "beta(2, 3)"),
    ],
)
def test_scipy_and_numpyro_read_a_prior_alike(text):
    prior, values = Prior.parse(text), np.array([0.2, 0.7])
    assert str(prior) == text
    theirs = jax.jit(lambda at: distribution(prior.kind, prior.arguments).log_prob(at))(values)
    assert_allclose(theirs, prior.log_density(values), 1e-4)


@settings(max_examples=150)
@given(
    s.lists(s.sampled_from([*"(),-.01 ", "normal", "fixed", "uniform", "inf", "1e999", "é"])).map(
        "".join
    )
    | s.text()
)
def test_any_prior_text_is_read_or_refused(text):
    with contextlib.suppress(UqregError):
        assert np.isfinite(Prior.parse(text).arguments).all()


@given(s.floats(-1e300, 1e300), s.floats(1e-300, 1e300))
def test_a_prior_is_written_with_every_digit(center, width):
    prior = Prior("normal", (center, width))
    assert Prior.parse(str(prior)) == prior


def test_the_priors_that_were_used_give_the_same_fit_again():
    X, y = line(60)
    model = BayesianLinear(random_state=0).fit(X, y + 1_234_567_890)
    again = BayesianLinear(priors=model.priors_, random_state=0).fit(X, y + 1_234_567_890)
    pd.testing.assert_frame_equal(again.summary(), model.summary())
    assert "between 1234567879 and 1234567904" in model.describe_priors()


def test_a_column_named_sigma_and_the_noise_stay_apart():
    X, y = line(60, noise=0.5)
    X = X.rename(columns={"x": "sigma"})
    model = BayesianLinear(priors={"noise_sigma": "half_normal(3)"}, random_state=0).fit(X, y)
    assert_allclose(model.summary()["estimate"][["sigma", "noise_sigma"]], [2, 0.5], atol=0.15)
    assert list(model.priors_) == ["Intercept_centered", "sigma", "noise_sigma"]
    assert list(model.posterior_draws()) == list(model.summary().index)


@pytest.mark.parametrize(
    "terms",
    ["year * arm", "year * lat", "year + I(year**2)", "poly(year, 3, raw=True)", "0 + arm / year"],
)
def test_the_origin_of_a_number_does_not_shrink_its_products(terms):
    rng = np.random.default_rng(0)
    data = {"year": rng.integers(2000, 2020, 400), "lat": rng.normal(45, 0.5, 400)}
    data["arm"], years = rng.choice(["a", "b"], 400), data["year"] - 2010
    slope = 0.2 * (data["arm"] == "b") + 0.2 * (data["lat"] - 45) + 0.02 * years
    data["y"] = rng.normal(slope * years)
    ours, ols = (each(formula=f"y ~ {terms}").fit(data) for each in (BayesianLinear, OLS))
    expected = ols.predict_dist(data)
    assert np.abs((ours.predict(data) - expected.mean) / expected.epistemic_std).max() < 0.25


def test_the_origin_of_a_number_does_not_shrink_its_slopes_by_group():
    rng, g, years = np.random.default_rng(0), np.arange(240) // 12, np.arange(240) % 12 - 5.5
    y = rng.normal(rng.normal(size=20)[g] + rng.normal(0, 0.2, 20)[g] * years, 0.5)
    model = BayesianLinear(formula="y ~ year + (1 + year | g)", random_state=0)
    frames, sds = [], []
    for origin in (0, 2010):
        model.fit({"g": g, "year": years + origin, "y": y})
        frames.append(model.predict_dist({"g": [0, 99], "year": [origin + 7] * 2}).to_frame())
        sds.append(model.summary()["estimate"][["sd(g)", "sd(year|g)"]].to_numpy())
    assert np.abs(frames[1] - frames[0]).max(axis=None) < 0.05
    assert sds[1] == pytest.approx([2010 * sds[0][1], sds[0][1]], rel=0.03)
    again = model.set_params(priors=model.priors_).fit({"g": g, "year": years + 2010, "y": y})
    assert again.summary()["estimate"]["sd(g)"] == pytest.approx(sds[1][0])
