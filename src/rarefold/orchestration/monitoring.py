"""The Prefect flow that writes the page of `rarefold monitor`."""

from typing import Any

from prefect import flow

from rarefold._core.errors import CheckFailed
from rarefold.orchestration.tasks import as_task, one_run_at_a_time, show
from rarefold.project.layout import Project
from rarefold.project.versions.reading import read_record

ARTIFACT_COLUMNS = (
    "period", "version", "rows", "alarms", "labelled", "recall", "precision", "false_alarm_rate",
)  # fmt: skip
# The artifact shows only the latest periods. The page has them all.
ARTIFACT_PERIODS = 12


@flow(name="rarefold-monitor")
@one_run_at_a_time
def monitor(project: str = ".", overrides: dict[str, Any] | None = None) -> str:
    """Compare the scored rows with what the report promised, and return the status.

    A broken promise fails the run, so that Prefect's notifications fire.
    """
    from rarefold.serving.journal.monitor import monitor as write_live_report

    home = Project.find(project)
    params = home.params(overrides)
    if read_record(home).live is None:
        return "waiting"
    report = as_task(lambda: write_live_report(home, params), "monitor", params)()
    rows = [
        {name: "" if period[name] is None else period[name] for name in ARTIFACT_COLUMNS}
        for period in report.periods[-ARTIFACT_PERIODS:]
    ]
    show("monitor", rows, [*report.verdict, *report.notes])
    if report.status == "act":
        raise CheckFailed(" ".join(report.verdict))
    return str(report.status)
