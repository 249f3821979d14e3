"""Comparing rows that are about to be scored with the training rows, without needing labels.

A finding must be both large and statistically significant for the batch's size, since a mark that
comes on ordinary days is soon ignored. Rows like the rare class are no finding, however many there
are: they are what the model is for.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import betabinom

from rarefold._core.errors import counted, listing
from rarefold._core.numerics import Array, as_floats
from rarefold.schema.batch_counts import CODES, BatchCounts
from rarefold.schema.channels import COUNTS
from rarefold.schema.column import CHANNEL, FLAG, Column, count_levels
from rarefold.schema.norms import (
    MIN_UNIT_FACTOR,
    STRETCH_ROWS,
    is_like_rare_class,
    is_other_unit,
    is_tiny,
    rare_class_lies,
)
from rarefold.schema.schema import Schema

# The significance level for each kind of finding, divided among the columns (Bonferroni). It is
# low so that ordinary batches seldom give any warning.
SIGNIFICANCE = 0.002
# A column's typical range is from its 5th to its 95th percentile, so this much lies on each side.
TRAINING_TAIL = 0.05
# A column has shifted if more than this fraction of a batch lies on one side of that range.
SHIFTED_TAIL = 0.5
# Beside far values, this fraction of the others on one side shows that all were rescaled.
LIFTED_TAIL = 0.25
# A model has learned to do without a column that was this often empty, short of its dying.
OFTEN_EMPTY = 0.25
# A stretch of gaps may be this many times the longest in training: the column's own, or the usual
# one if this many columns had any.
RECORD_MARGIN, MANY_COLUMNS = 2, 10
# The odds of an alarm must fall by this factor. They differ a little anyway between the folds'
# models, which gave the expected rate, and the final one.
ALARM_ODDS_RATIO = 5
# This factor, either way, is enough beside two levels that have changed places. Their fractions
# are then within this much of each other's, and twice as far from any part of the training rows'.
REVERSED_ODDS_RATIO, REVERSED_FRACTION = 2.0, 0.08
# A stray new category in a large batch is ordinary. A finding takes this fraction, or these rows.
UNSEEN_FRACTION = 0.02
UNSEEN_ROWS = 5
# New categories are a finding from this many times their usual rate, or from halfway to all rows.
TURNOVER_MARGIN = 3
# With this many numbered categories, such as "M12", one more is a new member and not a new coding.
MANY_NUMBERED_LEVELS = 10
# A list of so many, or with rare ones, gains members. A new coding takes this many of the rows.
RECODED_ROWS, RECODED_FRACTION = 30, 0.05
# Where many columns had outliers in training they come in bursts, of up to this much of a batch.
BURST_FRACTION = 0.1
# Channels that are out of range are reported only if they are more than this fraction of all.
WHOLE_SPECTRUM = 0.9
# A handful of rows is never a finding, however unlikely it is.
MIN_MISSING_ROWS = 3
MIN_ALARM_ROWS = 5
MIN_SHRUNK_VALUES = 8
# Where a measurement was seldom zero, so many zeros, and this fraction of a batch, stand for gaps.
MIN_ZEROS, ZERO_FRACTION = 20, 1 / 3
# Each kind of finding describes this many columns in full, and only lists the rest.
MAX_DESCRIBED = 5
# The causes with which a number is marked.
OTHER_UNIT, FAR_OUT, CODE = WRONG_NUMBERS = (
    "another unit or source",
    "far outside its range in training",
    "a code for a missing value",
)
# A cause that begins so is of the row's history, and not of the row itself.
OF_HISTORY = "incomplete history: "


class Finding(NamedTuple):
    """One way in which a column differs from training.

    A fault is a difference that no part of the training rows explains, such as a change of unit.
    It has a `cause`, which marks the rows that `concerns` selects by their values, or else all.
    """

    column: str
    message: str
    cause: str = ""
    concerns: Callable[[pd.Series], Array] | None = None

    @property
    def is_fault(self) -> bool:
        return bool(self.cause)


class BatchCheck(BatchCounts):
    """Finds the ways in which a batch of rows is unlike the training rows.

    Call `add` for each chunk of the batch, and then `findings`, `faults` or `marks`.

    Parameters
    ----------
    schema : Schema
        A fitted model's schema. One of format 1 has no record of training, and gives no findings.
    alarm_share : float, optional
        The fraction of training rows that raised an alarm in cross-validation.
    """

    # For spectra, the check for another instrument. It is an `InstrumentWatch`.
    instrument: Any = None

    def __init__(self, schema: Schema, alarm_share: float | None = None) -> None:
        super().__init__(
            {
                name: column
                for name, column in schema.given.items()
                if column.varies
                and schema.training_rows
                and name not in (schema.live_time, schema.exposure)
            },
            schema.norms,
        )
        self.schema = schema
        # More exposure gives more alarms.
        self.alarm_share = None if schema.exposure else alarm_share
        self._unread: Counter[str] = Counter()
        self._first_unread: dict[str, Any] = {}

    def add(self, rows: pd.DataFrame, alarms: Array, causes: Array | None = None) -> None:
        """Count a chunk of conformed rows. `alarms` says whether each raised an alarm.

        `causes` says why each could not be read in full, or has "".
        """
        if causes is not None:
            for label, cause in zip(rows.index[causes != ""], causes[causes != ""], strict=True):
                self._unread[cause] += 1
                self._first_unread.setdefault(cause, label)
        super().add(rows, alarms)
        vars(self).pop("_findings_by_kind", None)
        if self.instrument:
            self.instrument.add(rows)

    def findings(self) -> list[str]:
        """Return a message for each finding, with the column, the count and the likely cause."""
        messages = [message for kind in self._findings_by_kind for message in _messages(kind)]
        return [*messages, *self._too_few_alarms()]

    def faults(self, spared_gaps: Collection[str] = ()) -> list[str]:
        """Return the messages of only those findings that make some answers doubtful.

        The columns in `spared_gaps` may be empty, since something else judges their gaps.
        """
        spared = {(name, "empty") for name in spared_gaps}
        return [
            message
            for kind in self._findings_by_kind
            for message in _messages(
                each for each in kind if each.is_fault and (each.column, each.cause) not in spared
            )
        ]

    def marks(self, rows: pd.DataFrame, causes: Array | None = None) -> Array:
        """Return why each of some rows of the batch is doubtful, or "".

        `causes` are kept, except that a row's own fault comes before one of its history.
        """
        causes = np.full(len(rows), "", object) if causes is None else causes.copy()
        if self.instrument:
            causes = np.where(causes == "", self.instrument.unit_marks(rows), causes)
        is_free = ~is_broken(causes)
        _, *of_values = self._findings_by_kind
        for kind in of_values:
            for column, _, cause, concerns in filter(lambda finding: finding.is_fault, kind):
                is_marked = concerns(rows[column]) if concerns else np.ones(len(rows), bool)
                causes[is_marked & is_free] = f"{column}: {cause}"
                is_free &= ~is_marked
        return causes

    @cached_property
    def _findings_by_kind(self) -> list[list[Finding]]:
        out_of_range = self._without_spectral_peaks(list(self._out_of_range()))
        units = self.instrument.unit_findings() if self.instrument else []
        if units:  # that says more than each channel's own finding
            out_of_range = [one for one in out_of_range if self.columns[one.column].kind != CHANNEL]
        moved = [
            Finding("spectrum", message, "another instrument or calibration")
            for message in (self.instrument.findings() if self.instrument else ())
        ]
        unread = [
            Finding(cause, _about_rows(cause, n, self._first_unread[cause]), cause)
            for cause, n in self._unread.items()
        ]
        found = [
            unread + units,
            [*self._missing_values()],
            out_of_range,
            [*self._unseen_categories()],
            [
                Finding(name, *fault)
                for name, texts in sorted(self.texts.items())
                for fault in texts.faults(name, self._norms(name), 2 * self.alarms > self.rows)
            ],
            moved,
        ]
        explained = {one.column for kind in found for one in kind if one.is_fault}
        in_range = [*self._zeros(), *self._reversed_levels()]
        return [*found, [one for one in in_range if one.column not in explained]]

    def _norms(self, name: str) -> dict[str, Any]:
        return self.norms.get(name, {})

    def _cells(self, name: str, condition: str) -> Callable[[pd.Series], Array]:
        """Return a function that selects a column's values that meet a condition of `counts`."""
        return lambda values: self._unusual(as_floats(values.to_frame()), [name])[condition][:, 0]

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
        # Where many sensors fell silent for a while in training, any other may do so too.
        stretches = [norms.get("longest_gap", 0) for norms in self.norms.values()]
        stretches = [length for length in stretches if length >= MIN_MISSING_ROWS]
        usual_gap = RECORD_MARGIN * np.median(stretches) if len(stretches) >= MANY_COLUMNS else 0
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
                longest = RECORD_MARGIN * norms.get("longest_gap", 0)
                is_fault = n_missing > max(longest, usual_gap * (n_missing < self.rows))
                is_fault &= column.gap_share < OFTEN_EMPTY or n_missing == self.rows
                yield Finding(name, message, "empty" if is_fault else "", column.gaps)

    def _out_of_range(self) -> Iterator[Finding]:
        """Yield a finding for each numeric column that has far outliers, has shifted or shrunk."""
        counts = self.counts
        n_shifted = np.maximum(counts["below"], counts["above"])
        is_shifted = n_shifted > np.maximum(2, SHIFTED_TAIL * counts["not zero"])
        n_with_outliers = sum(self.columns[name].has_outlier for name in self.measured)
        may_have_shrunk = counts["not zero"] >= MIN_SHRUNK_VALUES
        for position in np.flatnonzero(is_shifted | may_have_shrunk | (counts["far"] > 0)).tolist():
            far = whole = None
            if counts["far"][position]:
                far = self._far_values(position, n_with_outliers, is_shifted[position])
            if not far and is_shifted[position]:
                whole = self._shift(position, n_shifted[position])
            if not (far or whole) and may_have_shrunk[position]:
                whole = self._shrunk_towards_zero(position)
            if finding := far or whole:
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
        is_burst = n_with_outliers > 2 and n_far < BURST_FRACTION * self.rows
        if not (is_extreme or self.counts["nines"][position]) and (
            is_burst
            or not self._is_significant(n_far, self.rows, training_outliers, n_train, n_tests)
        ):
            return None
        mark, condition = FAR_OUT, "far"
        if self.counts["code"][position] == n_far:
            mark = CODE
        elif self._has_moved_as_a_whole(position):
            mark, condition = OTHER_UNIT, "not zero"
        cause = _likely_cause(np.array(self.far_values[position]), column.usual, not is_shifted)
        return Finding(
            name,
            f"{name!r} has {n_far:,} of {self.rows:,} values far outside its range in training "
            f"({column.low:.4g} to {column.high:.4g}). {cause}",
            mark,
            self._cells(name, condition),
        )

    def _has_moved_as_a_whole(self, position: int) -> bool:
        """Return whether a column's far values are only the furthest of a change to all of it."""
        name = self.measured[position]
        column = self.columns[name]
        values = self.non_zero_sample(position)
        masks = self._unusual(values[:, None], [name])
        is_near = ~masks["far"][:, 0]
        if is_near.sum() <= LIFTED_TAIL * len(values):
            is_left_behind = is_near & ~(masks["below"] | masks["above"])[:, 0]
            if not is_left_behind.any():
                return len(values) > 1
        side = int(np.median(self.far_values[position]) > column.usual[1]) if column.usual else 0
        n_lifted = masks[("below", "above")[side]][is_near].sum()
        if rare_class_lies(column, self._norms(name))[side] and is_like_rare_class(
            float(np.median(values)), column, self._norms(name)
        ):
            return False
        n_train = self.schema.training_rows
        return n_lifted > LIFTED_TAIL * is_near.sum() and self._is_significant(
            n_lifted, is_near.sum(), TRAINING_TAIL * n_train + 1, n_train, 1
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
        follows_trend = norms.get("trend", 0) * (typical - column.usual[1]) > 0
        if is_like_rare_class(typical, column, norms) or (
            follows_trend and not is_tiny(values, column, norms)
        ):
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
            OTHER_UNIT if is_fault else "",
            self._cells(name, "not zero"),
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
            OTHER_UNIT,
            self._cells(name, "not zero"),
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
            column = self.columns[name]
            levels = column.levels
            counts = np.array(list(levels.values()), dtype=float)
            n_train = counts.sum() + column.pooled_rows
            # A level of few rows is not stored, so it looks as new as one that training lacked.
            named = 1 - column.pooled_rows / n_train
            rate = 1 - named * (1 - self._norms(name).get("turnover", 0.0))
            # Categories seen once or twice show how often a new one comes (as in Good-Turing).
            expected_new = max(float((1 / counts**2).sum()), rate * n_train)
            # The turnover grows with the time since training, so it is given a wide margin.
            allowed_rows = min(TURNOVER_MARGIN * rate, (1 + rate) / 2) * self.rows
            is_large = count >= max(min(UNSEEN_FRACTION * self.rows, UNSEEN_ROWS), allowed_rows)
            if is_large and self._is_significant(
                count, self.rows, expected_new, n_train, len(self.unseen_rows)
            ):
                examples = [level for level, _ in self.unseen[name].most_common()]
                never = "seldom or never" if column.pooled_rows else "never"
                message = (
                    f"{name!r} has {count:,} of {self.rows:,} values that training {never} had: "
                    f"{listing(examples, 3)}. Its coding may have changed; training had "
                    f"{listing(levels, 3)}."
                )
                is_open = column.pooled_rows or len(levels) >= MANY_NUMBERED_LEVELS
                are_few = count < max(RECODED_ROWS, RECODED_FRACTION * self.rows)
                are_members = (is_open and are_few) or _is_one_new_member(examples, levels)
                cause = "" if are_members else "a new category"
                if cause and self._has_shifted_codes(name):
                    yield Finding(
                        name, message, "another coding", lambda cells: cells.notna().to_numpy()
                    )
                else:
                    yield Finding(name, message, cause, partial(_is_unseen, column))

    def _has_shifted_codes(self, name: str) -> bool:
        """Return whether a numbered level has vanished, so that the known ones may mean others."""
        levels = self.columns[name].levels
        # A flag in words reads 1 as true, so its codes can shift too.
        codes = [*self.unseen[name], *(() if self.columns[name].kind == FLAG else levels)]
        if not all(re.fullmatch(r"[-\d.]+", code) for code in codes):
            return False
        gone = sum(count for level, count in levels.items() if level not in self.seen[name])
        return (1 - gone / sum(levels.values())) ** self.rows < SIGNIFICANCE

    def _zeros(self) -> Iterator[Finding]:
        """Yield a finding for each measurement with a pile of zeros, as a dead sensor gives."""
        gaps = dict(zip(self.columns, self.gaps, strict=True))
        for name, n_others in zip(self.measured, self.counts["not zero"], strict=True):
            n_zeros = self.rows - gaps[name] - n_others
            if "seldom_zero" in self._norms(name) and n_zeros >= max(
                MIN_ZEROS, ZERO_FRACTION * self.rows
            ):
                message = (
                    f"{name!r} is 0 in {n_zeros:,} of {self.rows:,} rows, and seldom was in "
                    "training. Check the export, join or sensor that fills it."
                )
                yield Finding(name, message, CODE, lambda cells: (cells == 0).to_numpy())

    def _reversed_levels(self) -> Iterator[Finding]:
        """Yield a finding for each pair of levels that has changed places, if the alarms moved too.

        A column with one level alone is no finding, since a file of one sex is like that.
        """
        if self.rows < STRETCH_ROWS or not self._alarms_moved(REVERSED_ODDS_RATIO):
            return
        for (name, column), n_missing in zip(self.columns.items(), self.gaps, strict=True):
            if "top_share" not in (norms := self._norms(name)) or len(self.seen[name]) < 2:
                continue
            usual = column.levels[column.top_level] / sum(column.levels.values())
            share = self.top[name] / (self.rows - n_missing)
            is_low = self.top[name] + n_missing < (
                (norms["top_share"][0] - 2 * REVERSED_FRACTION) * self.rows
            )
            if is_low and abs(share - (1 - usual)) < REVERSED_FRACTION:
                message = (
                    f"{name!r} is {column.top_level!r} in {share:.0%} of the rows, against "
                    f"{usual:.0%} in training, and {self._about_alarms()}. Check that it is not "
                    "reversed, or swapped with another column."
                )
                yield Finding(name, message, "its levels seem reversed")

    def _alarms_moved(self, odds_ratio: float) -> int:
        """Return 1 or -1 if the odds of an alarm are clearly this many times higher or lower."""
        # A radiation monitor is right to be quiet on most days.
        if self.alarm_share is None or self.schema.spectrum == COUNTS:
            return 0
        n_train = self.schema.training_rows
        for sign, count, rate in (
            (1, self.alarms, self.alarm_share),
            (-1, self.rows - self.alarms, 1 - self.alarm_share),
        ):
            if (
                count >= MIN_ALARM_ROWS
                and count * (1 - rate) >= odds_ratio * rate * (self.rows - count)
                and self._is_significant(count, self.rows, rate * n_train + 1, n_train, 2)
            ):
                return sign
        return 0

    def _about_alarms(self) -> str:
        return (
            f"{self.alarms:,} of {self.rows:,} rows raise an alarm, where training would lead one "
            f"to expect about {(self.alarm_share or 0) * self.rows:,.0f}"
        )

    def _too_few_alarms(self) -> Iterator[str]:
        """Yield a message if the batch has far fewer alarms than training had.

        It is no fault by itself, since one healthy machine's rows are like that.
        """
        if self._alarms_moved(ALARM_ODDS_RATIO) < 0:
            yield (
                f"{self._about_alarms()}. Either these rows come from another population, or a "
                "column has changed its meaning."
            )


def is_broken(marks: Array) -> Array:
    """Return which marks are of the rows themselves, which then feed no other row's history."""
    broken = marks != ""
    broken[broken] = [not cause.startswith(OF_HISTORY) for cause in marks[broken]]
    return broken


def _about_rows(cause: str, n_rows: int, first: Any) -> str:
    where = f"in {counted(n_rows, 'row')}, first in row {first}"
    if cause.startswith(OF_HISTORY):
        return f"The history is incomplete {where}: {cause.removeprefix(OF_HISTORY)}."
    return f"{cause} {where}."


def _messages(findings: Iterable[Finding]) -> list[str]:
    """Return the messages of the first few findings, faults first, and a list of the others."""
    ranked = sorted(findings, key=lambda finding: not finding.is_fault)
    messages = [finding.message for finding in ranked[:MAX_DESCRIBED]]
    if others := [finding.column for finding in ranked[MAX_DESCRIBED:]]:
        verb = "does" if len(others) == 1 else "do"
        messages.append(f"So {verb} {counted(len(others), 'more column')}: {listing(others)}.")
    return messages


def _is_unseen(column: Column, values: pd.Series) -> Array:
    """Return a mask of the values that training never had."""
    unseen = [level for level in count_levels(values) if level not in column.levels]
    return values.isin(list(map(float, unseen)) if values.dtype.kind == "f" else unseen).to_numpy()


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
    if (len(values) > 1 or typical in CODES) and (values == typical).mean() > 0.8:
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
