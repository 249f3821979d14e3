"""A project's labelled rows: its table, and the batches that it has learned."""

from pathlib import Path
from typing import Any

import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.files import file_digest
from rarefold.parameters.params import Data, Params
from rarefold.project.data.ledger import Batch
from rarefold.project.data.overlap import BATCH, label_columns, sort_batch
from rarefold.project.layout import Project
from rarefold.reading.any_file import read_cells
from rarefold.reading.training_table import read_source
from rarefold.schema.infer import EMPTY, infer_schema
from rarefold.schema.parsing.layout_keys import NONE
from rarefold.schema.parsing.parse import Parser
from rarefold.schema.schema import Schema
from rarefold.schema.source import Source, settings_of

__all__ = ["BATCH"]
# A row's number in its own file, and the label that it had before any correction.
ROW, FIRST_LABEL = "rarefold:row", "rarefold:first_label"
# In the place of a batch's number, for the rows of `data.test`.
SUPPLIED = -1


def read_data(path: Path, data: Data, labelled: bool = True) -> Source:
    reading, roles = settings_of(data)
    roles.target = roles.target if labelled else None
    return read_source(path, reading, roles)


def checked_columns(schema: Schema) -> list[str]:
    """The features and the empty columns, since one that has emptied is a fault to report."""
    return [*schema.columns, *(name for name, why in schema.left_out.items() if why == EMPTY)]


def read_rows(project: Project, params: Params) -> tuple[pd.DataFrame, Schema]:
    """The project's own table, conformed, and its schema."""
    source = read_data(project.root / params.data.path, params.data)
    schema = infer_schema(source)
    return schema.conform(source.table), schema


def read_batch(
    path: Path, schema: Schema, parser: Parser, context: bool = True
) -> tuple[pd.DataFrame, int]:
    """The labelled rows of a file, typed by the schema, and the count of those without a label."""
    cells = read_cells(path, parser.reading, schema.axis)
    table = schema.typed(cells, parser, labelled=True, context=context)
    labelled = schema.target_type.labelled_rows(table)
    if labelled.empty:
        raise RarefoldError(f"No row of {path} has a label in {schema.target!r}.")
    if context and schema.time and (undated := labelled[schema.time].isna()).any():
        raise RarefoldError(f"Row {labelled.index[undated][0]} of {path} has no {schema.time!r}.")
    return labelled, len(table) - len(labelled)


def supplied_rows(project: Project, params: Params, schema: Schema) -> pd.DataFrame | None:
    """The conformed rows of `data.test`."""
    if not params.data.test:
        return None
    rows = schema.conform(read_batch(project.root / params.data.test, schema, schema.parser())[0])
    return numbered(rows, schema, SUPPLIED).set_axis(-rows.index)


def numbered(rows: pd.DataFrame, schema: Schema, batch: int) -> pd.DataFrame:
    marks = {BATCH: batch, ROW: rows.index.to_numpy(), FIRST_LABEL: rows[schema.target].to_numpy()}
    return pd.concat([rows, pd.DataFrame(marks, rows.index)], axis=1)


def with_batches(
    rows: pd.DataFrame, project: Project, schema: Schema, batches: list[Batch]
) -> pd.DataFrame:
    """The conformed rows and then each batch's, numbered on from the last."""
    rows = numbered(rows, schema, 0)
    for number, batch in enumerate(batches, start=1):
        rows = with_batch(rows, stored_batch(project, schema, batch), schema, number)
    return rows


def stored_batch(project: Project, schema: Schema, batch: Batch) -> pd.DataFrame:
    path = project.batches / batch.file
    if not path.is_file() or file_digest(path) != batch.checksum:
        raise RarefoldError(
            f"The batch {path} is missing or has changed, and batches are immutable. "
            "Restore it with `dvc checkout` or `dvc pull`."
        )
    return schema.conform(read_batch(path, schema, batch_parser(schema, batch.reading))[0])


def batch_parser(schema: Schema, settled: dict[str, Any]) -> Parser:
    """Format 1 recorded a notation that the file need not show, and looked for no total or note."""
    if "skip" in settled:
        return schema.parser(**settled)
    usual = {
        f"usual_{key}" if key in ("decimal", "dayfirst") else key: settled[key] for key in settled
    }
    return schema.parser(**usual, skip=NONE)


def with_batch(
    known: pd.DataFrame, batch: pd.DataFrame, schema: Schema, number: int
) -> pd.DataFrame:
    """The known rows with the batch's corrections, and then its new rows."""
    new, corrected = sort_batch(batch, known, schema)
    rows = pd.concat([known, numbered(new, schema, number).set_axis(new.index + known.index.max())])
    for name in label_columns(schema):
        rows.loc[corrected.index, name] = corrected[name]
    return rows
