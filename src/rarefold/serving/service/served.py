"""The model that the service answers with, which is reloaded when its project or file changes."""

import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rarefold._core.files import file_digest
from rarefold.model.live import HISTORY
from rarefold.model.scorer import Scorer
from rarefold.serving.journal.access import JournalAccess
from rarefold.serving.opening import ModelSource

# After a failed load, wait this long before the next try, so that not every request pays for one.
RETRY_SECONDS = 2


@dataclass(frozen=True)
class Served:
    """A scorer, and how its model is identified.

    `version` is its number in its project, or its file's checksum if no project published it.
    `problem` says why a newer model could not be loaded, and is otherwise empty.
    """

    scorer: Scorer
    version: int | str
    checksum: str
    problem: str = ""


class LiveModelWatcher:
    """A thread-safe holder of the live model, which reloads it after a publication or rollback.

    The `source` is asked again whenever its `model.skops`, or the `history.json` beside that, has
    changed. Every model gets the same `journal`.
    """

    def __init__(self, source: ModelSource, journal: JournalAccess | None = None) -> None:
        path = source.place if isinstance(source.place, Path) else source.place.model
        self._watched = (path, path.with_name(HISTORY))
        self._source = source
        self._journal = journal
        self._lock = threading.Lock()
        self._last_states = self._file_states()
        self._last_attempt = 0.0
        self._served = self._load(None)

    def now(self) -> Served:
        """Return the model for this request, after reloading it if the watched files changed.

        If the new model cannot be loaded, the old one is returned with `problem` set.
        """
        with self._lock:
            is_retry_due = (
                self._served.problem and time.monotonic() - self._last_attempt > RETRY_SECONDS
            )
            states = self._file_states()
            if states != self._last_states or is_retry_due:
                self._last_states = states
                self._last_attempt = time.monotonic()
                try:
                    self._served = self._load(self._served)
                except Exception as error:  # whatever is wrong with it, the old one still works
                    problem = f"Version {self._served.version} is still served, since: {error}"
                    self._served = replace(self._served, problem=problem)
            return self._served

    def _file_states(self) -> list[Any]:
        """Return the inode, modification time and size of each watched file that exists."""
        states = []
        for path in self._watched:
            try:
                status = path.stat()
            except OSError:
                continue
            states.append((status.st_ino, status.st_mtime_ns, status.st_size))
        return states

    def _load(self, old: Served | None) -> Served:
        """Load the live model, or keep `old` if the file's checksum is the same."""
        path = self._source.file()
        checksum = file_digest(path) if path.is_file() else ""
        if old and old.checksum == checksum:
            return replace(old, problem="")
        scorer = self._source.open(self._journal)
        if scorer.path != path:  # another version went live meanwhile
            checksum = file_digest(scorer.path)
        version = scorer.model.version
        return Served(scorer, checksum if version is None else version, checksum)
