"""Finding noisy replicates that have no identifier, wherever they lie in the file.

No cell of theirs need be equal. They show as many small clumps of one class, each with empty space
round it, beyond which the class says little. A rare class that only lies in a few regions has no
such space, or has more of its own rows beyond it.
"""

import numpy as np
import pandas as pd
from scipy.special import digamma
from sklearn.metrics import euclidean_distances
from sklearn.neighbors import NearestNeighbors

from rarefold._core.numerics import Array, evenly

# So many rare rows are checked, each against this many neighbours.
CHECKED_ROWS = 150
NEIGHBOURS = 500
# The reach is the distance up to which at least this fraction of the neighbours share the class.
MIN_AGREEMENT = 0.55
# This fraction of the checked rows, and this many, must have a neighbour in reach.
MIN_FRACTION = 0.25
MIN_ROWS = 20
# A clump with more than this fraction of the rare rows is a kind of them, and not one case.
LARGEST_CASE = 0.1
# On leaving a clump, distances must grow this many times as fast as they do further out. Each limit
# comes with how often the class may be shared beyond the clump, as a part of how often inside.
GROWTHS = {1.6: 0.55, 1.25: 0.45}
# Rows join from a little further, since one that is left out leaks, and one too many does not.
SLACK = 1.15


def reach_of_replicates(points: Array, codes: Array, units: Array, is_rare: Array) -> float | None:
    """Return the distance within which rows are replicates, or None if the rare rows have none.

    The `points` are distinct. Rows of one of the `units` are already together, and do not count.
    """
    checked = np.flatnonzero(is_rare)[evenly(is_rare.sum(), CHECKED_ROWS)]
    n_near = min(NEIGHBOURS, len(points) // 2)
    distances = euclidean_distances(points[checked], points)
    distances[units[checked, None] == units] = np.inf
    nearest = np.argpartition(distances, n_near, axis=1)[:, :n_near]
    distances = np.take_along_axis(distances, nearest, 1)
    agrees = np.take_along_axis(codes[nearest] == codes[checked, None], distances.argsort(), 1)
    distances.sort()
    order = distances.argsort(axis=None)
    reach = distances.flat[order[(agrees.flat[order] - MIN_AGREEMENT).cumsum().argmax()]]
    n_inside = (distances <= reach).sum(axis=1)
    rows = np.flatnonzero((n_inside > 0) & (8 * (n_inside + 1) <= n_near))
    if len(rows) < max(MIN_ROWS, MIN_FRACTION * len(checked)):
        return None
    sizes = n_inside[rows, None] + 1
    ranks = np.arange(1, n_near + 1)
    inside = agrees[rows][ranks < sizes].mean()
    beyond = agrees[rows][(ranks >= 2 * sizes) & (ranks < 4 * sizes)].mean()
    # Among evenly spread rows, the log of the kth distance is linear in digamma(k).
    steps = np.hstack([sizes // 2, 2 * sizes, 8 * sizes])
    logs = np.log(np.take_along_axis(distances[rows], steps - 1, 1).clip(1e-9, 1e9))
    near, far = np.diff(logs).mean(axis=0) / np.diff(digamma(steps)).mean(axis=0)
    is_case = np.median(sizes) <= max(3, LARGEST_CASE * is_rare.sum())
    is_apart = any(near >= by * far and beyond <= most * inside for by, most in GROWTHS.items())
    return SLACK * float(reach) if is_case and is_apart else None


def clumps(points: Array, reach: float) -> Array:
    """Return a number for each point's clump, by average linkage of squares up to `reach`.

    Each round joins the clumps that are each other's nearest, which needs no table of distances.
    """
    numbers = np.arange(len(points))
    while True:
        by_clump = pd.DataFrame(points).groupby(numbers)
        centres, scatter = by_clump.mean(), by_clump.var(ddof=0).sum(axis=1).to_numpy()
        if len(centres) < 2:
            return numbers
        gaps, nearest = (part[:, 0] for part in NearestNeighbors().fit(centres).kneighbors(None, 1))
        own = np.arange(len(centres))
        joins = (nearest[nearest] == own) & (gaps**2 + scatter + scatter[nearest] <= reach**2)
        if not joins.any():
            return numbers
        numbers = np.where(joins, np.minimum(own, nearest), own)[by_clump.ngroup()]
