"""Projects whose rows have a time: tests that stay later, refits, and entities' events."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from helpers import QUICK, cli, fleet, make_project, patients, payments, run_stages, update
from rarefold import load_model
from rarefold.project.layout import Project

START = pd.Timestamp("2024-01-01")
PLAIN = QUICK | {"evaluate.baselines": False, "split.refit": True}


def ran(folder, table, changes, target="y"):
    project = make_project(folder, table, PLAIN | changes, target=target)
    run_stages(project)
    return project


def metrics_of(project):
    return json.loads((project.reports / "metrics.json").read_text())


def report_of(project):
    return re.sub(r"<[^>]+>", "", (project.reports / "report.html").read_text())


def moving_risk(seed=0):
    """The risky shop changes on days 30 and 46."""
    rng = np.random.default_rng(seed)
    day, shop = np.arange(1200) / 25, rng.integers(0, 6, 1200)
    rate = np.where(shop == np.digitize(day, [30, 46]), 0.7, 0.03)
    columns = {
        "time": START + pd.to_timedelta(day, "D").round("s"),
        "shop": np.array([*"abcdef"])[shop],
    }
    y = (rng.random(1200) < rate).astype(int)
    return pd.DataFrame(columns).assign(amount=rng.normal(size=1200), y=y), day


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"split.refit": None},
        {"train.classifier": "incremental_gmm", "update.mode": "incremental"},
    ],
)
def test_after_an_update_the_test_is_still_the_latest_rows(tmp_path, changes):
    table, day = moving_risk()
    project = ran(
        tmp_path, table[day < 40], {"data.time": "time", "update.when": "always"} | changes
    )
    before = metrics_of(project)["periods"]
    status, said = update(project, table[day >= 40])
    assert status == 0 and "published" in said, said
    periods = metrics_of(project)["periods"]
    assert periods["train"][1] == str(table["time"][899])
    assert periods["test"] == [str(table["time"][900].date()), str(table["time"][1199])]
    assert before["test"][0] < periods["train"][1]
    published = load_model(project.model)
    assert len(published.schema_.classes) == 2 and published.about_["refitted"]
    run_stages(project)
    assert load_model(project.model).version_ == 2


def test_a_batch_of_wrong_labels_is_declined_though_it_lies_wholly_in_the_test(tmp_path):
    table = patients(2400, shift=2.5).assign(time=np.arange(2400))
    changes = {"data.time": "time", "update.when": "always", "update.new_weight": 10.0}
    project = ran(tmp_path, table[:1900], changes, "label")
    # The rare labels go to the least likely rows. The rate is as usual, so only the gate can tell.
    batch = table[1900:]
    flipped = batch.assign(label=np.where(batch["marker"].rank() <= 60, "ill", "well"))
    assert "declined" in update(project, flipped)[1]
    assert "published" in update(project, table[1900:].assign(time=table["time"] + 1))[1]


def test_the_published_model_has_learned_every_row_and_gives_no_figure(tmp_path):
    table = patients()
    project = ran(tmp_path, table, {}, "label")
    published = load_model(project.model)
    with_refit = metrics_of(project)
    assert published.schema_.training_rows == 600
    assert with_refit["threshold"] == published.threshold_
    assert "on all 600 rows" in report_of(project)
    project.edit_params({"split.refit": False})
    run_stages(project)
    held_back = load_model(project.model)
    assert held_back.schema_.training_rows == 450
    assert with_refit.pop("tested_threshold") == held_back.threshold_ == published.threshold_
    without = metrics_of(project)
    for key in ("promise", "another_fill"):  # these are of the published model's own folds
        assert without.pop(key) != with_refit.pop(key)
    assert without == with_refit


def test_a_broken_limit_on_alarms_is_reported_and_the_advice_keeps_it(tmp_path):
    rng = np.random.default_rng(0)
    day, x = np.r_[np.arange(900) / 10, 90 + np.arange(300) / 100], rng.normal(size=1200)
    y = (x + rng.normal(size=1200) > 2).astype(int)
    table = pd.DataFrame({"time": START + pd.to_timedelta(day, "D").round("s"), "x": x, "y": y})
    rule = {"train.threshold.rule": "alarms_per", "train.threshold.max_alarms": 2.0}
    project = ran(tmp_path, table, {"data.time": "time"} | rule)
    by_day = pd.read_csv(project.reports / "plots/alarms_by_period.csv")
    assert by_day["rows"].tolist() == [100] * 3 and by_day["alarms"].min() > 10
    value = float(re.search(r"rule: fixed with value: ([\d.]*\d)", report_of(project))[1])
    project.edit_params({"train.threshold.rule": "fixed", "train.threshold.value": value})
    run_stages(project, "train")
    assert pd.read_csv(project.reports / "plots/alarms_by_period.csv")["alarms"].mean() < 4


def returning_users():
    rng = np.random.default_rng(1)
    returns, x = rng.random(2000) < 0.2, rng.normal(size=2000)
    user = np.where(returns, rng.integers(0, 25, 2000), 1000 + rng.permutation(2000))
    y = (rng.logistic(size=2000) < x + 3 * returns - 3.3).astype(int)
    time = START + pd.to_timedelta(np.arange(2000), "h")
    return pd.DataFrame({"time": time, "user_id": user, "x": x, "y": y})


def test_returning_users_are_proposed_as_the_entity_which_calibrates_the_model(tmp_path):
    returning_users().to_csv(tmp_path / "users.csv", index=False)
    said = cli(tmp_path, "inspect", "users.csv", "--target", "y", "--time", "time")[1]
    assert "--entity 'user_id'" in said and "--group" not in said
    metrics = metrics_of(
        ran(tmp_path, returning_users(), {"data.time": "time", "data.entity": "user_id"})
    )
    assert metrics["mean_probability"] == pytest.approx(metrics["rare_rate"], rel=0.25)


def test_a_group_that_lasts_all_the_time_is_proposed_as_the_entity(tmp_path):
    rng = np.random.default_rng(0)
    table = fleet(pumps=8, days=100)[0][["pump", "time"]].sort_values("time", ignore_index=True)
    table["y"] = (rng.random(800) < 0.15).astype(int)
    table["x"] = rng.normal(size=800) + table["y"] * np.where(table.index < 600, 3, -3)
    grouped = ran(tmp_path / "a", table, {"data.time": "time", "data.group": "pump"})
    assert "use --entity &#39;pump&#39;" in report_of(grouped)
    by_entity = ran(tmp_path / "b", table, {"data.time": "time", "data.entity": "pump"})
    assert metrics_of(by_entity)["roc_auc"] < 0.1


@pytest.fixture(scope="module")
def pumps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pumps")
    readings, failures = fleet(days=200)
    readings = readings.drop(columns="failed")
    is_early = readings["time"] < START + pd.Timedelta(days=160)
    readings[is_early].to_csv(folder / "readings.csv", index=False)
    log = failures.set_axis(["Pump", "failed on"], axis=1).assign(Pump=failures["pump"].str.lower())
    log.to_csv(folder / "failures.csv", index=False, sep=";", date_format="%d %b %Y")
    flags = "--data readings.csv --events failures.csv --time time --entity pump --horizon 7D"
    assert "letter case counts" in cli(folder, "init", "pumps", *flags.split())[1]
    log["Pump"] = failures["pump"]
    log.to_csv(folder / "failures.csv", index=False, sep=";", date_format="%d %b %Y")
    status, said = cli(folder, "init", "pumps", *flags.split())
    assert status == 0 and "Warning" not in said, said
    project = Project(folder / "pumps")
    project.edit_params(PLAIN | {"split.evaluation": "holdout"})
    run_stages(project)
    return project, readings[~is_early], failures


def test_a_log_of_failures_gives_figures_by_event(pumps):
    project, _, failures = pumps
    metrics = metrics_of(project)
    train_end, (first, last) = metrics["periods"]["train"][1], metrics["periods"]["test"]
    assert pd.Timestamp(first) - pd.Timestamp(train_end) == pd.Timedelta(days=7)
    assert pd.Timestamp(last) == START + pd.Timedelta(days=159 - 7)
    events = metrics["events"]
    in_reach = failures["time"].between(first, pd.Timestamp(last) + pd.Timedelta(days=7), "right")
    assert events["count"] == in_reach.sum()
    assert events["caught"] > 0.85 and 4 <= events["median_lead"] <= 7
    assert events["false_alarms_per_entity"] < 0.1
    # So few events cannot show more than this, however many rows they have.
    assert metrics["roc_auc"] > 0.95 and metrics["roc_auc_low"] < 0.93
    backtest = pd.read_csv(project.reports / "plots/backtest.csv")
    assert len(backtest) == 3 and (backtest["first"][1:] > backtest["last"].shift()[1:]).all()
    lead_up = pd.read_csv(project.reports / "plots/lead_up.csv")
    assert lead_up["median"].iloc[0] > 0.5 > 0.1 > lead_up["median"].iloc[-1]


def test_a_later_file_is_scored_evaluated_and_learned(pumps):
    project, later, _ = pumps
    later.sample(frac=1, random_state=0).to_csv(project.root / "later.csv", index=False)
    assert cli(project.root, "predict", "later.csv", "--explain", "-o", "out.csv")[0] == 0
    answers = pd.read_csv(project.root / "out.csv").sort_values(["pump", "time"])
    expected = load_model(project.model).predict_proba(later.sort_values(["pump", "time"]))
    np.testing.assert_allclose(answers["probability"], expected[:, 1])
    top = answers.nlargest(10, "probability")["reason_1"]
    assert top.str.contains(r"vibration has averaged .* above its earlier mean").all()

    assert "needs --events" in cli(project.root, "evaluate", "later.csv", "--out", "check")[1]
    log = project.params().data.events
    status, said = cli(project.root, "evaluate", "later.csv", "--out", "check", "--events", log)
    assert status == 0, said
    assert json.loads((project.root / "check/metrics.json").read_text())["events"]["caught"] > 0.8

    assert "published" in cli(project.root, "update", "later.csv")[1]
    assert metrics_of(project)["periods"]["test"][1] == str((START + pd.Timedelta(days=192)).date())
    assert load_model(project.model).model_.history.end == later["time"].max().value / 1000
    assert cli(project.root, "rollback")[0] == 0
    np.testing.assert_array_equal(
        load_model(project.model).predict_proba(later.sort_values(["pump", "time"])), expected
    )


def test_a_threshold_can_be_set_by_events_or_by_runs_of_false_alarms(tmp_path):
    roles = {"data.time": "time", "data.entity": "pump", "data.horizon": "12D"}
    project = ran(tmp_path, fleet(pumps=30, days=300)[0], roles, "failed")

    def events_with(**rule):
        project.edit_params({f"train.threshold.{key}": value for key, value in rule.items()})
        run_stages(project, "train")
        return metrics_of(project)["events"]

    assert events_with(rule="events_caught", min_recall=0.6)["caught"] == pytest.approx(
        0.6, abs=0.2
    )
    events = events_with(rule="false_alarms_per_entity", max_false_alarms=0.5, period="month")
    assert events["false_alarms_per_entity"] == pytest.approx(0.5, rel=0.5)


def test_a_reason_counts_the_terminals_known_frauds_and_late_labels_are_learned(tmp_path):
    table = payments(2600)
    table = table.drop_duplicates(["paid", "terminal"])
    is_unlabelled = table.index >= 2000
    first = table.assign(fraud=table["fraud"].mask(is_unlabelled).astype("Int64"))[
        table.index < 2200
    ]
    roles = {"data.time": "paid", "data.entity": "card", "data.label_delay": "12h"}
    project = ran(tmp_path, first, roles, "fraud")
    assert load_model(project.model).schema_.training_rows == (~is_unlabelled).sum()
    assert "published" in update(project, table[is_unlabelled & (table.index < 2500)])[1]
    # The gap before the first test is now trained on, but the batch lies wholly in the new test.
    [decision] = json.loads((project.root / "models/history.json").read_text())["updates"]
    assert decision["comparison"]["recent"]["only_shown"]
    end = table["paid"][table.index < 2500].max()
    known = table[table["paid"] <= end - pd.Timedelta(hours=12)]
    assert load_model(project.model).schema_.training_rows == len(known)

    table[table.index >= 2500].to_csv(project.root / "new.csv", index=False)
    cli(project.root, "predict", "new.csv", "--explain", "--top", 1, "-o", "out.csv")
    top = pd.read_csv(project.root / "out.csv").iloc[0]
    terminal = table[table.index >= 2500]["terminal"].iloc[top["row"] - 2]
    n_frauds = known[known["terminal"] == terminal]["fraud"].tail(20).sum()
    assert f"{n_frauds} of this terminal's last 20 labelled rows were fraud" in top["reason_1"]
    metrics = metrics_of(project)
    assert metrics["without_new_labels"]["roc_auc"] < metrics["roc_auc"] - 0.1
