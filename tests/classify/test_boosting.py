"""`Boosting` answers as scikit-learn's booster does when that is given the same bins."""

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from helpers import blobs
from rarefold import (
    RarefoldError,
)
from rarefold.classify.boosting import Boosting
from rarefold.classify.tree_arrays import checked_copy


def table(n_rows, seed, n_classes=2):
    """Return a category, a skewed column and a wide one, with labels that depend on them all."""
    rng = np.random.default_rng(seed)
    X = np.column_stack(
        [rng.normal(0, 500, n_rows), rng.lognormal(size=n_rows), rng.integers(6, size=n_rows)]
    )
    risk = X[:, 0] / 500 + np.log(X[:, 1]) + 2 * (X[:, 2] % 2) + rng.normal(size=n_rows)
    return X, np.digitize(risk, [2, 3][: n_classes - 1])


def bins_of(boosting, X):
    return np.column_stack([*map(np.searchsorted, boosting.edges_, X.T)])


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "settings",
    [{"max_leaf_nodes": 16}, {"max_leaf_nodes": 31}, {"categorical_features": [2]}],
    ids=["leaf masks", "walker", "categories"],
)
def test_every_method_equals_scikit_learns_on_the_bins(settings, n_classes):
    X, y = table(600, 0, n_classes)
    boosting = Boosting(max_iter=5, min_samples_leaf=3, **settings).fit(X, y)
    peer = HistGradientBoostingClassifier(**boosting.get_params()).fit(bins_of(boosting, X), y)
    # Few rows and many take different paths.
    for n_rows in (1, 20, 5_000):
        new = table(n_rows, 1)[0]
        for method in ("decision_function", "predict_proba", "predict"):
            expected = getattr(peer, method)(bins_of(boosting, new))
            np.testing.assert_allclose(getattr(boosting, method)(new), expected)
    assert not np.allclose(boosting.decision_function(new), peer.decision_function(new))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("unseen", [-1, 2.4, 3, 70], ids=["below", "near", "between", "above"])
def test_an_unseen_category_scores_as_a_missing_one(unseen, n_classes):
    X, y = table(900, 0, n_classes)
    X, y = X[X[:, 2] != 3].round(), y[X[:, 2] != 3]
    X[:, 0] = (X[:, 0] / 100).round()
    settings = {"max_iter": 20, "categorical_features": [2]}
    peer = HistGradientBoostingClassifier(**settings).fit(X, y)
    new, missing = X[:100].copy(), X[:100].copy()
    new[::2, 2], missing[::2, 2] = unseen, np.nan
    found = Boosting(**settings).fit(X, y).decision_function(new)
    np.testing.assert_allclose(found, peer.decision_function(missing))


def test_trees_that_a_later_scikit_learn_reads_differently_are_refused(monkeypatch):
    X, y = table(100, 0)
    booster = HistGradientBoostingRegressor(max_iter=2).fit(X, y)
    np.testing.assert_allclose(checked_copy(booster, X).predict(X), booster.predict(X))
    monkeypatch.setattr(booster, "predict", lambda rows: np.zeros(len(rows)))
    with pytest.raises(RarefoldError, match="cannot read the boosted trees"):
        checked_copy(booster, X)


def test_boosting_equals_scikit_learns_where_columns_have_few_values():
    X, y = blobs(80, 300)
    X, settings = X.round(), {"max_iter": 20, "class_weight": "balanced"}
    ours = Boosting(**settings).fit(X, y)
    theirs = HistGradientBoostingClassifier(**settings).fit(X, y)
    np.testing.assert_allclose(ours.decision_function(X + 0.2), theirs.decision_function(X + 0.2))
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))
