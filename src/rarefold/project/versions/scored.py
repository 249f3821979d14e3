"""A log of the files that the project's models scored, with their alarm rate and drift.

Neither Git nor DVC keeps it, since each machine scores its own files.
"""

import json
from contextlib import suppress
from typing import Any

from pydantic import PositiveInt, TypeAdapter
from typing_extensions import TypedDict

from rarefold._core.errors import require_format
from rarefold.project.layout import Project
from rarefold.project.versions.record import now

FORMAT = 1


class _Entry(TypedDict):
    """The fields that every line of the log has."""

    time: str
    file: str
    version: int | None
    rows: PositiveInt
    alarms: int
    drift: dict[str, float] | None


_ENTRY = TypeAdapter(_Entry)


def log_scored(project: Project, entry: dict[str, Any]) -> None:
    """Append an entry and the time to the log of scored files, if the project can be written."""
    with suppress(OSError), (project.state / "scored.jsonl").open("a", encoding="utf-8") as log:
        # The line break comes first, so that a line cut short by a kill does not spoil this one.
        log.write("\n" + json.dumps({"format": FORMAT, "time": now(), **entry}))


def read_scored(project: Project) -> list[dict[str, Any]]:
    """Return the entries in the log of scored files, oldest first, without damaged lines."""
    path = project.state / "scored.jsonl"
    if not path.exists():
        return []
    entries = []
    for line in path.read_bytes().splitlines():
        try:
            entry = json.loads(line)
            is_newer = entry["format"] > FORMAT
            if not is_newer:
                _ENTRY.validate_python(entry, strict=True)
        except (ValueError, LookupError, TypeError):  # empty, cut short by a kill, or damaged
            continue
        require_format(path, entry["format"], FORMAT)
        entries.append(entry)
    return entries
