"""Features of a category that has too many levels for a column each."""

from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.cross_fit import out_of_fold
from rarefold._core.numerics import Array, by_frequency, codes_in
from rarefold.features.folds import CrossFit

# A level's rate leans on the table's as if it had this many rows of it.
PRIOR_ROWS = 10


class LevelRates:
    """How common a row's level is, and how much likelier each rare class is with it."""

    def __init__(self, name: Any) -> None:
        self.name = name

    def fit_transform(self, X: pd.DataFrame, cross_fit: CrossFit) -> Array:
        self.levels = np.array(
            by_frequency(X[self.name].iloc[cross_fit.real]), dtype=object
        ).tolist()
        slots = self._slots(X)
        self.table = self._table(slots, cross_fit.targets, cross_fit.real)
        features = out_of_fold(
            lambda train: self._table(slots, cross_fit.targets, train),
            lambda table, test: table[slots[test]],
            cross_fit.folds,
        )
        # A later row is not among those counted, so a training row does not count itself.
        features[:, 0] = np.log(np.maximum(np.exp(self.table[slots, 0]) - 1, 1))
        # An unseen level is taken to be no scarcer than any that a classifier has met.
        self.table[-1, 0] = features[:, 0].min()
        return features

    def transform(self, X: pd.DataFrame) -> Array:
        return self.table[self._slots(X)]

    def owners(self) -> list[Any]:
        return [self.name] * self.table.shape[1]

    def _slots(self, X: pd.DataFrame) -> Array:
        """The last slot is for levels that training never had."""
        slots = codes_in(X[self.name], self.levels)
        return np.where(slots < 0, len(self.levels), slots)

    def _table(self, slots: Array, targets: Array, rows: Array) -> Array:
        size = len(self.levels) + 1
        counts = np.bincount(slots[rows], minlength=size)
        columns = [np.log1p(counts)]
        for target in targets[rows].T:
            rate = (target.sum() + 0.5) / (len(rows) + 1)
            hits = np.bincount(slots[rows], target, size)
            columns.append(np.log((hits / rate + PRIOR_ROWS) / (counts + PRIOR_ROWS)))
        return np.column_stack(columns)
