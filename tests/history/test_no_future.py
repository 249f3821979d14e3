"""Seeded properties: no answer depends on later rows, unknown labels, order or repeats."""

import warnings

import numpy as np
import pandas as pd
import pytest

from helpers import LINEAR
from rarefold import RareClassifier

DELAY = 5
END = 120


def awkward_events(seed):
    """Ties in time, a long silence, gaps, rows with no entity, and entities that come late."""
    rng = np.random.default_rng(seed)
    day = rng.integers(0, 200, 900)
    card = np.where(day > 150, rng.integers(12, size=900), rng.integers(8, size=900))
    amount = rng.normal(card, 1)
    X = pd.DataFrame(
        {
            "card": [f"c{number}" for number in card],
            "day": 2000 + np.where(day > 170, day + 5000, day),
            "shop": rng.choice(list("abcde"), 900),
            "amount": amount,
        }
    )
    for name in ("card", "shop", "amount"):
        X.loc[rng.random(900) < 0.03, name] = None
    y = pd.Series((amount - card + rng.normal(size=900) > 1.6).astype(int))
    return X, y


def fitted(X, y, horizon):
    is_early = X["day"] < 2000 + END
    model = RareClassifier(entity="card", time="day", label_delay=DELAY, horizon=horizon, **LINEAR)
    return model.fit(X[is_early], y[is_early])


@pytest.fixture(scope="module", params=[(0, None), (1, 3), (2, None), (3, 6)])
def case(request):
    seed, horizon = request.param
    X, y = awkward_events(seed)
    model = fitted(X, y, horizon)

    def replay(rows, labels):
        with warnings.catch_warnings(action="ignore"):  # of rows before the history's end
            return pd.Series(model.replay(rows, labels)[:, 1], rows.index)

    return X, y, model, replay


@pytest.mark.parametrize("now", [2060, 2119, 2135, 2160, 7180])
def test_removing_later_rows_changes_no_answer(case, now):
    X, y, _, replay = case
    so_far = X["day"] <= now
    np.testing.assert_allclose(replay(X[so_far], y[so_far]), replay(X, y)[so_far], atol=1e-10)


def test_rows_of_one_time_do_not_see_each_other(case):
    X, y, _, replay = case
    row = X.index[X["day"] == 2140][0]
    kept = (X["day"] < 2140) | (X.index == row)
    assert replay(X[kept], y[kept])[row] == pytest.approx(replay(X, y)[row], abs=1e-10)


@pytest.mark.parametrize("now", [2124, 2140, 2165])
def test_only_labels_whose_delay_has_passed_change_an_answer(case, now):
    X, y, _, replay = case
    days = set(X["day"])
    now = min(day for day in days if day >= now and day - DELAY in days)
    so_far = X["day"] <= now
    answers = replay(X, y)[so_far]
    is_unknown = X["day"] + DELAY > now
    for changed in (y.mask(is_unknown, 1 - y), y.mask(is_unknown)):
        np.testing.assert_allclose(replay(X, changed)[so_far], answers, atol=1e-10)
    is_just_known = X["day"] + DELAY == now
    assert not np.allclose(replay(X, y.mask(is_just_known, 1 - y))[so_far], answers)


def test_labels_too_young_at_the_end_of_training_change_no_fit(case):
    X, y, model, _ = case
    is_young = X["day"] + DELAY > X["day"][X["day"] < 2000 + END].max()
    later = X[X["day"].between(2000 + END, 2170)]
    with warnings.catch_warnings(action="ignore"):
        expected = model.predict_proba(later)
        for changed in (y.mask(is_young, 1 - y), y.mask(is_young)):
            other = fitted(X, changed, model.horizon)
            assert other.threshold_ == model.threshold_
            np.testing.assert_array_equal(other.predict_proba(later), expected)


def test_order_and_repeats_change_no_answer(case):
    X, y, _, replay = case
    rows = np.random.default_rng(0).permutation(np.r_[X.index, X.index[::3]])
    np.testing.assert_allclose(replay(X.loc[rows], y[rows]), replay(X, y)[rows], atol=1e-10)


def test_the_stored_history_stands_for_the_training_rows(case):
    X, y, model, replay = case
    is_later = X["day"] >= 2000 + END
    is_sent = X["day"] >= 2000 + END - DELAY - 1  # with the labels that were too young to store
    answers = replay(X[is_sent], y[is_sent])[is_later]
    np.testing.assert_allclose(answers, replay(X, y)[is_later], atol=1e-10)
    rows = model.schema_.conform(X)
    _, columns = type(model.model_.history).of(rows, model.schema_, y.to_numpy())
    from_scratch = model.model_.probabilities(pd.concat([rows, columns], axis=1))[is_later, 1]
    np.testing.assert_allclose(answers, from_scratch[np.argsort(np.argsort(answers.index))])
