"""A saved model is arrays and names, so that an upgrade of scikit-learn cannot break it."""

import json
import re
import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import BaggingClassifier

from helpers import blobs, claims, cli, labelled, run_stages
from rarefold import RareClassifier, RarefoldError, load_model, make_gamma_spectra
from rarefold._core.stored_classes import STORED_CLASSES
from rarefold.model import model_file
from rarefold.model.storage import NotPlain, is_plain, read_plain, write_plain
from rarefold.project.layout import Project
from rarefold.steps.heads import Calibration

SMALL_BLEND = {"train.options.blend": {"n_estimators": 12, "boosting_rounds": 6}}
LIBRARIES = "sklearn|imblearn|chemotools|scipy"


def stored_objects(archive):
    return json.loads(archive.read("objects.json"))["objects"]


def library_classes(path):
    """Return the names of the classes in a model file that belong to a modelling library."""
    with zipfile.ZipFile(path) as archive:
        if "objects.json" in archive.namelist():
            paths = [STORED_CLASSES[name] for name, _ in stored_objects(archive)]
            return set(re.findall(LIBRARIES, str(paths)))
        schema = archive.read("schema.json").decode()
    return set(re.findall(rf'"__class__": "(\w+)",\s*"__module__": "(?:{LIBRARIES})\b', schema))


def description(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("rarefold.json"))


def saved_and_compared(model, X, folder):
    """Save the model, check that its loaded copy predicts as it does, and return the path."""
    path = folder / "model.skops"
    model.save(path)
    np.testing.assert_allclose(load_model(path).predict_proba(X), model.predict_proba(X), atol=1e-9)
    return path


def three_classes():
    X, y = blobs(80, 150)
    return X, y + (np.arange(len(y)) >= 190)


def numeric_target():
    X, _ = labelled(200)
    return X, X.pop("marker")


def count_spectra():
    return make_gamma_spectra(
        240, n_channels=64, rare_fraction=0.1, return_X_y=True, random_state=0
    )


def continuous_spectra():
    rng = np.random.default_rng(0)
    is_rare = np.arange(64) % 4 == 0
    axis = np.linspace(1_000, 1_790, 80)
    bands = np.exp(-(((axis - np.array([[1_200], [1_500]])) / 80) ** 2))
    amounts = np.column_stack([rng.normal(1, 0.1, 64), 0.05 * is_rare])
    values = amounts @ bands + rng.normal(0, 0.002, (64, 80))
    return pd.DataFrame(values, columns=[f"{value:g}" for value in axis]), is_rare


@pytest.mark.parametrize(
    ("table", "arguments", "spectrum"),
    [
        (blobs, {}, None),
        (lambda: claims(260), {}, None),
        (three_classes, {}, None),
        (numeric_target, {"cut": "top 10%"}, None),
        (count_spectra, {}, "counts"),
        (continuous_spectra, {}, "continuous"),
    ],
    ids=["numbers", "mixed", "three classes", "cut", "counts", "continuous"],
)
def test_the_default_model_holds_no_class_of_a_library(tmp_path, table, arguments, spectrum):
    X, y = table()
    model = RareClassifier(folds=2, settings=SMALL_BLEND, **arguments).fit(X, y)
    path = saved_and_compared(model, X, tmp_path)
    assert model.schema_.spectrum == spectrum
    assert is_plain(path.read_bytes())
    assert library_classes(path) == set()
    assert description(path)["tied_to_libraries"] == []


@pytest.mark.slow
def test_a_model_of_background_holds_no_class_of_a_library(tmp_path):
    spectra, labels = count_spectra()
    spectra[labels == labels.mode()[0]].to_csv(tmp_path / "quiet.csv", index=False)
    assert cli(tmp_path, "init", "project", "--data", "quiet.csv", "--background")[0] == 0
    project = Project(tmp_path / "project")
    run_stages(project, last="train")
    assert is_plain(project.trained.read_bytes())


@pytest.mark.parametrize(
    "arguments",
    [
        {"classifier": "gradient_boosting", "imputer": "regression"},
        {"classifier": "incremental_svc", "imputer": "em"},
        {"classifier": "incremental_gmm", "sampler": "pca"},
    ],
    ids=lambda arguments: "-".join(arguments.values()),
)
def test_our_own_estimators_hold_no_class_of_a_library(tmp_path, arguments):
    X, y = labelled(150)
    model = RareClassifier(folds=2, **arguments).fit(X, y)
    assert is_plain(saved_and_compared(model, X, tmp_path).read_bytes())


@pytest.mark.parametrize(
    "name", ["decision_tree", "random_forest", "extra_trees", "balanced_forest"]
)
def test_a_named_forest_keeps_only_its_unfitted_estimator_from_the_library(tmp_path, name):
    X, y = labelled(150)
    options = {} if name == "decision_tree" else {f"train.options.{name}.n_estimators": 5}
    model = RareClassifier(classifier=name, folds=2, settings=options).fit(X, y)
    path = saved_and_compared(model, X, tmp_path)
    unfitted = type(model.steps_.classifier.estimator).__name__
    # An unfitted forest holds an unfitted tree as its template.
    assert library_classes(path) <= {unfitted, "DecisionTreeClassifier", "ExtraTreeClassifier"}
    assert description(path)["tied_to_libraries"] == []


def test_a_users_own_estimator_is_named_when_its_library_can_no_longer_open_it(
    tmp_path, monkeypatch
):
    X, y = labelled(150)
    model = RareClassifier(classifier=BaggingClassifier(n_estimators=2), folds=2).fit(X, y)
    path = saved_and_compared(model, X, tmp_path)
    assert "Tree" in library_classes(path)
    later = model_file.library_versions() | {"scikit-learn": "9.0"}
    monkeypatch.setattr(model_file, "library_versions", lambda: later)
    monkeypatch.setattr(BaggingClassifier, "predict_proba", lambda self, rows: self.new_name_)
    with pytest.raises(RarefoldError, match=r"this is scikit-learn 9\.0.*'BaggingClassifier'"):
        load_model(path)


def test_a_plain_archive_keeps_values_with_their_types_and_shared_objects_once(tmp_path):
    curve = Calibration(1.5, -np.inf, np.eye(2, dtype=np.float32))
    values = {1: (None, True, "é"), (2, 3): {4}, "small": np.float32(0.1), "whole": np.int64(2**60)}
    names = np.array([["a", 1], [None, 2.5]], object)
    write_plain([values, names, curve, curve], tmp_path / "a.zip")
    content = (tmp_path / "a.zip").read_bytes()

    read_values, read_names, first, second = read_plain(content)
    assert repr(read_values) == repr(values)
    assert repr(read_names) == repr(names)
    assert first is second
    assert repr(first) == repr(curve)


def test_a_plain_archive_that_names_another_class_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("objects.json", json.dumps({"objects": [["pathlib.Path", None]]}))
    with pytest.raises(NotPlain, match="Path"):
        read_plain((tmp_path / "a.zip").read_bytes())


def test_an_object_of_another_class_is_not_written_as_plain(tmp_path):
    with pytest.raises(NotPlain, match="BaggingClassifier"):
        write_plain([BaggingClassifier()], tmp_path / "a.zip")
    assert not (tmp_path / "a.zip").exists()
