"""Converting an imputer's matrix to standardised and one-hot columns, and back."""

from typing import Any

import numpy as np

from rarefold._core.numerics import Array, spread

# Only a column's most frequent categories are one-hot encoded, since the cost of a model grows
# with the number of columns and a rare category gives it little to learn from.
MAX_LEVELS = 20
# The standard deviation of a balanced 0/1 column. Every one-hot column is divided by this, and not
# by its own, so that a rare category does not outweigh a frequent one.
ONE_HOT_SCALE = 0.5


class StandardisedColumns:
    """The design matrix of an imputer's model: standardised numbers and one-hot categories.

    Constant columns are left out. A rare category is all zeros in its one-hot block.

    Parameters
    ----------
    values : ndarray
        The training matrix, with categories as indices and NaN for missing values.
    categories : list
        Each column's categories, or None for a numeric column.

    Attributes
    ----------
    low, high, is_text : ndarray
        For each input column, its range and whether it is categorical.
    owner, level : ndarray
        For each design column, the input column that it comes from and the category it encodes.
    centre, scale : ndarray
        For each design column, what is subtracted from it and what it is then divided by.
    """

    def __init__(self, values: Array, categories: list[list[Any] | None]) -> None:
        self.low = np.nanmin(values, axis=0)
        self.high = np.nanmax(values, axis=0)
        self.is_text = np.array([bool(levels) for levels in categories])
        widths = [min(len(levels), MAX_LEVELS) if levels else 1 for levels in categories]
        widths = np.where(self.high > self.low, widths, 0).tolist()
        self.owner = np.repeat(np.arange(len(widths)), widths)
        self.level = np.concatenate([np.arange(width) for width in widths])
        encoded = self._one_hot_encoded(values)
        self.centre = np.nanmean(encoded, axis=0)
        self.scale = np.array([spread(column[~np.isnan(column)]) for column in encoded.T])
        self.scale[self.is_text[self.owner]] = ONE_HOT_SCALE

    def _one_hot_encoded(self, values: Array) -> Array:
        """Return the design matrix before standardisation. A missing category is a block of NaN."""
        encoded = np.ascontiguousarray(values[:, self.owner])
        is_one_hot = self.is_text[self.owner]
        indices = encoded[:, is_one_hot]
        is_level = indices == self.level[is_one_hot]
        encoded[:, is_one_hot] = np.where(np.isnan(indices), np.nan, is_level)
        return encoded

    def expand(self, values: Array) -> Array:
        """Convert rows of the imputer's matrix to rows of the design matrix, keeping NaN."""
        return (self._one_hot_encoded(values) - self.centre) / self.scale

    def collapse(self, design: Array) -> Array:
        """Convert rows of the design matrix back to rows of the imputer's matrix.

        Numbers are clipped to their training range, each one-hot block becomes its most likely
        category, and constant columns are NaN.
        """
        encoded = design * self.scale + self.centre
        is_one_hot = self.is_text[self.owner]
        values = np.full((len(encoded), len(self.low)), np.nan)
        values[:, self.owner[~is_one_hot]] = encoded[:, ~is_one_hot]
        for column in np.unique(self.owner[is_one_hot]):
            values[:, column] = encoded[:, self.owner == column].argmax(axis=1)
        return np.clip(values, self.low, self.high)
