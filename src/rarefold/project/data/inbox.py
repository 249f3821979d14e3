"""Taking files safely from an inbox: a folder that other programs copy files into."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from rarefold._core.errors import RarefoldError
from rarefold._core.files import digest, free_path, no_wider_than, write_text

# Suffixes that browsers and transfer programs give to a file until it is complete.
UNFINISHED = (".part", ".partial", ".tmp", ".crdownload", ".filepart")
# One killed run may be a reboot. Several on the same file point to the file itself.
MAX_KILLED_RUNS = 3


class StillChanging(RarefoldError):
    """A file changed while it was being read, so it is left for the next run."""


def settled_files(inbox: Path, seconds: float) -> list[Path]:
    """Return the inbox's completely written files, oldest first, waiting for up to `seconds`.

    A file counts as complete if it has not changed for `seconds`, and no process on this machine
    has it open for writing.
    """
    inbox.mkdir(parents=True, exist_ok=True)
    before = _file_states(inbox)
    # Use the change time, since a copy can keep its source's modification time.
    last_change = max((changed for _, changed, _ in before.values()), default=0)
    time.sleep(min(seconds, max(0, last_change + seconds - time.time())))
    after = _file_states(inbox)
    being_written = _open_for_writing() if before else set()
    ready = [
        path
        for path in before
        if after.get(path) == before[path] and str(path.resolve()) not in being_written
    ]
    return sorted(ready, key=lambda path: (before[path][0], path.name))


def _file_states(inbox: Path) -> dict[Path, tuple[float, float, int]]:
    """Return each file's modification time, change time and size, skipping temporary files."""
    states = {}
    for path in inbox.iterdir():
        is_temporary = path.name.startswith((".", "~$")) or path.suffix.lower() in UNFINISHED
        if path.is_file() and not is_temporary:
            with suppress(FileNotFoundError):
                status = path.stat()
                states[path] = status.st_mtime, status.st_ctime, status.st_size
    return states


def _open_for_writing() -> set[str]:
    """Return the paths that any process on this machine has open for writing.

    Only Linux reports a file's mode. Elsewhere every open file is included.
    """
    paths = set()
    for process in psutil.process_iter(["open_files"]):
        for file in process.info["open_files"] or []:
            if getattr(file, "mode", None) != "r":
                paths.add(file.path)
    return paths


def unchanged(path: Path, pieces: Iterable[Any]) -> Iterator[Any]:
    """Yield the chunks made from a file, and raise `StillChanging` if it changed meanwhile.

    This catches writers that `settled_files` cannot see, such as one on another machine.
    """
    before = path.stat()
    try:
        yield from pieces
    finally:
        after = path.stat()
        if (after.st_mtime_ns, after.st_size) != (before.st_mtime_ns, before.st_size):
            raise StillChanging(f"{path} changed while it was being read.")


@contextmanager
def attempt(path: Path) -> Iterator[None]:
    """Run a block that processes a file, or raise `MemoryError` if it has killed too many runs.

    A marker file grows by a byte on entry and is deleted on exit, so only a kill leaves it behind.
    This keeps a file that is too large for memory from blocking the inbox for ever. What the
    block writes is closed to all who may not read the file.
    """
    marker = path.with_name(f".tried-{digest(path.name)}")
    n_killed = marker.stat().st_size if marker.exists() else 0
    try:
        if n_killed >= MAX_KILLED_RUNS:
            raise MemoryError(f"{n_killed} runs were killed while they read it.")
        marker.write_bytes(b"x" * (n_killed + 1))
        with no_wider_than([path]):
            yield
    finally:
        marker.unlink(missing_ok=True)


def file_away(path: Path, folder: str, reason: str = "") -> None:
    """Move a file into a subfolder of its inbox, under a name that overwrites nothing.

    Any `reason` is written to a text file beside it.
    """
    (path.parent / folder).mkdir(exist_ok=True)
    target = free_path(path.parent / folder / path.name)
    if reason:
        with no_wider_than([path]):
            write_text(target.with_name(f"{target.name}.reason.txt"), reason + "\n")
    path.rename(target)
