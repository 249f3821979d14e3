"""A conformed row as the JSON that the journal stores, and back again."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from pydantic_core import from_json, to_json

from rarefold._core.errors import warn
from rarefold._core.numerics import LARGEST_NUMBER
from rarefold.schema.column import CATEGORY, DURATION, FLAG
from rarefold.schema.conform import as_categories
from rarefold.schema.infer import NUMBERED, UNIQUE, is_named_as_id
from rarefold.schema.parsing import parse
from rarefold.schema.parsing.options import as_key
from rarefold.schema.schema import Schema
from rarefold.schema.timeline import duration_in_ticks
from rarefold.tasks.base import Task

# A database cannot index much longer texts, and no real id is this long.
MAX_ID_LENGTH = 500


def id_column(schema: Schema) -> str | None:
    """Return the column that names each row: `data.id`, or the one that was left out as an id."""
    if schema.id:
        return schema.id
    found = [
        name
        for name, reason in schema.left_out.items()
        if reason in (UNIQUE, NUMBERED) and is_named_as_id(name)
    ]
    return found[0] if len(found) == 1 else None


def context_columns(schema: Schema) -> dict[str, str | None]:
    """Return how to parse the time and group that learning will need, and scoring does not."""
    for_scoring = schema.needed()
    for_learning = schema.needed(context=True)
    return {name: kind for name, kind in for_learning.items() if name not in for_scoring}


def counts_in_dates(schema: Schema) -> bool:
    """Return whether rows age by the calendar, as those with no time do from their scoring."""
    return schema.time_kind in (None, parse.DATE)


def label_delay(schema: Schema, text: str | None) -> float:
    """Return `data.label_delay` in ticks."""
    return duration_in_ticks("data.label_delay", text, counts_in_dates(schema))


def storable(text: object) -> str | None:
    """Return a text as any database can hold it, or None for a missing or an empty one."""
    return (text.replace("\0", "")[:MAX_ID_LENGTH] or None) if isinstance(text, str) else None


def normal_ids(values: Iterable[object]) -> list[str | None]:
    """Return each id as the journal has it, or None where there is none."""
    return [
        storable(as_key(value)) if isinstance(value, str | int | float) and value == value else None
        for value in values
    ]


def to_cells(rows: pd.DataFrame) -> list[str]:
    """Return each conformed row as a JSON object, without its missing values. Floats are exact."""
    names = rows.columns.tolist()
    return [
        to_json(
            {name: value for name, value in zip(names, row, strict=True) if value == value}
        ).decode()
        for row in rows.to_numpy(object).tolist()
    ]


def _record(text: str) -> dict[str, Any]:
    """Return a stored row's values, or none if it is damaged."""
    try:
        return dict(from_json(text))
    except (ValueError, TypeError):
        warn(f"A row in the journal is damaged, and is left out: {text!r:.100}")
        return {}


def from_cells(cells: Iterable[str], schema: Schema, names: Iterable[str]) -> pd.DataFrame:
    """Return these columns of stored rows, conformed to a schema that may be a later version's.

    A value is missing if it was not stored, or if its column has since changed its type.
    """
    records = [_record(text) for text in cells]
    parser = schema.parser()
    columns = {}
    for name in names:
        column = schema.columns.get(name)
        held_as = column.cells if column else parse.TEXT
        if name == schema.time:
            held_as = schema.time_kind or parse.NUMBER
        values = [record.get(name) for record in records]
        if held_as == parse.NUMBER or (column and column.kind == DURATION):
            numbers = [None if isinstance(value, str) else value for value in values]
            is_whole = name == schema.time and all(type(value) is int for value in numbers)
            columns[name] = np.array(numbers, np.int64 if is_whole else float)
        elif held_as == parse.DATE:
            texts = [value if isinstance(value, str) else None for value in values]
            columns[name] = pd.to_datetime(texts, format="ISO8601", errors="coerce").as_unit("us")
        elif column and column.kind in (CATEGORY, FLAG):
            columns[name] = as_categories(
                pd.Series(values, dtype=object, name=name), column, parser
            )
        else:
            columns[name] = pd.array(values, "str")
    return pd.DataFrame(columns, pd.RangeIndex(len(records)))


def parsed_labels(labels: Iterable[Any], task: Task) -> pd.Series:
    """Return labels as the task reads them. One that it cannot have becomes missing."""
    cells = pd.Series(list(labels), dtype=object)
    if task.label_type == parse.NUMBER:
        values = cells.map(_number, na_action="ignore").astype(float)
        return values.where(values.abs() <= LARGEST_NUMBER)
    fold = task.schema.reading.fold
    known = set(map(fold, task.schema.labels))
    texts = cells.astype("str")
    return texts.where(
        texts.isin([text for text in texts.dropna().unique() if fold(text) in known])
    )


def _number(text: Any) -> float:
    """Return the exact number in a text, or NaN."""
    try:
        return float(text)
    except ValueError:
        return np.nan


def with_labels(rows: pd.DataFrame, labels: Iterable[Any], task: Task) -> pd.DataFrame:
    """Return conformed rows with the task's `label_columns` for these labels of the journal."""
    encoded = task.encode(parsed_labels(labels, task).to_frame(task.schema.target))
    return rows.assign(**{name: values.to_numpy() for name, values in encoded.items()})


def as_log(events: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    """Return the journal's events as a conformed log."""
    times = events["time"].to_numpy()
    if schema.time_kind == parse.DATE:
        times = times.astype(np.int64).astype("datetime64[us]")
    return pd.DataFrame({schema.entity: events["entity"].array, schema.time: times})


def with_logged(log: pd.DataFrame | None, events: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    """Return any conformed log, followed by those of the journal's events that stand."""
    return pd.concat([log, as_log(events[events["stands"]], schema)], ignore_index=True)


def stored_columns(schema: Schema) -> list[str]:
    """Return the columns that the journal keeps: the model's own, and its time and group."""
    return list(dict.fromkeys([*schema.given, *schema.context]))


def as_file_table(rows: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    """Return conformed rows as a table from which a file reader gives the same rows again."""
    table = rows.copy()
    for name in schema.of_kind(DURATION):
        table[name] = pd.to_timedelta(rows[name], unit="D").dt.round("us").dt.as_unit("us")
    if schema.clock:
        table[schema.clock] = rows[schema.time].dt.strftime("%H:%M:%S.%f")
        table[schema.time] = rows[schema.time].dt.normalize()
    return schema.with_zones(table)
