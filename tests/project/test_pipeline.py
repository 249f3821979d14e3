"""The stages, run in this process."""

import json
import zipfile

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn import metrics

from helpers import QUICK, cli, make_project, patients, run_stages
from rarefold import RareClassifier, RarefoldError, load_model
from rarefold._core.errors import CheckFailed
from rarefold._core.files import read_json, write_json
from rarefold.impute.simple import TypicalImputer
from rarefold.parameters.methods import CLASSIFIERS, IMPUTER_NAMES
from rarefold.project.data.split import TrainTestSplit
from rarefold.project.run.stages.handover import SEED_ROW, SYNTHETIC
from rarefold.project.run.training import train_model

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
    "changes", [EVERYTHING, {"train.classifier": "blend"}], ids=["all", "blend"]
)
def test_a_staged_model_equals_one_fitted_in_memory_on_the_raw_rows(trained, changes):
    trained.edit_params(changes)
    run_stages(trained, "impute", "train")
    split, params, staged = parts_of(trained), trained.params(), load_model(trained.trained)
    raw = patients().iloc[split.train.index - 2]

    def in_memory(**others):
        model = RareClassifier.from_params(params).set_params(**others)
        return model.fit(raw.drop(columns="label"), raw["label"]).probabilities(split.test)

    assert type(staged) is RareClassifier
    np.testing.assert_allclose(staged.probabilities(split.test), in_memory())
    assert not np.allclose(staged.probabilities(split.test), in_memory(random_state=1))


def test_a_model_with_noise_columns_refuses_to_predict(trained):
    trained.edit_params({"manifold-augment.p": 0.5})
    run_stages(trained, "manifold-augment", "train")
    status, said = cli(trained.root, "predict", "data/raw/table.csv", "--model", trained.trained)
    assert (status, "pure noise" in said) == (2, True)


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
    assert load_model(project.model).about["cross_validation"]["roc_auc"] == pytest.approx(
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


def test_predict_takes_a_file_saved_another_way_and_names_a_missing_column(trained):
    table = patients(50, seed=3)
    table.to_csv(trained.root / "plain.csv", index=False)
    other = table.drop(columns="label").iloc[:, ::-1].rename(columns=str.upper)
    other.assign(SITE=other["SITE"].str.upper(), note="x").to_csv(
        trained.root / "other.csv", index=False, sep=";", decimal=","
    )
    assert cli(trained.root, "predict", "other.csv") == (
        plain := cli(trained.root, "predict", "plain.csv")
    )
    assert len(plain[1].splitlines()) == 51
    table.drop(columns=["echo", "visits"]).to_csv(trained.root / "short.csv", index=False)
    assert "'echo', 'visits'" in cli(trained.root, "predict", "short.csv")[1]
    table.assign(visits="many").to_csv(trained.root / "words.csv", index=False)
    assert "'many' in row 2" in cli(trained.root, "predict", "words.csv")[1]
    assert "would be lost" in cli(trained.root, "predict", "plain.csv", "-o", "plain.csv")[1]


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
    ]
    assert set(found["prediction"]) == {"'=worse", "ill", "well"}
    project.edit_params({"data.positive": ["ILL", "=worse"]})
    run_stages(project)
    assert load_model(project.model).classes_.tolist() == ["well", "=worse or ill"]


@pytest.mark.parametrize(("group", "method"), [(None, "time"), ("ward", "grouped")])
def test_dates_with_times_of_day_order_the_split_and_the_interpolation(tmp_path, group, method):
    moments = pd.date_range("2024-01-01", periods=600, freq="h")
    table = patients().assign(
        day=moments.strftime("%d/%m/%Y"), at=moments.strftime("%H.%M.%S"), ward=np.arange(600) % 12
    )
    changes = {**QUICK, "data.time": "day", "data.group": group, "impute.method": "time_series"}
    run_stages(project := make_project(tmp_path, table, changes))
    parts = parts_of(project)
    assert parts.method == method
    assert sorted([*parts.train["day"], *parts.test["day"]]) == list(moments)
    if group:
        assert not set(parts.train["ward"]) & set(parts.test["ward"])
    else:
        assert parts.train["day"].max() < parts.test["day"].min()
    assert cli(project.root, "predict", "data/raw/table.csv")[1].startswith("row,day,")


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
    model = train_model(
        parts_of(trained_once),
        trained_once.params({"train.folds": 2, "train.options": few, **change}),
    )
    model.save(tmp_path / "model.skops")
    np.testing.assert_array_equal(
        load_model(tmp_path / "model.skops").predict_proba(patients()),
        model.predict_proba(patients()),
    )


def test_a_model_with_an_untrusted_type_is_refused(trained):
    with zipfile.ZipFile(trained.model) as archive:
        about = archive.read("rarefold.json")
    skops.io.dump({"steps": [("run", joblib.load)], "decision": None}, trained.model)
    with zipfile.ZipFile(trained.model, "a") as archive:
        archive.writestr("rarefold.json", about)
    with pytest.raises(RarefoldError, match=r"untrusted.*joblib"):
        load_model(trained.model)


@pytest.mark.parametrize(
    ("change", "table", "named"),
    [
        ({"validate.max_missing_per_column": 0.05}, {}, "'echo'.*'site'"),
        ({"validate.min_rare_rows": 100}, {}, r"'ill' \(72\)"),
        ({"validate.max_missing_per_row": 0.1}, {}, "mostly missing"),
        ({}, {"visits": np.nan}, "'visits'"),
        ({}, {"weight": [np.inf, *range(599)]}, "infinity.*'weight'"),
    ],
)
def test_a_failed_check_names_the_columns_and_leaves_its_report(trained, change, table, named):
    trained.edit_params(change)
    patients().assign(**table).to_csv(trained.root / "data/raw/table.csv", index=False)
    with pytest.raises(CheckFailed, match=named):
        run_stages(trained)
    assert read_json(trained.check_report("raw"))["passed"] is False


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ({"marker": 0.0}, "unchanged.*'marker'"),
        ({"echo": np.nan}, "No missing value is left.*'echo'"),
    ],
)
def test_a_faulty_imputer_is_caught(trained, monkeypatch, fault, named):
    transform = TypicalImputer.transform
    monkeypatch.setattr(
        TypicalImputer, "transform", lambda self, X: transform(self, X).assign(**fault)
    )
    with pytest.raises(CheckFailed, match=named):
        run_stages(trained, "impute")


def test_users_can_add_expectations_and_warnings(trained):
    suite = read_json(trained.suite("raw"))
    own = {
        "type": "expect_column_values_to_be_in_set",
        "kwargs": {"column": "site", "value_set": ["North", "South"]},
    }
    write_json(
        trained.suite("raw"),
        {"expectations": [*suite["expectations"], {**own, "severity": "warning"}]},
    )
    run_stages(trained, last="validate")
    assert "East" in json.dumps(read_json(trained.check_report("raw")))
    write_json(trained.suite("raw"), {"expectations": [own]})
    with pytest.raises(CheckFailed, match=r"'site'.*'East'"):
        run_stages(trained, last="validate")
    write_json(trained.suite("raw"), {"expectations": [{"type": "expect_miracles", "kwargs": {}}]})
    with pytest.raises(RarefoldError, match="not valid"):
        run_stages(trained, last="validate")
