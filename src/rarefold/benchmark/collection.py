"""The public data sets of the benchmark, from a folder or from OpenML."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import fetch_openml

from rarefold._core.errors import RarefoldError, listing
from rarefold._core.numerics import Array, as_floats
from rarefold.reading.read import read_table
from rarefold.schema.parsing.options import Reading

# Each set's OpenML id, rare class and rows.
UCI = {
    "letter": (6, "Z", 20_000),
    "musk2": (1116, "1", 6_598),
    "optdigits": (28, "8", 5_620),
    "ozone1hr": (301, "1", 2_536),
    "pima": (37, "tested_positive", 768),
    "sonar": (40, "Rock", 208),
    "vehicle": (54, "van", 846),
    "waveform": (60, "0", 5_000),
    "yeast": (181, "ME2", 1_484),
    "satlog": (182, "4", 6_435),
    "breast": (15, "malignant", 699),
    "ecoli": (39, "imU", 336),
    "heart_statlog": (53, "present", 270),
    "ionosphere": (59, "b", 351),
    "pendigits": (32, "5", 10_992),
    "segment": (36, "brickface", 2_310),
}
# Musk's identifiers give its label away.
_NOT_FEATURES = ["ID", "molecule_name", "conformation_name"]


@dataclass
class Dataset:
    rows: Array
    labels: Array
    rare: str

    @property
    def is_rare(self) -> Array:
        return (self.labels == self.rare).astype(np.intp)


def catalogue(folder: Path) -> pd.DataFrame:
    """The folder's `datasets.csv`, by name."""
    listed = read_table(folder / "datasets.csv", keep_case=True)
    if absent := {"name", "path", "minority"} - set(listed):
        raise RarefoldError(
            f"{folder / 'datasets.csv'} lacks the columns {listing(sorted(absent))}."
        )
    return listed.set_index("name")


def from_folder(folder: Path, name: str) -> Dataset:
    entry = catalogue(folder).loc[name]
    table = read_table(folder / entry["path"], categorical=["class"])
    labels = table.pop(Reading().require("The benchmark", "class", table))
    return _dataset(name, table, labels, entry["minority"])


def from_openml(name: str) -> Dataset:
    identifier, rare, rows = UCI[name]
    try:
        found = fetch_openml(data_id=identifier, as_frame=True, n_retries=1)
    except (OSError, ValueError) as error:  # OpenML's own errors are ValueErrors
        raise RarefoldError(
            f"{name} could not be fetched from OpenML ({error}). Use --data-dir with a local copy."
        ) from None
    if abs(len(found.data) - rows) > 0.01 * rows:
        raise RarefoldError(
            f"OpenML's set {identifier} is not {name}: it has {len(found.data):,} rows. Use "
            "--data-dir."
        )
    table = found.data.drop(columns=_NOT_FEATURES, errors="ignore")
    # Some copies store numbers as categories, and write a label as "4.".
    table = table.astype(object).apply(pd.to_numeric, errors="coerce")
    return _dataset(name, table, found.target.astype("str").str.rstrip("."), rare)


def _dataset(name: str, table: pd.DataFrame, labels: pd.Series, rare: object) -> Dataset:
    if len(text := table.select_dtypes("str").columns):
        raise RarefoldError(
            f"The benchmark takes numbers, and {name} has text in {listing(text)}. "
            "Use `rarefold init` and `rarefold compare` for it."
        )
    found = Reading().require(f"The rare class of {name}", rare, labels.dropna().unique(), "label")
    rows = as_floats(table.select_dtypes("number")[labels.notna()])
    return Dataset(rows, labels.dropna().to_numpy(str), found)


def without_repeats(data: Dataset) -> Dataset:
    first = ~pd.DataFrame(data.rows).duplicated().to_numpy()
    return Dataset(data.rows[first], data.labels[first], data.rare)


def weak_sources(data: Dataset, count: int, rng: np.random.Generator) -> Dataset:
    """Add a thinned source row, at an SNR of 4 to 10, to `count` of the background rows."""
    background = rng.permutation(data.rows[data.labels == "background"])
    sources = data.rows[data.labels != "background"]
    count = min(count, len(sources), len(background) // 4)
    chosen = rng.choice(sources, count, replace=False)
    wanted = rng.uniform(4, 10, count) * np.sqrt(background[:count].sum(axis=1))
    share = np.minimum(wanted / chosen.sum(axis=1), 1)
    background[:count] += rng.binomial(chosen.astype(np.int64), share[:, None])
    labels = np.where(np.arange(len(background)) < count, "source", "background")
    return Dataset(background, labels, "source")
