"""Running the pipeline, and running one stage for DVC."""

import os
from contextlib import nullcontext
from importlib import import_module

import psutil

from rarefold._core.errors import RarefoldError, StageFailed, warn
from rarefold._core.files import write_json
from rarefold._core.lifetime import exit_with, quick_imports
from rarefold.project.layout import Project, stage_module
from rarefold.project.run.code_versions import refresh
from rarefold.project.run.processes import OWNER, dvc, is_experiment, is_quiet, stage_worker
from rarefold.project.tracking import note_git, pointer
from rarefold.project.versions.publishing import publish_trained, settled
from rarefold.project.versions.reading import read_record

WHOLE_RUN = {"-f", "--force", "-q", "--quiet", "-v", "--verbose", "--pull"}


def prepare(project: Project, experiment: bool = False) -> None:
    """Check the parameters and bring the stages' inputs up to date, under the lock."""
    params = project.params()
    for key, name in (("path", params.data.path), ("test", params.data.test)):
        data = project.root / (name or "")
        if not data.exists() and not pointer(data).exists():
            raise RarefoldError(f"data.{key} names {data}, and there is no such file.")
    note_git(project)
    refresh(project, params)
    if not experiment:
        settled(project)


def run(project: Project, *arguments: str) -> int | None:
    """`dvc repro`. Returns the live version, unless the arguments may have left stages out."""
    with project.lock():
        return reproduce(project, *arguments)


def reproduce(project: Project, *arguments: str) -> int | None:
    """The caller holds the project's lock."""
    with stage_worker(project, quiet=is_quiet(arguments)) as variables:
        return reproduce_with(variables, project, *arguments)


def reproduce_with(variables: dict[str, str], project: Project, *arguments: str) -> int | None:
    """`variables` are those of a worker that has been started."""
    prepare(project)
    before = read_record(project).current
    try:
        dvc(project, "repro", *arguments, variables=variables)
    except StageFailed as error:
        raise StageFailed(f"{error} {live_since(project, before)}".strip()) from None
    return publish_trained(project) if set(arguments) <= WHOLE_RUN else None


def live_since(project: Project, before: int | None) -> str:
    """What a run that failed has left live."""
    if (current := read_record(project).current) is None:
        return ""
    if current == before:
        return f"The published model is unchanged: version {current}."
    return f"It had already published version {current}, which is live."


def catch_up(project: Project) -> None:
    """After an update, run the stages, so that `dvc.lock` and a clone have the new version too."""
    if not (project.root / "dvc.lock").exists():
        return
    try:
        reproduce(project, "--quiet")
    except (RarefoldError, OSError) as error:
        warn(f"The update is published, but the stages could not be brought up to date: {error}")


def run_stage(project: Project, stage: str) -> None:
    """What `dvc.yaml` calls."""
    owner, ancestors = os.environ.get(OWNER), psutil.Process().parents()
    # DVC is the parent, or the grandparent where its shell stays.
    exit_with(
        [parent.pid for parent in ancestors[: 1 + _is_shell(ancestors[0])]]
        + ([int(owner)] if owner else [])
    )
    try:
        # The second lock waits for a killed run's stage to notice, and to stop writing.
        with nullcontext() if owner else project.lock(), project.lock(60, "stage"):
            params = project.params()
            if refresh(project, params) and stage != "validate":
                print("Rarefold or a library has changed, so the next run repeats every stage.")
            if not owner and not is_experiment():
                settled(project)
            with quick_imports():
                module = import_module(stage_module(stage))
            project.interim(stage).parent.mkdir(parents=True, exist_ok=True)
            module.run(project, params)
    except RarefoldError as error:
        if not owner:
            raise
        write_json(
            project.state / "failure.json", {"exit_code": error.exit_code, "message": str(error)}
        )
        # The owner prints the message, after DVC's own, where the user looks.
        raise SystemExit(error.exit_code) from None


def _is_shell(process: psutil.Process) -> bool:
    return "-c" in process.cmdline()[1:4] and "python" not in process.name()
