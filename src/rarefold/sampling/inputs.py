"""A sampler's input as numbers, and its output back in the input's form."""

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

MAX_DENSE_CELLS = 20_000_000
SURVEY_ROWS = 4_000


class Labelled:
    """Rows and labels, with the columns that may be perturbed as one float matrix.

    Categories, booleans and two-valued numbers are never perturbed. A synthetic row takes
    them from its seed row, which keeps their proportions and keeps one-hot blocks one-hot.
    """

    def __init__(self, sampler: Any, X: Any, y: Any) -> None:
        self.original_X, self.original_y = X, y
        X, y = as_pandas(X), as_pandas(y) if is_polars(y) else y
        self.given_X, self.given_y = X, y
        self.table = self._check_rows(X)
        validate_data(sampler, X if self.is_frame else self.table, y, skip_check_array=True)
        self.codes, self.classes = self._check_labels(y)
        check_consistent_length(self.table, self.codes)
        self.counts = np.bincount(self.codes)

        positions, numbers = self._numbers()
        survey = numbers[evenly(len(numbers), SURVEY_ROWS)]
        flags = _confirm(_two_valued, survey, numbers)
        if flags.any():
            positions, numbers, survey = positions[~flags], numbers[:, ~flags], survey[:, ~flags]
        self.continuous, self.matrix = positions, numbers
        self.centre = survey.mean(axis=0, dtype=np.float64).astype(numbers.dtype)
        self.scale = spread(survey)
        self.whole = _confirm(lambda part: (part == np.rint(part)).all(axis=0), survey, numbers)
        # Counts stay counts after imputation has put fractions in some of their cells.
        mostly_whole = (survey == np.rint(survey)).mean(axis=0) >= 0.5
        self.counted = np.zeros(len(positions), dtype=bool)
        self.counted[mostly_whole] = numbers[:, mostly_whole].min(axis=0, initial=0) >= 0

    @property
    def is_frame(self) -> bool:
        return isinstance(self.given_X, pd.DataFrame)

    def _check_rows(self, X: Any) -> Any:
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

    def _numbers(self) -> tuple[Array, Array]:
        if self.is_frame:
            names, positions = self.table.columns, number_positions(self.table)
            chosen = self.table.iloc[:, positions]
            single = all(dtype == np.float32 for dtype in chosen.dtypes)
            numbers = as_floats(chosen, np.float32 if single else np.float64)
        else:
            names = positions = np.arange(self.table.shape[1])
            single = self.table.dtype == np.float32
            numbers = self.table.astype(np.float32 if single else np.float64, copy=False)
        # One matrix product finds a gap or infinity without a mask the size of the table.
        with np.errstate(all="ignore"):
            finite = np.isfinite(np.ones(len(numbers), numbers.dtype) @ numbers).all()
        if self.is_frame or not finite:
            gaps = np.array(pd.isna(self.table).any(axis=0), dtype=bool)
            if self.is_frame:
                # Imputers pass dates through, and a synthetic row only copies them.
                gaps &= np.array([dtype.kind not in "mM" for dtype in self.table.dtypes])
            if gaps.any():
                raise RarefoldError(
                    f"There are missing values (NaN) in columns {listing(names[gaps])}. "
                    "Put an imputer, such as rarefold.EMImputer, before the sampler."
                )
            refuse_infinity(numbers, names[positions])
        else:
            refuse_huge(numbers, names[positions])
        return positions, numbers

    def standardised(self, rows: Any = slice(None)) -> Array:
        return (self.matrix[rows] - self.centre) / self.scale

    def discrete_codes(self) -> dict[int, Array]:
        """Integer codes of each column that is not perturbed, by its position."""
        others = np.setdiff1d(np.arange(self.table.shape[1]), self.continuous).tolist()
        if self.is_frame:
            numbered = self.table.set_axis(range(self.table.shape[1]), axis=1).take(others, axis=1)
            floats = float_columns(numbered)
            columns = (floats[at] if at in floats else numbered[at] for at in others)
        else:
            columns = (self.table[:, at] for at in others)
        return {
            position: pd.factorize(column, use_na_sentinel=False)[0]
            for position, column in zip(others, columns, strict=True)
        }

    def with_indicators(self) -> Array:
        """All columns as numbers fit for distances: standardised, or one-hot."""
        blocks = [
            np.argsort(-np.bincount(codes), kind="stable")[:50, None] == codes
            for codes in self.discrete_codes().values()
        ]
        indicators = np.vstack([np.empty((0, len(self.codes)), bool), *blocks]).T
        return np.hstack([self.standardised(), indicators], dtype=self.matrix.dtype)

    def to_units(self, standardised: Array, out: Array) -> None:
        """Undo the standardisation into `out`, with whole numbers whole and counts not negative."""
        np.multiply(standardised, self.scale, out=out)
        out += self.centre
        if self.whole.any():
            np.rint(out, out=out, where=self.whole)
        if self.counted.any():
            np.maximum(out, 0, out=out, where=self.counted)

    def rows_like(
        self, sources: Array, n_real: int, values: Array, donors: dict[int, Array]
    ) -> Any:
        """Rows `sources` in the input's form, with new numbers in all but the first `n_real`.

        `values` has a row for every output row, of which only the synthetic ones are set.
        `donors` overrides, for a discrete column, the rows that synthetic rows copy from.
        """
        if self.is_frame:
            frame = self._frame_like(sources, n_real, values[n_real:], donors)
            return like_input(frame, self.original_X)
        if values.shape[1] == self.table.shape[1] and values.dtype == self.table.dtype:
            rows = values
            np.take(self.table, sources[:n_real], axis=0, out=rows[:n_real], mode="clip")
        else:
            rows = self.table[sources]
            rows[n_real:, self.continuous] = _within(values[n_real:], rows.dtype)
            for position, donor in donors.items():
                rows[n_real:, position] = self.table[donor, position]
        if sparse.issparse(self.given_X):
            return type(self.given_X)(rows)
        return rows.tolist() if isinstance(self.given_X, list) else rows

    def _frame_like(self, sources: Array, n_real: int, new: Array, donors: dict[int, Array]) -> Any:
        slots = {int(position): slot for slot, position in enumerate(self.continuous)}
        types, blocks, columns = self.table.dtypes.tolist(), [], {}
        # A wide table's plain numbers and flags are taken a type at a time.
        alike: dict[Any, list[int]] = {}
        for position, dtype in enumerate(types):
            if isinstance(dtype, np.dtype) and dtype.kind in "fiub" and position not in donors:
                alike.setdefault((dtype, position in slots), []).append(position)
                continue
            column = self.table.iloc[:, position]
            if position in slots:
                made = pd.Series(_within(new[:, slots[position]], dtype))
            else:
                made = column.iloc[donors.get(position, sources[n_real:])]
            parts = [column.iloc[sources[:n_real]], made.astype(dtype)]
            columns[position] = pd.concat(parts, ignore_index=True)
        for (dtype, is_continuous), positions in alike.items():
            cells = self.table.take(positions, axis=1).to_numpy(dtype)[sources]
            if is_continuous:
                cells[n_real:] = _within(new[:, [slots[position] for position in positions]], dtype)
            blocks.append(pd.DataFrame(cells, columns=positions, copy=False))
        blocks.append(pd.DataFrame(columns, copy=False))
        frame = side_by_side(blocks, list(range(len(types)))).set_axis(self.table.columns, axis=1)
        return frame.set_axis(_index_like(self.table.index, sources, n_real))

    def labels_like(self, sources: Array, n_real: int) -> Any:
        y = self.given_y
        if isinstance(y, pd.Series | pd.DataFrame):
            labels = y.iloc[sources].set_axis(_index_like(y.index, sources, n_real))
            return like_input(labels, self.original_y)
        labels = np.asarray(y)[sources]
        labels = labels if self.one_hot_labels else labels.ravel()
        return labels.tolist() if isinstance(y, list) else labels


def _two_valued(numbers: Array) -> Array:
    return ((numbers == numbers.min(axis=0)) | (numbers == numbers.max(axis=0))).all(axis=0)


def _confirm(holds: Any, survey: Array, numbers: Array) -> Array:
    """The columns in which a property holds, reading in full only those that pass the survey."""
    found = holds(survey)
    if found.any() and len(survey) < len(numbers):
        found[found] = holds(numbers[:, found])
    return found


def _within(values: Array, dtype: Any) -> Array:
    """Clip to what an integer type can hold, so that casting never wraps round."""
    plain = getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype))
    if plain.kind not in "iu":
        return values
    limits = np.iinfo(plain)
    # The greatest 64-bit integer rounds up, out of range, as a float.
    return np.clip(values, limits.min, np.floor(np.nextafter(float(limits.max) + 1, 0)))


def _index_like(index: pd.Index, sources: Array, n_real: int) -> pd.Index:
    """Real rows keep their index. Synthetic rows count on from an integer one.

    Under any other index, they get their seed's label and a number: "r7 synthetic 1".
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
