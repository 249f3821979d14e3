"""Which columns only follow time, also where many rows share a time."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import Ridge

from rarefold import RareClassifier, RareRegressor
from rarefold.features.dates import follows_time

ROWS = 600
COUNTER = np.arange(ROWS, dtype=float)
TIMES = {
    "two periods": COUNTER // 300,
    "three periods": COUNTER // 200,
    "a short last period": COUNTER // 540,
    "thirty days": np.datetime64("2024-01-01") + np.arange(ROWS) // 20,
    "no ties": COUNTER,
}
ONE_PERIOD = {"one period": np.zeros(ROWS), "two stray times": np.r_[0, np.ones(ROWS - 2), 2]}


@pytest.mark.parametrize("times", (TIMES | ONE_PERIOD).values(), ids=TIMES | ONE_PERIOD)
def test_a_column_that_varies_by_itself_stays(times):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=ROWS)
    flag = np.r_[0, rng.integers(2, size=ROWS - 2), 1]
    for values in (noise, noise + COUNTER / 200, flag, rng.poisson(0.05, ROWS)):
        assert not follows_time(values, times)


@pytest.mark.parametrize("times", list(TIMES.values())[:-1], ids=list(TIMES)[:-1])
@pytest.mark.parametrize("end", [0, -1])
def test_a_column_that_varies_in_the_first_or_last_period_alone_stays(times, end):
    amounts = np.random.default_rng(0).lognormal(size=ROWS) * (times == times[end])
    assert not follows_time(amounts, times)
    assert not follows_time((amounts > 1).astype(float), times)


@pytest.mark.parametrize("times", TIMES.values(), ids=TIMES)
def test_a_column_that_only_follows_time_goes(times):
    rng = np.random.default_rng(0)
    period = np.unique(times, return_inverse=True)[1]
    order = rng.permutation(ROWS)
    for values in (period, -period, COUNTER, COUNTER // 7, rng.normal(-COUNTER, 5)):
        assert follows_time(values[order], times[order])


@pytest.mark.parametrize("years", [2, 3])
def test_folds_of_one_year_keep_the_numbers_and_the_model_drops_the_counter(years):
    year = np.repeat(2006 + np.arange(years), [500, 700, 700][:years])
    rng, n = np.random.default_rng(0), len(year)
    table = pd.DataFrame({"year": year, "size": rng.normal(size=n)})
    table["prices"] = 1.5 + table["year"] / 100
    chance = expit(1.2 * table["size"] - 1.5)
    classifier = RareClassifier(classifier="logistic_regression", time="year")
    classifier.fit(table, rng.random(n) < chance)
    assert np.abs(classifier.predict_proba(table)[:, 1] - chance).mean() < 0.04
    mean = 10 + 2 * table["size"]
    regressor = RareRegressor(regressor=Ridge(), time="year").fit(table, rng.normal(mean))
    assert np.abs(regressor.predict(table) - mean).mean() < 0.2
    for model in (classifier, regressor):
        assert list(model.steps_.encoder.following_time_) == ["prices"]
