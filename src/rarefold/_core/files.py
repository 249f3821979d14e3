"""Atomic file writes, who may read what is written, and hashes of files and values."""

import hashlib
import json
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import chain, count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rarefold._core.errors import RarefoldError, require_format

PACKAGE = Path(__file__).parent.parent
# The permissions that the sources of the work in hand withhold.
_WITHHELD = ContextVar("withheld", default=0)


def with_contents(paths: Iterable[Path]) -> list[Path]:
    """Return the paths, and all but the hidden files within those that are folders."""
    return [inner for path in paths for inner in (path, *path.rglob("[!.]*"))]


def _withheld_by(source: Path) -> int:
    """Return all the permissions of those who may not read a file or a folder, as a umask."""
    if not (source.is_file() or source.is_dir()):
        return 0
    status = source.stat()
    if status.st_mode & stat.S_IROTH:
        return 0
    # A new file gets one of these groups. Any other group's right must not pass to it.
    folder = Path().stat()
    new_group = folder.st_gid if folder.st_mode & stat.S_ISGID else os.getegid()
    is_shared = status.st_mode & stat.S_IRGRP and status.st_gid == new_group
    return stat.S_IRWXO if is_shared else stat.S_IRWXG | stat.S_IRWXO


@contextmanager
def no_wider_than(sources: Iterable[Path]) -> Iterator[None]:
    """Close the block's new files, and its child processes', to all who may not read a source."""
    withheld = max([_WITHHELD.get(), *map(_withheld_by, sources)])
    token = _WITHHELD.set(withheld)
    usual = os.umask(0o077)  # the only way to read it
    os.umask(usual | withheld)
    try:
        yield
    finally:
        os.umask(usual)
        _WITHHELD.reset(token)


def narrow(paths: Iterable[Path]) -> None:
    """Inside `no_wider_than`, close likewise those of the paths that exist and are this user's."""
    for path in paths:
        with suppress(FileNotFoundError, PermissionError):
            if (mode := stat.S_IMODE(path.stat().st_mode)) & _WITHHELD.get():
                path.chmod(mode & ~_WITHHELD.get())


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which atomically replaces `path` if the block succeeds.

    A reader therefore never sees half a file. An existing file keeps its mode. A link or a device
    is copied to instead, and is likewise untouched if the block fails.
    """
    if path.is_dir():
        raise RarefoldError(f"{path} is a folder. Name a file to write.")
    if path.is_symlink() or (path.exists() and not path.is_file()):
        # Renaming would replace the link or the device (/dev/stdout) itself.
        with TemporaryDirectory(prefix="rarefold-") as folder:
            temporary = Path(folder, path.name)
            yield temporary
            with temporary.open("rb") as written, path.open("wb") as target:
                shutil.copyfileobj(written, target)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        if is_replaced := path.exists():
            temporary.touch(0o600)
        yield temporary
        with temporary.open("rb") as written:
            os.fsync(written.fileno())
        if is_replaced:
            # Some file systems have no modes, and only a group's members may give it a file.
            with suppress(OSError):
                shutil.copymode(path, temporary)
                os.chown(temporary, -1, path.stat().st_gid)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text to a file atomically."""
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    """Write indented JSON to a file atomically."""
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path, newest_format: int | None = None) -> Any:
    """Return a JSON file's content. With `newest_format`, refuse a file of a later "format"."""
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise RarefoldError(f"{path} is not valid JSON: {error}") from None
    if newest_format is not None:
        version = content.get("format") if isinstance(content, dict) else None
        require_format(path, version, newest_format)
    return content


def digest(*parts: Any) -> str:
    """Return a hash of JSON-like values as 16 hex digits, which is the same in every process."""
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    """Return the first 16 hex digits of a file's SHA-256 hash."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]


def step_seed(root: int, *names: Any) -> int:
    """Return a random seed for one step, derived only from the root seed and the step's names."""
    return int(digest(root, *names), 16) % 2**31


def free_path(path: Path) -> Path:
    """Return `path` if nothing is there, or else the first unused of "2-name", "3-name", …."""
    numbered = (path.with_name(f"{number}-{path.name}") for number in count(2))
    return next(name for name in chain([path], numbered) if not name.exists())
