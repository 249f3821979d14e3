"""Replicates that only their names show, and several classes of which none is rare."""

import numpy as np
import pandas as pd
import pytest

from helpers import LINEAR
from rarefold import RareClassifier, load_model


def samples(name):
    """Thirty simulated samples, measured three times. Nothing but noise tells their classes."""
    rng = np.random.default_rng(0)
    values = rng.normal(rng.normal(size=(30, 200)).repeat(3, axis=0), 1.3)
    table = pd.DataFrame(
        values, columns=[f"{'abcde'[at % 5]}x{at * 7 % 200}y" for at in range(200)]
    )
    labels = np.where(np.arange(30) < 10, "odd", "plain").repeat(3)
    table["name"] = [name(row, label) for row, label in enumerate(labels)]
    order = rng.permutation(90)
    return table.iloc[order], labels[order]


def test_replicates_that_are_named_stay_on_one_side(tmp_path):
    X, y = samples(lambda row, _: f"S{row // 3}_Run{'ABC'[row % 3]}")
    RareClassifier(**LINEAR).fit(X, y).save(tmp_path / "model.skops")
    model = load_model(tmp_path / "model.skops")
    parted = RareClassifier(**LINEAR, settings={"split.repeats": "independent"}).fit(X, y)
    figures = [one.about_["cross_validation"]["roc_auc"] for one in (model, parted)]
    assert figures[0] < 0.65 < 0.72 < figures[1]
    assert model.schema_.group == "name"
    assert len(model.predict(X.drop(columns="name"))) == len(X)


def test_runs_that_number_a_class_are_no_replicates():
    X, y = samples(lambda row, label: f"{label}_run{row}")
    assert RareClassifier(**LINEAR).fit(X, y).schema_.group is None


@pytest.mark.parametrize(("sizes", "is_likeliest"), [((40, 40, 40), True), ((200, 20, 20), False)])
def test_of_even_classes_the_likeliest_is_predicted(sizes, is_likeliest):
    y = np.repeat([0, 1, 2], sizes)
    X = np.random.default_rng(0).normal(1.5 * np.eye(3)[y])
    model = RareClassifier(**LINEAR).fit(X, y)
    assert (model.predict(X) == model.predict_proba(X).argmax(axis=1)).all() == is_likeliest
