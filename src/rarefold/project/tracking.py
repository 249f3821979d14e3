"""Putting files under DVC's control, so that `dvc push` uploads them."""

import logging
from contextlib import chdir, suppress
from pathlib import Path
from typing import Any

from rarefold._core.errors import RarefoldError
from rarefold._core.files import narrow, no_wider_than, with_contents, write_text
from rarefold.project.layout import Project

NO_GIT = "[core]\n    no_scm = true\n"
# The folders that hold rows, or what is made of them.
FOLDERS_OF_ROWS = ("data", "models", "reports", ".rarefold", ".dvc/cache")


def pointer(path: Path) -> Path:
    """Return the path of the small `.dvc` file that Git keeps in place of `path`."""
    return path.with_name(f"{path.name}.dvc")


def close_like(project: Project, sources: list[Path]) -> None:
    """Close the project's folders of rows to all who may not read one of the sources.

    The files' own modes would not do: DVC makes all that it caches readable to everyone.
    """
    with no_wider_than(with_contents(sources)):
        narrow(project.root / name for name in FOLDERS_OF_ROWS)


def track(project: Project, path: Path) -> None:
    """Add a file or folder to DVC, as `dvc add` does, but without starting a process.

    Models are not added where Git ignores their history, since no clone could then use them.
    """
    from dvc.dvcfile import is_git_ignored
    from dvc.exceptions import DvcException
    from dvc.repo import Repo, lock_repo

    configure_dvc_for_git(project)
    if not path.is_relative_to(project.models):
        close_like(project, [path])
    logger = logging.getLogger("dvc")
    original_level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with chdir(project.root), Repo(_wait_for_lock=True) as repo, lock_repo(repo):
            # Without "./", DVC takes a name with certain characters for a pattern or a URL.
            target = f"./{path.relative_to(project.root)}"
            if not path.is_relative_to(project.models):
                repo.add(target, relink=False)
            elif not is_git_ignored(repo, str(project.history)):
                _add_without_overlap_check(repo, target)
    except DvcException as error:
        if isinstance(error.__cause__, OSError):
            raise error.__cause__ from None
        raise RarefoldError(f"DVC cannot keep {path}: {' '.join(str(error).split())}") from None
    finally:
        logger.setLevel(original_level)


def commit_reports(project: Project) -> None:
    """Record the evaluate stage's files under `reports/` in `dvc.lock`, as they now are.

    Otherwise `dvc pull` and `dvc checkout` would bring back the report that a rollback replaced.
    Unlike `dvc commit`, this leaves the stage out of date if its dependencies have changed.
    """
    from dvc.exceptions import DvcException
    from dvc.repo import Repo, lock_repo

    if not (project.root / "dvc.lock").exists():
        return
    configure_dvc_for_git(project)
    try:
        with chdir(project.root), Repo(_wait_for_lock=True) as repo, lock_repo(repo):
            stage = repo.stage.load_one("dvc.yaml", "evaluate")
            reports = [out for out in stage.outs if out.def_path.startswith("reports/")]
            if all(out.hash_info and out.exists for out in reports):
                for out in reports:
                    out.save()
                    out.commit(relink=False)
                stage.dump(update_pipeline=False)
    except DvcException as error:
        raise RarefoldError(" ".join(str(error).split())) from None


def _add_without_overlap_check(repo: Any, target: str) -> None:
    """Add a path that is known to be no stage's output.

    `repo.add` would read every stage and `.dvc` file to check that, which is slow.
    """
    from dvc.utils import resolve_paths

    file, folder, name = resolve_paths(repo, target)
    with repo.scm_context():
        stage = repo.stage.create(
            single_stage=True, validate=False, fname=file, wdir=folder, outs=[name]
        )
        stage.add_outs(relink=False)
        stage.dump()


def repair_after_kill(project: Project) -> None:
    """Delete the `.dvc` files and DVC's lock file if a killed run left them empty.

    DVC truncates a file before it writes it, and later refuses to work if one is empty.
    """
    pointers = [*project.batches.glob("*.dvc"), *project.models.glob("*.dvc")]
    for path in (*pointers, project.root / ".dvc/tmp/rwlock"):
        with suppress(FileNotFoundError):
            if not path.stat().st_size:
                path.unlink()


def configure_dvc_for_git(project: Project) -> None:
    """Set DVC's local `no_scm` option if the project is outside Git, and remove it otherwise.

    Without that option DVC refuses a folder that has no repository, such as a zip download.
    """
    config = project.root / ".dvc/config.local"
    text = config.read_text() if config.exists() else ""
    is_in_git = any((folder / ".git").exists() for folder in (project.root, *project.root.parents))
    if is_in_git:
        if NO_GIT in text:
            write_text(config, text.replace(NO_GIT, ""))
    elif "no_scm" not in text:
        has_core_section = "[core]\n" in text
        write_text(config, text.replace("[core]\n", NO_GIT) if has_core_section else text + NO_GIT)
