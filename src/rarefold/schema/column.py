"""One column of a schema: its kind, and statistics of its training values."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from rarefold._core.disclosure import named_levels, pooled_quantiles, rounded_range
from rarefold._core.numerics import FEW_ROWS, Array, as_floats, columns_of, evenly

NUMBER, FLAG, CATEGORY, DATE, DURATION = "number", "flag", "category", "date", "duration"
FREE_TEXT, CHANNEL = "free text", "channel"
# A number that is computed from earlier rows, and that no table has.
HISTORY = "history"
# The kinds that the pipeline holds as floats, besides flags that were written as 0 and 1.
MEASURED = (NUMBER, CHANNEL, DURATION)
# A value is an outlier if it lies beyond the range by this many times the range's width. This is
# a judgement: a lower value reports more of the ordinary values of a long-tailed column.
FAR_OUT_WIDTHS = 3
# Percentiles need a sort, so they are taken from an evenly spaced subsample of this many rows.
SUBSAMPLE_ROWS = 20_000
# Numeric columns are summarised together up to this many cells, which bounds the memory used.
CELLS_AT_ONCE = 2_000_000
# The lower-case spellings of a flag, and what each one means.
TRUTH = {
    **dict.fromkeys(("true", "yes", "t", "y", "1"), "true"),
    **dict.fromkeys(("false", "no", "f", "n", "0"), "false"),
}
# Other ways to fill in a tick box.
TICK_MARKS = ("x", "✓", "✔", "√", "checked", "on")


@dataclass
class Column:
    """A column that the model uses. The fields from `gap_share` on describe training rows only.

    Attributes
    ----------
    kind : {"number", "flag", "category", "date", "duration", "free text", "channel", "history"}
        How the model uses the column.
    cells : {"number", "text", "date"}
        How the pipeline holds its values.
    spellings : dict
        For a flag, the levels that stand for "true" and "false". For a category in a DataFrame,
        the level of each spelling that differs from a more frequent one only by letter case.
    gap_share : float
        The fraction of values that were missing.
    levels : dict
        Each level of a flag, or of a category if enough rows have it to be named, and its count.
    pooled_levels, pooled_rows : int
        The number of the other levels, and of their rows.
    low, high : float
        Round numbers that enclose the values. Dates count days from 1970, and durations are days.
    usual : list of float
        The 5th, 50th and 95th percentiles of the values other than zero.
    has_outlier : bool
        Whether the highest or the lowest value lay far from all the others.
    median : float
    commonest : str
        The most frequent level, as the table spells it.
    """

    kind: str
    cells: str
    spellings: dict[str, str] = field(default_factory=dict)
    gap_share: float = 0.0
    levels: dict[str, int] = field(default_factory=dict)
    low: float | None = None
    high: float | None = None
    usual: list[float] = field(default_factory=list)
    has_outlier: bool = False
    median: float | None = None
    commonest: str = ""
    pooled_levels: int = 0
    pooled_rows: int = 0

    @property
    def varies(self) -> bool:
        """Whether the training rows differed in this column, so that the model may rely on it."""
        has_several_values = len(self.levels) + self.pooled_levels > 1 or self.low != self.high
        is_tick_box = bool(self.levels) and self.tick is not None
        return has_several_values or is_tick_box or self.kind == FREE_TEXT

    @property
    def top_level(self) -> str:
        """The most frequent of the `levels`."""
        return max(sorted(self.levels), key=self.levels.__getitem__)

    @property
    def tick(self) -> str | None:
        """The only value of a column that was otherwise blank in training, such as "1" or "x".

        The model knows such a column only by whether its cell is filled. None for other columns.
        """
        if not 0 < self.gap_share < 1 or self.pooled_levels:
            return None
        if len(self.levels) == 1:
            return next(iter(self.levels))
        if self.kind == NUMBER and self.low is not None and self.low == self.high:
            return f"{self.low:g}"
        return None

    def is_top(self, values: pd.Series) -> Array:
        """Return a mask of the `top_level` among this column's conformed values."""
        level = float(self.top_level) if values.dtype.kind == "f" else self.top_level
        return (values == level).to_numpy(bool)

    def gaps(self, values: pd.Series) -> Array:
        """Return a mask of the missing values among this column's conformed values."""
        return np.asarray(values.array == "" if self.kind == FREE_TEXT else values.array.isna())

    def described(self, values: pd.Series) -> Self:
        """Return a copy that holds the statistics of these conformed training values."""
        is_missing = self.gaps(values)
        column = type(self)(
            self.kind,
            self.cells,
            self.spellings,
            gap_share=float(is_missing.mean()),
            commonest=self.commonest,
        )
        if is_missing.all() or self.kind == FREE_TEXT:
            return column
        if self.kind in (FLAG, CATEGORY):
            return column._with_levels(count_levels(values))
        numbers = days_since_1970(values) if self.kind == DATE else values.to_numpy()
        return replace(column, **_numeric_statistics(numbers[:, None])[0])

    def _with_levels(self, counts: dict[str, int]) -> Self:
        """Return a copy with these levels, but for those that could name a person or a few."""
        if self.kind == FLAG or (len(counts) == 1 and counts.keys() <= {*TRUTH, *TICK_MARKS}):
            return replace(self, levels=counts)
        named = {level: counts[level] for level in named_levels(counts)}
        is_commonest_named = self.commonest.casefold() in map(str.casefold, named)
        return replace(
            self,
            levels=named,
            spellings={text: level for text, level in self.spellings.items() if level in named},
            commonest=self.commonest if is_commonest_named else "",
            pooled_levels=len(counts) - len(named),
            pooled_rows=sum(counts.values()) - sum(named.values()),
        )


def described_columns(columns: dict[str, Column], rows: pd.DataFrame) -> dict[str, Column]:
    """Return copies of the columns that hold the statistics of these conformed training rows.

    This equals `Column.described` for each, and is quicker for a wide table of numbers.
    """
    numeric = [name for name, column in columns.items() if column.kind in MEASURED]
    group_size = max(1, CELLS_AT_ONCE // len(rows))
    described = {}
    for start in range(0, len(numeric), group_size):
        names = numeric[start : start + group_size]
        statistics = _numeric_statistics(as_floats(columns_of(rows, names)))
        for name, fields in zip(names, statistics, strict=True):
            described[name] = Column(columns[name].kind, columns[name].cells, **fields)
    return {
        name: described.get(name) or column.described(rows[name])
        for name, column in columns.items()
    }


def _numeric_statistics(matrix: Array) -> list[dict[str, Any]]:
    """Return the numeric fields of a `Column` for each column of a float matrix."""
    subsample = matrix[evenly(len(matrix), SUBSAMPLE_ROWS)]
    # Zero is the same in any unit, and can be most of a column of amounts.
    non_zero = np.where((subsample != 0) & np.isfinite(subsample), subsample, np.nan)
    low, high = rounded_range(np.fmin.reduce(matrix), np.fmax.reduce(matrix))
    statistics = {
        "gap_share": np.isnan(matrix).mean(axis=0),
        "low": low,
        "high": high,
        "median": pooled_quantiles(subsample, [0.5])[0],
        "has_outlier": _has_high_outlier(matrix) | _has_high_outlier(-matrix),
        "usual": pooled_quantiles(non_zero, [0.05, 0.5, 0.95]).T,
    }
    by_column: list[dict[str, Any]] = [{} for _ in range(matrix.shape[1])]
    for name, values in statistics.items():
        for fields, value in zip(by_column, values.tolist(), strict=True):
            # NaN means that the column had no values for this field, which keeps its default.
            if not math.isnan(value[0] if name == "usual" else value):
                fields[name] = value
    return by_column


def count_levels(values: pd.Series) -> dict[str, int]:
    """Return each level's count, most frequent first. Ties are in alphabetical order."""
    if len(values) <= FEW_ROWS:
        counts = Counter(value for value in values.tolist() if not pd.isna(value))
    else:
        counts = values.value_counts().to_dict()
    pairs = [(key if isinstance(key, str) else f"{key:g}", count) for key, count in counts.items()]
    return dict(sorted(pairs, key=lambda pair: (-pair[1], pair[0])))


def days_since_1970(dates: pd.Series) -> Array:
    return (dates.to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")


def _has_high_outlier(matrix: Array) -> Array:
    """Return, for each column, whether its maximum lies far above the range of its other values."""
    highest = np.fmax.reduce(matrix)
    others = np.where(matrix < highest, matrix, np.nan)
    with np.errstate(invalid="ignore"):
        second_highest = np.fmax.reduce(others)
        width = second_highest - np.fmin.reduce(others)
        is_far = highest > second_highest + FAR_OUT_WIDTHS * width
        return np.isfinite(highest) & (width > 0) & is_far


def distinct_texts(values: pd.Series) -> pd.Series:
    """Return the distinct values that are not missing, as text."""
    return pd.Series(values.dropna().unique()).astype("str")
