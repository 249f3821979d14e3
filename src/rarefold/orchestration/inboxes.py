"""The flows that take files from the inboxes."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from prefect import flow, get_run_logger

from rarefold._core.errors import CheckFailed, RarefoldError, StageFailed
from rarefold._core.files import free_path
from rarefold.orchestration.tasks import (
    WAIT_SECONDS,
    as_task,
    is_passing,
    show,
    show_checks,
)
from rarefold.parameters.params import Params
from rarefold.project.data.inbox import StillChanging, attempt, file_away, settled_files, unchanged
from rarefold.project.layout import Project
from rarefold.project.run.running import catch_up
from rarefold.project.versions.publishing import settled
from rarefold.project.versions.reading import current_model, notices, read_record


@flow(name="rarefold-update")
def update(project: str = ".", overrides: dict[str, Any] | None = None) -> list[str]:
    """Learn from each labelled file in the inbox, and return what became of each.

    A rejected batch fails the run, after the other files have been taken.
    """
    home, statuses = Project.find(project), []
    params = home.params(overrides)
    if others := [
        key
        for key in overrides or {}
        if key.split(".")[0] not in ("update", "validate", "schedule")
    ]:
        raise RarefoldError(
            f"An update cannot override {others[0]}: `dvc repro` could not reproduce its model."
        )

    def take(path: Path) -> None:
        # Imported here, since most scheduled runs find the inbox empty.
        from rarefold.project.versions.intake import Rejected
        from rarefold.project.versions.update import update as learn

        try:
            outcome = as_task(
                lambda file: learn(home, params, file), f"update {path.name}", params
            )(path)
        except Rejected as error:
            _show_decision(error.checks, str(error).splitlines())
            raise
        _show_decision(outcome.checks, outcome.lines())
        statuses.append(outcome.status)

    def reject(path: Path, error: Exception, reason: str) -> bool:
        from rarefold.project.versions.update import record_rejection

        if isinstance(error, RarefoldError):
            return isinstance(error, CheckFailed)  # any other is a fault of the project's
        record_rejection(settled(home), path, reason)
        return True

    with home.lock(WAIT_SECONDS):
        try:
            _empty(home.root / params.schedule.update_inbox, params, take, reject)
        finally:
            if "published" in statuses:
                catch_up(home)
    return statuses


def _show_decision(checks: list[Any], said: list[str]) -> None:
    get_run_logger().info("%s", "\n".join(said))
    show_checks(checks, "batch-checks")
    show("update-decision", [], said)


@flow(name="rarefold-score")
def score(project: str = ".", overrides: dict[str, Any] | None = None) -> list[str]:
    """Write predictions for each file in the inbox to the outbox, and return their paths."""
    home, written = Project.find(project), []
    params = home.params(overrides)

    def take(path: Path) -> None:
        from rarefold.model.model_file import load_model
        from rarefold.reading.write import write_table
        from rarefold.serving.scoring.monitoring import note_scored
        from rarefold.serving.scoring.predict import predictions

        try:
            stored = current_model(home, record := read_record(home))
            model = load_model(stored, params.trusted_types())
            model.require_usable()
        except RarefoldError as error:
            raise StageFailed(str(error)) from None  # no fault of the file's
        output = free_path(home.root / params.schedule.outbox / f"{path.name}.predictions.csv")
        noted = partial(note_scored, home, stored, model.version_, path)

        def predict(file: Path) -> int:
            pieces = predictions(model, file, params.schedule.strict, afterwards=noted)
            return write_table(unchanged(file, pieces), output)

        rows = as_task(predict, f"score {path.name}", params)(path)
        written.append(str(output))
        about = {"file": path.name, "rows": rows, "version": model.version_, "output": output}
        show("predictions", [about], notices(home, record))

    with home.lock(WAIT_SECONDS, "score"):
        _empty(home.root / params.schedule.score_inbox, params, take, lambda *_: True)
    return written


def _empty(
    inbox: Path,
    params: Params,
    take: Callable[[Path], None],
    reject: Callable[[Path, Exception, str], bool],
) -> None:
    """Give each file its turn, whatever became of those before it, and then fail if any did.

    A file stays for the next run if the error is the machine's, or if `reject` says no.
    """
    rejections, faults = [], []
    for path in settled_files(inbox, params.schedule.settle_seconds):
        try:
            with attempt(path):
                take(path)
        except StillChanging:
            continue
        except Exception as error:
            is_foreseen = isinstance(error, RarefoldError)
            reason = str(error) if is_foreseen else f"{path.name} could not be taken: {error!r}"
            if _is_the_machines(error, path) or not reject(path, error, reason):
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


def _is_the_machines(error: Exception, path: Path) -> bool:
    is_unreadable = isinstance(error, PermissionError) and error.filename in (path, str(path))
    return is_passing(error) and not is_unreadable
