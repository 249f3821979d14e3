import pickle

import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.datasets import make_classification
from sklearn.mixture import GaussianMixture
from sklearn.svm import SVC

from helpers import blobs
from rarefold import IncrementalGaussianMixture, IncrementalGMMClassifier, IncrementalSVC


def in_batches(model, *arrays, count=4):
    for batch in np.array_split(np.arange(len(arrays[0])), count):
        model.partial_fit(*(array[batch] for array in arrays))
    return model


def test_one_component_equals_the_batch_fit_and_keeps_no_rows():
    X = blobs(1_000, 1_000)[0] + 1e6
    ours, batch = in_batches(IncrementalGaussianMixture(), X, count=50), GaussianMixture().fit(X)
    np.testing.assert_allclose(ours.means_, batch.means_)
    np.testing.assert_allclose(ours.covariances_, batch.covariances_, rtol=1e-6)
    np.testing.assert_allclose(ours.score_samples(X), batch.score_samples(X), rtol=1e-5)
    assert len(pickle.dumps(ours)) < X.nbytes / 20


@pytest.mark.parametrize(
    ("settings", "weight"), [({"new_weight": 3}, 3), ({"forgetting_factor": 0.25}, 4), ({}, 1)]
)
def test_weights_and_forgetting_equal_a_weighted_fit(settings, weight):
    X, y = blobs(100, 100)
    ours = in_batches(IncrementalGaussianMixture(**settings), X, count=2)
    weights = np.where(y, weight, 1)
    np.testing.assert_allclose(ours.means_[0], np.average(X, axis=0, weights=weights))
    np.testing.assert_allclose(
        ours.covariances_[0], np.cov(X.T, aweights=weights, bias=True), atol=1e-5
    )


def test_a_row_moves_every_component_or_only_the_likeliest():
    X = np.random.default_rng(0).normal(size=(400, 1)) + np.repeat([[-2], [2]], 200, axis=0)
    for update, moved in (("all", 2), ("best", 1)):
        mixture = IncrementalGaussianMixture(2, update=update, random_state=0).fit(X)
        before = mixture.means_.copy()
        assert (mixture.partial_fit([[0.3]]).means_ != before).sum() == moved
        assert mixture.masses_.sum() == pytest.approx(401)


def test_novelty_is_the_gain_in_likelihood_from_learning_the_row():
    X = blobs()[0][:200]
    mixture = IncrementalGaussianMixture(reg_covar=0).fit(X)
    rows = np.array([X.mean(axis=0), X[0], X[0] + 9])
    for row, novelty in zip(rows, mixture.novelty(rows), strict=True):
        before, after = (
            multivariate_normal(one.mean(axis=0), np.cov(one.T, bias=True)).pdf(row)
            for one in (X, np.vstack([X, row]))
        )
        assert novelty == pytest.approx(1 - before / after, abs=1e-6)
    first, _, last = mixture.partial_fit(rows).novelty_
    assert first < 0.05
    assert last > 0.95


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
