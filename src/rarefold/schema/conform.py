"""Converting a column of any dtype to the form that the model was trained on.

There is one function for each kind of column. Each takes the values, the `Column` that describes
them in training, and the `Parser` that has the reading settings.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import is_number
from rarefold.schema.column import (
    CATEGORY,
    CHANNEL,
    DATE,
    DURATION,
    FLAG,
    FREE_TEXT,
    HISTORY,
    NUMBER,
    TICK_MARKS,
    TRUTH,
    Column,
)
from rarefold.schema.parsing import parse
from rarefold.schema.parsing.dates import clock_times, without_missing
from rarefold.schema.parsing.doubts import Doubt, doubt
from rarefold.schema.parsing.options import NO, as_key, tidy
from rarefold.schema.parsing.parse import Parser

# Other ways to leave a tick box unticked.
_UNTICKED_MARKS = ("-", "none", "unchecked", "off")
_TEXT = pd.StringDtype(na_value=np.nan)
TIME_OF_DAY = r"(?i)\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?\s*(?:[ap]m)?"


def as_numbers(values: pd.Series, column: Column, parser: Parser) -> pd.Series:
    """Convert numbers, booleans or text to float64, with NaN for missing and sentinel values."""
    if values.dtype.kind == "m" and column.low is None:
        cause = f"Train the model again, since it has no record of the unit of {values.name!r}"
        doubt(Doubt(values.index.to_numpy(), str(values.name), cause))
        values = values.astype("int64").where(values.notna())
    if values.dtype.kind in "mM" and values.notna().any():
        raise _wrong_type(values, "numbers")
    if values.dtype.kind in "fiub":
        numbers = _as_float64(values)
    else:
        values = values.astype(object)
        is_text = values.map(lambda value: isinstance(value, str)).to_numpy(bool)
        numbers = np.full(len(values), np.nan)
        try:
            numbers[~is_text] = values[~is_text].where(values[~is_text].notna(), np.nan)
        except (TypeError, ValueError):
            raise _wrong_type(values[~is_text], "numbers") from None
        if is_text.any():
            numbers[is_text] = parser.parse_text(values[is_text], parse.NUMBER)
    sentinels = parser.reading.sentinels_of(str(values.name)) + parser.reading.sentinels_of("*")
    if sentinels:
        numbers = np.where(np.isin(numbers, sentinels), np.nan, numbers)
    if column.tick is not None:
        # The model learned only filled against blank, so 0 in a "1 or blank" column is a blank.
        numbers = np.where(numbers == (1 if column.tick == "0" else 0), np.nan, numbers)
    return pd.Series(numbers, values.index)


def _as_float64(values: pd.Series) -> Any:
    """Convert to float64. A float32 becomes the decimal that it prints as: 0.1, not 0.100000001."""
    if getattr(values.dtype, "numpy_dtype", values.dtype) != np.float32:
        return values.to_numpy(np.float64, na_value=np.nan)
    single_precision = pa.array(values.to_numpy(np.float32, na_value=np.nan))
    return single_precision.cast(pa.string()).cast(pa.float64()).to_numpy()


def as_durations(values: pd.Series, column: Column, parser: Parser) -> pd.Series:
    """Convert durations to a number of days. A time of day counts as the time since midnight."""
    if values.dtype.kind != "m":
        text = _map_distinct_texts(values, parser, str)
        # A bare number has no unit, and pandas would take it for nanoseconds.
        spans = pd.to_timedelta(text.mask(text.str.fullmatch(r"[-+\d.,e]+")), errors="coerce")
        is_clock = text.str.fullmatch(TIME_OF_DAY)
        if is_clock.any():
            spans = spans.dt.as_unit("us").mask(is_clock, clock_times(text.where(is_clock)))
        is_unreadable = spans.isna() & text.notna()
        if is_unreadable.any():
            bad = values[is_unreadable]
            found = Doubt(bad.index.to_numpy(), str(bad.name), f"{bad.name!r} is not a duration")
            doubt(found, _wrong_type(bad, "durations, such as '2 days 04:30:00'"))
        values = spans
    microseconds = values.to_numpy("timedelta64[us]")
    return pd.Series(microseconds / np.timedelta64(1, "D"), values.index)


def as_dates(values: pd.Series, column: Column, parser: Parser) -> pd.Series:
    """Convert dates or text to timestamps in UTC, without a time zone."""
    if values.dtype.kind != "M":
        values = parser.parse_text(values, parse.DATE)
    if not isinstance(values.dtype, np.dtype) or values.dtype.kind != "M":
        values = pd.to_datetime(values, utc=True).dt.tz_localize(None)
    return without_missing(values.astype("datetime64[us]"), parser.reading.missing)


def as_times(
    values: pd.Series, cells: str | None, clock: pd.Series | None, parser: Parser
) -> pd.Series:
    """Convert the time column, which training held as `cells`, and add any time of day to it."""
    kind = DATE if cells == parse.DATE else NUMBER
    if values.dtype != np.int64 or kind == DATE:  # nanoseconds would not survive as floats
        values = RULES[kind](values, Column(kind, kind), parser)
    if clock is None:
        return values
    return (values + clock_times(clock).fillna(pd.Timedelta(0)).array).dt.as_unit("us")


def as_flags(values: pd.Series, column: Column, parser: Parser) -> pd.Series:
    """Convert any spelling of true and false to the one that the flag had in training."""
    if column.cells == parse.TEXT:
        return as_categories(values, column, parser)
    if not is_number(values.dtype):
        digits = {word: str(int(meaning == "true")) for word, meaning in TRUTH.items()}
        values = _map_distinct_texts(values, parser, lambda text: digits.get(text.lower(), text))
    return as_numbers(values, column, parser)


def as_categories(values: pd.Series, column: Column, parser: Parser) -> pd.Series:
    """Convert each value to the training level that it stands for.

    Letter case and spacing are ignored, and `1` matches a level `01` if no other level could be
    meant. A value that matches no level is kept, in lower case.
    """
    levels_by_number: dict[Any, str] = {}
    tick = column.tick
    if parser.reading.find(values.name, parser.reading.blank_means_no):
        values = values.astype(object).where(values.notna() & (values != ""), NO)

    def level_of(text: str) -> str | None:
        if tick is not None:
            is_ticked = _is_ticked(text, tick)
            if is_ticked is not None:
                return tick if is_ticked else None
        if column.kind == FLAG:
            return column.spellings.get(TRUTH.get(text.lower(), ""), text.lower())
        normal_form = column.spellings.get(text) or parser.reading.fold(text)
        number = None if normal_form in column.levels else _number_of(normal_form)
        if number is None:
            return normal_form
        if not levels_by_number:
            levels_by_number.update(_levels_by_number(column))
        return levels_by_number.get(number, normal_form)

    return _map_distinct_texts(values, parser, level_of)


def as_keys(values: pd.Series, parser: Parser) -> pd.Series:
    """Convert ids or entities to the one spelling that `as_key` gives them."""
    if values.dtype.kind == "f":  # as text, a long number would have an exponent
        values = values.map(as_key, na_action="ignore")
    return _map_distinct_texts(values, parser, as_key)


def as_free_text(values: pd.Series, column: Column, parser: Parser) -> pd.Series:
    """Convert text to lower case. A missing value becomes "", so that no imputer fills it."""
    return _map_distinct_texts(values, parser, str.casefold).fillna("")


def training_levels(columns: dict[str, Column]) -> dict[str, list[str]]:
    """Return the known levels of each column of text, and an empty list for each of numbers."""
    levels: dict[str, list[str]] = {}
    for name, column in columns.items():
        if column.cells == parse.NUMBER:
            levels[name] = []
        elif column.levels or column.commonest or column.pooled_levels:
            levels[name] = list(column.levels) or [column.commonest]
    return levels


def _is_ticked(text: str, tick: str) -> bool | None:
    """Return whether `text` means the same as `tick`, the opposite, or (None) neither.

    `tick` is the only value that the column had in training, where its other cells were blank.
    """
    word = text.lower()
    tick_meaning = "true" if tick.lower() in TICK_MARKS else TRUTH.get(tick.lower())
    if tick_meaning is None:
        # Beside a value such as "M", a single letter is another category and does not mean "no".
        is_denial = word in _UNTICKED_MARKS or word in ("no", "false", "0")
        return False if is_denial and word != tick.lower() else None
    if word in TICK_MARKS or word in _UNTICKED_MARKS:
        return (word in TICK_MARKS) == (tick_meaning == "true")
    return TRUTH[word] == tick_meaning if word in TRUTH else None


def _number_of(level: str) -> float | None:
    """Return the number that a level spells, or None. `01`, `1.0` and `yes` are all 1."""
    if level.lower() in TRUTH:
        return float(TRUTH[level.lower()] == "true")
    try:
        return float(level)
    except ValueError:
        return None


def _levels_by_number(column: Column) -> dict[Any, str]:
    """Map each number that exactly one training level spells to that level."""
    numbers = {level: _number_of(level) for level in column.levels}
    if not all(level.lower() in TRUTH for level in numbers):
        # Beside other levels, F is a sex or a grade and does not mean false.
        numbers = {level: number for level, number in numbers.items() if not level.isalpha()}
    counts = Counter(numbers.values())
    unique = {number: level for level, number in numbers.items() if counts[number] == 1}
    # The result is never empty, so the caller can tell that it has been computed.
    return {None: ""} | unique


def _map_distinct_texts(
    values: pd.Series, parser: Parser, convert: Callable[[str], str | None]
) -> pd.Series:
    """Return the values as text, calling `convert` once for each distinct one.

    Words that mean a missing value, and the column's sentinels, become NaN.
    """
    if getattr(values.dtype, "numpy_dtype", values.dtype) == np.float32:
        values = pd.Series(_as_float64(values), values.index, name=values.name)
    missing = parser.reading.gap_words(["", *parse.GAPS], values.name)
    missing |= {tidy(value).lower() for value in parser.reading.sentinels_of(str(values.name))}

    def converted(cells: list[Any]) -> Any:
        texts = ["" if pd.isna(cell) is True else tidy(cell) for cell in cells]
        levels = [None if text.lower() in missing else convert(text) for text in texts]
        return pd.array(levels, _TEXT)

    if len(values) == 1:
        return pd.Series(converted(values.tolist()), values.index, name=values.name, copy=False)
    codes, distinct = pd.factorize(values.astype("str") if values.dtype == object else values)
    levels = converted(distinct.tolist()).take(codes, allow_fill=True)
    return pd.Series(levels, values.index, name=values.name)


def _wrong_type(values: pd.Series, expected: str) -> RarefoldError:
    """Return the error for values that cannot be converted, with the first as an example."""
    example = values.dropna()
    return RarefoldError(
        f"Column {values.name!r} held {expected} in training, and has {example.iloc[0]!r:.60} in "
        f"row {example.index[0]}. Give it the same kind of value."
    )


RULES = {
    NUMBER: as_numbers,
    CHANNEL: as_numbers,
    HISTORY: as_numbers,
    DURATION: as_durations,
    DATE: as_dates,
    FLAG: as_flags,
    CATEGORY: as_categories,
    FREE_TEXT: as_free_text,
}
