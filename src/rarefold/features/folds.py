"""Folds for features that read the label, so that no row's feature knows its own."""

from dataclasses import dataclass

import numpy as np

from rarefold._core.numerics import Array, generator, thin_classes
from rarefold.schema.splits import Fold
from rarefold.schema.training_rows import TrainingRows

FOLDS = 4


@dataclass
class CrossFit:
    """In each fold, real rows to learn from, and the rows of other units that get its features.

    Attributes
    ----------
    real : ndarray
        The positions of all real rows.
    targets : ndarray
        A column for each rare class: 1 in its rows, and 0 in the others.
    """

    folds: list[Fold]
    real: Array
    targets: Array
    units: Array

    def thinned(self, targets: Array, most: int, seed: int) -> Array:
        """The positions of at most so many real rows, with the plentiful classes thinned first."""
        codes = np.unique(targets[self.real], axis=0, return_inverse=True)[1].ravel()
        return self.real[thin_classes(codes, most, generator(seed))]


def cross_fit(rows: TrainingRows, seed: int) -> CrossFit:
    real = np.flatnonzero(rows.is_real)
    counts = np.bincount(rows.codes[real])
    rare = [1] if len(counts) == 2 else np.delete(np.arange(len(counts)), counts.argmax())
    fold_of_unit = np.zeros(rows.units.max() + 1, np.intp)
    fold_of_unit[rows.units[real]] = rows.splitter.take(real).fold_numbers(FOLDS, seed)
    fold = fold_of_unit[rows.units]
    folds = [(real[fold[real] != at], np.flatnonzero(fold == at)) for at in np.unique(fold)]
    return CrossFit(folds, real, (rows.codes[:, None] == rare).astype(np.float64), rows.units)
