"""Holding rows that are about to be scored against the training rows, without labels.

A finding must be both large and more than chance would give in a batch of that size, since a
warning that comes on ordinary days is soon ignored.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.stats import betabinom

from rarefold._core.errors import listing
from rarefold._core.numerics import Array, as_floats, columns_of
from rarefold.schema.channels import COUNTS
from rarefold.schema.column import CATEGORY, FAR_OUT_WIDTHS, FLAG, MEASURED, count_levels
from rarefold.schema.schema import Schema

# The chance of each kind of finding in an ordinary batch, shared among the columns.
CHANCE = 0.002
# So far beyond the range that one such value is a finding, unless training had outliers too.
WILD_WIDTHS = 100
# 5% of training values lie beyond each end of the usual range.
USUAL_TAIL, MOVED_TAIL = 0.05, 0.5
# The odds of an alarm differ a little between the folds' models and the final one.
ALARM_ODDS_RATIO = 5
# A stray new level in a large batch is ordinary: it takes this share, or this many rows.
UNSEEN_SHARE, UNSEEN_ROWS = 0.02, 5
WHOLE_SPECTRUM = 0.9
SAMPLE_ROWS, MOST_NAMED = 1_000, 5


class BatchCheck:
    """Counts what is odd in the pieces of a batch, so that a file need not fit in memory.

    Parameters
    ----------
    schema : Schema
        A model's. One of format 1 has no record of training, and gives no findings.
    alarm_share : float, optional
        The share of training rows that raised an alarm while they were held out.
    """

    def __init__(self, schema: Schema, alarm_share: float | None = None) -> None:
        self.schema, self.alarm_share = schema, alarm_share
        self.columns = {
            name: column
            for name, column in schema.columns.items()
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
        """Count conformed rows, and whether each raised an alarm."""
        self.rows, self.alarms = self.rows + len(rows), self.alarms + int(alarms.sum())
        numbers = as_floats(columns_of(rows, self.measured))
        gaps = dict(zip(self.measured, np.isnan(numbers).sum(axis=0).tolist(), strict=True))
        for name in self.columns.keys() - gaps.keys():
            column = self.columns[name]
            gaps[name] = int(column.gaps(values := rows[name]).sum())
            if column.kind in (CATEGORY, FLAG):
                self._add_levels(name, values)
        self.gaps += np.array([gaps[name] for name in self.columns], np.int64)
        if self.measured:
            self._add_numbers(numbers)

    def _add_levels(self, name: str, values: pd.Series) -> None:
        known = self.columns[name].levels
        unseen = {level: n for level, n in count_levels(values).items() if level not in known}
        self.unseen_rows[name] += sum(unseen.values())
        if len(self.unseen[name]) < SAMPLE_ROWS:
            self.unseen[name].update(unseen)

    def _add_numbers(self, numbers: Array) -> None:
        columns = [self.columns[name] for name in self.measured]
        low, high = np.array([[column.low, column.high] for column in columns]).T
        least, _, most = np.array([column.usual or [np.nan] * 3 for column in columns]).T
        widths_out = np.maximum(numbers - high, low - numbers) / (high - low)
        not_zero = (numbers != 0) & ~np.isnan(numbers)
        for what, cells in (
            ("far", far := widths_out > FAR_OUT_WIDTHS),
            ("wild", widths_out > WILD_WIDTHS),
            ("not zero", not_zero),
            ("below", not_zero & (numbers < least)),
            ("above", not_zero & (numbers > most)),
        ):
            self.counts[what] += cells.sum(axis=0)
        self.sample = np.vstack([self.sample, numbers[: SAMPLE_ROWS - len(self.sample)]])
        for slot in np.flatnonzero(far.any(axis=0)).tolist():
            room = SAMPLE_ROWS - len(self.far_values[slot])
            self.far_values[slot] += numbers[far[:, slot], slot][:room].tolist()

    def findings(self) -> list[str]:
        """A sentence for each, with the column, the count and the likely cause."""
        sentences = []
        for kind in (
            self._emptied(),
            self._without_sources(self._out_of_range()),
            self._unseen_levels(),
        ):
            by_column = list(kind)
            sentences += [sentence for _, sentence in by_column[:MOST_NAMED]]
            if others := [name for name, _ in by_column[MOST_NAMED:]]:
                sentences.append(f"So do {len(others):,} more columns: {listing(others)}.")
        return [*sentences, *self._alarm_rate()]

    def _beyond_chance(self, count: int, size: int, seen: float, among: float, tests: int) -> bool:
        """Whether `count` of `size` is too many, for what happened `seen` times `among` rows."""
        law = (size, seen, max(among - seen, 0) + 1)
        return bool(betabinom.sf(count - 1, *law) < CHANCE / tests)

    def _emptied(self) -> Iterator[tuple[str, str]]:
        trained = self.schema.training_rows
        for (name, column), gaps in zip(self.columns.items(), self.gaps.tolist(), strict=True):
            # A third of the values that training would lead one to expect have gone.
            if gaps < max(3, self.rows * (column.gap_share + (1 - column.gap_share) / 3)):
                continue
            seen = column.gap_share * trained + 0.5
            if self._beyond_chance(gaps, self.rows, seen, trained, len(self.columns)):
                yield name, (
                    f"{name!r} is empty in {gaps:,} of {self.rows:,} rows, against "
                    f"{column.gap_share:.0%} in training. Check the export, join or sensor that "
                    "fills it."
                )  # fmt: skip

    def _out_of_range(self) -> Iterator[tuple[str, str]]:
        counts, tests, trained = self.counts, len(self.measured), self.schema.training_rows
        outliers = sum(self.columns[name].has_outlier for name in self.measured)
        moved = np.maximum(counts["below"], counts["above"])
        is_moved = moved > np.maximum(2, MOVED_TAIL * counts["not zero"])
        for slot in np.flatnonzero(is_moved | (counts["far"] > 0)).tolist():
            name, far, present = self.measured[slot], counts["far"][slot], counts["not zero"][slot]
            column = self.columns[name]
            # Where training had outliers, some must be expected in any column.
            seen = column.has_outlier + (outliers + 0.25) / tests
            is_wild = counts["wild"][slot] and seen < 0.5 and outliers <= 2
            known = trained * (1 - column.gap_share)
            if far and (is_wild or self._beyond_chance(far, self.rows, seen, known, tests)):
                values = np.array(self.far_values[slot])
                problem = f"{far:,} of {self.rows:,} values far outside its range in training"
                ends = column.low, column.high
            elif is_moved[slot] and self._beyond_chance(
                moved[slot], present, USUAL_TAIL * known + 1, known, 2 * tests
            ):
                values = self.sample[:, slot][np.nan_to_num(self.sample[:, slot]) != 0]
                side = "below" if counts["below"][slot] == moved[slot] else "above"
                problem = f"{moved[slot]:,} of {self.rows:,} values {side} its usual range"
                ends = column.usual[0], column.usual[2]
            else:
                continue
            cause = _likely_cause(values, column.usual, not is_moved[slot])
            yield name, f"{name!r} has {problem} ({ends[0]:.4g} to {ends[1]:.4g}). {cause}"

    def _without_sources(self, findings: Iterator[tuple[str, str]]) -> list[tuple[str, str]]:
        """A source lifts some channels out of range, and must raise an alarm and not be rejected.

        Another unit moves nearly all. So does another live time, which a model can allow for.
        """
        by_column, schema = dict(findings), self.schema
        channels = {name for name in schema.channels if name in self.columns}
        judged = [
            name in by_column
            for name, present in zip(self.measured, self.counts["not zero"], strict=True)
            if name in channels and present > self.rows / 2
        ]
        is_whole = not schema.live_time and sum(judged) > WHOLE_SPECTRUM * len(judged)
        return [pair for pair in by_column.items() if is_whole or pair[0] not in channels]

    def _unseen_levels(self) -> Iterator[tuple[str, str]]:
        for name, count in sorted((+self.unseen_rows).items()):
            counts = np.array(list(self.columns[name].levels.values()), dtype=float)
            # Levels seen once or twice tell how often a new one comes (Good and Turing).
            seen = float((1 / counts**2).sum())
            is_large = count >= min(UNSEEN_SHARE * self.rows, UNSEEN_ROWS)
            tests = len(self.unseen_rows)
            if is_large and self._beyond_chance(count, self.rows, seen, counts.sum(), tests):
                examples = [level for level, _ in self.unseen[name].most_common()]
                yield name, (
                    f"{name!r} has {count:,} of {self.rows:,} values that training never had: "
                    f"{listing(examples, 3)}. Its coding may have changed; training had "
                    f"{listing(self.columns[name].levels, 3)}."
                )  # fmt: skip

    def _alarm_rate(self) -> Iterator[str]:
        # A monitor is right to be quiet on most days, and to flag every row while a source stays.
        if self.alarm_share is None or not self.rows or self.schema.spectrum == COUNTS:
            return
        share, trained = self.alarm_share, self.schema.training_rows
        too_many, too_few = (self.alarms, share), (self.rows - self.alarms, 1 - share)
        for count, usual in (too_many, too_few):
            is_large = count * (1 - usual) >= ALARM_ODDS_RATIO * usual * (self.rows - count)
            if count < 5 or not is_large:
                continue
            if self._beyond_chance(count, self.rows, usual * trained + 1, trained, 2):
                yield (
                    f"{self.alarms:,} of {self.rows:,} rows raise an alarm, and training would "
                    f"lead one to expect about {share * self.rows:,.0f}. Either these rows come "
                    "from another population, or a column has changed its meaning."
                )


def _likely_cause(values: Array, usual: list[float], is_few: bool) -> str:
    if not len(values):
        return "Its unit or its source may have changed."
    typical = float(np.median(values))
    if len(values) > 1 and (values == typical).mean() > 0.8:
        return f"Most are {typical:g}, which may stand for a gap: list it under data.sentinels."
    if is_few:
        return f"One is {values[0]:g}. They may be typing mistakes, or in another unit."
    ratio = typical / usual[1] if usual and usual[1] else 1.0
    if ratio <= 0 or 2 / 3 < ratio < 1.5:
        return f"A typical one is {typical:.4g}, so its unit or its source may have changed."
    factor = float(f"{max(ratio, 1 / ratio):.2g}")
    size = "larger" if ratio > 1 else "smaller"
    return f"They are about {factor:g} times {size} than in training: check the unit."
