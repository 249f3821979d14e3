"""The Prefect flow that runs `dvc.yaml`, with one task for each stage."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from dvc.repo import Repo
from networkx import topological_sort
from prefect import flow, get_run_logger
from prefect.states import Completed, State

from rarefold._core.files import read_json
from rarefold.orchestration.tasks import WAIT_SECONDS, as_task, one_run_at_a_time, show, show_checks
from rarefold.parameters.params import Params
from rarefold.project.layout import Project
from rarefold.project.run.processes import dvc, stage_worker
from rarefold.project.run.running import prepare, run_folder
from rarefold.project.versions.folders import copy_file
from rarefold.project.versions.publishing import publish_trained

# The name of the final state of a task whose stage did not have to run.
SKIPPED = "Skipped"
# The level in Prefect's logs of a line of DVC's or of a stage's, by its first word in lower case.
LEVELS = {"warning": logging.WARNING, "error": logging.ERROR}


def stage_graph(project: Project) -> dict[str, list[str]]:
    """Return the stages of `dvc.yaml` in an order to run them, each with those that it needs."""
    with Repo(str(project.root)) as repo:
        # DVC's edges point from a stage to its dependencies, and a `.dvc` file has no command.
        graph = repo.index.graph
        return {
            stage.name: [needed.name for needed in graph.successors(stage) if needed.cmd]
            for stage in topological_sort(graph.reverse())
            if stage.cmd
        }


@flow(name="rarefold-pipeline")
@one_run_at_a_time
def pipeline(project: str = ".", overrides: dict[str, Any] | None = None) -> dict[str, Any]:
    """Run the stages that are out of date, and return the metrics.

    With `overrides`, such as {"train.classifier": "svm"}, the run has a folder of its own and
    the project's model stays as it is.
    """
    home = Project.find(project)
    params = home.params(overrides)
    with home.lock(WAIT_SECONDS):
        workspace = run_folder(home, overrides) if overrides else home
        _run_stages(workspace, params, experiment=bool(overrides))
        if overrides:
            copy_file(workspace.trained, workspace.model)
        version = None if overrides else publish_trained(workspace)
        metrics = read_json(workspace.reports / "metrics.json")
    sentences = [f"The report is {workspace.reports / 'report.html'}"]
    if version:
        sentences.append(f"The live model is version {version}.")
    get_run_logger().info("%s", "\n".join(sentences))
    table = [
        {"metric": name, "value": value}
        for name, value in metrics.items()
        if isinstance(value, float)
    ]
    show("metrics", table, sentences)
    return metrics


def _run_stages(project: Project, params: Params, experiment: bool) -> None:
    """Run each stage as a Prefect task, and publish the data checks even if one of them fails."""
    states: dict[str, State] = {}
    with (
        TemporaryDirectory(prefix="rarefold-") as folder,
        stage_worker(project, experiment, log=(log := Path(folder, "log"))) as variables,
    ):
        prepare(project, experiment)

        def reproduce(stage: str) -> State:
            return _reproduce(project, stage, variables, log)

        try:
            for stage, needed in stage_graph(project).items():
                task = as_task(reproduce, stage, params)
                upstream = [states[name] for name in needed]
                states[stage] = task(stage, wait_for=upstream, return_state=True)
                states[stage].result()  # raises the error of a stage that failed
        finally:
            checks = []
            for suite in ("raw", "imputed", "resampled"):
                report = project.check_report(suite)
                if report.exists():
                    checks += [{"table": suite, **check} for check in read_json(report)["checks"]]
            show_checks(checks)
    if skipped := [stage for stage, state in states.items() if state.name == SKIPPED]:
        get_run_logger().info("Skipped as up to date: %s.", ", ".join(skipped))


def _reproduce(project: Project, stage: str, variables: dict[str, str], log: Path) -> State:
    """Bring one stage up to date, with its output in the task's logs. Return the task's state."""
    logger = get_run_logger()
    has_run = False

    def pass_on(line: str) -> None:
        nonlocal has_run
        has_run |= line.startswith("Running stage")
        logger.log(LEVELS.get(line.partition(":")[0].lower(), logging.INFO), "%s", line)

    dvc(project, "repro", "--single-item", stage, variables=variables, log=log, on_line=pass_on)
    if has_run:
        return Completed()
    logger.info("Skipped %s, which is up to date.", stage)
    return Completed(name=SKIPPED, message="The stage is up to date.")
