"""What every imputer shares: column types, the rules for odd columns, and indicators."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from rarefold._core.compact import CompactState
from rarefold._core.errors import RarefoldError, counted, listing, warn
from rarefold._core.frames import as_pandas, checked_frame, feature_names, like_input
from rarefold._core.numerics import (
    Array,
    as_floats,
    by_frequency,
    codes_in,
    column_quantiles,
    is_number,
    refuse_infinity,
    unused_name,
)

EMPTY_CATEGORY = "missing"


class Imputer(CompactState, TransformerMixin, BaseEstimator):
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

    def _typical(self, values: Array) -> Array:
        """For each column of numbers, which may have gaps."""
        return column_quantiles(values, [0.5])[0]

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
        context, gaps = self._context(), frame.isna().to_numpy().sum(axis=0).tolist()
        for position, (name, dtype) in enumerate(
            zip(frame.columns.tolist(), frame.dtypes, strict=True)
        ):
            if dtype.kind in "mM" or name in context:
                continue
            if gaps[position] == len(frame):
                self.empty_.append(position)
                continue
            if gaps[position]:
                self.with_gaps_.append(position)
            self.columns_.append(position)
            self.categories_.append(
                None if is_number(dtype) else by_frequency(frame.iloc[:, position])
            )
        if self.empty_:
            warn(
                f"The training data has no values in {counted(len(self.empty_), 'column')}: "
                f"{listing(frame.columns[self.empty_])}. With nothing to learn from, missing "
                f"values there become 0, or {EMPTY_CATEGORY!r} in text. Drop any such column, or "
                "fit on rows that have values in it."
            )
        values, self.statistics_ = self._matrix(frame), np.zeros(len(self.columns_))
        if len(numbers := self._number_slots()):
            self.statistics_[numbers] = self._typical(values[:, numbers])
        if self.columns_:
            self._learn(values)
        return self

    def transform(self, X: Any) -> Any:
        check_is_fitted(self, "statistics_")
        given = as_pandas(X)
        frame = checked_frame(self, given, reset=False)
        filled = self._with_indicators(self._filled(frame), frame)
        return (
            like_input(filled, X)
            if isinstance(given, pd.DataFrame)
            else filled.to_numpy(frame.dtypes.iloc[0])
        )

    def _filled(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Columns of numbers are filled together, since a wide table has thousands."""
        values = self._matrix(frame)
        unknown, filled = np.isnan(values), frame.copy(deep=False)
        if len(slots := np.flatnonzero(unknown.any(axis=0))):
            fills = values[:, slots]
            estimates = self._fill(values, frame)[:, slots]
            estimates = np.where(np.isnan(estimates), self.statistics_[slots], estimates)
            np.copyto(fills, estimates, where=unknown[:, slots])
            is_level = np.array([bool(self.categories_[slot]) for slot in slots])
            filled = _with_numbers(
                filled, np.take(self.columns_, slots[~is_level]), fills[:, ~is_level]
            )
            for slot, codes in zip(slots[is_level], fills.T[is_level], strict=True):
                column = frame.iloc[:, self.columns_[slot]]
                if (gaps := column.isna().to_numpy()).any():
                    filled.isetitem(
                        self.columns_[slot], _put(column, gaps, codes[gaps], self.categories_[slot])
                    )
        for position in self.empty_:
            column = frame.iloc[:, position]
            gaps, words = column.isna().to_numpy(), not is_number(column.dtype)
            column, levels = (column.astype("str"), [EMPTY_CATEGORY]) if words else (column, None)
            filled.isetitem(position, _put(column, gaps, np.zeros(gaps.sum()), levels))
        return filled

    def _with_indicators(self, filled: pd.DataFrame, frame: pd.DataFrame) -> pd.DataFrame:
        if dropped := self._dropped():
            filled = filled.drop(columns=dropped, errors="ignore")
        if not (indicated := self._indicated()):
            return filled
        flags = frame.isna().to_numpy()[:, indicated].astype(np.float64)
        names = self._indicator_names(getattr(self, "feature_names_in_", None))
        return pd.concat([filled, pd.DataFrame(flags, frame.index, names, copy=False)], axis=1)

    def _indicator_names(self, names: Any) -> list[str]:
        taken = set(names := feature_names(self) if names is None else names)
        return [unused_name(f"{names[at]}_was_missing", taken) for at in self._indicated()]

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        names = feature_names(self, input_features)
        kept = [name for name in names if name not in self._dropped()]
        return np.array(kept + self._indicator_names(names), dtype=object)

    def _number_slots(self) -> Array:
        return np.flatnonzero([not categories for categories in self.categories_])

    def _indicated(self) -> list[int]:
        return self.with_gaps_ if self.add_indicator else []

    def _matrix(self, frame: pd.DataFrame) -> Array:
        values = np.empty((len(frame), len(self.columns_)), order="F")
        for slot, categories in enumerate(self.categories_):
            if categories:
                codes = codes_in(frame.iloc[:, self.columns_[slot]], categories)
                values[:, slot] = np.where(codes < 0, np.nan, codes)
        slots = self._number_slots()
        numbers = frame.take(np.array(self.columns_, np.intp)[slots], axis=1)
        try:
            values[:, slots] = block = as_floats(numbers)
        except (TypeError, ValueError):
            values[:, slots] = block = np.transpose(
                [_as_numbers(one) for _, one in numbers.items()]
            )
        refuse_infinity(block, numbers.columns)
        return values

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _as_numbers(column: pd.Series) -> Array:
    try:
        return column.to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        message = f"Column {column.name!r} held numbers in training, and now {error}."
        raise RarefoldError(message) from None


def _with_numbers(frame: pd.DataFrame, positions: Array, values: Array) -> pd.DataFrame:
    """With these values in those columns. One of float32 stays so."""
    if not len(positions):
        return frame
    is_single = np.array([dtype == np.float32 for dtype in frame.dtypes.to_numpy()[positions]])
    others = np.delete(np.arange(frame.shape[1]), positions)
    parts = [frame.take(others, axis=1)] + [
        pd.DataFrame(values[:, chosen].astype(dtype, copy=False), frame.index, copy=False)
        for chosen, dtype in ((~is_single, np.float64), (is_single, np.float32))
        if chosen.any()
    ]
    order = np.argsort(np.concatenate([others, positions[~is_single], positions[is_single]]))
    joined = pd.concat(parts, axis=1, ignore_index=True).take(order, axis=1)
    return joined.set_axis(frame.columns, axis=1)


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
