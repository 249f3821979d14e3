"""Nearest-neighbour measures of how hard a rare row is, and of its class's dimension."""

import numpy as np
from sklearn.neighbors import NearestNeighbors

from rarefold._core.numerics import Array

SAFE = "safe"
DANGER = "danger"
NOISE = "noise"
# The same number as SMOTE's default `k_neighbors`.
NEIGHBOURS = 5


def nearest(reference: Array, queries: Array, k: int = 1) -> tuple[Array, Array]:
    """Return the distances to, and the positions of, each query's k nearest reference rows."""
    search = NearestNeighbors(n_neighbors=min(k, len(reference)), algorithm="brute")
    return search.fit(reference).kneighbors(queries)


def difficulty(rows: Array, labels: Array, chosen: Array) -> Array:
    """Return "safe", "danger" or "noise" for each of the rows at the positions `chosen`.

    As in Borderline-SMOTE, a row is noise if none of its five nearest neighbours has its class, in
    danger if at most half do, and safe otherwise.
    """
    neighbours = nearest(rows, rows[chosen], NEIGHBOURS + 1)[1]
    # With repeated rows, a row need not be the first of its own neighbours.
    order = np.argsort(neighbours == chosen[:, None], axis=1, kind="stable")[:, :-1]
    same_class = (
        labels[np.take_along_axis(neighbours, order, axis=1)] == labels[chosen, None]
    ).mean(axis=1)
    return np.select([same_class == 0, same_class <= 0.5], [NOISE, DANGER], SAFE)


def intrinsic_dimension(rows: Array, k: int = 10) -> float | None:
    """Return the Levina-Bickel maximum-likelihood estimate of the rows' intrinsic dimension.

    It uses each row's `k` nearest neighbours. With fewer than five distinct rows it is None.
    """
    distinct = np.unique(rows, axis=0)
    if len(distinct) < 5:
        return None
    distances = np.maximum(nearest(distinct, distinct, k + 1)[0][:, 1:], 1e-12)
    growth = np.log(distances[:, -1:] / distances[:, :-1]).mean()
    return float(min(1 / max(growth, 1e-12), rows.shape[1]))
