"""The `evaluate` stage, which measures the trained model and publishes it."""

from functools import partial
from typing import Any

from rarefold._core.files import read_json
from rarefold.evaluation import geometry
from rarefold.metrics.classification import headline
from rarefold.model.fitted import FittedModel
from rarefold.model.model_file import read_model
from rarefold.parameters.params import Params
from rarefold.project.data.split import TrainTestSplit
from rarefold.project.layout import Project
from rarefold.project.run.assessment import Assessment
from rarefold.project.run.processes import is_experiment
from rarefold.project.run.stages.handover import SEARCHES, resampled_rows
from rarefold.project.run.training import Trained
from rarefold.project.versions.folders import copy_report
from rarefold.project.versions.new_table import objection_to_table
from rarefold.project.versions.publishing import publish_trained
from rarefold.project.versions.reading import folder_with_fit


def run(project: Project, params: Params) -> None:
    """Evaluate the model on held-out rows, write the metrics, plots and report, and publish it."""
    folder = project.trained.parent
    trained = Trained.load(folder, partial(read_model, trusted=params.trusted_types()))
    model = trained.model
    split = TrainTestSplit.load(project.interim("split"))
    context = {
        "profile": read_json(project.reports / "profile.json"),
        "imputation": read_json(project.reports / "imputation.json"),
        "checks": {
            name: read_json(project.check_report(name))["checks"]
            for name in ("raw", "imputed", "resampled")
        },
        "synthetic": _describe_synthetic_rows(project, model, split.published),
    }
    earlier = folder_with_fit(project, model.about["fit"])
    folder = project.interim("evaluate")
    metrics = Assessment(project, params, split, trained, earlier).write(folder, context)
    copy_report(project, folder)
    heading = "On rows held out in folds:" if split.test.empty else "Test"
    print(f"{heading} {headline(metrics)}.")
    if is_experiment():
        print("An experiment publishes nothing. To keep it, apply it and run `rarefold run`.")
    else:
        publish_trained(project, partial(objection_to_table, project, params, split, trained))


def _describe_synthetic_rows(
    project: Project, model: FittedModel, split: TrainTestSplit
) -> dict[str, Any] | None:
    """Return the report's comparison of synthetic and real rows, or None if none were made."""
    rows = resampled_rows(project, split.training_rows(split.first), split.schema.target)
    if rows is None or rows.is_real.all():
        return None
    searches = read_json(project.interim("oversample") / SEARCHES)["searches"]
    return geometry.synthetic_rows(model, rows.X, rows.codes, ~rows.is_real) | {
        "searches": searches,
        "device": searches[0]["device"] if searches else "",
    }
