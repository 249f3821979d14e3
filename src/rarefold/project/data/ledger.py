"""The batches that a project has learned, and what became of every batch that it was given."""

from dataclasses import asdict, dataclass
from typing import Any

from rarefold._core.files import read_json, write_json
from rarefold.project.layout import Project

FORMAT = 1
Entry = dict[str, Any]


@dataclass
class Batch:
    """A file under `data/batches/`, and how it is read and learned.

    Attributes
    ----------
    id : str
        A fingerprint of its rows, whatever their order and the file's format.
    update : int
        Batches learned together share this number.
    """

    id: str
    file: str
    checksum: str
    reading: dict[str, Any]
    update: int = 0
    mode: str = "retrain"
    weight: float = 1.0


def learned(project: Project) -> list[Batch]:
    """As the stages see them. The file is a copy of the current version's list."""
    return [Batch(**one) for one in read_json(project.batches / "learned.json", FORMAT)["batches"]]


def set_learned(project: Project, batches: list[Batch]) -> None:
    """The stages depend on this file, and on the batches through its checksums."""
    content = {"format": FORMAT, "batches": [asdict(batch) for batch in batches]}
    write_json(project.batches / "learned.json", content)


def read_log(project: Project) -> list[Entry]:
    """Each decision, with the batch that it was about."""
    stored = read_json(project.history) if project.history.exists() else {}
    return stored["updates"] if "updates" in stored else log_of_format_1(project)


def log_of_format_1(project: Project) -> list[Entry]:
    """Its entries also listed the batches that had waited, and declined them with the last."""
    path = project.batches / "log.json"
    entries = read_json(path, FORMAT)["updates"] if path.exists() else []
    return [entry | {"batches": entry["batches"][-1:]} for entry in entries]


def states(log: list[Entry], known: list[Batch]) -> list[tuple[str, Entry]]:
    """Each batch's state and its latest entry, where `known` are the live model's batches.

    A rollback changes only `known`: a batch that had waited then waits again, and the one that
    brought the update about is declined.
    """
    latest = {
        entry["batches"][0]["id"] if entry["batches"] else position: entry
        for position, entry in enumerate(log)
    }
    ids, unlearned = {batch.id for batch in known}, {"published": "declined"}
    return [
        ("learned" if key in ids else str(unlearned.get(entry["status"], entry["status"])), entry)
        for key, entry in latest.items()
    ]


def waiting_among(log: list[Entry], known: list[Batch]) -> list[Batch]:
    found = states(log, known)
    return [Batch(**entry["batches"][0]) for state, entry in found if state == "waiting"]


def waiting(project: Project) -> list[Batch]:
    """Batches that the model did not need when they came. The next update takes them too."""
    return waiting_among(read_log(project), learned(project))
