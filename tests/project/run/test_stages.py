"""The stages, run in this process."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.base import clone

from helpers import QUICK, SMALL_BLEND, cli, make_project, patients, run_stages
from rarefold import RareClassifier, load_model
from rarefold._core.files import read_json
from rarefold.model.model_file import write_model
from rarefold.parameters.methods import CLASSIFIERS, IMPUTER_NAMES
from rarefold.project.data.split import TrainTestSplit
from rarefold.project.run.stages.handover import SEED_ROW, SYNTHETIC
from rarefold.project.run.training import train

EVERYTHING = {
    "impute.method": "em",
    "manifold-augment.p": 0.5,
    "oversample.downsample": "gmm",
    "oversample.downsample_ratio": 0.3,
    "oversample.method": "autoencoder",
    "oversample.options.autoencoder.steps": 10,
}


def parts_of(project):
    return TrainTestSplit.load(project.interim("split"))


@pytest.mark.parametrize(
    "changes", [EVERYTHING, {"train.classifier": "blend", **SMALL_BLEND}], ids=["all", "blend"]
)
def test_a_staged_model_equals_one_fitted_in_memory_on_the_raw_rows(trained, changes):
    trained.edit_params(changes)
    run_stages(trained, "impute", "train")
    split, staged = parts_of(trained), load_model(trained.trained)
    raw = patients().iloc[split.train.index - 2]

    def in_memory(**others):
        model = clone(staged).set_params(**others)
        return model.fit(raw.drop(columns="label"), raw["label"]).model_.probabilities(split.test)

    assert type(staged) is RareClassifier
    np.testing.assert_allclose(staged.model_.probabilities(split.test), in_memory())
    assert not np.allclose(staged.model_.probabilities(split.test), in_memory(random_state=1))


def test_changing_test_rows_changes_nothing_fitted(trained):
    trained.edit_params({"impute.method": "regression", "oversample.method": "tangent"})

    def fitted(rows):
        table = patients()
        table.loc[rows - 2, ["marker", "weight"]] *= 50
        table.loc[rows - 2, ["site", "echo"]] = "Elsewhere", np.nan
        table.to_csv(trained.root / "data/raw/table.csv", index=False)
        run_stages(trained, last="train")
        model = load_model(trained.trained)
        return model.predict_proba(patients(seed=5)).tolist(), model.threshold

    parts = parts_of(trained)
    before = fitted(parts.test.index[:0])
    assert fitted(parts.test.index) == before
    assert fitted(parts.train.index[:1]) != before


def test_shuffled_labels_score_as_chance(tmp_path, trained_once):
    table = patients(3_000)
    table["label"] = np.random.default_rng(1).permutation(table["label"].to_numpy(copy=True))
    changes = {"oversample.method": "smote", "train.classifier": "knn", "evaluate.baselines": False}
    run_stages(project := make_project(tmp_path, table, changes))
    assert read_json(project.reports / "metrics.json")["roc_auc"] == pytest.approx(0.5, abs=0.08)
    assert load_model(project.model).about_["cross_validation"]["roc_auc"] == pytest.approx(
        0.5, abs=0.06
    )
    assert read_json(trained_once.reports / "metrics.json")["roc_auc"] > 0.8


def test_the_metrics_are_those_of_predict_on_the_test_rows(trained):
    assert cli(trained.root, "predict", "data/raw/table.csv", "-o", "out.csv")[0] == 0
    rows = parts_of(trained).test.index
    found = pd.read_csv(trained.root / "out.csv", index_col="row").loc[rows]
    truth = patients()["label"][rows - 2] == "ill"
    flagged, stored = found["prediction"] == "ill", read_json(trained.reports / "metrics.json")
    assert (flagged == (found["probability"] >= stored["threshold"])).all()
    assert stored["confusion_matrix"] == metrics.confusion_matrix(truth, flagged).tolist()
    expected = {
        "roc_auc": metrics.roc_auc_score(truth, found["probability"]),
        "average_precision": metrics.average_precision_score(truth, found["probability"]),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, flagged),
        "g_mean": np.sqrt(metrics.recall_score(truth, flagged, average=None).prod()),
        "precision": metrics.precision_score(truth, flagged),
        "recall": metrics.recall_score(truth, flagged),
        "f_beta": metrics.f1_score(truth, flagged),
    }
    assert {name: stored[name] for name in expected} == pytest.approx(expected)


def test_several_labels_make_one_rare_class_or_several_classes(tmp_path):
    table = patients()
    table.loc[(table["label"] == "ill") & (table["weight"] > 77), "label"] = "=worse"
    run_stages(project := make_project(tmp_path, table, {**QUICK, "oversample.method": "pca"}))
    assert cli(project.root, "predict", "data/raw/table.csv", "-o", "out.csv")[0] == 0
    found = pd.read_csv(project.root / "out.csv")
    assert list(found) == [
        "row",
        "prediction",
        "probability_=worse",
        "probability_ill",
        "probability_well",
        "version",
        "doubtful",
    ]
    assert set(found["prediction"]) == {"'=worse", "ill", "well"}
    project.edit_params({"data.positive": ["ILL", "=worse"]})
    run_stages(project)
    assert load_model(project.model).classes_.tolist() == ["well", "=worse or ill"]


def test_synthetic_rows_are_marked_with_a_seed_among_the_training_rows(trained):
    trained.edit_params(
        {
            "oversample.method": "gmm",
            "oversample.downsample": "random",
            "oversample.downsample_ratio": 0.25,
        }
    )
    run_stages(trained, "oversample", "oversample")
    rows = pd.read_parquet(trained.interim("oversample") / "train.parquet")
    train = parts_of(trained).train
    assert rows.groupby([SYNTHETIC, "label"]).size().to_dict() == {
        (False, 0): 216,
        (False, 1): 54,
        (True, 1): 162,
    }
    assert rows["label"].tolist() == train["label"][rows[SEED_ROW]].tolist()


@pytest.mark.parametrize(
    "change",
    [{"train.classifier": name} for name in CLASSIFIERS]
    + [{"impute.method": name} for name in IMPUTER_NAMES if name != "time_series"],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_every_method_survives_being_saved(trained_once, tmp_path, change):
    few = {
        name: {"n_estimators": 10}
        for name in CLASSIFIERS
        if name.endswith(("forest", "trees", "blend"))
    }
    model = train(
        parts_of(trained_once),
        trained_once.params({"train.folds": 2, "train.options": few, **change}),
    ).model
    write_model(model, tmp_path / "model.skops")
    np.testing.assert_array_equal(
        load_model(tmp_path / "model.skops").predict_proba(patients()),
        model.probabilities(model.schema.conform(patients())),
    )
