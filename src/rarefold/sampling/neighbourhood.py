"""What a rare row's neighbours say about it, and about the dimension of its class."""

import numpy as np
from sklearn.neighbors import NearestNeighbors

from rarefold._core.numerics import Array

SAFE, DANGER, NOISE = "safe", "danger", "noise"
NEIGHBOURS = 5


def nearest(reference: Array, queries: Array, k: int = 1) -> tuple[Array, Array]:
    """Distances to, and positions of, each query's k nearest reference rows."""
    search = NearestNeighbors(n_neighbors=min(k, len(reference)), algorithm="brute")
    return search.fit(reference).kneighbors(queries)


def difficulty(rows: Array, labels: Array, chosen: Array) -> Array:
    """Label the chosen rows by their five nearest neighbours.

    A row is noise when none of them shares its class, in danger when at most half do, and
    safe otherwise.
    """
    found = nearest(rows, rows[chosen], NEIGHBOURS + 1)[1]
    # With repeated rows, a row need not be the first of its own neighbours.
    order = np.argsort(found == chosen[:, None], axis=1, kind="stable")[:, :-1]
    same = (labels[np.take_along_axis(found, order, axis=1)] == labels[chosen, None]).mean(axis=1)
    return np.select([same == 0, same <= 0.5], [NOISE, DANGER], SAFE)


def intrinsic_dimension(rows: Array, k: int = 10) -> float | None:
    """Maximum-likelihood dimension from how neighbour distances grow; None below five rows."""
    distinct = np.unique(rows, axis=0)
    if len(distinct) < 5:
        return None
    distances = np.maximum(nearest(distinct, distinct, k + 1)[0][:, 1:], 1e-12)
    growth = np.log(distances[:, -1:] / distances[:, :-1]).mean()
    return float(min(1 / max(growth, 1e-12), rows.shape[1]))
