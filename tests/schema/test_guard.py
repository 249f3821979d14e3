"""The batch check lets through what the model is for, and still holds back what is broken."""

from copy import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from helpers import LINEAR
from rarefold import RareClassifier, load_model
from rarefold.schema import batch_counts


def pumps(n_pumps, failing, seed, hours=24):
    """Each pump has levels of its own. A failing one shakes, and its flow meter goes silent."""
    rng = np.random.default_rng(seed)
    pump = np.repeat(np.arange(n_pumps), hours)
    fails = pump < failing

    def reading(between, within):
        return rng.normal(0, between, n_pumps)[pump] + rng.normal(0, within, len(pump))

    table = pd.DataFrame(
        {
            "shake": 6 + reading(0.7, 0.7) + 7 * fails,
            "load": np.exp(3 + reading(0.6, 0.1)),
            "tilt": reading(0.5, 1),
            "heat": 70 + reading(5, 3),
            "flow": np.where(fails, np.nan, 30 + reading(2, 2)),
            "oil": np.where(pump % 5 == 1, np.nan, 4 + reading(0.2, 0.2)),
            "pump": [f"P{number + 1000 * seed}" for number in pump],
        }
    )
    return table, fails


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("guard") / "model.skops"
    RareClassifier(classifier="incremental_svc", folds=2).fit(*pumps(80, 3, seed=0)).save(path)
    return load_model(path)


def checked(model, table, chunk=10_000):
    rows = model.schema_.conform(model.schema_.select(table))
    alarms = model.model_.decide(model.model_.probabilities(rows)) == 1
    check = model.model_.batch_check()
    for start in range(0, len(rows), chunk):
        check.add(rows[start : start + chunk], alarms[start : start + chunk])
    return check


def as_known_pump(table):
    return table.assign(pump="P7")


FAILING = as_known_pump(pumps(1, 1, seed=1)[0]).assign(load=20, heat=70, pump="P0")
FLEET = as_known_pump(pumps(60, 2, seed=2, hours=3)[0])


@pytest.mark.parametrize("copies", [1, 50])
def test_rows_like_the_rare_class_are_alarms_and_no_finding(model, copies):
    check = checked(model, pd.concat([FAILING] * copies))
    assert (check.alarms, check.findings()) == (24 * copies, [])


def test_no_new_pumps_own_file_is_held_whether_or_not_it_fails(model):
    checks = [checked(model, rows) for _, rows in pumps(40, 20, seed=3)[0].groupby("pump")]
    assert [check.faults() for check in checks if check.faults()] == []
    warned = " ".join(finding for check in checks for finding in check.findings())
    assert [name for name in ("'load'", "'oil'", "'pump'") if name not in warned] == []


@pytest.mark.parametrize(
    ("rows", "change"),
    [
        (FAILING, "shake = shake * 10"),
        (FAILING, "shake = shake / 25.4"),
        (FAILING, "heat = heat * 1.8 + 32"),
        (FAILING, "tilt = tilt / 1000"),
        (FLEET, "load = load * 4"),
        (FLEET, "load = -load"),
        (FLEET, "shake = shake / 2.54"),
        (FLEET, "heat = heat * @np.nan"),
        (FLEET, "oil = oil * @np.nan"),
        (FLEET, "pump = 'UNKNOWN'"),
    ],
)
def test_a_changed_unit_or_a_broken_column_is_a_fault_even_among_alarms(model, rows, change):
    assert checked(model, rows).faults() == []
    (fault,) = checked(model, rows.eval(change)).faults()
    assert fault.startswith(repr(change.split()[0]))


def test_a_model_without_norms_lets_its_alarms_through_too(model):
    older = copy(model)
    older.model_ = replace(model.model_, schema=replace(model.schema_, norms={}))
    failing = FAILING.assign(flow=30.0)
    assert checked(older, failing).findings() == []
    assert "'shake'" in checked(older, failing.eval("shake = shake * 10")).faults()[0]
    assert "'load'" in checked(older, FLEET.eval("load = load / 1000")).faults()[0]


def test_the_whole_file_is_sampled_whatever_its_chunks(model, monkeypatch):
    monkeypatch.setattr(batch_counts, "SAMPLE_ROWS", 50)
    table = FLEET.assign(load=FLEET["load"] / np.where(FLEET.index < 60, 1, 1_000))
    whole, in_chunks = checked(model, table), checked(model, table, chunk=7)
    np.testing.assert_array_equal(in_chunks.sample, whole.sample)
    assert "times smaller" in whole.faults()[0]


def stalls(n_rows, seed=0):
    """Six in ten sales are at stalls that stand for a few days, and the rest at twelve shops."""
    rng = np.random.default_rng(seed)
    row = np.arange(n_rows)
    seller = np.where(rng.random(n_rows) < 0.6, 50 + row // 12, rng.integers(12, size=n_rows))
    table = pd.DataFrame({"seller": [f"s{number}" for number in seller]})
    table["sold"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(row, "h")
    return table.assign(x=rng.normal(size=n_rows))


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_new_categories_are_judged_against_the_usual_turnover(is_shuffled):
    table = stalls(1_100)
    train, later = table[:800], table[800:]
    train = train.sample(frac=1, random_state=0) if is_shuffled else train
    model = RareClassifier(**LINEAR).fit(train, train["x"] > 1)
    assert model.schema_.norms["seller"]["turnover"] == pytest.approx(0.6, abs=0.08)
    assert checked(model, later).findings() == []
    assert "coding" in checked(model, later.assign(seller="id " + later["seller"])).faults()[0]


def test_a_table_that_is_sorted_by_a_category_has_no_turnover():
    table = stalls(800).drop(columns="sold").sort_values("seller")
    model = RareClassifier(**LINEAR).fit(table, table["x"] > 1)
    assert model.schema_.norms["seller"]["turnover"] == 0


def test_a_column_that_rose_with_time_may_go_on_rising():
    table = stalls(2_000).drop(columns="seller").assign(age=7 + np.arange(2_000) // 24)
    train, later = table[:400].sample(frac=1, random_state=0), table[1_900:]
    model = RareClassifier(**LINEAR).fit(train, train["x"] > 1)
    assert checked(model, later).faults() == checked(model, later[:1]).faults() == []
    assert "'age'" in checked(model, later.eval("age = age * 24")).faults()[0]
    assert "'x'" in checked(model, later.eval("x = x + 30")).faults()[0]
