"""Intervals, budgets, subgroups, cross-validating the whole procedure, and other cohorts."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from helpers import LINEAR, QUICK, cli, labelled, make_project, patients, run_stages, update
from rarefold import RareClassifier, RarefoldError, load_model
from rarefold._core.files import read_json
from rarefold.evaluation import geometry, importance, validation
from rarefold.metrics import curves
from rarefold.project.data.split import TrainTestSplit
from rarefold.project.layout import Project
from rarefold.project.versions.publishing import History
from rarefold.steps.steps import Steps

IN_FOLDS = {"split.evaluation": "cross_validation"}


def text_of(folder):
    return (folder / "report.html").read_text()


def test_the_decision_curve_counts_cases_and_false_alarms():
    rng = np.random.default_rng(0)
    truth = rng.random(2_000) < (risk := rng.beta(1, 8, 2_000))
    for threshold, model, everyone in curves.decision_curve(truth, risk).to_numpy()[::10]:
        flagged, odds = risk >= threshold, threshold / (1 - threshold)
        assert model == pytest.approx(np.mean(flagged & truth) - odds * np.mean(flagged & ~truth))
        assert everyone == pytest.approx(truth.mean() - odds * (~truth).mean())


def test_the_budget_and_the_out_of_fold_file_agree_with_the_predictions(trained_once):
    split, model = (
        TrainTestSplit.load(trained_once.interim("split")),
        load_model(trained_once.model),
    )
    ranked = split.test["label"].to_numpy()[
        np.argsort(-model.model_.probabilities(split.test)[:, 1])
    ]
    for line in pd.read_csv(trained_once.reports / "plots/budget.csv").itertuples():
        right = ranked[: line.rows]
        assert (line.precision, line.recall, line.lift) == pytest.approx(
            (right.mean(), right.sum() / ranked.sum(), right.mean() / ranked.mean())
        )
    in_folds, metrics = (
        pd.read_csv(trained_once.reports / "out_of_fold.csv"),
        read_json(trained_once.reports / "metrics.json"),
    )
    assert in_folds["row"].tolist() == split.train.index.tolist()
    assert in_folds["label"].tolist() == patients()["label"][in_folds["row"] - 2].tolist()
    area = roc_auc_score(in_folds["label"] == "ill", in_folds["probability"])
    assert metrics["cross_validation"]["roc_auc"] == pytest.approx(area) != metrics["roc_auc"]


@pytest.mark.parametrize("classes", [2, 3])
def test_a_share_of_the_rows_is_flagged(classes):
    def table(seed):
        X, y = labelled(3_000, seed)
        return X, y.mask((y == "ill") & (X["weight"] > 77) & (classes == 3), "worse")

    model = RareClassifier(**LINEAR, threshold={"rule": "share", "max_share": 0.04}).fit(*table(0))
    assert np.mean(model.predict(table(1)[0]) != "well") == pytest.approx(0.04, abs=0.012)


@pytest.mark.parametrize("method", ["time", "stratified"])
def test_fifty_alarms_a_week_allow_for_nights_weekends_and_the_test_rows(tmp_path, method):
    hours = pd.date_range("2024-01-01", periods=12 * 168, freq="h")
    moments = hours[(hours.day_of_week < 5) & (hours.hour >= 9) & (hours.hour < 17)].repeat(8)
    moments += pd.to_timedelta(np.arange(len(moments)) % 8 * 7, "min")
    rule = {"rule": "alarms_per", "max_alarms": 50, "period": "week"}
    changes = {**QUICK, "data.time": "at", "split.method": method, "train.threshold": rule}
    run_stages(
        project := make_project(tmp_path, patients(len(moments)).assign(at=moments), changes),
        last="train",
    )
    flagged = (
        load_model(project.trained).predict(patients(len(moments), 1).assign(at=moments)) == "ill"
    )
    assert 40 < flagged.sum() / 12 < 56


@pytest.mark.parametrize(
    "changes",
    [{}, IN_FOLDS, {"split.evaluation": "folds"}, {"split.refit": True}],
    ids=["holdout", "nested", "folds", "refit"],
)
def test_another_threshold_refits_nothing_and_equals_a_fresh_fit(trained, monkeypatch, changes):
    if changes:
        trained.edit_params(changes | {"split.rounds": 1, "split.folds": 3})
        run_stages(trained, "split")
    before = read_json(trained.reports / "metrics.json")
    trained.edit_params({"train.threshold.rule": "share"})
    with monkeypatch.context() as patch:
        patch.setattr(Steps, "fit_classifier", lambda *_: pytest.fail("It was refitted."))
        run_stages(trained, "train")
    reused = read_json(trained.reports / "metrics.json")
    assert (reused["roc_auc"], reused["recall"] < before["recall"]) == (before["roc_auc"], True)
    for stage in ("train", "evaluate"):
        monkeypatch.setattr(f"rarefold.project.run.stages.{stage}.folder_with_fit", lambda *_: None)
    run_stages(trained, "train")
    assert read_json(trained.reports / "metrics.json") == reused


def test_nested_cross_validation_judges_every_row_in_each_round(tmp_path):
    project = make_project(
        tmp_path, patients(400), QUICK | IN_FOLDS | {"evaluate.baselines": False}
    )
    run_stages(project)
    metrics, answers = (
        read_json(project.reports / "metrics.json"),
        pd.read_csv(project.reports / "out_of_fold.csv"),
    )
    assert (
        load_model(project.model).schema_.training_rows
        == np.sum(metrics["confusion_matrix"])
        == 400
    )
    assert answers.groupby("round")["row"].nunique().tolist() == [400, 400]
    assert metrics["roc_auc"] == pytest.approx(
        roc_auc_score(answers["label"] == "ill", answers["probability"])
    )
    later = patients(5_000, 1)
    truth = roc_auc_score(
        later["label"] == "ill", load_model(project.model).predict_proba(later)[:, 1]
    )
    assert metrics["roc_auc_low"] < truth < metrics["roc_auc_high"]
    update(project, patients(200, 2))
    assert (History(project).current, load_model(project.model).schema_.training_rows) == (2, 600)


def test_each_outer_fold_is_judged_by_the_model_that_a_user_would_fit_on_the_rest(trained):
    trained.edit_params(IN_FOLDS | {"split.rounds": 1, "split.folds": 3})
    run_stages(trained, "split", "train")
    split, params = TrainTestSplit.load(trained.interim("split")), trained.params()
    rows, (X, y) = split.training_rows(split.train), labelled()
    scores = validation.nested_scores(split.task, params, rows)
    judged = validation.nested_predictions(split.task, params, rows, scores)
    order = np.argsort(judged.positions)
    risk, alarms = judged.probabilities[order, 1], judged.predicted[order] == 1
    fold = validation.fold_numbers(rows, params, split.schema.classes, 0)
    inner = [
        (np.flatnonzero(fold[fold > 0] != at), np.flatnonzero(fold[fold > 0] == at))
        for at in (1, 2)
    ]
    own = RareClassifier(classifier="logistic_regression", cv=inner).fit(X[fold > 0], y[fold > 0])
    np.testing.assert_allclose(risk[fold == 0], own.predict_proba(X[fold == 0])[:, 0], atol=1e-6)
    assert (alarms[fold == 0] == (own.predict(X[fold == 0]) == "ill")).all()
    assert not np.allclose(risk[fold == 1], own.predict_proba(X[fold == 1])[:, 0], atol=1e-3)


def test_a_model_of_noise_is_called_near_guessing_and_a_good_one_is_not(tmp_path, trained_once):
    table = patients(400).assign(label=patients(400, 1)["label"])
    changes = {
        **QUICK,
        **IN_FOLDS,
        "train.classifier": "decision_tree",
        "oversample.method": "smote",
    }
    run_stages(project := make_project(tmp_path, table, changes | {"evaluate.baselines": False}))
    assert read_json(project.reports / "metrics.json")["roc_auc"] == pytest.approx(0.5, abs=0.1)
    assert ["near guessing" in text_of(one.reports) for one in (project, trained_once)] == [
        True,
        False,
    ]


def test_subgroups_show_what_the_average_hides_even_for_a_column_that_is_dropped(tmp_path):
    table = patients(2_400).assign(age=np.random.default_rng(0).integers(20, 90, 2_400))
    table["marker"] += 1.5 * (table["age"] > 55)
    changes = {**QUICK, "data.drop": ["age", "echo"], "evaluate.by": ["Age", "site"]}
    run_stages(project := make_project(tmp_path, table, changes))
    found, split = (
        pd.read_csv(project.reports / "plots/subgroups.csv"),
        TrainTestSplit.load(project.interim("split")),
    )
    tested = table.iloc[split.test.index - 2]
    flagged = load_model(project.model).predict(tested) == "ill"
    for line in found[found["column"] == "Age"].itertuples():
        usual = tested["age"].between(*map(int, line.subgroup.split(" to "))) & (
            tested["label"] == "well"
        )
        assert (
            line.false_alarm_rate_low
            < line.false_alarm_rate
            == pytest.approx(flagged[usual].mean())
        )
    assert found.groupby("column")["rows"].sum().tolist() == [600, 600]
    said = text_of(project.reports)
    assert ("By “Age”, false alarms" in said, "By “site”" in said) == (True, False)
    project.edit_params({"evaluate.by": ["agee"]})
    with pytest.raises(RarefoldError, match="Did you mean 'age'"):
        run_stages(project, "evaluate")


def test_a_supplied_test_file_and_evaluate_give_the_same_figures(tmp_path):
    patients().to_csv(tmp_path / "table.csv", index=False)
    other = patients(300, 5)
    pd.concat([other, patients()[:10]]).to_csv(
        tmp_path / "test.csv", index=False, sep=";", decimal=","
    )
    cli(tmp_path, "init", "p", "--data", "table.csv", "--target", "label", "--test", "test.csv")
    (project := Project(tmp_path / "p")).edit_params(QUICK)
    run_stages(project)
    model, metrics = load_model(project.model), read_json(project.reports / "metrics.json")
    risk = model.predict_proba(other)[:, 1]
    assert (model.schema_.training_rows, np.sum(metrics["confusion_matrix"])) == (600, 300)
    assert metrics["roc_auc"] == pytest.approx(roc_auc_score(other["label"] == "ill", risk))
    line = LogisticRegression(C=np.inf, tol=1e-9).fit(logit(risk)[:, None], other["label"] == "ill")
    assert metrics["calibration_slope"] == pytest.approx(line.coef_[0, 0], rel=1e-3)

    other.to_parquet(tmp_path / "other.parquet")
    assert (
        cli(project.root, "evaluate", "../other.parquet", "--out", "cohort", "--by", "site")[0] == 0
    )
    found = read_json(project.root / "cohort/metrics.json")
    del metrics["promise"]  # what `monitor` holds the project's own model to
    del metrics["another_fill"]  # of the training rows' folds
    assert (found.pop("version"), len(found.pop("subgroups")["site"]), found) == (1, 4, metrics)
    assert cli(project.root, "evaluate", "../test.csv", "--out", "c")[0] == 0
    assert read_json(project.root / "c/metrics.json")["learned_rows_left_out"] == 10
    other[other["label"] == "well"].to_csv(tmp_path / "well.csv", index=False)
    assert cli(project.root, "evaluate", "../well.csv", "--out", "c")[0] == 2


def test_the_report_gives_directions_and_a_regression_and_leaves_out_what_does_not_apply(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(900, 3)).round(3), columns=["up", "down", "ends"])
    table["kind"] = rng.choice(["safe", "plain", "risky"], 900)
    risk = table.eval("up - down + 1.5 * abs(ends)") + table["kind"].map(
        {"safe": -1.5, "plain": 0, "risky": 1.5}
    )
    changes = {
        "train.classifier": "extra_trees",
        "train.folds": 2,
        "train.options.extra_trees.n_estimators": 40,
    }
    run_stages(
        project := make_project(tmp_path, table.assign(label=risk > risk.quantile(0.8)), changes)
    )
    said = text_of(project.reports)
    assert dict(re.findall(r"<span>(\w+)<small>(.*?)</small>", said)) == {
        "up": "higher values raise the risk",
        "down": "higher values lower the risk",
        "ends": "both low and high values raise the risk",
        "kind": "highest risk at “risky”, lowest at “safe”",
    }
    assert "It did better than a plain logistic regression." in said
    assert [title for title in re.findall("<h2>(.*)</h2>", said) if title != "Warnings"] == [
        "The verdict", "What to do", "Why", "The evidence", "What helped",
        "The data and the method",
    ]  # fmt: skip


def test_copies_and_strays_are_recognised_and_the_telling_columns_come_first(trained_once):
    model, parts = (
        load_model(trained_once.model),
        TrainTestSplit.load(trained_once.interim("split")),
    )
    rows = model.steps_.fill(parts.train)
    codes = parts.train["label"].to_numpy()
    real, rare = np.arange(len(rows)), np.flatnonzero(codes)

    def judged(move):
        chosen = np.concatenate([real, rare])
        synthetic = np.arange(len(chosen)) >= len(real)
        moved = rows.iloc[chosen].assign(marker=lambda table: table["marker"] - move * synthetic)
        return geometry.synthetic_rows(model.model_, moved, codes[chosen], synthetic)

    assert (judged(0)["near_copies"], judged(0)["strays"], judged(9)["near_copies"]) == (1, 0, 0)
    assert judged(9)["strays"] > 0.5
    found = importance.permutation_importances([(model.model_, parts.test)], parts.train)
    assert max(found, key=found.get) == ("marker",)
    assert found["site",] < 0.05
