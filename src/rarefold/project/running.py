"""Running DVC, and running one stage for it, so that nothing outlives the run."""

import gc
import os
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import psutil

from rarefold.errors import CheckFailed, RarefoldError, StageFailed
from rarefold.files import read_json, write_json, write_text
from rarefold.lifetime import exit_with
from rarefold.project.fingerprints import STAGES, refresh, stage_module
from rarefold.project.layout import Project
from rarefold.project.publishing import publish_trained

# The process that holds the project's lock for the stages that it starts.
OWNER = "RAREFOLD_OWNER"
NO_GIT = "[core]\n    no_scm = true\n"
GRACE_SECONDS = 5


def environment() -> dict[str, str]:
    """This environment's programs first on the PATH, whether or not it is activated."""
    folders = [sysconfig.get_path("scripts"), str(Path(sys.argv[0]).resolve().parent)]
    found = [folder for folder in folders if Path(folder, "rarefold").exists()] or folders[:1]
    return {**os.environ, "PATH": os.pathsep.join([found[0], os.environ.get("PATH", "")])}


@contextmanager
def process_group(
    command: list[str], cwd: Path, **options: Any
) -> Iterator[subprocess.Popen[bytes]]:
    """Start a command, and end it with all that it started when the block is left."""
    settings = {"env": {**environment(), OWNER: str(os.getpid())}, **options}
    process = subprocess.Popen(
        command, cwd=cwd, start_new_session=True, stdin=subprocess.DEVNULL, **settings
    )
    try:
        yield process
    finally:
        for stop in (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, stop)
            with suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)


def dvc(project: Project, *arguments: str) -> None:
    """Run a DVC command. A stage's own error comes back as the kind that it was."""
    _note_git(project)
    note = project.state / "failure.json"
    note.unlink(missing_ok=True)
    command = [sys.executable, "-m", "dvc", "--wait-for-lock", *arguments]
    with process_group(command, project.root) as process:
        status = process.wait()
    if status and note.exists():
        failure = read_json(note)
        kind = CheckFailed if failure["exit_code"] == CheckFailed.exit_code else RarefoldError
        raise kind(failure["message"])
    if status:
        raise StageFailed(
            f"`dvc {arguments[0]}` stopped before it finished; see the messages above. The "
            "published model is unchanged, and the next run goes on from there."
        )


def _note_git(project: Project) -> None:
    """DVC refuses a folder outside Git, such as a zip download, unless it is told."""
    local = project.root / ".dvc/config.local"
    text = local.read_text() if local.exists() else ""
    if any((folder / ".git").exists() for folder in (project.root, *project.root.parents)):
        if NO_GIT in text:
            write_text(local, text.replace(NO_GIT, ""))
    elif "no_scm" not in text:
        write_text(local, text.replace("[core]\n", NO_GIT) if "[core]\n" in text else text + NO_GIT)


def prepare(project: Project) -> None:
    """Check the parameters and bring the code fingerprints up to date, under the lock."""
    data = project.root / project.params().data.path
    if not data.is_file() and not data.with_name(f"{data.name}.dvc").exists():
        raise RarefoldError(f"data.path names {data}, and there is no such file.")
    for stage in STAGES:
        refresh(project, stage)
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
        [one.pid for one in ancestors[: 1 + _is_shell(ancestors[0])]]
        + ([int(owner)] if owner else [])
    )
    try:
        # The second lock waits for a killed run's stage to notice, and to stop writing.
        with nullcontext() if owner else project.lock(), project.lock(60, "stage"):
            params = project.params()
            refresh(project, stage)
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
