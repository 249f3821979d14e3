"""Deciding what a column's dates mean: their century, their zone, and which stand for no date."""

from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, listing
from rarefold._core.findings import Question, ask, mended
from rarefold._core.numerics import Array
from rarefold.schema.data_keys import RoleKeys
from rarefold.schema.parsing import dates
from rarefold.schema.parsing.doubts import Doubt, doubt
from rarefold.schema.parsing.options import Reading, of_column

UTC = "UTC"
# The key in a DataFrame's `attrs` for the columns that are in UTC, although they hold no zone.
UTC_COLUMNS = "utc_columns"
# Databases fill an empty date with their first or last one, such as 0001-01-01 or 9999-12-31.
REAL_YEARS = (1000, 2200)
# Others, such as 1900-01-01 and 2099-12-31, are a turn of the year this far from the real dates. It
# takes four times as far for a row or two, or for a year that is neither round nor an epoch.
MIN_YEARS_APART = 10
EPOCHS = (1904, 1960, 1969, 1970, 1980)
# Dates of expiry lie a few years ahead. Two-digit years further ahead are more likely births.
MAX_YEARS_AHEAD = 10
NAME_THE_ZONE = {"Name the zone, such as": {"data.timezone": "America/New_York"}}
ZONE_ANSWERS = NAME_THE_ZONE | {"If times without a zone are in UTC": {"data.timezone": UTC}}


class Calendar:
    """The rules for one table's dates. A training table's outcome is recorded in `reading`.

    `roles` are those of a training table, or None for later rows.
    """

    def __init__(self, reading: Reading, roles: RoleKeys | None) -> None:
        self.reading = reading
        self.roles = roles
        # What is mended in one column must not pass for the user's answer in the next.
        self._missing = reading.missing

    def read(self, name: str, texts: pd.Series, dayfirst: bool) -> pd.Series:
        """Convert a column's distinct texts as `to_dates` does, or ask for a century or a zone."""
        this_year = pd.Timestamp.now().year
        declared = self.reading.entries_for("latest_year", name)
        latest_year = int(declared[-1]) if declared else dates.POSIX_LATEST_YEAR
        if self.reading.is_former and texts.str.match(r"\d\d?\W*[A-Za-z]").any():
            latest_year = this_year + 49  # as dateutil read a year after a month's name
        parsed = dates.to_dates(texts, dayfirst, latest_year, self.reading.timezone)
        unread = texts[parsed.isna()]
        named = dates.abbreviations(unread).dropna() if len(unread) else unread
        if not self.reading.timezone and len(named) > len(texts) / 2:
            text = (
                f"Column {name!r} has times in {listing(named.unique())}, which name no one zone."
            )
            ask(Question(text, NAME_THE_ZONE))
            parsed = dates.to_dates(texts.str.replace(dates.ABBREVIATION, "", regex=True), dayfirst)
        if self.roles and not declared:
            self.ask_of_century(name, parsed[dates.have_short_years(texts)])
        return parsed

    @staticmethod
    def ask_of_century(name: str, values: pd.Series) -> None:
        """Ask if these dates, whose years had two digits, were read as far in the future."""
        this_year = pd.Timestamp.now().year
        years = values.dropna().dt.year
        if len(years) and years.max() > this_year + MAX_YEARS_AHEAD:
            last = int(years.max())
            text = f"Column {name!r} has years of two digits, such as {last % 100:02}."
            answers = {
                f"If that is {last - 100}": {"data.latest_year": [f"{name}={this_year}"]},
                f"If it is {last}": {"data.latest_year": [f"{name}={dates.POSIX_LATEST_YEAR}"]},
            }
            ask(Question(text, answers))

    def settled(self, values: pd.Series, has_zone: Any = False) -> pd.Series:
        """Return dates as the model holds them: without placeholders, and on training's clock.

        `has_zone` says which of them were written with a zone, and are already in UTC.
        """
        name = str(values.name)
        values = self._without_placeholders(name, dates.without_missing(values, self._missing))
        if values.dt.tz is not None:
            values, has_zone = values.dt.tz_convert(None), True
        if self.roles and not self.reading.entries_for("latest_year", name):
            self._remember_century(name, values.dropna().dt.year)
        return self._on_clock(name, values, values.notna().to_numpy() & has_zone)

    def _remember_century(self, name: str, years: pd.Series) -> None:
        """Have a later file's two-digit years read in the century around these training years."""
        if len(years) and years.min() < dates.POSIX_LATEST_YEAR - 99:
            latest = max(years.max(), (years.min() + years.max()) // 2 + 50)
            self.reading.latest_year = [*self.reading.latest_year, f"{name}={latest}"]

    def _without_placeholders(self, name: str, values: pd.Series) -> pd.Series:
        """Make dates that no calendar in use has missing, and question the other placeholders."""
        days = values.dt.tz_localize(None).to_numpy("datetime64[D]")
        for day, is_impossible in _placeholders(days).items():
            if day in self.reading.entries_for("not_missing", name):
                continue
            is_day = days == np.datetime64(day)
            if not self.roles:
                is_impossible = is_impossible and not self.reading.is_former
                doubt(Doubt(values.index[is_day].to_numpy(), name, f"{name!r} has the date {day}"))
            elif is_impossible and name != self.roles.time:
                self.reading.missing = list(dict.fromkeys([*self.reading.missing, day]))
                mended(
                    f"The placeholder {day} is read as missing in {name!r}. To keep it: "
                    f"data.not_missing: ['{day}']."
                )
            else:
                ask(placeholder_question(name, [day]))
                is_impossible = False
            values = values.mask(is_day) if is_impossible else values
        return values

    def _on_clock(self, name: str, values: pd.Series, has_zone: Array) -> pd.Series:
        """Return times in the zone in which the column is held: UTC, or the local one of training.

        Times with a zone and times without one can be compared only through `data.timezone`.
        """
        reading = self.reading
        held = of_column(reading.zones, name)
        if held is None and self.roles:
            held = UTC if has_zone.any() else reading.timezone or ""
            reading.zones = {**reading.zones, name: held}
        is_local = values.notna().to_numpy() & ~has_zone
        if reading.timezone:
            held = held or reading.timezone
            values = values.mask(has_zone, _moved(values.where(has_zone), UTC, held))
            return values.mask(is_local, _moved(values.where(is_local), reading.timezone, held))
        is_odd = is_local if held else has_zone
        if held is None or reading.was_accepted or not is_odd.any():
            return values
        # A day without a time is the same day on any clock.
        is_odd = is_odd & (values != values.dt.normalize()).to_numpy()
        if is_odd.any():
            rows = values.index[is_odd].to_numpy()
            has, had = ("no", "one") if held else ("a", "none")
            text = (
                f"Column {name!r} has {has} time zone in row {rows[0]}, and the times that are "
                f"learned have {had}. Name the zone of those without one: with --timezone for one "
                "file, or as data.timezone before training."
            )
            if self.roles or 2 * len(rows) >= values.count():
                ask(Question(text, ZONE_ANSWERS))
            else:
                doubt(Doubt(rows, name, f"{name!r} has {has} time zone"), RarefoldError(text))
        return values


def placeholder_question(name: str, days: list[str]) -> Question:
    """Return the question whether these `days` in a column are real."""
    answers = {
        "If there is no such date": {"data.missing": days},
        "If it is real": {"data.not_missing": [f"{name}={day}" for day in days]},
    }
    return Question(f"Column {name!r} has {listing(days)}, far from its other dates.", answers)


def in_utc(frame: pd.DataFrame, names: Any) -> pd.DataFrame:
    """Return the frame with the zone UTC on each named column that has dates and no zone."""
    types = {name: frame[name].dtype for name in names if name in frame}
    plain = [name for name, dtype in types.items() if pd.api.types.is_datetime64_dtype(dtype)]
    return (
        frame.assign(**{name: frame[name].dt.tz_localize(UTC) for name in plain})
        if plain
        else frame
    )


def _moved(values: pd.Series, source: str, target: str) -> pd.Series:
    """Return what the clocks of one zone show at these times of another."""
    if source == target:
        return values
    # An hour that the clocks repeat is taken as its first time.
    is_summer = np.ones(len(values), bool)
    local = values.dt.tz_localize(source, ambiguous=is_summer, nonexistent="shift_forward")
    return local.dt.tz_convert(target).dt.tz_localize(None)


def _placeholders(days: Array) -> dict[str, bool]:
    """Return the days that seem to stand for no date, and whether each one's year is impossible."""
    distinct, counts = np.unique(days[~np.isnat(days)], return_counts=True)
    index = pd.DatetimeIndex(distinct)
    years = index.year.to_numpy()
    # Spreadsheets count their days from 30 December 1899.
    is_turn = (index.day_of_year == 1) | ((index.month == 12) & (index.day >= 30))
    is_impossible = (years < REAL_YEARS[0]) | (years > REAL_YEARS[1])
    real_years = years[~is_turn & ~is_impossible]
    is_found = is_impossible.copy()
    if len(real_years):
        years_apart = np.maximum(real_years.min() - years, years - real_years.max())
        is_usual = (counts > 2) & (np.isin(years, EPOCHS) | ((years + 1) % 50 <= 2))
        is_found |= is_turn & (years_apart > MIN_YEARS_APART * np.where(is_usual, 1, 4))
    return dict(zip(map(str, distinct[is_found]), is_impossible[is_found].tolist(), strict=True))
