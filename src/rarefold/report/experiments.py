"""The reports of `compare` and `benchmark`."""

from pathlib import Path

import pandas as pd

from rarefold._core.files import write_text
from rarefold.evaluation.comparison import NAME_COLUMNS, Standings
from rarefold.report import plots
from rarefold.report.page import write_page

# A comparison's figure shows this many of the best candidates, to stay readable.
MAX_CANDIDATES_DRAWN = 25
# The heading of each of the benchmark's tables.
TITLES = {
    "overall": "Means over all sets, levels, trials and classifiers",
    "table2_wins": "Sets won by mean AUC (the paper's Table 2)",
    "table3_loss": "AUC lost between the least and the most noise (the paper's Table 3)",
    "by_classifier": "Mean AUC by classifier",
    "by_p": "Mean AUC by the percentage of noise columns",
    "table1_spectra": "Mean AUC on spectra (the paper's Table 1)",
    "training_rows": "Training rows",
    "failures": "Failures, whose means are left blank",
}


def title(name: str) -> str:
    """Return the heading for the benchmark's table of this name."""
    return TITLES.get(name) or f"Mean AUC at p = {name.removeprefix('auc_at_p')}"


def write_comparison_report(path: Path, standings: Standings, folds: int) -> None:
    """Write the HTML report of `compare`, with each candidate's difference from the baseline."""
    shown = standings.table.dropna(subset="difference").head(MAX_CANDIDATES_DRAWN)
    varying = [name for name in NAME_COLUMNS if shown[name].nunique() > 1] or ["sampler"]
    labels = [" + ".join(names) or "as in params.yaml" for names in shown[varying].to_numpy()]
    image = plots.svg(
        plots.differences, shown, labels, standings.metric, size=(6, 1 + 0.3 * len(shown))
    )
    write_page(
        path, "comparison.html", standings=standings, folds=folds, figure=plots.embedded(image)
    )


def write_benchmark_report(folder: Path, tables: dict[str, pd.DataFrame], cells: int) -> None:
    """Write the benchmark's HTML report and its figure. `cells` is the number of fits."""
    figure = None
    if "by_p" in tables:
        image = plots.svg(plots.auc_against_p, tables["by_p"], size=(6.5, 3.8))
        write_text(folder / "auc_against_p.svg", image)
        figure = plots.embedded(image)
    by_title = {title(name): table.reset_index() for name, table in tables.items()}
    write_page(
        folder / "report.html", "benchmark.html", tables=by_title, figure=figure, cells=cells
    )
