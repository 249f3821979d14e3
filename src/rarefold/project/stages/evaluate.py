"""Score the untouched test rows, write metrics, plots and the report, and publish the model."""

import pandas as pd

from rarefold.evaluation import curves, evidence, geometry, importance
from rarefold.evaluation.metrics import all_metrics
from rarefold.files import read_json, write_json
from rarefold.project.layout import Project
from rarefold.project.parts import UNIT, Parts
from rarefold.project.publishing import publish_trained
from rarefold.project.stages.handover import SEED_ROW, SYNTHETIC
from rarefold.recipe.model import load_model
from rarefold.recipe.params import Params
from rarefold.report.model import write_model_report
from rarefold.tables.write import write_table

FORMAT = 1


def run(project: Project, params: Params) -> None:
    model, parts = load_model(project.trained), Parts.load(project.interim("split"))
    schema, test, reports = model.schema, parts.test, project.reports
    codes, probabilities = test[schema.target].to_numpy(), model.probabilities(test)
    predicted = model.decision.predict(probabilities)
    metrics = all_metrics(codes, probabilities, predicted, params.evaluate.beta)
    if len(schema.classes) == 2:
        metrics["threshold"] = model.threshold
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
            codes, predicted, test[UNIT].to_numpy(), schema.classes, labels[~synthetic]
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
        summary["helped"] = evidence.what_helped(model, parts.train, test, test[UNIT].to_numpy())
    write_model_report(reports / "report.html", model, params.data.path, summary)
    write_json(reports / "metrics.json", {"format": FORMAT, **metrics})
    print(
        f"Test ROC AUC {metrics['roc_auc']:.3f}, average precision "
        f"{metrics['average_precision']:.3f}."
    )
    publish_trained(project)
