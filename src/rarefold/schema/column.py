"""One column of a schema: its kind, and what it held in training."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from rarefold._core.numerics import FEW_ROWS, Array, as_floats, column_quantiles, columns_of, evenly

NUMBER, FLAG, CATEGORY, DATE, DURATION = "number", "flag", "category", "date", "duration"
FREE_TEXT, CHANNEL = "free text", "channel"
# The kinds that the pipeline holds as floats, besides flags that were written as 0 and 1.
MEASURED = (NUMBER, CHANNEL, DURATION)
# A value is far out when it lies beyond the range by this many times the range's width.
FAR_OUT_WIDTHS = 3
SURVEY_ROWS = 20_000
CELLS_AT_ONCE = 2_000_000


@dataclass
class Column:
    """A column that the model uses. The fields from `gap_share` on describe training rows only.

    Attributes
    ----------
    kind : str
    cells : {"number", "text", "date"}
        How the pipeline holds its values.
    spellings : dict
        For a flag, the levels that stand for "true" and "false". For a category in a frame,
        spellings that differ from a commoner one only by letter case, and their own levels.
    levels : dict
        Each level of a category or flag, and its count.
    low, high : float
        The range. Dates count days from 1970, and durations are in days.
    usual : list of float
        The 5th, 50th and 95th percentiles of the values other than zero.
    has_outlier : bool
        Whether one training value lay far out from all the others.
    median : float
    commonest : str
        The commonest level as the table spells it.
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

    @property
    def varies(self) -> bool:
        """Whether the training rows differed in this column, so that the model may rely on it."""
        has_several_values = len(self.levels) > 1 or self.low != self.high
        is_tick_box = bool(self.levels) and self.tick is not None
        return has_several_values or is_tick_box or self.kind == FREE_TEXT

    @property
    def tick(self) -> str | None:
        """The only value of a column that was otherwise blank in training, such as "1" or "x".

        The model knows such a column only by whether its cell is filled. None for other columns.
        """
        if not 0 < self.gap_share < 1:
            return None
        if len(self.levels) == 1:
            return next(iter(self.levels))
        if self.kind == NUMBER and self.low is not None and self.low == self.high:
            return f"{self.low:g}"
        return None

    def gaps(self, values: pd.Series) -> Array:
        return np.asarray(values.array == "" if self.kind == FREE_TEXT else values.array.isna())

    def described(self, values: pd.Series) -> Self:
        """A copy that records these conformed training values."""
        gaps = self.gaps(values)
        blank = type(self)(
            self.kind, self.cells, self.spellings, float(gaps.mean()), commonest=self.commonest
        )
        if gaps.all() or self.kind == FREE_TEXT:
            return blank
        if self.kind in (FLAG, CATEGORY):
            return replace(blank, levels=count_levels(values))
        numbers = days_since_1970(values) if self.kind == DATE else values.to_numpy()
        return replace(blank, **_describe_numbers(numbers[:, None])[0])


def described_columns(columns: dict[str, Column], rows: pd.DataFrame) -> dict[str, Column]:
    """`Column.described` for each, with those of measurements taken many at a time."""
    measured = [name for name, column in columns.items() if column.kind in MEASURED]
    size, found = max(1, CELLS_AT_ONCE // len(rows)), {}
    for start in range(0, len(measured), size):
        names = measured[start : start + size]
        for name, facts in zip(
            names, _describe_numbers(as_floats(columns_of(rows, names))), strict=True
        ):
            found[name] = Column(columns[name].kind, columns[name].cells, **facts)
    return {
        name: found.get(name) or column.described(rows[name]) for name, column in columns.items()
    }


def _describe_numbers(values: Array) -> list[dict[str, Any]]:
    """For each column, the fields of a `Column` that tell of its range."""
    low, high, survey = (
        np.fmin.reduce(values),
        np.fmax.reduce(values),
        values[evenly(len(values), SURVEY_ROWS)],
    )
    # Zero is the same in any unit, and can be most of a column of amounts.
    usual = column_quantiles(
        np.where((survey != 0) & np.isfinite(survey), survey, np.nan), [0.05, 0.5, 0.95]
    )
    facts = {
        "gap_share": np.isnan(values).mean(axis=0),
        "low": low,
        "high": high,
        "median": column_quantiles(survey, [0.5])[0],
        "has_outlier": _far_from_the_rest(values) | _far_from_the_rest(-values),
        "usual": usual.T,
    }
    rows = zip(*(fact.tolist() for fact in facts.values()), strict=True)
    # NaN, which alone differs from itself, stands for a figure that a column has no values for.
    return [
        {
            name: fact
            for name, fact in zip(facts, row, strict=True)
            if (first := fact[0] if name == "usual" else fact) == first
        }
        for row in rows
    ]


def count_levels(values: pd.Series) -> dict[str, int]:
    """Commonest first, in an order that the order of the rows does not change."""
    if len(values) <= FEW_ROWS:
        counts = Counter(value for value in values.tolist() if not pd.isna(value))
    else:
        counts = values.value_counts().to_dict()
    pairs = [(key if isinstance(key, str) else f"{key:g}", count) for key, count in counts.items()]
    return dict(sorted(pairs, key=lambda pair: (-pair[1], pair[0])))


def days_since_1970(dates: pd.Series) -> Array:
    return (dates.to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")


def _far_from_the_rest(values: Array) -> Array:
    highest = np.fmax.reduce(values)
    rest = np.where(values < highest, values, np.nan)
    with np.errstate(invalid="ignore"):
        width = (second := np.fmax.reduce(rest)) - np.fmin.reduce(rest)
        return np.isfinite(highest) & (width > 0) & (highest > second + FAR_OUT_WIDTHS * width)


def distinct_texts(values: pd.Series) -> pd.Series:
    return pd.Series(values.dropna().unique()).astype("str")
