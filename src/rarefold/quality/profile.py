"""A table's profile: how each column is used, and how hard its rare rows are to classify."""

from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array, column_quantiles, evenly, float_columns, side_by_side
from rarefold.features.encode import FEW_LEVELS, Encoder
from rarefold.sampling.base import DANGER, NOISE, SAFE, difficulty, intrinsic_dimension
from rarefold.schema.column import CATEGORY, CHANNEL, DATE, DURATION, FREE_TEXT
from rarefold.schema.infer import infer_columns, storage_type_of_dtype
from rarefold.schema.sampled import representative_rows, stands_for
from rarefold.schema.schema import Schema
from rarefold.schema.source import Source
from rarefold.tasks.base import Task

FORMAT = 2
# To save time, neighbours are sought among this many rows, or as many as fit in so many cells.
SUBSAMPLE_ROWS = 20_000
SUBSAMPLE_CELLS = 5_000_000
# At most this many rows of each rare class have their neighbours checked.
CHECKED_ROWS = 2_000
_USES = {
    DATE: "date: its parts, and its distance from other dates",
    DURATION: "duration, in days",
    FREE_TEXT: "free text: a score from its characters, and its length",
}


def profile(
    source: Source,
    task: Task | None,
    log: pd.DataFrame | None = None,
    rows: pd.DataFrame | None = None,
) -> dict[str, Any]:
    """Return a description of a table for JSON: its columns and its classes.

    If `task` is None, the columns' kinds are inferred and nothing is said about classes. `log`
    has the events of `data.events`, and `rows` the conformed rows, or their sample.
    """
    table = source.table
    schema = task.schema if task else infer_columns(source)
    if rows is None:
        rows = task.conform(table) if task else schema.conform(table)
    floats = float_columns(rows)
    description: dict[str, Any] = {
        "format": FORMAT,
        "rows": len(table) + source.unlabelled,
        "unlabelled_rows": source.unlabelled,
        "columns": [
            {
                "name": name,
                "type": storage_type_of_dtype(dtype),
                "use": _describe_use(name, rows, floats, schema),
                "missing": n_missing,
                "sentinels": source.sentinel_counts.get(name, 0),
            }
            for name, dtype, n_missing in zip(
                table.columns.tolist(), table.dtypes, table.isna().sum().tolist(), strict=True
            )
        ],
    }
    if task:
        known = task.with_outcomes(rows, log)
        description |= task.describe_outcomes(rows, known)
        rows = known
    if task and task.has_rare_rows:
        counts = np.bincount(rows[schema.target], stands_for(rows), len(schema.classes))
        counts = counts.round().astype(int)
        rows = representative_rows(rows, schema.target)
        codes = rows[schema.target].to_numpy()
        description["target"] = schema.target
        description["classes"] = dict(zip(schema.classes, counts.tolist(), strict=True))
        description["rare_classes"] = _describe_rare_classes(
            rows, codes, schema.with_rare_classes(counts)
        )
    return description


def _describe_use(name: str, rows: pd.DataFrame, floats: dict[str, Array], schema: Schema) -> str:
    """Return a phrase for how the model uses a column, or for why it does not."""
    roles = {
        schema.time: "the time",
        schema.clock: "the time of day",
        schema.group: "the group",
        schema.entity: "the entity",
        schema.site: "the site",
        schema.follow_up: "the follow-up time",
        schema.id: "the id",
        schema.target: "the label",
    }
    if name not in schema.columns:
        return roles.get(name) or f"left out: {schema.left_out[name].partition(';')[0]}"
    kind = schema.columns[name].kind
    values = floats[name] if name in floats else rows[name]
    if kind == CHANNEL or name == schema.live_time:
        return f"channel of a spectrum ({schema.spectrum})" if kind == CHANNEL else "the live time"
    if not (_varies(values[:100]) or _varies(values)):
        return "only whether it is missing" if pd.isna(values).any() else "left out: it is constant"
    if kind == DATE and schema.is_register:
        return "date: its age in each period"
    if kind != CATEGORY:
        return (f"{roles[name]}; " if name in roles else "") + _USES.get(kind, kind)
    n_levels = rows[name].nunique()
    encoding = (
        "a column for each" if n_levels <= FEW_LEVELS else "how common each is, and its rare rate"
    )
    if schema.timeline and name in schema.timeline.shared_keys:
        encoding = (
            f"{encoding}, and its history" if n_levels <= FEW_LEVELS else "the history of each"
        )
    return f"category of {n_levels:,} levels: {encoding}"


def _varies(values: Any) -> bool:
    return int(pd.notna(pd.unique(values)).sum()) > 1


def _describe_rare_classes(rows: pd.DataFrame, codes: Array, schema: Schema) -> dict[str, Any]:
    """Return each rare class's intrinsic dimension, and its counts of safe, danger and noise rows.

    Those three kinds say how many of a row's nearest neighbours are of its own class.
    """
    names = [
        name for name, column in schema.columns.items() if column.kind not in (DATE, FREE_TEXT)
    ]
    # An evenly spaced subsample keeps the classes' proportions, on which the neighbours depend.
    chosen = evenly(len(rows), max(SUBSAMPLE_ROWS, SUBSAMPLE_CELLS // max(1, len(names))))
    rows = rows[names].iloc[chosen]
    codes = codes[chosen]
    # Missing and infinite numbers are replaced by their column's median.
    numbers = rows.select_dtypes("float64")
    values = np.where(np.isfinite(numbers), numbers, np.nan)
    values = np.where(np.isnan(values), np.nan_to_num(column_quantiles(values, [0.5])), values)
    rows = side_by_side(
        [pd.DataFrame(values, rows.index, numbers.columns), rows.select_dtypes(exclude="float64")]
    )
    if not any(_varies(column) for _, column in rows.items()):
        return {}
    matrix = Encoder().fit_transform(rows)
    by_class = {}
    for code in schema.rare if matrix.shape[1] else ():
        positions = np.flatnonzero(codes == code)
        positions = positions[evenly(len(positions), CHECKED_ROWS)]
        if not len(positions):
            continue
        kinds = difficulty(matrix, codes, positions)
        by_class[schema.classes[code]] = {
            **{kind: int((kinds == kind).sum()) for kind in (SAFE, DANGER, NOISE)},
            "intrinsic_dimension": intrinsic_dimension(matrix[positions]),
            "rows": dict(zip(map(str, rows.index[positions]), kinds.tolist(), strict=True)),
        }
    return by_class
