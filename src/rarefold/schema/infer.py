"""Inferring a table's schema: the kind of each column.

No column's kind is decided by looking at the label.
"""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, listing
from rarefold._core.numerics import (
    Array,
    as_floats,
    evenly,
    is_number,
    unused_name,
    without_columns,
)
from rarefold.schema import channels
from rarefold.schema.codes import with_codes_declared
from rarefold.schema.column import (
    CATEGORY,
    CHANNEL,
    DATE,
    DURATION,
    FLAG,
    FREE_TEXT,
    NUMBER,
    TRUTH,
    Column,
    distinct_texts,
)
from rarefold.schema.conform import TIME_OF_DAY
from rarefold.schema.cut import Cut
from rarefold.schema.names import (
    NUMBER_WORDS,
    PEOPLE,
    ROW_WORDS,
    SUBJECTS,
    is_named_as_id,
    is_named_as_time,
    is_personal,
    words_of,
)
from rarefold.schema.parsing import parse
from rarefold.schema.parsing.dates import are_clock_times
from rarefold.schema.parsing.doubts import ask_of_na
from rarefold.schema.parsing.options import Reading, tidy
from rarefold.schema.register import PERIOD, check_register_roles, register_timeline
from rarefold.schema.repeats import MAX_DISPERSION
from rarefold.schema.schema import Schema
from rarefold.schema.source import Roles, Source
from rarefold.schema.timeline import Timeline, duration_in_ticks, ticks

# Recognising identifier columns, which name rows, people or things and do not describe them.

# The reasons for leaving a column out. Stored schemas hold these texts, so they must not change.
UNIQUE = "it looks like an identifier; list it under data.keep to use it"
NUMBERED = "it seems to number the rows; list it under data.keep if it is a measurement"
REPEATED = (
    "it looks like an identifier that several rows share, by which a model would only recognise "
    "them; name it as data.group, or list it under data.keep"
)
# A column with fewer distinct values is an ordinary category. Half as many are enough for a name
# like `patient_id`.
MIN_DISTINCT_VALUES = 20
# With more distinct values per row than this, a column names single rows. It allows a few repeats.
UNIQUE_FRACTION = 0.9
# Whole numbers count the rows if chance would repeat this many, and a tenth as many are repeated.
MIN_CHANCE_REPEATS = 10


def _rows_per_serial_number(values: pd.Series) -> Array:
    """Return the rows of each value, if they are whole numbers that count up and repeat."""
    distinct, counts = np.unique(values.dropna().to_numpy(np.float64), return_counts=True)
    is_serial = (
        MIN_DISTINCT_VALUES <= len(distinct) <= UNIQUE_FRACTION * counts.sum()
        and not (distinct % 1).any()
        and np.ptp(distinct) < 3 * len(distinct)
    )
    return counts if is_serial else counts[:0]


def numbers_the_rows(values: pd.Series) -> bool:
    """Return whether whole numbers are far more distinct than a measurement of their range is.

    >>> [numbers_the_rows(pd.Series(np.arange(0, 900, 3) % span)) for span in (900, 450)]
    [True, False]
    """
    numbers = values.to_numpy(np.float64, na_value=np.nan)
    if is_named_as_time(values.name) or not np.isfinite(numbers).all() or (numbers % 1).any():
        return False
    n_rows, span = len(numbers), np.ptp(numbers) + 1
    by_chance = n_rows + span * np.expm1(-n_rows / span)
    return bool(by_chance >= MIN_CHANCE_REPEATS * max(1, n_rows - len(np.unique(numbers))))


def identifier_reason(values: pd.Series) -> str | None:
    """Return why a column of numbers or short text looks like an identifier, or None.

    The reason is `UNIQUE`, `NUMBERED` or `REPEATED`. Both the column's name and its values count,
    and a numeric column is suspected only if its name suggests it.
    """
    words = words_of(values.name)
    is_numeric = is_number(values.dtype)
    has_id_name = is_named_as_id(values.name)
    has_subject_word = bool(SUBJECTS & set(words))
    has_number_name = words[-1] in NUMBER_WORDS | ROW_WORDS or words[0] == "unnamed"
    names_a_person = str(values.name).strip().lower() in PEOPLE
    if is_numeric and not (has_id_name or has_number_name or names_a_person):
        is_subject = len(words) == 1 and has_subject_word
        return REPEATED if is_subject and len(_rows_per_serial_number(values)) else None
    present = values.dropna()
    counts = present.value_counts().loc[lambda counts: counts > 0]
    if is_numeric and (present % 1 != 0).any():
        return None
    is_clearly_named = has_id_name and has_subject_word
    if len(counts) < (MIN_DISTINCT_VALUES // 2 if is_clearly_named else MIN_DISTINCT_VALUES):
        return None
    if len(counts) > UNIQUE_FRACTION * len(present):
        return UNIQUE if has_id_name or not is_numeric or words[0] == "unnamed" else NUMBERED
    dispersion = counts.var() / counts.mean()
    is_one_word = len(words) == 1
    if names_a_person or is_clearly_named:
        return REPEATED
    if has_id_name and (dispersion < MAX_DISPERSION or is_one_word):
        return REPEATED
    # Under any other name, it takes many texts, each with about the same few rows.
    are_codes = not is_numeric and counts.index.astype("str").str.fullmatch(r"\S*\d\S*").all()
    is_even = len(counts) >= 50 and counts.mean() <= 20 and 2 * counts.min() > counts.max()
    is_named = is_personal(values.name) or (are_codes and has_subject_word and is_one_word)
    return REPEATED if not is_numeric and (is_even or is_named) else None


# Working out a table's `Timeline` from its roles and its values, without its labels.

# A number gets a history if it changes within this fraction of the entities that have several rows.
MIN_VARYING_ENTITIES = 0.1
# A z-score compares a row's own value with the past, so it says little where most rows have none.
MIN_FILLED_FOR_Z_SCORE = 0.5
# These bound the width of the table that is fitted. The first columns are taken.
MAX_KEYS = 12
MAX_NUMBERS = 60
# A time within this fraction of the whole range from an end counts as being at that end.
NEAR_END = 0.05
_LENGTH_NAME = re.compile(r"time|fol|surv|duration|tenure|days|weeks|months|years", re.IGNORECASE)


def check_time_roles(roles: Roles, table: pd.DataFrame) -> None:
    """Raise if the keys about entities and events cannot work together."""
    for key in ("site", "follow_up"):
        others = ["entity", "events", "background", *(["cut"] if key == "follow_up" else [])]
        if getattr(roles, key) and (used := [other for other in others if getattr(roles, other)]):
            raise RarefoldError(f"data.{key} cannot go with data.{used[0]}. Keep one of them.")
    if roles.every or roles.since:
        return check_register_roles(roles, table)
    if roles.follow_up:
        return
    entity = "data.entity (--entity), the column that names each row's card, machine or patient"
    if roles.events and not roles.entity:
        raise RarefoldError(f"data.events needs {entity}.")
    if roles.horizon and not roles.entity:
        lengths = table.select_dtypes(["number", "timedelta"]).columns
        names = [name for name in lengths if name != roles.time and _LENGTH_NAME.search(str(name))]
        guess = f", which may be {listing(names)}" if names else ""
        raise RarefoldError(
            "With one row for each case, data.horizon needs data.follow_up (--follow-up), the "
            f"column of the time to the event or to censoring{guess}. With several rows for each, "
            f"it needs {entity}."
        )
    if not roles.entity:
        return
    if not roles.time:
        raise RarefoldError(
            "data.entity needs data.time (--time), which puts its rows in order. A register, which "
            "has one row for each, needs data.events (--events) and data.every (--every) instead."
        )
    if roles.events and not roles.horizon:
        raise RarefoldError("data.events needs data.horizon (--horizon): how long before to warn.")
    if roles.events and (roles.cut or roles.positive):
        raise RarefoldError("data.events takes the place of data.cut and data.positive.")
    if roles.background:
        raise RarefoldError("data.entity needs labels, and data.background says there are none.")
    if roles.cut and Cut.parse(roles.cut).share:
        raise RarefoldError(
            f"With data.entity, data.cut must be a bound such as '>100', and not {roles.cut!r}, "
            "which would let later values decide the earlier labels."
        )


def with_timeline(schema: Schema, source: Source) -> Schema:
    """Return the schema with the timeline of its training table."""
    roles = source.roles
    assert roles.entity is not None
    of_dates = schema.time_kind == parse.DATE
    timeline = Timeline(
        roles.entity,
        horizon=duration_in_ticks("data.horizon", roles.horizon, of_dates),
        delay=duration_in_ticks("data.label_delay", roles.label_delay, of_dates),
        exact_entities=roles.exact_entities,
    )
    if roles.horizon and not timeline.horizon:
        raise RarefoldError("data.horizon must be above 0. Leave it out to predict a row's label.")
    rows = replace(schema, timeline=timeline).conform(
        without_columns(source.table, [schema.target])
    )
    rows = rows[rows[roles.entity].notna()]
    entities = pd.factorize(rows[roles.entity])[0]
    times = ticks(rows[schema.time])
    if not len(_gaps(entities, times)):
        raise RarefoldError(
            f"No {roles.entity!r} has rows at two different times, so there is no history to learn "
            "from. Name a column whose values recur as data.entity, or leave it out."
        )
    # The features are planned on the earlier half, so that the test rows have no part in it.
    is_early = times <= np.median(times)
    later_entities = np.unique(entities[~is_early])
    timeline.returning = float(np.isin(later_entities, entities[is_early]).sum())
    timeline.returning /= max(1, len(later_entities))
    timeline.shared_calendar = of_dates or not _starts_anew(entities, times)
    if len(_gaps(entities[is_early], times[is_early])):
        rows = rows[is_early]
        entities = entities[is_early]
        times = times[is_early]
    timeline.gap = float(np.median(_gaps(entities, times)))
    if not roles.events:  # a log says whose event it was, and nothing of its other columns
        keys = [name for name in schema.of_kind(CATEGORY) if rows[name].nunique() > 1]
        timeline.keys = keys[:MAX_KEYS]
    _plan_numbers(timeline, rows[_numeric_columns(schema)], entities)
    return replace(schema, timeline=timeline)


def _gaps(entities: Array, times: Array) -> Array:
    """Return the times between each entity's consecutive rows, without ties."""
    order = np.lexsort((times, entities))
    gaps = np.diff(times[order])[np.diff(entities[order]) == 0]
    return gaps[gaps > 0]


def _starts_anew(entities: Array, times: Array) -> bool:
    """Return whether each entity counts time from its own start, as with cycles or hours of stay.

    Then most series begin near zero, and they end at different times.
    """
    margin = NEAR_END * np.ptp(times)
    spans = pd.Series(times).groupby(entities).agg(["min", "max"])
    start_at_zero = (spans["min"].abs() <= max(margin, 1)).mean() > 0.5
    end_together = (spans["max"] >= times.max() - margin).mean() > 0.5
    return bool(start_at_zero and not end_together)


def _numeric_columns(schema: Schema) -> list[str]:
    names = schema.of_kind(NUMBER, DURATION, FLAG)
    return [name for name in names if schema.columns[name].cells == parse.NUMBER]


def _plan_numbers(timeline: Timeline, numbers: pd.DataFrame, entities: Array) -> None:
    """Set the timeline's `numbers` and `dense_numbers`, from these numeric columns."""
    numbers = numbers.where(np.isfinite(numbers))
    by_entity = numbers.groupby(entities)
    n_varying = (by_entity.max() > by_entity.min()).sum()
    n_recurring = (np.bincount(entities) > 1).sum()
    for name in numbers.columns[n_varying >= MIN_VARYING_ENTITIES * n_recurring][:MAX_NUMBERS]:
        values = numbers[name]
        timeline.numbers[name] = [float(values.mean()), float(values.std()) or 1.0]
        if values.notna().mean() >= MIN_FILLED_FOR_Z_SCORE and values.nunique() > 2:
            timeline.dense_numbers.append(name)


# Inferring a table's schema: the kind of each column.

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
    check_time_roles(roles, table)
    time_kind, clock = (
        _infer_time(without_columns(table, roles.drop), roles.time) if roles.time else (None, None)
    )
    # A time that is a date has parts, such as the hour, that a model can use.
    not_features = {
        roles.target,
        roles.group,
        roles.entity,
        roles.id,
        roles.site,
        roles.follow_up,
        clock,
        *roles.drop,
        roles.time if time_kind != DATE else None,
    }
    declared_categorical = {source.reading.find(name, table) for name in source.reading.categorical}
    columns = {}
    left_out = {}
    for name, values in table.items():
        if name in not_features:
            continue
        column = _infer_column(values, source, is_category=name in declared_categorical)
        if column.kind == CATEGORY and (
            merge_case or source.reading.find(name, source.reading.merge_case)
        ):
            column.spellings = {}
        if name == roles.since:
            columns[name] = Column(DATE, parse.DATE)
        elif pd.isna(values.array).all():
            left_out[name] = EMPTY
        elif column.kind not in (NUMBER, CATEGORY) or name in roles.keep:
            columns[name] = column
        elif reason := identifier_reason(values):
            if reason == REPEATED and roles.entity:  # a terminal or a merchant has a history too
                columns[name] = Column(CATEGORY, parse.TEXT)
            else:
                left_out[name] = reason
        elif column.kind == NUMBER and table.shape[1] > 2 and numbers_the_rows(values):
            left_out[name] = NUMBERED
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
        reading=with_codes_declared(source, columns),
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
    if roles.every:
        time = unused_name(PERIOD, [*table, *roles.drop])
        columns[time] = Column(DATE, parse.DATE)
        return replace(schema, time=time, time_kind=DATE, timeline=register_timeline(roles))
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
    ask_of_na(str(values.name), [spelling for _, spelling in by_frequency], source.reading)
    missing_words = source.reading.gap_words(["", *parse.GAPS], values.name)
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

    A frame that has both `Aa` and `aa` means two categories. A file's slips were merged already.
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
        raise RarefoldError(
            f"Row {row} has no {name!r}. With data.time, every row needs a time, so correct such "
            "rows or leave them out."
        )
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
    for name in [name for name in numeric if name in columns and columns[name].kind == NUMBER]:
        # Replicate scans give each sample's number about the same few rows.
        counts = _rows_per_serial_number(table[name])
        is_even = len(counts) and 2 * counts.min() > max(counts.max(), 2)
        if is_even and name not in (live_time, *roles.keep):
            del columns[name]
            left_out[name] = REPEATED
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
