"""A published model's number, and the way from a project's copy of it to the live version."""

import json
import zipfile
from contextlib import suppress
from pathlib import Path

MODEL, HISTORY, STAMP = "model.skops", "history.json", "version.json"


def version_folder(models: Path, number: int) -> Path:
    return models / "versions" / f"{number:04d}"


def stamp(model: Path, number: int) -> None:
    """Write the number into the file, so that every copy of it can be traced."""
    with zipfile.ZipFile(model, "a") as archive:
        archive.writestr(STAMP, json.dumps({"version": number}))


def stamped_number(archive: zipfile.ZipFile) -> int | None:
    return int(json.loads(archive.read(STAMP))["version"]) if STAMP in archive.namelist() else None


def number_of(model: Path) -> int | None:
    with (
        suppress(OSError, ValueError, LookupError, TypeError, zipfile.BadZipFile),
        zipfile.ZipFile(model) as archive,
    ):
        return stamped_number(archive)
    return None


def live_file(path: Path) -> Path:
    """For a project's `models/model.skops` that is missing or out of date, the live version."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        record = json.loads(path.with_name(HISTORY).read_bytes())
        is_copy = path.name == MODEL and record["format"] >= 2
        if not is_copy or (path.exists() and number_of(path) in (None, record["current"])):
            return path
        return version_folder(path.parent, record["current"]) / MODEL
    return path
