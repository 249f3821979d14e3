"""Putting files under DVC, so that `dvc push` carries them."""

import logging
from contextlib import chdir, suppress
from pathlib import Path
from typing import Any

from rarefold._core.errors import RarefoldError
from rarefold._core.files import write_text
from rarefold.project.layout import Project

NO_GIT = "[core]\n    no_scm = true\n"


def pointer(path: Path) -> Path:
    """The small file that Git keeps in the place of `path`."""
    return path.with_name(f"{path.name}.dvc")


def track(project: Project, path: Path) -> None:
    """`dvc add`, in this process."""
    from dvc.exceptions import DvcException
    from dvc.repo import Repo, lock_repo

    note_git(project)
    logger = logging.getLogger("dvc")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with chdir(project.root), Repo(_wait_for_lock=True) as repo, lock_repo(repo):
            # DVC would take a path with some characters in it for a pattern or an address.
            target = f"./{path.relative_to(project.root)}"
            if path.is_relative_to(project.models):
                _add_outside_the_stages(repo, target)
            else:
                repo.add(target, relink=False)
    except DvcException as error:
        if isinstance(error.__cause__, OSError):
            raise error.__cause__ from None
        raise RarefoldError(f"DVC cannot keep {path}: {' '.join(str(error).split())}") from None
    finally:
        logger.setLevel(level)


def _add_outside_the_stages(repo: Any, target: str) -> None:
    """`repo.add`, without reading every stage and pointer to see whether one has that output."""
    from dvc.utils import resolve_paths

    file, folder, name = resolve_paths(repo, target)
    with repo.scm_context():
        stage = repo.stage.create(
            single_stage=True, validate=False, fname=file, wdir=folder, outs=[name]
        )
        stage.add_outs(relink=False)
        stage.dump()


def mend_after_kill(project: Project) -> None:
    """DVC empties a file before it writes it, and stops at one that a kill left empty."""
    pointers = [*project.batches.glob("*.dvc"), *project.models.glob("*.dvc")]
    for path in (*pointers, project.root / ".dvc/tmp/rwlock"):
        with suppress(FileNotFoundError):
            if not path.stat().st_size:
                path.unlink()


def note_git(project: Project) -> None:
    """DVC refuses a folder outside Git, such as a zip download, unless it is told."""
    local = project.root / ".dvc/config.local"
    text = local.read_text() if local.exists() else ""
    if any((folder / ".git").exists() for folder in (project.root, *project.root.parents)):
        if NO_GIT in text:
            write_text(local, text.replace(NO_GIT, ""))
    elif "no_scm" not in text:
        write_text(local, text.replace("[core]\n", NO_GIT) if "[core]\n" in text else text + NO_GIT)
