"""Working out a table's schema: the kind of each column, and the classes.

No kind is decided by looking at the label.
"""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, listing
from rarefold._core.numerics import as_floats, evenly, is_number, unused_name
from rarefold.schema import channels
from rarefold.schema.column import (
    CATEGORY,
    CHANNEL,
    DATE,
    DURATION,
    FLAG,
    FREE_TEXT,
    NUMBER,
    Column,
    distinct_texts,
)
from rarefold.schema.conform import TIME_OF_DAY, TRUTH
from rarefold.schema.identifiers import UNIQUE, identifier_reason, is_named_as_id
from rarefold.schema.parsing import parse
from rarefold.schema.parsing.dates import are_clock_times
from rarefold.schema.parsing.options import Reading, tidy
from rarefold.schema.schema import Schema
from rarefold.schema.source import Source
from rarefold.schema.targets.registry import target_class

EMPTY, DROPPED = "it has no values", "it is listed under data.drop"
OF_THE_RUN = "it tells the runs of the instrument apart; list it under data.keep to use it"
SURVEY_VALUES = 2_000
FEWEST_DECLARED_CHANNELS = 10
_OF_THE_RUN = re.compile(r"(?i)file([\W_]*name)?|path|spectrum|detector|real[\W_]*time")
_SPAN = r"-?\d+ days?,?(?: \+?\d+:\d\d:\d\d(?:\.\d+)?)?|P(?=.*\d[DHMS]$)(?:\d+D)?(?:T[\d.HMS]+)?"
# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no spaces between words.
_UNSPACED = "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]"


def cells_of(values: pd.Series) -> str:
    return cells_of_type(values.dtype)


def cells_of_type(dtype: Any) -> str:
    if dtype.kind == "M":
        return parse.DATE
    return parse.NUMBER if is_number(dtype) or dtype.kind == "m" else parse.TEXT


def infer_schema(source: Source) -> Schema:
    """Return the schema of a training table: its columns, and the classes of its target."""
    target = target_class(source.roles)
    if target.label_type and source.roles.target is None:
        raise RarefoldError("Set data.target to the column that holds the label.")
    return target.define(infer_columns(source), source)


def infer_columns(source: Source, merge_case: bool = False) -> Schema:
    """A schema without classes. `merge_case` makes one level of a frame's `North` and `north`."""
    table, roles = source.table, source.roles
    time_kind, clock = _time(table, roles.time) if roles.time else (None, None)
    # A time that is a date has parts, such as the hour, that a model can use.
    unused = {roles.target, roles.group, roles.id, clock, roles.time if time_kind != DATE else None}
    declared = {source.reading.find(name, table) for name in source.reading.categorical}
    columns, left_out = {}, {}
    for name, values in table.items():
        if name in unused:
            continue
        column = _column(values, source, is_category=name in declared)
        if merge_case and column.kind == CATEGORY:
            column.spellings = {}
        if pd.isna(values.array).all():
            left_out[name] = EMPTY
        elif column.kind not in (NUMBER, CATEGORY) or name in roles.keep:
            columns[name] = column
        elif reason := identifier_reason(values):
            left_out[name] = reason
        elif column.kind == NUMBER and is_named_as_id(name) and (values.dropna() % 1 == 0).all():
            columns[name] = Column(CATEGORY, parse.TEXT)
        else:
            columns[name] = column
    if not columns:
        why = "".join(f" {name!r}: {reason}." for name, reason in list(left_out.items())[:3])
        raise RarefoldError(f"No column is left to predict from.{why}")
    spectrum, live_time = _settle_spectrum(source, columns, left_out)
    left_out |= dict.fromkeys(roles.drop, DROPPED)
    return Schema(
        columns,
        target=roles.target or unused_name("class", table),
        classes=[],
        labels={},
        group=roles.group,
        time=roles.time,
        time_kind=time_kind,
        clock=clock,
        is_spectrum=spectrum is not None,
        spectrum=spectrum,
        live_time=live_time,
        left_out=left_out,
        reading=source.reading,
        id=roles.id,
    )


def _column(values: pd.Series, source: Source, is_category: bool) -> Column:
    if values.name in source.roles.text:
        return Column(FREE_TEXT, parse.TEXT)
    if values.dtype.kind in "mM":
        return Column(DATE if values.dtype.kind == "M" else DURATION, cells_of(values))
    if is_number(values.dtype):
        numbers = values.to_numpy(np.float64, na_value=np.nan)
        is_flag = (numbers == 1).any() and (
            (numbers == 0) | (numbers == 1) | np.isnan(numbers)
        ).all()
        return Column(FLAG if is_flag else NUMBER, parse.NUMBER)
    counts = values.value_counts().loc[lambda counts: counts > 0]
    ranked = sorted(zip(-counts.to_numpy(), map(tidy, counts.index), strict=True))
    gaps = source.reading.gap_words(["", *parse.GAPS])
    spellings = [spelling for _, spelling in ranked if spelling.lower() not in gaps]
    if flag := _flag(spellings, source.reading):
        return replace(flag, commonest=spellings[0])
    survey = pd.Series(spellings, dtype="str").iloc[evenly(len(spellings), SURVEY_VALUES)]
    if not is_category and len(survey):
        if survey.str.fullmatch(f"{_SPAN}|{TIME_OF_DAY.removeprefix('(?i)')}", case=False).all():
            return Column(DURATION, parse.NUMBER)
        if _is_free_text(survey, len(counts), int(counts.sum())):
            return Column(FREE_TEXT, parse.TEXT)
    variants = _case_variants(spellings, source.reading)
    return Column(CATEGORY, parse.TEXT, variants, commonest="".join(spellings[:1]))


def _flag(spellings: list[str], reading: Reading) -> Column | None:
    meanings = [TRUTH.get(spelling.lower()) for spelling in spellings[: len(TRUTH) * 3 + 1]]
    if set(meanings) != {"true", "false"}:
        return None
    commonest = {meaning: spellings[meanings.index(meaning)] for meaning in ("true", "false")}
    return Column(FLAG, parse.TEXT, {key: reading.fold(text) for key, text in commonest.items()})


def _is_free_text(survey: pd.Series, distinct: int, rows: int) -> bool:
    """Phrases that mostly differ, or sentences even if many repeat."""
    words = (survey.str.count(" ") + 1 + survey.str.count(_UNSPACED) / 2).mean()
    return distinct >= 20 and (
        (words >= 2.5 and distinct > rows / 2) or (words >= 8 and distinct > 50)
    )


def _case_variants(spellings: list[str], reading: Reading) -> dict[str, str]:
    """A frame that has both `Aa` and `aa` means two levels. A file's were merged on reading."""
    commonest: dict[str, str] = {}
    return {
        spelling: f'"{spelling}"'
        for spelling in spellings
        if commonest.setdefault(reading.fold(spelling), spelling) != spelling
    }


def _time(table: pd.DataFrame, name: str) -> tuple[str, str | None]:
    """The kind of the time column, and the time-of-day column that completes it."""
    times = table[name]
    if (kind := cells_of(times)) == parse.TEXT:
        raise RarefoldError(
            f"data.time names {name!r}, which holds neither dates nor numbers: "
            f"{listing(times[:3])}."
        )
    if times.isna().any():
        row = times.index[times.isna()][0]
        raise RarefoldError(f"Row {row} has no {name!r}. With data.time, every row needs a time.")
    if kind == parse.NUMBER or (times != times.dt.normalize()).any():
        return kind, None
    words = [other for other in table if cells_of(table[other]) == parse.TEXT]
    clocks = [other for other in words if are_clock_times(distinct_texts(table[other]))]
    return kind, clocks[0] if len(clocks) == 1 else None


def _settle_spectrum(
    source: Source, columns: dict[str, Column], left_out: dict[str, str]
) -> tuple[str | None, str | None]:
    """Mark the channels among `columns`. Returns what they hold, and the column of live times."""
    table, roles, declared = source.table, source.roles, source.roles.spectrum
    numbers = [name for name, column in columns.items() if column.cells == parse.NUMBER]
    live_time = roles.live_time or channels.live_time_among(numbers)
    numbers = [name for name in numbers if name != live_time]
    if declared is None:
        names = channels.find_channels(table, numbers)
    else:
        alike = channels.named_alike(numbers)
        names = [] if not declared else alike if len(alike) >= channels.MIN_CHANNELS else numbers
    if len(names) < FEWEST_DECLARED_CHANNELS:
        if roles.live_time or isinstance(declared, str):
            raise RarefoldError(
                "data.spectrum or data.live_time is set, and there are no channels."
            )
        return None, None
    columns |= {name: Column(CHANNEL, parse.NUMBER) for name in names}
    for name, column in list(columns.items()):
        if (column.kind == DATE or _OF_THE_RUN.fullmatch(name)) and name not in roles.keep:
            del columns[name]
            left_out |= {} if name == roles.time else {name: OF_THE_RUN}
    # A folder's file names are no surprise, and need no advice about identifiers.
    left_out |= {
        name: OF_THE_RUN
        for name, why in left_out.items()
        if why == UNIQUE and _OF_THE_RUN.fullmatch(name)
    }
    if not isinstance(declared, str):
        is_counts = roles.live_time or channels.are_counts(
            as_floats(table[names].iloc[evenly(len(table), 500)])
        )
        declared = channels.COUNTS if is_counts else channels.CONTINUOUS
    if declared != channels.COUNTS and live_time in columns and live_time not in roles.keep:
        del columns[live_time]
        left_out[live_time] = OF_THE_RUN
    if declared == channels.COUNTS and live_time in columns:
        columns[live_time] = Column(NUMBER, parse.NUMBER)
    return declared, live_time if declared == channels.COUNTS and live_time in columns else None
