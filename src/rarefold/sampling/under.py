"""Under-sampling: keeping only some rows of the majority classes."""

from abc import abstractmethod
from typing import Any

import numpy as np
from imblearn.under_sampling import RandomUnderSampler
from imblearn.under_sampling.base import BaseUnderSampler

from rarefold._core.errors import require_number
from rarefold._core.numerics import Array, at_most, draw_seed, generator
from rarefold.mixture.subspace import fit_subspace_mixture
from rarefold.sampling.base import Resampled, Resampling
from rarefold.sampling.inputs import Labelled

# The mixture is fitted on a subsample, since the search over its size repeats the fit.
FIT_ROWS = 10_000


class DownSampler(Resampling, BaseUnderSampler):
    """Base class of the samplers that keep some real rows. A subclass writes `_keep`."""

    adds_rows = False

    @abstractmethod
    def _keep(self, data: Labelled, n_by_class: dict[int, int]) -> Array:
        """Return the positions of the rows to keep, given how many for each class index."""

    def _fit_resample(self, data: Labelled, n_by_class: dict[int, int]) -> Resampled:
        self.sample_indices_ = np.sort(self._keep(data, n_by_class))
        return Resampled.blank(data, self.sample_indices_, np.empty(0))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.sampler_tags.sample_indices = True
        return tags


class RandomDownSampler(DownSampler):
    """Keep random rows of each majority class, with any ratio for any number of classes.

    This wraps imbalanced-learn's `RandomUnderSampler`.

    Parameters
    ----------
    sampling_strategy : float, str, dict or callable, default="auto"
        As in imbalanced-learn. A ratio also works with more than two classes.
    random_state : int, Generator or RandomState, optional
        Makes the result repeatable.

    Attributes
    ----------
    sample_indices_ : ndarray of int
        The positions of the rows that were kept.

    See Also
    --------
    GMMUnderSampler : Keeps the typical rows.

    References
    ----------
    .. [1] imbalanced-learn's user guide, "Under-sampling".

    Examples
    --------
    >>> X, y = np.random.default_rng(0).normal(size=(100, 3)), np.arange(100) < 10
    >>> RandomDownSampler(random_state=0).fit_resample(X, y)[0].shape
    (20, 3)
    """

    def __init__(self, *, sampling_strategy: Any = "auto", random_state: Any = None) -> None:
        self.sampling_strategy = sampling_strategy
        self.random_state = random_state

    def _keep(self, data: Labelled, n_by_class: dict[int, int]) -> Array:
        seed = draw_seed(generator(self.random_state))
        sampler = RandomUnderSampler(sampling_strategy=n_by_class, random_state=seed)
        return sampler.fit_resample(np.arange(len(data.codes))[:, None], data.codes)[0].ravel()


class GMMUnderSampler(DownSampler):
    """Keep the rows of each majority class that are most likely under a Gaussian mixture.

    Each component keeps rows in proportion to its size, and at least one if the target size allows,
    so that no mode vanishes.

    Parameters
    ----------
    sampling_strategy : float, str, dict or callable, default="auto"
        As in imbalanced-learn. A ratio also works with more than two classes.
    n_components : int, optional
        The number of Gaussians in the mixture. By default BIC chooses it for each class.
    random_state : int, Generator or RandomState, optional
        Makes the result repeatable.

    Attributes
    ----------
    sample_indices_ : ndarray of int
        The positions of the rows that were kept.

    See Also
    --------
    RandomDownSampler : Keeps rows near the boundary too.

    References
    ----------
    .. [1] Rarefold's manual, "Methods": samplers.

    Examples
    --------
    >>> X, y = np.random.default_rng(0).normal(size=(100, 3)), np.arange(100) < 10
    >>> GMMUnderSampler(random_state=0).fit_resample(X, y)[0].shape
    (20, 3)
    """

    def __init__(
        self,
        *,
        sampling_strategy: Any = "auto",
        n_components: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.sampling_strategy = sampling_strategy
        self.n_components = n_components
        self.random_state = random_state

    def check_parameters(self) -> None:
        if self.n_components is not None:
            require_number("n_components", self.n_components, 1, whole=True)

    def _keep(self, data: Labelled, n_by_class: dict[int, int]) -> Array:
        rng = generator(self.random_state)
        kept = []
        rows = data.standardised() if len(data.continuous) else data.with_indicators()
        for class_index in range(len(data.classes)):
            members = np.flatnonzero(data.codes == class_index)
            count = n_by_class.get(class_index, len(members))
            if count in (0, len(members)):
                kept.append(members[:count])
                continue
            fitted_on = rows[at_most(members, FIT_ROWS, rng)]
            model = fit_subspace_mixture(fitted_on, self.n_components, draw_seed(rng))
            order = np.argsort(-model.log_density(rows[members]), kind="stable")
            component = model.assign(rows[members[order]])
            # Rows are kept in order of their rank within their component, as a fraction of its
            # size.
            relative_rank = np.empty(len(members))
            for index, size in zip(*np.unique(component, return_counts=True), strict=True):
                relative_rank[component == index] = np.arange(size) / size
            kept.append(members[order[np.argsort(relative_rank, kind="stable")[:count]]])
        return np.concatenate(kept)
