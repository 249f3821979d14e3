"""Oversampling from a Gaussian mixture of each rare class."""

from typing import Any

import numpy as np

from rarefold._core.errors import require_number
from rarefold._core.numerics import Array, at_most, draw_seed
from rarefold.mixture.subspace import fit_subspace_mixture
from rarefold.sampling.base import ClassManifold, SyntheticOverSampler

# The mixture is fitted on a subsample, since the search over its size repeats the fit.
FIT_ROWS = 3_000


class GMMOverSampler(SyntheticOverSampler):
    """Fit a Gaussian mixture to each rare class and draw new rows from it.

    Each synthetic row is drawn from the component that a real row, its seed, belongs to.

    Parameters
    ----------
    sampling_strategy : float, str, dict or callable, default="auto"
        As in imbalanced-learn. A ratio also works with more than two classes.
    n_components : int, optional
        The number of Gaussians in the mixture. By default BIC chooses it for each class.
    fill_sparse : bool, default=False
        Give new rows first to the components with the fewest rows for their width, which
        evens out imbalance within the class.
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
    GMMUnderSampler : Under-samples the majority classes with the same kind of mixture.

    References
    ----------
    .. [1] Rarefold's manual, "Methods": samplers.

    Examples
    --------
    >>> X, y = np.random.default_rng(0).normal(size=(100, 3)), np.arange(100) < 10
    >>> GMMOverSampler(random_state=0).fit_resample(X, y)[0].shape
    (180, 3)
    """

    def __init__(
        self,
        *,
        sampling_strategy: Any = "auto",
        n_components: int | None = None,
        fill_sparse: bool = False,
        skip_noise: bool = False,
        random_state: Any = None,
    ) -> None:
        self.sampling_strategy = sampling_strategy
        self.n_components = n_components
        self.fill_sparse = fill_sparse
        self.skip_noise = skip_noise
        self.random_state = random_state

    def check_parameters(self) -> None:
        if self.n_components is not None:
            require_number("n_components", self.n_components, 1, whole=True)

    def _learn(
        self, rare: Array, others: Array, count: int, rng: np.random.Generator
    ) -> ClassManifold:
        fitted_on = at_most(np.arange(len(rare)), FIT_ROWS, rng)
        model = fit_subspace_mixture(rare[fitted_on], self.n_components, draw_seed(rng))
        component = model.assign(rare)
        seeds = None
        if self.fill_sparse:
            # A width rather than a volume, which in many dimensions would starve all but one.
            widths = np.exp(model.log_volumes() / len(model.axes))
            seeds = _sparse_first(component, widths, count, rng)
        return ClassManifold(lambda chosen: model.sample(component[chosen], rng), seeds)


def _sparse_first(component: Array, widths: Array, count: int, rng: np.random.Generator) -> Array:
    """Return `count` seeds, chosen so that each new row goes to the sparsest component so far.

    `component` holds each real row's component. Density is a component's rows over its width.
    """
    present, sizes = np.unique(component, return_counts=True)
    density = (sizes[:, None] + np.arange(count)) / widths[present, None]
    receivers = np.argpartition(density, count - 1, axis=None)[:count] // count
    quotas = np.bincount(receivers, minlength=len(present))
    return np.concatenate(
        [
            np.resize(rng.permutation(np.flatnonzero(component == index)), quota)
            for index, quota in zip(present, quotas, strict=True)
        ]
    )
