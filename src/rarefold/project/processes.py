"""Running DVC and other programs, so that nothing outlives the run."""

import os
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rarefold.errors import CheckFailed, RarefoldError, StageFailed
from rarefold.files import read_json, write_text
from rarefold.project.layout import Project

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
