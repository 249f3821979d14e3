"""`split.evaluation: folds`: the stages fit the published model, and its folds judge every row."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

from helpers import SMALL_BLEND, cli, fleet, make_project, patients, run_stages, update
from rarefold import RarefoldError, load_model
from rarefold._core.files import read_json, write_json
from rarefold.evaluation.validation import baselines_for
from rarefold.model.held_out import CrossFit
from rarefold.parameters.params import Update
from rarefold.project.data import ledger
from rarefold.project.data.split import TrainTestSplit
from rarefold.project.layout import Project
from rarefold.project.run.training import load_cross_fit, train
from rarefold.project.versions.gate import objection
from rarefold.steps.steps import Steps

pytestmark = pytest.mark.slow
FOLDS = {"split.evaluation": "folds", "evaluate.baselines": False}
LINEAR = FOLDS | {"train.classifier": "logistic_regression"}
IN_TIME = LINEAR | {"data.time": "day"}


def judged(project):
    return pd.read_csv(project.reports / "out_of_fold.csv", index_col="row")


def dated(rows, seed=0, first=0, **settings):
    return patients(rows, seed, **settings).assign(day=first + np.arange(rows))


def counting(monkeypatch, step):
    sizes, fit = [], getattr(Steps, step)
    monkeypatch.setattr(
        Steps, step, lambda steps, rows: sizes.append(len(rows)) or fit(steps, rows)
    )
    return sizes


def test_a_new_project_fits_six_times_and_its_figures_are_of_the_published_model(
    tmp_path, monkeypatch
):
    patients(500).to_csv(tmp_path / "t.csv", index=False)
    cli(tmp_path, "init", "p", "--data", "t.csv", "--target", "label")
    (project := Project(tmp_path / "p")).edit_params(SMALL_BLEND | {"evaluate.baselines": False})
    sizes = counting(monkeypatch, "fit_classifier")
    run_stages(project)
    assert sorted(sizes) == [400] * 5 + [500]
    metrics, rows = read_json(project.reports / "metrics.json"), judged(project)
    assert rows.index.tolist() == list(range(2, 502))
    assert metrics["roc_auc"] == pytest.approx(roc_auc_score(rows.label == "ill", rows.probability))
    model, later = load_model(project.model), patients(6_000, 1)
    is_ill = later["label"] == "ill"
    truth = {
        "roc_auc": roc_auc_score(is_ill, model.predict_proba(later)[:, 1]),
        "recall": (model.predict(later[is_ill]) == "ill").mean(),
    }
    for name, value in truth.items():
        assert metrics[f"{name}_low"] < value < metrics[f"{name}_high"]
    shown = pd.json_normalize(read_json(project.reports / "summary.json")).iloc[0]
    assert len(shown) <= 12 and shown["cross_validation.roc_auc"] == metrics["roc_auc"]


@pytest.mark.parametrize("changes", [{}, {"split.evaluation": "holdout"}], ids=["folds", "refit"])
def test_the_published_model_is_made_of_what_the_stages_fitted(tmp_path, monkeypatch, changes):
    changes = LINEAR | {"oversample.method": "smote", "train.folds": 2} | changes
    project = make_project(tmp_path, table := patients(400), changes)
    run_stages(project, last="oversample")
    imputed, resampled = counting(monkeypatch, "fit_imputer"), counting(monkeypatch, "resample")
    run_stages(project, "train", "train")
    assert max(imputed + resampled) < 400
    model = load_model(project.trained)
    again = clone(model).fit(table.drop(columns="label"), table["label"])
    np.testing.assert_allclose(model.predict_proba(table)[:, 1], again.predict_proba(table)[:, 0])


def test_a_folds_labels_reach_neither_its_weights_nor_its_calibration_nor_its_threshold(tmp_path):
    run_stages(project := make_project(tmp_path, patients(), FOLDS | SMALL_BLEND), last="split")
    split, params = TrainTestSplit.load(project.interim("split")), project.params()
    before = train(split, params).model.cross_fit
    rows, is_first = split.training_rows(split.train), before.predictions.folds == 0
    rows.codes = rows.codes.copy()
    rows.codes[before.predictions.positions[is_first]] ^= 1
    after = CrossFit.of(split.task, params, rows, before.held_out).predictions
    assert not np.allclose(before.by_fold[0].weights, before.held_out.default_weights)
    for name in ("probabilities", "predicted"):
        old, new = getattr(before.predictions, name), getattr(after, name)
        np.testing.assert_array_equal(old[is_first], new[is_first])
        assert (old[~is_first] != new[~is_first]).any()


def test_in_time_no_prediction_reads_a_later_row(tmp_path):
    table = dated(900)
    run_stages(project := make_project(tmp_path, table, IN_TIME))
    before = judged(project)
    assert before.index.tolist() == list(range(before.index[0], 902)) and len(before) > 450
    last = read_json(project.reports / "metrics.json")["periods"]["test"]
    backtest = pd.read_csv(project.reports / "plots/backtest.csv")
    assert (backtest["rows"].sum(), backtest["last"].max()) == (len(before), last[1])
    is_last = table["day"] >= backtest["first"].max()
    table.loc[is_last, "marker"] *= -1
    table.to_csv(project.root / "data/raw/table.csv", index=False)
    run_stages(project)
    is_same = judged(project)["probability"] == before["probability"]
    assert is_same.tolist() == (~is_last[before.index - 2]).tolist()


def test_too_short_a_time_for_two_folds_is_refused_with_a_way_that_works(tmp_path):
    table = patients(900).assign(day=np.repeat([1, 1, 2], 300))
    project = make_project(tmp_path, table, IN_TIME)
    with pytest.raises(RarefoldError, match=r"too few periods.*split\.method"):
        run_stages(project)
    assert not project.model.exists()
    project.edit_params({"split.method": "stratified"})
    run_stages(project)
    assert len(judged(project)) == 900


def test_entities_heads_know_only_the_outcomes_that_had_come(tmp_path):
    readings, _ = fleet()
    changes = LINEAR | {"data.entity": "pump", "data.time": "time", "data.horizon": "7D"}
    run_stages(project := make_project(tmp_path, readings, changes, target="failed"))
    metrics = read_json(project.reports / "metrics.json")
    assert metrics["events"]["caught"] > 0.8
    assert metrics["without_new_labels"]["roc_auc"] != metrics["roc_auc"]
    split = TrainTestSplit.load(project.interim("split"))
    held_out = load_cross_fit(project.trained.parent).held_out
    known = held_out.known_to(3, split.training_rows(split.train))
    times = split.train["time"]
    start = times.iloc[held_out.positions[held_out.folds == 3]].min()
    assert start - times.iloc[known.positions].max() == pd.Timedelta(days=7)


@pytest.mark.parametrize(
    "changes",
    [{}, {"train.classifier": "incremental_gmm", "update.mode": "incremental"}],
    ids=["retrained", "incremental"],
)
def test_in_time_a_good_batch_is_learned_and_a_harmful_one_is_not(tmp_path, changes):
    run_stages(project := make_project(tmp_path, dated(900), IN_TIME | changes))
    before = judged(project)
    status, said = update(project, dated(400, 1, first=900))
    assert (status, load_model(project.model).version_) == (0, 2), said
    after = judged(project)
    assert (after["batch"] == 1).sum() == 400
    if changes:  # the earlier folds' models have not learned their own future
        pd.testing.assert_series_equal(after[after.batch == 0].probability, before.probability)
    update(project, dated(4_000, 2, first=1_300, shift=-1.4))
    assert ledger.read_log(project)[-1]["status"] == "declined"


def test_a_column_of_noise_has_no_importance_for_a_model_that_memorises(tmp_path):
    table = patients(500).assign(noise=np.random.default_rng(1).normal(size=500))
    changes = FOLDS | {
        "train.classifier": "extra_trees",
        "train.options.extra_trees.n_estimators": 30,
    }
    run_stages(project := make_project(tmp_path, table, changes), last="train")
    found = {
        names[0]: value
        for names, value in read_json(project.trained.with_name("measures.json"))["importances"]
    }
    assert found["noise"] < 0.06 and found["marker"] > 0.2


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, {"logistic_regression"}),
        ({"oversample.method": "tangent"}, {"class_weights", "logistic_regression"}),
        ({"train.classifier": "knn"}, {"smote", "logistic_regression"}),
        ({"evaluate.baselines": "all"}, {"none", "smote", "logistic_regression"}),
    ],
)
def test_the_baselines_are_those_that_a_user_could_switch_to(trained_once, changes, expected):
    params = trained_once.params({"train.classifier": "blend"} | changes)
    assert set(baselines_for(load_model(trained_once.model).model_.task, params)) == expected


@pytest.mark.parametrize("suite", ["imputed", "resampled"])
def test_an_update_passes_the_suites_of_the_stages_before_it_is_published(trained, suite):
    expectations = read_json(trained.suite(suite))
    weights = {"column": "weight", "min_value": 0, "max_value": 200}
    expectations["expectations"].append(
        {"type": "expect_column_values_to_be_between", "kwargs": weights, "severity": "critical"}
    )
    write_json(trained.suite(suite), expectations)
    batch = patients(300, 1)
    batch.loc[:9, "weight"] += 300
    batch.to_csv(trained.root / "batch.csv", index=False)
    _, said = cli(trained.root, "update", "batch.csv", "--force")
    assert ("declined" in said, "'weight'" in said) == (True, True), said
    assert load_model(trained.model).version_ == 1


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"old_calibration": 1.0, "new_calibration": 3.0}, "mean probability misses"),
        ({"old_promise": 1.0, "new_promise": 3.0}, "errors pass the limit"),
        ({"pinball_ratio": 1.5, "pinball_ratio_low": 1.3}, "more pinball loss"),
    ],
)
def test_lifting_the_limit_on_a_batchs_rate_leaves_the_gate_whole(fault, reason):
    comparison = {"earlier": {"old": 0.9, "new": 0.9, "low": -0.01, "high": 0.01, **fault}}
    rule = Update(max_rate_change=None)
    assert reason in objection(comparison, rule)
    assert objection(comparison, rule, force=True) == ""
