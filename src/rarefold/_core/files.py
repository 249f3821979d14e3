"""Writing files so that a reader never sees half of one, and fingerprinting them."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path
from typing import Any

from rarefold._core.errors import RarefoldError, require_format

PACKAGE = Path(__file__).parent.parent


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block succeeds."""
    if path.is_dir():
        raise RarefoldError(f"{path} is a folder. Name a file to write.")
    if path.is_symlink() or (path.exists() and not path.is_file()):
        # Renaming would replace the link or the device (/dev/stdout) itself.
        yield path
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield scratch
        with scratch.open("rb") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path, newest_format: int | None = None) -> Any:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise RarefoldError(f"{path} is not valid JSON: {error}") from None
    if newest_format is not None:
        require_format(path, content.get("format"), newest_format)
    return content


def digest(*parts: Any) -> str:
    """A short, stable fingerprint of JSON-like values."""
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]


def step_seed(root: int, *names: Any) -> int:
    """A seed that follows from the root seed and a step's name alone."""
    return int(digest(root, *names), 16) % 2**31


def free_path(path: Path) -> Path:
    """`path`, or where that is taken, the same with a number before its name."""
    numbered = (path.with_name(f"{number}-{path.name}") for number in count(2))
    return next(name for name in chain([path], numbered) if not name.exists())
