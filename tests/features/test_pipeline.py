"""A clone of `pipeline_` learns what the model's own steps did, from every kind of column."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer, roc_auc_score

from helpers import LINEAR, blobs, claims, cohort, fleet, payments
from rarefold import RareClassifier, RareRegressor, load_model
from tables import gamma, infrared

BLEND = {"settings": {"train.options.blend": {"n_estimators": 5, "boosting_rounds": 5}}}
CARDS = {"entity": "card", "time": "paid", "label_delay": "12h"}


def apart(table, label):
    return table.drop(columns=label), table[label]


def three_classes():
    table, fraud = claims(300)
    return table, np.where(fraud, "fraud", np.where(table["count"] > 3, "slow", "ok"))


CASES = {
    "text, dates and categories": (lambda: claims(300), BLEND),
    "by time": (lambda: apart(claims(300)[0].dropna(), "insured"), {**LINEAR, "time": "opened"}),
    "three classes": (three_classes, LINEAR),
    "an array": (blobs, LINEAR),
    "a cut": (
        lambda: apart(claims(200)[0][["amount", "count", "branch"]].dropna(), "amount"),
        {**BLEND, "cut": "top 20%"},
    ),
    "counts": (lambda: gamma(200, 0, 0.15), BLEND),
    "infrared": (lambda: infrared(120, 0), LINEAR),
    "entities": (lambda: apart(payments(900), "fraud"), LINEAR | CARDS),
    "a horizon": (
        lambda: apart(fleet()[0], "failed"),
        {**LINEAR, "entity": "pump", "time": "time", "horizon": "5D"},
    ),
    "censoring": (
        lambda: apart(cohort(400, leaving=0.5)[0], "died"),
        {**LINEAR, "horizon": 365, "settings": {"data.follow_up": "days"}},
    ),
}


@pytest.mark.filterwarnings("ignore::rarefold.RarefoldWarning")
@pytest.mark.parametrize(("make", "arguments"), CASES.values(), ids=CASES)
def test_a_clone_fitted_on_the_same_rows_gives_the_same_scores(make, arguments):
    X, y = make()
    pipeline = RareClassifier(**arguments).fit(X, y).pipeline_
    refitted = clone(pipeline).fit(X, y)
    np.testing.assert_allclose(refitted.decision_function(X), pipeline.decision_function(X))


def test_a_rare_label_that_sorts_first_is_scored_as_scikit_learn_expects():
    (X, y), (later, truth) = claims(300), claims(300, seed=1)
    labels, true_labels = (np.where(one, "fraud", "ok") for one in (y, truth))
    pipeline = RareClassifier(**LINEAR).fit(X, labels).pipeline_
    refitted = clone(pipeline).fit(X, labels)
    assert refitted.classes_.tolist() == ["fraud", "ok"]
    assert (refitted.predict(later) == "fraud").tolist() == (pipeline.predict(later) == 1).tolist()
    expected = roc_auc_score(truth, pipeline.decision_function(later))
    assert get_scorer("roc_auc")(refitted, later, true_labels) == pytest.approx(expected)


def test_groups_and_weights_reach_the_steps():
    X, y = claims(300)
    given = {"groups": np.arange(300) // 3, "sample_weight": np.arange(300) % 3}
    pipeline = RareClassifier(**LINEAR).fit(X, y, **given).pipeline_
    refitted = clone(pipeline).fit(X, y, **given)
    np.testing.assert_allclose(refitted.decision_function(X), pipeline.decision_function(X))


def test_another_last_step_also_gets_the_text_and_the_dates():
    (X, y), (later, truth) = claims(400), claims(400, seed=1)
    X, later = X[["note", "opened"]], later[["note", "opened"]]
    model = RareClassifier(**LINEAR).fit(X, y)
    pipeline = clone(model.pipeline_).set_params(classify=LogisticRegression()).fit(X, y)
    assert set(pipeline["encode"].owners()) == {"note", "opened"}
    auc = roc_auc_score(truth, pipeline.predict_proba(later)[:, 1])
    assert auc == pytest.approx(roc_auc_score(truth, model.predict_proba(later)[:, 1]), abs=0.02)


@pytest.mark.parametrize("steps", [slice(None), slice(-1)], ids=["whole", "a slice"])
def test_a_clone_remembers_only_the_rows_that_it_was_fitted_on(steps):
    X, y = apart(payments(1200).sort_values("paid"), "fraud")
    pipeline = RareClassifier(**LINEAR, **CARDS).fit(X, y).pipeline_
    refitted = clone(pipeline)[steps].fit(X[:900], y[:900])
    assert len(refitted["impute"].history.row_ids) == 900
    assert len(pipeline["impute"].history.row_ids) == 1200


def test_a_model_of_values_on_spectra_is_saved(tmp_path):
    X, _ = infrared(120, 0)
    model = RareRegressor(regressor=PLSRegression(), folds=2).fit(X, X.iloc[:, 40] - X.iloc[:, 80])
    assert [type(key) for key in model.steps_.encoder.given_scores_] == [tuple]
    model.save(tmp_path / "model.skops")
    loaded = load_model(
        tmp_path / "model.skops", trusted=["sklearn.cross_decomposition.PLSRegression"]
    )
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
