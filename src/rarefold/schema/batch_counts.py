"""The counts that the batch check keeps of a file, so that the file need not fit in memory."""

from collections import Counter, defaultdict

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array, as_floats, columns_of
from rarefold.schema.column import CATEGORY, FAR_OUT_WIDTHS, FLAG, MEASURED, Column, count_levels

# One value this many range widths outside the training range is a finding by itself, unless
# training had outliers too.
EXTREME_WIDTHS = 100
# How many rows and example values are kept, which bounds the memory.
SAMPLE_ROWS = 1_000


class BatchCounts:
    """A running summary of a batch. It is the same however the batch is cut into chunks.

    Attributes
    ----------
    gaps : ndarray
        The number of missing values in each of `columns`.
    counts : dict of ndarray
        For each of the `measured` columns, how many values are "not zero", are "below" or "above"
        its typical range, and are "far" from or "extreme" for its whole range.
    sample : ndarray
        Evenly spaced rows of the `measured` columns.
    far_values : dict
        Examples of the far values, by position in `measured`.
    unseen, unseen_rows : dict
        For each categorical column, the categories that training never had, and their total count.
    """

    def __init__(self, columns: dict[str, Column]) -> None:
        self.columns = columns
        self.measured = [name for name, column in columns.items() if column.kind in MEASURED]
        self.rows = self.alarms = 0
        self.gaps = np.zeros(len(columns), np.int64)
        self.counts: dict[str, Array] = defaultdict(lambda: np.zeros(len(self.measured), np.int64))
        self.sample = np.empty((0, len(self.measured)))
        self.far_values: dict[int, list[float]] = defaultdict(list)
        self.unseen: dict[str, Counter[str]] = defaultdict(Counter)
        self.unseen_rows: Counter[str] = Counter()
        self._sample_step = 1

    def add(self, rows: pd.DataFrame, alarms: Array) -> None:
        """Count a chunk of conformed rows. `alarms` says whether each raised an alarm."""
        numbers = as_floats(columns_of(rows, self.measured))
        n_missing = dict(zip(self.measured, np.isnan(numbers).sum(axis=0).tolist(), strict=True))
        for name in self.columns.keys() - n_missing.keys():
            column = self.columns[name]
            values = rows[name]
            n_missing[name] = int(column.gaps(values).sum())
            if column.kind in (CATEGORY, FLAG):
                self._add_categories(name, values)
        self.gaps += np.array([n_missing[name] for name in self.columns], np.int64)
        if self.measured:
            self._add_numbers(numbers)
            self._add_to_sample(numbers)
        self.rows += len(rows)
        self.alarms += int(alarms.sum())

    def _add_categories(self, name: str, values: pd.Series) -> None:
        """Count the values of a categorical column that training never had."""
        known = self.columns[name].levels
        unseen = {level: n for level, n in count_levels(values).items() if level not in known}
        self.unseen_rows[name] += sum(unseen.values())
        if len(self.unseen[name]) < SAMPLE_ROWS:
            self.unseen[name].update(unseen)

    def _add_numbers(self, numbers: Array) -> None:
        """Count each numeric column's values outside its training range and its typical range."""
        columns = [self.columns[name] for name in self.measured]
        low, high = np.array([[column.low, column.high] for column in columns]).T
        typical_low, _, typical_high = np.array(
            [column.usual or [np.nan] * 3 for column in columns]
        ).T
        widths_out = np.maximum(numbers - high, low - numbers) / (high - low)
        not_zero = (numbers != 0) & ~np.isnan(numbers)
        is_far = widths_out > FAR_OUT_WIDTHS
        for condition, mask in (
            ("far", is_far),
            ("extreme", widths_out > EXTREME_WIDTHS),
            ("not zero", not_zero),
            ("below", not_zero & (numbers < typical_low)),
            ("above", not_zero & (numbers > typical_high)),
        ):
            self.counts[condition] += mask.sum(axis=0)
        for position in np.flatnonzero(is_far.any(axis=0)).tolist():
            room = SAMPLE_ROWS - len(self.far_values[position])
            self.far_values[position] += numbers[is_far[:, position], position][:room].tolist()

    def _add_to_sample(self, numbers: Array) -> None:
        """Keep every so many rows of the batch, and halve those kept whenever they are too many."""
        while self.rows + len(numbers) > SAMPLE_ROWS * self._sample_step:
            self.sample = self.sample[::2]
            self._sample_step *= 2
        first = -self.rows % self._sample_step
        self.sample = np.vstack([self.sample, numbers[first :: self._sample_step]])

    def non_zero_sample(self, position: int) -> Array:
        """Return the sampled values of a measured column that are neither zero nor missing."""
        values = self.sample[:, position]
        return values[np.nan_to_num(values) != 0]
