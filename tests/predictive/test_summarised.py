import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support import AUX, family_named
from uqreg import BayesianGLM
from uqreg.families import FAMILIES
from uqreg.predictive.cubature import NormalApproximation
from uqreg.predictive.draws import DrawsBlock
from uqreg.predictive.mixtures import Empirical, Mixture
from uqreg.predictive.summarised import SummarisedBlock


def blocks(name, spread, skewed=False):
    """Make a posterior of correlated draws; return a summary of some rows, and their draws."""
    rng, family = np.random.default_rng(0), family_named(name)
    noise = rng.gamma(2, 0.7, (4, 4_000)) - 1.4 if skewed else rng.normal(size=(4, 4_000))
    coef = np.array([[0.5], [0.6], [-0.3]]) + spread * noise[:3]
    names = family.parameters(np.array([1.0, 2.0, 3.0, 4.0]), np.ones(4))
    aux = {key: AUX[key] * np.exp(spread * (noise[3] + noise[0])) for key in names}
    matrix = np.column_stack(
        [np.ones(16), rng.normal(size=(16, 2)) * np.geomspace(0.1, 2, 16)[:, None]]
    )
    known = {"trials": np.full(16, 9.0)} if name == "binomial" else {}

    def with_draws(rows):
        own = {key: values[None] for key, values in aux.items()}
        return DrawsBlock(
            family, matrix[rows] @ coef, own | {k: v[rows, None] for k, v in known.items()}
        )

    normal = NormalApproximation.of(coef, aux, 10_000)
    cubature = normal and normal.rows(family, [matrix], known, {})
    return SummarisedBlock(with_draws, 16, 4_000, cubature, np.ones(16, bool)), with_draws(
        np.arange(16)
    )


CASES = [(name, 0.015, False) for name in FAMILIES]
CASES += [(name, s, True) for name in ("gaussian", "poisson", "gamma") for s in (0.015, 0.2)]


@pytest.mark.parametrize(("name", "spread", "skewed"), CASES)
def test_results_are_within_half_a_percent_of_an_sd_of_those_from_all_draws(name, spread, skewed):
    summary, drawn = blocks(name, spread, skewed)
    assert summary._simple_laws.any() != skewed
    sd, family = np.sqrt(drawn.moments.var), drawn.family
    law = Mixture(family, np.full((1, 1), 1 / 4_000), *drawn.parameters)
    means = Empirical(np.sort(family.mean(*drawn.parameters), axis=1))
    assert (np.abs(summary.mean - drawn.mean) < 0.005 * sd).all()
    assert (np.abs(np.sqrt(summary.moments[1:]) - np.sqrt(drawn.moments[1:])) < 0.005 * sd).all()
    assert (
        np.abs(np.subtract(summary.mean_law.interval(0.9), means.interval(0.9))) < 0.005 * sd
    ).all()
    for level in (0.05, 0.95):
        ends = summary.law.quantile(level)
        if family.support.discrete:
            assert_allclose(summary.law.cdf(ends), law.cdf(ends), atol=5e-4)
        else:
            assert (law.cdf(ends - 0.005 * sd) <= level).all()
            assert (law.cdf(ends + 0.005 * sd) >= level).all()


@pytest.mark.parametrize(
    "options",
    [
        {"family": "gamma"},
        {"family": "gamma", "link": "inverse"},
        {"family": "gaussian", "noise_formula": "~ x"},
        {"family": "hurdle_gamma", "noise_formula": "~ x"},
    ],
    ids=str,
)
def test_groups_and_further_predictors_predict_as_all_their_draws_do(options):
    rng = np.random.default_rng(0)
    data = {"x": rng.uniform(-1, 1, 2_000), "g": rng.integers(25, size=2_000)}
    data["y"] = rng.gamma(4, np.exp(0.2 * data["x"] + rng.normal(0, 0.15, 25)[data["g"]]) / 4)
    if "hurdle" in options["family"]:
        data["y"] *= rng.random(2_000) < 0.6 + 0.2 * data["x"]
    model = BayesianGLM(formula="y ~ x + (1 | g)", random_state=0, **options).fit(data)
    predictive = model.predict_dist({"x": np.linspace(-1, 1, 26), "g": np.arange(26)})
    summary = predictive.block(slice(None))
    drawn = summary.with_draws(np.arange(26))
    assert summary._simple_moments.sum() > 10
    assert not summary._simple_moments[-1]
    means = np.quantile(drawn.family.mean(*drawn.parameters), [0.05, 0.95], axis=1)
    pairs = [
        (summary.mean, drawn.mean),
        (summary.mean_interval(0.9), means),
        (summary.mean_law.interval(0.9), means),
        (summary.interval(0.9), drawn.interval(0.9)),
    ]
    for ours, expected in pairs:
        assert (np.abs(np.subtract(ours, expected)) < 0.005 * np.sqrt(drawn.moments.var)).all()


def test_a_row_with_a_gap_keeps_the_error_of_its_fill_on_a_large_table():
    rng = np.random.default_rng(0)
    x = rng.normal(size=5_000)
    data = {"x": np.where(rng.random(5_000) < 0.2, np.nan, x), "z": x + rng.normal(size=5_000)}
    model = BayesianGLM(family="poisson", random_state=0).fit(data, rng.poisson(np.exp(2 + x / 2)))
    # Given z, the variance of x is a half, which makes the mean lognormal.
    predictive = model.predict_dist({"x": [np.nan], "z": [0.0]})
    mean = np.exp(2 + 1 / 16)
    assert predictive.std[0] == pytest.approx((mean + mean**2 * np.expm1(1 / 8)) ** 0.5, rel=0.05)


def test_a_fit_on_many_rows_needs_no_draws_for_a_new_observation():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5_000, 3))
    y = rng.gamma(4, np.exp(X @ [0.1, 0.2, 0.0]) / 4)
    model = BayesianGLM(family="gamma", random_state=0).fit(X, y)
    summary = model.predict_dist(np.outer([3, 6, 9], [1, -1, 1])).block(slice(None))
    assert summary._simple_laws.all()
    assert not summary._simple_mean_laws[1:].any()
    drawn = summary.with_draws(np.arange(3))
    law = Mixture(drawn.family, np.full((1, 1), 1 / 4_000), *drawn.parameters)
    gaps = np.subtract(summary.interval(0.99), law.interval(0.99))
    assert (np.abs(gaps) < 0.005 * np.sqrt(drawn.moments.var)).all()
