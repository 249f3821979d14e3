"""Saving and loading, and the classes of the user's own."""

import io
import json
import shutil
import sys
import warnings
import zipfile

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn.base
import skops.io
from imblearn.over_sampling import SMOTE
from sklearn.base import clone
from sklearn.ensemble import AdaBoostClassifier, HistGradientBoostingClassifier
from sklearn.impute import KNNImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold

from helpers import (
    LINEAR,
    OWN_MODULE,
    ROOT,
    cli,
    labelled,
    patients,
    run_stages,
    shell,
)
from rarefold import RareClassifier, RarefoldError, RarefoldWarning, load_model
from rarefold.model import model_file

X, Y = labelled(200)


def rewritten(path, change):
    """The model with `change(name, content)` applied to each file inside it."""
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, change(name, content))
    return path


def with_damaged_roots(path, field, value):
    """Return the model with a field of the first node set to `value` in each array of nodes."""

    def edited(name, content):
        nodes = np.load(io.BytesIO(content)) if name.endswith(".npy") else np.empty(0)
        if field not in (nodes.dtype.names or ()):
            return content
        nodes[field][0] = value
        buffer = io.BytesIO()
        np.save(buffer, nodes)
        return buffer.getvalue()

    return rewritten(path, edited)


@pytest.mark.parametrize("labels", [Y, (Y == "well").to_numpy(), X["site"].fillna("East")])
def test_a_loaded_model_keeps_its_attributes_and_its_class_order(tmp_path, labels):
    model = RareClassifier(
        imputer=KNNImputer(),
        sampler=SMOTE(k_neighbors=3),
        classifier=LogisticRegression(tol=1e-3),
        threshold={"rule": "recall", "min_recall": 0.8},
        cv=StratifiedKFold(3),
    ).fit(table := X.drop(columns="site"), labels)
    model.save(tmp_path / "model.skops")
    loaded = load_model(tmp_path / "model.skops")
    assert vars(loaded).keys() == vars(model).keys()
    assert (repr(clone(loaded)), loaded.schema_) == (repr(clone(model)), model.schema_)
    for name in ("classes_", "threshold_", "feature_names_in_"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(model, name), strict=True)
    np.testing.assert_array_equal(loaded.predict_proba(table), model.predict_proba(table))
    np.testing.assert_array_equal(loaded.predict(table), model.predict(table), strict=True)
    assert loaded.threshold == model.model_.head.thresholds[1]
    np.testing.assert_array_equal(loaded.fit(table, labels).predict(table), model.predict(table))


def test_the_command_gives_the_rare_classs_probability_whatever_its_place(tmp_path):
    model = RareClassifier(**LINEAR).fit(X, Y)
    model.save(tmp_path / "model.skops")
    X.to_csv(tmp_path / "rows.csv", index=False)
    written = pd.read_csv(
        io.StringIO(cli(tmp_path, "predict", "rows.csv", "--model", "model.skops")[1])
    )
    assert model.classes_.tolist() == ["ill", "well"]
    np.testing.assert_allclose(written["probability"], model.predict_proba(X)[:, 0])
    assert written["prediction"].tolist() == model.predict(X).tolist()


def test_other_library_versions_are_judged_by_the_probe_rows(tmp_path, monkeypatch):
    path, versions = tmp_path / "model.skops", model_file.library_versions()
    with monkeypatch.context() as earlier:
        earlier.setattr(sklearn.base, "__version__", "1.0")
        earlier.setattr(model_file, "library_versions", lambda: versions | {"scikit-learn": "1.0"})
        (model := RareClassifier(**LINEAR).fit(X, Y)).save(path)
    with warnings.catch_warnings(action="error"):
        np.testing.assert_array_equal(load_model(path).predict_proba(X), model.predict_proba(X))
    both = f"saved with scikit-learn 1.0, and this is scikit-learn {versions['scikit-learn']}"
    monkeypatch.setattr(LogisticRegression, "decision_function", lambda self, rows: rows[:, 0])
    with pytest.raises(RarefoldError, match=f"no longer predicts.*{both}"):
        load_model(path)
    monkeypatch.setattr(LogisticRegression, "decision_function", lambda self, rows: self.new_name_)
    with pytest.raises(RarefoldError, match=f"could not be opened.*{both}"):
        load_model(path)
    monkeypatch.setattr(model_file, "library_versions", lambda: versions | {"skops": "9"})
    with pytest.warns(RarefoldWarning, match="no probe rows.*skops 9"):
        load_model(ROOT / "tests/fixtures/format_1/incremental_gmm.skops")


@pytest.mark.parametrize(
    ("classifier", "field", "value"),
    [
        ("extra_trees", "left_child", 10**9),
        ("decision_tree", "right_child", 0),
        ("extra_trees", "feature", 10**6),
        ("gradient_boosting", "left_child", 10**9),
        ("gradient_boosting", "feature", -(10**6)),
        ("blend", "right_child", 0),
        ("blend", "threshold", np.nan),
        (AdaBoostClassifier(n_estimators=2), "left_child", 10**9),
        (AdaBoostClassifier(n_estimators=2), "feature", 10**6),
        (HistGradientBoostingClassifier(max_iter=2), "left", 10**9),
        (HistGradientBoostingClassifier(max_iter=2), "feature_idx", -(10**6)),
    ],
    ids=str,
)
def test_a_tree_that_points_outside_its_arrays_is_refused(tmp_path, classifier, field, value):
    few = {
        "blend": {"n_estimators": 3},
        "extra_trees": {"n_estimators": 3},
        "gradient_boosting": {"max_iter": 3},
    }
    model = RareClassifier(classifier=classifier, folds=2, settings={"train.options": few})
    model.fit(X, Y).save(path := tmp_path / "model.skops")
    assert load_model(rewritten(path, lambda name, content: content)).threshold > 0
    with pytest.raises(RarefoldError, match=r"damaged.*a tree"):
        load_model(with_damaged_roots(path, field, value))


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [("random_forest", "left_child", 10**9), ("gradient_boosting", "right", 0)],
)
def test_a_damaged_tree_of_format_3_is_refused(tmp_path, name, field, value):
    path = shutil.copy(ROOT / f"tests/fixtures/format_3/methods/{name}.skops", tmp_path)
    with pytest.raises(RarefoldError, match="a tree has a branch that leads nowhere"):
        load_model(with_damaged_roots(path, field, value))


def test_a_model_that_unpacks_to_far_more_than_its_size_is_refused(trained, monkeypatch):
    monkeypatch.setattr(model_file, "PACKING_CHECKED_FROM", 10**6)
    padded = rewritten(
        trained.model, lambda name, content: content + b" " * 10**7 * ("json" in name)
    )
    with pytest.raises(RarefoldError, match="unpacks to more than"):
        load_model(padded)


def test_the_users_own_classes_train_and_are_imported_only_on_their_word(trained, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (trained.root / "own_methods.py").write_text(OWN_MODULE)
    trained.edit_params(
        {
            "impute.method": "sklearn.impute.IterativeImputer",
            "oversample.method": "imblearn.over_sampling.ADASYN",
            "oversample.options": {"imblearn.over_sampling.ADASYN": {"n_neighbors": 3}},
            "train.classifier": "own_methods.Centroids",
            "train.options.Centroids.power": 2,
        }
    )
    run_stages(trained)
    del sys.modules["own_methods"]
    (marker := trained.root / "imported").unlink()
    assert json.loads((trained.reports / "metrics.json").read_text())["roc_auc"] > 0.75
    assert "Against a plain logistic" in (
        page := (trained.reports / "report.html").read_text()
    ) or ("than a plain logistic" in page)
    with pytest.raises(RarefoldError, match=r"untrusted.*'own_methods.Centroids'.*--trust"):
        load_model(trained.model)
    predict = ("predict", "data/raw/table.csv")
    assert cli(trained.root, *predict, "--model", trained.model)[0] == 2
    assert cli(trained.root, *predict, "--model", trained.root)[0] == 2
    assert not marker.exists()
    trusting = ("--model", trained.model, "--trust", "own_methods.Centroids")
    assert shell(trained.root, "rarefold", *predict, *trusting) == cli(trained.root, *predict)[1]
    model = load_model(trained.model, trusted=[sys.modules.pop("own_methods").Centroids])
    assert (model.pipeline_["classify"].estimator_.power, len(model.predict(patients()))) == (
        2,
        600,
    )
    del sys.modules["own_methods"]


def test_trusting_a_package_does_not_trust_what_it_imports(tmp_path):
    table = patients()
    labels = table.pop("label")
    model = RareClassifier(classifier="naive_bayes", folds=2).fit(table, labels)
    model.save(tmp_path / "model.skops")

    def with_a_function(name, content):
        content = content.replace(b'"GaussianNB"', b'"check_output"')
        return content.replace(b"sklearn.naive_bayes", b"sklearn.utils._testing")

    with pytest.raises(RarefoldError, match=r"untrusted.*check_output"):
        load_model(rewritten(tmp_path / "model.skops", with_a_function), trusted=["sklearn.*"])


def test_a_model_with_an_untrusted_type_is_refused(trained):
    with zipfile.ZipFile(trained.model) as archive:
        about = archive.read("rarefold.json")
    skops.io.dump({"steps": [("run", joblib.load)], "decision": None}, trained.model)
    with zipfile.ZipFile(trained.model, "a") as archive:
        archive.writestr("rarefold.json", about)
    with pytest.raises(RarefoldError, match=r"untrusted.*joblib"):
        load_model(trained.model)
