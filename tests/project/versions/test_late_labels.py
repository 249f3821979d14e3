"""Labels that come after their rows were scored, and batches whose rate cannot be believed."""

import json

import numpy as np
import pandas as pd
import pytest

from helpers import (
    QUICK,
    cli,
    copy_of,
    fleet,
    journal_of,
    make_project,
    orders,
    payments,
    predict,
    run_stages,
    states,
    update,
)
from rarefold import load_model

PLAIN = QUICK | {"evaluate.baselines": False, "split.refit": True}
LATER = orders(seed=1)
FRAUDS = LATER[LATER["label"] == "fraud"]


def ran(folder, table, changes, target="label"):
    project = make_project(folder, table, PLAIN | changes, target=target)
    run_stages(project)
    return project


@pytest.fixture(scope="module")
def scored_once(tmp_path_factory):
    rule = {"train.threshold.rule": "false_alarm_rate"}
    project = ran(tmp_path_factory.mktemp("orders"), orders(), rule)
    predict(project, LATER.drop(columns="label"))
    return project


@pytest.fixture
def scored(scored_once, tmp_path):
    return copy_of(scored_once, tmp_path)


def probabilities(project):
    return load_model(project.model).predict_proba(orders(2000, 9))[:, 1]


def monitored(project):
    status, said = cli(project.root, "monitor")
    assert status == 0, said
    return json.loads((project.reports / "live.json").read_text())


def test_ids_and_labels_train_the_model_that_whole_rows_would(scored, scored_once, tmp_path):
    whole = copy_of(scored_once, tmp_path / "whole")
    assert "published" in update(whole, LATER)[1]
    typed = LATER[["order_id", "label"]].sample(frac=1, random_state=0).map(str.upper)
    typed.loc[-1] = ["never scored", "FINE"]
    status, said = update(scored, typed.rename(columns=str.title), "labels.csv", sep=";")
    assert status == 0 and "1 label matched no" in said, said
    assert states(scored) == {"labels.csv": "learned"}
    np.testing.assert_allclose(probabilities(scored), probabilities(whole))
    alarms, truth = journal_of(scored)["alarm"].to_numpy(), (LATER["label"] == "fraud").to_numpy()
    for project in (scored, whole):
        live = monitored(project)
        assert live["status"] == "ok"
        assert live["recall"] == alarms[truth].mean()
        assert live["precision"] == truth[alarms].mean()
        assert live["false_alarm_rate"] == alarms[~truth].mean()
    assert "duplicate" in update(scored, typed)[1]
    cli(scored.root, "rollback")
    assert "published" in update(scored, typed)[1]


@pytest.mark.parametrize(
    "batch",
    [FRAUDS, LATER.assign(label="fine"), FRAUDS[["order_id", "label"]], FRAUDS[["order_id"]]],
    ids=["frauds only", "immature", "a list of frauds", "their ids"],
)
def test_a_batch_with_an_unusual_rate_is_held_until_the_user_insists(scored, batch):
    before = probabilities(scored)
    status, said = update(scored, batch)
    assert status and "--force" in said, said
    np.testing.assert_array_equal(probabilities(scored), before)
    journal = journal_of(scored)
    assert journal["suspect"].equals(journal["label"].notna()) and journal["suspect"].any()
    scored.edit_params({"update.when": "always"})
    assert cli(scored.root, "update", "batch.csv", "--force")[0] == 0
    assert states(scored)["batch.csv"] in ("learned", "declined")


def test_the_gate_declines_a_model_that_ranks_well_and_is_miscalibrated(scored):
    scored.edit_params({"update.max_rate_change": 100.0})
    frauds = orders(2400, 2).query("label == 'fraud'")
    assert "mean probability misses" in update(scored, frauds)[1]
    assert probabilities(scored).mean() == pytest.approx(0.14, abs=0.025)
    assert "published" in cli(scored.root, "update", "batch.csv", "--force")[1]
    assert probabilities(scored).mean() > 0.19


def test_the_gate_declines_a_model_that_breaks_its_limit_on_false_alarms(scored):
    lower = orders(6000, 2).eval("x = x - 1.0")
    said = update(scored, lower)[1]
    [entry] = json.loads(scored.history.read_text())["updates"]
    assert entry["comparison"]["earlier"]["new_promise"] > 2, said
    assert entry["comparison"]["earlier"]["old_promise"] == 1


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (orders(50, 7)[["order_id", "label"]], "no scored row"),
        (pd.DataFrame({"order_id": ["O1-3", "O1-3"], "label": ["fine", "fraud"]}), "another label"),
        (pd.DataFrame({"order_id": ["O1-3"], "label": ["maybe"]}), "never seen"),
    ],
)
def test_labels_that_cannot_be_joined_are_refused_with_the_cause(scored, labels, cause):
    status, said = update(scored, labels)
    assert status and cause in said, said
    assert journal_of(scored)["label"].isna().all()


def test_ids_that_begin_again_in_each_file_are_not_guessed_at(scored):
    predict(scored, orders(seed=2).assign(order_id=LATER["order_id"]))
    assert "share their 'order_id'" in update(scored, LATER[["order_id", "label"]])[1]


def test_more_false_alarms_are_shown_although_the_ranking_is_good(scored):
    shifted = orders(2000, 2, shift=0.8)
    alarms = predict(scored, shifted)["prediction"] == "fraud"
    assert monitored(scored)["status"] == "watch"
    rate = alarms[shifted["label"] == "fine"].mean()
    said = update(scored, shifted[["order_id", "label"]])[1]
    assert rate > 0.15 and f"False alarms were {rate:.0%}" in said, said
    assert f"{rate:.1%}" in cli(scored.root, "history")[1]
    assert monitored(scored)["status"] == "waiting"  # a new version has ended the fault


def test_rows_that_the_model_was_fitted_on_give_no_live_figure(scored):
    predict(scored, orders())
    assert monitored(scored)["rows"] == len(LATER)


@pytest.mark.parametrize("entity", [{"data.entity": "card"}, {}], ids=["entities", "rows"])
def test_confirmed_cases_week_by_week_settle_the_rows_that_are_old_enough(tmp_path, entity):
    table = payments(4000).rename_axis("payment_id").reset_index()
    day = (table["paid"] - table["paid"].min()).dt.days
    roles = {"data.time": "paid", "data.label_delay": "7D", "update.when": "always"}
    # The risky terminals keep changing, so the model must forget.
    roles |= {"update.max_forgetting": 1.0, "update.tolerance": 1.0, "update.max_rate_change": None}
    project = ran(tmp_path, table[day < 52], roles | entity, "fraud")
    for start in (52, 59, 66, 73):
        predict(project, table[day.between(start, start + 6)].drop(columns="fraud"))
        confirmed = table[day.between(52, start + 2) & (table["fraud"] == 1)]
        status, said = update(project, confirmed[["payment_id"]], "cases.csv")
        assert status == 0 and "another label" not in said and "declined" not in said, said
    journal, later = journal_of(project), table[day >= 52]
    is_old = (later["paid"] + pd.Timedelta("7D") <= later["paid"].max()).to_numpy()
    np.testing.assert_array_equal(journal["settled"], is_old)
    np.testing.assert_array_equal(journal["rare"][is_old], later["fraud"][is_old])
    assert load_model(project.model).schema_.training_rows == (day < 52).sum() + is_old.sum()
    live = monitored(project)
    assert live["judged"] == is_old.sum() and live["periods"][-1]["recall"] is None


def test_a_log_of_events_gives_the_outcomes_of_scored_readings(tmp_path):
    readings, failures = fleet()
    readings, end = readings.drop(columns="failed"), pd.Timestamp("2024-04-20")
    failures[failures["time"] < end].to_csv(log := tmp_path / "failures.csv", index=False)
    roles = {"data.entity": "pump", "data.time": "time", "data.horizon": "7D"}
    project = ran(
        tmp_path, readings[readings["time"] < end], roles | {"data.events": str(log)}, "class"
    )
    later = readings[readings["time"] >= end]
    predict(project, later[later["time"] == end])
    assert monitored(project)["judged"] == 0
    failures.to_csv(project.root / project.params().data.events, index=False)
    predict(project, later)
    live = monitored(project)
    assert live["recall"] > 0.6 and live["false_alarm_rate"] < 0.25
