"""Imputation with the median, the mean or the mode of each column."""

import numpy as np
import pandas as pd
from scipy.stats import mode

from rarefold._core.errors import require_choice
from rarefold._core.numerics import Array
from rarefold.impute.base import Imputer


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
