"""Whether scored rows keep a promise, on simulated answers."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest, chi2_contingency, power_divergence

from rarefold.metrics import live
from rarefold.metrics.promises import SIGNIFICANCE, Promise, Rate, promised, tallies
from rarefold.metrics.sequential import Check
from rarefold.report.status import Situation, verdict


def answers(rng, rows=1000, false_alarms=0.05, recall=0.7, rate=0.05, version=1):
    truth = rng.random(rows) < rate
    alarm = rng.random(rows) < np.where(truth, recall, false_alarms)
    columns = {"truth": truth.astype(float), "alarm": alarm, "unit": rng.integers(2**60, size=rows)}
    return pd.DataFrame(columns).assign(probability=0.05, version=version)


def promise(recall=0.7):
    return {
        "recall": Promise(recall, 200),
        "false_alarm_rate": Promise(0.05, 3800),
        "alarm_share": Promise(0.0475 + 0.05 * recall, 4000),
        "calibration": Promise(1.0, 200),
    }


def stream(periods):
    return pd.concat([rows.assign(period=n) for n, rows in enumerate(periods)], ignore_index=True)


def status(*periods, of=None, lineage=(1,)):
    found = live.by_period(stream(periods), dict.fromkeys((1, 2, 3), of or promise()), lineage)
    in_line = [period for period in found if period["version"] in lineage]
    return verdict(in_line, Situation(lineage[-1]))[0]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("change", "low", "high"),
    [
        ({}, 0, 0.05),
        ({"false_alarms": 0.1}, 0.9, 1),
        ({"recall": 0.35}, 0.9, 1),
        ({"rate": 0.11}, 0.9, 1),
    ],
)
def test_decay_is_seen_and_chance_is_not(rng, change, low, high):
    statuses = [status(*(answers(rng, **change) for _ in range(2))) for _ in range(20)]
    assert low <= np.mean([one == "act" for one in statuses]) <= high


def test_evidence_adds_up_over_periods_that_each_show_nothing(rng):
    periods = [answers(rng, 60, recall=0.3) for _ in range(30)]
    assert not any(live.broken_by(rows, promise()) for rows in periods)
    assert status(*periods) == "act"


@pytest.mark.parametrize("recall", [0.1, 0.18, 0.99])
def test_recall_is_held_to_its_promise_at_any_level(rng, recall):
    worse = 0.8 if recall > 0.5 else 0
    assert status(answers(rng, 4000, recall=worse), of=promise(recall)) == "act"
    assert status(answers(rng, 4000, recall=recall), of=promise(recall)) == "ok"


@pytest.mark.parametrize("fault", [{"false_alarms": 0.4}, {"recall": 0}])
def test_a_fault_stands_until_enough_rows_show_a_recovery(rng, fault):
    broken, calm = answers(rng, 2000, **fault), answers(rng, 2000)
    for few in (calm.query("truth == alarm").groupby("truth").head(1), calm.assign(truth=np.nan)):
        assert status(broken, few) == "act"
    assert status(broken, calm) == "ok"
    assert status(broken, calm, broken) == "act"


def test_a_new_version_ends_a_fault_unless_it_has_it_too_and_a_rollback_brings_it_back(rng):
    first, second = (answers(rng, recall=0, version=version) for version in (1, 2))
    assert status(first, lineage=[1, 2]) == "waiting"
    assert status(first, answers(rng, 3, version=2), lineage=[1, 2]) == "waiting"
    assert status(first, answers(rng, version=2), lineage=[1, 2]) == "ok"
    assert status(first, second, lineage=[1, 2, 3]) == "watch"
    assert status(first, answers(rng, version=2), lineage=[1]) == "act"
    assert status(answers(rng), second, lineage=[1]) == "ok"


def test_an_events_rows_are_one_case(rng):
    missed = answers(rng, 2).assign(truth=1.0, alarm=False).loc[[0, 1] * 10]
    ordinary = answers(rng, 400, rate=0).assign(alarm=np.arange(400) < 22)
    assert status(pd.concat([ordinary, missed])) == "ok"
    assert status(pd.concat([ordinary, missed.assign(unit=range(20))])) == "act"


@pytest.mark.parametrize("sign", [1, -1])
def test_a_total_is_judged_by_its_many_losses_and_not_by_one_giant(rng, sign):
    of = promise() | {"total": Promise(1.0, 2000, dispersion=150)}
    rows = answers(rng, 2000).assign(expected=sign * 100.0, value=sign * rng.gamma(0.7, 143, 2000))
    with_giant = rows["value"].mask(rows.index == 7, sign * 1e5)
    assert status(rows, of=of) == status(rows.assign(value=with_giant), of=of) == "ok"
    for factor in (1.4, 0.6, 0.001):
        assert status(rows.assign(value=factor * rows["value"]), of=of) == "act"


def test_a_season_that_the_held_out_rows_had_too_is_no_fault(rng):
    def year():
        return [answers(rng, false_alarms=0.11 if month > 8 else 0.03) for month in range(12)]

    held_out, plain = stream(year() + year()), promise()
    seasonal = plain | {
        name: tally.described(plain[name], name == "calibration")
        for name, tally in tallies(held_out, held_out["period"].to_numpy(), plain).items()
    }
    months = year()
    assert status(*months) == "act"
    assert status(*months, of=seasonal) == "ok"
    assert status(*months, *(answers(rng, false_alarms=0.3) for _ in "ab"), of=seasonal) == "act"


def test_labels_of_reviewed_alarms_break_no_promise_and_a_random_audit_can(rng):
    rows = answers(rng, 4000)
    reviewed = rows["alarm"] | (rng.random(4000) < 0.05)
    assert status(rows.assign(truth=rows["truth"].where(reviewed))) == "waiting"
    rows = answers(rng, 4000, false_alarms=0.25)
    assert status(rows.assign(truth=rows["truth"].where(rng.random(4000) < 0.2))) == "act"
    assert status(rows.assign(truth=np.nan)) == "watch"


def test_labels_that_stop_coming_are_overdue(rng):
    late = [answers(rng).assign(truth=np.nan, overdue=True) for _ in range(3)]
    labelled = answers(rng).assign(overdue=False)
    assert status(labelled, *late[:2]) == "ok"
    assert status(labelled, *late) == status(labelled, *late, labelled[:1]) == "watch"
    assert status(labelled, *late, labelled) == "ok"


def test_rows_without_a_promise_are_not_said_to_keep_it(rng):
    periods = live.by_period(stream([answers(rng, recall=0)]), {}, [1])
    assert verdict(periods, Situation(1))[0] == verdict(periods, Situation(2))[0] == "waiting"


def test_the_z_score_is_that_of_the_g_test():
    table = [[30, 170], [50, 750]]
    of_rates = chi2_contingency(table, correction=False, lambda_=0).statistic
    of_counts = power_divergence([30, 50], [16, 64], lambda_=0).statistic
    assert of_rates != pytest.approx(of_counts, rel=0.05)
    for is_ratio, statistic in ((False, of_rates), (True, of_counts)):
        z = Check("", 1, 1, 3, is_ratio).z_score(30 / 200, 200, 50 / 800, 800)
        assert z == pytest.approx(np.sqrt(statistic))


def test_against_a_known_rate_it_is_the_binomial_test():
    for hits in range(50, 90):
        exact = binomtest(hits, 1000, 0.05, alternative="greater").pvalue < SIGNIFICANCE
        assert Rate(hits / 1000, 1000).exceeds(Rate(0.05, 1e8), 1) == exact
    assert not Rate(0.089, 1000).exceeds(Rate(0.05, 100), 1)


def test_an_older_version_promises_its_confusion_matrix():
    found = promised({"confusion_matrix": [[6, 1, 3], [5, 90, 5], [0, 4, 6]]})
    assert found["false_alarm_rate"].share == 0.1 and found["recall"].share == 0.75
