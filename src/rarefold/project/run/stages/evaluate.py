"""The `evaluate` stage, which measures the trained model and publishes it."""

from typing import Any

from rarefold._core.files import read_json
from rarefold.evaluation import geometry
from rarefold.model.table_model import TableModel
from rarefold.parameters.params import Params
from rarefold.project.data.split import TrainTestSplit
from rarefold.project.layout import Project
from rarefold.project.run.assessment import Assessment
from rarefold.project.run.fits import Fits
from rarefold.project.run.processes import is_experiment
from rarefold.project.run.stages.handover import DEVICE, resampled_rows
from rarefold.project.versions.folders import copy_report
from rarefold.project.versions.publishing import publish_trained
from rarefold.project.versions.reading import folder_with_fit
from rarefold.schema.targets.metrics import headline


def run(project: Project, params: Params) -> None:
    """Evaluate the model on held-out rows, write the metrics, plots and report, and publish it."""
    fits = Fits.load(project.trained.parent, params.trusted_types())
    model = fits.tested.model
    split = TrainTestSplit.load(project.interim("split"))
    context = {
        "profile": read_json(project.reports / "profile.json"),
        "imputation": read_json(project.reports / "imputation.json"),
        "checks": {
            name: read_json(project.check_report(name))["checks"]
            for name in ("raw", "imputed", "resampled")
        },
        "synthetic": _describe_synthetic_rows(project, params, model, split),
    }
    earlier = folder_with_fit(project, model.about_["fit"])
    folder = project.interim("evaluate")
    metrics = Assessment.of(project, params, split, fits, earlier).write(folder, context)
    copy_report(project, folder)
    heading = "Whole procedure, cross-validated:" if split.test.empty else "Test"
    print(f"{heading} {headline(metrics)}.")
    if is_experiment():
        print("An experiment publishes nothing. To keep it, apply it and run `rarefold run`.")
    else:
        publish_trained(project)


def _describe_synthetic_rows(
    project: Project, params: Params, model: TableModel, split: TrainTestSplit
) -> dict[str, Any] | None:
    """Return the report's comparison of synthetic and real rows, or None if none were made."""
    if params.oversample.method == "none":
        return None
    rows, seed_rows, is_synthetic = resampled_rows(project, split, model)
    if not is_synthetic.any():
        return None
    class_indices = split.unweighted[split.schema.target].loc[seed_rows].to_numpy()
    device = project.interim("oversample") / DEVICE
    return geometry.synthetic_rows(model, rows, class_indices, is_synthetic) | {
        "device": device.read_text(encoding="utf-8") if device.exists() else ""
    }
