"""Running `rarefold benchmark`, and writing its tables and files."""

from pathlib import Path

import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold.benchmark.protocol import Protocol
from rarefold.evaluation.trials import Workers, run_trials
from rarefold.reading.write import write_table
from rarefold.report.page import write_benchmark_report

# The paper's tables, from the benchmark's results.

# The methods of the paper's Table 2.
PAPER = ["smote", "smote_tomek", "pca", "autoencoder"]


def means(results: pd.DataFrame, by: list[str], measure: str = "roc_auc") -> pd.DataFrame:
    """Return the mean of `measure`, with a row for each value of `by` and a column per sampler.

    A mean that includes a failed fit is NaN, since leaving the fit out would bias it.
    """
    grouped = results.groupby([*by, "sampler"], sort=False)[measure].mean(skipna=False)
    return grouped.unstack("sampler", sort=False)[list(results["sampler"].unique())]


def wins(by_dataset: pd.DataFrame) -> pd.Series:
    """Return the number of data sets on which each sampler has the best AUC. A tie is divided."""
    best = by_dataset.round(6).eq(by_dataset.round(6).max(axis=1), axis=0)
    return best.div(best.sum(axis=1), axis=0).sum()


def tables(results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return every summary table that the results allow, keyed by its file name."""
    by_name: dict[str, pd.DataFrame] = {}
    uci = results[results["kind"] == "uci"]
    spectra = results[results["kind"] == "spectra"]
    if len(uci):
        by_name |= _uci_tables(uci)
    if len(spectra):
        by_name["table1_spectra"] = means(spectra, ["dataset"])
    counts = results.groupby("dataset", sort=False)[["train_rare", "train_rows"]].max()
    by_name["training_rows"] = counts.rename(
        columns={"train_rare": "rare", "train_rows": "all"}
    ).astype("Int64")
    failed = results.dropna(subset="error")
    if len(failed):
        by_name["failures"] = (
            failed.groupby(["dataset", "sampler", "error"]).size().to_frame("cells")
        )
    return by_name


def _uci_tables(uci: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return the tables of the UCI experiment, among them the paper's Tables 2 and 3."""
    noise_percents = sorted(uci["p"].unique())
    auc_at = {
        noise_percent: means(uci[uci["p"] == noise_percent], ["dataset"])
        for noise_percent in noise_percents
    }
    low = noise_percents[0]
    high = noise_percents[-1]
    overall = pd.DataFrame(
        {name: means(uci, ["kind"], name).iloc[0] for name in ("roc_auc", "balanced_accuracy")}
    )
    if "smote" in overall.index:
        overall = overall.join((overall - overall.loc["smote"]).add_suffix(" over smote"))
        for noise_percent in dict.fromkeys([low, high]):
            ahead = auc_at[noise_percent].gt(auc_at[noise_percent]["smote"], axis=0).sum()
            overall[f"sets ahead at p = {noise_percent}"] = ahead
    auc_by_range = {f"p = {low}": auc_at[low]}
    if high > low:
        auc_by_range[f"mean of p > {low}"] = means(uci[uci["p"] > low], ["dataset"])
    won = {f"{p_range}, all": wins(table) for p_range, table in auc_by_range.items()}
    if set(PAPER) < set(overall.index):
        won |= {
            f"{p_range}, the paper's four": wins(table[PAPER])
            for p_range, table in auc_by_range.items()
        }
    by_name = {
        "overall": overall,
        "table2_wins": pd.DataFrame(won).reindex(overall.index),
        "by_classifier": means(uci, ["classifier"]),
        "by_p": means(uci, ["p"]),
        f"auc_at_p{low}": auc_at[low],
    }
    if high > low:
        by_name |= {"table3_loss": auc_at[low] - auc_at[high], f"auc_at_p{high}": auc_at[high]}
    return by_name


# Running `rarefold benchmark`, and writing its files.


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
    by_name = tables(results)
    for stale in folder.glob("tables/*.csv"):
        stale.unlink()
    for name, table in by_name.items():
        write_table([table.reset_index()], folder / f"tables/{name}.csv")
    write_benchmark_report(folder, by_name, len(results))
    return by_name
