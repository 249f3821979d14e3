"""Count the sound columns that are named as leaks, and the planted leaks that are named."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import arguments, report

from rarefold.parameters.params import Params
from rarefold.project.data.examined import examine
from rarefold.schema.column import CHANNEL
from rarefold.schema.schema import Schema

KINDS = ("leak", "follow_up")
# Leaks are planted in this many rows of each business table.
PLANTED_ROWS = 3_000


def tasks(data_dir: Path) -> Iterator[tuple[str, Path, dict[str, Any]]]:
    """Yield each labelled table's name, file and `data` keys.

    A table of several classes comes twice: as it is, and with its rare class against the rest.
    """
    for listing in sorted(data_dir.rglob("datasets.csv")):
        for entry in pd.read_csv(listing, dtype=str, keep_default_na=False).to_dict("records"):
            path = listing.parent / entry["path"]
            keys = {"target": "class", "header": 1, "group": entry.get("group") or None}
            if "tail" in entry:
                cut = "top 5%" if entry["tail"] == "high" else "bottom 5%"
                yield entry["name"], path, {"target": "target", "cut": cut}
            elif "entity" in entry:
                yield entry["name"], path, keys | {"group": entry["entity"], "time": entry["time"]}
            elif entry.get("minority"):
                yield entry["name"], path, keys | {"positive": [entry["minority"]]}
                if entry["class_counts"].count(";") > 1:
                    yield entry["name"], path, keys


def named(path: Path, keys: dict[str, Any]) -> tuple[dict[str, list[str]], Schema]:
    """Return the columns that each kind of finding names in a table, and the table's schema."""
    params = Params().changed({f"data.{key}": value for key, value in keys.items()})
    table = examine(path, params, stop=False)
    columns: dict[str, list[str]] = {}
    for finding in table.findings:
        columns.setdefault(finding.kind, []).extend(finding.columns)
    return columns, table.task.schema


def planted_columns(rare: Any, rng: np.random.Generator) -> dict[str, Any]:
    """Return a simulated leak of each kind, for rows of which `rare` marks the rare ones."""
    n_rows = len(rare)
    amount = rng.lognormal(4, 1, n_rows).round(2)
    words = ["seen", "by", "the", "team", "today", "after", "a", "call", "file", "was", "read"]
    filler = pd.Series([" ".join(rng.choice(words, 6)) for _ in range(n_rows)])
    days = pd.to_timedelta(rng.integers(0, 700, n_rows), "D")
    outcome_code = 2 * rng.integers(0, 75, n_rows) + rare
    study_end = rng.uniform(900, 1_500, n_rows)
    return {
        "a copy": np.where(rare, "yes", "no"),
        "a copy with 2% of its cells wrong": (rare ^ (rng.random(n_rows) < 0.02)).astype(int),
        "a copy with noise": rng.normal(5 * rare).round(3),
        "an amount that is 0 for the others": amount * rare,
        "an amount for half of the rare rows": amount * (rare & (rng.random(n_rows) < 0.5)),
        "a date for the rare rows": pd.Series(pd.Timestamp("2022") + days).where(rare),
        "text for the rare rows": filler.where(rare),
        "text that states the label": filler + np.where(rare, " upheld", " not upheld"),
        "150 outcomes as text": [f"K{code}" for code in outcome_code],
        "150 outcomes as numbers": outcome_code,
        "observed for": (study_end * np.where(rare, rng.random(n_rows), 1)).round(),
    }


def planted(path: Path, keys: dict[str, Any], scratch: Path) -> dict[str, bool]:
    """Return whether each planted leak, and each kind of near-copy, is named in a real table."""
    rng = np.random.default_rng(0)
    table = pd.read_csv(path, low_memory=False)
    table = table.sample(min(len(table), PLANTED_ROWS), random_state=0, ignore_index=True)

    def warnings_for(changed: pd.DataFrame) -> dict[str, list[str]]:
        changed.to_csv(scratch, index=False)
        return named(scratch, keys | {"group": None})[0]

    leaks = planted_columns((table["class"] == keys["positive"][0]).to_numpy(), rng)
    warnings = warnings_for(table.assign(**leaks))
    results = {name: any(name in warnings.get(kind, []) for kind in KINDS) for name in leaks}
    twice = pd.concat([table, table.sample(frac=0.5, random_state=0)], ignore_index=True)
    exported = pd.Timestamp("2024") + pd.to_timedelta(rng.integers(0, 365, len(twice)), "D")
    results["rows again on another date"] = "near_copies" in warnings_for(twice.assign(on=exported))
    numbers = [name for name in twice.select_dtypes("number") if twice[name].nunique() > 20]
    if numbers:
        twice[numbers] *= rng.normal(1, 0.001, twice[numbers].shape)
        results["rows again with noise of 0.1%"] = "near_copies" in warnings_for(twice)
    return results


if __name__ == "__main__":
    args = arguments(__doc__)
    columns: dict[str, dict[str, str]] = {}
    warned: dict[tuple[str, str], set[str]] = {}
    found = {}
    for name, path, keys in tasks(args.data_dir):
        warnings, schema = named(path, keys)
        columns[name] = {column: about.kind for column, about in schema.columns.items()}
        for kind in warnings.keys() & {*KINDS, "near_copies", "class_dependent_gaps"}:
            warned.setdefault((kind, name), set()).update(warnings[kind])
        if path.parent.name == "business":
            found[name] = planted(path, keys, args.out / "planted.csv")
    kinds = [kind for by_name in columns.values() for kind in by_name.values()]
    n_checked = len(kinds) - kinds.count(CHANNEL)
    n_named = sum(len(names) for (kind, _), names in warned.items() if kind in KINDS)
    print(f"{len(columns)} tables have {n_checked} columns and {kinds.count(CHANNEL)} channels.")
    print(f"{n_named} are named as leaks: {n_named / n_checked:.2%} of the columns.")
    listed = {key: ", ".join(sorted(names)) for key, names in sorted(warned.items())}
    report(pd.Series(listed, name="columns"), args.out, "leaks_named")
    report(
        pd.DataFrame(found).astype(float).agg(["sum", "count"], axis=1), args.out, "leaks_planted"
    )
