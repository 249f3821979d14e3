"""Dates that may not be what they say: placeholders such as 9999-12-31, and two-digit years."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rarefold.schema.parsing import dates

# Databases fill an empty date with their first or last one, such as 0001-01-01 or 9999-12-31.
REAL_YEARS = (1000, 2200)
# Others, such as 1900-01-01 and 2099-12-31, are a turn of the year this far from the real dates,
# or four times as far if only a row or two have them.
MIN_YEARS_APART = 10
# Two-digit years that spread over more than this may well have wrapped around the century.
MAX_SPAN_YEARS = 50
_TWO_DIGIT_YEAR = r"(?i)(?:[a-z]+,? )?\d\d?(?:[./-] ?\d\d?[./-] ?|[./ -]*[a-z]{3,}[.,/ -]*)\d\d\b"


def without_missing(values: pd.Series, missing: Sequence[str]) -> pd.Series:
    """Return dates with NaT for those under `data.missing`, however either side spells them.

    An entry without a time stands for its whole day. One that is ambiguous matches only its text.
    """
    words = pd.Series([word for word in missing if word[:1].isdigit()], dtype="str")
    if words.empty:
        return values
    day_first, month_first = dates.to_dates(words, True), dates.to_dates(words, False)
    is_clear = day_first.isna() | month_first.isna() | (day_first == month_first)
    listed = day_first.fillna(month_first)[is_clear].dropna()
    local = values.dt.tz_localize(None).dt.as_unit("us")
    return values.mask(local.isin(listed) | local.dt.normalize().isin(listed))


def placeholder_warning(name: Any, values: pd.Series) -> str | None:
    """Return a warning that names a column's placeholder dates, or None if it has none."""
    days = values.dt.tz_localize(None).to_numpy("datetime64[D]")
    unique_days, counts = np.unique(days[~np.isnat(days)], return_counts=True)
    distinct = pd.DatetimeIndex(unique_days)
    years = distinct.year.to_numpy()
    is_placeholder = (years < REAL_YEARS[0]) | (years > REAL_YEARS[1])
    # Spreadsheets count their days from 30 December 1899.
    is_turn = (distinct.day_of_year == 1) | ((distinct.month == 12) & (distinct.day >= 30))
    real_years = years[~is_turn & ~is_placeholder]
    if len(real_years):
        years_apart = np.maximum(real_years.min() - years, years - real_years.max())
        is_placeholder |= is_turn & (years_apart > MIN_YEARS_APART * np.where(counts > 2, 1, 4))
    if not is_placeholder.any():
        return None
    found = distinct[is_placeholder].to_numpy("datetime64[D]")
    quoted = ", ".join(f'"{day}"' for day in found[:4])
    return (
        f"Column {name!r} has {quoted} in {np.isin(days, found).sum():,} of its rows, which looks "
        "like a placeholder and is read as a real date. If it means that there is no date, set "
        f"data.missing (--missing) to [{quoted}]."
    )


def century_warning(name: Any, texts: pd.Series, values: pd.Series) -> str | None:
    """Return a warning if `texts` have two-digit years whose `values` suggest a wrong century."""
    short = values[texts.str.match(_TWO_DIGIT_YEAR)].dropna()
    if short.empty:
        return None
    first, last = short.min().year, short.max().year
    is_doubtful = last > pd.Timestamp.now().year or last - first > MAX_SPAN_YEARS
    return two_digit_years(name, first, last) if is_doubtful else None


def two_digit_years(name: Any, first: int, last: int) -> str:
    """Return the warning that a column's years have two digits, and were read as this range."""
    return (
        f"Column {name!r} has years of two digits, which are read as {first} to {last}. If the "
        "century is wrong, write them with four digits."
    )
