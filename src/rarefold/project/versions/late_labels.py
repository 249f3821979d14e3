"""Turning a file of late labels into an ordinary batch, with the rows from the journal."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold.project.data.overlap import case_keys
from rarefold.project.versions.intake import reject
from rarefold.project.versions.learning import Learner
from rarefold.schema.parsing import parse
from rarefold.serving.journal.access import JournalAccess
from rarefold.serving.journal.cells import as_file_table, from_cells, stored_columns
from rarefold.serving.journal.labels import Joined, LabelFile, join


def joined_labels(
    learner: Learner, access: JournalAccess, path: Path, reading: dict[str, Any]
) -> tuple[Joined | None, bool]:
    """Return what a file's labels mean for the journal, and whether its rows must come from there.

    They must for a list of labels, and for a list of confirmed cases even if it has whole rows.
    """
    file = None if path.is_dir() else LabelFile.open(path, learner.live.model.schema, reading)
    if file is None or not (file.is_list or access.exists):
        return None, False
    scored = access.journal.table()
    try:
        joined = join(file, scored, learner.params.data.label_delay)
    except RarefoldError as error:
        if file.is_list:
            raise reject(learner.project, path, [str(error)], []) from None
        return None, False  # whole rows need not have been scored
    return joined, file.is_list or joined.only_confirmed


def batch_table(learner: Learner, access: JournalAccess, joined: Joined) -> pd.DataFrame:
    """Return the rows that the labels settle, as a table that is read like any other batch.

    For entities it also has the scored rows that still wait for a label. They belong to the
    history, and show the model how old its labels are.
    """
    schema = learner.schema
    after = joined.after
    chosen = joined.changed
    if chosen.empty:  # the file is given again, as after a rollback
        span = after.loc[joined.named.min() : joined.named.max()].index
        chosen = span if joined.only_confirmed else joined.named
    is_settled = after.index.isin(chosen) & after["settled"]
    is_waiting = ~after["settled"] & (learner.live.model.history is not None)
    cells = access.journal.cells_of(after.index[is_settled | is_waiting].tolist())
    rows = from_cells(cells, schema, stored_columns(schema)).set_axis(cells.index)
    labels = after["label"].where(after["settled"])[rows.index]
    is_known = np.isin(case_keys(rows, schema), case_keys(learner.known, schema))
    rows = rows[labels.notna() | ~is_known]
    is_number = learner.task.label_type == parse.NUMBER
    labels = labels[rows.index].astype(float if is_number else "str")
    return as_file_table(rows, schema).assign(**{schema.target: labels})


def why_not_learnable(learner: Learner, table: pd.DataFrame) -> str:
    """Return why a `batch_table` cannot be learned, or "" if it can."""
    schema = learner.schema
    if table[schema.target].isna().all():
        return "Its labels are in the journal, and no row is old enough to be learned yet."
    for name in (schema.time, schema.group):
        if name and table[name].isna().any() and (name == schema.time or table[name].isna().all()):
            return (
                f"Its labels are in the journal, for `rarefold monitor`. The rows were scored "
                f"without {name!r}, so to learn from them give whole labelled rows."
            )
    return ""
