import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from tests.support import ESTIMATORS, family_data, line, reference
from uqreg import OLS, BayesianGLM, DeepEnsemble, MCDropout, evaluate
from uqreg.benchmark.peers import GaussianProcess
from uqreg.benchmark.problems import PROBLEMS
from uqreg.benchmark.uci import load_uci, standard_splits
from uqreg.ensemble.folds import Folds, assessed_rows, deal_folds, sort_rows
from uqreg.ensemble.inputs import squashed
from uqreg.ensemble.kernel import learn_kernel
from uqreg.ensemble.network import forward, initial_weights
from uqreg.ensemble.recipes import plan_budget
from uqreg.ensemble.ridge import fit_ridge, fold_ridges, linear

quick = ESTIMATORS["ensemble"]


def test_numpy_and_jax_run_the_same_network():
    rng, budget = np.random.default_rng(0), plan_budget("default", 500, 4)
    weights = initial_weights(budget.recipes[2], budget, (3, 4, 2), rng)
    weights = jax.tree.map(
        lambda array: array + np.float32(rng.normal(0, 0.1, array.shape)), weights
    )
    x = np.float32(rng.normal(size=(1, 9, 4)))
    assert_allclose(jax.jit(forward)(weights, x), forward(weights, x), atol=1e-4)


def test_every_row_is_held_out_by_two_members_that_never_train_on_it():
    folds = Folds(deal_folds(23, np.arange(23), np.random.default_rng(0)), np.zeros(23, bool))
    assert (folds.trains_on.sum(axis=0) == 8).all()
    assert not folds.held_out(folds.trains_on).any()
    assert folds.in_sample(folds.trains_on).min() == 1


def test_a_large_table_holds_out_only_the_rows_that_are_assessed():
    assessed = assessed_rows(40_000)
    folds = Folds(deal_folds(40_000, assessed, np.random.default_rng(0)), np.zeros(40_000, bool))
    assert len(assessed) == 5_000
    assert np.array_equal(np.flatnonzero(~folds.trains_on.all(axis=0)), assessed)


def test_the_kernel_ridge_is_as_good_as_a_gaussian_process_and_keeps_no_row():
    train, test = PROBLEMS["smooth"].draw(300, 0), PROBLEMS["smooth"].draw(1_000, 1)
    x, new = ((each.X.to_numpy() - 0.5) * 12**0.5 for each in (train, test))
    kernel = learn_kernel(x, train.y, np.ones(300))
    ours = fit_ridge(x, train.y, np.ones(300), kernel).ridge.mean(new)
    theirs = GaussianProcess(random_state=0).fit(x, train.y).predict(new)
    assert np.std(ours - test.mean) < 1.1 * np.std(theirs - test.mean)
    assert cdist(kernel.centers / kernel.sharpness, squashed(x, 6.0)).min() > 1e-3


def test_a_straight_line_gets_no_kernel():
    X, y, *_ = PROBLEMS["linear"].draw(300, 0)
    assert learn_kernel((X.to_numpy() - 0.5) * 12**0.5, y, np.ones(300)) is None


def test_the_linear_member_leaves_rows_out_exactly():
    rng = np.random.default_rng(0)
    x, y, weights = rng.normal(size=(20, 3)), rng.normal(size=20), rng.uniform(0.5, 2, 20)
    fit = fit_ridge(x, y + x[:, 0], weights)
    refits = fold_ridges(x, y + x[:, 0], weights, ~np.eye(20, dtype=bool), fit.ridge.penalty)
    assert_allclose(fit.left_out, np.diag(linear(x, refits)))


@pytest.mark.parametrize("name", ["friedman", "varying_noise", "heavy_tails", "two_modes"])
def test_the_split_is_near_the_truth(name):
    train, test = PROBLEMS[name].draw(800, 0), PROBLEMS[name].draw(2_000, 1)
    frame = DeepEnsemble(random_state=0).fit(train.X, train.y).predict_dist(test.X).to_frame()
    # One training set is one draw of the error, so these bands are wider than those of a mean.
    assert np.mean((frame["mean_lower"] < test.mean) & (test.mean < frame["mean_upper"])) > 0.75
    assert 0.86 < np.mean((frame["lower"] < test.y) & (test.y < frame["upper"])) < 0.94
    assert np.median(np.abs(frame["aleatoric_std"] / test.sd - 1)) < 0.15
    assert np.std(frame["mean"] - test.mean) < 0.45 * test.sd.mean()


@pytest.mark.parametrize("rows", [1, 2, 30, 500])
def test_rows_are_sorted_and_their_copies_found(rows):
    table = np.random.default_rng(rows).choice([0, 1, 2, np.nan], (rows, 4))
    order, starts = sort_rows(list(table.T))
    assert order.tolist() == np.lexsort(table.T).tolist()
    assert starts.tolist() == (~pd.DataFrame(table[order]).duplicated()).tolist()


def test_two_modes_are_found():
    train, test = PROBLEMS["two_modes"].draw(800, 0), PROBLEMS["two_modes"].draw(500, 1)
    p = DeepEnsemble(random_state=0).fit(train.X, train.y).predict_dist(test.X)
    assert np.mean(p.logpdf(test.mean + test.sd) - p.logpdf(test.mean)) > 1
    # The modes pin the mean down as well as least squares with 15 coefficients would.
    assert np.std(p.mean - test.mean) < np.sqrt(np.mean(test.sd**2) * 15 / 800)


@pytest.mark.parametrize("name", ["linear", "pure_noise"])
def test_it_is_safe_where_ols_is_right(name):
    gains = []
    for seed in range(3):
        train, test = PROBLEMS[name].draw(500, seed), PROBLEMS[name].draw(2_000, 9 + seed)
        models = (model.fit(train.X, train.y) for model in (DeepEnsemble(random_state=seed), OLS()))
        gains.append(
            np.subtract(*(model.predict_dist(test.X).logpdf(test.y).mean() for model in models))
        )
    assert np.mean(gains) > -0.02


def test_a_rounded_target_earns_no_spikes():
    X, y = line(1_000, 1.2)
    y = np.round(y / 2)
    p = DeepEnsemble(random_state=0).fit(X[:600], y[:600]).predict_dist(X[600:])
    mass = p.cdf(y[600:] + 0.5) - p.cdf(y[600:] - 0.5)
    assert np.mean(p.logpdf(y[600:]) - np.log(mass)) == pytest.approx(0, abs=0.03)


@pytest.mark.parametrize("name", ["poisson", "gamma", "bernoulli", "ordinal", "hurdle_lognormal"])
def test_families_come_close_to_the_true_glm(name):
    (X, y, options), (new, target, _) = family_data(name, 600), family_data(name, 1_000, seed=1)
    ours, true = (
        m.fit(X, y).predict_dist(new)
        for m in (quick(**options), BayesianGLM(random_state=0, **options))
    )
    assert ours.logpdf(target).mean() > true.logpdf(target).mean() - 0.03


def test_thousands_of_levels():
    rng = np.random.default_rng(0)
    level = rng.integers(2_000, size=20_000)
    X, y = (
        pd.DataFrame({"shop": level.astype(str)}),
        rng.normal(size=2_000)[level] + rng.normal(0, 0.5, 20_000),
    )
    known = X[18_000:]["shop"].isin(X[:18_000]["shop"]).to_numpy()
    scores = evaluate(quick().fit(X[:18_000], y[:18_000]), X[18_000:][known], y[18_000:][known])
    assert scores["rmse"] < 0.58
    assert 0.87 < scores["coverage_90"] < 0.94


def test_dates_bring_their_seasons():
    days = pd.date_range("2020-01-01", periods=1_200)
    y = 3.0 * (days.day_of_week >= 5) + np.random.default_rng(0).normal(0, 0.5, 1_200)
    X = pd.DataFrame({"day": days})
    assert evaluate(quick().fit(X[:1_100], y[:1_100]), X[1_100:], y[1_100:])["rmse"] < 0.7


def test_a_warm_start_keeps_rows_in_their_folds_and_stays_calibrated():
    train, test = PROBLEMS["smooth"].draw(520, 0), PROBLEMS["smooth"].draw(2_000, 1)
    model = DeepEnsemble(warm_start=True, random_state=0).fit(train.X[:480], train.y[:480])
    first = model.memory_
    for rows in range(490, 521, 10):
        model.fit(train.X[:rows], train.y[:rows])
    kept = model.memory_.folds[..., np.isin(model.memory_.hashes, first.hashes)]
    assert all(any((folds == before).all() for before in first.folds) for folds in kept)
    fresh = evaluate(DeepEnsemble(random_state=0).fit(train.X, train.y), test.X, test.y)
    warm = evaluate(model, test.X, test.y)
    assert_allclose(warm[["log_lik", "coverage_90"]], fresh[["log_lik", "coverage_90"]], atol=0.03)
    assert model.fit(test.X[["x0"]][:50], test.y[:50]).n_features_in_ == 1


def test_input_errors_do_not_flatten_the_function():
    rng = np.random.default_rng(0)
    x, grid = rng.normal(size=300), np.linspace(-1.5, 1.5, 13)
    X, y = {"x": x + rng.normal(0, 0.5, 300)}, 2 * np.tanh(1.5 * x) + rng.normal(0, 0.3, 300)
    errors = [
        np.std(quick(x_err=x_err).fit(X, y).predict({"x": grid}) - 2 * np.tanh(1.5 * grid))
        for x_err in (None, {"x": 0.5})
    ]
    assert errors[1] < 0.6 * errors[0]


@pytest.mark.parametrize(
    ("model", "name", "limit"),
    [
        (DeepEnsemble(random_state=0), "concrete", 2.65),
        (DeepEnsemble(random_state=0), "energy", 0.3),
        (MCDropout(random_state=0), "concrete", 2.93),
    ],
)
def test_accuracy_on_the_first_standard_splits(model, name, limit):
    reference("uci")
    table = load_uci(name)
    X, y, scores = table.iloc[:, :-1], table.iloc[:, -1].to_numpy(), []
    for train, test in standard_splits(len(table), 5):
        scores.append(
            -model.fit(X.iloc[train], y[train]).predict_dist(X.iloc[test]).logpdf(y[test]).mean()
        )
    assert np.mean(scores) <= limit
