"""Comparing rows that are about to be scored with the training rows, without needing labels.

A finding must be both large and statistically significant for the batch's size, since a warning
that comes on ordinary days is soon ignored.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.stats import betabinom

from rarefold._core.errors import counted, listing
from rarefold._core.numerics import Array, as_floats, columns_of
from rarefold.schema.channels import COUNTS
from rarefold.schema.column import CATEGORY, FAR_OUT_WIDTHS, FLAG, MEASURED, count_levels
from rarefold.schema.schema import Schema

# The significance level for each kind of finding, divided among the columns (Bonferroni). It is
# low so that ordinary batches seldom give any warning.
SIGNIFICANCE = 0.002
# One value this many range widths outside the training range is a finding by itself, unless
# training had outliers too.
EXTREME_WIDTHS = 100
# A column's typical range is from its 5th to its 95th percentile, so this much lies on each side.
TRAINING_TAIL = 0.05
# A column has shifted if more than this fraction of a batch lies on one side of that range.
SHIFTED_TAIL = 0.5
# The odds of an alarm must change by this factor. They differ a little anyway between the folds'
# models, which gave the expected rate, and the final one.
ALARM_ODDS_RATIO = 5
# A stray new category in a large batch is ordinary. A finding takes this fraction, or these rows.
UNSEEN_FRACTION = 0.02
UNSEEN_ROWS = 5
# Channels that are out of range are reported only if they are more than this fraction of all.
WHOLE_SPECTRUM = 0.9
# A handful of rows is never a finding, however unlikely it is.
MIN_MISSING_ROWS = 3
MIN_ALARM_ROWS = 5
# How many example values are kept for the messages, which bounds the memory.
SAMPLE_ROWS = 1_000
# Each kind of finding describes this many columns in full, and only lists the rest.
MAX_DESCRIBED = 5


class BatchCheck:
    """Finds the ways in which a batch of rows is unlike the training rows.

    Call `add` for each chunk of the batch, and then `findings`. Only counts and a few examples are
    kept, so a file need not fit in memory.

    Parameters
    ----------
    schema : Schema
        A fitted model's schema. One of format 1 has no record of training, and gives no findings.
    alarm_share : float, optional
        The fraction of training rows that raised an alarm in cross-validation.
    """

    def __init__(self, schema: Schema, alarm_share: float | None = None) -> None:
        self.schema = schema
        self.alarm_share = alarm_share
        self.columns = {
            name: column
            for name, column in schema.given.items()
            if column.varies and schema.training_rows and name != schema.live_time
        }
        self.measured = [name for name, column in self.columns.items() if column.kind in MEASURED]
        self.rows = self.alarms = 0
        self.gaps = np.zeros(len(self.columns), np.int64)
        self.counts: dict[str, Array] = defaultdict(lambda: np.zeros(len(self.measured), np.int64))
        self.sample = np.empty((0, len(self.measured)))
        self.far_values: dict[int, list[float]] = defaultdict(list)
        self.unseen: dict[str, Counter[str]] = defaultdict(Counter)
        self.unseen_rows: Counter[str] = Counter()

    def add(self, rows: pd.DataFrame, alarms: Array) -> None:
        """Count a chunk of conformed rows. `alarms` says whether each raised an alarm."""
        self.rows += len(rows)
        self.alarms += int(alarms.sum())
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
        self.sample = np.vstack([self.sample, numbers[: SAMPLE_ROWS - len(self.sample)]])
        for position in np.flatnonzero(is_far.any(axis=0)).tolist():
            room = SAMPLE_ROWS - len(self.far_values[position])
            self.far_values[position] += numbers[is_far[:, position], position][:room].tolist()

    def findings(self) -> list[str]:
        """Return a message for each finding, with the column, the count and the likely cause."""
        messages = []
        for findings_of_kind in (
            self._missing_values(),
            self._without_spectral_peaks(self._out_of_range()),
            self._unseen_categories(),
        ):
            by_column = list(findings_of_kind)
            messages += [message for _, message in by_column[:MAX_DESCRIBED]]
            others = [name for name, _ in by_column[MAX_DESCRIBED:]]
            if others:
                verb = "does" if len(others) == 1 else "do"
                messages.append(
                    f"So {verb} {counted(len(others), 'more column')}: {listing(others)}."
                )
        return [*messages, *self._alarm_rate()]

    def _is_significant(
        self, count: int, n_rows: int, training_count: float, training_rows: float, n_tests: int
    ) -> bool:
        """Return whether `count` events in `n_rows` are too many for the rate seen in training.

        It is a one-sided beta-binomial test, which allows for the uncertainty of that rate.
        """
        without_event = max(training_rows - training_count, 0) + 1
        p_value = betabinom.sf(count - 1, n_rows, training_count, without_event)
        return bool(p_value < SIGNIFICANCE / n_tests)

    def _missing_values(self) -> Iterator[tuple[str, str]]:
        """Yield (column, message) for each column with far more missing values than in training."""
        n_train = self.schema.training_rows
        for (name, column), n_missing in zip(self.columns.items(), self.gaps.tolist(), strict=True):
            # At least a third of the values that are normally present must be missing.
            min_rate = column.gap_share + (1 - column.gap_share) / 3
            if n_missing < max(MIN_MISSING_ROWS, self.rows * min_rate):
                continue
            training_count = column.gap_share * n_train + 0.5
            if self._is_significant(
                n_missing, self.rows, training_count, n_train, len(self.columns)
            ):
                yield name, (
                    f"{name!r} is empty in {n_missing:,} of {self.rows:,} rows, against "
                    f"{column.gap_share:.0%} in training. Check the export, join or sensor that "
                    "fills it."
                )  # fmt: skip

    def _out_of_range(self) -> Iterator[tuple[str, str]]:
        """Yield (column, message) for each numeric column that has far outliers or has shifted."""
        counts = self.counts
        n_tests = len(self.measured)
        n_with_outliers = sum(self.columns[name].has_outlier for name in self.measured)
        n_shifted = np.maximum(counts["below"], counts["above"])
        is_shifted = n_shifted > np.maximum(2, SHIFTED_TAIL * counts["not zero"])
        for position in np.flatnonzero(is_shifted | (counts["far"] > 0)).tolist():
            name = self.measured[position]
            column = self.columns[name]
            n_far = counts["far"][position]
            n_nonzero = counts["not zero"][position]
            n_train = self.schema.training_rows * (1 - column.gap_share)
            # Where training had outliers, some must be expected in any column.
            training_outliers = column.has_outlier + (n_with_outliers + 0.25) / n_tests
            outliers_are_rare = training_outliers < 0.5 and n_with_outliers <= 2
            is_extreme = counts["extreme"][position] and outliers_are_rare
            if n_far and (
                is_extreme
                or self._is_significant(n_far, self.rows, training_outliers, n_train, n_tests)
            ):
                values = np.array(self.far_values[position])
                problem = f"{n_far:,} of {self.rows:,} values far outside its range in training"
                ends = column.low, column.high
            elif is_shifted[position] and self._is_significant(
                n_shifted[position], n_nonzero, TRAINING_TAIL * n_train + 1, n_train, 2 * n_tests
            ):
                values = self.sample[:, position]
                values = values[np.nan_to_num(values) != 0]
                side = "below" if counts["below"][position] == n_shifted[position] else "above"
                problem = f"{n_shifted[position]:,} of {self.rows:,} values {side} its usual range"
                ends = column.usual[0], column.usual[2]
            else:
                continue
            cause = _likely_cause(values, column.usual, not is_shifted[position])
            yield name, f"{name!r} has {problem} ({ends[0]:.4g} to {ends[1]:.4g}). {cause}"

    def _without_spectral_peaks(self, findings: Iterator[tuple[str, str]]) -> list[tuple[str, str]]:
        """Return the findings without those on channels, unless nearly all channels have one.

        A real source lifts some channels out of range, and should raise an alarm and not a warning.
        A change of unit moves nearly all of them. So does another live time, which is no fault if
        the model has a column for it.
        """
        by_column = dict(findings)
        channels = {name for name in self.schema.channels if name in self.columns}
        # Channels that are mostly zero cannot show a change of unit.
        has_finding = [
            name in by_column
            for name, n_nonzero in zip(self.measured, self.counts["not zero"], strict=True)
            if name in channels and n_nonzero > self.rows / 2
        ]
        nearly_all_moved = sum(has_finding) > WHOLE_SPECTRUM * len(has_finding)
        if nearly_all_moved and not self.schema.live_time:
            return list(by_column.items())
        return [(name, message) for name, message in by_column.items() if name not in channels]

    def _unseen_categories(self) -> Iterator[tuple[str, str]]:
        """Yield (column, message) for each column with too many values that training never had."""
        for name, count in sorted((+self.unseen_rows).items()):
            counts = np.array(list(self.columns[name].levels.values()), dtype=float)
            # Categories seen once or twice show how often a new one comes (as in Good-Turing).
            expected_new = float((1 / counts**2).sum())
            is_large = count >= min(UNSEEN_FRACTION * self.rows, UNSEEN_ROWS)
            n_tests = len(self.unseen_rows)
            if is_large and self._is_significant(
                count, self.rows, expected_new, counts.sum(), n_tests
            ):
                examples = [level for level, _ in self.unseen[name].most_common()]
                yield name, (
                    f"{name!r} has {count:,} of {self.rows:,} values that training never had: "
                    f"{listing(examples, 3)}. Its coding may have changed; training had "
                    f"{listing(self.columns[name].levels, 3)}."
                )  # fmt: skip

    def _alarm_rate(self) -> Iterator[str]:
        """Yield a message if the batch has far more or far fewer alarms than training had."""
        # A monitor is right to be quiet on most days, and to flag every row while a source stays.
        if self.alarm_share is None or not self.rows or self.schema.spectrum == COUNTS:
            return
        alarm_rate = self.alarm_share
        n_train = self.schema.training_rows
        # Too few alarms are tested as too many rows without one.
        for count, rate in ((self.alarms, alarm_rate), (self.rows - self.alarms, 1 - alarm_rate)):
            is_large = count * (1 - rate) >= ALARM_ODDS_RATIO * rate * (self.rows - count)
            if count < MIN_ALARM_ROWS or not is_large:
                continue
            if self._is_significant(count, self.rows, rate * n_train + 1, n_train, 2):
                yield (
                    f"{self.alarms:,} of {self.rows:,} rows raise an alarm, and training would "
                    f"lead one to expect about {alarm_rate * self.rows:,.0f}. Either these rows "
                    "come from another population, or a column has changed its meaning."
                )


def _likely_cause(values: Array, percentiles: list[float], is_few: bool) -> str:
    """Return a sentence on what may explain these out-of-range values.

    `percentiles` are the column's 5th, 50th and 95th in training. `is_few` says that the values are
    isolated outliers, and that the column as a whole has not shifted.
    """
    if not len(values):
        return "Its unit or its source may have changed."
    typical = float(np.median(values))
    if len(values) > 1 and (values == typical).mean() > 0.8:
        return (
            f"Most are {typical:g}, which may stand for a missing value: list it under "
            "data.sentinels."
        )
    if is_few:
        return f"One is {values[0]:g}. They may be typing mistakes, or in another unit."
    ratio = typical / percentiles[1] if percentiles and percentiles[1] else 1.0
    if ratio <= 0 or 2 / 3 < ratio < 1.5:
        return f"A typical one is {typical:.4g}, so its unit or its source may have changed."
    factor = float(f"{max(ratio, 1 / ratio):.2g}")
    size = "larger" if ratio > 1 else "smaller"
    return f"They are about {factor:g} times {size} than in training: check the unit."
