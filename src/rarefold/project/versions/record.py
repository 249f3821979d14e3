"""`models/history.json`: the one record of which model is live and what became of each batch."""

from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from rarefold._core.errors import RarefoldError, listing, require_format
from rarefold._core.files import narrow, read_json, write_json
from rarefold.model.live import MODEL, version_folder
from rarefold.project.data import ledger
from rarefold.project.data.ledger import Batch, Entry
from rarefold.project.layout import Project
from rarefold.project.recipe import Recipe

FORMAT = 2
# Git keeps the history. Words that may quote a batch's cells go into this file under .rarefold/.
REMARKS = "remarks.json"
# The reasons for these decisions are about models, and not about rows.
DECIDED_BY_MODELS = ("published", "declined")
WITHHELD = "The reason is only in the copy of the project that was given the file."


class Version(TypedDict):
    """The history's description of one published model.

    `parent` is the version that was live when it was published, and `source` is "run" or "update".
    `identity` is a hash that is equal for equal models, and `fit` is equal for models that differ
    only in their threshold. `checksum` is of the model's file, and `recipe` has its recorded
    settings.
    """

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
    """The content of `models/history.json`.

    Attributes
    ----------
    current : int or None
        The number of the live version, which is the one that is served.
    earlier : list of int
        The versions that were live before the current one. A rollback returns to the last.
    withdrawn : list of int
        The versions that were rolled back.
    held_back : list of int
        The withdrawn versions that the pipeline would train again, and must not publish.
    versions : list of Version
        Every published version.
    updates : list of dict
        Each decision on a batch, oldest first.
    """

    current: int | None
    earlier: list[int] = field(default_factory=list)
    withdrawn: list[int] = field(default_factory=list)
    held_back: list[int] = field(default_factory=list)
    versions: list[Version] = field(default_factory=list)
    updates: list[Entry] = field(default_factory=list)

    def version(self, number: int | None) -> Version | None:
        """Return the version with this number, or None if it is not listed."""
        return next((version for version in self.versions if version["version"] == number), None)

    @property
    def live(self) -> Version | None:
        """Return the version that is served, or None if nothing has been published."""
        return self.version(self.current)

    @property
    def held_back_versions(self) -> list[Version]:
        """Return the versions whose numbers are in `held_back`."""
        return [version for version in map(self.version, self.held_back) if version]

    def learned(self, project: Project) -> list[Batch]:
        """Return the live version's batches, or the ledger's if nothing has been published."""
        if not self.live:
            return ledger.learned(project)
        return [Batch(**fields) for fields in self.live["batches"]]

    def commit(self, project: Project) -> None:
        """Write `history.json` atomically. This is the only step that changes the live model."""
        content = {"format": FORMAT, **asdict(self)}
        remarks = {}
        for position, entry in enumerate(content["updates"]):
            blanks: Entry = {"notes": []} if entry.get("notes") else {}
            if entry["status"] not in DECIDED_BY_MODELS:
                blanks["reason"] = WITHHELD
            if blanks:
                remarks[_key(position, entry)] = {name: entry.get(name) for name in blanks}
                entry |= blanks
        if remarks:
            narrow([project.state / REMARKS])
            write_json(project.state / REMARKS, remarks)
        write_json(project.history, content)


def _key(position: int, entry: Entry) -> str:
    """Return what tells a decision from any other, also in another branch's history."""
    return f"{position} {entry.get('time')} {entry.get('file')}"


class DamagedRecord(RarefoldError):
    """`history.json` is missing or unreadable, so it is not known which version is live."""


def now() -> str:
    """Return the current UTC time in ISO 8601 form, to the second."""
    return datetime.now(UTC).isoformat(timespec="seconds")


def stored_record(project: Project) -> dict[str, Any] | None:
    """Return the JSON in `history.json`, in any known format, or None if nothing was published.

    A file that is unreadable, or is missing although versions exist, raises `DamagedRecord`.
    """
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
    """Validate the JSON of `history.json` and return it as a `Record`, or raise `DamagedRecord`."""
    try:
        record = TypeAdapter(Record).validate_python(stored)
        ledger.states(record.updates, [])  # raises if an entry is malformed
    except (ValidationError, LookupError, TypeError):
        raise damaged(project, "is not a history") from None
    named = [*record.earlier, *record.held_back, *([record.current] if record.versions else [])]
    if not all(map(record.version, named)) or (record.current and not record.versions):
        raise damaged(project, "names a version that it does not list")
    with suppress(OSError, RarefoldError):  # a clone has none, and nothing is decided by them
        remarks = read_json(project.state / REMARKS)
        for position, entry in enumerate(record.updates):
            entry |= remarks.get(_key(position, entry), {})
    return record


def stored_versions(project: Project) -> list[int]:
    """Return the version numbers under `models/versions/`, listed in the history or not."""
    names = (path.name.partition(".")[0] for path in project.models.glob("versions/*"))
    return sorted({int(name) for name in names if name.isdecimal()})


def model_file(project: Project, number: int) -> Path:
    """Return the path of a version's model file, which in format 1 has no folder of its own."""
    folder = version_folder(project.models, number)
    format_1_file = folder.with_suffix(".skops")
    return format_1_file if format_1_file.exists() and not folder.exists() else folder / MODEL


def damaged(project: Project, fault: str) -> DamagedRecord:
    """Return the error for a damaged history, with advice. `fault` is such as "is missing"."""
    if any(project.models.glob("versions/*/")):
        alternative = (
            "or rebuild it from the stored versions with `rarefold rollback VERSION`, naming the "
            f"one to serve: {listing(stored_versions(project)[::-1])}"
        )
    else:
        alternative = "or move models/ aside and run `rarefold run`"
    return DamagedRecord(
        f"{project.history} {fault}, so it is not known which model is live. Restore it with "
        f"`git checkout HEAD -- models/history.json`, {alternative}."
    )
