"""The seams of the model: its heads, and its steps as a pipeline."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

from helpers import LINEAR, blobs, claims, labelled
from rarefold import RareClassifier
from rarefold.steps.heads import AlarmLimit


@pytest.mark.parametrize("rate", [0.01, 0.1])
def test_an_alarm_limit_holds_its_rate_on_new_background(rate):
    background, later = np.random.default_rng(0).normal(size=(2, 20_000))
    head = AlarmLimit.fit(background, rate)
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
    probabilities = model.model_.head.probabilities(model.pipeline_.decision_function(X))
    np.testing.assert_allclose(probabilities, model.predict_proba(X))


def test_the_pipeline_shows_its_imputer_and_a_clone_can_be_fitted():
    X, y = labelled(300)
    pipeline = RareClassifier(**LINEAR).fit(X, y).pipeline_
    assert list(pipeline["impute"].feature_names_in_) == list(X)
    refitted = clone(pipeline).fit(X, y == "ill")
    assert roc_auc_score(y == "ill", refitted.decision_function(X)) > 0.8
