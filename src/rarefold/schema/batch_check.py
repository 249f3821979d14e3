"""Comparing rows that are about to be scored with the training rows, without needing labels.

A finding must be both large and statistically significant for the batch's size, since a warning
that comes on ordinary days is soon ignored. Rows like the rare class are no finding, however many
there are: they are what the model is for.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import betabinom

from rarefold._core.errors import counted, listing
from rarefold._core.numerics import Array, as_floats, columns_of
from rarefold.schema.channels import COUNTS
from rarefold.schema.column import (
    CATEGORY,
    CHANNEL,
    FAR_OUT_WIDTHS,
    FLAG,
    MEASURED,
    Column,
    count_levels,
)
from rarefold.schema.norms import MIN_UNIT_FACTOR, is_like_rare_class, is_other_unit, is_tiny
from rarefold.schema.schema import Schema

# The counts that the batch check keeps of a file, so that the file need not fit in memory.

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


# Comparing rows that are about to be scored with the training rows, without needing labels.

# The significance level for each kind of finding, divided among the columns (Bonferroni). It is
# low so that ordinary batches seldom give any warning.
SIGNIFICANCE = 0.002
# A column's typical range is from its 5th to its 95th percentile, so this much lies on each side.
TRAINING_TAIL = 0.05
# A column has shifted if more than this fraction of a batch lies on one side of that range.
SHIFTED_TAIL = 0.5
# The odds of an alarm must fall by this factor. They differ a little anyway between the folds'
# models, which gave the expected rate, and the final one.
ALARM_ODDS_RATIO = 5
# A stray new category in a large batch is ordinary. A finding takes this fraction, or these rows.
UNSEEN_FRACTION = 0.02
UNSEEN_ROWS = 5
# New categories are a finding from this many times their usual rate, or from halfway to all rows.
TURNOVER_MARGIN = 3
# With this many numbered categories, such as "M12", one more is a new member and not a new coding.
MANY_NUMBERED_LEVELS = 10
# Channels that are out of range are reported only if they are more than this fraction of all.
WHOLE_SPECTRUM = 0.9
# A handful of rows is never a finding, however unlikely it is.
MIN_MISSING_ROWS = 3
MIN_ALARM_ROWS = 5
MIN_SHRUNK_VALUES = 8
# Each kind of finding describes this many columns in full, and only lists the rest.
MAX_DESCRIBED = 5


class Finding(NamedTuple):
    """One way in which a column differs from training.

    A fault is a difference that no part of the training rows explains, such as a change of unit.
    """

    column: str
    message: str
    is_fault: bool = True


class BatchCheck(BatchCounts):
    """Finds the ways in which a batch of rows is unlike the training rows.

    Call `add` for each chunk of the batch, and then `findings` or `faults`.

    Parameters
    ----------
    schema : Schema
        A fitted model's schema. One of format 1 has no record of training, and gives no findings.
    alarm_share : float, optional
        The fraction of training rows that raised an alarm in cross-validation.
    """

    # For spectra, the check for another instrument. It has `add` and `findings` too.
    instrument: Any = None

    def __init__(self, schema: Schema, alarm_share: float | None = None) -> None:
        super().__init__(
            {
                name: column
                for name, column in schema.given.items()
                if column.varies and schema.training_rows and name != schema.live_time
            }
        )
        self.schema = schema
        self.alarm_share = alarm_share

    def add(self, rows: pd.DataFrame, alarms: Array) -> None:
        """Count a chunk of conformed rows. `alarms` says whether each raised an alarm."""
        super().add(rows, alarms)
        if self.instrument:
            self.instrument.add(rows)

    def findings(self) -> list[str]:
        """Return a message for each finding, with the column, the count and the likely cause."""
        messages = [message for kind in self._findings_by_kind() for message in _messages(kind)]
        return [*messages, *self._too_few_alarms()]

    def faults(self) -> list[str]:
        """Return the messages of only those findings for which a file should be held back."""
        return [
            message
            for kind in self._findings_by_kind()
            for message in _messages(finding for finding in kind if finding.is_fault)
        ]

    def _findings_by_kind(self) -> list[Iterable[Finding]]:
        out_of_range = self._without_spectral_peaks(list(self._out_of_range()))
        moved = [
            Finding("", message, is_fault=True)
            for message in (self.instrument.findings() if self.instrument else ())
        ]
        return [self._missing_values(), out_of_range, self._unseen_categories(), moved]

    def _norms(self, name: str) -> dict[str, Any]:
        return self.schema.norms.get(name, {})

    def _is_significant(
        self, count: int, n_rows: int, training_count: float, training_rows: float, n_tests: int
    ) -> bool:
        """Return whether `count` events in `n_rows` are too many for the rate seen in training.

        It is a one-sided beta-binomial test, which allows for the uncertainty of that rate.
        """
        without_event = max(training_rows - training_count, 0) + 1
        p_value = betabinom.sf(count - 1, n_rows, training_count, without_event)
        return bool(p_value < SIGNIFICANCE / n_tests)

    def _missing_values(self) -> Iterator[Finding]:
        """Yield a finding for each column with far more missing values than in training."""
        n_train = self.schema.training_rows
        for (name, column), n_missing in zip(self.columns.items(), self.gaps.tolist(), strict=True):
            if n_missing < MIN_MISSING_ROWS:
                continue
            norms = self._norms(name)
            # A sensor may go silent as its machine fails.
            rate = max(column.gap_share, norms.get("rare_gaps", 0))
            # At least a third of the values that are normally present must be missing.
            is_large = n_missing >= self.rows * (rate + (1 - rate) / 3)
            if is_large and self._is_significant(
                n_missing, self.rows, rate * n_train + 0.5, n_train, len(self.columns)
            ):
                message = (
                    f"{name!r} is empty in {n_missing:,} of {self.rows:,} rows, against "
                    f"{column.gap_share:.0%} in training. Check the export, join or sensor that "
                    "fills it."
                )
                # Some patients never have a certain test, so gaps can come in long stretches.
                yield Finding(name, message, n_missing > norms.get("longest_gap", 0))

    def _out_of_range(self) -> Iterator[Finding]:
        """Yield a finding for each numeric column that has far outliers, has shifted or shrunk."""
        counts = self.counts
        n_shifted = np.maximum(counts["below"], counts["above"])
        is_shifted = n_shifted > np.maximum(2, SHIFTED_TAIL * counts["not zero"])
        n_with_outliers = sum(self.columns[name].has_outlier for name in self.measured)
        may_have_shrunk = counts["not zero"] >= MIN_SHRUNK_VALUES
        for position in np.flatnonzero(is_shifted | may_have_shrunk | (counts["far"] > 0)).tolist():
            finding = None
            if counts["far"][position]:
                finding = self._far_values(position, n_with_outliers, is_shifted[position])
            if not finding and is_shifted[position]:
                finding = self._shift(position, n_shifted[position])
            if not finding and may_have_shrunk[position]:
                finding = self._shrunk_towards_zero(position)
            if finding:
                yield finding

    def _far_values(self, position: int, n_with_outliers: int, is_shifted: bool) -> Finding | None:
        """Return a finding if a column has too many values far outside its training range."""
        name = self.measured[position]
        column = self.columns[name]
        n_far = self.counts["far"][position]
        n_tests = len(self.measured)
        n_train = self.schema.training_rows * (1 - column.gap_share)
        # Where training had outliers, some must be expected in any column.
        training_outliers = column.has_outlier + (n_with_outliers + 0.25) / n_tests
        outliers_are_rare = training_outliers < 0.5 and n_with_outliers <= 2
        is_extreme = self.counts["extreme"][position] and outliers_are_rare
        if not is_extreme and not self._is_significant(
            n_far, self.rows, training_outliers, n_train, n_tests
        ):
            return None
        cause = _likely_cause(np.array(self.far_values[position]), column.usual, not is_shifted)
        return Finding(
            name,
            f"{name!r} has {n_far:,} of {self.rows:,} values far outside its range in training "
            f"({column.low:.4g} to {column.high:.4g}). {cause}",
        )

    def _shift(self, position: int, n_shifted: int) -> Finding | None:
        """Return a finding if a column has left its typical range, unless as rare rows do."""
        name = self.measured[position]
        column = self.columns[name]
        norms = self._norms(name)
        values = self.non_zero_sample(position)
        n_train = self.schema.training_rows * (1 - column.gap_share)
        n_values = self.counts["not zero"][position]
        if not len(values) or not self._is_significant(
            n_shifted, n_values, TRAINING_TAIL * n_train + 1, n_train, 2 * len(self.measured)
        ):
            return None
        typical = float(np.median(values))
        if is_like_rare_class(typical, column, norms):
            return None
        # Nearly all of a spectrum's channels must move, which one source cannot bring about.
        is_fault = column.kind == CHANNEL or is_other_unit(values, column, norms)
        assert column.low is not None and column.high is not None
        is_among_alarms = 2 * self.alarms > self.rows and column.low <= typical <= column.high
        # A model of an earlier format has no record of its rare rows, so its alarms must do.
        if is_among_alarms and not (is_fault and (norms or is_tiny(values, column, norms))):
            return None
        side = "below" if self.counts["below"][position] == n_shifted else "above"
        cause = _likely_cause(values, column.usual, is_few=False)
        return Finding(
            name,
            f"{name!r} has {n_shifted:,} of {self.rows:,} values {side} its usual range "
            f"({column.usual[0]:.4g} to {column.usual[2]:.4g}). "
            + (cause if is_fault else f"A typical one is {typical:.4g}."),
            is_fault,
        )

    def _shrunk_towards_zero(self, position: int) -> Finding | None:
        """Return a finding if a column of both signs has shrunk, which leaves it in its range."""
        name = self.measured[position]
        column = self.columns[name]
        norms = self._norms(name)
        if "sizes" not in norms or not column.usual or column.usual[0] * column.usual[2] > 0:
            return None
        values = self.non_zero_sample(position)
        if len(np.unique(values)) < MIN_SHRUNK_VALUES or not is_tiny(values, column, norms):
            return None
        factor = float(f"{norms['sizes'][2] / np.median(np.abs(values)):.2g}")
        return Finding(
            name,
            f"{name!r} has values about {factor:g} times smaller than in training: check the unit.",
        )

    def _without_spectral_peaks(self, findings: list[Finding]) -> list[Finding]:
        """Return the findings without those on channels, unless nearly all channels have one.

        A real source lifts some channels out of range, and should raise an alarm and not a warning.
        A change of unit moves nearly all of them. So does another live time, which is no fault if
        the model has a column for it.
        """
        moved = {finding.column for finding in findings}
        channels = {name for name in self.schema.channels if name in self.columns}
        # Channels that are mostly zero cannot show a change of unit.
        has_finding = [
            name in moved
            for name, n_nonzero in zip(self.measured, self.counts["not zero"], strict=True)
            if name in channels and n_nonzero > self.rows / 2
        ]
        nearly_all_moved = sum(has_finding) > WHOLE_SPECTRUM * len(has_finding)
        if nearly_all_moved and not self.schema.live_time:
            return findings
        return [finding for finding in findings if finding.column not in channels]

    def _unseen_categories(self) -> Iterator[Finding]:
        """Yield a finding for each column with more new categories than its usual turnover."""
        for name, count in sorted((+self.unseen_rows).items()):
            levels = self.columns[name].levels
            counts = np.array(list(levels.values()), dtype=float)
            turnover = self._norms(name).get("turnover", 0.0)
            # Categories seen once or twice show how often a new one comes (as in Good-Turing).
            expected_new = max(float((1 / counts**2).sum()), turnover * counts.sum())
            # The turnover grows with the time since training, so it is given a wide margin.
            allowed_rows = min(TURNOVER_MARGIN * turnover, (1 + turnover) / 2) * self.rows
            is_large = count >= max(min(UNSEEN_FRACTION * self.rows, UNSEEN_ROWS), allowed_rows)
            if is_large and self._is_significant(
                count, self.rows, expected_new, counts.sum(), len(self.unseen_rows)
            ):
                examples = [level for level, _ in self.unseen[name].most_common()]
                message = (
                    f"{name!r} has {count:,} of {self.rows:,} values that training never had: "
                    f"{listing(examples, 3)}. Its coding may have changed; training had "
                    f"{listing(levels, 3)}."
                )
                yield Finding(name, message, not _is_one_new_member(examples, levels))

    def _too_few_alarms(self) -> Iterator[str]:
        """Yield a message if the batch has far fewer alarms than training had.

        It is no fault, since one healthy machine's rows are like that.
        """
        # A radiation monitor is right to be quiet on most days.
        if self.alarm_share is None or self.schema.spectrum == COUNTS:
            return
        n_quiet = self.rows - self.alarms
        quiet_rate = 1 - self.alarm_share
        n_train = self.schema.training_rows
        is_large = n_quiet * self.alarm_share >= ALARM_ODDS_RATIO * quiet_rate * self.alarms
        if (
            n_quiet >= MIN_ALARM_ROWS
            and is_large
            and self._is_significant(n_quiet, self.rows, quiet_rate * n_train + 1, n_train, 2)
        ):
            yield (
                f"{self.alarms:,} of {self.rows:,} rows raise an alarm, and training would lead "
                f"one to expect about {self.alarm_share * self.rows:,.0f}. Either these rows come "
                "from another population, or a column has changed its meaning."
            )


def _messages(findings: Iterable[Finding]) -> list[str]:
    """Return the messages of the first few findings, faults first, and a list of the others."""
    ranked = sorted(findings, key=lambda finding: not finding.is_fault)
    messages = [finding.message for finding in ranked[:MAX_DESCRIBED]]
    if others := [finding.column for finding in ranked[MAX_DESCRIBED:]]:
        verb = "does" if len(others) == 1 else "do"
        messages.append(f"So {verb} {counted(len(others), 'more column')}: {listing(others)}.")
    return messages


def _is_one_new_member(unseen: list[str], levels: Iterable[str]) -> bool:
    """Return whether the only new category is numbered like many known ones, as "M51" like "M7"."""
    if len(unseen) > 1:
        return False
    pattern = re.compile(r"\d+".join(map(re.escape, re.split(r"\d+", unseen[0]))))
    return sum(bool(pattern.fullmatch(level)) for level in levels) >= MANY_NUMBERED_LEVELS


def _likely_cause(values: Array, percentiles: list[float], is_few: bool) -> str:
    """Return a sentence on what may explain these out-of-range values.

    `percentiles` are the column's 5th, 50th and 95th in training. `is_few` says that the values are
    isolated outliers, and that the column as a whole has not shifted.
    """
    typical = float(np.median(values))
    if len(values) > 1 and (values == typical).mean() > 0.8:
        return (
            f"Most are {typical:g}, which may stand for a missing value: list it under "
            "data.sentinels."
        )
    if is_few:
        return f"One is {values[0]:g}. They may be typing mistakes, or in another unit."
    ratio = typical / percentiles[1] if percentiles and percentiles[1] else 1.0
    if ratio <= 0 or 1 / MIN_UNIT_FACTOR < ratio < MIN_UNIT_FACTOR:
        return f"A typical one is {typical:.4g}, so its unit or its source may have changed."
    factor = float(f"{max(ratio, 1 / ratio):.2g}")
    size = "larger" if ratio > 1 else "smaller"
    return f"They are about {factor:g} times {size} than in training: check the unit."
