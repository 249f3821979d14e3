"""`models/history.json`: the one record of which model is live and what became of each batch."""

from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from rarefold._core.errors import RarefoldError, listing, require_format
from rarefold._core.files import read_json, write_json
from rarefold.model.live import MODEL, version_folder
from rarefold.project.data import ledger
from rarefold.project.data.ledger import Batch, Entry
from rarefold.project.layout import Project
from rarefold.project.recipe import Recipe

FORMAT = 2


class Version(TypedDict):
    """`identity` is equal for equal models, and `fit` for those that differ only in threshold."""

    version: int
    parent: int | None
    published: str
    source: str
    identity: str
    fit: str
    checksum: str
    metrics: dict[str, float | None]
    batches: list[dict[str, Any]]
    recipe: Recipe


@dataclass
class Record:
    """What the file holds.

    Attributes
    ----------
    earlier : list of int
        The versions that were live before the current one. A rollback returns to the last.
    withdrawn : list of int
        The versions that a rollback left.
    held_back : list of int
        Those of them that the pipeline would make again, and must not publish.
    updates : list of dict
        Each decision on a batch.
    """

    current: int | None
    earlier: list[int] = field(default_factory=list)
    withdrawn: list[int] = field(default_factory=list)
    held_back: list[int] = field(default_factory=list)
    versions: list[Version] = field(default_factory=list)
    updates: list[Entry] = field(default_factory=list)

    def version(self, number: int | None) -> Version | None:
        return next((one for one in self.versions if one["version"] == number), None)

    @property
    def live(self) -> Version | None:
        return self.version(self.current)

    def learned(self, project: Project) -> list[Batch]:
        return (
            [Batch(**one) for one in self.live["batches"]] if self.live else ledger.learned(project)
        )

    def commit(self, project: Project) -> None:
        """The only step that changes which model is live."""
        write_json(project.history, {"format": FORMAT, **asdict(self)})


class DamagedRecord(RarefoldError):
    """The versions are there, and nothing says which is live."""


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def stored_record(project: Project) -> dict[str, Any] | None:
    """The file's content in any known format, or None where nothing was ever published."""
    if not project.history.exists():
        if stored_versions(project):
            raise damaged(project, "is missing")
        return None
    try:
        stored = read_json(project.history)
    except RarefoldError:
        raise damaged(project, "is cut off, or holds a merge conflict") from None
    if not isinstance(stored, dict) or not isinstance(stored.get("format"), int):
        raise damaged(project, "is not a history")
    require_format(project.history, stored["format"], FORMAT)
    return stored


def parsed_record(project: Project, stored: dict[str, Any]) -> Record:
    try:
        record = TypeAdapter(Record).validate_python(stored)
        ledger.states(record.updates, [])
    except (ValidationError, LookupError, TypeError):
        raise damaged(project, "is not a history") from None
    named = [*record.earlier, *record.held_back, *([record.current] if record.versions else [])]
    if not all(map(record.version, named)) or (record.current and not record.versions):
        raise damaged(project, "names a version that it does not list")
    return record


def stored_versions(project: Project) -> list[int]:
    """The numbers under `models/versions/`, whether or not the record lists them."""
    names = (path.name.partition(".")[0] for path in project.models.glob("versions/*"))
    return sorted({int(name) for name in names if name.isdecimal()})


def model_file(project: Project, number: int) -> Path:
    folder = version_folder(project.models, number)
    of_format_1 = folder.with_suffix(".skops")
    return of_format_1 if of_format_1.exists() and not folder.exists() else folder / MODEL


def damaged(project: Project, fault: str) -> DamagedRecord:
    numbers = stored_versions(project)
    rebuild = (
        "or rebuild it from the stored versions with `rarefold rollback VERSION`, naming the one "
        f"to serve: {listing(numbers[::-1])}"
        if any(project.models.glob("versions/*/"))
        else "or move models/ aside and run `rarefold run`"
    )
    return DamagedRecord(
        f"{project.history} {fault}, so it is not known which model is live. Restore it with "
        f"`git checkout HEAD -- models/history.json`, {rebuild}."
    )
