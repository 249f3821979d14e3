"""Features of dates: where they fall in the day, week, month and year, and how far apart."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array
from rarefold.schema.column import days_since_1970

# Each part, and the days after which it comes round again.
CYCLES = {"hour": 1, "day_of_week": 7, "day": 30, "month": 365}
MOST_PAIRED = 8


class DateParts:
    """For all the date columns together. A gap gets the usual value, and a flag of its own.

    `by_time` says that later rows will come from later dates. The date itself is then left out,
    and so is any part that did not come round twice in training, since it would only tell early
    rows from late ones.
    """

    def __init__(self, names: list[Any], by_time: bool) -> None:
        self.names, self.by_time = names, by_time

    def fit_transform(self, X: pd.DataFrame, cross_fit: Any = None) -> Array:
        self.parts: list[tuple[Any, str]] = []
        for name in self.names:
            span = (X[name].max() - X[name].min()) / pd.Timedelta(days=1)
            cycles = [part for part, days in CYCLES.items() if not self.by_time or span >= 2 * days]
            parts = [*cycles, "gap", *([] if self.by_time else ["date"])]
            self.parts += [(name, part) for part in parts]
        self.pairs = list(combinations(self.names[:MOST_PAIRED], 2))
        self.usual = pd.DataFrame(self._raw(X)).median().fillna(0).to_numpy()
        return self.transform(X)

    def transform(self, X: pd.DataFrame) -> Array:
        raw = self._raw(X)
        return np.where(np.isnan(raw), self.usual, raw)

    def owners(self) -> list[Any]:
        return [name for name, _ in self.parts] + [later for _, later in self.pairs]

    def _raw(self, X: pd.DataFrame) -> Array:
        days = {name: days_since_1970(X[name]) for name in self.names}

        def part_of(name: Any, part: str) -> Any:
            if part in CYCLES:
                return getattr(X[name].dt, part).to_numpy(np.float64)
            return np.isnan(days[name]) if part == "gap" else days[name]

        apart = [days[second] - days[first] for first, second in self.pairs]
        return np.column_stack([*(part_of(name, part) for name, part in self.parts), *apart])


def counts_the_calendar(values: Array, times: Array) -> bool:
    """Whether a column just rises or falls with time, as a year or a running number does."""
    in_order = values[np.lexsort((values, times))], -values[np.lexsort((-values, times))]
    if any((np.diff(ordered) >= 0).all() for ordered in in_order):
        return True
    return bool(abs(pd.Series(values).corr(pd.Series(times).rank(), "spearman")) > 0.98)
