"""Published models: their versions, the current one, and rolling back."""

import json
import shutil
import zipfile
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from rarefold.errors import RarefoldError, suggestion
from rarefold.files import file_digest, read_json, replacing, write_json
from rarefold.project import ledger
from rarefold.project.layout import Project
from rarefold.project.ledger import Batch

FORMAT = 1
Version = dict[str, Any]


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class History:
    """`models/history.json`. Whoever changes it holds the project's lock."""

    def __init__(self, project: Project) -> None:
        self.project, self.path = project, project.model.with_name("history.json")
        stored = read_json(self.path, FORMAT) if self.path.exists() else {}
        self.versions: list[Version] = stored.get("versions", [])
        self.current: int | None = stored.get("current")
        # The models that a rollback left, which a run must not bring back by itself.
        self.withdrawn: list[str] = stored.get("withdrawn", [])

    def file(self, version: Version) -> Path:
        return self.path.with_name("versions") / f"{version['version']:04d}.skops"

    def _intact(self, path: Path, version: Version) -> bool:
        return path.is_file() and file_digest(path) == version["checksum"]

    def publish(
        self, model: Path, source: str, metrics: dict[str, Any], batches: list[Batch]
    ) -> int:
        """Make a model file the current one. An equal model keeps its version."""
        identity = _identity(model)
        if source == "run" and identity in self.withdrawn:
            print(
                "The pipeline's model was rolled back, so it is not published. See `rarefold "
                "history`."
            )
            return self._make_current(self.versions[(self.current or 1) - 1])
        version = next((one for one in self.versions if one["identity"] == identity), None)
        if version is None:
            version = {
                "version": len(self.versions) + 1,
                "identity": identity,
                "published": now(),
                "source": source,
                "metrics": {name: metrics.get(name) for name in ("roc_auc", "average_precision")},
                "batches": [asdict(batch) for batch in batches],
                "checksum": None,
            }
            self.versions.append(version)
        if not self._intact(self.file(version), version):
            _copy(model, self.file(version))
            version["checksum"] = file_digest(model)
        if version["version"] != self.current:
            self.withdrawn = []
        return self._make_current(version)

    def roll_back(self, number: int | None) -> int:
        """Return to a version, by default the one before, and to its batches."""
        if self.current is None or (number is None and self.current == 1):
            raise RarefoldError("There is no earlier model to return to.")
        number = self.current - 1 if number is None else number
        if not 1 <= number <= len(self.versions):
            choices = suggestion(number, range(1, len(self.versions) + 1))
            raise RarefoldError(f"There is no version {number}. {choices}")
        version, left = self.versions[number - 1], self.versions[self.current - 1]
        if not self._intact(self.file(version), version):
            raise RarefoldError(
                f"{self.file(version)} is missing or damaged. Choose another version."
            )
        ledger.set_learned(self.project, [Batch(**one) for one in version["batches"]])
        later = [one["identity"] for one in self.versions[number:]]
        self.withdrawn = sorted({left["identity"], *later} - {version["identity"]})
        return self._make_current(version)

    def _make_current(self, version: Version) -> int:
        if not self._intact(self.project.model, version):
            if not self._intact(self.file(version), version):
                raise RarefoldError(
                    f"{self.file(version)} is damaged. Roll back to another version."
                )
            _copy(self.file(version), self.project.model)
        self.current = version["version"]
        state = {"current": self.current, "withdrawn": self.withdrawn, "versions": self.versions}
        write_json(self.path, {"format": FORMAT, **state})
        return version["version"]


def publish_trained(project: Project) -> int:
    """Publish the pipeline's model, once it has been evaluated."""
    metrics = read_json(project.reports / "metrics.json")
    return History(project).publish(project.trained, "run", metrics, ledger.learned(project))


def current_model(project: Project) -> Path:
    """The published model, or in a clone that has only been pulled, the pipeline's."""
    return (
        project.trained
        if project.trained.exists() and not project.model.exists()
        else project.model
    )


def _identity(model: Path) -> str:
    with zipfile.ZipFile(model) as archive:
        return json.loads(archive.read("rarefold.json"))["about"]["identity"]


def _copy(source: Path, target: Path) -> None:
    with replacing(target) as scratch:
        shutil.copyfile(source, scratch)
