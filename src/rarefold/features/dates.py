"""Features of dates: their hour, weekday, day and season, and the days between pairs of them."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from rarefold._core.numerics import Array
from rarefold.schema.column import days_since_1970
from rarefold.schema.timeline import age_column

# Each cyclic part of a date, and the length of its cycle in days.
CYCLES = {"hour": 1, "day_of_week": 7, "day": 30, "month": 365}
# The time of year as two waves, on which December lies beside January, and their peaks' days.
SEASONS = {"winter": 15, "spring": 106}
# Dates that are usually this many days apart are months or years, whose weekdays mean nothing.
MONTHLY_DAYS = 28
# The number of pairs grows with the square of the columns, so only the first few are paired.
MOST_PAIRED = 8
# A column whose rank correlation with time is above this says little besides the time.
TIME_CORRELATION = 0.98
# A column varies within one period alone if all the others have under this fraction of as many
# unusual values. It is above 0 so that a few rows with stray times decide nothing.
ELSEWHERE_FRACTION = 0.05


class DateParts:
    """Numeric features of all the date columns in `names`.

    Each column gives its cyclic parts, a flag for a missing date, and its days since 1970. Each
    pair of columns gives the days between them. A missing value gets the training median.

    `by_time` says that later rows will come from later dates. The date itself is then left out,
    and so is any part whose cycle the training dates do not cover twice, since it would only tell
    early rows from late ones. Two years also give the season. A register's dates give nothing,
    since the table has their ages.
    """

    def __init__(self, names: list[Any], by_time: bool) -> None:
        self.names = names
        self.by_time = by_time

    def fit_transform(self, X: pd.DataFrame, folds: Any = None) -> Array:
        """Choose the features, learn their medians and return them. No folds are needed."""
        self.parts: list[tuple[Any, str]] = []
        self.names = [name for name in self.names if age_column(name) not in X]
        for name in self.names:
            # Saved models call the flag for a missing date "gap".
            parts = [*_cycles_in(X[name]), "gap"] if self.by_time else [*CYCLES, "gap", "date"]
            self.parts += [(name, part) for part in parts]
        self.pairs = list(combinations(self.names[:MOST_PAIRED], 2))
        self.usual = pd.DataFrame(self._unfilled_features(X)).median().fillna(0).to_numpy()
        return self.transform(X)

    def transform(self, X: pd.DataFrame) -> Array:
        """Return the features, with the training medians in the place of missing values."""
        features = self._unfilled_features(X)
        return np.where(np.isnan(features), self.usual, features)

    def owners(self) -> list[Any]:
        """Return each feature's source column. That of a difference is the second of its pair."""
        return [name for name, _ in self.parts] + [second for _, second in self.pairs]

    def _unfilled_features(self, X: pd.DataFrame) -> Array:
        """Return the features, with NaN where a date is missing."""
        days = {name: days_since_1970(X[name]) for name in self.names}

        def part_of(name: Any, part: str) -> Any:
            if part in CYCLES:
                return getattr(X[name].dt, part).to_numpy(np.float64)
            if part in SEASONS:
                day = X[name].dt.day_of_year.to_numpy(np.float64)
                return np.cos(2 * np.pi * (day - SEASONS[part]) / 365.25)
            return np.isnan(days[name]) if part == "gap" else days[name]

        parts = [part_of(name, part) for name, part in self.parts]
        differences = [days[second] - days[first] for first, second in self.pairs]
        return np.column_stack([*parts, *differences])


def _cycles_in(dates: pd.Series) -> list[str]:
    """Return the cyclic parts that these dates go through twice."""
    days = np.unique(days_since_1970(dates.dropna()))
    if len(days) < 2:
        return []
    spacing = np.median(np.diff(days))
    cycles = CYCLES | dict.fromkeys(SEASONS, 365)
    if spacing >= MONTHLY_DAYS:
        cycles = {part: length for part, length in cycles.items() if length > max(spacing, 31)}
    return [part for part, length in cycles.items() if np.ptp(days) + spacing >= 2 * length]


def follows_time(values: Array, times: Array) -> bool:
    """Return whether a column only rises or only falls with time, as a year or a counter does.

    A column that nearly does so, by its ranks, counts too. Rows of the same time form a period,
    and have no order. So a column that varies within one period alone does not follow time.

    >>> years = np.repeat([2024, 2025], 3)
    >>> follows_time(np.arange(6), years), follows_time(np.array([0, 0, 0, 1, 0, 1]), years)
    (True, False)
    """
    _, period, sizes = np.unique(times, return_inverse=True, return_counts=True)
    if len(sizes) == 1 or not (_is_monotonic(values, period) or _has_trend(values, period)):
        return False
    return not any(
        _n_unusual(values[period != one]) < ELSEWHERE_FRACTION * _n_unusual(values[period == one])
        for one in (0, sizes.argmax(), len(sizes) - 1)
    )


def _is_monotonic(values: Array, period: Array) -> bool:
    """Return whether no value is below one of an earlier period, or else none is above."""
    return any(
        (np.diff(signed[np.lexsort((signed, period))]) >= 0).all() for signed in (values, -values)
    )


def _has_trend(values: Array, period: Array) -> bool:
    """Return whether the ranks of the values are nearly those of the periods, or their reverse."""
    (of_values, shared), (_, of_periods) = np.cov(rankdata(values), rankdata(period))
    # This is Spearman's correlation, except that few periods do not keep a counter's below 1.
    return bool(abs(shared) > TIME_CORRELATION * np.sqrt(of_periods * min(of_values, of_periods)))


def _n_unusual(values: Array) -> int:
    """Return how many of the values differ from the most frequent one."""
    return len(values) - int(np.unique(values, return_counts=True)[1].max())
