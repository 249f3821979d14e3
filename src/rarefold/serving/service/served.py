"""The model that a service answers with, which follows its project or its file."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rarefold._core.errors import RarefoldError
from rarefold._core.files import file_digest
from rarefold.model.live import HISTORY, live_file
from rarefold.model.model_file import load_model
from rarefold.model.rare_classifier import RareClassifier

RETRY_SECONDS = 2


@dataclass(frozen=True)
class Served:
    """`version` is the project's number, or a fingerprint of a file that no project published.

    `problem` says why a newer model could not be taken up.
    """

    model: RareClassifier
    version: int | str
    checksum: str
    problem: str = ""


class Following:
    """Looks for a change before each request, so that none is answered by a withdrawn model.

    `find` gives the model's file and the types to trust. `path` changes whenever that does.
    """

    def __init__(self, path: Path, find: Callable[[], tuple[Path, Sequence[str]]]) -> None:
        self._watched, self._find = (path, path.with_name(HISTORY)), find
        self._lock, self._seen, self._tried = threading.Lock(), self._state(), 0.0
        self._served = self._load(None)

    def now(self) -> Served:
        with self._lock:
            is_due = self._served.problem and time.monotonic() - self._tried > RETRY_SECONDS
            if (state := self._state()) != self._seen or is_due:
                self._seen, self._tried = state, time.monotonic()
                try:
                    self._served = self._load(self._served)
                except (RarefoldError, OSError) as error:
                    problem = f"Version {self._served.version} is still served, since: {error}"
                    self._served = replace(self._served, problem=problem)
            return self._served

    def _state(self) -> list[Any]:
        states = []
        for path in self._watched:
            try:
                found = path.stat()
            except OSError:
                continue
            states.append((found.st_ino, found.st_mtime_ns, found.st_size))
        return states

    def _load(self, old: Served | None) -> Served:
        path, trusted = self._find()
        checksum = file_digest(path) if (path := live_file(path)).is_file() else ""
        if old and old.checksum == checksum:
            return replace(old, problem="")
        model = load_model(path, trusted)
        model.require_usable()
        return Served(model, checksum if model.version_ is None else model.version_, checksum)
