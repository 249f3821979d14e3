"""Running the pipeline with other parameters in a copy, so that the project stays as it is."""

import shutil
from pathlib import Path
from typing import Any

from rarefold._core.files import digest, write_text
from rarefold.project.layout import Project, edited_params

# The copy is in .rarefold/runs/NAME/, has no Git repository, and uses the project's DVC cache.
DVC_CONFIG = (
    "[core]\n    no_scm = true\n    analytics = false\n    check_update = false\n"
    "[cache]\n    dir = ../../../../.dvc/cache\n"
)


def run_folder(project: Project, overrides: dict[str, Any]) -> Project:
    """Create and return a copy of the project under `.rarefold/runs/`, with `overrides` applied.

    The copy links to the project's data and modules, and uses the same DVC cache.
    """
    params = project.params(overrides)
    copy = Project(project.state / "runs" / digest(overrides))
    changes = dict(overrides)
    for key in ("path", "test", "events"):
        name = getattr(params.data, key)
        if not name:
            continue
        if Path(name).is_absolute() or ".." in Path(name).parts:
            changes[f"data.{key}"] = str((project.root / name).resolve())
        else:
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
        # The run imports the user's methods from its own folder, so link them there.
        for source in project.root.iterdir():
            if source.suffix == ".py" or source.name == module:
                _link(source, copy.root / source.name)
    write_text(copy.root / ".dvc/config", DVC_CONFIG)
    return copy


def _link(source: Path, link: Path) -> None:
    """Make a symbolic link to `source`, replacing any file at `link`."""
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(source)
