"""Running DVC and other programs as child processes that never outlive the run."""

import os
import signal
import socket
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rarefold._core.errors import CheckFailed, RarefoldError, StageFailed
from rarefold._core.files import read_json
from rarefold.project.layout import Project
from rarefold.project.tracking import configure_dvc_for_git

# The variable with the id of the process that holds the project's lock for the stages it starts.
OWNER = "RAREFOLD_OWNER"
# Either variable marks a run whose model must not be published. `dvc exp run` sets the second.
EXPERIMENT = "RAREFOLD_EXPERIMENT"
DVC_EXPERIMENT = "DVC_EXP_BASELINE_REV"
# The variable with the address of the Dask scheduler to which the stages send their fits.
CLUSTER = "RAREFOLD_CLUSTER"
# The time between SIGTERM and SIGKILL: enough to clean up, without making Ctrl-C feel stuck.
GRACE_SECONDS = 5
# How long a line of output may wait before it is passed on.
FOLLOW_SECONDS = 0.2


def is_experiment() -> bool:
    """Return whether this process is part of a run whose model must not be published."""
    return EXPERIMENT in os.environ or DVC_EXPERIMENT in os.environ


def is_quiet(arguments: Iterable[str]) -> bool:
    """Return whether a run with these arguments for DVC hides what DVC and the stages print.

    It shows that if they leave stages out, since it then has no verdict to end with.
    """
    given = set(arguments)
    return bool({"-q", "--quiet"} & given) or given <= {"-f", "--force", "--pull"}


def environment() -> dict[str, str]:
    """Return the environment variables with which a child process can run `rarefold`.

    The PATH starts with this Python environment's programs, whether or not it is activated, and
    SHELL names a shell that works.
    """
    folders = [sysconfig.get_path("scripts"), str(Path(sys.argv[0]).resolve().parent)]
    scripts = next((folder for folder in folders if Path(folder, "rarefold").exists()), folders[0])
    return {
        **os.environ,
        "PATH": os.pathsep.join([scripts, os.environ.get("PATH", "")]),
        "SHELL": _usable_shell(os.environ.get("SHELL", "")),
    }


@cache
def _usable_shell(shell: str) -> str:
    """Return `shell` if it runs commands, and otherwise /bin/sh.

    DVC runs each stage in $SHELL, which for a service account is often `nologin`.
    """
    with suppress(OSError):
        # Any status will do that `nologin` and `false` do not return by themselves.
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
    """Start a command and yield its process. On leaving the block, end it and its descendants.

    `options` are passed to `subprocess.Popen`.
    """
    process = subprocess.Popen(
        command, cwd=cwd, start_new_session=True, stdin=subprocess.DEVNULL, **options
    )
    try:
        yield process
    finally:
        for stop_signal in (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, stop_signal)
            with suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)


@contextmanager
def stage_worker(
    project: Project,
    experiment: bool = False,
    quiet: bool = False,
    log: Path | None = None,
    cluster: str | None = None,
) -> Iterator[dict[str, str]]:
    """Start one process to run all the stages, and yield the environment variables for `dvc`.

    With those variables each stage's command hands its work to that process (`cli/worker.py`), so
    the libraries are imported only once. With `experiment`, the stages publish no model. With
    `log`, all that they print is appended to that file. `cluster` is a Dask scheduler's address.
    """
    owner = str(os.getpid())
    variables = {**environment(), OWNER: owner}
    if experiment:
        variables[EXPERIMENT] = "1"
    if cluster:
        variables[CLUSTER] = cluster
    with ExitStack() as stack:
        streams: dict[str, Any] = {"stdout": subprocess.DEVNULL} if quiet else {}
        if log:
            streams = {"stdout": stack.enter_context(log.open("ab")), "stderr": subprocess.STDOUT}
            variables["PYTHONUNBUFFERED"] = "1"  # so that a line shows while its stage still runs
        address = str(Path(stack.enter_context(TemporaryDirectory(prefix="rarefold-")), "worker"))
        # If no socket can be made, each stage runs in its own process.
        with socket.socket(socket.AF_UNIX) as listener, suppress(OSError):
            listener.bind(address)
            listener.listen()
            variables["RAREFOLD_WORKER"] = address
            descriptor = listener.fileno()
            # -P keeps the project's own files from hiding installed packages.
            command = [sys.executable, "-P", "-m", "rarefold.cli.worker", str(descriptor), owner]
            worker = process_group(
                command, project.root, env=variables, pass_fds=[descriptor], **streams
            )
            stack.enter_context(worker)
        yield variables


def dvc(
    project: Project,
    *arguments: str,
    variables: dict[str, str],
    log: Path | None = None,
    on_line: Callable[[str], None] = print,
    quiet: bool = False,
) -> None:
    """Run a DVC command in the project, with the `variables` of a running `stage_worker`.

    With the worker's `log`, `on_line` gets each line that DVC or a stage prints meanwhile. With
    `quiet`, only its warnings and errors show.

    If a stage reports a failed data check or a user's mistake, that error is raised here with its
    message. Any other failure raises `StageFailed`.
    """
    configure_dvc_for_git(project)
    failure_file = project.state / "failure.json"
    failure_file.unlink(missing_ok=True)
    command = [sys.executable, "-P", "-m", "dvc", "--wait-for-lock", *arguments]
    if log:
        status = _run_logged(command, project.root, variables, log, on_line)
    else:
        stdout = subprocess.DEVNULL if quiet else None
        with process_group(command, project.root, env=variables, stdout=stdout) as process:
            status = process.wait()
    if status and failure_file.exists():
        failure = read_json(failure_file)
        error_type = CheckFailed if failure["exit_code"] == CheckFailed.exit_code else RarefoldError
        raise error_type(failure["message"])
    if status:
        raise StageFailed(
            f"`dvc {arguments[0]}` stopped before it finished; see the messages above. The next "
            "run goes on from there."
        )


def _run_logged(
    command: list[str],
    cwd: Path,
    variables: dict[str, str],
    log: Path,
    on_line: Callable[[str], None],
) -> int:
    """Run a command that appends to `log`, pass on the file's new lines, and return its status.

    A pipe would not do: the worker writes to the same place, and outlives the command.
    """
    with log.open("ab") as output, log.open("rb") as written:
        written.seek(0, os.SEEK_END)
        streams = {"stdout": output, "stderr": subprocess.STDOUT}
        with process_group(command, cwd, env=variables, **streams) as process:
            status = None
            unfinished = b""
            while status is None:
                with suppress(subprocess.TimeoutExpired):
                    status = process.wait(FOLLOW_SECONDS)
                lines = (unfinished + written.read()).replace(b"\r", b"\n").split(b"\n")
                unfinished = lines.pop() if status is None else b""
                for line in filter(bytes.strip, lines):
                    on_line(line.decode(errors="replace"))
            return status
