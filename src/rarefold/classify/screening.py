"""Univariate feature screening, which cuts a very wide table down before the blend is fitted."""

import numpy as np

from rarefold._core.numerics import Array

# A table is screened if it has more than this many columns, and also more than this many for each
# row. Most columns of such a table add only noise and time.
SCREENED_FROM = 2_000
COLUMNS_FOR_EACH_ROW = 2
# Screening misses a column that matters only together with another, so it keeps plenty.
FEWEST_KEPT = 1_000


def screened_columns(X: Array, codes: Array, always: list[int]) -> Array | None:
    """Return the sorted positions of the columns to keep, or None if the table needs no screening.

    Columns are ranked by the largest standardised difference between a class's mean and the
    overall mean. `codes` holds each row's class index. The columns in `always` are kept in any
    case. The number kept is `FEWEST_KEPT` or the number of rows, whichever is larger.
    """
    if X.shape[1] <= max(SCREENED_FROM, COLUMNS_FOR_EACH_ROW * len(X)):
        return None
    centred = X - X.mean(axis=0)
    one_hot = np.eye(codes.max() + 1)[codes]
    class_shifts = np.abs(one_hot.T @ centred) / np.sqrt(one_hot.sum(axis=0))[:, None]
    column_norms = np.sqrt(np.einsum("ij,ij->j", centred, centred))
    relevance = class_shifts.max(axis=0) / np.maximum(column_norms, 1e-12)
    relevance[always] = np.inf
    best_first = np.argsort(-relevance, kind="stable")
    return np.sort(best_first[: max(FEWEST_KEPT, len(X))])
