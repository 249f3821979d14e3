"""Atomic file writes, and hashes of files and values."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rarefold._core.errors import RarefoldError, require_format

PACKAGE = Path(__file__).parent.parent


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which atomically replaces `path` if the block succeeds.

    A reader therefore never sees half a file. A link or a device is copied to instead, and is
    likewise untouched if the block fails.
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
        yield temporary
        with temporary.open("rb") as written:
            os.fsync(written.fileno())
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
