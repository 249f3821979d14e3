"""Frequency and target encoding, for a column with too many categories to one-hot encode."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.disclosure import named_levels
from rarefold._core.numerics import (
    Array,
    by_frequency,
    codes_in,
    generator,
    out_of_fold,
    subsample_classes,
)
from rarefold.schema.splits import Fold, TrainingRows

# Folds for features that are learned from the labels, so that a row's label cannot leak.

# More folds make the training rows' features more like those of later rows, and take longer.
FOLDS = 4


@dataclass
class FeatureFolds:
    """The folds and targets with which label-based features are computed out of fold.

    Attributes
    ----------
    splits : list of (train, test)
        Row positions. `train` has only real rows, and `test` also has synthetic ones. A split
        group is never on both sides.
    real : ndarray
        The positions of all the rows that are not synthetic.
    targets : ndarray
        A column for each rare class: 1 in its rows, and 0 in the others.
    units : ndarray
        Each row's split group. A synthetic row has that of the row that it was made from.
    majority : int
        The index of the class that has no column in `targets`.
    """

    splits: list[Fold]
    real: Array
    targets: Array
    units: Array
    majority: int = 0

    def thinned(self, targets: Array, most: int, seed: int) -> Array:
        """Return the positions of at most `most` real rows, subsampling large classes first."""
        class_indices = np.unique(targets[self.real], axis=0, return_inverse=True)[1].ravel()
        return self.real[subsample_classes(class_indices, most, generator(seed))]


def feature_folds(rows: TrainingRows, seed: int) -> FeatureFolds:
    """Return the folds and one-vs-rest targets for these rows' label-based features.

    The real rows are split by their own splitter, and each synthetic row follows its split group.
    """
    real = np.flatnonzero(rows.is_real)
    counts = np.bincount(rows.codes[real])
    majority = 0 if len(counts) == 2 else int(counts.argmax())
    rare_classes = np.delete(np.arange(len(counts)), majority)
    fold_of_group = np.zeros(rows.units.max() + 1, np.intp)
    fold_of_group[rows.units[real]] = rows.splitter.take(real).fold_numbers(FOLDS, seed)
    fold_of_row = fold_of_group[rows.units]
    splits = [
        (real[fold_of_row[real] != fold], np.flatnonzero(fold_of_row == fold))
        for fold in np.unique(fold_of_row)
    ]
    targets = (rows.codes[:, None] == rare_classes).astype(np.float64)
    return FeatureFolds(splits, real, targets, rows.units, majority)


# Frequency and target encoding, for a column with too many categories to one-hot encode.

# A category's rate is smoothed towards the overall rate, which counts as this many rows. More
# would damp the noise of small categories, and also their signal.
PRIOR_ROWS = 10


def named_in(column: pd.Series) -> list[Any]:
    """Return the categories that a model may store, most frequent first."""
    counts = column.value_counts().to_dict()
    return named_levels({category: counts[category] for category in by_frequency(column)})


class LevelRates:
    """Frequency and target encoding of the categorical column `name`.

    The first feature is the log of the category's count. Then, for each rare class, comes the log
    of its smoothed rate in the category over its rate in all rows.

    Attributes
    ----------
    levels : list
        The `named_levels` of the training rows, most frequent first.
    table : ndarray
        The features of each of `levels`, and a last row for all the others together.
    """

    def __init__(self, name: Any) -> None:
        self.name = name

    def fit_transform(self, X: pd.DataFrame, folds: FeatureFolds) -> Array:
        """Learn the encoding, and return the training rows' features, with out-of-fold rates."""
        self.levels = np.array(named_in(X[self.name].iloc[folds.real]), dtype=object).tolist()
        indices = self._category_indices(X)
        self.table = self._encoding_table(indices, folds.targets, folds.real)
        features = out_of_fold(
            lambda train: self._encoding_table(indices, folds.targets, train),
            lambda table, test: table[indices[test]],
            folds.splits,
        )
        # A later row is not among those counted, so a training row does not count itself.
        features[:, 0] = np.log(np.maximum(np.exp(self.table[indices, 0]) - 1, 1))
        # The others, and any that training never had, count as one row each.
        features[indices == len(self.levels), 0] = self.table[-1, 0] = 0
        return features

    def transform(self, X: pd.DataFrame) -> Array:
        """Return the features of each row's category, as learned from all the training rows."""
        return self.table[self._category_indices(X)]

    def owners(self) -> list[Any]:
        """Return the name of the source column, once for each feature."""
        return [self.name] * self.table.shape[1]

    def _category_indices(self, X: pd.DataFrame) -> Array:
        """Return each row's position in `levels`, or `len(levels)` for any other category."""
        indices = codes_in(X[self.name], self.levels)
        return np.where(indices < 0, len(self.levels), indices)

    def _encoding_table(self, category_indices: Array, targets: Array, rows: Array) -> Array:
        """Return the features of every category, computed from the rows at these positions."""
        size = len(self.levels) + 1
        counts = np.bincount(category_indices[rows], minlength=size)
        columns = [np.log1p(counts)]
        for target in targets[rows].T:
            overall_rate = (target.sum() + 0.5) / (len(rows) + 1)
            rare_counts = np.bincount(category_indices[rows], target, size)
            rate_ratios = (rare_counts / overall_rate + PRIOR_ROWS) / (counts + PRIOR_ROWS)
            columns.append(np.log(rate_ratios))
        return np.column_stack(columns)
