import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.mixture import GaussianMixture
from sklearn.svm import SVC

from batches import in_batches
from helpers import ROOT, blobs
from rarefold import (
    IncrementalGaussianMixture,
    IncrementalGMMClassifier,
    IncrementalSVC,
    load_model,
)


@pytest.mark.parametrize(
    "model", [IncrementalGMMClassifier(), IncrementalSVC(gamma=0.02)], ids=["gmm", "svc"]
)
def test_a_batch_may_lack_a_class_or_bring_one(model):
    X, y = blobs(60, 200)
    X[y == 1] += 6
    labels = np.where(y, "rare", "usual")
    model.partial_fit(X[:100], labels[:100]).partial_fit(X[150:], labels[150:]).partial_fit(
        X[100:150], labels[100:150]
    )
    model.partial_fit(X[:30] - 15, ["new"] * 30)
    assert model.classes_.tolist() == ["new", "rare", "usual"]
    assert model.score(X, labels) > 0.97
    assert (model.predict(X[30:60] - 15) == "new").mean() > 0.9


def test_the_mixture_classifier_is_sound_with_fewer_rare_rows_than_columns():
    rng, y = np.random.default_rng(0), np.arange(1_000) % 20 == 0
    X = rng.normal(size=(1_000, 60)) + 0.9 * y[:, None]
    for shrinkage, sound in ((1, True), (0, False)):
        model = IncrementalGMMClassifier(shrinkage=shrinkage, class_weight="balanced").fit(
            X[:500], y[:500]
        )
        assert (model.predict(X[500:])[y[500:]].mean() > 0.7) == sound


@pytest.mark.parametrize(
    ("classes", "settings"),
    [
        (2, {}),
        (2, {"C": 20, "gamma": 0.3, "class_weight": {1: 5}}),
        (2, {"class_weight": "balanced"}),
        (2, {"kernel": "linear"}),
        (2, {"kernel": "poly", "coef0": 1, "tol": 1e-4}),
        (3, {"decision_function_shape": "ovo"}),
    ],
)
def test_the_svm_equals_one_fitted_on_all_rows(classes, settings):
    X, y = make_classification(
        700,
        6,
        n_informative=4,
        n_classes=classes,
        weights=[0.75] + [0.25 / (classes - 1)] * (classes - 1),
        random_state=0,
    )
    X[500:560], y[500:550] = X[:60], y[:50]  # repeated rows, some with the other label
    ours = in_batches(IncrementalSVC(**settings), X[:600], y[:600])
    batch = SVC(**settings).fit(X[:600], y[:600])
    np.testing.assert_allclose(ours.decision_function(X), batch.decision_function(X), atol=0.01)
    assert (ours.predict(X) == batch.predict(X)).mean() > 0.995
    assert (
        np.abs(
            SVC(**settings).fit(X[:450], y[:450]).decision_function(X) - batch.decision_function(X)
        ).max()
        > 0.1
    )


def test_rows_outside_the_margin_change_nothing_and_can_be_forgotten():
    X, y = make_classification(900, 5, class_sep=1.5, random_state=0)
    model = IncrementalSVC().fit(X[:500], y[:500])
    before = model.decision_function(X)
    easy = (np.arange(900) >= 500) & ((2 * y - 1) * before > 1)
    assert not model.partial_fit(X[easy], y[easy]).changed_
    np.testing.assert_array_equal(model.decision_function(X), before)
    assert model.partial_fit(X[easy][:1], 1 - y[easy][:1]).changed_
    lean = in_batches(IncrementalSVC(keep_margin=0.1), X, y)
    assert len(lean.rows_) < 600
    assert (lean.predict(X) == SVC().fit(X, y).predict(X)).mean() > 0.98


def weighted_rows(classes=2):
    """Whole weights from 0 to 4, which favour one side of the first column."""
    X, y = make_classification(300, 6, n_informative=4, n_classes=classes, random_state=0)
    weights = np.random.default_rng(0).integers(0, 3, 300) * np.where((X[:, 0] > 0) == y, 2, 1)
    return X, y, weights


def in_weighted_batches(model, X, y, weights, count):
    for batch in np.array_split(np.arange(len(X)), count):
        model.partial_fit(X[batch], y[batch], sample_weight=weights[batch])
    return model


@pytest.mark.parametrize(("classes", "batches"), [(2, 1), (2, 4), (3, 4)])
def test_the_weighted_svm_equals_scikit_learns(classes, batches):
    X, y, weights = weighted_rows(classes)
    weights = (weights + 0.2) / 1.7
    ours = in_weighted_batches(IncrementalSVC(gamma=0.1), X, y, weights, batches)
    expected = SVC(gamma=0.1).fit(X, y, sample_weight=weights).decision_function(X)
    np.testing.assert_allclose(ours.decision_function(X), expected, atol=0.01)
    assert np.abs(SVC(gamma=0.1).fit(X, y).decision_function(X) - expected).max() > 0.2


@pytest.mark.parametrize("batches", [1, 4])
@pytest.mark.parametrize("learner", [IncrementalSVC, IncrementalGMMClassifier])
def test_a_weight_counts_as_copies_of_the_row(learner, batches):
    X, y, weights = weighted_rows()
    ours = in_weighted_batches(learner(class_weight="balanced"), X, y, weights, batches)
    copies = learner(class_weight="balanced").fit(X.repeat(weights, axis=0), y.repeat(weights))
    expected = copies.decision_function(X)
    np.testing.assert_allclose(ours.decision_function(X), expected, atol=0.01)
    unweighted = learner(class_weight="balanced").fit(X, y)
    assert np.abs(unweighted.decision_function(X) - expected).max() > 0.2


def test_weights_stay_with_their_rows_when_distant_rows_are_forgotten():
    X, y, weights = weighted_rows()
    lean = in_weighted_batches(IncrementalSVC(keep_margin=0.1), X, y, weights, 4)
    weight_of = dict(zip(X[:, 0], weights, strict=True))
    assert len(lean.rows_) < np.count_nonzero(weights)
    assert lean.row_weights_.tolist() == [weight_of[value] for value in lean.rows_[:, 0]]


def test_a_weighted_mixture_of_overlapping_components_equals_one_of_repeated_rows():
    rng = np.random.default_rng(0)
    X = np.concatenate([rng.normal(0, 1, 300), rng.normal(3.5, 1, 300)])[:, None]
    weights = np.where(X[:, 0] > 1, 3, 1)
    ours = IncrementalGaussianMixture(2, random_state=0).partial_fit(X, sample_weight=weights)
    batch = GaussianMixture(2, tol=1e-9, max_iter=1_000, random_state=0)
    expected = batch.fit(X.repeat(weights, axis=0)).score_samples(X)
    np.testing.assert_allclose(ours.score_samples(X), expected, atol=0.05)
    assert np.abs(batch.fit(X).score_samples(X) - expected).max() > 0.3


@pytest.mark.parametrize("learner", [IncrementalSVC, IncrementalGMMClassifier])
@pytest.mark.parametrize("weights", [np.ones(5), -np.ones(300), np.full(300, np.nan)])
def test_bad_weights_are_refused_and_nothing_is_learned(learner, weights):
    X, y, _ = weighted_rows()
    model = learner().fit(X, y)
    before = model.decision_function(X)
    with pytest.raises(ValueError, match="sample_weight"):
        model.partial_fit(X, 1 - y, sample_weight=weights)
    np.testing.assert_array_equal(model.decision_function(X), before)


def test_an_svm_stored_without_weights_learns_weighted_rows():
    model = load_model(ROOT / "tests/fixtures/format_1/incremental_svc.skops")
    svm = model.pipeline_[-1].estimator_.set_params(gamma=0.1, class_weight=None)
    old_rows, old_labels = svm.rows_, svm.classes_[svm.codes_]
    new_rows, new_labels = old_rows[:40] + 0.5, 1 - old_labels[:40]
    svm.partial_fit(new_rows, new_labels, sample_weight=np.full(40, 3))
    weights = np.repeat([1, 3], [len(old_rows), 40])
    rows = np.vstack([old_rows, new_rows])
    batch = SVC(C=svm.C, gamma=0.1).fit(rows, np.append(old_labels, new_labels), weights)
    np.testing.assert_allclose(
        svm.decision_function(rows), batch.decision_function(rows), atol=0.01
    )


@pytest.mark.parametrize("weights", [np.ones(5), -np.ones(300), np.full(300, np.nan)])
def test_a_mixture_refuses_bad_weights_in_a_later_batch(weights):
    X, _, _ = weighted_rows()
    mixture = IncrementalGaussianMixture(forgetting_factor=0.5).fit(X)
    before = mixture.score_samples(X)
    with pytest.raises(ValueError, match="sample_weight"):
        mixture.partial_fit(X + 1, sample_weight=weights)
    np.testing.assert_array_equal(mixture.masses_, [len(X)])
    # A batch of zero weights is valid, and teaches nothing.
    mixture.partial_fit(X + 1, sample_weight=np.zeros(len(X)))
    np.testing.assert_allclose(mixture.score_samples(X), before)
