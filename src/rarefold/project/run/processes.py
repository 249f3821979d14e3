"""Running DVC and other programs, so that nothing outlives the run."""

import os
import signal
import socket
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rarefold._core.errors import CheckFailed, RarefoldError, StageFailed
from rarefold._core.files import read_json
from rarefold.project.layout import Project
from rarefold.project.tracking import note_git

# The process that holds the project's lock for the stages that it starts.
OWNER = "RAREFOLD_OWNER"
# Set for a run whose model is not to be published. `dvc exp run` sets the second.
EXPERIMENT, DVC_EXPERIMENT = "RAREFOLD_EXPERIMENT", "DVC_EXP_BASELINE_REV"
GRACE_SECONDS = 5


def is_experiment() -> bool:
    return EXPERIMENT in os.environ or DVC_EXPERIMENT in os.environ


def is_quiet(arguments: Iterable[str]) -> bool:
    return bool({"-q", "--quiet"} & set(arguments))


def environment() -> dict[str, str]:
    """This environment's programs first on the PATH, whether or not it is activated."""
    folders = [sysconfig.get_path("scripts"), str(Path(sys.argv[0]).resolve().parent)]
    found = [folder for folder in folders if Path(folder, "rarefold").exists()] or folders[:1]
    return {
        **os.environ,
        "PATH": os.pathsep.join([found[0], os.environ.get("PATH", "")]),
        "SHELL": _usable_shell(os.environ.get("SHELL", "")),
    }


@cache
def _usable_shell(shell: str) -> str:
    """DVC runs each stage in $SHELL, and a service account's runs nothing."""
    with suppress(OSError):
        trial = subprocess.run(
            [shell, "-c", "exit 7"], stdin=subprocess.DEVNULL, capture_output=True
        )
        if trial.returncode == 7:
            return shell
    return "/bin/sh"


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


@contextmanager
def stage_worker(
    project: Project, experiment: bool = False, quiet: bool = False
) -> Iterator[dict[str, str]]:
    """Start `cli/worker.py`, and yield the variables with which `dvc` gives it the stages."""
    variables = {**environment(), OWNER: str(os.getpid())} | (
        {EXPERIMENT: "1"} if experiment else {}
    )
    with ExitStack() as stack:
        address = str(Path(stack.enter_context(TemporaryDirectory(prefix="rarefold-")), "worker"))
        # Where no socket can be made, each stage runs in its own process.
        with socket.socket(socket.AF_UNIX) as listener, suppress(OSError):
            listener.bind(address)
            listener.listen()
            variables["RAREFOLD_WORKER"], number = address, listener.fileno()
            # -P keeps the project's own files from hiding installed packages.
            command = [
                sys.executable,
                "-P",
                "-m",
                "rarefold.cli.worker",
                str(number),
                variables[OWNER],
            ]
            stack.enter_context(
                process_group(
                    command,
                    project.root,
                    env=variables,
                    pass_fds=[number],
                    stdout=subprocess.DEVNULL if quiet else None,
                )
            )
        yield variables


def dvc(project: Project, *arguments: str, variables: dict[str, str] | None = None) -> None:
    """Run a DVC command. A stage's own error comes back as the kind that it was."""
    note_git(project)
    note = project.state / "failure.json"
    note.unlink(missing_ok=True)
    command = [sys.executable, "-P", "-m", "dvc", "--wait-for-lock", *arguments]
    with process_group(
        command, project.root, **({"env": variables} if variables else {})
    ) as process:
        status = process.wait()
    if status and note.exists():
        failure = read_json(note)
        kind = CheckFailed if failure["exit_code"] == CheckFailed.exit_code else RarefoldError
        raise kind(failure["message"])
    if status:
        raise StageFailed(
            f"`dvc {arguments[0]}` stopped before it finished; see the messages above. The next "
            "run goes on from there."
        )
