"""The rows of a request: their JSON schema, and their conversion to the table a model takes."""

from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold.model.fitted import FittedModel
from rarefold.model.scorer import Rows, Scorer
from rarefold.schema.column import CATEGORY, CHANNEL, DATE, DURATION, FLAG, FREE_TEXT, NUMBER
from rarefold.schema.conform import TRUTH
from rarefold.schema.schema import Schema
from rarefold.serving.journal.cells import context_columns, id_column

# Enough categories to show a column's form in /openapi.json, without listing a long vocabulary.
MAX_EXAMPLE_CATEGORIES = 20
# A number's square must still be finite.
MAX_NUMBER = 1e100
# The most characters in a cell of free text, and in any other cell or a field's name.
MAX_TEXT_LENGTH = 1_000_000
MAX_CELL_LENGTH = 10_000
# The most field names in one request besides the model's. Each must be compared with those.
MAX_OTHER_NAMES = 10_000
_JSON_TYPES = {
    NUMBER: ["number"],
    CHANNEL: ["number"],
    FLAG: ["boolean", "number", "string"],
    CATEGORY: ["string", "number", "boolean"],
    DATE: ["string"],
    DURATION: ["string"],
    FREE_TEXT: ["string", "number"],
}

# The forms of text that are always read. Others are too if a file could have them, such as "7,5".
_DATE_FORMS: dict[str, Any] = {
    "anyOf": [{"format": "date-time"}, {"format": "date"}, {"const": ""}]
}
_DURATION_FORM = {
    "pattern": r"^(([0-9]{1,4} days? )?([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]"
    r"|P[0-9]{1,4}DT[0-9]{1,2}H[0-9]{1,2}M[0-9]{1,2}S)?$"
}
_LIMIT_FORM = {"pattern": r"^([<>]?[0-9]{1,15}(\.[0-9]{1,15})?)?$"}
_FLAG_FORM = {"pattern": f"^({'|'.join(TRUTH)}|True|False|Yes|No)?$"}


def _required_fields(model: FittedModel) -> list[str]:
    """Return the columns that each row must have. Detection-limit flags are derived from them."""
    needed = model.schema.needed(context=model.reads_neighbours)
    return [name for name in needed if name not in model.schema.limit_flags]


def row_schema(model: FittedModel) -> dict[str, Any]:
    """Return the JSON schema of one row of a request, with each column's type and range."""
    schema = model.schema
    fields: dict[str, dict[str, Any]] = {}
    for name in _required_fields(model):
        column = schema.columns.get(name)
        kind = column.kind if column else CATEGORY
        description = f"{kind}; null is a missing value"
        if column and column.low is not None and kind in (NUMBER, CHANNEL):
            description += f". In training from {column.low:g} to {column.high:g}"
        fields[name] = {"type": [*_JSON_TYPES[kind], "null"], "description": description}
        if "number" in _JSON_TYPES[kind]:
            fields[name] |= {"minimum": -MAX_NUMBER, "maximum": MAX_NUMBER}
        if "string" in _JSON_TYPES[kind]:
            fields[name]["maxLength"] = _max_length(kind)
        if name in dict(schema.limit_flags.values()):
            fields[name] |= {
                "type": ["number", "string", "null"],
                "description": f"{description}; or text such as <0.5",
                **_LIMIT_FORM,
            }
        if kind == FLAG and column and column.cells == NUMBER:
            fields[name] |= _FLAG_FORM
        fields[name] |= {DATE: _DATE_FORMS, DURATION: _DURATION_FORM}.get(kind, {})
        if column and kind == CATEGORY and column.levels:
            fields[name]["examples"] = list(column.levels)[:MAX_EXAMPLE_CATEGORIES]
    required = list(fields)
    if id_name := id_column(schema):
        fields.setdefault(id_name, {"description": "optional; the row's id in the journal"})
    return {"type": "object", "properties": fields, "required": required}


def rows_of(scorer: Scorer, sent: list[dict[str, Any]]) -> Rows:
    """Return a request's rows, ready to score and to record."""
    schema = scorer.schema
    ids = _optional_field(schema, sent, id_column(schema)) if scorer.journal else None
    rows = scorer.conform(lambda: _as_table(scorer.model, sent), ids=ids)
    if scorer.records:
        rows.context = {
            name: pd.Series(_optional_field(schema, sent, name), dtype=object)
            for name in context_columns(schema)
        }
        scorer.doubt_times(rows)
    return rows


def _as_table(model: FittedModel, rows: list[dict[str, Any]]) -> pd.DataFrame:
    """Convert a request's rows to a table of the columns that the model needs, indexed from 0.

    Other fields are ignored. A missing field or a bad value raises an error that names its row.
    """
    schema = model.schema
    names = _required_fields(model)
    sent_names = set().union(*rows)
    too_many = len(sent_names) > len(names) + MAX_OTHER_NAMES
    if too_many or max(map(len, sent_names), default=0) > MAX_CELL_LENGTH:
        raise RarefoldError(
            "The rows have too many fields, or one with too long a name. Send only the model's "
            "columns."
        )
    # Rows nearly always have the same keys, so each set of keys is matched to the columns once.
    spellings = {}
    values = []
    for number, row in enumerate(rows):
        keys = tuple(row)
        if keys not in spellings:
            positions = schema.find(names, list(keys), f"Row {number}")
            spellings[keys] = [keys[position] for position in positions]
        values.append([row[key] for key in spellings[keys]])
    columns = {}
    for name, cells in zip(names, zip(*values, strict=True), strict=True):
        kind = schema.columns[name].kind if name in schema.columns else CATEGORY
        for number, cell in enumerate(cells):
            _check_value(name, kind, number, cell)
        is_numeric = kind in (NUMBER, CHANNEL) and not any(isinstance(cell, str) for cell in cells)
        columns[name] = np.array(cells, float if is_numeric else object)
    # The training table may have had a detection-limit flag as a column of its own.
    for flag in schema.limit_flags.keys() & rows[0].keys():
        columns[flag] = np.array([row.get(flag) for row in rows], object)
    if schema.is_register:  # a row may name its period
        columns[str(schema.time)] = np.array(_optional_field(schema, rows, schema.time), object)
    return schema.select(pd.DataFrame(columns), model.reads_neighbours)


def _optional_field(schema: Schema, rows: list[dict[str, Any]], name: str | None) -> list[Any]:
    """Return each row's value of a field that it need not have, or None if that is no cell."""
    spellings: dict[tuple[str, ...], Any] = {}
    values = []
    for row in rows:
        keys = tuple(row)
        if keys not in spellings:
            spellings[keys] = name and schema.reading.find(name, list(keys))
        value = row.get(spellings[keys])
        is_cell = isinstance(value, str | int | float) and len(str(value)) <= MAX_CELL_LENGTH
        values.append(value if is_cell else None)
    return values


def _max_length(kind: str) -> int:
    return MAX_TEXT_LENGTH if kind == FREE_TEXT else MAX_CELL_LENGTH


def _check_value(name: str, kind: str, row_number: int, cell: Any) -> None:
    """Raise if a JSON value cannot be a cell of a column of this kind."""
    if isinstance(cell, list | dict):
        problem = "must be a single value"
    elif isinstance(cell, bool) and kind not in (FLAG, CATEGORY):
        problem = f"must be a {kind}, and not true or false"
    elif isinstance(cell, int | float) and abs(cell) > MAX_NUMBER:
        problem = f"is past the limit of {MAX_NUMBER:g}"
    elif isinstance(cell, str) and len(cell) > _max_length(kind):
        problem = f"is past the limit of {_max_length(kind):,} characters"
    else:
        return
    raise RarefoldError(f"{name!r} in row {row_number} {problem}.")
