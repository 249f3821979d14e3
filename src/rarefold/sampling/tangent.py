"""Oversampling along local directions of variation borrowed from the majority class."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit

from rarefold._core.errors import require_number
from rarefold._core.numerics import Array, at_most
from rarefold.sampling.base import ClassManifold, SyntheticOverSampler, nearest

# A seed is pulled towards the mean of this many rare rows. More would blur separate clusters.
RARE_NEIGHBOURS = 10
# Those neighbours are sought in a subsample, since the search takes quadratic time.
REFERENCE_ROWS = 2_000
# The weight of the other classes' variance in a column's noise. It keeps the noise from vanishing
# where a few rare rows happen to agree.
OTHERS_VARIANCE_WEIGHT = 0.15
# Degrees of freedom of Student's t: most rows stay close to their seed, and a few reach far.
TAIL_DEGREES = 3
# Columns less likely than this to be irrelevant are never replaced, which saves their draws.
MIN_IRRELEVANCE = 1e-3


class TangentOverSampler(SyntheticOverSampler):
    """Make new rare rows by moving real ones in the directions in which nearby majority rows vary.

    A few rare rows show few of the ways in which their class varies. Each real row that is used (a
    seed) is pulled towards its rare neighbours, and moved by a random combination of its majority
    neighbours' deviations. In a column where the classes seem not to differ, the value is copied
    from a majority row instead, so that a classifier cannot learn a chance difference.

    Parameters
    ----------
    sampling_strategy : float, str, dict or callable, default="auto"
        As in imbalanced-learn. A ratio also works with more than two classes.
    shrink : float, default=0.6
        The fraction of its distance from its rare neighbours' mean that a seed keeps, on average.
    borrowed : float, default=0.1
        The variance of the step along majority directions, relative to each column's variance.
    isotropic : float, default=0.05
        The variance of independent noise, relative to each column's variance.
    n_neighbors : int, default=20
        The number of nearest majority rows whose deviations give a seed its directions.
    doubt : float, default=2.0
        The prior odds that a column is irrelevant. 0 never replaces a cell.
    skip_noise : bool, default=False
        Leave out rare rows whose five nearest neighbours are all of other classes.
    random_state : int, Generator or RandomState, optional
        Makes the result repeatable.

    Attributes
    ----------
    is_synthetic_ : ndarray of bool
        For each returned row, whether it is synthetic.
    seed_indices_ : ndarray of int
        For each returned row, its position in the input, or that of the row it was made from.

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
        centres = _neighbour_means(reference, nearest(reference, rare, RARE_NEIGHBOURS)[1])
        offsets = rare - centres
        leeway = min(self.shrink, 1 - self.shrink)
        majority_neighbours = nearest(others, rare, self.n_neighbors)[1]
        variance = (1 - OTHERS_VARIANCE_WEIGHT) * rare.var(axis=0, ddof=1)
        variance = variance + OTHERS_VARIANCE_WEIGHT * others.var(axis=0)
        local_variance = (
            _neighbour_means(others**2, majority_neighbours)
            - _neighbour_means(others, majority_neighbours) ** 2
        ).mean(axis=0)
        step_scale = np.sqrt(
            self.borrowed
            * variance
            / np.maximum(local_variance, 1e-4)
            / majority_neighbours.shape[1]
        )
        directions = (others * step_scale).astype(dtype)
        # Uniform noise of the same variance is several times cheaper to draw than normal.
        noise_width = np.sqrt(12 * self.isotropic * variance).astype(dtype)
        irrelevance = _irrelevance(rare, others, self.doubt)
        doubtful = np.flatnonzero(irrelevance > MIN_IRRELEVANCE)
        low = np.minimum(rare.min(axis=0), others.min(axis=0))
        high = np.maximum(rare.max(axis=0), others.max(axis=0))

        def draw(seeds: Array) -> Array:
            size = len(seeds)
            # As the weights sum to zero, this combines the neighbours' deviations from their mean.
            weights = rng.standard_normal((size, majority_neighbours.shape[1]), dtype=dtype)
            weights -= weights.mean(axis=1, keepdims=True)
            rows = _weighted_sums(weights, majority_neighbours[seeds], directions)
            rows += (rng.random(rows.shape, dtype=dtype) - dtype.type(0.5)) * noise_width
            rows *= np.sqrt(TAIL_DEGREES / rng.chisquare(TAIL_DEGREES, (size, 1))).astype(dtype)
            # Some rows keep all of the distance, so that the class's edge is not lost.
            shrinkage = self.shrink + rng.uniform(-leeway, leeway, (size, 1))
            rows += centres[seeds] + shrinkage.astype(dtype) * offsets[seeds]
            replaced = rng.random((size, len(doubtful)), dtype=np.float32) < irrelevance[doubtful]
            donors = others[rng.integers(len(others), size=size)][:, doubtful]
            rows[:, doubtful] = np.where(replaced, donors, rows[:, doubtful])
            return np.clip(rows, low, high, out=rows)

        return ClassManifold(draw)


def _weighted_sums(weights: Array, positions: Array, rows: Array) -> Array:
    """Return ``weights[i] @ rows[positions[i]]`` for each i, by one sparse product."""
    starts = np.arange(0, positions.size + 1, positions.shape[1])
    shape = len(positions), len(rows)
    return sparse.csr_array((weights.ravel(), positions.ravel(), starts), shape) @ rows


def _neighbour_means(rows: Array, positions: Array) -> Array:
    """Return ``rows[positions[i]].mean(axis=0)`` for each i."""
    return _weighted_sums(
        np.full(positions.shape, 1 / positions.shape[1], rows.dtype), positions, rows
    )


def _irrelevance(rare: Array, others: Array, prior_odds: float) -> Array:
    """Return, for each column, the probability that the classes do not differ in mean or spread.

    The prior odds of that are updated by the squared z-scores of the two differences.
    """
    rare_std = rare.std(axis=0, ddof=1)
    others_std = others.std(axis=0)
    squared_error = rare_std**2 / len(rare) + others_std**2 / len(others) + 1e-12
    mean_statistic = (rare.mean(axis=0) - others.mean(axis=0)) ** 2 / squared_error
    # Halved, since heavy tails make a few rows' spread less certain than normal theory says.
    spread_statistic = len(rare) * np.log((rare_std + 1e-6) / (others_std + 1e-6)) ** 2
    return expit(np.log(max(prior_odds, 1e-300)) - (mean_statistic + spread_statistic) / 2).astype(
        np.float32
    )
