"""The batches that a project has learned, and a log of every batch it was given."""

from dataclasses import asdict, dataclass
from typing import Any

from rarefold.files import read_json, write_json
from rarefold.project.layout import Project

FORMAT = 1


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
    return [Batch(**one) for one in read_json(project.batches / "learned.json", FORMAT)["batches"]]


def set_learned(project: Project, batches: list[Batch]) -> None:
    """The stages depend on this file, and on the batches through its checksums."""
    content = {"format": FORMAT, "batches": [asdict(batch) for batch in batches]}
    write_json(project.batches / "learned.json", content)


def read_log(project: Project) -> list[dict[str, Any]]:
    path = project.batches / "log.json"
    return read_json(path, FORMAT)["updates"] if path.exists() else []


def append_log(project: Project, entry: dict[str, Any]) -> None:
    write_json(
        project.batches / "log.json", {"format": FORMAT, "updates": [*read_log(project), entry]}
    )


def waiting(project: Project) -> list[Batch]:
    """Batches that the model did not need when they came. The next update takes them too."""
    latest = {
        one["id"]: (entry["status"], one) for entry in read_log(project) for one in entry["batches"]
    }
    known = {batch.id for batch in learned(project)}
    return [
        Batch(**one)
        for status, one in latest.values()
        if status == "waiting" and one["id"] not in known
    ]
