"""An imputer's matrix as standardised numbers and one-hot blocks, and back."""

from typing import Any

import numpy as np

from rarefold._core.numerics import Array, spread

MAX_LEVELS = 20


class StandardisedColumns:
    """Constant columns are left out. Rare categories are all zeros in their block."""

    def __init__(self, values: Array, categories: list[list[Any] | None]) -> None:
        self.low, self.high = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
        self.is_text = np.array([bool(one) for one in categories])
        widths = [min(len(one), MAX_LEVELS) if one else 1 for one in categories]
        widths = np.where(self.high > self.low, widths, 0).tolist()
        self.owner = np.repeat(np.arange(len(widths)), widths)
        self.level = np.concatenate([np.arange(width) for width in widths])
        raw = self._raw(values)
        self.centre = np.nanmean(raw, axis=0)
        self.scale = np.array([spread(column[~np.isnan(column)]) for column in raw.T])
        # One unit for a whole block, so that a rare category does not outweigh a common one.
        self.scale[self.is_text[self.owner]] = 0.5

    def _raw(self, values: Array) -> Array:
        raw = np.ascontiguousarray(values[:, self.owner])
        text = self.is_text[self.owner]
        raw[:, text] = np.where(np.isnan(raw[:, text]), np.nan, raw[:, text] == self.level[text])
        return raw

    def expand(self, values: Array) -> Array:
        return (self._raw(values) - self.centre) / self.scale

    def collapse(self, design: Array) -> Array:
        """Values within the range seen in training, and the likeliest category of each block."""
        raw, text = design * self.scale + self.centre, self.is_text[self.owner]
        values = np.full((len(raw), len(self.low)), np.nan)
        values[:, self.owner[~text]] = raw[:, ~text]
        for column in np.unique(self.owner[text]):
            values[:, column] = raw[:, self.owner == column].argmax(axis=1)
        return np.clip(values, self.low, self.high)
