"""Running the whole pipeline through DVC, and running one stage when DVC asks for it."""

import os
import shutil
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import psutil

from rarefold._core.cluster import sending_fits
from rarefold._core.errors import CheckFailed, RarefoldError, StageFailed, warn
from rarefold._core.files import digest, write_json, write_text
from rarefold._core.lifetime import exit_with, quick_imports
from rarefold.features.encoder_files import training_in
from rarefold.parameters.params import Params
from rarefold.project.layout import Project, edited_params, stage_module
from rarefold.project.run.code_versions import methods_versions, refresh
from rarefold.project.run.processes import (
    CLUSTER,
    DVC_EXPERIMENT,
    OWNER,
    dvc,
    is_experiment,
    is_quiet,
    stage_worker,
)
from rarefold.project.tracking import configure_dvc_for_git, pointer
from rarefold.project.versions.publishing import publish_trained, recovered_history
from rarefold.project.versions.reading import read_record

# The arguments of `dvc repro` that leave no stage out.
WHOLE_RUN = {"-f", "--force", "-q", "--quiet", "-v", "--verbose", "--pull"}
# How long a stage waits for a killed run's stage to notice the kill and stop writing.
STAGE_LOCK_SECONDS = 60


def prepare(project: Project, experiment: bool = False) -> None:
    """Check the parameters and the data paths, and bring the stages' dependencies up to date.

    Outside an experiment, this also completes any interrupted publication. The caller holds the
    project's lock.
    """
    params = project.params()
    for key, name in (("path", params.data.path), ("test", params.data.test)):
        data = project.root / (name or "")
        if not data.exists() and not pointer(data).exists():
            raise RarefoldError(f"data.{key} names {data}, and there is no such file.")
    configure_dvc_for_git(project)
    refresh(project, params)
    if not experiment:
        recovered_history(project)


def run(project: Project, *arguments: str) -> int | None:
    """Lock the project, run `dvc repro` with these arguments, and return the live version number.

    The result is None if the arguments may have left stages out.
    """
    with project.lock():
        return reproduce(project, *arguments)


def reproduce(project: Project, *arguments: str) -> int | None:
    """Run `dvc repro` as `run` does, for a caller that already holds the project's lock."""
    quiet = is_quiet(arguments)
    with stage_worker(project, quiet=quiet) as variables:
        return reproduce_with(variables, project, *arguments, quiet=quiet)


def reproduce_with(
    variables: dict[str, str], project: Project, *arguments: str, quiet: bool = False
) -> int | None:
    """Run `dvc repro` as `reproduce` does, with the variables of a running `stage_worker`."""
    prepare(project)
    if address := variables.get(CLUSTER):
        with _on_cluster(address, project.params()):
            pass  # a cluster that cannot be used stops the run before its first stage
    live_before = read_record(project).current
    try:
        dvc(project, "repro", *arguments, variables=variables, quiet=quiet)
    except CheckFailed as error:
        raise CheckFailed(
            f"{error}\n\n{describe_live_version(project, live_before)}".strip()
        ) from None
    except StageFailed as error:
        raise StageFailed(
            f"{error} {describe_live_version(project, live_before)}".strip()
        ) from None
    return publish_trained(project) if set(arguments) <= WHOLE_RUN else None


def describe_live_version(project: Project, before: int | None) -> str:
    """Return a sentence that says which version is live after a failed run, or "" if none is.

    `before` is the version that was live when the run began.
    """
    current = read_record(project).current
    if current is None:
        return ""
    if current == before:
        return f"The published model is unchanged: version {current}."
    return f"It had already published version {current}, which is live."


def catch_up(project: Project) -> None:
    """Rerun the stages after an update, so that `dvc.lock` matches the new version.

    A failure only gives a warning, since the update is already published.
    """
    if not (project.root / "dvc.lock").exists():
        return
    try:
        reproduce(project, "--quiet")
    except (RarefoldError, OSError) as error:
        warn(f"The update is published, but the stages could not be brought up to date: {error}")


def run_stage(project: Project, stage: str) -> None:
    """Run one stage in this process, as `rarefold stage NAME` in `dvc.yaml` asks.

    The process ends itself if DVC dies, or the `rarefold run` that started DVC.
    """
    owner = os.environ.get(OWNER)
    ancestors = psutil.Process().parents()
    # DVC is the parent, or the grandparent if its shell stays between them.
    watched = [parent.pid for parent in ancestors[: 2 if _is_shell(ancestors[0]) else 1]]
    if owner:
        watched.append(int(owner))
    exit_with(watched)
    try:
        # An owner already holds the project's lock.
        with nullcontext() if owner else project.lock(), project.lock(STAGE_LOCK_SECONDS, "stage"):
            params = project.params()
            if refresh(project, params) and stage != "validate":
                print("Rarefold or a library has changed, so the next run repeats every stage.")
            if not owner and not is_experiment():
                recovered_history(project)
            with quick_imports():
                module = import_module(stage_module(stage))
            project.interim(stage).parent.mkdir(parents=True, exist_ok=True)
            # An experiment in a temporary folder uses the embeddings of the project that it copies.
            copied = os.environ.get("DVC_ROOT") if DVC_EXPERIMENT in os.environ else None
            address = os.environ.get(CLUSTER) if stage in ("train", "evaluate") else None
            with training_in(Path(copied or project.root)), _on_cluster(address, params):
                module.run(project, params)
            if stage == "evaluate" and DVC_EXPERIMENT in os.environ:
                _leave_evaluate_out_of_date(project)
    except RarefoldError as error:
        if not owner:
            raise
        # The owner prints the message after DVC's own output, where the user will see it.
        failure = {"exit_code": error.exit_code, "message": str(error)}
        write_json(project.state / "failure.json", failure)
        raise SystemExit(error.exit_code) from None


def _on_cluster(address: str | None, params: Params) -> AbstractContextManager[None]:
    """Return a context in which fits go to the Dask scheduler at `address`, if there is one."""
    fingerprint = partial(methods_versions, tuple(sorted(params.class_paths().values())))
    return sending_fits(address, fingerprint) if address else nullcontext()


def _leave_evaluate_out_of_date(project: Project) -> None:
    """Make `dvc repro` run the evaluate stage again, and so publish, after a DVC experiment.

    DVC has already recorded the train stage's folder, and now records it with this note in it as a
    dependency. The note goes when DVC restores that folder. Its copy among evaluate's own outputs
    puts it in DVC's cache, so that DVC removes it without asking.
    """
    for stage in ("train", "evaluate"):
        write_text(project.interim(stage) / "unpublished", "An experiment made this model.\n")


def _is_shell(process: psutil.Process) -> bool:
    """Return whether the process is a shell that runs one command, as in `sh -c COMMAND`."""
    return "-c" in process.cmdline()[1:4] and "python" not in process.name()


# Running the pipeline with other parameters in a copy, so that the project stays as it is.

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
