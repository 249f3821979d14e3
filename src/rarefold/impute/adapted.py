"""Any scikit-learn imputer, on tables with mixed types."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array
from rarefold.impute.base import Imputer


class AdaptedImputer(Imputer):
    """Let another imputer fill the numbers, and give text its most frequent value.

    Parameters
    ----------
    imputer : estimator
        A transformer of a float matrix with NaN in its gaps.
    add_indicator : bool, default=False
        Append a 0/1 `<name>_was_missing` column for each column with gaps in training.

    Attributes
    ----------
    imputer_ : estimator
        The fitted copy.

    See Also
    --------
    TypicalImputer : One value for each column.

    References
    ----------
    .. [1] scikit-learn's user guide, "Imputation of missing values".

    Examples
    --------
    >>> from sklearn.impute import KNNImputer
    >>> table = pd.DataFrame({"a": [1, 2, 9], "b": [1, None, 9], "site": ["n", "n", None]})
    >>> AdaptedImputer(KNNImputer(n_neighbors=1)).fit_transform(table).iloc[1:].to_numpy().tolist()
    [[2, 1.0, 'n'], [9, 9.0, 'n']]
    """

    def __init__(self, imputer: Any, *, add_indicator: bool = False) -> None:
        self.imputer = imputer
        self.add_indicator = add_indicator

    def _numbers(self) -> Array:
        return np.flatnonzero([levels is None for levels in self.categories_])

    def _learn(self, values: Array) -> None:
        if len(numbers := self._numbers()):
            self.imputer_ = clone(self.imputer).fit(values[:, numbers])

    def _fill(self, values: Array, frame: pd.DataFrame) -> Array:
        if len(numbers := self._numbers()):
            filled = np.asarray(self.imputer_.transform(values[:, numbers]))
            # Its own indicator columns, if any, come after the filled ones.
            if filled.shape[1] < len(numbers) or np.isnan(filled[:, : len(numbers)]).any():
                name = type(self.imputer).__name__
                raise RarefoldError(f"{name} drops columns or leaves gaps, so it is no imputer.")
            values[:, numbers] = filled[:, : len(numbers)]
        return values
