"""Running `compare` and `benchmark`, and writing their files."""

from pathlib import Path

import pandas as pd

from rarefold.errors import RarefoldError
from rarefold.evaluation import comparison, summary
from rarefold.evaluation.engine import Workers, run_trials
from rarefold.evaluation.protocol import Protocol
from rarefold.project import ledger
from rarefold.project.layout import Project
from rarefold.project.parts import divide
from rarefold.project.rows import read_rows, with_batches
from rarefold.recipe.params import Params
from rarefold.recipe.pipeline import check_options
from rarefold.report.experiments import write_benchmark_report, write_comparison_report
from rarefold.tables.write import write_table


def compare(project: Project, params: Params, workers: Workers) -> comparison.Standings:
    """Rank candidates on the rows that the pipeline trains on. The test rows play no part."""
    check_options(params)
    batches, (rows, schema) = ledger.learned(project), read_rows(project, params)
    parts = divide(with_batches(rows, project, schema, batches), schema, params, batches)
    trials, ratio = comparison.plan(parts.train, parts.splitter(parts.train), schema, params)
    folder = project.reports / "compare"
    results = run_trials(trials, folder, workers)
    write_table([results], folder / "results.csv")
    standings = comparison.rank(results, params.compare.metric, ratio)
    write_table([standings.table], folder / "ranking.csv")
    write_comparison_report(folder / "report.html", standings, len(trials))
    return standings


def benchmark(protocol: Protocol, folder: Path, workers: Workers) -> dict[str, pd.DataFrame]:
    if folder.is_file():
        raise RarefoldError(f"--out must name a folder, and {folder} is a file.")
    results = run_trials(protocol.plan(), folder, workers)
    print(
        f"Computed {results.attrs['computed']:,} of {len(results):,} cells; the rest were stored."
    )
    write_table([results], folder / "results.csv")
    tables = summary.tables(results)
    for stale in folder.glob("tables/*.csv"):
        stale.unlink()
    for name, table in tables.items():
        write_table([table.reset_index()], folder / f"tables/{name}.csv")
    write_benchmark_report(folder, tables, len(results))
    return tables
