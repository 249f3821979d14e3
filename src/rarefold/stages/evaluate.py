"""Score the untouched test rows, write metrics, plots and the report, and publish the model."""

import pandas as pd

from rarefold.evaluation import baselines, curves, evidence, geometry, importance
from rarefold.files import read_json, write_json
from rarefold.metrics import all_metrics
from rarefold.model.model_file import load_model
from rarefold.parameters.params import Params
from rarefold.project.layout import Project
from rarefold.project.split import UNIT, TrainTestSplit
from rarefold.reading.write import write_table
from rarefold.report.model import write_model_report
from rarefold.stages.handover import SEED_ROW, SYNTHETIC
from rarefold.versions.publishing import publish_trained

FORMAT = 1


def run(project: Project, params: Params) -> None:
    model = load_model(project.trained, params.trusted_types())
    parts = TrainTestSplit.load(project.interim("split"))
    schema, test, reports = model.schema_, parts.test, project.reports
    codes, probabilities = test[schema.target].to_numpy(), model.probabilities(test)
    predicted = model.decision_.predict(probabilities)
    metrics = all_metrics(codes, probabilities, predicted, params.evaluate.beta)
    if len(schema.classes) == 2:
        metrics["threshold"] = model.threshold_
    plots = curves.all_curves(codes, probabilities, predicted, schema.classes)
    for name, points in plots.items():
        write_table([points], reports / f"plots/{name}.csv")

    resampled = pd.read_parquet(project.interim("oversample") / "train.parquet").drop(
        columns=SEED_ROW
    )
    labels, synthetic = resampled.pop(schema.target).to_numpy(), resampled.pop(SYNTHETIC).to_numpy()
    summary = {
        "metrics": metrics,
        "plots": plots,
        "verdicts": evidence.verdicts(
            codes, predicted, test[UNIT].to_numpy(), schema.classes, parts.train[schema.target]
        ),
        "synthetic": geometry.synthetic_rows(model, resampled, labels, synthetic),
        "importance": importance.column_importance(model, parts.first, test),
        "profile": read_json(reports / "profile.json"),
        "imputation": read_json(reports / "imputation.json"),
        "checks": {
            name: read_json(project.check_report(name))["checks"]
            for name in ("raw", "imputed", "resampled")
        },
        "split": {
            "method": parts.method,
            "train": len(parts.train),
            "test": len(test),
            "set_aside": parts.set_aside,
        },
        "helped": None,
    }
    del resampled
    if params.evaluate.baselines:
        summary["helped"] = baselines.what_helped(
            model, parts.training_rows(parts.train), parts.training_rows(test)
        )
    write_model_report(reports / "report.html", model, params.data.path, summary)
    write_json(reports / "metrics.json", {"format": FORMAT, **metrics})
    print(
        f"Test ROC AUC {metrics['roc_auc']:.3f}, average precision "
        f"{metrics['average_precision']:.3f}."
    )
    publish_trained(project)
