"""A request's rows: their JSON schema, and their way to a model's table."""

from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold.model.rare_classifier import RareClassifier
from rarefold.schema.column import CATEGORY, CHANNEL, DATE, DURATION, FLAG, FREE_TEXT, NUMBER

MOST_LEVELS_SHOWN = 20
_JSON_TYPES = {
    NUMBER: ["number"],
    CHANNEL: ["number"],
    FLAG: ["boolean", "number", "string"],
    CATEGORY: ["string", "number"],
    DATE: ["string"],
    DURATION: ["string"],
    FREE_TEXT: ["string"],
}


def _fields(model: RareClassifier) -> list[str]:
    needed = model.schema_.needed(context=model.reads_neighbours)
    return [name for name in needed if name not in model.schema_.limit_flags]


def row_schema(model: RareClassifier) -> dict[str, Any]:
    schema, fields = model.schema_, {}
    for name in _fields(model):
        column = schema.columns.get(name)
        kind = column.kind if column else CATEGORY
        about = f"{kind}; null is a gap"
        if column and column.low is not None and kind in (NUMBER, CHANNEL):
            about += f". In training from {column.low:g} to {column.high:g}"
        fields[name] = {"type": [*_JSON_TYPES[kind], "null"], "description": about}
        if name in dict(schema.limit_flags.values()):
            fields[name] |= {
                "type": ["number", "string", "null"],
                "description": f"{about}; or text such as <0.5",
            }
        if column and kind == CATEGORY and column.levels:
            fields[name]["examples"] = list(column.levels)[:MOST_LEVELS_SHOWN]
    return {"type": "object", "properties": fields, "required": list(fields)}


def as_table(model: RareClassifier, rows: list[dict[str, Any]]) -> pd.DataFrame:
    """The columns that the model needs, with the rows numbered from 0. Other fields are ignored."""
    schema = model.schema_
    wanted, spellings, values = _fields(model), {}, []
    for number, row in enumerate(rows):
        if (keys := tuple(row)) not in spellings:
            spellings[keys] = [keys[at] for at in schema.find(wanted, list(keys), f"Row {number}")]
        values.append([row[key] for key in spellings[keys]])
    columns = {}
    for name, cells in zip(wanted, zip(*values, strict=True), strict=True):
        kind = schema.columns[name].kind if name in schema.columns else CATEGORY
        for number, cell in enumerate(cells):
            _check(name, kind, number, cell)
        is_plain = kind in (NUMBER, CHANNEL) and not any(isinstance(cell, str) for cell in cells)
        columns[name] = np.array(cells, float if is_plain else object)
    # A table that was trained on may have had such a flag as a column of its own.
    for flag in schema.limit_flags.keys() & rows[0].keys():
        columns[flag] = np.array([row.get(flag) for row in rows], object)
    return schema.select(pd.DataFrame(columns), model.reads_neighbours)


def _check(name: str, kind: str, number: int, cell: Any) -> None:
    if isinstance(cell, list | dict):
        problem = "must be a single value"
    elif isinstance(cell, bool) and kind not in (FLAG, CATEGORY):
        problem = f"must be a {kind}, and not true or false"
    elif isinstance(cell, int | float) and abs(cell) > 1e100:
        problem = "is past the limit of 1e+100"
    else:
        return
    raise RarefoldError(f"{name!r} in row {number} {problem}.")
