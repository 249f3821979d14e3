"""Censoring weights, against SciPy's Kaplan-Meier estimate and against the simulated truth."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import CensoredData, ecdf

from helpers import LINEAR, cohort
from rarefold import RareClassifier
from rarefold._core.errors import RarefoldError
from rarefold.history.censoring import WEIGHT, as_if_followed, censoring_weights

FOLLOWED = {"horizon": 365, "settings": {"data.follow_up": "days"}}


def test_the_weighted_rate_is_kaplan_and_meiers_even_with_ties():
    table, _ = cohort()
    days, died = (table["days"] // 30 * 30).to_numpy(), table["died"].to_numpy() == 1
    is_event, is_censored = died & (days <= 360), ~died & (days < 360)
    weights = censoring_weights(np.minimum(days, 360), is_censored, is_event, np.empty((3000, 0)))
    expected = ecdf(CensoredData.right_censored(days, ~died)).cdf.evaluate(360)
    assert weights[~is_censored].sum() == pytest.approx(3000)
    assert weights[is_event].sum() / 3000 == pytest.approx(expected)
    assert is_event[~is_censored].mean() > 1.3 * expected > 1.5 * is_event.mean()


@pytest.mark.parametrize("leaving", [0.0, 0.6])
def test_the_mean_risk_is_true_with_half_censored(leaving):
    table, risk = cohort(40_000, leaving=leaving)
    died = table.pop("died")
    assert 0.45 < ((table["days"] < 365) & (died == 0)).mean() < 0.6
    model = RareClassifier(**LINEAR, **FOLLOWED).fit(table, died)
    predicted = model.predict_proba(table.drop(columns="days"))[:, 1]
    assert predicted.mean() == pytest.approx(risk.mean(), rel=0.05)


def test_the_event_need_not_be_the_rarer_label_and_days_may_be_a_duration():
    table, _ = cohort(600)
    died = table.pop("died") | (table["days"] > 200)
    assert died.mean() > 0.5
    plain = RareClassifier(**LINEAR, **FOLLOWED).fit(table, died)
    timed = RareClassifier(**LINEAR, **FOLLOWED | {"horizon": "365D"})
    timed.fit(table.assign(days=pd.to_timedelta(table["days"], "D")), died)
    assert plain.pos_label_ == 1
    np.testing.assert_allclose(timed.predict_proba(table), plain.predict_proba(table), atol=1e-6)


@pytest.mark.parametrize(
    ("change", "horizon", "cause"),
    [
        ({"days": -1.0}, 365, "follow-up time of 0 or more"),
        ({}, 5000, "No row was followed"),
        ({}, "1 year", "holds numbers"),
        ({}, None, "needs data.horizon"),
        ({"died": lambda table: table["died"].map({0: "alive", 1: "dead"})}, 365, "is the event"),
    ],
)
def test_what_cannot_be_a_follow_up_is_refused(change, horizon, cause):
    table = cohort(300)[0].assign(**change)
    with pytest.raises(RarefoldError, match=cause):
        RareClassifier(**LINEAR, **FOLLOWED | {"horizon": horizon}).fit(table, table.pop("died"))


def test_repeated_rows_keep_the_weight_above_every_threshold():
    rng = np.random.default_rng(0)
    weights, codes, risk = 1 + rng.exponential(size=500), rng.integers(2, size=500), rng.random(500)
    chosen = as_if_followed(pd.DataFrame({WEIGHT: weights}), codes, risk)
    for threshold in np.linspace(0, 1, 30):
        is_counted = (codes == 1) & (risk >= threshold)
        assert abs(is_counted[chosen].sum() - weights[is_counted].sum()) <= 1
