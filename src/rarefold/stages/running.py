"""Running the pipeline, and running one stage for DVC."""

import gc
import os
from contextlib import nullcontext
from importlib import import_module

import psutil

from rarefold.errors import RarefoldError
from rarefold.files import write_json
from rarefold.lifetime import exit_with
from rarefold.project.code_versions import refresh
from rarefold.project.layout import Project, stage_module
from rarefold.project.processes import OWNER, dvc
from rarefold.versions.publishing import publish_trained


def prepare(project: Project) -> None:
    """Check the parameters and bring the file of versions up to date, under the lock."""
    params = project.params()
    data = project.root / params.data.path
    if not data.exists() and not data.with_name(f"{data.name}.dvc").exists():
        raise RarefoldError(f"data.path names {data}, and there is no such file.")
    refresh(project, params)
    for folder in (project.model.parent, project.batches, project.reports):
        for leftover in [*folder.glob(".partial-*"), *folder.glob("versions/.partial-*")]:
            leftover.unlink(missing_ok=True)


def run(project: Project, *arguments: str) -> int | None:
    """`dvc repro`. Returns the published version, unless the arguments may have left stages out."""
    with project.lock():
        prepare(project)
        dvc(project, "repro", *arguments)
        whole = set(arguments) <= {"-f", "--force", "-q", "--quiet", "-v", "--verbose", "--pull"}
        return publish_trained(project) if whole else None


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
            # Collecting garbage during the imports adds a quarter to their time.
            gc.disable()
            module = import_module(stage_module(stage))
            gc.freeze()
            gc.enable()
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
