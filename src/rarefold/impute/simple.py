"""The imputers without a model of their own: a column's typical value, or another library's."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import mode
from sklearn.base import clone

from rarefold._core.errors import RarefoldError, require_choice
from rarefold._core.numerics import Array
from rarefold.impute.base import Imputer

# Imputation with the median, the mean or the mode of each column.


class TypicalImputer(Imputer):
    """Impute numbers with their mean, median or most frequent value, and text with its mode.

    Parameters
    ----------
    strategy : {"median", "mean", "most_frequent"}, default="median"
        The statistic for numeric columns.
    add_indicator : bool, default=False
        Append a 0/1 `<name>_was_missing` column for each column with missing training values.

    Attributes
    ----------
    statistics_ : ndarray
        For each column, the value that is imputed when nothing better is known.

    See Also
    --------
    EMImputer : Estimates a missing value from the rest of its row.

    References
    ----------
    .. [1] Rarefold's manual, "Methods": imputers.

    Examples
    --------
    >>> TypicalImputer().fit_transform([[1], [2], [9], [np.nan]])[-1].tolist()
    [2.0]
    """

    def __init__(self, strategy: str = "median", *, add_indicator: bool = False) -> None:
        self.strategy = strategy
        self.add_indicator = add_indicator

    def _check_parameters(self, frame: pd.DataFrame) -> None:
        require_choice("strategy", self.strategy, ("median", "mean", "most_frequent"))

    def _typical(self, values: Array) -> Array:
        if self.strategy == "most_frequent":
            return mode(values, nan_policy="omit").mode
        return np.nanmean(values, axis=0) if self.strategy == "mean" else super()._typical(values)


# A wrapper that lets any scikit-learn imputer work on tables with mixed types.


class AdaptedImputer(Imputer):
    """Impute numeric columns with another imputer, and text with its most frequent value.

    Parameters
    ----------
    imputer : estimator
        A transformer of a float matrix in which NaN marks the missing values.
    add_indicator : bool, default=False
        Append a 0/1 `<name>_was_missing` column for each column with missing training values.

    Attributes
    ----------
    imputer_ : estimator
        The fitted copy.

    See Also
    --------
    TypicalImputer : Imputes one value for each column.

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

    def _learn(self, values: Array) -> None:
        numeric = self._numeric_columns()
        if len(numeric):
            self.imputer_ = clone(self.imputer).fit(values[:, numeric])

    def _fill(self, values: Array, frame: pd.DataFrame) -> Array:
        """Fill the numeric columns of `values` in place with the wrapped imputer, and return it.

        Missing text stays NaN, and the caller fills it with the most frequent value. `frame` is not
        used. An imputer that drops columns or leaves missing values raises `RarefoldError`.
        """
        numeric = self._numeric_columns()
        if len(numeric):
            filled = np.asarray(self.imputer_.transform(values[:, numeric]))
            # Its own indicator columns, if any, come after the filled ones.
            if filled.shape[1] < len(numeric) or np.isnan(filled[:, : len(numeric)]).any():
                raise RarefoldError(
                    f"{type(self.imputer).__name__} drops columns or leaves missing values, so it "
                    "cannot be used as an imputer. Use one that fills every column."
                )
            values[:, numeric] = filled[:, : len(numeric)]
        return values
