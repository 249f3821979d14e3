"""A log of the files that the project's models scored, with their alarm rate and drift.

It stays in this folder, since each machine scores its own files.
"""

import json
from contextlib import suppress
from typing import Any

from rarefold._core.errors import require_format
from rarefold.project.layout import Project
from rarefold.project.versions.record import now

FORMAT = 1


def log_scored(project: Project, entry: dict[str, Any]) -> None:
    # Scoring must also work where the project cannot be written.
    with suppress(OSError), (project.state / "scored.jsonl").open("a", encoding="utf-8") as log:
        log.write("\n" + json.dumps({"format": FORMAT, "time": now(), **entry}))


def read_scored(project: Project) -> list[dict[str, Any]]:
    path, entries = project.state / "scored.jsonl", []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(json.JSONDecodeError):  # the line that a kill cut short
            entries.append(json.loads(line))
            require_format(path, entries[-1].get("format"), FORMAT)
    return entries
