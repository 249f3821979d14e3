"""The version number in a published model's file, and finding a project's live version."""

import json
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

MODEL = "model.skops"
# The project's record of its versions, which says which one is live.
HISTORY = "history.json"
# The entry in a model's archive that holds its version number.
STAMP = "version.json"
# What reading a damaged archive can raise. One changed bit can make an entry seem to be encrypted
# (RuntimeError), or to use another compression (NotImplementedError or OSError).
ZIP_DAMAGE = (
    zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, OverflowError,
    LookupError, TypeError, ValueError,
)  # fmt: skip


def version_folder(models: Path, number: int) -> Path:
    return models / "versions" / f"{number:04d}"


def stamp(model: Path, number: int) -> None:
    """Write the version number into a model's file, so that every copy of it can be traced."""
    with zipfile.ZipFile(model, "a") as archive:
        archive.writestr(STAMP, json.dumps({"version": number}))


def stamped_number(archive: zipfile.ZipFile) -> int | None:
    """Return the version number in an open model file, or None if it has none."""
    return int(json.loads(archive.read(STAMP))["version"]) if STAMP in archive.namelist() else None


def version_of_file(model: Path) -> int | None:
    """Return the version number in a model's file, or None if it has none or is unreadable."""
    with suppress(*ZIP_DAMAGE), zipfile.ZipFile(model) as archive:
        return stamped_number(archive)
    return None


def live_file(path: Path) -> Path:
    """Return the file to load for `path`, which is normally `path` itself.

    A project's `models/model.skops` is a copy of its live version. If that copy is missing or is of
    another version, return the live version's own file.
    """
    with suppress(OSError, ValueError, LookupError, TypeError):
        history = json.loads(path.with_name(HISTORY).read_bytes())
        is_project_copy = path.name == MODEL and history["format"] >= 2
        if not is_project_copy or (
            path.exists() and version_of_file(path) in (None, history["current"])
        ):
            return path
        return version_folder(path.parent, history["current"]) / MODEL
    return path
