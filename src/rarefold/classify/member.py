"""The base class of the blend's members."""

from collections.abc import Callable
from typing import Self

import numpy as np
from joblib import Parallel, delayed
from sklearn.base import BaseEstimator

from rarefold._core.numerics import Array, thread_pools
from rarefold.classify.sorted_columns import SortedColumns

# Rows are scored in chunks, so that their distances to the training rows stay in the cache.
CHUNK_ROWS = 200
# Threads share a large batch in chunks of this many rows. The size does not follow the number of
# cores, so neither does the rounding of the scores.
THREAD_CHUNK_ROWS = 5_000


class Member(BaseEstimator):
    """One scorer of the blend. A subclass writes `fit` and `score`, and gets a line in `MEMBERS`.

    A fitted member must hold only arrays, numbers, text, lists and dicts, and the classes in
    `STORED_CLASSES`, where it gets a line too.
    """

    def fit(
        self, X: Array, y: Array, weights: Array | None = None, importance: Array | None = None
    ) -> Self:
        """Fit this member to the given rows, which the blend has drawn from its training rows.

        Parameters
        ----------
        X : ndarray of shape (n_rows, n_columns)
            Scaled numbers, with no missing values.
        y : ndarray of shape (n_rows,)
            Class indices from 0, or floats for a member that learns from a numeric target.
        weights : ndarray of shape (n_rows,), optional
            The rows' weights, which are equal by default.
        importance : ndarray of shape (n_columns,), optional
            The feature importances of the blend's first member, `ExtraTreesScorer` (extremely
            randomised trees). They are equal by default, and a member may ignore them.
        """
        raise NotImplementedError

    def score(self, columns: SortedColumns) -> Array:
        """Return a score for the second of two classes, or a column of scores for each of several.

        `columns.X` holds the rows. The members share `columns`, so that it is sorted only once.
        """
        raise NotImplementedError

    def decision_function(self, X: Array) -> Array:
        """Return `score` for a plain matrix."""
        return threaded_scores(self.score, X)


def in_chunks(X: Array, chunk_rows: int = CHUNK_ROWS) -> list[Array]:
    """Split the rows of `X` into chunks of at most `chunk_rows`."""
    return [X[start : start + chunk_rows] for start in range(0, len(X), chunk_rows)]


def threaded_scores(score: Callable[[SortedColumns], Array], X: Array) -> Array:
    """Return `score` of all the rows, on as many threads as joblib's configuration allows."""
    if len(X) <= THREAD_CHUNK_ROWS:
        return score(SortedColumns(X))
    chunks = map(SortedColumns, in_chunks(X, THREAD_CHUNK_ROWS))
    with thread_pools().limit(limits=1, user_api="blas"):  # its threads would compete with these
        return np.concatenate(Parallel(require="sharedmem")(map(delayed(score), chunks)))


def ones_if_none(values: Array | None, count: int) -> Array:
    """Return the weights or importances, which are all 1 if none were given."""
    return np.ones(count) if values is None else values


def none_if_equal(weights: Array | None) -> Array | None:
    """Return the weights, or None if they are all equal, since scikit-learn then fits faster."""
    return weights if weights is not None and np.ptp(weights) else None
