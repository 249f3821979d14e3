"""Reading and migrating projects of format 1.

Format 1 kept each version as one model file, the history outside Git, and the decisions on batches
in a separate log. Those files stay until the new history has replaced the old one, so an
interrupted migration simply starts again.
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
    """Return whether this is a clone of a format 1 project, with a trained model but no history.

    Format 1 did not share its history, so such a clone serves the model of the train stage.
    """
    is_evaluated = project.trained.exists() and (project.reports / METRICS).exists()
    return is_evaluated and not project.history.exists() and ignores_models(project)


def from_format_1(project: Project, stored: dict[str, Any]) -> Record:
    """Convert the content of a format 1 `history.json` to a `Record`, without writing anything."""
    try:
        current = stored["current"]
        withdrawn_identities = stored["withdrawn"]
        unknown: Recipe = {"settings": {}, "table": "", "code": ""}
        versions = [
            {"parent": version["version"] - 1 or None, "fit": "", "recipe": unknown, **version}
            for version in stored["versions"]
        ]
        withdrawn = [
            version["version"]
            for version in versions
            if version["identity"] in withdrawn_identities
        ]
        earlier = [number for number in range(1, current) if number not in withdrawn]
    except (LookupError, TypeError):
        raise damaged(project, "is not a history") from None
    converted = {
        "current": current,
        "versions": versions,
        "earlier": earlier,
        "withdrawn": withdrawn,
        "updates": ledger.log_of_format_1(project),
    }
    return parsed_record(project, converted)


def migrate(project: Project, stored: dict[str, Any] | None) -> Record:
    """Rewrite a format 1 project's versions and history in the present format, and return that.

    `stored` is the content of the old `history.json`, or None if the project has none.
    """
    if is_pulled_clone(project):
        stored = _first_version_from_pipeline(project)
    upgrade_ignored(project)
    if stored is None:
        return Record(None, updates=ledger.log_of_format_1(project))
    record = from_format_1(project, stored)
    params = project.params()
    # Format 1 recorded neither the table nor how it was read and split, so assume the present ones.
    recipe = recipe_of(project, params)
    reported_identity = _read_metadata(project.trained).get("identity")
    for version in record.versions:
        old_file = version_folder(project.models, version["version"]).with_suffix(".skops")
        copies = (path for path in (old_file, project.model) if path.is_file())
        intact = next((path for path in copies if file_digest(path) == version["checksum"]), None)
        if intact is None:
            continue
        trained_with = params.model_validate(params.to_dict() | _read_metadata(intact)["params"])
        version["recipe"] = {**recipe, "settings": model_settings(trained_with)}
        has_report = version["identity"] == reported_identity
        _store_as_folder(project, version, intact, has_report)
    record.held_back = [
        version["version"]
        for version in record.versions
        if version["version"] in record.withdrawn and version["source"] == "run"
    ]
    record.commit(project)
    return record


def remove_format_1(project: Project, record: Record) -> None:
    """Delete the format 1 log and model files. Call this only once the new history is written."""
    (project.batches / "log.json").unlink(missing_ok=True)
    for version in record.versions:
        folder = version_folder(project.models, version["version"])
        if folder.exists():
            folder.with_suffix(".skops").unlink(missing_ok=True)


def _store_as_folder(project: Project, version: Version, model: Path, has_report: bool) -> None:
    """Write a format 1 version's folder, with the files in `reports/` if those describe it."""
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
    """Write and return a format 1 history whose only version is the train stage's model."""
    metrics = read_json(project.reports / METRICS)
    version = {
        "version": 1,
        "identity": _read_metadata(project.trained)["identity"],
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


def _read_metadata(model: Path) -> dict[str, Any]:
    """Return a model file's `about_` without loading the model, or {} if it cannot be opened."""
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(model) as archive:
        return json.loads(archive.read("rarefold.json"))["about"]
    return {}
