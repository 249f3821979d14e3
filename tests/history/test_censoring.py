"""Censoring weights, against SciPy's Kaplan-Meier estimate and against the simulated truth."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import CensoredData, ecdf

from helpers import LINEAR, cohort
from rarefold import RareClassifier
from rarefold._core.errors import RarefoldError
from rarefold._core.findings import OpenQuestions
from rarefold.history.censoring import WEIGHT, RiskSets, as_if_followed

FOLLOWED = {"horizon": 365, "settings": {"data.follow_up": "days"}}


def test_the_weighted_rate_is_kaplan_and_meiers_even_with_ties():
    table, _ = cohort()
    days, died = (table["days"] // 30 * 30).to_numpy(), table["died"].to_numpy() == 1
    is_event, is_censored = died & (days <= 360), ~died & (days < 360)
    weights = RiskSets(np.minimum(days, 360), is_censored, is_event).weights(1.0)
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


def recruited(rows=6000):
    """Six years of recruiting, and two of follow-up. Only late recruits get a harmless drug."""
    rng = np.random.default_rng(0)
    entry, age = rng.uniform(0, 6, rows), rng.normal(60, 10, rows).round()
    hazard = np.exp(0.05 * (age - 60)) / 20
    death = rng.exponential(1 / hazard)
    is_late = entry > 3.2
    clues = {
        "drug": (is_late & (rng.random(rows) < 0.7)) * 1,
        "entered": pd.Timestamp("2010") + pd.to_timedelta((365 * entry).round(), "D"),
        "assay": np.where(entry > 5.8, "new", rng.choice(["old", "older"], rows)),
        "score": np.where(is_late, np.nan, rng.normal(size=rows)),
    }
    table = pd.DataFrame({"age": age, "years": np.minimum(death, 8 - entry)})
    return table, death < 8 - entry, clues, entry // 2, hazard


@pytest.mark.parametrize("clue", ["drug", "entered", "assay", "score"])
def test_rows_that_cannot_reach_the_horizon_stop_the_fit_and_each_answer_gives_true_risks(clue):
    table, died, clues, third, hazard = recruited()
    table[clue] = clues[clue]

    def risks(keys):
        settings = {"data.follow_up": "years"} | keys
        horizon = float(settings.pop("data.horizon", 5))
        given = table.drop(columns=settings.pop("data.drop", []))
        model = RareClassifier(**LINEAR, horizon=horizon, settings=settings).fit(given, died)
        return model.predict_proba(given)[:, 1], 1 - np.exp(-horizon * hazard)

    with pytest.raises(OpenQuestions, match=f"where '{clue}' is") as stop:
        risks({})
    shorter, without, _ = stop.value.questions[0].answers.values()
    assert 2 <= float(shorter["data.horizon"]) < 5 and without == {"data.drop": [clue]}
    for answer in (shorter, without):
        predicted, truth = risks(answer)
        ratios = np.bincount(third.astype(int), predicted) / np.bincount(third.astype(int), truth)
        assert ratios == pytest.approx(1, abs=0.1)


def test_a_kind_of_row_that_seldom_reaches_the_horizon_has_its_true_risk():
    table, died, _, third, hazard = recruited(30_000)
    table["period"] = np.where(third > 0, "late", "early")
    model = RareClassifier(**LINEAR, horizon=5, settings={"data.follow_up": "years"})
    ratio = pd.Series(model.fit(table, died).predict_proba(table)[:, 1]).groupby(third > 0).sum()
    truth = np.bincount(third > 0, 1 - np.exp(-5 * hazard))
    assert ratio.to_numpy() == pytest.approx(truth, rel=0.05)


def test_the_event_need_not_be_the_rarer_label_and_days_may_be_a_duration():
    table, _ = cohort(600)
    died = table.pop("died") | (np.random.default_rng(0).random(600) < 0.55)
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
