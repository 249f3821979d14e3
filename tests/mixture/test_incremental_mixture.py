"""The incremental Gaussian mixture, against a fit on all rows at once."""

import pickle

import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.mixture import GaussianMixture

from batches import in_batches
from helpers import blobs
from rarefold import (
    IncrementalGaussianMixture,
)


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
