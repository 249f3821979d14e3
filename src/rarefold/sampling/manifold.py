"""The paper's general framework, for any scikit-learn manifold learner."""

import warnings
from typing import Any

import numpy as np
from scipy.sparse import SparseEfficiencyWarning
from sklearn.base import clone
from sklearn.decomposition import KernelPCA

from rarefold.errors import RarefoldError, require_number
from rarefold.sampling.base import Learned, SyntheticOverSampler
from rarefold.sampling.neighbourhood import nearest
from rarefold.tables.columns import Array, at_most, draw_seed, spread

# Kernel and graph learners cost the square or the cube of their rows.
FIT_ROWS = 2_000
RETURN_NEIGHBOURS = 10


class ManifoldOverSampler(SyntheticOverSampler):
    """Embed each rare class, perturb its rows in the embedding, and map them back.

    The way back is the learner's `inverse_transform`. Where it has none, it is a quadratic
    regression from the embedding to the columns, fitted round each seed row.

    Parameters
    ----------
    manifold : estimator, optional
        Anything with `fit_transform`; kernel PCA by default. Its `n_components`,
        `n_neighbors` and `perplexity` are lowered where a class is too small for them.
    sampling_strategy : float, str, dict or callable, default="auto"
    beta : float, default=0.1
        The noise on an embedded coordinate has `beta` times its variance: over the class with
        `inverse_transform`, and among the seed's neighbours, times ten, without.
    skip_noise : bool, default=False
    random_state : int, Generator or RandomState, optional

    Examples
    --------
    >>> from sklearn.manifold import Isomap
    >>> X, y = np.random.default_rng(0).normal(size=(100, 3)), np.arange(100) < 20
    >>> ManifoldOverSampler(Isomap(), random_state=0).fit_resample(X, y)[0].shape
    (160, 3)
    """

    minimum_rows = 3

    def __init__(
        self,
        manifold: Any = None,
        *,
        sampling_strategy: Any = "auto",
        beta: float = 0.1,
        skip_noise: bool = False,
        random_state: Any = None,
    ) -> None:
        self.manifold = manifold
        self.sampling_strategy = sampling_strategy
        self.beta = beta
        self.skip_noise = skip_noise
        self.random_state = random_state

    def _check_parameters(self) -> None:
        require_number("beta", self.beta)
        if self.manifold is not None and not hasattr(self.manifold, "fit_transform"):
            raise RarefoldError(f"manifold must have fit_transform, and {self.manifold!r} has not.")

    def _learn(self, rare: Array, others: Array, count: int, rng: np.random.Generator) -> Learned:
        distinct = np.sort(np.unique(rare, axis=0, return_index=True)[1])
        if len(distinct) < self.minimum_rows:
            return Learned(rare.__getitem__)
        used = at_most(distinct, FIT_ROWS, rng)
        mean = rare[used].mean(axis=0)
        rows = (rare[used] - mean).astype(np.float64)
        learner = self._learner(*rows.shape, draw_seed(rng))
        with warnings.catch_warnings():
            # A small class often falls into islands, which Isomap joins by itself.
            warnings.filterwarnings("ignore", "The number of connected components")
            warnings.simplefilter("ignore", SparseEfficiencyWarning)
            embedded = np.asarray(learner.fit_transform(rows))
        slot = np.zeros(len(rare), dtype=np.intp)
        slot[used] = np.arange(len(used))
        seeds = np.sort(np.resize(rng.permutation(used), count))

        if hasattr(learner, "inverse_transform") and getattr(
            learner, "fit_inverse_transform", True
        ):
            deviation = np.sqrt(self.beta * embedded.var(axis=0, ddof=1))

            def draw(chosen: Array) -> Array:
                noise = rng.standard_normal((len(chosen), embedded.shape[1])) * deviation
                return learner.inverse_transform(embedded[slot[chosen]] + noise) + mean

            return Learned(draw, seeds)
        way_back = _LocalCharts(rows, embedded)
        reach = np.sqrt(RETURN_NEIGHBOURS * self.beta)
        return Learned(lambda chosen: way_back.draw(slot[chosen], reach, rng) + mean, seeds)

    def _learner(self, n_rows: int, n_columns: int, seed: int) -> Any:
        learner = KernelPCA(8, kernel="rbf") if self.manifold is None else clone(self.manifold)
        settings = learner.get_params()
        limits = {
            "n_components": min(n_columns, n_rows - 2),
            "n_neighbors": n_rows - 1,
            "perplexity": n_rows - 1,
        }
        changes: dict[str, Any] = {
            name: limit
            for name, limit in limits.items()
            if isinstance(settings.get(name), int | float) and settings[name] > limit
        }
        if settings.get("random_state", 0) is None:
            changes["random_state"] = seed
        if settings.get("eigen_solver") == "auto":
            # ARPACK starts from NumPy's global generator, and fails on near-singular graphs.
            changes["eigen_solver"] = "dense"
        return learner.set_params(**changes)


class _LocalCharts:
    """Maps embedded points back by regression on the neighbours of a seed row."""

    def __init__(self, rows: Array, embedded: Array) -> None:
        self.rows, self.embedded = rows, embedded / spread(embedded)
        # Neighbours in the columns, since an embedding can fold distant rows together.
        self.neighbours = nearest(rows, rows, RETURN_NEIGHBOURS)[1]

    def draw(self, seeds: Array, reach: float, rng: np.random.Generator) -> Array:
        made = np.empty((len(seeds), self.rows.shape[1]))
        for seed in np.unique(seeds):
            near, chosen = self.neighbours[seed], seeds == seed
            offsets = self.embedded[near] - self.embedded[seed]
            offsets /= spread(offsets)
            steps = reach * rng.standard_normal((int(chosen.sum()), len(near)))
            moved = steps @ (offsets - offsets.mean(axis=0)) / np.sqrt(len(near))
            # A quadratic is only trusted within the neighbours it was fitted on.
            moved = np.clip(moved, offsets.min(axis=0), offsets.max(axis=0))
            terms = _quadratic(offsets)
            penalty = np.repeat([0.01, 0.1 * offsets.shape[1] ** 2], offsets.shape[1])
            slopes = np.linalg.solve(
                terms.T @ terms + np.diag(penalty), terms.T @ (self.rows[near] - self.rows[seed])
            )
            made[chosen] = self.rows[seed] + _quadratic(moved) @ slopes
        return made


def _quadratic(offsets: Array) -> Array:
    return np.hstack([offsets, offsets**2])
