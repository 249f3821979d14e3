"""Folds for features that are learned from the labels, so that a row's label cannot leak."""

from dataclasses import dataclass

import numpy as np

from rarefold._core.numerics import Array, generator, subsample_classes
from rarefold.schema.splits import Fold
from rarefold.schema.training_rows import TrainingRows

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
