"""Manifold augmentation (Bellinger et al., 2016): appending columns of pure noise."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from rarefold._core.compact import CompactState
from rarefold._core.errors import require_number
from rarefold._core.frames import as_pandas, checked_frame, feature_names, like_input
from rarefold._core.numerics import Array, draw_seed, generator, row_noise, unused_name


class ManifoldAugmenter(CompactState, TransformerMixin, BaseEstimator):
    """Append round(p × n_features) columns of U(0, 1) noise, to make a task harder on purpose.

    This tests how well a method copes with irrelevant columns. A row's noise is a hash of its
    values and the seed. It is therefore the same whenever the row is transformed, and cannot depend
    on the row's position or its label.

    Parameters
    ----------
    p : float, default=0.0
        The number of new columns as a fraction of the existing ones: 0.9 is the paper's 90%.
    random_state : int, Generator or RandomState, optional
        Makes the result repeatable.

    Attributes
    ----------
    n_added_ : int
        The number of new columns.

    See Also
    --------
    PCAOverSampler : One of the samplers that the experiment tests.

    References
    ----------
    .. [1] C. Bellinger, C. Drummond and N. Japkowicz, "Beyond the Boundaries of SMOTE: A
       Framework for Manifold-Based Synthetically Oversampling", ECML PKDD 2016.

    Examples
    --------
    >>> ManifoldAugmenter(p=0.5, random_state=0).fit_transform(np.eye(4)).shape
    (4, 6)
    """

    def __init__(self, p: float = 0.0, *, random_state: Any = None) -> None:
        self.p = p
        self.random_state = random_state

    def _validate(self, X: Any, reset: bool) -> Any:
        if isinstance(X := as_pandas(X), pd.DataFrame):
            return checked_frame(self, X, reset)
        return validate_data(self, X, reset=reset, ensure_all_finite="allow-nan")

    def fit(self, X: Any, y: Any = None) -> Self:
        """Record the number of columns to add, and draw the seed of their noise.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The training rows.
        y : ignored

        Returns
        -------
        self
        """
        require_number("p", self.p, 0, 100)
        self._validate(X, reset=True)
        self.n_added_ = round(self.p * self.n_features_in_)
        self.seed_ = draw_seed(generator(self.random_state))
        return self

    def transform(self, X: Any) -> Any:
        """Return `X` with the noise columns appended, in the type that it was given in.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Rows with the training columns.

        Returns
        -------
        DataFrame or ndarray of shape (n_samples, n_features + n_added_)
        """
        check_is_fitted(self)
        return like_input(self._with_noise(self._validate(X, reset=False)), X)

    def _with_noise(self, X: Any) -> Any:
        if self.n_added_ == 0:
            return X
        rows = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X.astype(np.float64))
        noise = row_noise(rows, self.seed_, self.n_added_)
        if not isinstance(X, pd.DataFrame):
            return np.hstack([X, noise])
        names = self.get_feature_names_out()[self.n_features_in_ :]
        return pd.concat([X, pd.DataFrame(noise, index=X.index, columns=names)], axis=1)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the input's names, and then `noise_1`, `noise_2` and so on.

        Parameters
        ----------
        input_features : array-like of str, optional
            By default, the names that `fit` saw.

        Returns
        -------
        ndarray of str
        """
        names = feature_names(self, input_features)
        added = [unused_name(f"noise_{i + 1}", names) for i in range(self.n_added_)]
        return np.array([*names, *added], dtype=object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
