"""Dates and times of day as people write them."""

import pandas as pd

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
_CLOCK = r"\d{1,2}[:.]\d\d(?:[:.]\d\d(?:\.\d+)?)?\s*(?:[ap]m)?"
_AFTER = rf"(?:(?:,? +|t){_CLOCK}\s*(?:z|utc|gmt|[-+]\d\d:?(?:\d\d)?)?)?"
_PAIR = r"(\d{1,2})[./-] ?(\d{1,2})[./-] ?(\d{4}|\d\d)"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_DATE = (
    rf"(?i)(?:{_WEEKDAY})?(?:\d{{4}}[./-]\d{{1,2}}[./-]\d{{1,2}}"
    rf"|\d{{1,2}}[./-] ?\d{{1,2}}[./-] ?(?:\d{{4}}|\d\d)"
    rf"|{_DAY}[ /-]?{_MONTH},?[ /-]?(?:\d{{4}}|\d\d)|{_MONTH} {_DAY},? \d{{4}}){_AFTER}"
)


def look_like_dates(values: pd.Series) -> pd.Series:
    return values.str.fullmatch(_DATE)


def are_clock_times(values: pd.Series) -> bool:
    """Whether the values are times of day. 10.03.04 is one only beside an impossible date."""
    if values.empty or not values.str.fullmatch(rf"(?i){_CLOCK}").all():
        return False
    parts = values.str.extract(r"(\d+)[:.](\d+)").astype(int)
    impossible = (parts == 0).any(axis=1) | (parts > 12).all(axis=1)
    could_be_date = values.str.fullmatch(_PAIR).all() and not impossible.any()
    return bool((parts[0] <= 24).all() and not could_be_date)


def clock_times(values: pd.Series) -> pd.Series:
    """Times of day as the time since midnight."""
    parts = values.astype("str").str.extract(r"(?i)(\d+)[:.](\d+)(?:[:.]([\d.]+))?\s*([ap]m)?")
    hour, half = parts[0].astype(float), parts[3].str.lower()
    hour = hour.where(half.isna(), hour % 12 + 12 * (half == "pm"))
    seconds = hour * 3600 + parts[1].astype(float) * 60 + parts[2].astype(float).fillna(0)
    return pd.to_timedelta(seconds, unit="s")


def day_comes_first(values: pd.Series) -> tuple[bool | None, str | None]:
    """What the values show about the order, and one that could be read either way."""
    pairs = _without_weekday(values).str.extract("^" + _PAIR).dropna().astype(int)
    unclear = pairs.index[(pairs[0] != pairs[1]) & (pairs[0] <= 12) & (pairs[1] <= 12)]
    example = values[unclear[0]] if len(unclear) else None
    day_first, month_first = int((pairs[0] > 12).sum()), int((pairs[1] > 12).sum())
    return (day_first > month_first if day_first or month_first else None), example


def to_dates(values: pd.Series, dayfirst: bool) -> pd.Series:
    """Timestamps in UTC without a zone, and NaT where a value is no date."""
    text = _without_weekday(values.where(look_like_dates(values)))
    text = text.str.replace(r"^(\d\d?[./-] ?\d\d?[./-] ?)(69|[7-9]\d)\b", r"\g<1>19\2", regex=True)
    text = text.str.replace(r"^(\d\d?[./-] ?\d\d?[./-] ?)(\d\d)\b", r"\g<1>20\2", regex=True)
    text = text.str.replace("^" + _PAIR, r"\3-\2-\1" if dayfirst else r"\3-\1-\2", regex=True)
    text = text.str.replace(r" (\d\d?)\.(\d\d)\.(\d\d)$", r" \1:\2:\3", regex=True)
    dates = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True).dt.as_unit("us")
    # The flexible parser would swap a month of 13 with the day, and hide a mixed order.
    left = dates.isna() & text.notna() & ~text.str.match(r"\d{4}-(1[3-9]|[2-9]\d)-")
    if left.any():
        slow = pd.to_datetime(text[left], format="mixed", errors="coerce", utc=True)
        dates[left] = slow.dt.as_unit("us")
    return dates.dt.tz_localize(None)


def _without_weekday(values: pd.Series) -> pd.Series:
    """Remove a leading weekday, after which pandas would guess the order of day and month."""
    return values.str.replace(f"(?i)^{_WEEKDAY}", "", regex=True)
