"""The flow that runs `dvc.yaml`, one task for each stage."""

from typing import Any

from dvc.repo import Repo
from networkx import topological_sort
from prefect import flow, get_run_logger

from rarefold._core.files import read_json
from rarefold.orchestration.tasks import WAIT_SECONDS, as_task, show, show_checks
from rarefold.parameters.params import Params
from rarefold.project.layout import Project
from rarefold.project.run.overrides import run_folder
from rarefold.project.run.processes import dvc, stage_worker
from rarefold.project.run.running import prepare
from rarefold.project.versions.folders import copy_file
from rarefold.project.versions.publishing import publish_trained


def stage_names(project: Project) -> list[str]:
    """The stages in an order that runs each after those it depends on."""
    with Repo(str(project.root)) as repo:
        # DVC's edges point from a stage to what it needs.
        return [stage.name for stage in topological_sort(repo.index.graph.reverse()) if stage.cmd]


@flow(name="rarefold-pipeline")
def pipeline(project: str = ".", overrides: dict[str, Any] | None = None) -> dict[str, Any]:
    """Run the stages that are out of date, and return the metrics.

    With `overrides`, such as {"train.classifier": "svm"}, the run has a folder of its own and
    the project's model stays as it is.
    """
    home = Project.find(project)
    params = home.params(overrides)
    with home.lock(WAIT_SECONDS):
        here = run_folder(home, overrides) if overrides else home
        _run_stages(here, params, experiment=bool(overrides))
        if overrides:
            copy_file(here.trained, here.model)
        version = None if overrides else publish_trained(here)
        metrics = read_json(here.reports / "metrics.json")
    said = [f"The report is {here.reports / 'report.html'}"]
    said += [f"The live model is version {version}."] if version else []
    get_run_logger().info("%s", "\n".join(said))
    figures = {name: value for name, value in metrics.items() if isinstance(value, float)}
    show("metrics", ({"metric": name, "value": value} for name, value in figures.items()), said)
    return metrics


def _run_stages(project: Project, params: Params, experiment: bool) -> None:
    with stage_worker(project, experiment) as variables:
        prepare(project, experiment)

        def reproduce(stage: str) -> None:
            dvc(project, "repro", "--single-item", stage, variables=variables)

        try:
            for stage in stage_names(project):
                as_task(reproduce, stage, params)(stage)
        finally:
            reports = [project.check_report(name) for name in ("raw", "imputed", "resampled")]
            show_checks(
                {"table": path.stem, **one}
                for path in reports
                if path.exists()
                for one in read_json(path)["checks"]
            )
