"""`TrainingRows`, the container in which rows and their labels pass from step to step."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array
from rarefold.schema.splits import Splitter

# The class index of a row that has no label, or whose outcome cannot be known yet.
UNKNOWN = -1
# The column of a conformed table that keeps a numeric target's values, beside their class indices.
VALUE = "rarefold:value"
# The column with each row's follow-up time, negated if it ended in an event.
FOLLOWED = "rarefold:followed"


@dataclass
class TrainingRows:
    """A table of conformed rows (`X`), with arrays that have one entry for each row.

    Attributes
    ----------
    codes : ndarray
        Class indices, which are positions in the schema's classes.
    units : ndarray
        Split groups. Rows with the same number stay on one side of every split: the copies of a
        row, the rows of a group, or a synthetic row and the real row that it was made from.
    weights : ndarray, optional
        Sample weights.
    times : ndarray, optional
        Set only when the rows are split by time.
    extremity : ndarray, optional
        A numeric target's values, signed so that the rare end is the high one.
    synthetic : ndarray of bool, optional
        Whether a sampler made the row. It is None before resampling.
    known_at : ndarray, optional
        For entities that are split by time, when each row's outcome is known.
    event_times : ndarray, optional
        For entities, the time in ticks of the event that makes a row rare, and NaN in other rows.
    """

    X: pd.DataFrame
    codes: Array
    units: Array
    weights: Array | None = None
    times: Array | None = None
    extremity: Array | None = None
    synthetic: Array | None = None
    known_at: Array | None = None
    event_times: Array | None = None

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def is_real(self) -> Array:
        """Whether each row is real, and not made by a sampler."""
        return np.ones(len(self), bool) if self.synthetic is None else ~self.synthetic

    @property
    def splitter(self) -> Splitter:
        return Splitter(self.codes, self.units, self.times, self.known_at)

    @property
    def has_weight(self) -> Array:
        """Whether each row's sample weight is above 0. A row of weight 0 is treated as absent."""
        return np.ones(len(self), bool) if self.weights is None else self.weights > 0

    def with_weight(self) -> Self:
        """Return the rows whose sample weight is above 0."""
        return self if self.has_weight.all() else self.take(np.flatnonzero(self.has_weight))

    def time_order(self) -> Array:
        """Return the rows' positions from earliest to latest, or as they are without times."""
        return np.arange(len(self)) if self.times is None else np.argsort(self.times, kind="stable")

    def take(self, positions: Array, X: pd.DataFrame | None = None) -> Self:
        """Return the rows at these positions.

        If `X` is given, it replaces their table. That is how synthetic rows inherit the weights,
        times and split groups of the real rows that they were made from.
        """
        arrays: dict[str, Any] = {}
        for field in fields(self)[1:]:
            values = getattr(self, field.name)
            if values is not None:
                arrays[field.name] = values[positions]
        return replace(self, X=self.X.iloc[positions] if X is None else X, **arrays)
