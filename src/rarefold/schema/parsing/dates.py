"""Recognising and converting dates and times of day that are written as text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
_CLOCK = r"\d{1,2}[:.]\d\d(?:[:.]\d\d(?:\.\d+)?)?\s*(?:[ap]m)?"
_TIME_AND_ZONE = rf"(?:(?:,? +|t){_CLOCK}\s*(?:z|utc|gmt|[-+]\d\d:?(?:\d\d)?)?)?"
# Day and month in either order, and then the year.
_NUMERIC_DATE = r"(\d{1,2})[./-] ?(\d{1,2})[./-] ?(\d{4}|\d\d)"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_DATE = (
    rf"(?i)(?:{_WEEKDAY})?(?:\d{{4}}[./-]\d{{1,2}}[./-]\d{{1,2}}"
    rf"|\d{{1,2}}[./-] ?\d{{1,2}}[./-] ?(?:\d{{4}}|\d\d)"
    rf"|{_DAY}[ /-]?{_MONTH},?[ /-]?(?:\d{{4}}|\d\d)|{_MONTH} {_DAY},? \d{{4}}){_TIME_AND_ZONE}"
)


def look_like_dates(values: pd.Series) -> pd.Series:
    """Return, for each text, whether it has the form of a date, with or without a time."""
    return values.str.fullmatch(_DATE)


def are_clock_times(values: pd.Series) -> bool:
    """Return whether all the texts are times of day.

    A text such as 10.03.04 could also be a date. It counts as a time only if another value in the
    column, such as 00.15.30, cannot be a date.
    """
    if values.empty or not values.str.fullmatch(rf"(?i){_CLOCK}").all():
        return False
    parts = values.str.extract(r"(\d+)[:.](\d+)").astype(int)
    is_no_date = (parts == 0).any(axis=1) | (parts > 12).all(axis=1)
    could_be_dates = values.str.fullmatch(_NUMERIC_DATE).all() and not is_no_date.any()
    return bool((parts[0] <= 24).all() and not could_be_dates)


def clock_times(values: pd.Series) -> pd.Series:
    """Convert times of day, on a 12-hour or a 24-hour clock, to the time since midnight."""
    parts = values.astype("str").str.extract(r"(?i)(\d+)[:.](\d+)(?:[:.]([\d.]+))?\s*([ap]m)?")
    hour = parts[0].astype(float)
    am_or_pm = parts[3].str.lower()
    hour = hour.where(am_or_pm.isna(), hour % 12 + 12 * (am_or_pm == "pm"))
    seconds = hour * 3600 + parts[1].astype(float) * 60 + parts[2].astype(float).fillna(0)
    return pd.to_timedelta(seconds, unit="s")


def by_order(values: pd.Series) -> dict[bool | None, Array]:
    """Return the index of the dates that have the day first (True), the month, or either (None).

    A date shows its order by a number above 12. One such as 03/03/2024 is in none of the three.
    """
    parts = _without_weekday(values).str.extract("^" + _NUMERIC_DATE).dropna().astype(int)
    is_ambiguous = (parts[0] != parts[1]) & (parts[0] <= 12) & (parts[1] <= 12)
    masks = {True: parts[0] > 12, False: parts[1] > 12, None: is_ambiguous}
    return {order: parts.index[mask].to_numpy() for order, mask in masks.items()}


def to_dates(values: pd.Series, dayfirst: bool) -> pd.Series:
    """Convert texts to timestamps in UTC without a zone, with NaT where a text is not a date."""
    text = _without_weekday(values.where(look_like_dates(values)))
    # As in POSIX, a two-digit year from 69 is in the 1900s, and a lower one is in the 2000s.
    text = text.str.replace(r"^(\d\d?[./-] ?\d\d?[./-] ?)(69|[7-9]\d)\b", r"\g<1>19\2", regex=True)
    text = text.str.replace(r"^(\d\d?[./-] ?\d\d?[./-] ?)(\d\d)\b", r"\g<1>20\2", regex=True)
    iso_order = r"\3-\2-\1" if dayfirst else r"\3-\1-\2"
    text = text.str.replace("^" + _NUMERIC_DATE, iso_order, regex=True)
    text = text.str.replace(r" (\d\d?)\.(\d\d)\.(\d\d)$", r" \1:\2:\3", regex=True)
    # With finer fractions pandas would count nanoseconds, which reach only from 1677 to 2262.
    text = text.str.replace(r"(:\d\d\.\d{6})\d+", r"\1", regex=True)
    dates = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True).dt.as_unit("us")
    # The flexible parser would swap a month of 13 with the day, and so hide a mixed order.
    is_unparsed = dates.isna() & text.notna() & ~text.str.match(r"\d{4}-(1[3-9]|[2-9]\d)-")
    if is_unparsed.any():
        others = pd.to_datetime(text[is_unparsed], format="mixed", errors="coerce", utc=True)
        dates[is_unparsed] = others.dt.as_unit("us")
    return dates.dt.tz_localize(None)


def _without_weekday(values: pd.Series) -> pd.Series:
    """Remove a leading weekday, after which pandas would guess the order of day and month."""
    return values.str.replace(f"(?i)^{_WEEKDAY}", "", regex=True)


# Dates that may not be what they say: placeholders such as 9999-12-31, and two-digit years.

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
    day_first, month_first = to_dates(words, True), to_dates(words, False)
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
