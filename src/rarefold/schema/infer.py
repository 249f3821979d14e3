"""Working out a table's schema: the kind of each column, and the classes.

No kind is decided by looking at the label.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rarefold import channels
from rarefold.errors import RarefoldError, listing
from rarefold.numerics import as_floats, evenly, is_number, unused_name
from rarefold.reading import parse
from rarefold.reading.dates import are_clock_times
from rarefold.reading.options import Reading, tidy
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
from rarefold.schema.conform import TIME_OF_DAY, TRUTH
from rarefold.schema.cut import Cut
from rarefold.schema.identifiers import UNIQUE, identifier_reason, is_named_as_id
from rarefold.schema.schema import Schema
from rarefold.schema.source import Roles, Source

MAX_CLASSES = 100
SURVEY_VALUES = 2_000
EMPTY, DROPPED = "it has no values", "it is listed under data.drop"
OF_THE_RUN = "it tells the runs of the instrument apart; list it under data.keep to use it"
BESIDE_BACKGROUND = "with background alone, only the channels are used"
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
    """For a table that holds its label."""
    roles = source.roles
    if roles.background:
        return _of_background(source)
    if roles.target is None:
        raise RarefoldError("Set data.target to the column that holds the label.")
    labels = source.table[roles.target]
    schema = infer_columns(source)
    if roles.cut:
        return with_cut(schema, roles, labels.to_numpy(np.float64))
    classes, mapping = find_classes(labels, roles.positive, source.reading)
    return replace(schema, classes=classes, labels=mapping)


def _of_background(source: Source) -> Schema:
    schema, roles = infer_columns(source), source.roles
    if roles.cut or roles.positive or (roles.target and source.table[roles.target].nunique() > 1):
        raise RarefoldError(
            "data.background says that every row is background, and yet there is a rare class. "
            "Leave its rows out, or set data.background to false to learn from them."
        )
    if not schema.spectrum:
        raise RarefoldError(
            "data.background needs spectra, and no channels were found. If the columns of numbers "
            "are channels, set data.spectrum to true."
        )
    used = {*schema.channels, schema.live_time}
    others = dict.fromkeys([name for name in schema.columns if name not in used], BESIDE_BACKGROUND)
    return replace(
        schema,
        columns={name: column for name, column in schema.columns.items() if name in used},
        left_out=schema.left_out | others,
        classes=["background", "alarm"],
        is_background=True,
    )


def with_cut(schema: Schema, roles: Roles, values: np.ndarray) -> Schema:
    if roles.positive:
        raise RarefoldError("data.cut and data.positive both name the rare class. Keep one.")
    if not np.isfinite(values).all():
        raise RarefoldError("With data.cut, every value of the target must be a finite number.")
    schema = replace(schema, cut=Cut.parse(roles.cut)).with_cut_fixed_on(values)
    assert schema.cut is not None
    if (rare := int(schema.cut.codes(values).sum())) in (0, len(values)):
        raise RarefoldError(
            f"data.cut is {roles.cut!r}, which {'every' if rare else 'no'} value meets: they run "
            f"from {values.min():g} to {values.max():g}. Choose a cut between them."
        )
    return schema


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


def _distinct(values: pd.Series) -> pd.Series:
    return pd.Series(values.dropna().unique()).astype("str")


def refuse_numeric_target(labels: pd.Series, opening: str = "") -> None:
    """Measurements are no classes. Whole numbers are, while each is shared by enough rows."""
    numbers = pd.to_numeric(_distinct(labels).str.replace(",", "."), errors="coerce")
    if numbers.isna().any() or len(numbers) <= 10:
        return
    counts = labels.value_counts()
    if len(numbers) <= MAX_CLASSES and counts[counts > 0].min() > 1:
        return
    values = pd.to_numeric(labels.astype("str").str.replace(",", "."))
    side = "bottom" if values.skew() < -1 else "top"
    example = Cut.parse(f"{side} 5%").fixed_on(values.to_numpy()).classes[1]
    raise RarefoldError(
        f"{opening}The target {labels.name!r} is continuous: it has {len(numbers):,} different "
        f"numbers, and the limit is {MAX_CLASSES} classes of several rows each. To make its "
        f"extremes the rare class, set data.cut (--cut, or cut= in Python) to '{side} 5%' or to a "
        f"bound such as {example!r}."
    )


def find_classes(
    column: pd.Series, positive: Sequence[str], reading: Reading
) -> tuple[list[str], dict[str, str]]:
    """The classes, with the rare one of two second, and the class of each label."""
    counts = column.value_counts().loc[lambda counts: counts > 0]
    names = sorted(counts.index)
    if len(names) < 2:
        held = f"a single class, {names[0]!r}" if names else "no labels"
        raise RarefoldError(
            f"The target {column.name!r} has {held}. It needs two or more classes. For spectra of "
            "background alone, set data.background (--background)."
        )
    rare = sorted({reading.require("data.positive", name, names, "label") for name in positive})
    if not rare:
        refuse_numeric_target(column)
    if not rare and len(names) > MAX_CLASSES:
        raise RarefoldError(
            f"The target {column.name!r} has {len(names):,} different values, and the limit is "
            f"{MAX_CLASSES} classes. Name a column of classes, or set data.positive."
        )
    if not rare and len(names) > 2:
        return names, {name: name for name in names}
    rare = rare or [min(reversed(names), key=counts.get)]
    rest = [name for name in names if name not in rare]
    if not rest:
        raise RarefoldError(f"data.positive names every label ({listing(names)}). Leave one out.")
    yes = " or ".join(rare) if len(rare) <= 4 else unused_name("rare", names)
    no = rest[0] if len(rest) == 1 else unused_name("other", rare)
    return [no, yes], {name: yes if name in rare else no for name in names}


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
    clocks = [other for other in words if are_clock_times(_distinct(table[other]))]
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
