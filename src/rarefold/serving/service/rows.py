"""The rows of a request: their JSON schema, and their conversion to the table a model takes."""

from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold.model.rare_classifier import RareClassifier
from rarefold.schema.column import CATEGORY, CHANNEL, DATE, DURATION, FLAG, FREE_TEXT, NUMBER

# Enough categories to show a column's form in /openapi.json, without listing a long vocabulary.
MAX_EXAMPLE_CATEGORIES = 20
_JSON_TYPES = {
    NUMBER: ["number"],
    CHANNEL: ["number"],
    FLAG: ["boolean", "number", "string"],
    CATEGORY: ["string", "number"],
    DATE: ["string"],
    DURATION: ["string"],
    FREE_TEXT: ["string"],
}


def _required_fields(model: RareClassifier) -> list[str]:
    """Return the columns that each row must have. Detection-limit flags are derived from them."""
    needed = model.schema_.needed(context=model.reads_neighbours)
    return [name for name in needed if name not in model.schema_.limit_flags]


def row_schema(model: RareClassifier) -> dict[str, Any]:
    """Return the JSON schema of one row of a request, with each column's type and range."""
    schema = model.schema_
    fields = {}
    for name in _required_fields(model):
        column = schema.columns.get(name)
        kind = column.kind if column else CATEGORY
        description = f"{kind}; null is a missing value"
        if column and column.low is not None and kind in (NUMBER, CHANNEL):
            description += f". In training from {column.low:g} to {column.high:g}"
        fields[name] = {"type": [*_JSON_TYPES[kind], "null"], "description": description}
        if name in dict(schema.limit_flags.values()):
            fields[name] |= {
                "type": ["number", "string", "null"],
                "description": f"{description}; or text such as <0.5",
            }
        if column and kind == CATEGORY and column.levels:
            fields[name]["examples"] = list(column.levels)[:MAX_EXAMPLE_CATEGORIES]
    return {"type": "object", "properties": fields, "required": list(fields)}


def as_table(model: RareClassifier, rows: list[dict[str, Any]]) -> pd.DataFrame:
    """Convert a request's rows to a table of the columns that the model needs, indexed from 0.

    Other fields are ignored. A missing field or a bad value raises an error that names its row.
    """
    schema = model.schema_
    names = _required_fields(model)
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
    return schema.select(pd.DataFrame(columns), model.reads_neighbours)


def _check_value(name: str, kind: str, row_number: int, cell: Any) -> None:
    """Raise if a JSON value cannot be a cell of a column of this kind."""
    if isinstance(cell, list | dict):
        problem = "must be a single value"
    elif isinstance(cell, bool) and kind not in (FLAG, CATEGORY):
        problem = f"must be a {kind}, and not true or false"
    elif isinstance(cell, int | float) and abs(cell) > 1e100:  # so that its square is still finite
        problem = "is past the limit of 1e+100"
    else:
        return
    raise RarefoldError(f"{name!r} in row {row_number} {problem}.")
