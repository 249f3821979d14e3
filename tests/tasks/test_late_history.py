"""Answers for entities whose labels are late, or that had one wild value. Data are simulated."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.special import expit
from sklearn.linear_model import RidgeCV

from helpers import LINEAR, fleet
from rarefold import RareClassifier, RareRegressor, load_model


def stores(wander, count=150, days=120):
    """Each store's level takes a random step a day."""
    rng, step = np.random.default_rng(0), np.repeat(np.arange(days), count)
    X = pd.DataFrame({"store": np.tile(np.arange(count), days), "day": step})
    X["busy"] = rng.integers(2, size=len(X))
    levels = np.linspace(300, 750, count) + rng.normal(0, wander, (days, count)).cumsum(axis=0)
    return X, levels.ravel() + 20 * X["busy"] + rng.normal(0, 10, len(X))


def fitted(X, y, **settings):
    model = RareRegressor(entity="store", time="day", cut=">700", regressor=RidgeCV(), **settings)
    return model.fit(X[X["day"] < 70], y[X["day"] < 70])


def is_covered(model, X, y):
    return y.between(*np.asarray(model.predict_quantiles(X, [0.05, 0.95])).T)


@pytest.mark.parametrize(("wander", "delay"), [(0, None), (4, None), (10, 3)])
def test_a_range_and_a_total_hold_after_forty_periods_with_no_label(wander, delay, tmp_path):
    X, y = stores(wander)
    fitted(X, y, label_delay=delay).save(tmp_path / "model.skops")
    model = load_model(tmp_path / "model.skops")
    X, y = X[X["day"] >= 70], y[X["day"] >= 70]
    covered, last = is_covered(model, X, y), X["day"] >= 110
    assert 0.85 <= covered[last].mean() <= 0.95
    assert 0.85 <= covered[X["day"] < 80].mean() <= 0.95
    assert abs(model.predict(X)[last].sum() / y[last].sum() - 1) < 0.03
    model.model_.lateness = None
    assert (is_covered(model, X, y)[last].mean() < 0.7) == bool(wander)


def test_only_the_stores_whose_labels_are_late_get_wider_ranges():
    X, y = stores(4)
    model = fitted(X, y)
    X, y = X[X["day"] >= 70], y[X["day"] >= 70]
    is_late = X["store"] % 2 == 0
    X = X.assign(store=X["store"].mask(X["store"] % 4 == 0, X["store"] + 1000))  # never labelled
    low, high = model._forecasts(X, [0.05, 0.95], values=y.mask(is_late))[:, 1:].T
    kinds = np.where(is_late, X["store"] >= 1000, -1)
    assert y.between(low, high).groupby(kinds).mean().between(0.8, 0.97).all()
    answers = model.replay(X, y.mask(is_late))
    model.model_.lateness = None
    np.testing.assert_array_equal(model.replay(X, y.mask(is_late))[~is_late], answers[~is_late])


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_highest_risks_hold_after_forty_periods_in_which_they_wander(n_classes):
    rng, step = np.random.default_rng(0), np.repeat(np.arange(140), 80)
    levels = lfilter([0.31], [1, -0.95], rng.normal(size=(200, 80)), axis=0)[60:]
    X = pd.DataFrame({"line": np.tile(np.arange(80), 140), "day": step})
    rate = expit(1.6 * levels.ravel() - 3)
    y = (rng.random(len(X)) < rate) * rng.integers(1, n_classes, len(X))
    model = RareClassifier(entity="line", time="day", **LINEAR).fit(X[step < 100], y[step < 100])

    def over_the_truth():
        risk, truth = 1 - model.predict_proba(X[step >= 100])[-800:, 0], rate[-800:]
        top = risk > np.quantile(risk, 0.8)
        return risk.mean() / truth.mean(), risk[top].mean() / truth[top].mean()

    np.testing.assert_allclose(over_the_truth(), 1, atol=0.3)
    model.model_.lateness = None
    assert over_the_truth()[1] > 1.7


def test_a_history_of_amounts_is_for_each_unit_of_exposure():
    X, rate = stores(0, count=20, days=75)
    X["hours"] = np.random.default_rng(1).choice([0, 0.1, 1, 5], len(X))
    model = fitted(X, rate * X["hours"], exposure="hours")
    last = (X["day"] == 70) & (X["hours"] > 0)
    mean = model._rows(X[last])["earlier events of store: mean ever"]
    np.testing.assert_allclose(mean, rate[last], rtol=0.1)
    np.testing.assert_allclose(model.predict(X[last]), (rate * X["hours"])[last], rtol=0.25)


def test_each_entitys_rate_holds_while_no_label_comes():
    rng, step = np.random.default_rng(0), np.arange(40 * 140) // 40
    rate = np.tile(np.where(np.arange(40) < 5, 0.5, 0.02), 140)
    X = pd.DataFrame(
        {"line": np.tile(np.arange(40), 140), "day": step, "x": rng.normal(size=len(step))}
    )
    y = rng.random(len(X)) < rate
    model = RareClassifier(entity="line", time="day", **LINEAR).fit(X[step < 100], y[step < 100])
    risk = pd.Series(model.predict_proba(X[step >= 100])[-400:, 1]).groupby(rate[-400:]).mean()
    np.testing.assert_allclose(risk, [0.02, 0.5], atol=0.015, rtol=0.15)


def test_one_wild_value_leaves_the_later_answers_as_a_gap_would():
    table = fleet()[0]
    X, y, is_early = table.drop(columns="failed"), table["failed"], table["time"] < "2024-04-15"
    model = RareClassifier(entity="pump", time="time", horizon="5D", **LINEAR)
    model.fit(X[is_early], y[is_early])
    later = X[~is_early]
    is_first = later.index == later.index[0]
    schema, history = model.schema_, model.model_.history
    wild, gap = (
        history.columns_for(
            schema.conform(later.assign(vibration=later["vibration"].mask(is_first, value))), schema
        )
        for value in (2000.0, np.nan)
    )
    pd.testing.assert_frame_equal(wild[1:], gap[1:])
