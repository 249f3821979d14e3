"""Taking facts back by hand: noting it in the history, and finding the files that hold a row."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rarefold._core.errors import RarefoldError, listing, muted
from rarefold.features.encoder_files import CACHE
from rarefold.project.data import ledger
from rarefold.project.data.rows import batch_parser
from rarefold.project.layout import Project
from rarefold.project.versions.publishing import recovered_history
from rarefold.project.versions.reading import read_record
from rarefold.project.versions.record import now
from rarefold.reading.inputs import read_cells
from rarefold.schema.parsing.doubts import doubting
from rarefold.schema.parsing.options import Reading, as_key
from rarefold.schema.parsing.parse import Parser
from rarefold.schema.schema import Schema
from rarefold.schema.source import settings_of
from rarefold.schema.timeline import ticks
from rarefold.serving.journal.cells import id_column, normal_ids


def note_by_hand(project: Project, name: str, status: str) -> str | None:
    """Note that the file of this name was "withdrawn" or is now "recorded", if it waits or is held.

    Return its state until now, or None if `update` was never given it. The caller holds the lock.
    """
    history = recovered_history(project)
    states = ledger.states(history.record.updates, history.record.learned(project))
    of_name = [(state, entry) for state, entry in states if entry["file"] == name]
    if not of_name:
        return None
    state, entry = max(of_name, key=lambda pair: history.record.updates.index(pair[1]))
    if state == "held" or (state == "waiting" and status == "withdrawn"):
        reason = f"By `rarefold journal`, when it was {state}."
        history.note([entry | {"time": now(), "status": status, "reason": reason}])
    return state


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
