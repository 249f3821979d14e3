"""Our short cuts through fitted members give what the plain way gives."""

import numpy as np
import pytest
from joblib import parallel_config
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor, RandomForestRegressor
from sklearn.metrics import roc_auc_score

from rarefold.classify.blend import BlendClassifier
from rarefold.classify.linear import SplineScorer
from rarefold.classify.member import THREAD_CHUNK_ROWS
from rarefold.classify.tree_arrays import Forest

pytestmark = pytest.mark.filterwarnings("error")
# Few rows and many take different paths.
each_size = pytest.mark.parametrize("size", [1, 20, 5_000])
each_task = pytest.mark.parametrize("classes", [2, 3])


def rows(size, seed, classes=2):
    """A skewed column, a flag, a count, a constant and two plain ones. Later seeds range wider."""
    rng = np.random.default_rng(seed)
    plain = rng.normal(0, 1 + 2 * seed, (size, 3))
    others = [rng.integers(2, size=size), rng.poisson(1 + seed, size), np.ones(size)]
    X = np.column_stack([np.exp(plain[:, 0]), *others, plain[:, 1:].round(1)])
    risk = plain.sum(axis=1) + X[:, 1] + rng.normal(size=size)
    return X, np.digitize(risk, [2, 3][: classes - 1])


@each_size
@each_task
def test_a_forest(size, classes):
    forest, new = ExtraTreesClassifier(10, min_samples_leaf=2), rows(size, 1)[0]
    for _ in range(2):  # what is derived from one fit must not outlive it
        forest.fit(*rows(300, 0, classes))
        np.testing.assert_allclose(Forest(forest).mean(new), forest.predict_proba(new))


@pytest.mark.parametrize("kind", [ExtraTreesRegressor, RandomForestRegressor])
def test_a_copied_forest_has_the_predictions_and_importances_of_the_original(kind):
    X, y = rows(300, 0)
    forest = kind(10, random_state=0).fit(X, y)
    # Training rows lie on or next to the thresholds, where rounding them would show.
    new = np.vstack([X, rows(300, 1)[0]])
    np.testing.assert_allclose(Forest(forest).predict(new), forest.predict(new))
    np.testing.assert_allclose(Forest(forest).feature_importances_, forest.feature_importances_)


@each_size
@each_task
@pytest.mark.parametrize("sparse", [False, True])
def test_splines(size, classes, sparse):
    splines, new = SplineScorer(sparse).fit(*rows(300, 0, classes), None), rows(size, 1)[0]
    plain = splines._expanded(new) @ splines.slopes_ + splines.intercept_
    np.testing.assert_allclose(splines.decision_function(new).reshape(size, -1), plain, atol=1e-9)


def test_a_very_wide_table_keeps_its_telling_columns():
    def genes(seed):
        X, y = np.random.default_rng(seed).normal(size=(100, 3_000)), np.arange(100) < 20
        X[:, ::300] += 1.5 * y[:, None]
        return X, y

    blend, (new, truth) = BlendClassifier(50, random_state=0).fit(*genes(0)), genes(1)
    assert (len(blend.kept_), set(range(0, 3_000, 300)) <= set(blend.kept_)) == (1_000, True)
    assert roc_auc_score(truth, blend.decision_function(new)) > 0.9


@each_task
def test_threads_give_a_large_batch_the_scores_of_small_ones(classes):
    blend = BlendClassifier(20, 10, random_state=0).fit(*rows(600, 0, classes))
    X, _ = rows(2 * THREAD_CHUNK_ROWS + 1, 1)
    in_small_batches = np.concatenate([blend.member_scores(part) for part in np.array_split(X, 7)])
    on_one_thread = blend.member_scores(X)
    with parallel_config("threading", n_jobs=3):
        np.testing.assert_array_equal(blend.member_scores(X), on_one_thread)
    np.testing.assert_allclose(on_one_thread, in_small_batches, atol=1e-9)
