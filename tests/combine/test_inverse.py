import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

from tests.support import line
from uqreg import OLS, BayesianNonlinear, UqregError, inverse_predict


@pytest.mark.parametrize("replicates", [1, 4])
def test_a_line_gives_fiellers_interval(replicates):
    X, y = line(12)
    model, x = OLS().fit(X, y), X["x"].to_numpy()
    table = inverse_predict(model, [0.0, 9.0], replicates=replicates)
    scale, slope = (scipy.stats.t.ppf(0.975, 10) * model.sigma_) ** 2, model.coef_[0]
    for distance, row in zip(np.array([0.0, 9.0]) - y.mean(), table.to_numpy(), strict=True):
        quadratic = [
            slope**2 - scale / (12 * x.var()),
            -2 * slope * distance,
            distance**2 - scale * (1 / replicates + 1 / 12),
        ]
        assert_allclose(
            row - x.mean(), [distance / slope, *np.sort(np.roots(quadratic))], atol=1e-6
        )


def test_a_slope_that_could_be_zero_gives_no_bounds():
    X, y = line(10, noise=30)
    table = inverse_predict(OLS().fit(X, y), [y.mean(), 500.0])
    assert (table["lower"] == -np.inf).all()
    assert (table["upper"] == np.inf).all()


def test_a_curve_covers_and_is_unbounded_where_it_levels_off():
    rng = np.random.default_rng(0)
    x = rng.uniform(0.1, 8, 400)
    y = 10 * x / (1 + x) + rng.normal(0, 0.2, 400)
    model = BayesianNonlinear(
        "top * x / (half + x)", start={"top": 5, "half": 2}, draws=400, random_state=0
    )
    model.fit({"x": x[:200]}, y[:200])
    table = inverse_predict(model, y[200:], level=0.9)
    assert np.mean((table["lower"] < x[200:]) & (x[200:] < table["upper"])) == pytest.approx(
        0.9, abs=0.07
    )
    assert inverse_predict(model, 9.9)["upper"][0] == np.inf


def test_transforms_and_other_features():
    X, y = line(50, 0.1)
    data = X.assign(dose=np.exp(X["x"]), signal=np.exp(y), batch=["a", "b"] * 25)
    model = OLS(formula="log(signal) ~ log(dose) + batch").fit(data)
    row = inverse_predict(model, np.exp(3.0), at={"batch": "a"}).iloc[0]
    assert row["lower"] < np.e < row["upper"] < 1.3 * row["lower"]
    with pytest.raises(UqregError, match="at="):
        inverse_predict(model, 1.0)
