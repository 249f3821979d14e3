"""The ledger of batches: the files of new labelled rows given to `rarefold update`.

It says which batches the live model has learned, and what was decided about each of the others.
"""

import json
from dataclasses import asdict, dataclass
from typing import Any

from rarefold._core.errors import RarefoldError, require_format
from rarefold._core.files import read_json, write_json
from rarefold.project.layout import Project

FORMAT = 2
# What a batch's file holds. Format 1 had only rows. The others are Parquet files that the journal
# gave: all of its events so far, and the batch and number of each row that is taken back.
ROWS, EVENTS, WITHDRAWN = "rows", "events", "withdrawn"
# Rows that equal known ones in all that the model reads, and are other cases by another column.
DISTINCT = "distinct"
# One decision in the log of updates, as `Outcome.entry` makes it.
Entry = dict[str, Any]


class DamagedLedger(RarefoldError):
    """`learned.json` is missing or unreadable."""


@dataclass
class Batch:
    """A file of labelled rows under `data/batches/`, and how it is read and learned.

    Attributes
    ----------
    id : str
        A hash of its rows, whatever their order and the file's format.
    file : str
        Its name under `data/batches/`.
    checksum : str
        A hash of the file's bytes.
    reading : dict
        The reading options that were used when it arrived.
    update : int
        The number of the update that learned it. Batches learned together have the same number.
    mode : {"retrain", "incremental"}
        How that update learned it.
    weight : float
        The weight of one of its rows, against 1 for an older row.
    """

    id: str
    file: str
    checksum: str
    reading: dict[str, Any]
    update: int = 0
    mode: str = "retrain"
    weight: float = 1.0

    @property
    def kind(self) -> str:
        """What its file holds, which the file's name says."""
        kinds = EVENTS, WITHDRAWN, DISTINCT
        return next((kind for kind in kinds if self.file.endswith(f".{kind}.parquet")), ROWS)


def learned(project: Project) -> list[Batch]:
    """Return the batches that the pipeline trains on, from `data/batches/learned.json`.

    That file is a copy of the live version's list.
    """
    path = project.batches / "learned.json"
    try:
        stored = json.loads(path.read_bytes())
        is_newer = stored["format"] > FORMAT
        batches = [] if is_newer else [Batch(**fields) for fields in stored["batches"]]
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        raise DamagedLedger(
            f"{path} is missing or damaged. `rarefold run` writes it again from the live version. "
            "If there is none, restore it with `git checkout HEAD -- data/batches/learned.json`."
        ) from None
    require_format(path, stored["format"], FORMAT)
    return batches


def set_learned(project: Project, batches: list[Batch]) -> None:
    """Write the list of batches that the pipeline trains on.

    The DVC stages depend on this file, and through its checksums on the batches themselves.
    """
    needed = FORMAT if any(batch.kind != ROWS for batch in batches) else 1
    content = {"format": needed, "batches": [asdict(batch) for batch in batches]}
    write_json(project.batches / "learned.json", content)


def read_log(project: Project) -> list[Entry]:
    """Return every decision that an update made about a batch, oldest first."""
    stored = read_json(project.history) if project.history.exists() else {}
    return stored["updates"] if "updates" in stored else log_of_format_1(project)


def log_of_format_1(project: Project) -> list[Entry]:
    """Return the decisions in a format 1 project's `log.json`, with one batch for each.

    Format 1 also listed the waiting batches in an entry. Only the last is the entry's own.
    """
    path = project.batches / "log.json"
    entries = read_json(path, 1)["updates"] if path.exists() else []
    return [entry | {"batches": entry["batches"][-1:]} for entry in entries]


def states(log: list[Entry], known: list[Batch]) -> list[tuple[str, Entry]]:
    """Return each file's state, such as learned, waiting or declined, and its latest entry.

    A file may give several batches, which are learned together and known by the last.
    `known` lists the batches that the live model has learned. A rollback changes only that list.
    A batch that had been waiting then waits again, and the one that caused the update is declined.
    """
    latest = {}
    for position, entry in enumerate(log):
        # A rejected file has no batch, so each rejection stands alone.
        key = entry["batches"][-1]["id"] if entry["batches"] else position
        latest[key] = entry
    learned_ids = {batch.id for batch in known}
    batch_states = []
    for key, entry in latest.items():
        if key in learned_ids:
            state = "learned"
        elif entry["status"] == "published":
            state = "declined"
        else:
            state = str(entry["status"])
        batch_states.append((state, entry))
    return batch_states


def waiting_among(log: list[Entry], known: list[Batch]) -> list[list[Batch]]:
    """Return the batches of each file that waits for an update, given those already learned."""
    waiting = (entry for state, entry in states(log, known) if state == "waiting")
    return [[Batch(**fields) for fields in entry["batches"]] for entry in waiting]


def waiting(project: Project) -> list[Batch]:
    """Return the batches that the model did not need on arrival, which the next update learns."""
    files = waiting_among(read_log(project), learned(project))
    return [batch for batches in files for batch in batches]
