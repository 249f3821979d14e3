"""Taking files from a folder that other programs copy into."""

import time
from contextlib import suppress
from pathlib import Path

import psutil

from rarefold.files import free_path, write_text

UNFINISHED = (".part", ".partial", ".tmp", ".crdownload", ".filepart")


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
    files = (
        file for one in psutil.process_iter(["open_files"]) for file in one.info["open_files"] or []
    )
    return {file.path for file in files if getattr(file, "mode", "r") != "r"}


def file_away(path: Path, folder: str, reason: str = "") -> None:
    """Move a file into a folder of its inbox, replacing nothing."""
    (path.parent / folder).mkdir(exist_ok=True)
    target = free_path(path.parent / folder / path.name)
    if reason:
        write_text(target.with_name(f"{target.name}.reason.txt"), reason + "\n")
    path.rename(target)
