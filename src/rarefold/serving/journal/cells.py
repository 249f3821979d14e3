"""A conformed row as the JSON that the journal stores, and back again."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from pydantic_core import from_json, to_json

from rarefold.schema.column import CATEGORY, DURATION, FLAG
from rarefold.schema.conform import as_categories
from rarefold.schema.infer import NUMBERED, UNIQUE, is_named_as_id
from rarefold.schema.parsing import parse
from rarefold.schema.parsing.options import tidy
from rarefold.schema.schema import Schema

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


def storable(text: object) -> str | None:
    """Return a text as any database can hold it, or None for a missing or an empty one."""
    return (text.replace("\0", "")[:MAX_ID_LENGTH] or None) if isinstance(text, str) else None


def normal_ids(values: Iterable[object], schema: Schema) -> list[str | None]:
    """Return ids in one spelling, so that 7, "7" and "7.0" are the same id."""
    fold = schema.reading.fold
    return [
        storable(fold(tidy(value)).removesuffix(".0"))
        if isinstance(value, str | int | float) and value == value
        else None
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


def from_cells(cells: Iterable[str], schema: Schema, names: Iterable[str]) -> pd.DataFrame:
    """Return these columns of stored rows, conformed to a schema that may be a later version's.

    A value is missing if it was not stored, or if its column has since changed its type.
    """
    records = from_json("[" + ",".join(cells) + "]")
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
            columns[name] = np.array(numbers, float)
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
    return table
