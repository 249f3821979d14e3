"""How a file was read, how each column is used, and how the rare rows lie."""

from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array, column_quantiles, evenly, float_columns, side_by_side
from rarefold.features.encode import FEW_LEVELS, Encoder
from rarefold.quality import advice
from rarefold.sampling.neighbourhood import DANGER, NOISE, SAFE, difficulty, intrinsic_dimension
from rarefold.schema.column import CATEGORY, CHANNEL, DATE, DURATION, FREE_TEXT
from rarefold.schema.infer import cells_of_type, infer_columns
from rarefold.schema.schema import Schema
from rarefold.schema.source import Source

FORMAT = 1
SURVEY_ROWS = 20_000
JUDGED_ROWS = 2_000
_USES = {
    DATE: "date: its parts, and its distance from other dates",
    DURATION: "duration, in days",
    FREE_TEXT: "free text: a score from its characters, and its length",
}


def profile(source: Source, schema: Schema | None) -> dict[str, Any]:
    """A JSON-ready description. Without a schema, nothing about classes."""
    table, schema = source.table, schema or infer_columns(source)
    rows = schema.conform(
        table if schema.classes else table.drop(columns=schema.target, errors="ignore")
    )
    floats = float_columns(rows)
    described: dict[str, Any] = {
        "format": FORMAT,
        "rows": len(table) + source.unlabelled,
        "unlabelled_rows": source.unlabelled,
        "columns": [
            {
                "name": name,
                "type": cells_of_type(dtype),
                "use": _use(name, rows, floats, schema),
                "missing": gaps,
                "sentinels": source.sentinel_counts.get(name, 0),
            }
            for name, dtype, gaps in zip(
                table.columns.tolist(), table.dtypes, table.isna().sum().tolist(), strict=True
            )
        ],
    }
    findings = [*advice.about_columns(rows, schema), *advice.about_copies(rows, schema)]
    if source.unlabelled:
        text = (
            f"{source.unlabelled:,} row(s) have no label and are set aside. Label them to use them."
        )
        findings.append(("unlabelled", [], text))
    if len(schema.labelled_classes) > 1:
        codes = rows[schema.target].to_numpy()
        counts = np.bincount(codes, minlength=len(schema.classes))
        described["target"] = schema.target
        described["classes"] = dict(zip(schema.classes, counts.tolist(), strict=True))
        described["rare_classes"] = _rare_rows(rows, codes, schema.with_rare_classes(counts))
        findings += advice.about_classes(rows, schema)
    described["warnings"] = [
        {"kind": kind, "columns": names, "message": text} for kind, names, text in findings
    ]
    return described


def _use(name: str, rows: pd.DataFrame, floats: dict[str, Array], schema: Schema) -> str:
    roles = {
        schema.time: "the time",
        schema.clock: "the time of day",
        schema.group: "the group",
        schema.id: "the id",
        schema.target: "the label",
    }
    if name not in schema.columns:
        return roles.get(name) or f"left out: {schema.left_out[name].partition(';')[0]}"
    kind, values = schema.columns[name].kind, floats[name] if name in floats else rows[name]
    if kind == CHANNEL or name == schema.live_time:
        return f"channel of a spectrum ({schema.spectrum})" if kind == CHANNEL else "the live time"
    if not (_varies(values[:100]) or _varies(values)):
        return "only its gaps" if pd.isna(values).any() else "left out: it is constant"
    if kind != CATEGORY:
        return (f"{roles[name]}; " if name in roles else "") + _USES.get(kind, kind)
    levels = rows[name].nunique()
    how = "a column for each" if levels <= FEW_LEVELS else "how common each is, and its rare rate"
    return f"category of {levels:,} levels: {how}"


def _varies(values: Any) -> bool:
    return int(pd.notna(pd.unique(values)).sum()) > 1


def _rare_rows(rows: pd.DataFrame, codes: Array, schema: Schema) -> dict[str, Any]:
    """For each rare class, how its rows lie among their neighbours, and its dimension."""
    names = [
        name for name, column in schema.columns.items() if column.kind not in (DATE, FREE_TEXT)
    ]
    # An even survey keeps the classes' proportions, on which the neighbours depend.
    chosen = evenly(len(rows), max(SURVEY_ROWS, 5_000_000 // max(1, len(names))))
    rows, codes = rows[names].iloc[chosen], codes[chosen]
    numbers = rows.select_dtypes("float64")
    values = np.where(np.isfinite(numbers), numbers, np.nan)
    values = np.where(np.isnan(values), np.nan_to_num(column_quantiles(values, [0.5])), values)
    rows = side_by_side(
        [pd.DataFrame(values, rows.index, numbers.columns), rows.select_dtypes(exclude="float64")]
    )
    if not any(_varies(column) for _, column in rows.items()):
        return {}
    matrix, by_class = Encoder().fit_transform(rows), {}
    for code in schema.rare if matrix.shape[1] else ():
        members = np.flatnonzero(codes == code)
        if not len(members := members[evenly(len(members), JUDGED_ROWS)]):
            continue
        kinds = difficulty(matrix, codes, members)
        by_class[schema.classes[code]] = {
            **{kind: int((kinds == kind).sum()) for kind in (SAFE, DANGER, NOISE)},
            "intrinsic_dimension": intrinsic_dimension(matrix[members]),
            "rows": dict(zip(map(str, rows.index[members]), kinds.tolist(), strict=True)),
        }
    return by_class
