"""Inferring a table's schema: the kind of each column.

No column's kind is decided by looking at the label.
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
from rarefold.schema.identifiers import REPEATED, UNIQUE, identifier_reason, is_named_as_id
from rarefold.schema.parsing import parse
from rarefold.schema.parsing.dates import are_clock_times
from rarefold.schema.parsing.options import Reading, tidy
from rarefold.schema.schema import Schema
from rarefold.schema.source import Source
from rarefold.schema.timeline import duration_in_ticks
from rarefold.schema.timeline_plan import check_time_roles, with_timeline

# The reasons for leaving a column out. Stored schemas hold these texts, so they must not change.
EMPTY = "it has no values"
DROPPED = "it is listed under data.drop"
RUN_METADATA = "it tells the runs of the instrument apart; list it under data.keep to use it"
# A text column's kind is inferred from this many of its distinct values, to save time.
SUBSAMPLE_VALUES = 2_000
# A spectrum that the user declares may have fewer channels than one that has to be recognised.
MIN_DECLARED_CHANNELS = 10
_RUN_METADATA_NAME = re.compile(r"(?i)file([\W_]*name)?|path|spectrum|detector|real[\W_]*time")
# A duration as pandas or Python writes it ("3 days 04:05:06"), or as ISO 8601 does ("P3DT4H").
_DURATION = (
    r"-?\d+ days?,?(?: \+?\d+:\d\d:\d\d(?:\.\d+)?)?|P(?=.*\d[DHMS]$)(?:\d+D)?(?:T[\d.HMS]+)?"
)
# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no spaces between words.
_UNSPACED = "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]"


def storage_type(values: pd.Series) -> str:
    """Return how a column's values are held: as "number", "text" or "date"."""
    return storage_type_of_dtype(values.dtype)


def storage_type_of_dtype(dtype: Any) -> str:
    """Return how values of this dtype are held: as "number", "text" or "date"."""
    if dtype.kind == "M":
        return parse.DATE
    return parse.NUMBER if is_number(dtype) or dtype.kind == "m" else parse.TEXT


def infer_columns(source: Source, merge_case: bool = False) -> Schema:
    """Return a schema with the kind of each column and the columns left out, but no classes yet.

    `merge_case` makes one category of a frame's `North` and `north`.
    """
    table = source.table
    roles = source.roles
    check_time_roles(roles)
    time_kind, clock = _infer_time(table, roles.time) if roles.time else (None, None)
    # A time that is a date has parts, such as the hour, that a model can use.
    not_features = {
        roles.target,
        roles.group,
        roles.entity,
        roles.id,
        roles.site,
        roles.follow_up,
        clock,
        roles.time if time_kind != DATE else None,
    }
    declared_categorical = {source.reading.find(name, table) for name in source.reading.categorical}
    columns = {}
    left_out = {}
    for name, values in table.items():
        if name in not_features:
            continue
        column = _infer_column(values, source, is_category=name in declared_categorical)
        if merge_case and column.kind == CATEGORY:
            column.spellings = {}
        if pd.isna(values.array).all():
            left_out[name] = EMPTY
        elif column.kind not in (NUMBER, CATEGORY) or name in roles.keep:
            columns[name] = column
        elif reason := identifier_reason(values):
            if reason == REPEATED and roles.entity:  # a terminal or a merchant has a history too
                columns[name] = Column(CATEGORY, parse.TEXT)
            else:
                left_out[name] = reason
        elif column.kind == NUMBER and is_named_as_id(name) and (values.dropna() % 1 == 0).all():
            columns[name] = Column(CATEGORY, parse.TEXT)
        else:
            columns[name] = column
    if not columns and not roles.entity:
        reasons = "".join(f" {name!r}: {reason}." for name, reason in list(left_out.items())[:3])
        raise RarefoldError(f"No column is left to predict from.{reasons}")
    spectrum, live_time = _infer_spectrum(source, columns, left_out)
    left_out |= dict.fromkeys(roles.drop, DROPPED)
    schema = Schema(
        columns,
        target=roles.target or unused_name("event" if roles.events else "class", table),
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
        amount=roles.amount,
        site=roles.site,
    )
    duration_in_ticks("data.label_delay", roles.label_delay, time_kind != parse.NUMBER)  # or raise
    if roles.amount and roles.amount not in schema.of_kind(NUMBER):
        raise RarefoldError(
            f"data.amount must be a column of numbers that the model uses, and {roles.amount!r} is "
            "not. Name the amount that is known when a row is scored, and do not drop it."
        )
    return with_timeline(schema, source) if roles.entity else schema


def _infer_column(values: pd.Series, source: Source, is_category: bool) -> Column:
    """Return a column's kind, from its values. `is_category` says that the user declared it one."""
    if values.name in source.roles.text:
        return Column(FREE_TEXT, parse.TEXT)
    if values.dtype.kind in "mM":
        return Column(DATE if values.dtype.kind == "M" else DURATION, storage_type(values))
    if is_number(values.dtype):
        numbers = values.to_numpy(np.float64, na_value=np.nan)
        is_binary = ((numbers == 0) | (numbers == 1) | np.isnan(numbers)).all()
        is_flag = is_binary and (numbers == 1).any()
        return Column(FLAG if is_flag else NUMBER, parse.NUMBER)
    counts = values.value_counts().loc[lambda counts: counts > 0]
    by_frequency = sorted(zip(-counts.to_numpy(), map(tidy, counts.index), strict=True))
    missing_words = source.reading.gap_words(["", *parse.GAPS])
    spellings = [spelling for _, spelling in by_frequency if spelling.lower() not in missing_words]
    if flag := _flag_column(spellings, source.reading):
        return replace(flag, commonest=spellings[0])
    subsample = pd.Series(spellings, dtype="str").iloc[evenly(len(spellings), SUBSAMPLE_VALUES)]
    if not is_category and len(subsample):
        duration_pattern = f"{_DURATION}|{TIME_OF_DAY.removeprefix('(?i)')}"
        if subsample.str.fullmatch(duration_pattern, case=False).all():
            return Column(DURATION, parse.NUMBER)
        if _is_free_text(subsample, len(counts), int(counts.sum())):
            return Column(FREE_TEXT, parse.TEXT)
    variants = _case_variants(spellings, source.reading)
    return Column(CATEGORY, parse.TEXT, variants, commonest=spellings[0] if spellings else "")


def _flag_column(spellings: list[str], reading: Reading) -> Column | None:
    """Return a flag column if the texts (most frequent first) mean true and false, else None."""
    meanings = [TRUTH.get(spelling.lower()) for spelling in spellings[: len(TRUTH) * 3 + 1]]
    if set(meanings) != {"true", "false"}:
        return None
    commonest = {meaning: spellings[meanings.index(meaning)] for meaning in ("true", "false")}
    return Column(FLAG, parse.TEXT, {key: reading.fold(text) for key, text in commonest.items()})


def _is_free_text(subsample: pd.Series, n_distinct: int, n_rows: int) -> bool:
    """Return whether a column holds phrases that mostly differ, or many different sentences."""
    # In scripts without spaces, two characters count as one word.
    mean_words = (subsample.str.count(" ") + 1 + subsample.str.count(_UNSPACED) / 2).mean()
    are_distinct_phrases = mean_words >= 2.5 and n_distinct >= 20 and n_distinct > n_rows / 2
    are_sentences = mean_words >= 8 and n_distinct > 50
    return are_distinct_phrases or are_sentences


def _case_variants(spellings: list[str], reading: Reading) -> dict[str, str]:
    """Return a category name for each spelling that matches a more frequent one but for its case.

    A frame that has both `Aa` and `aa` means two categories. A file's were merged on reading.
    """
    commonest: dict[str, str] = {}
    return {
        spelling: f'"{spelling}"'
        for spelling in spellings
        if commonest.setdefault(reading.fold(spelling), spelling) != spelling
    }


def _infer_time(table: pd.DataFrame, name: str) -> tuple[str, str | None]:
    """Return how the time column is held, and the name of any time-of-day column to add to it."""
    times = table[name]
    if (kind := storage_type(times)) == parse.TEXT:
        raise RarefoldError(
            f"data.time names {name!r}, which holds neither dates nor numbers: "
            f"{listing(times[:3])}."
        )
    if times.isna().any():
        row = times.index[times.isna()][0]
        raise RarefoldError(f"Row {row} has no {name!r}. With data.time, every row needs a time.")
    if kind == parse.NUMBER or (times != times.dt.normalize()).any():
        return kind, None
    text_columns = [other for other in table if storage_type(table[other]) == parse.TEXT]
    clocks = [other for other in text_columns if are_clock_times(distinct_texts(table[other]))]
    return kind, clocks[0] if len(clocks) == 1 else None


def _infer_spectrum(
    source: Source, columns: dict[str, Column], left_out: dict[str, str]
) -> tuple[str | None, str | None]:
    """Return the kind of spectrum ("counts", "continuous" or None) and its live-time column.

    This changes `columns` and `left_out` in place. The channels are marked as such, and metadata
    about the instrument's run is left out, since a model could learn the run from it.
    """
    table = source.table
    roles = source.roles
    numeric = [name for name, column in columns.items() if column.cells == parse.NUMBER]
    live_time = roles.live_time or channels.live_time_among(numeric)
    names = _channel_names(source, [name for name in numeric if name != live_time])
    if len(names) < MIN_DECLARED_CHANNELS:
        if roles.live_time or isinstance(roles.spectrum, str):
            raise RarefoldError(
                "data.spectrum or data.live_time is set, and there are no channels."
            )
        return None, None
    columns |= {name: Column(CHANNEL, parse.NUMBER) for name in names}
    for name, column in list(columns.items()):
        if (column.kind == DATE or _RUN_METADATA_NAME.fullmatch(name)) and name not in roles.keep:
            del columns[name]
            if name != roles.time:
                left_out[name] = RUN_METADATA
    # File names are expected in a folder of spectra, and need no advice about identifiers.
    left_out |= {
        name: RUN_METADATA
        for name, reason in left_out.items()
        if reason == UNIQUE and _RUN_METADATA_NAME.fullmatch(name)
    }
    if isinstance(roles.spectrum, str):
        kind = roles.spectrum
    else:
        subsample = table[names].iloc[evenly(len(table), channels.SUBSAMPLE_ROWS)]
        is_counts = roles.live_time or channels.are_counts(as_floats(subsample))
        kind = channels.COUNTS if is_counts else channels.CONTINUOUS
    if live_time not in columns:
        return kind, None
    if kind == channels.COUNTS:
        columns[live_time] = Column(NUMBER, parse.NUMBER)
        return kind, live_time
    if live_time not in roles.keep:
        del columns[live_time]
        left_out[live_time] = RUN_METADATA
    return kind, None


def _channel_names(source: Source, numeric: list[str]) -> list[str]:
    """Return the numeric columns that are channels. `data.spectrum` overrules the detection."""
    declared = source.roles.spectrum
    if declared is None:
        return channels.find_channels(source.table, numeric)
    if not declared:
        return []
    alike = channels.named_alike(numeric)
    return alike if len(alike) >= channels.MIN_CHANNELS else numeric
