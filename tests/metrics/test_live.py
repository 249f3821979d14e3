"""Whether scored rows keep a promise, on simulated streams."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from rarefold.metrics import live
from rarefold.metrics.promises import SIGNIFICANCE, Rate, promised, rates


def answers(rng, rows, false_alarms=0.05, recall=0.7, rate=0.05, period=0):
    truth = rng.random(rows) < rate
    alarm = rng.random(rows) < np.where(truth, recall, false_alarms)
    columns = {"truth": truth.astype(float), "alarm": alarm, "unit": rng.integers(2**60, size=rows)}
    return pd.DataFrame(columns).assign(probability=0.05, version=1, period=period)


def status(rng, *periods):
    test = answers(rng, 2000)
    promise = rates(test["truth"].to_numpy() == 1, test["alarm"].to_numpy(), np.arange(2000))
    scored = pd.concat([rows.assign(period=number) for number, rows in enumerate(periods)])
    return live.verdict(live.by_period(scored, {1: promise}), 1)[0]


@pytest.mark.parametrize(
    ("change", "low", "high"),
    [
        ({}, 0, 0.05),
        ({"false_alarms": 0.1}, 0.9, 1),
        ({"recall": 0.3}, 0.9, 1),
        ({"rate": 0.11}, 0.9, 1),
    ],
)
def test_decay_is_seen_and_chance_is_not(change, low, high):
    rng = np.random.default_rng(0)
    statuses = [status(rng, answers(rng, 2000, **change)) for _ in range(40)]
    assert low <= np.mean([one == "act" for one in statuses]) <= high


def test_a_recovery_ends_the_warning():
    rng = np.random.default_rng(0)
    assert status(rng, answers(rng, 2000, false_alarms=0.4), answers(rng, 2000)) == "ok"


def test_labels_of_reviewed_alarms_break_no_promise_and_a_random_audit_can():
    rng = np.random.default_rng(0)
    rows = answers(rng, 4000)
    reviewed = rows["alarm"] | (rng.random(4000) < 0.05)
    assert status(rng, rows.assign(truth=rows["truth"].where(reviewed))) == "waiting"
    rows = answers(rng, 4000, false_alarms=0.25)
    assert status(rng, rows.assign(truth=rows["truth"].where(rng.random(4000) < 0.2))) == "act"
    assert status(rng, rows.assign(truth=np.nan)) == "watch"


def test_against_a_known_rate_it_is_the_binomial_test():
    for hits in range(50, 90):
        exact = binomtest(hits, 1000, 0.05, alternative="greater").pvalue < SIGNIFICANCE
        assert Rate(hits / 1000, 1000).exceeds(Rate(0.05, 1e8), 1) == exact
    assert not Rate(0.089, 1000).exceeds(Rate(0.05, 100), 1)


def test_an_older_version_promises_its_confusion_matrix():
    promise = promised({"confusion_matrix": [[6, 1, 3], [5, 90, 5], [0, 4, 6]]})
    assert promise["false_alarm_rate"].share == 0.1 and promise["recall"].share == 0.75
