"""Taking files from a folder that other programs copy into."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from rarefold._core.errors import RarefoldError
from rarefold._core.files import digest, free_path, write_text

UNFINISHED = (".part", ".partial", ".tmp", ".crdownload", ".filepart")
MOST_DEATHS = 3


class StillChanging(RarefoldError):
    """The file is left for the next run."""


def settled_files(inbox: Path, seconds: float) -> list[Path]:
    """Files that have not changed for `seconds` and that nothing here is writing, oldest first."""
    inbox.mkdir(parents=True, exist_ok=True)
    before = _states(inbox)
    # The change time too, since a copy can keep its source's modification time.
    newest = max((changed for _, changed, _ in before.values()), default=0)
    time.sleep(min(seconds, max(0, newest + seconds - time.time())))
    after, busy = _states(inbox), _open_for_writing() if before else set()
    ready = [
        path
        for path in before
        if after.get(path) == before[path] and str(path.resolve()) not in busy
    ]
    return sorted(ready, key=lambda path: (before[path][0], path.name))


def _states(inbox: Path) -> dict[Path, tuple[float, float, int]]:
    found = {}
    for path in inbox.iterdir():
        if (
            path.is_file()
            and not path.name.startswith((".", "~$"))
            and path.suffix.lower() not in UNFINISHED
        ):
            with suppress(FileNotFoundError):
                state = path.stat()
                found[path] = state.st_mtime, state.st_ctime, state.st_size
    return found


def _open_for_writing() -> set[str]:
    """Only Linux tells why a file is open. Elsewhere any open file is taken to be written."""
    files = (
        file for one in psutil.process_iter(["open_files"]) for file in one.info["open_files"] or []
    )
    return {file.path for file in files if getattr(file, "mode", None) != "r"}


def unchanged(path: Path, pieces: Iterable[Any]) -> Iterator[Any]:
    """What is made from a file, unless a writer that could not be seen added to it meanwhile."""
    before = path.stat()
    try:
        yield from pieces
    finally:
        if ((after := path.stat()).st_mtime_ns, after.st_size) != (
            before.st_mtime_ns,
            before.st_size,
        ):
            raise StillChanging(f"{path} changed while it was being read.")


@contextmanager
def attempt(path: Path) -> Iterator[None]:
    """Count the runs that died on a file, so that one too large for memory blocks no other."""
    tally = path.with_name(f".tried-{digest(path.name)}")
    deaths = tally.stat().st_size if tally.exists() else 0
    try:
        if deaths >= MOST_DEATHS:
            raise MemoryError(f"{deaths} runs were killed while they read it.")
        tally.write_bytes(b"x" * (deaths + 1))
        yield
    finally:
        tally.unlink(missing_ok=True)


def file_away(path: Path, folder: str, reason: str = "") -> None:
    """Move a file into a folder of its inbox, replacing nothing."""
    (path.parent / folder).mkdir(exist_ok=True)
    target = free_path(path.parent / folder / path.name)
    if reason:
        write_text(target.with_name(f"{target.name}.reason.txt"), reason + "\n")
    path.rename(target)
