"""`rarefold monitor` on fitted projects: what it says, and that doing so helps."""

import json
import re
import shlex

import numpy as np
import pandas as pd
import pytest

from helpers import QUICK, cli, copy_of, make_project, orders, predict, run_stages, update
from rarefold.project.run.verdict import closing_lines
from rarefold.spectra.simulated import make_gamma_spectra

PLAIN = QUICK | {"evaluate.baselines": False, "split.evaluation": "folds", "split.refit": True}
START = pd.Timestamp("2024-01-01")


def ran(folder, table, changes, target="label"):
    project = make_project(folder, table, PLAIN | changes, target=target)
    run_stages(project)
    return project


def monitored(project):
    status, said = cli(project.root, "monitor")
    assert status == 0, said
    return json.loads((project.reports / "live.json").read_text())


def follow(project, live):
    """Run the command in the first line."""
    command = shlex.split(re.search(r"`rarefold ([^`]+)`", live["verdict"][0])[1])
    status, said = cli(project.root, *command)
    assert status == 0, said


def weeks(first, count, rows=200, shift=0.0):
    """Orders of some weeks, by customers whose age rises."""
    days = 7 * (first + np.arange(count * rows) / rows)
    table = orders(count * rows, first, shift).assign(placed=START + pd.to_timedelta(days, "D"))
    return table.assign(age=np.arange(len(table)) % 8 * 10 + days.round())


@pytest.fixture(scope="module")
def trained_shop(tmp_path_factory):
    rule = {"rule": "alarms_per", "max_alarms": 30.0, "period": "week"}
    keys = {"data.time": "placed", "data.id": "order_id", "monitor.period": "week"}
    keys |= {f"train.threshold.{key}": value for key, value in rule.items()}
    return ran(tmp_path_factory.mktemp("shop"), weeks(0, 10), keys)


@pytest.fixture
def shop(trained_shop, tmp_path):
    return copy_of(trained_shop, tmp_path)


def test_an_age_is_silent_and_a_dead_column_is_watched_until_its_rows_are_corrected(shop):
    later = weeks(10, 3).drop(columns="label")
    predict(shop, later[:400])
    assert monitored(shop)["status"] == "waiting"
    later[400:].assign(shop=None).to_csv(shop.root / "dead.csv", index=False)
    cli(shop.root, "predict", "dead.csv", "-o", "out.csv")
    predict(shop, weeks(13, 1)[:1])
    live = monitored(shop)
    assert live["status"] == "watch" and "'shop'" in live["verdict"][0]
    assert [period["dead"] for period in live["periods"]] == [{}] * 2 + [{"shop": "empty"}] * 2
    predict(shop, later[400:])
    assert monitored(shop)["status"] == "waiting"


def test_twice_the_rows_pass_the_limit_and_the_advised_threshold_keeps_it(shop):
    predict(shop, weeks(10, 2, rows=440))
    live = monitored(shop)
    assert live["status"] == "act"
    value = float(re.search(r"value: ([\d.]+)", live["verdict"][0])[1])
    shop.edit_params({"train.threshold.rule": "fixed", "train.threshold.value": value})
    run_stages(shop)
    alarms = predict(shop, weeks(12, 4, rows=440))["prediction"] == "fraud"
    assert alarms.sum() / 4 == pytest.approx(30, rel=0.3)
    assert monitored(shop)["status"] == "waiting"
    predict(shop, weeks(16, 2, rows=1100))
    assert monitored(shop)["status"] == "act"


def test_a_rejected_file_is_watched_until_it_is_corrected(shop):
    later = weeks(10, 1)
    predict(shop, later)
    labels = later[["order_id", "label"]]
    assert update(shop, labels.assign(order_id="x" + labels["order_id"]), "labels.csv")[0]
    live = monitored(shop)
    assert live["status"] == "watch" and "labels.csv" in live["verdict"][0]
    assert update(shop, labels, "labels.csv")[0] == 0
    assert monitored(shop)["status"] == "ok"


def test_held_labels_count_and_the_advised_update_mends_the_probabilities(shop):
    later, fresh = (
        table.assign(label=table["label"].mask(table.index % 3 == 0, "fraud"))
        for table in (weeks(10, 6, rows=200), weeks(16, 6, rows=200))
    )
    predict(shop, later.drop(columns="label"))
    before = predict(shop, fresh, "--dry-run")["probability"].mean()
    assert update(shop, later[["order_id", "label"]], "last month.csv")[0]
    live = monitored(shop)
    assert live["status"] == "act" and live["judged"] == len(later)
    follow(shop, live)
    assert monitored(shop)["status"] == "waiting"
    after, rate = predict(shop, fresh)["probability"].mean(), (fresh["label"] == "fraud").mean()
    assert abs(after - rate) < abs(before - rate) / 2


def test_labels_that_stop_are_overdue_until_they_are_given(shop):
    later = weeks(10, 5)
    predict(shop, later)
    shop.edit_params({"update.max_growth": 9.0, "update.max_drop": 0.5, "update.max_drift": 1.0})
    update(shop, later[["order_id", "label"]][:200])
    assert monitored(shop)["status"] == "watch"
    update(shop, later[["order_id", "label"]][200:800])
    assert monitored(shop)["status"] == "ok"


@pytest.mark.parametrize("remedy", ["update", "rollback"])
def test_a_withdrawn_file_is_watched_until_no_live_version_has_learned_it(shop, remedy):
    later = weeks(10, 2)
    predict(shop, later)
    right = later[["order_id", "label"]]
    wrong = right.assign(label=right["label"].mask(right.index % 40 == 0, "fraud"))
    wrong.to_csv(shop.root / "wrong.csv", index=False)
    assert "version 2" in cli(shop.root, "update", "wrong.csv", "--force")[1]
    assert monitored(shop)["status"] == "ok"
    assert cli(shop.root, "journal", "withdraw", "wrong.csv")[0] == 0
    live = monitored(shop)
    assert live["status"] == "watch" and "`rarefold rollback 1`" in live["verdict"][0]
    if remedy == "rollback":
        assert cli(shop.root, "rollback", 1)[0] == 0
    else:
        said = update(shop, right, "right.csv")[1]
        assert "is version 3" in said and "answered by version 1, which had recall" in said
    assert monitored(shop)["status"] == {"update": "ok", "rollback": "waiting"}[remedy]


def test_an_update_retrains_for_drift_but_not_for_an_age(shop):
    shop.edit_params({"update.max_growth": 9.0, "update.max_drop": 0.5})
    said = update(shop, weeks(10, 2).eval("age = age + 40"))[1]
    assert "waiting" in said and "'age'" not in said
    said = update(shop, weeks(12, 2).eval("amount = amount * 3"), "dearer.csv")[1]
    assert "Drift: 'amount'" in said


def test_a_mistyped_year_leaves_the_periods_whole(tmp_path):
    table = orders(900).assign(year=np.repeat(np.arange(1969, 1978), 100))
    project = ran(tmp_path, table, {"data.time": "year", "data.id": "order_id"})
    rows = orders(401, 1).assign(year=[1978] * 200 + [1890] + [1980] * 200)
    rows.to_csv(project.root / "rows.csv", index=False)
    status, said = cli(project.root, "predict", "rows.csv", "-o", "out.csv")
    assert status == 3 and "in 1 row, first in row 202" in said
    assert [period["period"] for period in monitored(project)["periods"]] == [1978, 1980]


def test_a_total_that_has_risen_is_seen_and_the_advised_update_restores_it(tmp_path):
    def claims(rows, seed, level):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=rows).round(7)
        cost = (level * rng.gamma(1, 500 * np.exp(0.5 * x))).round(2)
        return pd.DataFrame(
            {"claim_id": [f"{seed}-{n}" for n in range(rows)], "x": x, "cost": cost}
        )

    keys = {"data.value": True, "train.classifier": "sklearn.linear_model.RidgeCV"}
    project = ran(tmp_path, claims(800, 0, 1), keys | {"data.id": "claim_id"}, "cost")
    later, fresh = claims(1500, 1, 1.4), claims(2000, 2, 1.4).drop(columns="cost")
    expected = predict(project, later.drop(columns="cost"))["expected"]
    before = predict(project, fresh, "--dry-run")["expected"].sum()
    update(project, later[["claim_id", "cost"]], "costs.csv")
    live = monitored(project)
    assert live["total"] == pytest.approx(later["cost"].sum())
    assert live["expected_total"] == pytest.approx(expected.sum(), rel=1e-4)
    assert "total" in [fault["measure"] for fault in live["periods"][-1]["faults"]]
    if live["status"] == "act":
        follow(project, live)
    assert monitored(project)["status"] == "waiting"
    assert predict(project, fresh)["expected"].sum() > 1.15 * before


def test_background_alone_is_judged_by_its_alarms(tmp_path):
    def spectra(seed, rare):
        table = make_gamma_spectra(800, n_channels=32, rare_fraction=rare, random_state=seed)
        return table.drop(columns="class").assign(id=[f"{seed}-{n}" for n in range(800)])

    rule = {"train.threshold.rule": "false_alarm_rate", "data.background": True, "data.id": "id"}
    project = make_project(tmp_path, spectra(0, 0), rule, target="class")
    run_stages(project)
    predict(project, spectra(1, 0))
    assert monitored(project)["status"] == "ok"
    predict(project, spectra(2, 0.4))
    assert monitored(project)["status"] == "act"


@pytest.mark.parametrize("evaluation", ["folds", "holdout"])
def test_the_promise_is_what_the_served_model_gives_fresh_rows_of_entities(tmp_path, evaluation):
    rng = np.random.default_rng(2)
    seconds, is_fraud = np.sort(rng.uniform(0, 200 * 86400, 4000)).round(), rng.random(4000) < 0.06
    columns = {
        "card": [f"C{number:02d}" for number in rng.integers(40, size=4000)],
        "time": START + pd.to_timedelta(seconds, "s"),
        "amount": rng.normal(50 + 25 * is_fraud, 10).round(2),
        "shop": rng.choice(["food", "fuel", "web"], 4000),
    }
    table = pd.DataFrame(columns).assign(label=is_fraud.astype(int))
    keys = {"data.entity": "card", "data.time": "time", "data.label_delay": "14D"}
    project = ran(tmp_path, table[:2080], keys | {"split.evaluation": evaluation, "train.folds": 5})
    predict(project, table[2080:].drop(columns="label"))
    live = monitored(project)
    promise = json.loads((project.reports / "metrics.json").read_text())["promise"]
    assert live["alarms"] / live["rows"] == pytest.approx(promise["alarm_share"]["share"], rel=0.4)
    assert f"promise is recall {promise['recall']['share']:.1%}" in " ".join(
        closing_lines(project, 1)
    )
    page = (project.reports / "report.html").read_text()
    shown = re.search(
        r"promises <b>a recall of ([\d.]+)% and a false-alarm rate of ([\d.]+)%", page
    )
    assert [float(figure) / 100 for figure in shown.groups()] == pytest.approx(
        [promise[name]["share"] for name in ("recall", "false_alarm_rate")], abs=0.005
    )
    assert not any(period["faults"] or period["dead"] for period in live["periods"])
