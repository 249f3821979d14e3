"""A log of the files that the project's models scored, with their alarm rate and drift.

Neither Git nor DVC keeps it, since each machine scores its own files.
"""

import json
from contextlib import suppress
from typing import Any

from rarefold._core.errors import require_format
from rarefold.project.layout import Project
from rarefold.project.versions.record import now

FORMAT = 1


def log_scored(project: Project, entry: dict[str, Any]) -> None:
    """Append an entry and the time to the log of scored files, if the project can be written."""
    with suppress(OSError), (project.state / "scored.jsonl").open("a", encoding="utf-8") as log:
        # The line break comes first, so that a line cut short by a kill does not spoil this one.
        log.write("\n" + json.dumps({"format": FORMAT, "time": now(), **entry}))


def read_scored(project: Project) -> list[dict[str, Any]]:
    """Return the entries in the log of scored files, oldest first."""
    path = project.state / "scored.jsonl"
    if not path.exists():
        return []
    entries = []
    for line in path.read_bytes().splitlines():
        with suppress(json.JSONDecodeError):  # an empty line, or one that a kill cut short
            entry = json.loads(line)
            require_format(path, entry.get("format"), FORMAT)
            entries.append(entry)
    return entries
