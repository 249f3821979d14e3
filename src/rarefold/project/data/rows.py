"""Reading a project's labelled rows: its training table, and the batches that it has learned.

Rows are "conformed" once `Task.conform` has set their column types and class indices.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.files import file_digest, step_seed
from rarefold.parameters.params import Data, Params
from rarefold.project.data import ledger
from rarefold.project.data.ledger import Batch
from rarefold.project.data.overlap import BATCH, case_keys, new_rows_and_corrections
from rarefold.project.layout import Project
from rarefold.reading.inputs import read_cells, read_source, require_room
from rarefold.schema.infer import EMPTY
from rarefold.schema.parsing.layout_keys import NONE
from rarefold.schema.parsing.parse import Parser
from rarefold.schema.sampled import STANDS_FOR, is_sampled, stands_for
from rarefold.schema.schema import Schema
from rarefold.schema.source import Source, settings_of
from rarefold.tasks.base import Task

__all__ = ["BATCH"]
# The column with a row's number in its own file.
ROW = "rarefold:row"
# The column with the label that a row had before any later batch corrected it.
FIRST_LABEL = "rarefold:first_label"
# The batch number of the rows from `data.test`.
SUPPLIED = -1
# A batch may repeat this fraction of its rows from a sampled table. Fewer repeats show no fraction.
MAX_REPEATED, MIN_REPEATS = 0.1, 5


def read_data(path: Path, data: Data, labelled: bool = True, seed: int = 0) -> Source:
    """Read a table as the `data` parameters say. Without `labelled`, ignore `data.target`."""
    reading, roles = settings_of(data)
    roles.target = roles.target if labelled else None
    return read_source(path, reading, roles, step_seed(seed, "pilot"))


def checked_columns(schema: Schema) -> list[str]:
    """Return the columns that the data checks cover: the features, and any empty columns.

    The model leaves an empty column out, but a column that has become empty must be reported.
    """
    empty = [name for name, reason in schema.left_out.items() if reason == EMPTY]
    return [*schema.columns, *empty]


def read_batch(
    path: Path, task: Task, parser: Parser, context: bool = True
) -> tuple[pd.DataFrame, int]:
    """Return a file's labelled rows, typed by the schema, and the number of unlabelled rows.

    With `context`, the file must also have the schema's group and time columns.
    """
    schema = task.schema
    cells = read_cells(path, parser.reading, schema.axis)
    table = schema.typed(cells, parser, context, task.label_types)
    labelled = task.labelled_rows(table)
    if labelled.empty:
        raise RarefoldError(f"No row of {path} has a label in {schema.target!r}.")
    if context and schema.time:
        undated = labelled.index[labelled[schema.time].isna()]
        if len(undated):
            raise RarefoldError(f"Row {undated[0]} of {path} has no {schema.time!r}.")
    return labelled, len(table) - len(labelled)


def read_test_file(project: Project, params: Params, task: Task) -> pd.DataFrame | None:
    """Return the conformed rows of the user's test file, `data.test`, or None without one.

    Their index is negative, so that it never collides with a training row's.
    """
    if not params.data.test:
        return None
    path, parser = project.root / params.data.test, task.schema.parser()
    why = "A test file is read whole, so give a random part of it."
    require_room(path, parser.reading, params.data.max_rows, why)
    typed, _ = read_batch(path, task, parser)
    rows = task.conform(typed)
    return numbered(rows, task.schema, SUPPLIED).set_axis(-rows.index)


def with_events(
    log: pd.DataFrame | None, project: Project, batches: list[Batch]
) -> pd.DataFrame | None:
    """Return a log with the events of the last of these batches that has any. It has them all."""
    latest = [batch for batch in batches if batch.kind == ledger.EVENTS][-1:]
    tables = [pd.read_parquet(batch_path(project, batch)) for batch in latest]
    return pd.concat([log, *tables], ignore_index=True) if tables else log


def numbered(rows: pd.DataFrame, schema: Schema, batch: int) -> pd.DataFrame:
    """Return the rows with columns added for their batch number, row number and original label."""
    origin = {
        BATCH: batch,
        ROW: rows.index.to_numpy(),
        FIRST_LABEL: rows[schema.target].to_numpy(),
    }
    return pd.concat([rows, pd.DataFrame(origin, rows.index)], axis=1)


def with_batches(
    table: pd.DataFrame,
    project: Project,
    task: Task,
    batches: list[Batch],
    known: pd.DataFrame | None = None,
    n_known: int = 0,
) -> pd.DataFrame:
    """Return the table's conformed rows with each batch's corrections and new rows, in order.

    `known` may be the result for the first `n_known` batches.
    """
    rows = numbered(table, task.schema, 0) if known is None else known
    for number, batch in enumerate(batches[n_known:], start=n_known + 1):
        if batch.kind == ledger.ROWS:
            rows = with_batch(rows, stored_batch(project, task, batch), task, number)
        elif batch.kind == ledger.DISTINCT:
            new = numbered(stored_batch(project, task, batch), task.schema, number)
            rows = pd.concat([rows, new.set_axis(new.index + rows.index.max())])
        elif batch.kind == ledger.WITHDRAWN:
            taken_back = pd.MultiIndex.from_frame(pd.read_parquet(batch_path(project, batch)))
            is_withdrawn = pd.MultiIndex.from_frame(origins(rows, batches)).isin(taken_back)
            # A row of the table stays, and gets its own label again.
            restored = rows.index[is_withdrawn & (rows[BATCH] == 0)]
            rows = rows[~is_withdrawn | (rows[BATCH] == 0)].copy()
            for name in task.label_columns:
                rows.loc[restored, name] = table.loc[restored, name]
    return rows


def origins(rows: pd.DataFrame, batches: list[Batch]) -> pd.DataFrame:
    """Return the id of each row's "batch", which for the table is "", and its "row" there."""
    ids = np.array(["", *(batch.id for batch in batches)], object)
    return pd.DataFrame({"batch": ids[rows[BATCH]], "row": rows[ROW]})


def batch_path(project: Project, batch: Batch) -> Path:
    """Return a batch's file under `data/batches/`, after checking its checksum."""
    path = project.batches / batch.file
    if not path.is_file() or file_digest(path) != batch.checksum:
        raise RarefoldError(
            f"The batch {path} is missing or has changed, and batches are immutable. "
            "Restore it with `dvc checkout` or `dvc pull`."
        )
    return path


def stored_batch(project: Project, task: Task, batch: Batch) -> pd.DataFrame:
    """Return the conformed rows of a batch under `data/batches/`."""
    parser = batch_parser(task.schema, batch.reading)
    return task.conform(read_batch(batch_path(project, batch), task, parser)[0])


def batch_parser(schema: Schema, settled: dict[str, Any]) -> Parser:
    """Return a parser that reads a stored batch as on its arrival, from the options recorded then.

    Options without "skip" are of format 1. There the decimal mark and the date order were only
    fallbacks for an ambiguous file, and no total or note rows were skipped.
    """
    if "skip" not in settled:
        settled = {"skip": NONE} | {
            f"usual_{key}" if key in ("decimal", "dayfirst") else key: value
            for key, value in settled.items()
        }
    # A key that has been set since then does not apply to it.
    notation: dict[str, Any] = {key: settled.get(key) for key in ("decimal", "dayfirst")}
    return Parser(replace(schema.parser(**settled).reading, **notation, was_accepted=True))


def with_batch(known: pd.DataFrame, batch: pd.DataFrame, task: Task, number: int) -> pd.DataFrame:
    """Return the known rows with the batch's label corrections, followed by its new rows.

    `number` is the batch's position in the ledger, counted from 1.
    """
    new, corrected = new_rows_and_corrections(batch, known, task)
    appended = numbered(new, task.schema, number).set_axis(new.index + known.index.max())
    rows = pd.concat([known, appended])
    for name in task.label_columns:
        rows.loc[corrected.index, name] = corrected[name]
    if is_sampled(known) and len(new) < len(batch):
        # The unsampled rows that it stood for have come in as new ones.
        rows.loc[known.index[_come_again(known, batch, task.schema)], STANDS_FOR] = 1.0
    return rows


def _come_again(known: pd.DataFrame, batch: pd.DataFrame, schema: Schema) -> Any:
    """Return which known rows the batch has too. One with copies may be in it by chance."""
    keys = pd.Series(case_keys(known, schema))
    return (keys.isin(case_keys(batch, schema)) & ~keys.duplicated(keep=False)).to_numpy()


def repeats_of_sample(known: pd.DataFrame, batch: pd.DataFrame, schema: Schema) -> list[str]:
    """Return a sentence if many of a batch's rows are those of a sampled table."""
    if not is_sampled(known):
        return []
    n_unseen = (stands_for(known)[_come_again(known, batch, schema)] - 1).clip(min=0)
    if np.count_nonzero(n_unseen) < MIN_REPEATS or n_unseen.sum() < MAX_REPEATED * len(batch):
        return []
    return [
        "Many of its rows are in the project's table, which is past data.max_rows. Those that the "
        "sample left out would pass for new ones. Give only the new rows, or put the file in place "
        "of the table and use `rarefold run`."
    ]
