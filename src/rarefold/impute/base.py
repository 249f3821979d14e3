"""What every imputer shares: column types, the rules for odd columns, and indicators."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from rarefold.errors import RarefoldError
from rarefold.frames import as_pandas, checked_frame, feature_names, like_input
from rarefold.numerics import (
    Array,
    by_frequency,
    codes_in,
    is_number,
    refuse_infinity,
    unused_name,
)

EMPTY_CATEGORY = "missing"


class Imputer(TransformerMixin, BaseEstimator):
    """Fills gaps and changes no observed cell. A subclass writes `_learn` and `_fill`.

    Both see a float matrix of the columns that had a value in training, with categories as
    codes (0 is the most frequent). A category first seen later counts there as a gap, and is
    returned as it came. A column with no value in training is filled with 0 or "missing".
    Dates pass through. A DataFrame returns as a DataFrame.

    Attributes
    ----------
    statistics_ : ndarray
        For each column of that matrix, what a gap gets when nothing better is known.
    """

    add_indicator: bool

    def _learn(self, values: Array) -> None:
        """Fit to the training matrix."""

    def _fill(self, values: Array, frame: pd.DataFrame) -> Array:
        """The matrix with gaps filled. Those left get `statistics_`."""
        return values

    def _check_parameters(self, frame: pd.DataFrame) -> None:
        """Raise for a parameter that is out of range."""

    def _typical(self, observed: Array) -> float:
        return float(np.median(observed))

    def _context(self) -> list[str]:
        """Columns that are read and never filled."""
        return []

    def _dropped(self) -> list[str]:
        return []

    def fit(self, X: Any, y: Any = None) -> Self:
        frame = checked_frame(self, X, reset=True)
        self._check_parameters(frame)
        self.columns_: list[int] = []
        self.categories_: list[list[Any] | None] = []
        self.empty_: list[int] = []
        self.with_gaps_: list[int] = []
        for position, (name, column) in enumerate(frame.items()):
            if column.dtype.kind in "mM" or name in self._context():
                continue
            if (gaps := int(column.isna().sum())) == len(column):
                self.empty_.append(position)
                continue
            if gaps:
                self.with_gaps_.append(position)
            self.columns_.append(position)
            self.categories_.append(None if is_number(column.dtype) else by_frequency(column))
        values = self._matrix(frame)
        self.statistics_ = np.array(
            [
                0.0 if categories else self._typical(column[~np.isnan(column)])
                for column, categories in zip(values.T, self.categories_, strict=True)
            ]
        )
        if self.columns_:
            self._learn(values)
        return self

    def transform(self, X: Any) -> Any:
        check_is_fitted(self, "statistics_")
        given = as_pandas(X)
        frame = checked_frame(self, given, reset=False)
        values = self._matrix(frame)
        if np.isnan(values).any():
            values = self._fill(values, frame)
        columns = [column for _, column in frame.items()]
        flags = [columns[at].isna().astype(np.float64) for at in self._indicated()]
        for slot, position in enumerate(self.columns_):
            if (gaps := columns[position].isna().to_numpy()).any():
                fills = values[gaps, slot]
                fills[np.isnan(fills)] = self.statistics_[slot]
                columns[position] = _put(columns[position], gaps, fills, self.categories_[slot])
        for position in self.empty_:
            column = columns[position]
            gaps, words = column.isna().to_numpy(), not is_number(column.dtype)
            column = column.astype("str") if words else column
            columns[position] = _put(
                column, gaps, np.zeros(gaps.sum()), [EMPTY_CATEGORY] if words else None
            )
        kept = [column for column in columns if column.name not in self._dropped()]
        filled = pd.concat([*kept, *flags], axis=1)
        if not isinstance(given, pd.DataFrame):
            return filled.to_numpy(frame.dtypes.iloc[0])
        added = list(self.get_feature_names_out()[len(kept) :])
        return like_input(filled.set_axis([column.name for column in kept] + added, axis=1), X)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        names = feature_names(self, input_features)
        flags = [unused_name(f"{names[at]}_was_missing", names) for at in self._indicated()]
        return np.array([n for n in names if n not in self._dropped()] + flags, dtype=object)

    def _indicated(self) -> list[int]:
        return self.with_gaps_ if self.add_indicator else []

    def _matrix(self, frame: pd.DataFrame) -> Array:
        values = np.empty((len(frame), len(self.columns_)), order="F")
        for slot, position in enumerate(self.columns_):
            column = frame.iloc[:, position]
            if categories := self.categories_[slot]:
                codes = codes_in(column, categories)
                values[:, slot] = np.where(codes < 0, np.nan, codes)
                continue
            try:
                values[:, slot] = column.to_numpy(np.float64, na_value=np.nan)
            except (TypeError, ValueError) as error:
                message = f"Column {column.name!r} held numbers in training, and now {error}."
                raise RarefoldError(message) from None
        refuse_infinity(values, frame.columns[self.columns_])
        return values

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _put(column: pd.Series, gaps: Array, fills: Array, categories: list[Any] | None) -> pd.Series:
    if categories is None:
        single = column.dtype == np.float32
        values = column.to_numpy(np.float32 if single else np.float64, na_value=np.nan, copy=True)
        values[gaps] = fills
        return pd.Series(values, column.index, name=column.name, copy=False)
    words = np.array(categories, dtype=object)[fills.astype(np.intp)]
    if isinstance(column.dtype, pd.CategoricalDtype):
        absent = [word for word in pd.unique(words) if word not in column.cat.categories]
        column = column.cat.add_categories(absent)
    # A batch in which a text column is empty arrives as floats.
    column = column.astype(object) if is_number(column.dtype) else column.copy()
    column.iloc[np.flatnonzero(gaps)] = words.tolist()
    return column
