"""Score the untouched test rows, write metrics, plots and the report, and publish the model."""

from typing import Any

import pandas as pd

from rarefold.evaluation import baselines, curves, evidence, geometry, importance, spectra
from rarefold.files import read_json, write_json
from rarefold.metrics import all_metrics, headline
from rarefold.model.model_file import load_model
from rarefold.model.rare_classifier import RareClassifier
from rarefold.parameters.params import Params
from rarefold.project.layout import Project
from rarefold.project.split import UNIT, TrainTestSplit
from rarefold.reading.write import write_table
from rarefold.report.model import write_background_report, write_model_report
from rarefold.stages.handover import SEED_ROW, SYNTHETIC
from rarefold.versions.publishing import publish_trained

FORMAT = 1


def run(project: Project, params: Params) -> None:
    model = load_model(project.trained, params.trusted_types())
    split, reports = TrainTestSplit.load(project.interim("split")), project.reports
    summary = {
        "profile": read_json(reports / "profile.json"),
        "imputation": read_json(reports / "imputation.json"),
        "checks": {
            name: read_json(project.check_report(name))["checks"]
            for name in ("raw", "imputed", "resampled")
        },
        "split": {
            "method": split.method,
            "train": len(split.train),
            "test": len(split.test),
            "set_aside": split.set_aside,
        },
    }
    if model.schema_.is_background:
        summary |= spectra.on_background(model, split.test, split.test[UNIT].to_numpy())
        write_background_report(reports / "report.html", model, params.data.path, summary)
    else:
        summary |= _on_labelled_rows(project, params, model, split)
        write_model_report(reports / "report.html", model, params.data.path, summary)
    for name, points in summary["plots"].items():
        write_table([points], reports / f"plots/{name}.csv")
    write_json(reports / "metrics.json", {"format": FORMAT, **summary["metrics"]})
    print(f"Test {headline(summary['metrics'])}.")
    publish_trained(project)


def _on_labelled_rows(
    project: Project, params: Params, model: RareClassifier, split: TrainTestSplit
) -> dict[str, Any]:
    schema, test, units = model.schema_, split.test, split.test[UNIT].to_numpy()
    codes, probabilities = test[schema.target].to_numpy(), model.probabilities(test)
    predicted = model.decision_.predict(probabilities)
    metrics = all_metrics(codes, probabilities, predicted, params.evaluate.beta)
    if len(schema.classes) == 2:
        metrics["threshold"] = model.threshold_
    summary: dict[str, Any] = {
        "metrics": metrics,
        "plots": curves.all_curves(codes, probabilities, predicted, schema.classes),
        "verdicts": evidence.verdicts(
            codes, predicted, units, schema.classes, split.train[schema.target]
        ),
        "synthetic": _synthetic_rows(project, model),
        "spectra": None,
        "helped": None,
    }
    lost = importance.shares_lost(model, split.first, test)
    summary["importance"] = importance.leading(lost)
    if schema.spectrum:
        summary["spectra"] = spectra.on_labelled_rows(model, split.first, test, probabilities, lost)
        metrics |= summary["spectra"]["metrics"]
    if params.evaluate.baselines:
        sides = split.training_rows(split.train), split.training_rows(test)
        summary["helped"] = baselines.what_helped(model, *sides)
    return summary


def _synthetic_rows(project: Project, model: RareClassifier) -> dict[str, Any]:
    rows = pd.read_parquet(project.interim("oversample") / "train.parquet").drop(columns=SEED_ROW)
    codes, synthetic = rows.pop(model.schema_.target).to_numpy(), rows.pop(SYNTHETIC).to_numpy()
    return geometry.synthetic_rows(model, rows, codes, synthetic)
