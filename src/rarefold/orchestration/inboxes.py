"""The flows that take files from the inboxes."""

from pathlib import Path
from typing import Any

from prefect import flow, get_run_logger

from rarefold.errors import CheckFailed, RarefoldError
from rarefold.files import free_path
from rarefold.orchestration.tasks import WAIT_SECONDS, as_task, is_passing, show, show_checks
from rarefold.project.inbox import file_away, settled_files
from rarefold.project.layout import Project
from rarefold.versions.publishing import current_model


@flow(name="rarefold-update")
def update(project: str = ".", overrides: dict[str, Any] | None = None) -> list[str]:
    """Learn from each labelled file in the inbox, and return what became of each.

    A rejected batch fails the run, after the other files have been taken.
    """
    home, statuses, rejections = Project.find(project), [], []
    params = home.params(overrides)
    if others := [
        key
        for key in overrides or {}
        if key.split(".")[0] not in ("update", "validate", "schedule")
    ]:
        raise RarefoldError(
            f"An update cannot override {others[0]}: `dvc repro` could not reproduce its model."
        )
    with home.lock(WAIT_SECONDS):
        for path in settled_files(
            home.root / params.schedule.update_inbox, params.schedule.settle_seconds
        ):
            # Imported here, since most scheduled runs find the inbox empty.
            from rarefold.versions.intake import Rejected
            from rarefold.versions.update import update as learn

            try:
                outcome = as_task(
                    lambda file: learn(home, params, file), f"update {path.name}", params
                )(path)
            except Rejected as error:
                checks, said = error.checks, str(error).splitlines()
                rejections.append(str(error))
                file_away(path, "rejected", str(error))
            else:
                checks, said = outcome.checks, outcome.lines()
                statuses.append(outcome.status)
                file_away(path, "done")
            get_run_logger().info("%s", "\n".join(said))
            show_checks(checks, "batch-checks")
            show("update-decision", [], said)
    if rejections:
        raise CheckFailed("\n".join(rejections))
    return statuses


@flow(name="rarefold-score")
def score(project: str = ".", overrides: dict[str, Any] | None = None) -> list[str]:
    """Write predictions for each file in the inbox to the outbox, and return their paths."""
    home, written, rejections = Project.find(project), [], []
    params = home.params(overrides)
    with home.lock(WAIT_SECONDS, "score"):
        for path in settled_files(
            home.root / params.schedule.score_inbox, params.schedule.settle_seconds
        ):
            from rarefold.model.model_file import load_model
            from rarefold.reading.write import write_table
            from rarefold.scoring.predict import predictions

            # Outside the `try`, since a missing model is no fault of the file.
            model = load_model(current_model(home), params.trusted_types())
            model.require_usable()
            output = free_path(home.root / params.schedule.outbox / f"{path.name}.predictions.csv")

            def predict(file: Path, model: Any = model, output: Path = output) -> int:
                return write_table(predictions(model, file, params.schedule.strict), output)

            try:
                rows = as_task(predict, f"score {path.name}", params)(path)
            except RarefoldError as error:
                if is_passing(error):
                    raise
                rejections.append(str(error))
                file_away(path, "rejected", str(error))
            else:
                written.append(str(output))
                file_away(path, "done")
                show("predictions", [{"file": path.name, "rows": rows, "output": output}])
    if rejections:
        raise CheckFailed("\n".join(rejections))
    return written
