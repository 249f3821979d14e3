"""The general framework of Bellinger et al. (2016): oversampling with any manifold learner."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np
from scipy.sparse import SparseEfficiencyWarning
from scipy.special import ndtr, ndtri
from sklearn.base import clone
from sklearn.decomposition import KernelPCA

from rarefold._core.errors import RarefoldError, require_number
from rarefold._core.numerics import Array, at_most, draw_seed, evenly
from rarefold.mixture.subspace import components_for, principal_axes
from rarefold.sampling.base import ClassManifold, SyntheticOverSampler, nearest

# Kernel and graph learners take time in the square or the cube of their number of rows.
FIT_ROWS = 2_000
# The size of the default kernel PCA embedding. Each seed moves in only a few of its directions.
DEFAULT_COMPONENTS = 8
# The smallest neighbourhood: more would span the manifold's bends, and fewer show no direction.
MIN_NEIGHBOURS = 5
# The manifold's dimension is the median over this many neighbourhoods, to bound the time.
DIMENSION_NEIGHBOURHOODS = 50
# The fraction of a neighbourhood's variance that its directions must explain. The lower one
# estimates the dimension, and keeps a curve's bend from counting as a second direction.
COARSE_VARIANCE_FRACTION = 0.85
FINE_VARIANCE_FRACTION = 0.95
# Ridge penalties of the local regression. The quadratic terms are shrunk harder, and more so in
# more dimensions, since few neighbours support them.
LINEAR_PENALTY = 0.01
QUADRATIC_PENALTY = 0.1


class ManifoldOverSampler(SyntheticOverSampler):
    """Embed each rare class, perturb its rows in the embedding, and map them back.

    Rows are mapped back by the learner's `inverse_transform`. If it has none, a quadratic
    regression from the embedding to the columns is fitted round each real row that is perturbed
    (its seed). The same regression corrects an inverse that is only learned, as kernel PCA's is.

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
        For each returned row, whether it is synthetic.
    seed_indices_ : ndarray of int
        For each returned row, its position in the input, or that of the row it was made from.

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
        learner = self._make_learner(len(rows), rows.shape[1], draw_seed(rng))
        with warnings.catch_warnings():
            # A small class often has a disconnected graph, which Isomap joins by itself.
            warnings.filterwarnings("ignore", "The number of connected components")
            warnings.simplefilter("ignore", SparseEfficiencyWarning)
            embedded = np.asarray(learner.fit_transform(rows))
        position_in_fit = np.zeros(len(rare), dtype=np.intp)
        position_in_fit[used] = np.arange(len(used))
        seeds = np.sort(np.resize(rng.permutation(used), count))

        charts = _LocalCharts(rows, embedded, learner)
        noise_scale = np.sqrt(10 * self.beta)
        return ClassManifold(
            lambda chunk: charts.draw(position_in_fit[chunk], noise_scale, rng) + mean, seeds
        )

    def _make_learner(self, n_rows: int, n_columns: int, seed: int) -> Any:
        """Return an unfitted, seeded manifold learner, with settings that suit the class size."""
        learner = (
            KernelPCA(DEFAULT_COMPONENTS, kernel="rbf")
            if self.manifold is None
            else clone(self.manifold)
        )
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
    """Local coordinates round each row: the directions in which its embedded neighbours spread."""

    def __init__(self, rows: Array, embedded: Array, learner: Any) -> None:
        self.rows = rows
        self.embedded = embedded
        self.learner = learner
        # Neighbours are found in the original space, since an embedding can fold distant rows
        # together.
        closest = nearest(rows, rows, MIN_NEIGHBOURS)[1][
            evenly(len(rows), DIMENSION_NEIGHBOURHOODS)
        ]
        dimensions = [len(self._directions(near, COARSE_VARIANCE_FRACTION)) for near in closest]
        dimension = int(np.median(dimensions))
        # Use only as many neighbours as a quadratic needs, since more would span the bends.
        self.neighbours = nearest(rows, rows, max(MIN_NEIGHBOURS, 3 * dimension + 2))[1]
        self.variance_fraction = (
            COARSE_VARIANCE_FRACTION if dimension <= 1 else FINE_VARIANCE_FRACTION
        )

    def _directions(self, near: Array, variance_fraction: float) -> Array:
        """Return the principal axes of the embedded rows at `near` that explain enough variance."""
        variances, axes = principal_axes(self.embedded[near] - self.embedded[near].mean(axis=0))
        return axes[: components_for(variances, variance_fraction)]

    def draw(self, seeds: Array, noise_scale: float, rng: np.random.Generator) -> Array:
        """Return a new row for each seed, a random step away from it along the manifold.

        `noise_scale` is the step's standard deviation, relative to that of the seed's neighbours.
        """
        new_rows = self.rows[seeds]
        for seed in np.unique(seeds):
            near = self.neighbours[seed]
            has_seed = seeds == seed
            directions = self._directions(near, self.variance_fraction)
            if not len(directions):
                continue
            offsets = (self.embedded[near] - self.embedded[seed]) @ directions.T
            scale = offsets.std(axis=0)
            # Steps are normal, truncated to the neighbours' range, beyond which the fit is a guess.
            low, high = ndtr(
                np.array([offsets.min(axis=0), offsets.max(axis=0)]) / scale / (noise_scale or 1)
            )
            steps = noise_scale * ndtri(rng.uniform(low, high, (int(has_seed.sum()), len(scale))))
            new_rows[has_seed] = self._map_back(
                seed, offsets / scale, steps, scale[:, None] * directions
            )
        return new_rows

    def _map_back(self, seed: int, offsets: Array, steps: Array, directions: Array) -> Array:
        """Return the rows in the original space that lie at `steps` from a seed in its chart.

        `offsets` are the neighbours' coordinates in the chart, and `directions` its axes in the
        embedding.
        """
        has_learned_inverse = getattr(self.learner, "fit_inverse_transform", None)
        points = np.vstack([np.zeros(len(directions)), offsets, steps])
        inverted = np.zeros((len(points), self.rows.shape[1]))
        if hasattr(self.learner, "inverse_transform") and has_learned_inverse is not False:
            inverted = self.learner.inverse_transform(self.embedded[seed] + points @ directions)
        at_seed, at_neighbours, at_steps = np.split(inverted, [1, 1 + len(offsets)])
        if inverted.any() and not has_learned_inverse:
            return at_steps
        # Regress the residuals: the whole row if there is no inverse, or else what a learned
        # inverse loses by shrinking.
        seed_error = self.rows[seed] - at_seed
        residuals = self.rows[self.neighbours[seed]] - at_neighbours - seed_error
        terms = _quadratic_terms(offsets)
        n_directions = len(directions)
        penalty = np.diag(
            np.repeat([LINEAR_PENALTY, QUADRATIC_PENALTY * n_directions**2], n_directions)
        )
        slopes = np.linalg.solve(terms.T @ terms + penalty, terms.T @ residuals)
        return at_steps + seed_error + _quadratic_terms(steps) @ slopes


def _quadratic_terms(offsets: Array) -> Array:
    """Return the coordinates and their squares side by side, without cross terms."""
    return np.hstack([offsets, offsets**2])


# Oversampling in a class's principal subspace: the linear sampler of Bellinger et al. (2016).


class PCAOverSampler(SyntheticOverSampler):
    """Make new rare rows by adding noise to real ones along their class's principal components.

    Each real row that is used (a seed) is first projected onto those components.

    Parameters
    ----------
    sampling_strategy : float, str, dict or callable, default="auto"
        As in imbalanced-learn. A ratio also works with more than two classes.
    n_components : int or float, default=0.95
        The number of components kept, or the fraction of the class's variance they must explain.
    beta : float, default=0.1
        The noise on a component has `beta` times that component's variance.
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
    AutoencoderOverSampler : The paper's sampler for a curved manifold.

    References
    ----------
    .. [1] C. Bellinger, C. Drummond and N. Japkowicz, "Beyond the Boundaries of SMOTE: A
       Framework for Manifold-Based Synthetically Oversampling", ECML PKDD 2016.

    Examples
    --------
    >>> X, y = np.random.default_rng(0).normal(size=(100, 3)), np.arange(100) < 10
    >>> sampler = PCAOverSampler(random_state=0)
    >>> sampler.fit_resample(X, y)[0].shape, int(sampler.is_synthetic_.sum())
    ((180, 3), 80)
    """

    def __init__(
        self,
        *,
        sampling_strategy: Any = "auto",
        n_components: float = 0.95,
        beta: float = 0.1,
        skip_noise: bool = False,
        random_state: Any = None,
    ) -> None:
        self.sampling_strategy = sampling_strategy
        self.n_components = n_components
        self.beta = beta
        self.skip_noise = skip_noise
        self.random_state = random_state

    def check_parameters(self) -> None:
        require_number("beta", self.beta)
        maximum = np.inf if isinstance(self.n_components, Integral) else 1
        require_number("n_components", self.n_components, 0, maximum, above=True)

    def _learn(
        self, rare: Array, others: Array, count: int, rng: np.random.Generator
    ) -> ClassManifold:
        mean = rare.mean(axis=0)
        centred = rare - mean
        variances, axes = principal_axes(centred)
        if isinstance(self.n_components, Integral):
            n_kept = min(int(self.n_components), len(axes))
        else:
            n_kept = components_for(variances, self.n_components)
        axes = axes[:n_kept].astype(rare.dtype)
        projected = centred @ axes.T @ axes + mean
        noise_axes = (np.sqrt(self.beta * variances[:n_kept, None]) * axes).astype(rare.dtype)

        def draw(seeds: Array) -> Array:
            rows = rng.standard_normal((len(seeds), n_kept), dtype=rare.dtype) @ noise_axes
            rows += projected[seeds]
            return rows

        return ClassManifold(draw)
