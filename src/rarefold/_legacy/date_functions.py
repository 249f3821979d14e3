"""A function on dates that earlier releases had, and that Rarefold no longer calls."""

import pandas as pd

from rarefold.schema.parsing.dates import by_order


def day_comes_first(values: pd.Series) -> tuple[bool | None, str | None]:
    """Return whether most of these dates show the day first, and an example that is ambiguous.

    Each is None if there is no such date.
    """
    dates = by_order(values)
    n_day_first, n_month_first = len(dates[True]), len(dates[False])
    example = values[dates[None][0]] if len(dates[None]) else None
    return (n_day_first > n_month_first if n_day_first or n_month_first else None), example
