"""The model that the service answers with, which is reloaded when its project or file changes."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rarefold._core.files import file_digest
from rarefold.model.live import HISTORY, live_file
from rarefold.model.model_file import load_model
from rarefold.model.table_model import TableModel

# After a failed load, wait this long before the next try, so that not every request pays for one.
RETRY_SECONDS = 2


@dataclass(frozen=True)
class Served:
    """A loaded model, and how it is identified.

    `version` is its number in its project, or its file's checksum if no project published it.
    `problem` says why a newer model could not be loaded, and is otherwise empty.
    """

    model: TableModel
    version: int | str
    checksum: str
    problem: str = ""


class LiveModelWatcher:
    """A thread-safe holder of the live model, which reloads it after a publication or rollback.

    `find` returns the model's file and the types to trust. It is called again whenever `path`, or
    the `history.json` beside it, has changed.
    """

    def __init__(self, path: Path, find: Callable[[], tuple[Path, Sequence[str]]]) -> None:
        self._watched = (path, path.with_name(HISTORY))
        self._find = find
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
        path, trusted = self._find()
        path = live_file(path)
        checksum = file_digest(path) if path.is_file() else ""
        if old and old.checksum == checksum:
            return replace(old, problem="")
        model = load_model(path, trusted)
        model.require_usable()
        return Served(model, checksum if model.version_ is None else model.version_, checksum)
