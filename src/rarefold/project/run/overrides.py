"""Running the pipeline with other parameters, without touching the project."""

import shutil
from pathlib import Path
from typing import Any

from rarefold._core.files import digest, write_text
from rarefold.project.layout import Project, edited_params


def run_folder(project: Project, overrides: dict[str, Any]) -> Project:
    """A copy of the project under `.rarefold/runs/` that shares its data and DVC's cache."""
    params = project.params(overrides)
    copy, changes = Project(project.state / "runs" / digest(overrides)), dict(overrides)
    for key, name in (("data.path", params.data.path), ("data.test", params.data.test)):
        if name and ((data := Path(name)).is_absolute() or ".." in data.parts):
            changes[key] = str((project.root / data).resolve())
        elif name:
            _link(project.root / name, copy.root / name)
    write_text(copy.root / "params.yaml", edited_params(project.root / "params.yaml", changes))
    shutil.copytree(project.root / "expectations", copy.root / "expectations", dirs_exist_ok=True)
    for name in ("dvc.yaml", "dvc.lock"):
        if (project.root / name).exists():
            shutil.copyfile(project.root / name, copy.root / name)
    for batch in project.batches.iterdir():
        if batch.suffix != ".dvc" and not batch.name.startswith("."):
            _link(batch, copy.batches / batch.name)
    for module in {path.partition(".")[0] for path in params.class_paths().values()}:
        # The run imports the user's own methods from its folder, where it finds the project's.
        for source in project.root.iterdir():
            if source.suffix == ".py" or source.name == module:
                _link(source, copy.root / source.name)
    settings = (
        "[core]\n    no_scm = true\n    analytics = false\n    check_update = false\n"
        "[cache]\n    dir = ../../../../.dvc/cache\n"
    )
    write_text(copy.root / ".dvc/config", settings)
    return copy


def _link(source: Path, link: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(source)
