"""Running `rarefold benchmark`, and writing its files."""

from pathlib import Path

import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold.benchmark import summary
from rarefold.benchmark.protocol import Protocol
from rarefold.evaluation.engine import Workers, run_trials
from rarefold.reading.write import write_table
from rarefold.report.experiments import write_benchmark_report


def benchmark(protocol: Protocol, folder: Path, workers: Workers) -> dict[str, pd.DataFrame]:
    """Run the protocol, write its results, tables and report to `folder`, and return the tables.

    Results that an earlier run stored in the folder are not computed again.
    """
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
