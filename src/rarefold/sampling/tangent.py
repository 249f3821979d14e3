"""Oversampling along directions borrowed from the plentiful class."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit

from rarefold._core.errors import require_number
from rarefold._core.numerics import Array, at_most
from rarefold.sampling.base import ClassManifold, SyntheticOverSampler
from rarefold.sampling.neighbourhood import nearest

RARE_NEIGHBOURS = 10
REFERENCE_ROWS = 2_000
# The share of a column's noise variance that comes from the other classes.
BORROWED_SPREAD = 0.15
# Student's t: most rows stay close to their seed, and a few reach far.
TAIL_DEGREES = 3


class TangentOverSampler(SyntheticOverSampler):
    """Move rare rows in the directions in which the plentiful rows near them vary.

    A few rare rows show few of the ways their class varies. Each seed is drawn towards its rare
    neighbours and moved by a random mix of its plentiful neighbours' deviations. Where the
    classes seem not to differ in a column, the cell comes from a plentiful row instead, so that
    a classifier cannot learn that column's accidents.

    Parameters
    ----------
    sampling_strategy : float, str, dict or callable, default="auto"
        As in imbalanced-learn. A ratio also works with more than two classes.
    shrink : float, default=0.6
        How much of its distance from its rare neighbours' mean a seed keeps, on average.
    borrowed : float, default=0.1
        The variance of the borrowed step, relative to each column's.
    isotropic : float, default=0.05
        The variance of independent noise, relative to each column's.
    n_neighbors : int, default=20
        The plentiful rows that lend their directions to a seed.
    doubt : float, default=2.0
        The prior odds that a column is irrelevant. 0 never replaces a cell.
    skip_noise : bool, default=False
        Leave out rare rows whose five nearest neighbours are all of other classes.
    random_state : int, Generator or RandomState, optional
        Makes the result repeatable.

    Attributes
    ----------
    is_synthetic_ : ndarray of bool
        For each returned row, whether it was made up.
    seed_indices_ : ndarray of int
        For each returned row, the position in the input of that row, or of its seed.

    See Also
    --------
    GMMOverSampler : Draws from the rare class's own clusters.

    References
    ----------
    .. [1] Rarefold's manual, "Methods": the formula, which is our own.

    Examples
    --------
    >>> X, y = np.random.default_rng(0).normal(size=(100, 3)), np.arange(100) < 10
    >>> TangentOverSampler(random_state=0).fit_resample(X, y)[0].shape
    (180, 3)
    """

    def __init__(
        self,
        *,
        sampling_strategy: Any = "auto",
        shrink: float = 0.6,
        borrowed: float = 0.1,
        isotropic: float = 0.05,
        n_neighbors: int = 20,
        doubt: float = 2.0,
        skip_noise: bool = False,
        random_state: Any = None,
    ) -> None:
        self.sampling_strategy = sampling_strategy
        self.shrink = shrink
        self.borrowed = borrowed
        self.isotropic = isotropic
        self.n_neighbors = n_neighbors
        self.doubt = doubt
        self.skip_noise = skip_noise
        self.random_state = random_state

    def check_parameters(self) -> None:
        require_number("shrink", self.shrink, 0, 1)
        require_number("n_neighbors", self.n_neighbors, 1, whole=True)
        for name in ("borrowed", "isotropic", "doubt"):
            require_number(name, getattr(self, name))

    def _learn(
        self, rare: Array, others: Array, count: int, rng: np.random.Generator
    ) -> ClassManifold:
        dtype = rare.dtype
        reference = rare[at_most(np.arange(len(rare)), REFERENCE_ROWS, rng)]
        centres = _means(reference, nearest(reference, rare, RARE_NEIGHBOURS)[1])
        offsets, leeway = rare - centres, min(self.shrink, 1 - self.shrink)
        lenders = nearest(others, rare, self.n_neighbors)[1]
        variance = (1 - BORROWED_SPREAD) * rare.var(axis=0, ddof=1) + BORROWED_SPREAD * others.var(
            axis=0
        )
        local = (_means(others**2, lenders) - _means(others, lenders) ** 2).mean(axis=0)
        stretch = np.sqrt(self.borrowed * variance / np.maximum(local, 1e-4) / lenders.shape[1])
        directions = (others * stretch).astype(dtype)
        # Uniform noise of the same variance is several times cheaper to draw than normal.
        width = np.sqrt(12 * self.isotropic * variance).astype(dtype)
        irrelevance = _irrelevance(rare, others, self.doubt)
        doubtful = np.flatnonzero(irrelevance > 1e-3)
        low = np.minimum(rare.min(axis=0), others.min(axis=0))
        high = np.maximum(rare.max(axis=0), others.max(axis=0))

        def draw(seeds: Array) -> Array:
            size = len(seeds)
            # Weights that sum to zero mix deviations from the neighbours' mean.
            weights = rng.standard_normal((size, lenders.shape[1]), dtype=dtype)
            weights -= weights.mean(axis=1, keepdims=True)
            rows = _mix(weights, lenders[seeds], directions)
            rows += (rng.random(rows.shape, dtype=dtype) - dtype.type(0.5)) * width
            rows *= np.sqrt(TAIL_DEGREES / rng.chisquare(TAIL_DEGREES, (size, 1))).astype(dtype)
            # Some rows keep all of the distance, so that the class's edge is not lost.
            kept = self.shrink + rng.uniform(-leeway, leeway, (size, 1))
            rows += centres[seeds] + kept.astype(dtype) * offsets[seeds]
            replaced = rng.random((size, len(doubtful)), dtype=np.float32) < irrelevance[doubtful]
            donors = others[rng.integers(len(others), size=size)][:, doubtful]
            rows[:, doubtful] = np.where(replaced, donors, rows[:, doubtful])
            return np.clip(rows, low, high, out=rows)

        return ClassManifold(draw)


def _mix(weights: Array, positions: Array, rows: Array) -> Array:
    """For each line of `positions`, the weighted sum of those rows."""
    starts = np.arange(0, positions.size + 1, positions.shape[1])
    shape = len(positions), len(rows)
    return sparse.csr_array((weights.ravel(), positions.ravel(), starts), shape) @ rows


def _means(rows: Array, positions: Array) -> Array:
    return _mix(np.full(positions.shape, 1 / positions.shape[1], rows.dtype), positions, rows)


def _irrelevance(rare: Array, others: Array, odds: float) -> Array:
    """For each column, the probability that the classes do not differ in mean or spread."""
    spread, usual = rare.std(axis=0, ddof=1), others.std(axis=0)
    error = spread**2 / len(rare) + usual**2 / len(others) + 1e-12
    in_mean = (rare.mean(axis=0) - others.mean(axis=0)) ** 2 / error
    # Halved, since heavy tails make a few rows' spread less certain than normal theory says.
    in_spread = len(rare) * np.log((spread + 1e-6) / (usual + 1e-6)) ** 2
    return expit(np.log(max(odds, 1e-300)) - (in_mean + in_spread) / 2).astype(np.float32)
