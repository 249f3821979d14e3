"""Recognising and converting dates and times of day that are written as text."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
_CLOCK = r"\d{1,2}[:.]\d\d(?:[:.]\d\d(?:\.\d+)?)?\s*(?:[ap]m)?"
# A zone's abbreviation, such as EST or CEST. It means different offsets in different countries.
ABBREVIATION = r" ([A-FH-Z][A-Z]{1,3}T|GST|MSK)\b"
_ZONE = r"(?:z|utc|gmt|[-+]\d\d:?(?:\d\d)?|[a-z]{2,4}t|msk)"
_TIME_AND_ZONE = rf"(?:(?:,? +|t){_CLOCK}\s*{_ZONE}?)?"
# Day and month in either order, and then the year.
_NUMERIC_DATE = r"(\d{1,2})[./-] ?(\d{1,2})[./-] ?(\d{4}|\d\d)"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_DATE = (
    rf"(?i)(?:{_WEEKDAY})?(?:\d{{4}}[./-]\d{{1,2}}[./-]\d{{1,2}}"
    rf"|\d{{1,2}}[./-] ?\d{{1,2}}[./-] ?(?:\d{{4}}|\d\d)"
    rf"|{_DAY}[ /-]?{_MONTH},?[ /-]?(?:\d{{4}}|\d\d)|{_MONTH} {_DAY},? \d{{4}}){_TIME_AND_ZONE}"
)
# Other ways to write a time, and how each becomes one of those: Unix's `date`; a web server's log;
# Python's logging; ISO 8601 without separators; Java's and JavaScript's names after an offset.
_OTHER_SPELLINGS = (
    (rf"(?i)^(?:{_WEEKDAY})?({_MONTH}) +(\d\d?) ({_CLOCK}.*) (\d{{4}})$", r"\2 \1 \4 \3"),
    (r"^\[?(\d\d/[A-Za-z]{3}/\d{4}):([^\]]*)\]?$", r"\1 \2"),
    (r"(:\d\d),(\d+)", r"\1.\2"),
    (r"^(\d{4})(\d\d)(\d\d)T(\d\d):?(\d\d):?(\d\d)", r"\1-\2-\3T\4:\5:\6"),
    (r"(?:UTC|GMT)?([-+]\d\d:?\d\d) ?(?:\[.*\]|\(.*\)|[A-Z]{3,5})?$", r"\1"),
)
# A date as a number, such as 20250131, which may go on with the hour, the minute and the second.
COMPACT = r"((?:19|20)\d\d|9999)(0[1-9]|1[0-2])([0-3]\d)((?:\d\d){0,3})(?:\.0)?"
# A column that must hold dates may have years alone.
YEAR = r"(?:1[5-9]|2[01])\d\d(?:\.0)?"
# What precedes a year of two digits, and the year.
_SHORT_YEAR = rf"(?i)(\d\d?[./-] ?\d\d?[./-] ?|{_DAY}[ /-]?{_MONTH},?[ /-]?)(\d\d)\b"
# As in POSIX, a two-digit year from 69 is in the 1900s, and a lower one is in the 2000s.
POSIX_LATEST_YEAR = 2068


def look_like_dates(values: pd.Series) -> pd.Series:
    """Return, for each text, whether it has the form of a date, with or without a time."""
    return _as_dates_are_written(values).notna()


def _as_dates_are_written(values: pd.Series) -> pd.Series:
    """Return the texts in a usual form of a date, without a weekday, and NaN for any others."""
    is_usual = values.str.fullmatch(_DATE)
    others = values[~is_usual]
    if len(others := others[others.str.contains(r"\d[:T]\d")]):
        for pattern, replacement in _OTHER_SPELLINGS:
            others = others.str.replace(pattern, replacement, regex=True)
        values = values.where(is_usual, others)
        is_usual = values.str.fullmatch(_DATE)
    return _without_weekday(values.where(is_usual))


def have_zones(values: pd.Series) -> Array:
    """Return, for each text of a date, whether it gives a zone."""
    return (
        _as_dates_are_written(values).str.contains(rf"(?i)[ t]{_CLOCK}\s*{_ZONE}$").to_numpy(bool)
    )


def have_short_years(values: pd.Series) -> pd.Series:
    """Return, for each text of a date, whether its year has two digits."""
    return _without_weekday(values).str.match(_SHORT_YEAR)


def abbreviations(values: pd.Series) -> pd.Series:
    """Return the abbreviation of each text's zone, or NaN if it has none."""
    return _as_dates_are_written(values).str.extract(ABBREVIATION + "$")[0]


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


def to_dates(
    values: pd.Series, dayfirst: bool, latest_year: int = POSIX_LATEST_YEAR, zone: str | None = None
) -> pd.Series:
    """Convert texts to timestamps without a zone, with NaT where a text is not a date.

    A time that gives its zone becomes UTC, and an abbreviation must be one that `zone` uses. Two
    digits mean a year up to `latest_year`.
    """
    if len(values) and values.str.fullmatch(YEAR).all():
        values = values.str[:4] + "-01-01"
    text = _as_dates_are_written(values)
    if text.isna().any() and (is_compact := values.str.fullmatch(COMPACT)).any():
        digits = values[is_compact].str.removesuffix(".0").str.ljust(14, "0")
        text[is_compact] = digits.str.replace(
            r"(\d{4})(..)(..)(..)(..)", r"\1-\2-\3 \4:\5:", regex=True
        )
    if (is_short := text.str.match(_SHORT_YEAR)).any():
        parts = text[is_short].str.extract(_SHORT_YEAR + "(.*)")
        years = latest_year - (latest_year - parts[1].astype(int)) % 100
        text[is_short] = parts[0] + years.astype("str") + parts[2]
    names = text[text.str.contains(r"[A-Z]$")].str.extract(ABBREVIATION + "$")[0].dropna()
    text[names.index] = text[names.index].str.replace(ABBREVIATION + "$", "", regex=True)
    iso_order = r"\3-\2-\1" if dayfirst else r"\3-\1-\2"
    text = text.str.replace("^" + _NUMERIC_DATE, iso_order, regex=True)
    if text.str.contains(r"\d,?[ T]+\d\d?\.\d\d").any():
        text = text.str.replace(r"(\d,?[ T]+\d\d?)\.(\d\d)\.(\d\d)", r"\1:\2:\3", regex=True)
        text = text.str.replace(r"(\d,?[ T]+\d\d?)\.(\d\d)", r"\1:\2", regex=True)
    # With finer fractions pandas would count nanoseconds, which reach only from 1677 to 2262.
    text = text.str.replace(r"(:\d\d\.\d{6})\d+", r"\1", regex=True)
    dates = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True).dt.as_unit("us")
    # The flexible parser would swap a month of 13 with the day, and so hide a mixed order.
    is_unparsed = dates.isna() & text.notna() & ~text.str.match(r"\d{4}-(1[3-9]|[2-9]\d)-")
    if is_unparsed.any():
        others = pd.to_datetime(text[is_unparsed], format="mixed", errors="coerce", utc=True)
        dates[is_unparsed] = others.dt.as_unit("us")
    dates = dates.dt.tz_localize(None)
    if len(names):
        dates[names.index] = _by_abbreviation(dates[names.index], names, zone) if zone else pd.NaT
    return dates


def _by_abbreviation(local: pd.Series, names: pd.Series, zone: str) -> pd.Series:
    """Return a zone's times in UTC. `names` tell its summer from its winter, or else give NaT."""
    found = local.mask(local.notna())
    for is_summer in (True, False):
        times = local.dt.tz_localize(zone, np.full(len(local), is_summer), nonexistent="NaT")
        found = found.mask(times.dt.strftime("%Z") == names, times.dt.tz_convert(None))
    return found


def _without_weekday(values: pd.Series) -> pd.Series:
    """Remove a leading weekday, after which pandas would guess the order of day and month."""
    return values.str.replace(f"(?i)^{_WEEKDAY}", "", regex=True)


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
