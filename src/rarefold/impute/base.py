"""The base class of the imputers, which handles dtypes, empty columns and missing indicators."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from rarefold._core.compact import CompactState
from rarefold._core.disclosure import NAMED_ROWS, named_levels, pooled_quantiles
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
    spread,
    unused_name,
)

EMPTY_CATEGORY = "missing"


class Imputer(CompactState, TransformerMixin, BaseEstimator):
    """Base class for transformers that fill missing values and change no observed cell.

    A subclass implements `_learn` and `_fill`. Both see a float matrix of the columns that had a
    value in training, with each category as its index (0 is the most frequent). A category that
    training never had, or had in too few rows to store, is NaN there, and is returned unchanged.

    A column with no value in training gives a warning, and is filled with 0 or "missing". Dates
    pass through. The output is a DataFrame if the input is one.

    Attributes
    ----------
    statistics_ : ndarray
        For each column of the matrix, the value that is imputed when nothing better is known.
    columns_ : list of int
        For each column of the matrix, its position in the input.
    categories_ : list
        For each column of the matrix, its categories by frequency, or None if it is numeric.
    empty_, with_gaps_ : list of int
        The positions of the input columns in which all, and only some, training values were
        missing.
    """

    add_indicator: bool

    def _learn(self, values: Array) -> None:
        """Fit to the training matrix."""

    def _fill(self, values: Array, frame: pd.DataFrame) -> Array:
        """Return the matrix with missing values filled. Any that remain get `statistics_`.

        `frame` has the same rows with all their input columns. `values` may be changed in place.
        """
        return values

    def _check_parameters(self, frame: pd.DataFrame) -> None:
        """Raise an error for a parameter that is out of range."""

    def _typical(self, values: Array) -> Array:
        """Return the fallback value of each numeric column, ignoring NaN: by default its median."""
        return column_quantiles(values, [0.5])[0]

    def _context(self) -> list[str]:
        """Return the names of the columns that are read and never filled, such as the time."""
        return []

    def _dropped(self) -> list[str]:
        """Return the names of the input columns that the output leaves out."""
        return []

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn how to fill each column.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : ignored

        Returns
        -------
        self
        """
        frame = checked_frame(self, X, reset=True)
        self._check_parameters(frame)
        self.columns_: list[int] = []
        self.categories_: list[list[Any] | None] = []
        self.empty_: list[int] = []
        self.with_gaps_: list[int] = []
        context = self._context()
        names = frame.columns.tolist()
        n_missing = frame.isna().to_numpy().sum(axis=0).tolist()
        for position, dtype in enumerate(frame.dtypes):
            if dtype.kind in "mM" or names[position] in context:
                continue
            if n_missing[position] == len(frame):
                self.empty_.append(position)
                continue
            if n_missing[position]:
                self.with_gaps_.append(position)
            self.columns_.append(position)
            self.categories_.append(
                None if is_number(dtype) else _categories(frame.iloc[:, position])
            )
        if self.empty_:
            warn(
                f"The training data has no values in {counted(len(self.empty_), 'column')}: "
                f"{listing(frame.columns[self.empty_])}. With nothing to learn from, missing "
                f"values there become 0, or {EMPTY_CATEGORY!r} in text. Drop any such column, or "
                "fit on rows that have values in it."
            )
        values = self._matrix(frame)
        self.statistics_ = np.zeros(len(self.columns_))
        numeric = self._numeric_columns()
        if len(numeric):
            self.statistics_[numeric] = self._typical(values[:, numeric])
        if self.columns_:
            self._learn(values)
        return self

    def transform(self, X: Any) -> Any:
        """Fill the missing values.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        DataFrame or ndarray
            Like `X`, and with indicator columns if they were asked for.
        """
        check_is_fitted(self, "statistics_")
        table = as_pandas(X)
        frame = checked_frame(self, table, reset=False)
        filled = self._with_indicators(self._filled(frame), frame)
        if isinstance(table, pd.DataFrame):
            return like_input(filled, X)
        return filled.to_numpy(frame.dtypes.iloc[0])

    def _filled(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return a copy of the frame with its missing values filled."""
        values = self._matrix(frame)
        is_missing = np.isnan(values)
        filled = frame.copy(deep=False)
        incomplete = np.flatnonzero(is_missing.any(axis=0))
        if len(incomplete):
            completed = values[:, incomplete]
            estimates = self._fill(values, frame)[:, incomplete]
            estimates = np.where(np.isnan(estimates), self.statistics_[incomplete], estimates)
            np.copyto(completed, estimates, where=is_missing[:, incomplete])
            is_text = np.array([bool(self.categories_[index]) for index in incomplete])
            # Numeric columns are replaced together, since a wide table has thousands.
            numeric_positions = np.take(self.columns_, incomplete[~is_text])
            filled = _replace_numeric_columns(filled, numeric_positions, completed[:, ~is_text])
            for index, codes in zip(incomplete[is_text], completed.T[is_text], strict=True):
                column = frame.iloc[:, self.columns_[index]]
                # An unseen category is NaN in the matrix, and must not be overwritten.
                mask = column.isna().to_numpy()
                if mask.any():
                    column = _fill_column(column, mask, codes[mask], self.categories_[index])
                    filled.isetitem(self.columns_[index], column)
        for position in self.empty_:
            filled.isetitem(position, _fill_unlearned_column(frame.iloc[:, position]))
        return filled

    def _with_indicators(self, filled: pd.DataFrame, frame: pd.DataFrame) -> pd.DataFrame:
        """Drop the `_dropped` columns from `filled`, and append 0/1 flags of what `frame` lacks."""
        dropped = self._dropped()
        if dropped:
            filled = filled.drop(columns=dropped, errors="ignore")
        indicated = self._indicated()
        if not indicated:
            return filled
        flags = frame.isna().to_numpy()[:, indicated].astype(np.float64)
        names = self._indicator_names(getattr(self, "feature_names_in_", None))
        return pd.concat([filled, pd.DataFrame(flags, frame.index, names, copy=False)], axis=1)

    def _indicator_names(self, input_names: Any) -> list[str]:
        """Return the names of the indicator columns, which differ from all the input's names."""
        names = feature_names(self) if input_names is None else input_names
        taken = set(names)
        return [
            unused_name(f"{names[position]}_was_missing", taken) for position in self._indicated()
        ]

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Name the output's columns.

        Parameters
        ----------
        input_features : array-like of str, optional
            By default, the names that `fit` saw.

        Returns
        -------
        ndarray of str
            Any indicator columns come last.
        """
        names = feature_names(self, input_features)
        kept = [name for name in names if name not in self._dropped()]
        return np.array(kept + self._indicator_names(names), dtype=object)

    def _numeric_columns(self) -> Array:
        """Return the indices of the numeric columns of the matrix."""
        return np.flatnonzero([not categories for categories in self.categories_])

    def _indicated(self) -> list[int]:
        """Return the positions of the input columns that get an indicator column."""
        return self.with_gaps_ if self.add_indicator else []

    def _matrix(self, frame: pd.DataFrame) -> Array:
        """Return the float matrix that subclasses see, with categories as indices."""
        values = np.empty((len(frame), len(self.columns_)), order="F")
        for index, categories in enumerate(self.categories_):
            if categories:
                codes = codes_in(frame.iloc[:, self.columns_[index]], categories)
                values[:, index] = np.where(codes < 0, np.nan, codes)
        numeric = self._numeric_columns()
        numbers = frame.take(np.array(self.columns_, np.intp)[numeric], axis=1)
        try:
            block = as_floats(numbers)
        except (TypeError, ValueError):
            # Converting one column at a time lets the error name the column.
            block = np.transpose([_as_numbers(column) for _, column in numbers.items()])
        values[:, numeric] = block
        refuse_infinity(block, numbers.columns)
        return values

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _categories(column: pd.Series) -> list[Any]:
    """Return the levels that a model may store, most frequent first."""
    levels = by_frequency(column)
    if len(column) < 2 * NAMED_ROWS:  # too few rows for a model, and for any level to be common
        return levels
    counts = column.value_counts().to_dict()
    return named_levels({level: counts[level] for level in levels}) or [EMPTY_CATEGORY]


def pooled_range(values: Array) -> tuple[Array, Array]:
    """Return the means of each column's few lowest and highest values, which are no one row's.

    A column with fewer values than that gives NaN.
    """
    low, high = pooled_quantiles(values, [0, 1])
    return low, high


def _as_numbers(column: pd.Series) -> Array:
    try:
        return column.to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        message = f"Column {column.name!r} held numbers in training, and now {error}."
        raise RarefoldError(message) from None


def _replace_numeric_columns(frame: pd.DataFrame, positions: Array, values: Array) -> pd.DataFrame:
    """Return the frame with `values` in the columns at `positions`, keeping float32 as float32."""
    if not len(positions):
        return frame
    is_float32 = np.array([dtype == np.float32 for dtype in frame.dtypes.to_numpy()[positions]])
    unchanged = np.delete(np.arange(frame.shape[1]), positions)
    blocks = [frame.take(unchanged, axis=1)]
    for chosen, dtype in ((~is_float32, np.float64), (is_float32, np.float32)):
        if chosen.any():
            block = values[:, chosen].astype(dtype, copy=False)
            blocks.append(pd.DataFrame(block, frame.index, copy=False))
    order = np.argsort(np.concatenate([unchanged, positions[~is_float32], positions[is_float32]]))
    joined = pd.concat(blocks, axis=1, ignore_index=True).take(order, axis=1)
    return joined.set_axis(frame.columns, axis=1)


def _fill_unlearned_column(column: pd.Series) -> pd.Series:
    """Fill a column that was empty in training: with 0 if it is numeric, else with "missing"."""
    if is_number(column.dtype):
        return column.astype(np.float32 if column.dtype == np.float32 else np.float64).fillna(0)
    return column.astype("str").fillna(EMPTY_CATEGORY)


def _fill_column(column: pd.Series, mask: Array, fills: Array, categories: Any) -> pd.Series:
    """Return a copy of the column, with the `categories` at the indices `fills` where `mask`."""
    levels = np.array(categories, dtype=object)[fills.astype(np.intp)]
    if isinstance(column.dtype, pd.CategoricalDtype):
        absent = [level for level in pd.unique(levels) if level not in column.cat.categories]
        column = column.cat.add_categories(absent)
    # A batch in which a text column is empty arrives as floats.
    column = column.astype(object) if is_number(column.dtype) else column.copy()
    column.iloc[np.flatnonzero(mask)] = levels.tolist()
    return column


# Converting an imputer's matrix to standardised and one-hot columns, and back.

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
        For each input column, its `pooled_range` and whether it is categorical.
    owner, level : ndarray
        For each design column, the input column that it comes from and the category it encodes.
    centre, scale : ndarray
        For each design column, what is subtracted from it and what it is then divided by.
    """

    def __init__(self, values: Array, categories: list[list[Any] | None]) -> None:
        self.is_text = np.array([bool(levels) for levels in categories])
        extremes = np.fmin.reduce(values), np.fmax.reduce(values)
        self.low, self.high = np.where(self.is_text, extremes, pooled_range(values))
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
