"""One rule for each kind of column, from values typed in any way to those that the model takes."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rarefold._core.errors import RarefoldError, warn
from rarefold._core.numerics import is_number
from rarefold.schema.column import (
    CATEGORY,
    CHANNEL,
    DATE,
    DURATION,
    FLAG,
    FREE_TEXT,
    NUMBER,
    Column,
)
from rarefold.schema.parsing import parse
from rarefold.schema.parsing.dates import clock_times
from rarefold.schema.parsing.options import tidy
from rarefold.schema.parsing.parse import Parser

TRUTH = {
    **dict.fromkeys(("true", "yes", "t", "y", "1"), "true"),
    **dict.fromkeys(("false", "no", "f", "n", "0"), "false"),
}
# Other ways to fill in a tick box, and to leave it unticked.
_TICK_MARKS = ("x", "✓", "✔", "√", "checked", "on")
_UNTICKED_MARKS = ("-", "none", "unchecked", "off")
_TEXT = pd.StringDtype(na_value=np.nan)
TIME_OF_DAY = r"(?i)\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?\s*(?:[ap]m)?"


def as_numbers(values: pd.Series, column: Column, parser: Parser) -> pd.Series:
    if values.dtype.kind == "m" and column.low is None:
        warn(
            f"{values.name!r} holds durations, and this model has no record of their unit in "
            "training. It is right only if the unit is the same; train it again to be safe."
        )
        values = values.astype("int64").where(values.notna())
    if values.dtype.kind in "mM" and values.notna().any():
        raise _wrong_type(values, "numbers")
    if values.dtype.kind in "fiub":
        numbers = _widened(values)
    else:
        values = values.astype(object)
        written = values.map(lambda value: isinstance(value, str)).to_numpy(bool)
        numbers = np.full(len(values), np.nan)
        try:
            numbers[~written] = values[~written].where(values[~written].notna(), np.nan)
        except (TypeError, ValueError):
            raise _wrong_type(values[~written], "numbers") from None
        if written.any():
            numbers[written] = parser.parse_text(values[written], parse.NUMBER)
    reading = parser.reading
    if sentinels := reading.sentinels_of(str(values.name)) + reading.sentinels_of("*"):
        numbers = np.where(np.isin(numbers, sentinels), np.nan, numbers)
    if column.tick is not None:
        # The model learned only filled against blank, so 0 in a "1 or blank" column is a blank.
        numbers = np.where(numbers == (1 if column.tick == "0" else 0), np.nan, numbers)
    return pd.Series(numbers, values.index)


def _widened(values: pd.Series) -> Any:
    """As float64. A float32 becomes the decimal that it prints as: 0.1, not 0.10000000149."""
    if getattr(values.dtype, "numpy_dtype", values.dtype) != np.float32:
        return values.to_numpy(np.float64, na_value=np.nan)
    narrow = pa.array(values.to_numpy(np.float32, na_value=np.nan))
    return narrow.cast(pa.string()).cast(pa.float64()).to_numpy()


def as_durations(values: pd.Series, column: Column, parser: Parser) -> pd.Series:
    """In days. A time of day is the time since midnight."""
    if values.dtype.kind != "m":
        text = _spelled(values, parser, str)
        # A bare number has no unit, and pandas would take it for nanoseconds.
        spans = pd.to_timedelta(text.mask(text.str.fullmatch(r"[-+\d.,e]+")), errors="coerce")
        if (is_clock := text.str.fullmatch(TIME_OF_DAY)).any():
            spans = spans.dt.as_unit("us").mask(is_clock, clock_times(text.where(is_clock)))
        if (unread := spans.isna() & text.notna()).any():
            raise _wrong_type(values[unread], "durations, such as '2 days 04:30:00'")
        values = spans
    microseconds = values.to_numpy("timedelta64[us]")
    return pd.Series(microseconds / np.timedelta64(1, "D"), values.index)


def as_dates(values: pd.Series, column: Column, parser: Parser) -> pd.Series:
    """In UTC, without a zone."""
    if values.dtype.kind != "M":
        values = parser.parse_text(values, parse.DATE)
    if not isinstance(values.dtype, np.dtype) or values.dtype.kind != "M":
        values = pd.to_datetime(values, utc=True).dt.tz_localize(None)
    return values.astype("datetime64[us]")


def as_flags(values: pd.Series, column: Column, parser: Parser) -> pd.Series:
    """In the spelling that the flag had in training."""
    if column.cells == parse.TEXT:
        return as_categories(values, column, parser)
    if not is_number(values.dtype):
        digits = {word: str(int(meaning == "true")) for word, meaning in TRUTH.items()}
        values = _spelled(values, parser, lambda text: digits.get(text.lower(), text))
    return as_numbers(values, column, parser)


def as_categories(values: pd.Series, column: Column, parser: Parser) -> pd.Series:
    """As the training level that each value stands for, or else in lower case."""
    other_spellings: dict[Any, str] = {}
    tick = column.tick

    def level(text: str) -> str | None:
        if tick is not None and (is_ticked := _is_ticked(text, tick)) is not None:
            return tick if is_ticked else None
        if column.kind == FLAG:
            return column.spellings.get(TRUTH.get(text.lower(), ""), text.lower())
        folded = column.spellings.get(text) or parser.reading.fold(text)
        if folded in column.levels or (meaning := _meaning(folded)) is None:
            return folded
        if not other_spellings:
            other_spellings.update(_levels_by_meaning(column))
        return other_spellings.get(meaning, folded)

    return _spelled(values, parser, level)


def as_free_text(values: pd.Series, column: Column, parser: Parser) -> pd.Series:
    """In lower case. A gap is an empty text, which no imputer should fill."""
    return _spelled(values, parser, str.casefold).fillna("")


def _is_ticked(text: str, tick: str) -> bool | None:
    """Return whether `text` means the same as `tick`, the opposite, or (None) neither.

    `tick` is the only value that the column had in training, where its other cells were blank.
    """
    word = text.lower()
    tick_meaning = "true" if tick.lower() in _TICK_MARKS else TRUTH.get(tick.lower())
    if tick_meaning is None:
        # Beside a value such as "M", a single letter is another category and does not mean "no".
        is_denial = word in _UNTICKED_MARKS or word in ("no", "false", "0")
        return False if is_denial and word != tick.lower() else None
    if word in _TICK_MARKS or word in _UNTICKED_MARKS:
        return (word in _TICK_MARKS) == (tick_meaning == "true")
    return TRUTH[word] == tick_meaning if word in TRUTH else None


def _meaning(level: str) -> float | None:
    """The number that a level spells. `01`, `1.0` and `yes` are all 1."""
    if level.lower() in TRUTH:
        return float(TRUTH[level.lower()] == "true")
    try:
        return float(level)
    except ValueError:
        return None


def _levels_by_meaning(column: Column) -> dict[Any, str]:
    """Levels that no other level could be mistaken for."""
    meanings = {level: _meaning(level) for level in column.levels}
    if not all(level.lower() in TRUTH for level in meanings):
        # Beside other levels, F is a sex or a grade and no flag.
        meanings = {level: value for level, value in meanings.items() if not level.isalpha()}
    shared = Counter(meanings.values())
    return {None: ""} | {value: level for level, value in meanings.items() if shared[value] == 1}


def _spelled(values: pd.Series, parser: Parser, respell: Callable[[str], str | None]) -> pd.Series:
    """Each distinct value as tidy text, passed through `respell`. Words for a gap are gaps."""
    if getattr(values.dtype, "numpy_dtype", values.dtype) == np.float32:
        values = pd.Series(_widened(values), values.index, name=values.name)
    sentinels = parser.reading.sentinels_of(str(values.name))
    gaps = parser.reading.gap_words(["", *parse.GAPS]) | {tidy(one).lower() for one in sentinels}

    def levels_of(cells: list[Any]) -> Any:
        texts = ["" if pd.isna(cell) is True else tidy(cell) for cell in cells]
        return pd.array([None if text.lower() in gaps else respell(text) for text in texts], _TEXT)

    if len(values) == 1:
        return pd.Series(levels_of(values.tolist()), values.index, name=values.name, copy=False)
    codes, distinct = pd.factorize(values.astype("str") if values.dtype == object else values)
    levels = levels_of(distinct.tolist()).take(codes, allow_fill=True)
    return pd.Series(levels, values.index, name=values.name)


def _wrong_type(values: pd.Series, expected: str) -> RarefoldError:
    example = values.dropna()
    return RarefoldError(
        f"Column {values.name!r} held {expected} in training, and has {example.iloc[0]!r:.60} in "
        f"row {example.index[0]}. Give it the same kind of value."
    )


RULES = {
    NUMBER: as_numbers,
    CHANNEL: as_numbers,
    DURATION: as_durations,
    DATE: as_dates,
    FLAG: as_flags,
    CATEGORY: as_categories,
    FREE_TEXT: as_free_text,
}
