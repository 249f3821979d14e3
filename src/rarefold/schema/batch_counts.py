"""Counting a batch's gaps, unusual values and new categories, a chunk at a time."""

from collections import Counter, defaultdict

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array, as_floats, columns_of
from rarefold.schema.column import (
    CATEGORY,
    CHANNEL,
    FAR_OUT_WIDTHS,
    FLAG,
    FREE_TEXT,
    MEASURED,
    Column,
    count_levels,
)
from rarefold.schema.norms import Norms, rare_class_lies
from rarefold.schema.texts import TextCounts

# One value this many range widths outside the training range is a finding by itself, unless
# training had outliers too. `FAR_OUT_WIDTHS` are enough for a column with short tails, whose range
# is at most `SHORT_TAILS` times its typical range. A normal sample's is about twice.
EXTREME_WIDTHS = 100
SHORT_TAILS = 3
# In a positive column whose typical values are within this factor of each other, a value is
# extreme if it is that many times smaller than the least in training.
NARROW_FACTOR = 3
# A column with a trend, such as an age, may go on for this many range widths.
TREND_WIDTHS = 30
# Numbers that stand for "not measured", where they lie this many range widths outside the range.
NINES = [99, 999, 9_999, 99_999, 999_999, 9_999_999, 99.9, 999.9, 9_999.9, 99.99, 999.99, 9_999.99]
CODES = [0, -1, -9, *NINES, *(-nines for nines in NINES)]
CODE_WIDTHS = 0.5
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
        its typical range, are "far" from or "extreme" for its whole range, and are a "code"
        for a missing value, or one of "nines".
    sample : ndarray
        Evenly spaced rows of the `measured` columns.
    far_values : dict
        Examples of the far values, by position in `measured`.
    unseen, unseen_rows : dict
        For each categorical column, the categories that training never had, and their total count.
    seen : dict
        For each, the categories of training that the batch has too.
    top : dict
        For each, the number of rows with its commonest level in training.
    """

    def __init__(self, columns: dict[str, Column], norms: Norms) -> None:
        self.columns = columns
        self.norms = norms
        self.measured = [name for name, column in columns.items() if column.kind in MEASURED]
        self.rows = self.alarms = 0
        self.gaps = np.zeros(len(columns), np.int64)
        self.counts: dict[str, Array] = defaultdict(lambda: np.zeros(len(self.measured), np.int64))
        self.sample = np.empty((0, len(self.measured)))
        self.far_values: dict[int, list[float]] = defaultdict(list)
        self.unseen: dict[str, Counter[str]] = defaultdict(Counter)
        self.unseen_rows: Counter[str] = Counter()
        self.seen: dict[str, set[str]] = defaultdict(set)
        self.top: Counter[str] = Counter()
        self.texts: dict[str, TextCounts] = defaultdict(TextCounts)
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
            elif column.kind == FREE_TEXT:
                self.texts[name].add(values)
        self.gaps += np.array([n_missing[name] for name in self.columns], np.int64)
        if self.measured:
            self._add_numbers(numbers)
            self._add_to_sample(numbers)
        self.rows += len(rows)
        self.alarms += int(alarms.sum())

    def _add_categories(self, name: str, values: pd.Series) -> None:
        """Count the values of a categorical column that training never had."""
        known = self.columns[name].levels
        counts = count_levels(values)
        if known:
            self.top[name] += counts.get(self.columns[name].top_level, 0)
        self.seen[name].update(counts.keys() & known.keys())
        unseen = {level: n for level, n in counts.items() if level not in known}
        self.unseen_rows[name] += sum(unseen.values())
        if len(self.unseen[name]) < SAMPLE_ROWS:
            self.unseen[name].update(unseen)

    def _add_numbers(self, numbers: Array) -> None:
        """Count each numeric column's values outside its training range and its typical range."""
        masks = self._unusual(numbers, self.measured)
        for condition, mask in masks.items():
            self.counts[condition] += mask.sum(axis=0)
        is_far = masks["far"]
        for position in np.flatnonzero(is_far.any(axis=0)).tolist():
            room = SAMPLE_ROWS - len(self.far_values[position])
            self.far_values[position] += numbers[is_far[:, position], position][:room].tolist()

    def _unusual(self, numbers: Array, names: list[str]) -> dict[str, Array]:
        """Return a mask of the named columns' values for each condition of `counts`."""
        columns = [self.columns[name] for name in names]
        low, high = np.array([[column.low, column.high] for column in columns]).T
        typical_low, _, typical_high = np.array(
            [column.usual or [np.nan] * 3 for column in columns]
        ).T
        not_zero = (numbers != 0) & ~np.isnan(numbers)
        masks = {
            "not zero": not_zero,
            "below": not_zero & (numbers < typical_low),
            "above": not_zero & (numbers > typical_high),
        } | {
            condition: np.zeros(numbers.shape, bool)
            for condition in ("far", "extreme", "code", "nines")
        }
        trends = np.array([self.norms.get(name, {}).get("trend", 0) for name in names])
        reach = TREND_WIDTHS * (high - low)
        # The rest concerns only the few cells that have left the range.
        cells = np.nonzero(
            (numbers < low - reach * (trends < 0)) | (numbers > high + reach * (trends > 0))
        )
        if not len(at := cells[1]):
            return masks
        values, low, high = numbers[cells], low[at], high[at]
        widths_out = np.maximum(values - high, low - values) / (high - low)
        # A failure or a source may take a value anywhere on its own side.
        free_below, free_above = np.array(
            [
                (True, True)
                if column.kind == CHANNEL
                else rare_class_lies(column, self.norms.get(name, {}))
                for name, column in zip(names, columns, strict=True)
            ]
        )[at].T
        is_free = ((values < low) & free_below) | ((values > high) & free_above)
        is_far = widths_out > FAR_OUT_WIDTHS
        is_out = (widths_out > CODE_WIDTHS) & ~is_free
        is_out |= (values <= -NINES[0]) & (low >= 0)
        # Just below a range of positive values, only a pile of them shows a code.
        is_code = np.isin(values, CODES) & (is_out | ((values <= 0) & (low >= 0) & ~is_free))
        typical_low, typical_high = typical_low[at], typical_high[at]
        # The rare class may have a long tail, which a few training rows do not show the end of.
        is_far &= ~(free_above & (values > high) & (values * typical_high < high**2) & (high > 0))
        is_small = (values > 0) & (NARROW_FACTOR * values < low) & ~is_free
        is_far |= is_small & (EXTREME_WIDTHS * values < typical_low)
        is_filled = np.array([column.median != 0 for column in columns])[at]
        has_short_tails = is_filled & (high - low <= SHORT_TAILS * (typical_high - typical_low))
        has_shrunk = is_small & (typical_high < NARROW_FACTOR * np.minimum(typical_low, 2 * low))
        is_extreme = (widths_out > EXTREME_WIDTHS) | (has_short_tails & is_far & ~is_free)
        is_extreme |= has_shrunk | (is_code & is_out)
        masks["code"][cells], masks["extreme"][cells] = is_code, is_extreme
        masks["nines"][cells] = is_code & (np.abs(values) >= NINES[0])
        masks["far"][cells] = is_far | is_extreme | is_code
        return masks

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
