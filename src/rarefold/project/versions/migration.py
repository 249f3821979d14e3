"""Reading and migrating format 1, which kept the history outside Git and the decisions apart.

The old files stay as they are until the new record replaces the old one, so a migration that is
interrupted starts again.
"""

import json
import shutil
import zipfile
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rarefold._core.files import file_digest, read_json, write_json, write_text
from rarefold.model.live import version_folder
from rarefold.project.data import ledger
from rarefold.project.layout import Project
from rarefold.project.recipe import Recipe, model_settings, recipe_of
from rarefold.project.upgrade import ignores_models, upgrade_ignored
from rarefold.project.versions.folders import METRICS, REPORT, copy_file, store_version
from rarefold.project.versions.record import Record, Version, damaged, now, parsed_record

NO_REPORT = (
    '<!doctype html><meta charset="utf-8"><title>Rarefold</title>'
    "<p>Version {} was published in format 1, which kept no report for it.</p>\n"
)


def is_pulled_clone(project: Project) -> bool:
    """Format 1 carried no history to a clone, and served the pipeline's evaluated model there."""
    evaluated = project.trained.exists() and (project.reports / METRICS).exists()
    return evaluated and not project.history.exists() and ignores_models(project)


def from_format_1(project: Project, stored: dict[str, Any]) -> Record:
    try:
        current, left = stored["current"], stored["withdrawn"]
        unknown: Recipe = {"settings": {}, "table": "", "code": ""}
        versions = [
            {"parent": one["version"] - 1 or None, "fit": "", "recipe": unknown, **one}
            for one in stored["versions"]
        ]
        withdrawn = [one["version"] for one in versions if one["identity"] in left]
        earlier = [number for number in range(1, current) if number not in withdrawn]
    except (LookupError, TypeError):
        raise damaged(project, "is not a history") from None
    lists = {"earlier": earlier, "withdrawn": withdrawn, "updates": ledger.log_of_format_1(project)}
    return parsed_record(project, {"current": current, "versions": versions, **lists})


def migrate(project: Project, stored: dict[str, Any] | None) -> Record:
    """For a project with a record of format 1, or with none."""
    if is_pulled_clone(project):
        stored = _first_version_from_pipeline(project)
    upgrade_ignored(project)
    if stored is None:
        return Record(None, updates=ledger.log_of_format_1(project))
    record, params = from_format_1(project, stored), project.params()
    # Format 1 recorded neither the table nor the keys for reading and splitting it.
    recipe, described = recipe_of(project, params), _about(project.trained).get("identity")
    for version in record.versions:
        old = version_folder(project.models, version["version"]).with_suffix(".skops")
        copies = (path for path in (old, project.model) if path.is_file())
        intact = next((path for path in copies if file_digest(path) == version["checksum"]), None)
        if intact is None:
            continue
        then = params.model_validate(params.to_dict() | _about(intact)["params"])
        version["recipe"] = {**recipe, "settings": model_settings(then)}
        _store(project, version, intact, has_report=version["identity"] == described)
    record.held_back = [
        one["version"]
        for one in record.versions
        if one["version"] in record.withdrawn and one["source"] == "run"
    ]
    record.commit(project)
    return record


def remove_format_1(project: Project, record: Record) -> None:
    """Once the new record stands."""
    (project.batches / "log.json").unlink(missing_ok=True)
    for version in record.versions:
        if (folder := version_folder(project.models, version["version"])).exists():
            folder.with_suffix(".skops").unlink(missing_ok=True)


def _store(project: Project, version: Version, model: Path, has_report: bool) -> None:
    draft = project.state / "migration"
    shutil.rmtree(draft, ignore_errors=True)
    write_text(draft / REPORT, NO_REPORT.format(version["version"]))
    write_json(draft / METRICS, {"format": 1, **version["metrics"]})
    if has_report and all((project.reports / name).exists() for name in (REPORT, METRICS)):
        plots = (f"plots/{path.name}" for path in project.reports.glob("plots/*"))
        for name in (REPORT, METRICS, *plots):
            copy_file(project.reports / name, draft / name)
    shutil.rmtree(version_folder(project.models, version["version"]), ignore_errors=True)
    store_version(project, version, model, draft)
    shutil.rmtree(draft)


def _first_version_from_pipeline(project: Project) -> dict[str, Any]:
    metrics = read_json(project.reports / METRICS)
    version = {
        "version": 1,
        "identity": _about(project.trained)["identity"],
        "published": now(),
        "source": "run",
        "metrics": {name: metrics.get(name) for name in ("roc_auc", "average_precision")},
        "batches": [asdict(batch) for batch in ledger.learned(project)],
        "checksum": file_digest(project.trained),
    }
    stored = {"format": 1, "current": 1, "withdrawn": [], "versions": [version]}
    copy_file(project.trained, project.model)
    write_json(project.history, stored)
    return stored


def _about(model: Path) -> dict[str, Any]:
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(model) as archive:
        return json.loads(archive.read("rarefold.json"))["about"]
    return {}
