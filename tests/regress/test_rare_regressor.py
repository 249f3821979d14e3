"""One distribution for each row: its answers agree, hold on new rows, and survive a file."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.base import clone
from sklearn.linear_model import Ridge

from helpers import costs
from rarefold import RarefoldError, RareRegressor, load_model
from rarefold.regress.blend import GaussianProcess

RIDGE = {"regressor": "sklearn.linear_model.Ridge"}
TARGETS = {
    "heavy tail": lambda rng, level: np.exp(level + rng.normal(size=len(level))),
    "mass at zero": lambda rng, level: (rng.normal(level) > 0.5) * rng.lognormal(level / 2, 0.5),
    "counts": lambda rng, level: rng.poisson(np.exp(1 + level / 2)),
    "low tail": lambda rng, level: 3 - np.exp(rng.normal(level, 0.6)),
}


@pytest.fixture(scope="module")
def fitted():
    table = costs(4000)
    X, y = table.drop(columns="cost"), table["cost"]
    return RareRegressor().fit(X[:700], y[:700]), X[700:], y[700:].to_numpy()


@pytest.mark.parametrize("kind", TARGETS)
def test_the_default_bounds_hold_and_the_mean_adds_up(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 3))
    y = TARGETS[kind](rng, X[:, 0])
    model = RareRegressor(folds=3).fit(X[:800], y[:800])
    X, y = X[800:], y[800:]
    low, high = model.predict_quantiles(X, [0.05, 0.95]).T
    assert 0.02 < (y > high).mean() < 0.075 and (y < low).mean() < 0.075
    assert model.predict(X).mean() == pytest.approx(y.mean(), abs=0.08 * y.std())
    is_risky = model.predict(X) > np.quantile(model.predict(X), 0.9)
    assert (y > high)[is_risky].mean() < 0.11
    if kind != "low tail":  # one bound for every row would fail those
        assert (y > np.quantile(y, 0.95))[is_risky].mean() > 0.2
        assert model.predict_exceedance(X, 0).mean() == pytest.approx((y > 0).mean(), abs=0.03)
    if kind == "counts":
        assert (high % 1 == 0).all() and low.min() == 0


def test_the_answers_come_from_one_distribution(fitted):
    model, X, y = fitted
    levels = (np.arange(4000) + 0.5) / 4000
    quantiles = model.predict_quantiles(X[:40], levels)
    assert (np.diff(quantiles) >= 0).all()
    np.testing.assert_allclose(quantiles.mean(axis=1), model.predict(X[:40]), rtol=0.02)
    limits = np.array([*np.quantile(y, [0.2, 0.9, 0.99]), 2 * y.max(), 4 * y.max()])
    chances = model.predict_exceedance(X[:40], limits)
    np.testing.assert_allclose(chances, (quantiles[:, :, None] > limits).mean(axis=1), atol=5e-4)
    assert (np.diff(chances) <= 0).all() and 0 < chances[:, -2].max() < 0.01


def test_the_quantiles_are_near_the_true_ones():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(3000, 2))
    model = RareRegressor(**RIDGE).fit(X, rng.normal(2 * X[:, 0]))
    truth = norm.ppf([0.05, 0.5, 0.95], 2 * X[:200, :1])
    assert np.abs(model.predict_quantiles(X[:200], [0.05, 0.5, 0.95]) - truth).mean() < 0.08


def test_a_file_and_a_clone_give_the_same_and_the_reasons_add_up(fitted, tmp_path):
    model, X, _ = fitted
    model.save(tmp_path / "model.skops")
    loaded = load_model(tmp_path / "model.skops")
    np.testing.assert_array_equal(loaded.predict(X[:50]), model.predict(X[:50]))
    assert clone(loaded).get_params() == model.get_params()
    reasons = loaded.explain(X[:20])
    np.testing.assert_allclose(
        reasons.sum(axis=1) + reasons.attrs["baseline"], model.predict(X[:20])
    )
    assert reasons.abs().mean().idxmax() == "size"


@pytest.mark.parametrize("sampler", ["smote", "pca", "tangent"])
def test_oversampling_moves_the_regressor_and_not_the_distribution(sampler):
    table = costs(5000)
    X, y = table.drop(columns="cost"), np.log(table["cost"])
    plain, sampled = (
        RareRegressor(regressor=Ridge(), sampler=name).fit(X[:1000], y[:1000])
        for name in ("none", sampler)
    )
    intercepts = [model.steps_.classifier.estimator_.intercept_ for model in (plain, sampled)]
    assert intercepts[1] > intercepts[0] + 0.1
    assert sampled.predict(X[1000:]).mean() == pytest.approx(y.mean(), abs=0.06)
    assert 0.035 < (y[1000:] > sampled.predict_quantiles(X[1000:], 0.95)[:, 0]).mean() < 0.065


def test_an_entitys_past_values_help_and_later_ones_change_nothing():
    rng = np.random.default_rng(0)
    y = (rng.normal(0, 0.4, (80, 25)).cumsum(axis=0) + rng.normal(0, 0.3, (80, 25))).ravel()
    X = pd.DataFrame({"day": np.arange(2000) // 25, "meter": [f"M{n % 25}" for n in range(2000)]})
    X["noise"] = rng.normal(size=2000)
    model = RareRegressor(entity="meter", time="day", cut=">4", **RIDGE).fit(X[:1500], y[:1500])
    expected = model.replay(X[1500:], y[1500:])
    last_mean = np.tile(y[:1500].reshape(60, 25).mean(axis=0), 20)
    assert np.std(expected - y[1500:]) < 0.6 * np.std(last_mean - y[1500:])
    changed = model.replay(X[1500:], np.append(y[1500:1750], -y[1750:]))
    np.testing.assert_allclose(changed[:275], expected[:275])
    assert np.abs(changed[275:] - expected[275:]).mean() > 1


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["low"] + [1] * 19, "must hold numbers, and it has 'low'"),
        ([np.inf, *range(19)], "infinite"),
        ([np.nan, *range(19)], "missing"),
        ([7] * 20, "only one value"),
    ],
)
def test_a_target_that_is_no_number_is_refused(y, message):
    with pytest.raises(RarefoldError, match=message):
        RareRegressor().fit(np.arange(20.0)[:, None], np.array(y, object))


def test_the_gaussian_process_has_the_gradient_of_its_likelihood():
    from scipy.optimize import approx_fprime

    rng = np.random.default_rng(0)
    data = rng.normal(size=(30, 3)), rng.normal(size=30), rng.uniform(0.5, 2, 30)
    logs = rng.normal(-1, 0.3, 5)
    numeric = approx_fprime(logs, lambda at: GaussianProcess.negative_log_likelihood(at, *data)[0])
    np.testing.assert_allclose(
        GaussianProcess.negative_log_likelihood(logs, *data)[1], numeric, atol=1e-3
    )
