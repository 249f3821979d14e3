"""Converting a sampler's input to a float matrix, and its output back to the input's types."""

from typing import Any

import numpy as np
import pandas as pd
from imblearn.utils import check_target_type
from scipy import sparse
from sklearn.utils import check_array, check_consistent_length
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from rarefold._core.errors import RarefoldError, listing
from rarefold._core.frames import as_pandas, is_polars, like_input
from rarefold._core.numerics import (
    Array,
    as_floats,
    evenly,
    float_columns,
    number_positions,
    refuse_huge,
    refuse_infinity,
    side_by_side,
    spread,
)

# The largest sparse matrix that is made dense: 160 MB of float64, before any new row.
MAX_DENSE_CELLS = 20_000_000
# Means and scales come from a subsample, so that a large table is not read in full for them.
SUBSAMPLE_ROWS = 4_000
# So many rows show of most columns that they have more than two values.
FIRST_ROWS = 16
# Only a column's most frequent categories are one-hot encoded, to bound the matrix's width.
MAX_ONE_HOT_CATEGORIES = 50


class Labelled:
    """A sampler's checked rows and labels, with the continuous columns as one float matrix.

    Only continuous columns are perturbed. The others (categories, booleans and two-valued numbers)
    are discrete: a synthetic row copies them from the real row that it was made from, its seed.
    That keeps their proportions, and keeps one-hot blocks one-hot.

    Attributes
    ----------
    table : DataFrame or ndarray
        The rows, dense and checked.
    codes, classes, counts
        Each row's class index, the sorted labels, and the number of rows in each class.
    continuous : ndarray of int
        The positions in `table` of the continuous columns.
    matrix, centre, scale : ndarray
        Those columns as floats, with their means and standard deviations.
    whole, counted : ndarray of bool
        Which columns of `matrix` hold only integers, and which are counts that cannot be negative.
    """

    def __init__(self, sampler: Any, X: Any, y: Any) -> None:
        self.original_X = X
        self.original_y = y
        X = as_pandas(X)
        y = as_pandas(y) if is_polars(y) else y
        self.given_X = X
        self.given_y = y
        self.table = self._check_rows(X)
        validate_data(sampler, X if self.is_frame else self.table, y, skip_check_array=True)
        self.codes, self.classes = self._check_labels(y)
        check_consistent_length(self.table, self.codes)
        self.counts = np.bincount(self.codes)

        positions, numbers = self._numeric_columns()
        subsample = numbers[evenly(len(numbers), SUBSAMPLE_ROWS)]
        is_binary = _two_valued_columns(subsample, numbers)
        if is_binary.any():
            positions = positions[~is_binary]
            numbers = numbers[:, ~is_binary]
            subsample = subsample[:, ~is_binary]
        self.continuous = positions
        self.matrix = numbers
        self.centre = subsample.mean(axis=0, dtype=np.float64).astype(numbers.dtype)
        self.scale = spread(subsample)
        is_whole = subsample == np.rint(subsample)
        self.whole = is_whole.all(axis=0)
        if self.whole.any() and len(subsample) < len(numbers):
            for block in np.array_split(numbers, len(numbers) // SUBSAMPLE_ROWS):
                self.whole &= (block == np.rint(block)).all(axis=0)
        # Counts stay counts after imputation has put fractions in some of their cells.
        self.counted = 2 * is_whole.sum(axis=0, dtype=np.int32) >= len(subsample)
        if self.counted.any():
            self.counted &= numbers.min(axis=0) >= 0

    @property
    def is_frame(self) -> bool:
        return isinstance(self.given_X, pd.DataFrame)

    def _check_rows(self, X: Any) -> Any:
        """Return `X` as a frame or a dense array, refusing an empty or too large one."""
        if self.is_frame:
            if X.empty:
                raise RarefoldError(f"The table is empty: its shape is {X.shape}.")
            return X
        if sparse.issparse(X):
            if np.prod(X.shape, dtype=np.int64) > MAX_DENSE_CELLS:
                raise RarefoldError(
                    f"Synthetic rows are dense, and this sparse matrix has {X.shape[0]:,} × "
                    f"{X.shape[1]:,} cells (the limit is {MAX_DENSE_CELLS:,}). Reduce it first, "
                    "with TruncatedSVD for example, or use RandomOverSampler."
                )
            X = X.toarray()
        return check_array(X, ensure_all_finite=False)

    def _check_labels(self, y: Any) -> tuple[Array, Any]:
        """Check the labels, and return each row's class index and the sorted classes."""
        self.one_hot_labels = False
        labels = y if isinstance(y, pd.Series) else np.asarray(y)
        if np.asarray(pd.isna(labels)).any():
            raise RarefoldError("Some labels are missing (NaN). Leave those rows out.")
        if labels.ndim == 1 and labels.dtype.kind in "fc":
            check_classification_targets(labels)
        elif labels.ndim != 1:
            labels, self.one_hot_labels = check_target_type(labels, indicate_one_vs_all=True)
            labels = np.ravel(labels)
        codes, classes = pd.factorize(labels, sort=True)
        if len(classes) < 2:
            raise RarefoldError("The labels hold one class, and rebalancing needs two or more.")
        return codes, list(classes)

    def _numeric_columns(self) -> tuple[Array, Array]:
        """Return the numeric columns' positions and float values, refusing NaN and infinity."""
        if self.is_frame:
            names = self.table.columns
            positions = number_positions(self.table)
            numeric = self.table.iloc[:, positions]
            is_float32 = all(dtype == np.float32 for dtype in numeric.dtypes)
            numbers = as_floats(numeric, np.float32 if is_float32 else np.float64)
        else:
            names = positions = np.arange(self.table.shape[1])
            is_float32 = self.table.dtype == np.float32
            numbers = self.table.astype(np.float32 if is_float32 else np.float64, copy=False)
        # One matrix product finds NaN or infinity without a mask the size of the table.
        with np.errstate(all="ignore"):
            finite = np.isfinite(np.ones(len(numbers), numbers.dtype) @ numbers).all()
        unchecked = positions[:0] if finite else positions
        if self.is_frame:
            # Imputers pass dates through, and a synthetic row only copies them.
            no_dates = np.flatnonzero([dtype.kind not in "mM" for dtype in self.table.dtypes])
            unchecked = np.setdiff1d(no_dates, positions) if finite else no_dates
        has_missing = np.asarray(pd.isna(self.columns_at(unchecked)).any(axis=0), bool)
        if len(with_gaps := names[unchecked[has_missing]]):
            raise RarefoldError(
                f"There are missing values (NaN) in columns {listing(with_gaps)}. "
                "Put an imputer, such as rarefold.EMImputer, before the sampler."
            )
        refuse = refuse_huge if finite else refuse_infinity
        refuse(numbers, names[positions])
        return positions, numbers

    def columns_at(self, positions: Any, rows: Any = slice(None)) -> Any:
        """Return some columns of the given rows of `table`."""
        return self.table.iloc[rows, positions] if self.is_frame else self.table[rows][:, positions]

    def standardised(self, rows: Any = slice(None)) -> Array:
        """Return the continuous columns of the given rows (by default all), standardised."""
        return (self.matrix[rows] - self.centre) / self.scale

    def discrete_codes(self) -> dict[int, Array]:
        """Return each discrete column's values as integer codes, keyed by the column's position."""
        discrete = np.setdiff1d(np.arange(self.table.shape[1]), self.continuous).tolist()
        if self.is_frame:
            numbered = self.table.set_axis(range(self.table.shape[1]), axis=1)
            numbered = numbered.take(discrete, axis=1)
            floats = float_columns(numbered)
            columns = (
                floats[position] if position in floats else numbered[position]
                for position in discrete
            )
        else:
            columns = (self.table[:, position] for position in discrete)
        return {
            position: pd.factorize(column, use_na_sentinel=False)[0]
            for position, column in zip(discrete, columns, strict=True)
        }

    def with_indicators(self) -> Array:
        """Return a matrix for distances: continuous columns standardised, and the rest one-hot."""
        blocks = [
            np.argsort(-np.bincount(codes), kind="stable")[:MAX_ONE_HOT_CATEGORIES, None] == codes
            for codes in self.discrete_codes().values()
        ]
        indicators = np.vstack([np.empty((0, len(self.codes)), bool), *blocks]).T
        return np.hstack([self.standardised(), indicators], dtype=self.matrix.dtype)

    def to_units(self, standardised: Array, out: Array) -> None:
        """Write standardised rows into `out` in their original units.

        Integer columns are rounded, and counts are kept from going negative.
        """
        np.multiply(standardised, self.scale, out=out)
        out += self.centre
        if self.whole.any():
            np.rint(out, out=out, where=self.whole)
        if self.counted.any():
            np.maximum(out, 0, out=out, where=self.counted)

    def rows_like(
        self, sources: Array, n_real: int, values: Array, donors: dict[int, Array]
    ) -> Any:
        """Return the resampled rows in the type and dtypes of the input `X`.

        The arguments are the fields of `Resampled`: the output is the input rows at `sources`, and
        all but the first `n_real` take their continuous columns from `values`. `donors` gives, for
        a discrete column, the rows to copy it from instead of the seeds.
        """
        if self.is_frame:
            frame = self._frame_like(sources, n_real, values, donors)
            return like_input(frame, self.original_X)
        if values.shape[1] == self.table.shape[1] and values.dtype == self.table.dtype:
            rows = self._with_real_rows(values, sources[:n_real])
        else:
            rows = self.table[sources]
            rows[n_real:, self.continuous] = _clip_to_dtype(values[n_real:], rows.dtype)
            for position, donor in donors.items():
                rows[n_real:, position] = self.table[donor, position]
        if sparse.issparse(self.given_X):
            return type(self.given_X)(rows)
        return rows.tolist() if isinstance(self.given_X, list) else rows

    def _with_real_rows(self, values: Array, real: Array) -> Array:
        """Write the rows of `matrix` at the positions `real` into the start of `values`."""
        is_every_row = np.array_equal(real, np.arange(len(self.matrix)))
        values[: len(real)] = self.matrix if is_every_row else self.matrix[real]
        return values

    def _frame_like(
        self, sources: Array, n_real: int, values: Array, donors: dict[int, Array]
    ) -> Any:
        """Return `rows_like` for a pandas input."""
        synthetic = values[n_real:]
        matrix_column = {int(position): index for index, position in enumerate(self.continuous)}
        dtypes = self.table.dtypes.tolist()
        blocks = []
        columns = {}
        # A wide table's plain numbers and flags are copied one dtype at a time, for speed.
        positions_by_type: dict[Any, list[int]] = {}
        for position, dtype in enumerate(dtypes):
            if isinstance(dtype, np.dtype) and dtype.kind in "fiub" and position not in donors:
                positions_by_type.setdefault((dtype, position in matrix_column), []).append(
                    position
                )
                continue
            column = self.table.iloc[:, position]
            if position in matrix_column:
                new_cells = pd.Series(_clip_to_dtype(synthetic[:, matrix_column[position]], dtype))
            else:
                new_cells = column.iloc[donors.get(position, sources[n_real:])]
            real_and_new = [column.iloc[sources[:n_real]], new_cells.astype(dtype)]
            columns[position] = pd.concat(real_and_new, ignore_index=True)
        for (dtype, is_continuous), positions in positions_by_type.items():
            if is_continuous and (dtype, len(positions)) == (values.dtype, values.shape[1]):
                cells = self._with_real_rows(values, sources[:n_real])
            else:
                cells = self.table.take(positions, axis=1).to_numpy(dtype)[sources]
                if is_continuous:
                    slots = [matrix_column[position] for position in positions]
                    cells[n_real:] = _clip_to_dtype(synthetic[:, slots], dtype)
            blocks.append(pd.DataFrame(cells, columns=positions, copy=False))
        blocks.append(pd.DataFrame(columns, copy=False))
        frame = side_by_side(blocks, list(range(len(dtypes)))).set_axis(self.table.columns, axis=1)
        return frame.set_axis(_index_like(self.table.index, sources, n_real))

    def labels_like(self, sources: Array, n_real: int) -> Any:
        """Return the labels of the input rows at `sources`, in the type of the input `y`."""
        y = self.given_y
        if isinstance(y, pd.Series | pd.DataFrame):
            labels = y.iloc[sources].set_axis(_index_like(y.index, sources, n_real))
            return like_input(labels, self.original_y)
        labels = np.asarray(y)[sources]
        labels = labels if self.one_hot_labels else labels.ravel()
        return labels.tolist() if isinstance(y, list) else labels


def _two_valued_columns(subsample: Array, numbers: Array) -> Array:
    """Return which columns have at most two values. Only those that may are read in full."""
    passes = np.ones(numbers.shape[1], bool)
    for rows in (subsample[:FIRST_ROWS], subsample, numbers):
        values = rows[:, passes]
        passes[passes] = ((values == values.min(axis=0)) | (values == values.max(axis=0))).all(0)
    return passes


def _clip_to_dtype(values: Array, dtype: Any) -> Array:
    """Return the values clipped to an integer dtype's range, so that a cast cannot wrap round."""
    numpy_dtype = getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype))
    if numpy_dtype.kind not in "iu":
        return values
    limits = np.iinfo(numpy_dtype)
    # As a float, the largest 64-bit integer rounds up and out of range, so stay just below it.
    return np.clip(values, limits.min, np.floor(np.nextafter(float(limits.max) + 1, 0)))


def _index_like(index: pd.Index, sources: Array, n_real: int) -> pd.Index:
    """Return the index of the resampled rows, in which real rows keep their labels.

    Synthetic rows count on from the largest label of an integer index. Under any other index they
    get their seed's label and a number, such as "r7 synthetic 1".
    """
    if len(sources) == n_real:
        return index[sources]
    if not pd.api.types.is_integer_dtype(index.dtype):
        seeds = index[sources[n_real:]]
        labels = seeds.get_level_values(-1)
        numbered = [f"{label} synthetic {number}" for number, label in enumerate(labels, 1)]
        while index.get_level_values(-1).astype(object).isin(numbered).any():
            numbered = [f"{label}_" for label in numbered]
        if isinstance(index, pd.MultiIndex):
            outer = [seeds.get_level_values(level) for level in range(index.nlevels - 1)]
            new = pd.MultiIndex.from_arrays([*outer, numbered], names=index.names)
            return index[sources[:n_real]].append(new)
        return index[sources[:n_real]].append(pd.Index(numbered, name=index.name))
    fresh = int(index.max()) + 1 + np.arange(len(sources) - n_real)
    return index[sources[:n_real]].append(pd.Index(fresh, name=index.name))
