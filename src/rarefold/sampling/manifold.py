"""The paper's general framework, for any scikit-learn manifold learner."""

import warnings
from typing import Any

import numpy as np
from scipy.sparse import SparseEfficiencyWarning
from scipy.special import ndtr, ndtri
from sklearn.base import clone
from sklearn.decomposition import KernelPCA

from rarefold._core.errors import RarefoldError, require_number
from rarefold._core.numerics import Array, at_most, draw_seed, evenly
from rarefold.mixture.subspace import components_for, principal_axes
from rarefold.sampling.base import ClassManifold, SyntheticOverSampler
from rarefold.sampling.neighbourhood import nearest

# Kernel and graph learners cost the square or the cube of their rows.
FIT_ROWS = 2_000
FEWEST_NEIGHBOURS = 5


class ManifoldOverSampler(SyntheticOverSampler):
    """Embed each rare class, perturb its rows in the embedding, and map them back.

    The way back is the learner's `inverse_transform`. Where it has none, it is a quadratic
    regression from the embedding to the columns, fitted round each seed row. The same
    regression corrects an inverse that is itself only fitted, as kernel PCA's is.

    Parameters
    ----------
    manifold : estimator, optional
        Anything with `fit_transform`; kernel PCA by default. Its `n_components`,
        `n_neighbors` and `perplexity` are lowered where a class is too small for them.
    sampling_strategy : float, str, dict or callable, default="auto"
        As in imbalanced-learn. A ratio also works with more than two classes.
    beta : float, default=0.1
        The noise's variance is 10 × `beta` times that of the seed's neighbours in the embedding.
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
    PCAOverSampler : The same with a linear embedding, and faster.

    References
    ----------
    .. [1] C. Bellinger, C. Drummond and N. Japkowicz, "Beyond the Boundaries of SMOTE: A
       Framework for Manifold-Based Synthetically Oversampling", ECML PKDD 2016.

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

    def check_parameters(self) -> None:
        require_number("beta", self.beta)
        if self.manifold is not None and not hasattr(self.manifold, "fit_transform"):
            raise RarefoldError(f"manifold must have fit_transform, and {self.manifold!r} has not.")

    def _learn(
        self, rare: Array, others: Array, count: int, rng: np.random.Generator
    ) -> ClassManifold:
        distinct = np.sort(np.unique(rare, axis=0, return_index=True)[1])
        if len(distinct) < self.minimum_rows:
            return ClassManifold(rare.__getitem__)
        used = at_most(distinct, FIT_ROWS, rng)
        mean = rare[used].mean(axis=0)
        rows = (rare[used] - mean).astype(np.float64)
        learner = self._learner(len(rows), rows.shape[1], draw_seed(rng))
        with warnings.catch_warnings():
            # A small class often falls into islands, which Isomap joins by itself.
            warnings.filterwarnings("ignore", "The number of connected components")
            warnings.simplefilter("ignore", SparseEfficiencyWarning)
            embedded = np.asarray(learner.fit_transform(rows))
        slot = np.zeros(len(rare), dtype=np.intp)
        slot[used] = np.arange(len(used))
        seeds = np.sort(np.resize(rng.permutation(used), count))

        charts = _Charts(rows, embedded, learner)
        reach = np.sqrt(10 * self.beta)
        return ClassManifold(lambda chosen: charts.draw(slot[chosen], reach, rng) + mean, seeds)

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


class _Charts:
    """Round each row, the directions in which its neighbours spread in the embedding."""

    def __init__(self, rows: Array, embedded: Array, learner: Any) -> None:
        self.rows, self.embedded, self.learner = rows, embedded, learner
        # Neighbours in the columns, since an embedding can fold distant rows together.
        closest = nearest(rows, rows, FEWEST_NEIGHBOURS)[1][evenly(len(rows), 50)]
        dimension = int(np.median([len(self._directions(near, 0.85)) for near in closest]))
        # As few as a quadratic of that dimension needs, since more would span the bends.
        self.neighbours = nearest(rows, rows, max(FEWEST_NEIGHBOURS, 3 * dimension + 2))[1]
        self.share = 0.85 if dimension <= 1 else 0.95

    def _directions(self, near: Array, share: float) -> Array:
        variances, axes = principal_axes(self.embedded[near] - self.embedded[near].mean(axis=0))
        return axes[: components_for(variances, share)]

    def draw(self, seeds: Array, reach: float, rng: np.random.Generator) -> Array:
        made = self.rows[seeds]
        for seed in np.unique(seeds):
            near, chosen = self.neighbours[seed], seeds == seed
            if not len(directions := self._directions(near, self.share)):
                continue
            offsets = (self.embedded[near] - self.embedded[seed]) @ directions.T
            unit = offsets.std(axis=0)
            # A chart is only trusted within the neighbours that it was made from.
            low, high = ndtr(
                np.array([offsets.min(axis=0), offsets.max(axis=0)]) / unit / (reach or 1)
            )
            steps = reach * ndtri(rng.uniform(low, high, (int(chosen.sum()), len(unit))))
            made[chosen] = self._back(seed, offsets / unit, steps, unit[:, None] * directions)
        return made

    def _back(self, seed: int, offsets: Array, steps: Array, directions: Array) -> Array:
        learned = getattr(self.learner, "fit_inverse_transform", None)
        places = np.vstack([np.zeros(len(directions)), offsets, steps])
        back = np.zeros((len(places), self.rows.shape[1]))
        if hasattr(self.learner, "inverse_transform") and learned is not False:
            back = self.learner.inverse_transform(self.embedded[seed] + places @ directions)
        at_seed, at_neighbours, at_steps = np.split(back, [1, 1 + len(offsets)])
        if back.any() and not learned:
            return at_steps
        # Regress what is left: everything, or what a learned inverse loses by shrinking.
        missed = self.rows[seed] - at_seed
        left = self.rows[self.neighbours[seed]] - at_neighbours - missed
        terms, size = _quadratic(offsets), len(directions)
        penalty = np.diag(np.repeat([0.01, 0.1 * size**2], size))
        slopes = np.linalg.solve(terms.T @ terms + penalty, terms.T @ left)
        return at_steps + missed + _quadratic(steps) @ slopes


def _quadratic(offsets: Array) -> Array:
    return np.hstack([offsets, offsets**2])
