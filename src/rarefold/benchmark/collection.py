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

# Each data set's OpenML id, rare class and number of rows.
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
# Copies of a data set differ by a few rows. A larger difference means that the id is another set's.
ROW_COUNT_TOLERANCE = 0.01
# The range of signal-to-noise ratios to which real sources are weakened, to make them hard to find.
WEAK_SNR = (4, 10)


@dataclass
class Dataset:
    """A benchmark data set: its numeric rows, their labels as text, and the rare class's label."""

    rows: Array
    labels: Array
    rare: str

    @property
    def is_rare(self) -> Array:
        """1 for each row of the rare class, and 0 for the others."""
        return (self.labels == self.rare).astype(np.intp)


def catalogue(folder: Path) -> pd.DataFrame:
    """Return the folder's `datasets.csv`, indexed by name, checking that it has its columns."""
    listed = read_table(folder / "datasets.csv", keep_case=True)
    if absent := {"name", "path", "minority"} - set(listed):
        raise RarefoldError(
            f"{folder / 'datasets.csv'} lacks the columns {listing(sorted(absent))}."
        )
    return listed.set_index("name")


def from_folder(folder: Path, name: str) -> Dataset:
    """Read the data set that the folder's `datasets.csv` lists under `name`."""
    entry = catalogue(folder).loc[name]
    table = read_table(folder / entry["path"], categorical=["class"])
    labels = table.pop(Reading().require("The benchmark", "class", table))
    return _dataset(name, table, labels, entry["minority"])


def from_openml(name: str) -> Dataset:
    """Download one of the `UCI` data sets from OpenML, checking its number of rows."""
    identifier, rare, expected_rows = UCI[name]
    try:
        fetched = fetch_openml(data_id=identifier, as_frame=True, n_retries=1)
    except (OSError, ValueError) as error:  # OpenML's own errors are ValueErrors
        raise RarefoldError(
            f"{name} could not be fetched from OpenML ({error}). Use --data-dir with a local copy."
        ) from None
    if abs(len(fetched.data) - expected_rows) > ROW_COUNT_TOLERANCE * expected_rows:
        raise RarefoldError(
            f"OpenML's set {identifier} is not {name}: it has {len(fetched.data):,} rows. Use "
            "--data-dir."
        )
    table = fetched.data.drop(columns=_NOT_FEATURES, errors="ignore")
    # Some copies store numbers as categories, and write a label as "4.".
    table = table.astype(object).apply(pd.to_numeric, errors="coerce")
    return _dataset(name, table, fetched.target.astype("str").str.rstrip("."), rare)


def _dataset(name: str, table: pd.DataFrame, labels: pd.Series, rare: object) -> Dataset:
    """Return a table's labelled rows as a `Dataset`, refusing text columns or an unknown label."""
    text_columns = table.select_dtypes("str").columns
    if len(text_columns):
        raise RarefoldError(
            f"The benchmark takes numbers, and {name} has text in {listing(text_columns)}. "
            "Use `rarefold init` and `rarefold compare` for it."
        )
    rare_label = Reading().require(
        f"The rare class of {name}", rare, labels.dropna().unique(), "label"
    )
    rows = as_floats(table.select_dtypes("number")[labels.notna()])
    return Dataset(rows, labels.dropna().to_numpy(str), rare_label)


def without_repeats(data: Dataset) -> Dataset:
    """Return the data set with only the first copy of each repeated row."""
    is_first = ~pd.DataFrame(data.rows).duplicated().to_numpy()
    return Dataset(data.rows[is_first], data.labels[is_first], data.rare)


def weak_sources(data: Dataset, count: int, rng: np.random.Generator) -> Dataset:
    """Return a harder data set: the background rows, with a weak source added to `count` of them.

    Each source is a real source row, binomially thinned to a signal-to-noise ratio of 4 to 10.
    `count` is limited to the number of source rows, and to a quarter of the background rows.
    """
    background = rng.permutation(data.rows[data.labels == "background"])
    sources = data.rows[data.labels != "background"]
    count = min(count, len(sources), len(background) // 4)
    chosen = rng.choice(sources, count, replace=False)
    target_counts = rng.uniform(WEAK_SNR[0], WEAK_SNR[1], count) * np.sqrt(
        background[:count].sum(axis=1)
    )
    keep_probability = np.minimum(target_counts / chosen.sum(axis=1), 1)
    background[:count] += rng.binomial(chosen.astype(np.int64), keep_probability[:, None])
    labels = np.where(np.arange(len(background)) < count, "source", "background")
    return Dataset(background, labels, "source")
