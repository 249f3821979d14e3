"""The seams of the model: its targets, its heads, and what other packages may read of it."""

import ast

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

from helpers import LINEAR, ROOT, blobs, claims, labelled
from rarefold import RareClassifier
from rarefold.evaluation.summary import EVALUATIONS
from rarefold.model.alarm_limit import AlarmLimit
from rarefold.model.procedure import PROCEDURES
from rarefold.parameters.params import Threshold
from rarefold.schema.targets.registry import TARGETS

SOURCE = ROOT / "src/rarefold"
INSIDES = {"steps_", "decision_", "unusual_", "fold_models_", "order_", "_held_out"}


def packages_that_read(attributes):
    return {
        path.relative_to(SOURCE).parts[0]
        for path in SOURCE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and node.attr in attributes
    }


def test_only_the_model_package_reads_a_models_insides():
    assert packages_that_read(INSIDES) - {"_legacy"} == {"model"}


def test_every_target_has_a_procedure_and_an_evaluation():
    assert TARGETS.keys() == PROCEDURES.keys() == EVALUATIONS.keys()


@pytest.mark.parametrize("rate", [0.01, 0.1])
def test_an_alarm_limit_holds_its_rate_on_new_background(rate):
    background, later = np.random.default_rng(0).normal(size=(2, 20_000))
    rule = Threshold(rule="false_alarm_rate", max_false_alarm_rate=rate)
    head = AlarmLimit.fit(background, np.zeros(20_000, int), "sigmoid", rule)
    alarms = head.predict(head.probabilities(later))
    np.testing.assert_array_equal(alarms, later > head.limit)
    assert alarms.mean() == pytest.approx(rate, rel=0.2)
    assert head.predict(head.probabilities(later + 1)).mean() > 3 * rate


def with_dates_as_text():
    table, fraud = claims(200)
    return table.assign(opened=table["opened"].dt.strftime("%Y-%m-%d")), fraud


TABLES = {
    "every kind of column": lambda: claims(200),
    "dates as text": with_dates_as_text,
    "only a date": lambda: (claims(200)[0][["opened"]], claims(200)[1]),
    "an array": blobs,
}


@pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)
def test_the_pipeline_scores_a_raw_table_as_the_model_does(make):
    X, y = make()
    model = RareClassifier(**LINEAR).fit(X, y)
    probabilities = model.calibrate(model.pipeline_.decision_function(X))
    np.testing.assert_allclose(probabilities, model.predict_proba(X))


def test_the_pipeline_shows_its_imputer_and_a_clone_can_be_fitted():
    X, y = labelled(300)
    pipeline = RareClassifier(**LINEAR).fit(X, y).pipeline_
    assert list(pipeline["impute"].feature_names_in_) == list(X)
    refitted = clone(pipeline).fit(X, y == "ill")
    assert roc_auc_score(y == "ill", refitted.decision_function(X)) > 0.8
