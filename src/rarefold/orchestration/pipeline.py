"""The Prefect flow that runs `dvc.yaml`, with one task for each stage."""

from typing import Any

from dvc.repo import Repo
from networkx import topological_sort
from prefect import flow, get_run_logger

from rarefold._core.files import read_json
from rarefold.orchestration.overlap import one_run_at_a_time
from rarefold.orchestration.tasks import WAIT_SECONDS, as_task, show, show_checks
from rarefold.parameters.params import Params
from rarefold.project.layout import Project
from rarefold.project.run.overrides import run_folder
from rarefold.project.run.processes import dvc, stage_worker
from rarefold.project.run.running import prepare
from rarefold.project.versions.folders import copy_file
from rarefold.project.versions.publishing import publish_trained


def stage_names(project: Project) -> list[str]:
    """Return the stages of `dvc.yaml`, each after the stages that it depends on."""
    with Repo(str(project.root)) as repo:
        # DVC's edges point from a stage to its dependencies.
        return [stage.name for stage in topological_sort(repo.index.graph.reverse()) if stage.cmd]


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
    with stage_worker(project, experiment) as variables:
        prepare(project, experiment)

        def reproduce(stage: str) -> None:
            dvc(project, "repro", "--single-item", stage, variables=variables)

        try:
            for stage in stage_names(project):
                as_task(reproduce, stage, params)(stage)
        finally:
            checks = []
            for suite in ("raw", "imputed", "resampled"):
                report = project.check_report(suite)
                if report.exists():
                    checks += [{"table": suite, **check} for check in read_json(report)["checks"]]
            show_checks(checks)
