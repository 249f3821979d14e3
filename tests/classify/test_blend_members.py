import numpy as np
import pytest
from scipy.linalg import sqrtm
from scipy.spatial.distance import cdist
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from sklearn.neighbors import NearestNeighbors

from rarefold._core.disclosure import Pools
from rarefold.classify.members import (
    PLANE_RIDGE,
    AdditiveScorer,
    EllipsoidScorer,
    KernelScorer,
    NeighbourScorer,
    Side,
)


def fitted(kind, X, codes):
    weights = len(codes) / np.bincount(codes)[codes] / (codes.max() + 1)
    return kind().fit(X, codes, weights, np.ones(X.shape[1]))


def thinly_parted(seed):
    """Ten columns that move together. The rare rows differ by a little in two of them."""
    rng = np.random.default_rng(seed)
    codes = (np.arange(275) < 25).astype(int)
    X = rng.normal(size=(275, 5)).repeat(2, axis=1) + 0.03 * rng.normal(size=(275, 10))
    X[:, :2] += np.outer(codes, [0.08, -0.08])
    return X, codes


def test_the_ellipsoids_equal_scipys_mahalanobis_distances():
    (X, codes), (new, _) = thinly_parted(0), thinly_parted(1)
    codes[:30] = 1  # three rows for each column, so that the whole covariance may be kept
    own, rest = X[codes == 1], X[codes == 0]

    def log_distance(rows, covariance):
        ridge = EllipsoidScorer.RIDGE * X.var(axis=0).mean() * np.eye(10)
        inverse = np.linalg.inv(covariance + ridge)
        return np.log(10 + cdist(new, [rows.mean(axis=0)], "mahalanobis", VI=inverse)[:, 0] ** 2)

    from_rest = log_distance(rest, np.cov(rest.T))
    found = fitted(EllipsoidScorer, X, codes).decision_function(new)
    assert found == pytest.approx(
        from_rest - log_distance(own, (np.cov(own.T) + np.cov(rest.T)) / 2)
    )
    assert found != pytest.approx(from_rest - log_distance(own, np.cov(own.T)), abs=0.01)


def test_the_ellipsoids_see_a_thin_direction_that_neighbours_miss():
    (X, codes), (new, truth) = thinly_parted(0), thinly_parted(1)
    ellipsoids, neighbours = (
        roc_auc_score(truth, fitted(kind, X, codes).decision_function(new))
        for kind in (EllipsoidScorer, NeighbourScorer)
    )
    assert ellipsoids > 0.9
    assert neighbours < 0.75


@pytest.mark.parametrize("count", [1, 10, 99])
def test_neighbours_and_planes_equal_scikit_learns(count):
    known, new = thinly_parted(0)[0][:40] + 1_000, thinly_parted(1)[0][:5] + 1_000
    distances, nearest = NearestNeighbors().fit(known).kneighbors(new, min(count, 40))

    def error(row, near, ridge):
        centre = near.mean(axis=0)
        fit = Ridge(ridge, fit_intercept=False).fit((near - centre).T, row - centre)
        return (
            np.square(centre + fit.coef_ @ (near - centre) - row).sum()
            + ridge * fit.coef_ @ fit.coef_
        )

    from_rows, from_plane = Side(known).log_distances(new, 3, on_plane=count)
    assert from_rows == pytest.approx(np.log(distances[:, :3].mean(axis=1) + 0.05))
    for ridge in (PLANE_RIDGE, 1):
        errors = np.array(
            [error(row, known[at], ridge) for row, at in zip(new, nearest, strict=True)]
        )
        assert np.allclose(from_plane, np.log(errors + 0.01)) == (
            ridge == PLANE_RIDGE or count == 1
        )


def test_the_additive_scorer_equals_scikit_learns_kernel_ridge_at_its_knots():
    X, codes = thinly_parted(0)
    weights = np.where(codes, 5.5, 0.55)
    member, scaled = fitted(AdditiveScorer, X, codes), X / (2 * X.std(axis=0))

    def kernel(rows):
        return 1 + np.mean([laplacian_kernel(rows[:, [c]], scaled[:, [c]]) for c in range(10)], 0)

    peer = KernelRidge(3, kernel="precomputed").fit(kernel(scaled), 2 * codes - 1, weights)
    knots = member.knots_.T
    assert member.decision_function(knots * member.unit_) == pytest.approx(
        peer.predict(kernel(knots)), abs=1e-4
    )


def test_the_kernel_scorer_equals_a_ridge_on_nystroems_features():
    (X, codes), (new, _) = thinly_parted(0), thinly_parted(1)
    gamma, weights = KernelScorer.RATE / X.var(axis=0).sum(), np.where(codes, 5.5, 0.55)
    centres = Pools(X, codes).centres(X)
    root = np.linalg.inv(sqrtm(rbf_kernel(centres, gamma=gamma) + 1))

    def features(rows):
        return (rbf_kernel(rows, centres, gamma=gamma) + 1) @ root

    def peer(weights):
        ridge = Ridge(KernelScorer.RIDGE, fit_intercept=False)
        return ridge.fit(features(X), 2 * codes - 1, weights).predict(features(new))

    found = fitted(KernelScorer, X, codes).decision_function(new)
    assert found == pytest.approx(peer(weights), abs=1e-4)
    assert found != pytest.approx(peer(None), abs=0.01)


@pytest.mark.parametrize("kind", [KernelScorer, AdditiveScorer, EllipsoidScorer, NeighbourScorer])
@pytest.mark.parametrize("spread", [0, 1], ids=["constant", "wide"])
@pytest.mark.parametrize(("counts", "shape"), [([9, 1], (3,)), ([8, 1, 1], (3, 3))])
def test_members_score_with_one_rare_row(kind, spread, counts, shape):
    X = spread * np.random.default_rng(0).normal(size=(10, 80))
    scores = fitted(kind, X, np.repeat(range(len(counts)), counts)).decision_function(X[:3])
    assert scores.shape == shape
    assert np.isfinite(scores).all()
