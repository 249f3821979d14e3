"""A project's labelled rows: its table, and the batches that it has learned."""

from pathlib import Path

import pandas as pd

from rarefold.errors import RarefoldError
from rarefold.files import file_digest
from rarefold.parameters.params import Data, Params
from rarefold.project.layout import Project
from rarefold.project.ledger import Batch
from rarefold.reading.any_file import read_cells
from rarefold.reading.parse import Parser
from rarefold.repeats import row_hashes
from rarefold.schema.infer import EMPTY, infer_schema
from rarefold.schema.schema import Schema
from rarefold.schema.source import Source, read_source, settings_of

# 0 for the project's own table, then a batch's place in the ledger from 1.
BATCH = "rarefold:batch"
# Where more rows than this repeat, a row seen before is no sign of an overlapping file.
USUAL_REPEATS = 0.1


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


def read_batch(path: Path, schema: Schema, parser: Parser) -> tuple[pd.DataFrame, int]:
    """The labelled rows of a file, typed by the schema, and the count of those without a label."""
    table = schema.typed(
        read_cells(path, parser.reading, schema.axis), parser, labelled=True, context=True
    )
    labelled = table[table[schema.target].notna()]
    if labelled.empty:
        raise RarefoldError(f"No row of {path} has a label in {schema.target!r}.")
    if schema.time and (undated := labelled[schema.time].isna()).any():
        raise RarefoldError(f"Row {labelled.index[undated][0]} of {path} has no {schema.time!r}.")
    return labelled, len(table) - len(labelled)


def unseen(batch: pd.DataFrame, known: pd.DataFrame) -> pd.DataFrame:
    """The batch without rows that are already known, as when exports overlap."""
    old, new = (pd.Series(row_hashes(rows[batch.columns])) for rows in (known, batch))
    repeated = new.isin(old).to_numpy()
    if old.duplicated().mean() > USUAL_REPEATS and not (repeated.all() and len(new) == len(old)):
        return batch
    return batch[~repeated]


def with_batches(
    rows: pd.DataFrame, project: Project, schema: Schema, batches: list[Batch]
) -> pd.DataFrame:
    """The conformed rows and then each batch's, numbered on from the last."""
    rows = rows.assign(**{BATCH: 0})
    for number, batch in enumerate(batches, start=1):
        path = project.batches / batch.file
        if not path.is_file() or file_digest(path) != batch.checksum:
            raise RarefoldError(
                f"The batch {path} is missing or has changed, and batches are immutable. "
                "Restore it with `dvc checkout` or `dvc pull`."
            )
        new = unseen(
            schema.conform(read_batch(path, schema, schema.parser(**batch.reading))[0]), rows
        )
        new = new.set_axis(new.index + rows.index.max()).assign(**{BATCH: number})
        rows = pd.concat([rows, new])
    return rows
