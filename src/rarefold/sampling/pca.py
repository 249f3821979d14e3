"""Oversampling in a class's principal subspace: the linear sampler of Bellinger et al. (2016)."""

from numbers import Integral
from typing import Any

import numpy as np

from rarefold._core.errors import require_number
from rarefold._core.numerics import Array
from rarefold.mixture.subspace import components_for, principal_axes
from rarefold.sampling.base import ClassManifold, SyntheticOverSampler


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
