"""The Prefect flows that learn from the files in one inbox folder, and score those in another."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from prefect import flow, get_run_logger

from rarefold._core.errors import CheckFailed, RarefoldError, StageFailed
from rarefold._core.findings import OpenQuestions
from rarefold.orchestration.tasks import (
    WAIT_SECONDS,
    as_task,
    is_transient,
    one_run_at_a_time,
    show,
    show_checks,
)
from rarefold.parameters.params import Params
from rarefold.project.data.inbox import StillChanging, attempt, file_away, settled_files
from rarefold.project.layout import Project
from rarefold.project.run.running import catch_up
from rarefold.project.versions.publishing import recovered_history

# The sections that an update may override. Any other would change the model itself.
OVERRIDABLE_SECTIONS = ("update", "validate", "schedule")


@flow(name="rarefold-update")
@one_run_at_a_time
def update(project: str = ".", overrides: dict[str, Any] | None = None) -> list[str]:
    """Learn from each labelled file in the inbox, and return the status of each.

    A rejected batch fails the run, but only after the other files have been processed.
    """
    home = Project.find(project)
    params = home.params(overrides)
    for key in overrides or {}:
        if key.split(".")[0] not in OVERRIDABLE_SECTIONS:
            raise RarefoldError(
                f"An update cannot override {key}: `dvc repro` could not reproduce its model."
            )
    statuses = []

    def process(path: Path) -> None:
        # Imported here, since most scheduled runs find the inbox empty.
        from rarefold.project.versions.intake import Rejected
        from rarefold.project.versions.update import update as learn

        task = as_task(lambda file: learn(home, params, file), f"update {path.name}", params)
        try:
            outcome = task(path)
        except Rejected as error:
            _show_decision(error.checks, str(error).splitlines())
            raise
        _show_decision(outcome.checks, outcome.lines())
        statuses.append(outcome.status)

    def reject(path: Path, error: Exception, reason: str) -> bool:
        """Return whether the error is the file's fault, and log an unexpected one as rejected."""
        from rarefold.project.versions.update import record_rejection

        if isinstance(error, RarefoldError):
            # An open question, like any other error, is about the project.
            return isinstance(error, CheckFailed) and not isinstance(error, OpenQuestions)
        record_rejection(recovered_history(home), path, reason)
        return True

    with home.lock(WAIT_SECONDS):
        try:
            _process_inbox(home.root / params.schedule.update_inbox, params, process, reject)
        finally:
            if "published" in statuses:
                catch_up(home)
    return statuses


def _show_decision(checks: list[Any], sentences: list[str]) -> None:
    """Log the decision on a batch, and publish it and the checks as Prefect artifacts."""
    get_run_logger().info("%s", "\n".join(sentences))
    show_checks(checks, "batch-checks")
    show("update-decision", [], sentences)


@flow(name="rarefold-score")
@one_run_at_a_time
def score(project: str = ".", overrides: dict[str, Any] | None = None) -> list[str]:
    """Write predictions for each file in the inbox to the outbox, and return their paths.

    A file with doubtful rows is answered and marked too. With `schedule.strict` it fails the run.
    """
    home = Project.find(project)
    params = home.params(overrides)
    written = []

    def process(path: Path) -> None:
        from rarefold.serving.journal.access import JournalAccess
        from rarefold.serving.opening import ModelSource
        from rarefold.serving.scoring.outbox import score_to_outbox
        from rarefold.serving.scoring.predict import REMEDY, marked_in

        source = ModelSource(home)
        try:
            journal = JournalAccess.of(home, params.journal)
            scorer = source.open(journal)
        except RarefoldError as error:
            raise StageFailed(str(error)) from None  # not the file's fault, so it must stay
        outbox, strict = home.root / params.schedule.outbox, params.schedule.strict

        def predict(file: Path) -> Any:
            return score_to_outbox(home, scorer, file, outbox, strict)

        with journal:
            scored, output = as_task(predict, f"score {path.name}", params)(path)
        written.append(str(output))
        row = {"file": path.name, "rows": scored.rows, "alarms": scored.alarms}
        row |= {"doubtful": scored.doubtful, "version": scorer.model.version, "output": output}
        show("predictions", [row], [*scored.findings, *source.notices()])
        if strict:
            scored.require_sound(f"{marked_in(path, scored, output)} {REMEDY}")

    with home.lock(WAIT_SECONDS, "score"):
        _process_inbox(home.root / params.schedule.score_inbox, params, process, lambda *_: True)
    return written


def _process_inbox(
    inbox: Path,
    params: Params,
    process: Callable[[Path], None],
    reject: Callable[[Path, Exception, str], bool],
) -> None:
    """Call `process` on each complete file and move it to `done/` or `rejected/`.

    A failure does not stop the later files, and is raised at the end. The file stays for the next
    run if the fault is transient, or if `reject(path, error, reason)` returns False.
    """
    rejections = []
    faults = []
    for path in settled_files(inbox, params.schedule.settle_seconds):
        try:
            with attempt(path):
                process(path)
        except StillChanging:
            continue
        except Exception as error:
            is_expected = isinstance(error, RarefoldError)
            reason = str(error) if is_expected else f"{path.name} could not be processed: {error!r}"
            if _is_transient_fault(error, path) or not reject(path, error, reason):
                faults.append(error)
                continue
            rejections.append(reason)
            file_away(path, "rejected", reason)
        else:
            file_away(path, "done")
    if faults:
        raise faults[0]
    if rejections:
        raise CheckFailed("\n".join(rejections))


def _is_transient_fault(error: Exception, path: Path) -> bool:
    """Return whether the machine is to blame. A file that may not be read is the file's fault."""
    is_unreadable = isinstance(error, PermissionError) and error.filename in (path, str(path))
    return is_transient(error) and not is_unreadable
