"""Answers for entities whose labels are late, or that had one wild value. Data are simulated."""

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV

from helpers import LINEAR, fleet
from rarefold import RareClassifier, RareRegressor


def test_a_range_and_a_total_hold_after_forty_periods_with_no_label():
    rng, step = np.random.default_rng(0), np.arange(30 * 120) // 30
    X = pd.DataFrame({"store": np.tile(np.arange(30), 120), "day": step})
    X["busy"] = rng.integers(2, size=len(X))
    y = np.tile(np.linspace(50, 500, 30), 120) + 20 * X["busy"] + rng.normal(0, 10, len(X))
    past, last = step < 70, step[step >= 70] >= 110
    model = RareRegressor(entity="store", time="day", cut=">450", regressor=RidgeCV())
    model.fit(X[past], y[past])
    low, high = np.asarray(model.predict_quantiles(X[~past], [0.05, 0.95]))[last].T
    assert 0.85 <= y[step >= 110].between(low, high).mean() <= 0.95
    assert abs(model.predict(X[~past])[last].sum() / y[step >= 110].sum() - 1) < 0.03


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
