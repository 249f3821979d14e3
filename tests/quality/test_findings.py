"""Each finding's action, from a simulated table to a figure that fresh rows bear out."""

import json
import re
import shlex

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold

from helpers import LINEAR, QUICK, cli, cohort, fleet, make_project, patients, run_stages, update
from rarefold import RareClassifier, RarefoldWarning, load_model
from rarefold._core.findings import OpenQuestions
from rarefold.parameters.params import Params
from rarefold.project.data.examined import examine
from rarefold.project.run.verdict import closing_lines
from rarefold.schema.repeats import MIN_CASE_TIE, case_tie

# Neighbours memorise rows as the default blend does, in a fraction of its time.
MEMORISING = {"classifier": "knn", "folds": 3}
FOLDS = {**QUICK, "split.evaluation": "folds", "evaluate.baselines": False}


def ran(folder, table, changes=None):
    project = make_project(folder, table, FOLDS | (changes or {}))
    run_stages(project)
    return project, json.loads((project.reports / "metrics.json").read_text())


def auc_on(model, table):
    return roc_auc_score(table["label"], model.predict_proba(table.drop(columns="label"))[:, 1])


def stops(folder, table, **keys):
    """The findings that stop a table with these `data` keys, by kind."""
    table.to_csv(folder / "a.csv", index=False)
    changes = {f"data.{key}": value for key, value in ({"target": "label"} | keys).items()}
    findings = examine(folder / "a.csv", Params().changed(changes), stop=False).findings
    return {one.kind: one for one in findings if one.action == "stop"}


def answered(folder, table, kind, **keys):
    """Check that one kind of question is open, and that each of its answers closes it."""
    assert list(found := stops(folder, table, **keys)) == [kind]
    for answer in filter(None, found[kind].answers.values()):
        given = {key.removeprefix("data."): value for key, value in answer.items()}
        assert kind not in stops(folder, table, **keys | given)


def visits(seed, people=200, noise=0.15):
    rng = np.random.default_rng(seed)
    own = rng.normal(size=(people, 6))
    is_ill = rng.random(people) < expit(-1.6 + 0.6 * own[:, 0])
    rows = own.repeat(5, 0) + rng.normal(0, noise, (5 * people, 6))
    table = pd.DataFrame(rows.round(3), columns=list("abcdef"))
    days = pd.to_timedelta(rng.integers(0, 700, len(table)), "D")
    names = [f"P{seed}-{number // 5}" for number in range(len(table))]
    return table.assign(patient_id=names, seen=pd.Timestamp("2022") + days, label=is_ill.repeat(5))


@pytest.mark.parametrize(
    "keys",
    [{}, {"data.time": "seen"}, {"data.id": "patient_id"}, {"data.drop": ["patient_id"]}],
    ids=["found", "in time", "as the id", "dropped"],
)
def test_a_patients_rows_stay_on_one_side(keys):
    table = visits(0)
    X, y = table.drop(columns="label"), table["label"]
    model = RareClassifier(settings=keys, **MEMORISING).fit(X, y)
    truth = auc_on(model, visits(1, 1_000))
    assert model.about_["cross_validation"]["roc_auc"] < truth + 0.1
    undone = {"data.drop": ["patient_id"], "split.repeats": "independent"}
    leaky = RareClassifier(settings=undone, **MEMORISING).fit(X, y)
    assert leaky.about_["cross_validation"]["roc_auc"] > truth + 0.2


def test_a_dropped_patient_stays_on_one_side_although_the_visits_are_no_near_copies(tmp_path):
    def noisy(seed, people=200):
        table = visits(seed, people, noise=0.4).drop(columns="seen")
        return table.assign(patient_id=np.arange(len(table)) // 5 + 10_000 * seed)

    changes = {"train.classifier": "knn", "data.drop": ["patient_id"]}
    project, metrics = ran(tmp_path / "grouped", noisy(0), changes)
    fresh = noisy(1, 1_000).drop(columns="patient_id")
    truth = auc_on(load_model(project.model), fresh)
    assert metrics["roc_auc"] < truth + 0.1
    X = noisy(0)
    y = X.pop("label")
    model = RareClassifier(settings={"data.drop": ["patient_id"]}, **MEMORISING).fit(X, y)
    assert model.about_["cross_validation"]["roc_auc"] < auc_on(model, fresh) + 0.1
    _, undone = ran(tmp_path / "undone", noisy(0), changes | {"split.repeats": "independent"})
    assert undone["roc_auc"] > truth + 0.2


def test_folds_of_the_users_own_do_not_part_a_patient():
    table = visits(0, noise=0.05)
    with pytest.warns(RarefoldWarning, match="Mended"):
        model = RareClassifier(classifier="knn", cv=KFold(8, shuffle=True, random_state=0))
        model.fit(table.drop(columns="label"), table["label"])
    assert model.about_["cross_validation"]["roc_auc"] < auc_on(model, visits(1, 1_000)) + 0.1


def test_a_project_groups_patients_says_so_and_needs_them_in_a_batch(tmp_path):
    changes = {"train.classifier": "knn", "update.when": "always", "update.tolerance": 1.0}
    project, metrics = ran(tmp_path, visits(0), changes)
    assert metrics["roc_auc_low"] < auc_on(load_model(project.model), visits(1, 1_000))
    lines = closing_lines(project, 1)
    figures = "ROC AUC {roc_auc:.3f} ({roc_auc_low:.3f} to {roc_auc_high:.3f})".format(**metrics)
    assert figures in lines[0] and len(lines) <= 6 and "report.html" in lines[-1]
    assert sum(line.startswith("Mended") and "patient_id" in line for line in lines) == 1
    status, said = update(project, visits(2, 60).drop(columns="patient_id"))
    assert (status, "It has no 'patient_id'" in said) == (3, True), said
    assert cli(project.root, "update", "batch.csv", "--force")[0] == 0


def test_a_second_export_with_another_stamp_does_not_flatter():
    def cases(seed, rows):
        table = visits(seed, rows)[::5].drop(columns=["patient_id", "seen"])
        return table.assign(exported="March")

    twice = pd.concat([cases(0, 500), cases(0, 500).assign(exported="April")])
    model = RareClassifier(classifier="extra_trees", folds=2).fit(twice, twice.pop("label"))
    assert model.about_["cross_validation"]["roc_auc"] < auc_on(model, cases(1, 2_000)) + 0.08


def test_a_tight_rare_class_is_not_taken_for_one_case_and_loose_replicates_are(tmp_path):
    def mends(table):
        table.to_csv(tmp_path / "a.csv", index=False)
        found = examine(tmp_path / "a.csv", Params().changed({"data.target": "label"})).findings
        return [one.kind for one in found if one.action == "mend"]

    assert mends(visits(0, 250).drop(columns=["patient_id", "seen"])) == ["near_copies"]
    tight = visits(0, 400)[::5].drop(columns=["patient_id", "seen"]).assign(label=False)
    rare = visits(1, 1, noise=0.1).drop(columns=["patient_id", "seen"]).assign(label=True)
    rare = pd.concat([rare] * 4, ignore_index=True)
    rare[list("abcdef")] += np.random.default_rng(0).normal(0, 0.2, (20, 6))
    assert mends(pd.concat([tight, rare])) == []


def with_leaks(table):
    is_ill = table["label"] == "ill"
    return table.assign(**{"paid out": is_ill * table["weight"], "closed": is_ill})


def test_init_asks_all_its_questions_once_and_runs_with_the_flags_that_it_gave(tmp_path):
    with_leaks(patients()).to_csv(tmp_path / "a.csv", index=False)
    command = ("init", "project", "--data", "a.csv", "--target", "label")
    status, said = cli(tmp_path, *command)
    assert (status, (tmp_path / "project").exists()) == (3, False)
    drop, _, _, keep = re.findall(r"(?m)^ +(--.*)", said)
    assert cli(tmp_path, *command, *shlex.split(drop), *shlex.split(keep))[0] == 0
    params = (tmp_path / "project/params.yaml").read_text()
    assert "drop: [paid out]" in params and "keep: [closed]" in params


def test_a_project_that_stops_keeps_its_model_and_goes_on_after_one_edit(tmp_path):
    project, _ = ran(tmp_path, patients(), {"data.drop": ["site"]})
    before = project.model.read_bytes()
    with_leaks(patients()).drop(columns="closed").to_csv(
        project.root / project.params().data.path, index=False
    )
    with pytest.raises(OpenQuestions) as stop:
        run_stages(project)
    assert project.model.read_bytes() == before
    line = re.search(r"(?m)^ +(drop: .*)", str(stop.value))[1]
    path = project.root / "params.yaml"
    path.write_text(re.sub(r"(?m)^  drop: .*", f"  {line}", path.read_text()))
    run_stages(project)
    assert not {"site", "paid out"} & set(load_model(project.model).schema_.columns)


def test_python_only_warns_of_a_leak():
    table = with_leaks(patients()).drop(columns="closed")
    with pytest.warns(RarefoldWarning, match="Possible leak.*'paid out'"):
        model = RareClassifier(**LINEAR).fit(table, table.pop("label"))
    assert "paid out" in model.schema_.columns


def test_follow_up_time_is_asked_about(tmp_path):
    table = cohort(1_500)[0].rename(columns={"died": "label", "days": "followup_days"})
    table["followup_days"] = np.where(table["label"], table["followup_days"], 1_500)
    answered(tmp_path, table.assign(followup_days=table["followup_days"] * 1.0), "follow_up")


def wafers(risk, days=900):
    rng = np.random.default_rng(0)
    made = pd.Timestamp("2021") + pd.to_timedelta(np.arange(days).repeat(3), "D")
    table = pd.DataFrame({"made": made, "x": rng.normal(size=len(made)).round(3)})
    return table.assign(label=rng.random(len(made)) < expit(-3.5 + 3 * risk(made, rng)))


def test_bursts_in_time_are_asked_about_and_seasons_and_ages_are_not(tmp_path):
    bursts = wafers(lambda made, rng: (rng.random(90) < 0.15).repeat(30))
    answered(tmp_path, bursts, "time_order")
    answered(tmp_path, bursts.sort_values("label"), "time_order")
    answered(tmp_path, bursts.drop(columns="made").assign(step=bursts.index), "time_order")
    assert not stops(tmp_path, wafers(lambda made, rng: made.month > 10))
    assert not stops(tmp_path, wafers(lambda made, rng: made.day_of_week == 5))
    ages = wafers(lambda made, rng: np.linspace(1, 0, len(made)))
    assert not stops(tmp_path, ages.sample(frac=1, random_state=0))


def purchases(seed, homes=120):
    """Homes with a taste of their own, which no column but their number tells."""
    rng = np.random.default_rng(seed)
    home = np.repeat(np.arange(homes), rng.integers(4, 40, homes))
    price = rng.normal(size=len(home)).round(3)
    label = rng.random(len(home)) < expit(rng.normal(-3, 3, homes)[home] - price)
    size = rng.normal(size=homes).round(3)[home]
    return pd.DataFrame({"hh": home + 1000 * seed, "size": size, "price": price, "label": label})


def test_a_case_is_known_by_its_values_under_any_name(tmp_path):
    table = purchases(0)
    waves = table.assign(wave=table.groupby("hh").cumcount()).query("wave < 4")
    mixed = table.sample(frac=1, random_state=0)
    for rows in (
        table,
        mixed,
        waves.sort_values(["wave", "hh"]),
        waves.sample(frac=1, random_state=0),
    ):
        answered(tmp_path, rows, "cases")
    ages = patients(2000).assign(age=lambda rows: (20 * rows["marker"]).round())
    assert not stops(tmp_path, ages.sort_values("age"))
    X, y = table.drop(columns="label"), table["label"]
    model = RareClassifier(settings={"data.drop": ["hh"]}, **MEMORISING).fit(X, y)
    assert model.schema_.group == "hh"
    assert model.about_["cross_validation"]["roc_auc"] < auc_on(model, purchases(1, 600)) + 0.1


def test_row_numbers_that_start_anew_in_each_class_are_asked_about(tmp_path):
    table = patients(2_000, rate=0.25).sort_values("label")
    table["n"] = table.groupby("label").cumcount()
    for rows in (table, table.sample(frac=1, random_state=0)):
        answered(tmp_path, rows, "leak")


def drifting(seed, first_day, days, turn):
    """A steady rate of rare rows, whose cause moves from one column to the next."""
    rng = np.random.default_rng(seed)
    day = first_day + np.sort(rng.integers(0, days, 4 * days))
    table = pd.DataFrame(rng.normal(size=(len(day), 3)).round(3), columns=list("abc"))
    cause = table["a"] * np.cos(turn * day) + table["b"] * np.sin(turn * day)
    made = pd.Timestamp("2021") + pd.to_timedelta(day, "D")
    return table.assign(made=made, label=rng.random(len(day)) < expit(-3.5 + 2.5 * cause))


def test_a_slow_change_in_time_is_asked_about(tmp_path):
    assert not stops(tmp_path, drifting(0, 0, 900, 0))
    table = drifting(0, 0, 900, 1 / 300)
    answered(tmp_path, table, "time_order")
    answered(tmp_path, table[::-1], "time_order")


def test_numbered_regions_are_asked_about_although_neighbours_are_alike(tmp_path):
    rng = np.random.default_rng(0)
    region = rng.integers(0, 100, 6_000)
    height, own = rng.normal(size=(2, 100))
    risk = expit(-2.3 + np.sin(region / 8) + 0.9 * own[region])
    table = pd.DataFrame({"r": region, "height": height[region].round(3)})
    table["x"] = rng.normal(size=len(region)).round(3)
    table["label"] = rng.random(len(region)) < risk
    assert 0 < case_tie(table["r"], table["label"].to_numpy(), table.index) < MIN_CASE_TIE
    answered(tmp_path, table, "cases")


def test_a_leak_is_found_although_each_group_has_one_value_of_it(tmp_path):
    table = visits(0)
    table["bill"] = (3 * table["label"] + np.random.default_rng(0).random(200).repeat(5)).round(4)
    assert stops(tmp_path, table)["leak"].columns == ["bill"]


def test_row_numbers_of_a_sorted_file_teach_nothing():
    X, y = (table := patients(shift=0).sort_values("label")).drop(columns="label"), table["label"]
    X["obs"] = np.sort(np.random.default_rng(0).permutation(900)[:600])
    with pytest.warns(RarefoldWarning, match="number the rows"):
        model = RareClassifier(**LINEAR).fit(X.drop(columns="visits"), y)
    assert model.about_["cross_validation"]["roc_auc"] < 0.62


def test_runs_of_labels_are_asked_about(tmp_path):
    table = fleet()[0]
    is_near = table["failed"][::-1].rolling(7, min_periods=1).max()[::-1]
    table = table.drop(columns=["failed", "vibration"]).assign(label=is_near.astype(int))
    answered(tmp_path, table, "entity")
    answered(tmp_path, table, "label_runs", entity="pump", time="time")


@pytest.mark.parametrize("kind", ["stale_log", "unknown_entities"])
def test_a_log_that_may_miss_events_is_asked_about(tmp_path, kind):
    readings, failures = fleet()
    keys = {"entity": "pump", "time": "time", "horizon": "7D", "events": str(tmp_path / "log.csv")}
    readings = readings.drop(columns=["failed", "vibration"])
    failures.to_csv(keys["events"], index=False)
    assert not stops(tmp_path, readings, **keys)
    if kind == "stale_log":
        failures = failures[failures["time"] < "2024-04-01"]
    else:
        failures = failures.replace({"P3": "P-03"})
    failures.to_csv(keys["events"], index=False)
    answered(tmp_path, readings, kind, **keys)


def test_a_label_named_censored_is_not_taken_for_the_event(tmp_path):
    table, risk = cohort(1_000)
    censored = (1 - table.pop("died")).rename("censored")
    model = RareClassifier(horizon=365, settings={"data.follow_up": "days"}, **LINEAR)
    with pytest.raises(OpenQuestions, match="Which label is the event"):
        model.fit(table, censored)
    model.set_params(pos_label=0).fit(table, censored)
    assert model.predict_proba(table)[:, 0].mean() == pytest.approx(risk.mean(), abs=0.04)
    keys = {"target": "censored", "follow_up": "days", "horizon": "365"}
    answered(tmp_path, table.assign(censored=censored), "reading", **keys)


def test_young_labels_wait(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"filed": pd.date_range("2024", periods=3_000, freq="2h")})
    table["x"] = rng.normal(size=3_000).round(3)
    is_fraud = rng.random(3_000) < expit(-2.4 + 1.5 * table["x"])
    known_at = table["filed"] + pd.to_timedelta(rng.uniform(60, 90, 3_000), "D")
    table["label"] = is_fraud & (known_at <= table["filed"].max())
    project, metrics = ran(tmp_path, table, {"data.time": "filed", "data.label_delay": "90D"})
    assert metrics["rare_rate"] == pytest.approx(is_fraud.mean(), rel=0.15)
    risk = load_model(project.model).predict_proba(table)[:, 1]
    assert risk.mean() == pytest.approx(is_fraud.mean(), rel=0.15)
    answered(tmp_path, table[:1_900], "young_labels", label_delay="90D")


@pytest.mark.parametrize("mark", ["Y", 2.5], ids=["tick box", "measurement"])
def test_a_column_that_is_seldom_filled_in_is_kept(tmp_path, mark):
    rng = np.random.default_rng(0)
    is_filled = rng.random(2_000) < 0.04
    table = pd.DataFrame({"prior": np.where(is_filled, mark, None), "x": rng.random(2_000)})
    table["label"] = rng.random(2_000) < np.where(is_filled, 0.6, 0.012)
    assert ran(tmp_path, table)[1]["roc_auc"] > roc_auc_score(table["label"], is_filled) - 0.08


def test_an_update_stops_for_the_projects_open_question(tmp_path):
    table = with_leaks(patients()).drop(columns="closed")
    project, _ = ran(tmp_path, table, {"data.keep": ["paid out"]})
    project.edit_params({"data.keep": []})
    status, said = update(project, with_leaks(patients(200, 1)))
    assert (status, 'keep: ["paid out"]' in said) == (3, True), said
    assert load_model(project.model).version_ == 1
