"""What each format stored must open in every later release. Never regenerate these fixtures."""

import io
import json
import re
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from ruamel.yaml import YAML
from sklearn.base import is_regressor
from sklearn.metrics import roc_auc_score
from sklearn.utils import all_estimators

from helpers import ROOT, cli, orders, patients, predict, run_stages, served, states, update
from rarefold import load_model
from rarefold.evaluation.trials import read_cells
from rarefold.model.storage import with_present_classes
from rarefold.project.data import ledger
from rarefold.project.layout import Project
from rarefold.project.run.running import prepare
from rarefold.project.scaffold import TEMPLATE
from rarefold.project.versions.publishing import History
from rarefold.serving.opening import ModelSource
from rarefold.serving.service.app import LiveModelWatcher, build_app

FORMAT_1 = ROOT / "tests/fixtures/format_1"
FORMAT_2 = ROOT / "tests/fixtures/format_2"
FORMAT_3 = ROOT / "tests/fixtures/format_3"
FORMAT_4 = ROOT / "tests/fixtures/format_4"
FORMAT_5 = ROOT / "tests/fixtures/format_5"


@pytest.mark.parametrize(
    "name", ["blend", "blend_with_ellipsoids", "incremental_gmm", "incremental_svc"]
)
def test_a_model_predicts_what_it_predicted_when_it_was_saved(name):
    rows = pd.read_csv(FORMAT_1 / "predictions.csv")
    np.testing.assert_allclose(
        load_model(FORMAT_1 / f"{name}.skops").predict_proba(rows)[:, 1], rows[name], atol=1e-6
    )


@pytest.mark.parametrize(
    "path",
    [
        path
        for folder in (FORMAT_2, FORMAT_3, FORMAT_4, FORMAT_5)
        for path in sorted(folder.glob("*.skops"))
        if path.with_suffix(".parquet").exists()
    ],
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
def test_a_model_of_a_later_format_predicts_what_it_predicted_when_it_was_saved(path):
    """The rows are simulated."""
    rows = pd.read_parquet(path.with_suffix(".parquet"))
    expected, model = rows.pop("expected"), load_model(path)
    answers = model.predict(rows) if is_regressor(model) else model.predict_proba(rows)[:, 1]
    np.testing.assert_allclose(answers, expected, rtol=1e-6, atol=1e-5)


def test_a_model_of_format_5_reads_text_with_the_encoder_beside_it():
    """The encoder is tiny and untrained, and the notes are simulated."""
    pytest.importorskip("sentence_transformers")
    rows = pd.read_parquet(FORMAT_5 / "text/model.parquet")
    expected, model = rows.pop("expected"), load_model(FORMAT_5 / "text/model.skops")
    np.testing.assert_allclose(model.predict_proba(rows)[:, 1], expected, atol=1e-4)
    app = build_app(LiveModelWatcher(ModelSource.named(FORMAT_5 / "text/model.skops", [])))
    reply = TestClient(app).post("/predict", json={"rows": rows.to_dict("records")})
    answers = [answer["probability"] for answer in reply.json()["predictions"]]
    np.testing.assert_allclose(answers, expected, atol=1e-4)


def project_of_format_5(name, folder):
    """A project of simulated rows, some rows to score, and its live model's answers to them."""
    shutil.unpack_archive(FORMAT_5 / f"{name}_project.zip", folder / "project")
    rows = pd.read_parquet(FORMAT_5 / f"{name}_project.parquet")
    expected = pytest.approx(rows.pop("expected").tolist(), abs=1e-5)
    return Project(folder / "project"), rows, expected


def test_a_sampled_project_keeps_its_journal_and_ledger_of_format_2_and_goes_on(tmp_path):
    project, rows, expected = project_of_format_5("sampled", tmp_path)
    assert predict(project, rows, "--dry-run")["probability"].tolist() == expected
    assert (states(project), len(ledger.learned(project))) == ({"first.csv": "learned"}, 1)
    stored = json.loads((project.reports / "live.json").read_text())
    assert cli(project.root, "monitor")[0] == 0
    again = json.loads((project.reports / "live.json").read_text())
    assert stored["format"] == 2
    for key in ("rows", "alarms"):
        assert sum(one[key] for one in again["periods"]) == sum(
            one[key] for one in stored["periods"]
        )
    # These rows were scored before, and only the journal has their columns.
    status, said = update(project, orders(200, 2)[["order_id", "label"]], "second.csv")
    assert (status, set(states(project).values())) == (0, {"learned"}), said


def test_a_register_of_format_5_ranks_the_year_after_its_journals_events(tmp_path):
    project, rows, expected = project_of_format_5("register", tmp_path)
    plan = predict(project, rows, "--dry-run")
    assert (plan["probability"].tolist(), plan["period"][0][:4]) == (expected, "2025")
    assert (plan["prediction"] == "event").sum() == 30


def test_a_project_of_format_4_goes_on_from_its_journal(tmp_path):
    """Its pumps are simulated. The last day's answers depend on the days in the journal."""
    shutil.unpack_archive(FORMAT_4 / "project.zip", tmp_path / "project")
    project = Project(tmp_path / "project")
    rows = pd.read_parquet(FORMAT_4 / "project.parquet")
    expected = rows.pop("expected")
    np.testing.assert_allclose(predict(project, rows)["probability"], expected, atol=1e-6)
    assert "params.yaml differs" not in cli(project.root, "history")[1]
    project.journal.unlink()
    assert np.abs(predict(project, rows)["probability"] - expected).max() > 0.01


def stored_project(name, folder):
    """A project of simulated patients, and its live model's probabilities for `served`'s rows."""
    shutil.unpack_archive(FORMAT_4 / f"{name}_project.zip", folder / "project")
    expected = pd.read_parquet(FORMAT_4 / f"{name}_project.parquet")["expected"]
    return Project(folder / "project"), pytest.approx(expected.tolist(), abs=1e-5)


def test_a_holdout_project_of_format_4_keeps_its_tested_fit_and_its_batch_and_goes_on(tmp_path):
    project, expected = stored_project("holdout", tmp_path)
    assert (served(project), states(project)) == ((2, expected), {"first.csv": "learned"})
    tested = load_model(project.root / "models/versions/0002/tested/model.skops")
    assert roc_auc_score(patients()["label"] == "ill", tested.predict_proba(patients())[:, 1]) > 0.8
    status, said = update(project, patients(400, 7))
    assert (status, "the old model scores" in said, served(project)[0]) == (0, True, 3), said
    assert project.params().split.evaluation == "holdout"
    assert (cli(project.root, "rollback", 2)[0], served(project)) == (0, (2, expected))


def test_a_cross_validated_project_of_format_4_keeps_its_evaluation_and_goes_on(tmp_path):
    project, expected = stored_project("cross_validation", tmp_path)
    assert served(project) == (1, expected)
    before = json.loads((project.root / "models/versions/0001/metrics.json").read_text())
    prepare(project)
    run_stages(project)
    after = json.loads((project.reports / "metrics.json").read_text())
    assert project.params().split.evaluation == "cross_validation"
    assert after["roc_auc"] == pytest.approx(before["roc_auc"], abs=0.03)


def test_an_incremental_project_of_format_4_goes_on_learning_with_its_fold_models(tmp_path):
    project, expected = stored_project("incremental", tmp_path)
    assert served(project) == (1, expected)
    status, said = update(project, patients(400, 7))
    assert (status, served(project)[0]) == (0, 2), said
    rows = patients(1_000, 8)
    probabilities = load_model(project.model).predict_proba(rows)[:, 1]
    assert roc_auc_score(rows["label"] == "ill", probabilities) > 0.8
    assert probabilities.mean() == pytest.approx(0.12, abs=0.03)


@pytest.mark.parametrize(
    "path", sorted(FORMAT_3.glob("methods/*.skops")), ids=lambda path: path.stem
)
def test_each_named_classifier_of_format_3_predicts_what_it_predicted_when_it_was_saved(path):
    """Between them, these models also hold every scaling and most imputers."""
    rows = pd.read_parquet(path.with_name("predictions.parquet"))
    np.testing.assert_allclose(
        load_model(path).predict_proba(rows)[:, 1], rows[path.stem], atol=1e-5
    )


@pytest.mark.parametrize(
    "path",
    [
        FORMAT_1 / "blend.skops",
        FORMAT_2 / "cut.skops",
        FORMAT_3 / "mixed.skops",
        *(FORMAT_3 / f"methods/{name}.skops" for name in ("balanced_forest", "gradient_boosting")),
    ],
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
def test_no_private_class_of_scikit_learn_is_built_to_open_an_old_model(path):
    def private_classes(content):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            schema = archive.read("schema.json").decode()
        names = re.findall(r'"__class__": "(\w+)",\s*"__module__": "sklearn', schema)
        return set(names) - {name for name, _ in all_estimators()}

    assert private_classes(path.read_bytes())
    assert private_classes(with_present_classes(path.read_bytes())) == set()


def test_a_wide_model_of_format_3_passes_its_own_probe_and_keeps_its_columns():
    model = load_model(FORMAT_3 / "wide.skops")
    assert (model.n_features_in_, len(model.steps_.classifier.estimator_.kept_)) == (2_050, 1_000)


def test_a_history_of_format_2_keeps_its_versions_and_batches_and_goes_on(tmp_path):
    shutil.unpack_archive(FORMAT_3 / "project.zip", tmp_path / "project")
    project = Project(tmp_path / "project")
    assert states(project) == {"first.csv": "learned", "second.csv": "waiting"}
    rows = pd.read_parquet(FORMAT_3 / "project.parquet")
    assert served(project) == (2, pytest.approx(rows["expected"].tolist(), abs=1e-5))
    assert update(project, patients(200, 7))[0] == 0
    assert (served(project)[0], set(states(project).values())) == (3, {"learned"})
    assert (cli(project.root, "rollback", 1)[0], served(project)[0]) == (0, 1)


def test_a_project_keeps_its_history_and_batches_and_goes_on(tmp_path):
    shutil.unpack_archive(FORMAT_1 / "project.zip", tmp_path)
    project = Project(tmp_path)
    assert (
        History(project).current,
        len(ledger.learned(project)),
        len(ledger.waiting(project)),
    ) == (2, 1, 1)
    assert len(read_cells(project.reports / "compare/cells.jsonl")) == 4
    before = load_model(project.model).predict_proba(patients())
    run_stages(project)
    np.testing.assert_allclose(
        load_model(project.trained).predict_proba(patients()), before, atol=0.02
    )
    patients(200, 7).to_csv(tmp_path / "batch.csv", index=False)
    assert (cli(tmp_path, "update", "batch.csv")[0], len(ledger.learned(project))) == (0, 3)
    assert cli(tmp_path, "rollback", 1)[0] == 0


def coded_rows(rows, seed):
    """Simulated rows like those of `project_with_codes.zip`. Branch 007 is mostly ill."""
    rng = np.random.default_rng(seed)
    ill = rng.permutation(rows) < 0.15 * rows
    marker = (rng.normal(size=rows) + 1.4 * ill).round(3)
    is_007 = rng.random(rows) < np.where(ill, 0.7, 0.15)
    return pd.DataFrame(
        {
            "marker": marker,
            "branch": np.where(is_007, "007", rng.choice(["112", "130", "150"], rows)),
            "customer_id": [f"{number:05d}" for number in rng.integers(60, size=rows)],
            "label": np.where(ill, "ill", "well"),
        }
    )


def test_a_model_of_format_1_that_read_codes_as_numbers_is_updated(tmp_path):
    shutil.unpack_archive(FORMAT_1 / "project_with_codes.zip", tmp_path)
    project, batch = Project(tmp_path), coded_rows(200, 1)
    old = load_model(project.model)
    assert old.schema_.features["branch"] == old.schema_.features["customer_id"] == "number"
    as_numbers = batch.astype({"branch": int, "customer_id": int})
    old_auc = roc_auc_score(batch["label"] == "ill", old.predict_proba(as_numbers)[:, 1])

    status, said = update(project, batch)
    assert (status, History(project).current) == (0, 2), said
    printed_auc = float(re.search(r"roc_auc on its \d+ rows was (\d\.\d+)", said)[1])
    assert printed_auc == pytest.approx(old_auc, abs=0.002)
    assert "the old model scores" in said
    assert set(load_model(project.model).schema_.columns["branch"].levels) == set(batch["branch"])


def test_a_model_of_format_1_is_not_updated_once_its_codes_have_become_words(tmp_path):
    shutil.unpack_archive(FORMAT_1 / "project_with_codes.zip", tmp_path)
    table = tmp_path / "data/raw/table.csv"
    coded_rows(300, 0).assign(branch=["north", "south"] * 150).to_csv(table, index=False)
    status, said = update(Project(tmp_path), coded_rows(200, 1))
    assert (status, History(Project(tmp_path)).current) == (2, 1)
    assert "table changed" in said


def test_a_project_of_format_1_comes_to_depend_on_the_file_of_versions(tmp_path):
    shutil.unpack_archive(FORMAT_1 / "project.zip", tmp_path)
    for _ in range(2):
        prepare(Project(tmp_path))
    stages, wanted = (YAML(typ="safe").load(path / "dvc.yaml") for path in (tmp_path, TEMPLATE))
    for name, stage in wanted["stages"].items():
        for key in ("deps", "params", "outs"):
            entries = [entry for entry in stages["stages"][name][key] if entry != "data.path"]
            assert sorted(entries, key=str) == sorted(stage[key], key=str)
    assert stages | {"stages": None} == wanted | {"stages": None}
    assert (tmp_path / ".gitignore").read_text().count("!/.rarefold/versions.json") == 1


def test_a_model_of_format_1_has_its_classes_columns_and_threshold():
    model, rows = load_model(FORMAT_1 / "blend.skops"), pd.read_csv(FORMAT_1 / "predictions.csv")
    assert model.classes_.tolist() == model.schema_.classes == ["well", "ill"]
    assert list(model.feature_names_in_) == list(model.schema_.columns) == model.about_["inputs"]
    flagged = model.predict_proba(rows)[:, 1] >= model.threshold
    np.testing.assert_array_equal(model.predict(rows) == "ill", flagged)


@pytest.mark.parametrize(
    "path",
    [FORMAT_2 / "mixed.skops", FORMAT_4 / "cut.skops", FORMAT_4 / "own_estimator.skops"],
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
def test_a_model_of_a_later_format_can_be_saved_again(tmp_path, path):
    load_model(path).save(tmp_path / "model.skops")
    rows = pd.read_parquet(path.with_suffix(".parquet"))
    expected = rows.pop("expected")
    again = load_model(tmp_path / "model.skops").predict_proba(rows)[:, 1]
    np.testing.assert_allclose(again, expected, atol=1e-5)


def test_a_model_of_format_1_can_be_saved_again(tmp_path):
    load_model(FORMAT_1 / "blend.skops").save(tmp_path / "model.skops")
    rows = pd.read_csv(FORMAT_1 / "predictions.csv")
    again = load_model(tmp_path / "model.skops").predict_proba(rows)[:, 1]
    np.testing.assert_allclose(again, rows["blend"], atol=1e-6)
