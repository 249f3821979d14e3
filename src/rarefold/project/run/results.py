"""Writing an evaluation's files: the report, the metrics, the plots' tables and the paper's."""

from pathlib import Path
from typing import Any

import pandas as pd

from rarefold._core.files import write_json
from rarefold.evaluation.characteristics import characteristics
from rarefold.model.fitted import FittedModel
from rarefold.reading.write import write_table
from rarefold.report.equation import write_equation
from rarefold.report.model import write_report
from rarefold.report.paper import write_paper

METRICS_FORMAT = 1


def write_results(
    folder: Path,
    model: FittedModel,
    data: str,
    summary: dict[str, Any],
    cohorts: dict[str, pd.DataFrame] | None = None,
) -> None:
    """Write the files from a model's `summary`. `data` names the data file.

    `cohorts` has the conformed rows that `paper/` describes, by name.
    """
    figures = write_report(folder / "report.html", model, data, summary)
    write_equation(folder, summary.get("published", model))
    if cohorts and "performance" in summary:
        table = characteristics(cohorts, model.schema)
        write_paper(folder / "paper", model, summary, figures, table)
    for name, points in summary["plots"].items():
        write_table([points], folder / f"plots/{name}.csv")
    write_json(folder / "metrics.json", {"format": METRICS_FORMAT, **summary["metrics"]})
