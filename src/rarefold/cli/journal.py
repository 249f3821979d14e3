"""`rarefold journal`: listing, copying and correcting what the journal holds."""

from argparse import Namespace
from contextlib import nullcontext
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd

from rarefold._core.errors import RarefoldError, counted
from rarefold._core.files import no_wider_than
from rarefold.cli.display import print_rows
from rarefold.project.versions.holders import holders, note_by_hand
from rarefold.schema.parsing.options import as_key
from rarefold.serving.journal.database import ACCEPTED, HELD, WITHDRAWN
from rarefold.serving.journal.labels import places
from rarefold.serving.journal.store import Journal
from rarefold.serving.opening import ModelSource

ELSEWHERE = (
    "It also stays in any backup, file of predictions and inbox, and in the report, sample and "
    "history of each model that learned it. Once a model without it is live, delete those versions "
    "under models/versions/ and any export, and run `dvc gc --workspace --cloud`."
)


def journal(given: Namespace) -> None:
    """Run one action of `rarefold journal`."""
    # A journal that is named needs no project, unless the action reads a model.
    is_alone = given.journal and given.action in ("files", "backup")
    source = ModelSource(Path("model")) if is_alone else ModelSource.named(given.model, given.trust)
    access = source.journal(given.journal, dry_run=given.action in ("files", "backup"))
    if access is None or not (access.exists or given.action == "withdraw"):
        raise RarefoldError("There is no journal here. Name one with --journal.")
    with access:
        if given.action == "files":
            _print_files(access.journal)
        elif given.action == "backup":
            _back_up(access.journal, given.file)
        elif given.action == "forget":
            _forget(access.journal, source, given.name, given.time)
        else:
            _set_state(access.journal, source, given.name, given.action == "withdraw")


def _print_files(journal: Journal) -> None:
    rows = [
        [number, datetime.fromtimestamp(known_at, UTC).isoformat(timespec="seconds"), *about]
        for number, known_at, *about in journal.files()
        .replace({"state": {HELD: "doubtful"}})[["known_at", "name", "kind", "state"]]
        .itertuples()
    ]
    print_rows([["number", "given", "file", "facts", "state"], *rows])


def _back_up(journal: Journal, path: Path) -> None:
    original = Path(journal.name)
    if journal.is_sqlite and path.exists() and path.samefile(original):
        raise RarefoldError(f"{path} is the journal itself. Name another file.")
    if Path(f"{path}-wal").exists():
        raise RarefoldError(f"{path} is a journal that is in use. Name another file.")
    with no_wider_than([original] * journal.is_sqlite):
        journal.copy_to(path)
    print(f"Wrote {path}, which is itself a journal.")


def _forget(journal: Journal, source: ModelSource, name: str, time: str | None) -> None:
    schema = source.load()[0].schema
    entity = at = None
    if schema.entity:
        table = pd.DataFrame({schema.entity: [name], schema.time: [time]}, dtype=object)
        entity, at = places(table, schema).iloc[0]
    at = at if time else None
    if time and pd.isna(at):
        raise RarefoldError("--time needs a model of entities, and a time as its rows have them.")
    n_rows, n_events = journal.forget(as_key(name), entity, at)
    print(f"Deleted {counted(n_rows, 'row')} and {counted(n_events, 'event')} from the journal.")
    print(
        *(holders(source.project, schema, name, at) if source.project else ()), ELSEWHERE, sep="\n"
    )


def _set_state(journal: Journal, source: ModelSource, name: str, withdraws: bool) -> None:
    """Withdraw or accept the file with this number, or the latest with this name."""
    files = journal.files()
    of_name = files[(files["name"] == Path(name).name) & (files["state"] != WITHDRAWN)]
    is_number = name.isdecimal() and int(name) in files.index and of_name.empty
    number = int(name) if is_number else max(of_name.index, default=None)
    name = files["name"][number] if number else Path(name).name
    is_latest = number is None or number == files.index[files["name"] == name][-1]
    state = None
    with source.project.lock() if source.project else nullcontext():
        if source.project and is_latest:
            state = note_by_hand(source.project, name, WITHDRAWN if withdraws else "recorded")
        for copy in journal.copies_of(int(number)) if number else ():
            journal.set_state(copy, WITHDRAWN if withdraws else ACCEPTED)
    if not number and not (withdraws and state == "waiting"):
        remedy = (
            "`rarefold rollback` undoes it"
            if state == "learned"
            else "`rarefold journal files` lists them"
        )
        raise RarefoldError(f"The journal has no file {name}. {remedy}.")
    print(f"{name} is {'withdrawn' if withdraws else 'accepted'}, and histories follow at once.")
    if withdraws and state == "learned":
        print(
            "But the live model has learned it, and its own history holds it. Undo that with "
            "`rarefold rollback`, or give the right file to `rarefold update`, which retrains."
        )
