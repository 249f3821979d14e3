"""One column of a schema: its kind, and what it held in training."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from rarefold.numerics import Array, evenly

NUMBER, FLAG, CATEGORY, DATE, DURATION = "number", "flag", "category", "date", "duration"
FREE_TEXT, CHANNEL = "free text", "channel"
# The kinds that the pipeline holds as floats, besides flags that were written as 0 and 1.
MEASURED = (NUMBER, CHANNEL, DURATION)
# A value is far out when it lies beyond the range by this many times the range's width.
FAR_OUT_WIDTHS = 3
SURVEY_ROWS = 20_000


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

    @property
    def varies(self) -> bool:
        """A model ignores a column that did not vary in training, unless by its gaps."""
        return len(self.levels) > 1 or self.low != self.high or self.kind == FREE_TEXT

    def gaps(self, values: pd.Series) -> Array:
        return (values == "" if self.kind == FREE_TEXT else values.isna()).to_numpy()

    def described(self, values: pd.Series) -> Self:
        """A copy that records these conformed training values."""
        gaps = self.gaps(values)
        blank = type(self)(self.kind, self.cells, self.spellings, float(gaps.mean()))
        if gaps.all() or self.kind == FREE_TEXT:
            return blank
        if self.kind in (FLAG, CATEGORY):
            return replace(blank, levels=count_levels(values))
        numbers = (days_since_1970(values) if self.kind == DATE else values.to_numpy())[~gaps]
        low, high = float(numbers.min()), float(numbers.max())
        survey = numbers[evenly(len(numbers), SURVEY_ROWS)]
        # Zero is the same in any unit, and can be most of a column of amounts.
        survey = survey[(survey != 0) & np.isfinite(survey)]
        usual = np.quantile(survey, [0.05, 0.5, 0.95]).tolist() if len(survey) else []
        has_outlier = _far_from_the_rest(numbers) or _far_from_the_rest(-numbers)
        return replace(blank, low=low, high=high, usual=usual, has_outlier=has_outlier)


def count_levels(values: pd.Series) -> dict[str, int]:
    """Commonest first, in an order that the order of the rows does not change."""
    counts = values.value_counts()
    names = [level if isinstance(level, str) else f"{level:g}" for level in counts.index]
    pairs = zip(names, counts.tolist(), strict=True)
    return dict(sorted(pairs, key=lambda pair: (-pair[1], pair[0])))


def days_since_1970(dates: pd.Series) -> Array:
    return (dates.to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")


def _far_from_the_rest(numbers: Array) -> bool:
    highest = numbers.max()
    rest = numbers[numbers < highest]
    if not len(rest) or not np.isfinite(highest) or not np.isfinite(width := np.ptp(rest)):
        return False
    return bool(width > 0 and highest > rest.max() + FAR_OUT_WIDTHS * width)
