"""Score the untouched test rows, write metrics, plots and the report, and publish the model."""

from typing import Any

from rarefold._core.files import read_json
from rarefold.evaluation import geometry
from rarefold.model.model_file import load_model
from rarefold.model.rare_classifier import RareClassifier
from rarefold.parameters.params import Params
from rarefold.project.data.split import TrainTestSplit
from rarefold.project.layout import Project
from rarefold.project.run.assessment import Assessment
from rarefold.project.run.processes import is_experiment
from rarefold.project.run.refits import load_held_out
from rarefold.project.run.stages.handover import resampled_rows
from rarefold.project.versions.folders import show_report
from rarefold.project.versions.publishing import publish_trained
from rarefold.project.versions.reading import folder_with_fit
from rarefold.schema.targets.metrics import headline


def run(project: Project, params: Params) -> None:
    model = load_model(project.trained, params.trusted_types())
    split, reports = TrainTestSplit.load(project.interim("split")), project.reports
    context = {
        "profile": read_json(reports / "profile.json"),
        "imputation": read_json(reports / "imputation.json"),
        "checks": {
            name: read_json(project.check_report(name))["checks"]
            for name in ("raw", "imputed", "resampled")
        },
        "synthetic": _synthetic_rows(project, params, model, split),
    }
    held_out, earlier = (
        load_held_out(project.trained.parent),
        folder_with_fit(project, model.about_["fit"]),
    )
    folder = project.interim("evaluate")
    metrics = Assessment(project, params, split, model, held_out, earlier).write(folder, context)
    show_report(project, folder)
    judged = "Whole procedure, cross-validated:" if split.test.empty else "Test"
    print(f"{judged} {headline(metrics)}.")
    if is_experiment():
        print("An experiment publishes nothing. To keep it, apply it and run `rarefold run`.")
    else:
        publish_trained(project)


def _synthetic_rows(
    project: Project, params: Params, model: RareClassifier, split: TrainTestSplit
) -> dict[str, Any] | None:
    if params.oversample.method == "none":
        return None
    rows, seeds, synthetic = resampled_rows(project, split, model)
    labels = split.train[split.schema.target]
    codes = labels[~labels.index.duplicated()].loc[seeds].to_numpy()
    return geometry.synthetic_rows(model, rows, codes, synthetic) if synthetic.any() else None
