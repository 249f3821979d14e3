"""A file names our classes by stable names, so that they are free to move."""

import json
import re
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB

from helpers import ROOT, labelled
from rarefold import IncrementalGMMClassifier, RareClassifier, load_model
from rarefold._core.stored_classes import (
    STORED_CLASSES,
    class_at,
    class_path,
    present_path,
    stable_name,
)
from rarefold.classify.member_table import MEMBERS
from rarefold.parameters.methods import CLASSIFIERS, DOWNSAMPLERS, IMPUTERS, SAMPLERS, OwnMethod

FIXTURES = ROOT / "tests/fixtures"


class MovedScaler(class_at(STORED_CLASSES["Scaler"])):
    """One of our classes, after a later release has moved and renamed it."""


def named_classes(path):
    """Return what a model's file calls each of our classes."""
    with zipfile.ZipFile(path) as archive:
        if "objects.json" in archive.namelist():
            return {name for name, _ in json.loads(archive.read("objects.json"))["objects"]}
        schema = archive.read("schema.json").decode()
    found = re.findall(r'"__class__": "(\w+)",\s*"__module__": "(rarefold[\w.]*)"', schema)
    return {f"{module}.{name}" for name, module in found}


def test_each_stable_name_has_a_class_of_its_own_at_the_path_that_defines_it():
    for name, path in STORED_CLASSES.items():
        assert stable_name(class_path(class_at(path))) == name


def test_params_that_name_one_of_our_classes_by_its_path_of_that_release_still_find_it():
    stored = OwnMethod("rarefold.classify.incremental.IncrementalGMMClassifier")
    assert stored.load() is IncrementalGMMClassifier


def test_every_method_and_member_has_a_stable_name():
    tables = (IMPUTERS, SAMPLERS, DOWNSAMPLERS, CLASSIFIERS)
    paths = {method.path for table in tables for method in table.values()}
    paths |= {class_path(entry.kind) for entry in MEMBERS}
    assert {path for path in paths if path.startswith("rarefold.")} <= set(STORED_CLASSES.values())


def test_every_class_in_a_file_of_an_earlier_release_has_a_stable_name():
    named = set().union(*map(named_classes, FIXTURES.rglob("*.skops")))
    assert len(named) > 80
    assert [name for name in named if not present_path(name)] == []


@pytest.mark.parametrize(
    "classifier", ["logistic_regression", GaussianNB()], ids=["plain", "skops"]
)
def test_a_model_opens_after_one_of_its_classes_has_moved(tmp_path, monkeypatch, classifier):
    X, y = labelled(300)
    model = RareClassifier(classifier=classifier, folds=3).fit(X, y)
    model.save(path := tmp_path / "model.skops")
    assert {name.removeprefix("rarefold.") for name in named_classes(path)} <= STORED_CLASSES.keys()
    monkeypatch.setitem(STORED_CLASSES, "Scaler", class_path(MovedScaler))
    loaded = load_model(path)
    assert type(loaded.pipeline_["encode"].scaler_) is MovedScaler
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


@pytest.mark.slow
def test_a_plain_model_opens_without_skops_or_torch():
    program = "import sys, rarefold; rarefold.load_model(sys.argv[1]); print(*sys.modules)"
    command = [sys.executable, "-c", program, FIXTURES / "format_4/mixed.skops"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert not {"skops", "torch"} & set(imported)
