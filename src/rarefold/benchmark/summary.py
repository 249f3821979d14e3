"""The paper's tables, from the benchmark's results."""

import pandas as pd

# The methods of the paper's Table 2.
PAPER = ["smote", "smote_tomek", "pca", "autoencoder"]


def means(results: pd.DataFrame, by: list[str], measure: str = "roc_auc") -> pd.DataFrame:
    """A column for each sampler. A mean that would leave out a failed cell is NaN."""
    found = results.groupby([*by, "sampler"], sort=False)[measure].mean(skipna=False)
    return found.unstack("sampler", sort=False)[list(results["sampler"].unique())]


def wins(by_dataset: pd.DataFrame) -> pd.Series:
    """The sets on which each sampler has the best mean AUC. A tie is shared."""
    best = by_dataset.round(6).eq(by_dataset.round(6).max(axis=1), axis=0)
    return best.div(best.sum(axis=1), axis=0).sum()


def tables(results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Those tables that the results allow, by file name."""
    found: dict[str, pd.DataFrame] = {}
    uci, spectra = (results[results["kind"] == kind] for kind in ("uci", "spectra"))
    if len(uci):
        found |= _uci_tables(uci)
    if len(spectra):
        found["table1_spectra"] = means(spectra, ["dataset"])
    counts = results.groupby("dataset", sort=False)[["train_rare", "train_rows"]].max()
    found["training_rows"] = counts.rename(
        columns={"train_rare": "rare", "train_rows": "all"}
    ).astype("Int64")
    if len(failed := results.dropna(subset="error")):
        found["failures"] = failed.groupby(["dataset", "sampler", "error"]).size().to_frame("cells")
    return found


def _uci_tables(uci: pd.DataFrame) -> dict[str, pd.DataFrame]:
    levels = sorted(uci["p"].unique())
    at = {level: means(uci[uci["p"] == level], ["dataset"]) for level in levels}
    low, high = levels[0], levels[-1]
    overall = pd.DataFrame(
        {name: means(uci, ["kind"], name).iloc[0] for name in ("roc_auc", "balanced_accuracy")}
    )
    if "smote" in overall.index:
        overall = overall.join((overall - overall.loc["smote"]).add_suffix(" over smote"))
        for level in dict.fromkeys([low, high]):
            ahead = at[level].gt(at[level]["smote"], axis=0).sum()
            overall[f"sets ahead at p = {level}"] = ahead
    stages = {f"p = {low}": at[low]}
    if high > low:
        stages[f"mean of p > {low}"] = means(uci[uci["p"] > low], ["dataset"])
    won = {f"{stage}, all": wins(table) for stage, table in stages.items()}
    if set(PAPER) < set(overall.index):
        won |= {f"{stage}, the paper's four": wins(table[PAPER]) for stage, table in stages.items()}
    found = {
        "overall": overall,
        "table2_wins": pd.DataFrame(won).reindex(overall.index),
        "by_classifier": means(uci, ["classifier"]),
        "by_p": means(uci, ["p"]),
        f"auc_at_p{low}": at[low],
    }
    if high > low:
        found |= {"table3_loss": at[low] - at[high], f"auc_at_p{high}": at[high]}
    return found
