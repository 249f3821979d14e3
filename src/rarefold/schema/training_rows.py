"""Conformed rows with all that is known about each, as they pass from step to step."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array
from rarefold.schema.splits import Fold, Splitter


@dataclass
class TrainingRows:
    """Each array has an entry for each row of `X`.

    Attributes
    ----------
    codes : ndarray
        Positions in the schema's classes.
    units : ndarray
        Rows that share a number are never parted: copies, a group, a synthetic row and its seed.
    times : ndarray, optional
        Set when the folds follow time.
    extremity : ndarray, optional
        A numeric target's values, signed so that the rare end is the high one.
    synthetic : ndarray of bool, optional
        Set once a sampler has run.
    """

    X: pd.DataFrame
    codes: Array
    units: Array
    weights: Array | None = None
    times: Array | None = None
    extremity: Array | None = None
    synthetic: Array | None = None

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def is_real(self) -> Array:
        return np.ones(len(self), bool) if self.synthetic is None else ~self.synthetic

    @property
    def splitter(self) -> Splitter:
        return Splitter(self.codes, self.units, self.times)

    @property
    def has_weight(self) -> Array:
        """Whether each row counts. One with a weight of 0 is as good as absent."""
        return np.ones(len(self), bool) if self.weights is None else self.weights > 0

    def with_weight(self) -> Self:
        """Return the rows that count."""
        return self if self.has_weight.all() else self.take(np.flatnonzero(self.has_weight))

    def time_order(self) -> Array:
        """Return the rows' positions from earliest to latest, or as they are without times."""
        return np.arange(len(self)) if self.times is None else np.argsort(self.times, kind="stable")

    def in_folds(self, folds: list[Fold]) -> Iterator[tuple[Self, pd.DataFrame]]:
        """Yield each fold's training rows and its test table, for `cross_fit`."""
        return ((self.take(train), self.X.iloc[test]) for train, test in folds)

    def take(self, positions: Array, X: pd.DataFrame | None = None) -> Self:
        """Those rows. With `X`, its rows inherit all else from them, as from their seeds."""
        arrays: dict[str, Any] = {
            key.name: values[positions]
            for key in fields(self)[1:]
            if (values := getattr(self, key.name)) is not None
        }
        return replace(self, X=self.X.iloc[positions] if X is None else X, **arrays)
