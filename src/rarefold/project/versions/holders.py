"""Taking facts back by hand: noting it in the history, and finding what still holds them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, listing, muted
from rarefold.features.encoder_files import CACHE
from rarefold.parameters.params import Params
from rarefold.project.data import ledger
from rarefold.project.data.examined import examine
from rarefold.project.data.overlap import journal_keys
from rarefold.project.data.rows import BATCH, batch_parser, with_batches, with_events
from rarefold.project.layout import Project
from rarefold.project.versions.publishing import recovered_history
from rarefold.project.versions.reading import read_record
from rarefold.project.versions.record import Record, now
from rarefold.reading.inputs import read_cells
from rarefold.schema.parsing.doubts import doubting
from rarefold.schema.parsing.options import Reading, as_key
from rarefold.schema.parsing.parse import Parser
from rarefold.schema.schema import Schema
from rarefold.schema.source import settings_of
from rarefold.schema.timeline import ticks
from rarefold.serving.journal.cells import (
    as_log,
    from_cells,
    id_column,
    normal_ids,
    stored_columns,
    with_labels,
)
from rarefold.serving.journal.database import WITHDRAWN
from rarefold.serving.journal.labels import usable_labels
from rarefold.serving.journal.store import Journal


def note_by_hand(project: Project, name: str, status: str) -> str | None:
    """Note that the file of this name was "withdrawn" or is now "recorded", if that is a change.

    Return its state until now, or None if `update` was never given it. The caller holds the lock.
    """
    history = recovered_history(project)
    states = ledger.states(history.record.updates, history.record.learned(project))
    of_name = [(state, entry) for state, entry in states if entry["file"] == name]
    if not of_name:
        return None
    state, entry = max(of_name, key=lambda pair: history.record.updates.index(pair[1]))
    if state == "held" or (entry["batches"] and status == "withdrawn"):
        reason = "By `rarefold journal`."
        history.note([entry | {"time": now(), "status": status, "reason": reason, "broken": []}])
    return state


def misled_versions(
    project: Project, params: Params, record: Record, journal: Journal, lineage: list[int]
) -> list[int]:
    """Return the latest versions of the `lineage` that have all learned facts since withdrawn.

    Each is judged by its own rows, since a correction may be waiting, declined or rolled back.
    """
    withdrawn = journal.files().loc[lambda files: files["state"] == WITHDRAWN].index
    if withdrawn.empty:
        return []
    facts, events = journal.versions(), journal.events()
    is_gone = facts["file"].isin(withdrawn) & ~facts["is_current"]
    facts = facts[facts["batch"].notna() & (is_gone | facts["lost_label"] & facts["is_current"])]
    if facts.empty and events["stands"].all():
        return []
    table = examine(project.root / params.data.path, params, project.root, stop=False)
    task, schema = table.task, table.task.schema
    cells = journal.cells_of(facts.index.tolist())[facts.index]
    keys = journal_keys(from_cells(cells, schema, stored_columns(schema)), schema)
    labels, name = usable_labels(facts), task.label_columns[-1]
    right = pd.DataFrame(index=facts.index)
    right = right.assign(**{name: 0}) if task.needs_log else with_labels(right, labels, task)

    def is_misled(number: int) -> bool:
        version = record.version(number)
        batches = [ledger.Batch(**fields) for fields in version["batches"]] if version else []
        log = with_events(None, project, batches)
        if log is not None and len(log.merge(as_log(events[~events["stands"]], schema))):
            return True
        rows = with_batches(table.rows, project, task, batches)
        # The table's own rows and labels came from no file that can be withdrawn.
        rows = rows[(rows[BATCH] > 0) | (rows[name] != table.rows[name].reindex(rows.index))]
        rows = rows.set_axis(journal_keys(rows, schema))
        learned = rows[task.is_labelled(rows)]
        pairs = pd.MultiIndex.from_arrays([keys, right[name].where(labels.notna())])
        is_wrong = np.isin(keys, learned.index) & ~pairs.isin(list(learned[name].items()))
        is_wrong = np.where(facts["is_current"], is_wrong, np.isin(keys, rows.index))
        # An equal row may be another case, so the journal's word counts if it says so.
        is_mended = facts["batch"].isin([batch.id for batch in batches]) & (
            facts["batch_label"].isna() | facts["is_current"] & (facts["batch_label"] == labels)
        )
        return bool((is_wrong & ~is_mended).any())

    return list(takewhile(is_misled, lineage[::-1]))


def holders(project: Project, schema: Schema, name: str, at: float | None) -> Iterator[str]:
    """Yield a sentence for each of the project's files with this id or entity, and a remedy."""
    data = project.params().data
    record = read_record(project)
    for path in filter(None, (data.path, data.test, data.events)):
        reading = settings_of(data)[0] if path == data.path else schema.parser().reading
        if _has(project.root / path, reading, schema, name, at):
            yield f"{path} has it. Delete its rows there, and run `rarefold run`."
    batches = {
        fields["id"]: (entry["file"], ledger.Batch(**fields))
        for entry in record.updates
        for fields in entry["batches"]
    }
    for given, batch in batches.values():
        if _has(
            project.batches / batch.file,
            batch_parser(schema, batch.reading).reading,
            schema,
            name,
            at,
        ):
            learners = [
                version
                for version in record.versions
                if batch.id in [one["id"] for one in version["batches"]]
            ]
            step = f"Run `rarefold journal withdraw {given}`"
            if learners:
                numbers = listing(version["version"] for version in learners)
                step = f"Give up the versions that learned it ({numbers})"
            if record.live in learners:
                step += f" with `rarefold rollback {learners[0]['parent']}`"
            yield (
                f"data/batches/{batch.file} has it. {step}. Then delete that file and its .dvc "
                "file, and give the other rows again."
            )
    for copy in sorted(project.root.glob("data/rejected/*")):
        if _has(copy, schema.parser().reading, schema, name, at):
            yield f"data/rejected/{copy.name} has it. Delete that file."
    if (project.root / CACHE).exists():
        yield (
            f"{CACHE} has an embedding of every text that training or an update has read, from "
            "which a text can be guessed. Delete that file last. The next run embeds the other "
            "texts again."
        )


def _has(path: Path, reading: Reading, schema: Schema, name: str, at: float | None) -> bool:
    """Return whether a file's column of ids or of entities has this one, at any time `at`."""
    with suppress(RarefoldError), muted():
        cells = read_cells(path, reading, schema.axis)
        time = schema.reading.find(schema.time or "", cells.names)
        if at is not None and time and not schema.clock:
            with doubting():
                times = Parser(reading).parse(cells, {time: schema.time_kind})[time]
                times = schema.conform_context(times.to_frame(schema.time))[str(schema.time)]
            cells = replace(cells, table=cells.table.filter(ticks(times) == at))
        spellings = (
            schema.reading.find(key or "", cells.names)
            for key in (id_column(schema), schema.entity)
        )
        keys = (
            normal_ids(cells.text(column).unique().to_pylist())
            for column in filter(None, spellings)
        )
        return any(
            key and key.casefold() == as_key(name).casefold() for column in keys for key in column
        )
    return False
