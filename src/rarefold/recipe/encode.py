"""A filled table as the matrix that a classifier takes."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, RobustScaler, StandardScaler

from rarefold.errors import RarefoldError
from rarefold.tables.columns import Array, as_floats, by_frequency, codes_in, evenly, is_number

MAX_LEVELS = 50
FIT_ROWS = 200_000
# Far beyond any scaled value seen in training, and within what a tree's float32 holds.
LARGEST = 1e30
_SCALERS = {
    "standard": StandardScaler,
    "minmax": MinMaxScaler,
    "robust": RobustScaler,
    "none": FunctionTransformer,
}


class Encoder(TransformerMixin, BaseEstimator):
    """Scale numbers, and one-hot the 50 commonest values of each text column.

    Any other value is all zeros. A column that was constant in training is left out, so that
    what it holds later changes no prediction. Columns of 0 and 1 are not scaled, since a rare 1
    would otherwise outweigh every other column in a distance.
    """

    def __init__(self, scaling: str = "standard") -> None:
        self.scaling = scaling

    def fit(self, X: Any, y: Any = None) -> Self:
        self.numbers_: list[Any] = []
        self.flags_: list[Any] = []
        self.levels_: list[tuple[Any, list[Any]]] = []
        frame = pd.DataFrame(X, copy=False)
        for name, column in frame.items():
            if not is_number(column.dtype):
                if len(levels := by_frequency(column)[:MAX_LEVELS]) > 1:
                    self.levels_.append((name, levels[1:] if len(levels) == 2 else levels))
            elif column.min() < column.max():
                is_flag = column.max() == 1 and column.isin([0, 1]).all()
                (self.flags_ if is_flag else self.numbers_).append(name)
        if not (self.numbers_ or self.flags_ or self.levels_):
            raise RarefoldError("Every column is constant, so there is nothing to learn from.")
        if self.numbers_:
            survey = frame.iloc[evenly(len(frame), FIT_ROWS)]
            self.scaler_ = _SCALERS[self.scaling]().fit(as_floats(survey[self.numbers_]))
        return self

    def transform(self, X: Any) -> Array:
        frame, scaled = pd.DataFrame(X, copy=False), len(self.numbers_)
        start = scaled + len(self.flags_)
        matrix = np.zeros((len(frame), start + sum(len(levels) for _, levels in self.levels_)))
        if scaled:
            numbers = self.scaler_.transform(as_floats(frame[self.numbers_]))
            np.clip(numbers, -LARGEST, LARGEST, out=matrix[:, :scaled])
        matrix[:, scaled:start] = as_floats(frame[self.flags_])
        for name, levels in self.levels_:
            codes = codes_in(frame[name], levels)
            matrix[np.flatnonzero(codes >= 0), start + codes[codes >= 0]] = 1
            start += len(levels)
        return matrix

    def owners(self) -> list[Any]:
        """For each column of the matrix, the table's column that it comes from."""
        blocks = [name for name, levels in self.levels_ for _ in levels]
        return [*self.numbers_, *self.flags_, *blocks]
