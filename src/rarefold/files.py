"""Writing files so that a reader never sees half of one."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rarefold.errors import RarefoldError, require_format

PACKAGE = Path(__file__).parent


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


def code_digest(*patterns: str) -> str:
    """Fingerprint the package's own files that match the glob patterns."""
    paths = sorted({path for pattern in patterns for path in PACKAGE.glob(pattern)})
    return digest([file_digest(path) for path in paths])
