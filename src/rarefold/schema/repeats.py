"""Telling copies of a row, which must stay on one side of a split, from rows equal by chance."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from rarefold._core.numerics import Array

# Chance explains a set of equal rows if independent columns would produce this fraction of them.
EXPLAINED_FRACTION = 0.1
# A column whose values have fewer rows each than this is a measurement, and not categorical.
MIN_ROWS_PER_CATEGORY = 10
# A frequent row makes up at least this fraction of the table, so that new data will hold it too,
FREQUENT_FRACTION = 0.01
# and has at least this many copies, so that a small table's few duplicates are not taken for it,
FREQUENT_COPIES = 20
# and has this many times the median row's copies, so that a table repeated as a whole has none.
FREQUENT_OVER_MEDIAN = 10
# Floats are hashed in chunks of this many cells, to bound the memory.
HASHED_CELLS = 1_000_000
# With more groups than this, intervals that count each group as one case are usable.
MAX_SITES = 20
MIN_SITE_ROWS = 50
# A column may name cases if it has this many values, of which none fills this fraction of the rows.
MIN_CASES, LARGEST_CASE = 20, 0.1
# Its values come in order, as in a sorted file or one of yearly waves, with so few steps back,
MAX_STEPS_BACK = 0.1
# or have even numbers of rows. The variance of those, over their mean, is near 1 by chance.
# Categories such as products are far more uneven than that, and visits per patient are not.
MAX_DISPERSION = 1.5
# No measurement's values have more even numbers of rows than this.
MIN_DISPERSION = 0.4
# Schools and wards also differ in size, by up to this fraction of their mean.
SIZE_SPREAD = 0.7
# The labels of its rows correlate by this many standard errors. From this much, it surely matters.
CASE_ERRORS, MIN_CASE_TIE = 6, 0.1


def row_hashes(rows: pd.DataFrame, precision: Any = np.float64) -> Array:
    """Return a 64-bit hash of each row, with float64 values first rounded to `precision`."""
    is_float = np.array([dtype == np.float64 for dtype in rows.dtypes], bool)
    other_columns = rows.iloc[:, np.flatnonzero(~is_float)]
    hashes = np.zeros(len(rows), np.uint64)
    if other_columns.shape[1]:
        narrow_floats = other_columns.select_dtypes("float").columns
        other_columns = other_columns.assign(
            **{name: other_columns[name] + 0.0 for name in narrow_floats}
        )
        hashes += pd.util.hash_pandas_object(other_columns, index=False).to_numpy()
    floats = rows.iloc[:, np.flatnonzero(is_float)]
    salts = pd.util.hash_array(np.arange(floats.shape[1]))
    chunk_rows = max(1, HASHED_CELLS // max(1, floats.shape[1]))
    for start in range(0, len(rows) if len(salts) else 0, chunk_rows):
        with np.errstate(over="ignore"):
            values = floats.iloc[start : start + chunk_rows].to_numpy(precision).astype(np.float64)
        # Adding zero makes -0.0 and 0.0 one value, and NaN has several patterns of bits.
        bits = np.where(np.isnan(values), np.nan, values + 0.0).view(np.uint64)
        mixed = pd.util.hash_array((bits ^ salts).ravel()).reshape(bits.shape)
        hashes[start : start + chunk_rows] += mixed.sum(axis=1)
    return hashes


def number_copies(rows: pd.DataFrame, codes: Array | None = None, repeats: str = "auto") -> Array:
    """Return a number for each row, which its copies share. `repeats` is `split.repeats`.

    With "auto", equal rows are separate cases if chance explains them, or if they are a frequent
    row of the majority class.
    """
    all_separate = np.arange(len(rows))
    if repeats == "independent":
        return all_separate
    set_of_row = pd.factorize(row_hashes(rows))[0]
    sizes = np.bincount(set_of_row)[set_of_row]
    if repeats == "together" or sizes.max(initial=1) == 1:
        return set_of_row
    is_frequent = np.zeros(len(rows), bool)
    if codes is not None:
        is_frequent = _is_frequent_majority_row(set_of_row, codes)
        # A frequent row's mixed labels say nothing about whether the other equal rows are copies.
        if _labels_disagree(set_of_row, (sizes > 1) & ~is_frequent, codes):
            return all_separate
    # How many rows would equal each row if the columns were independent.
    expected = np.full(len(rows), float(len(rows)))
    for _, values in rows.items():
        value_of_row = pd.factorize(values, use_na_sentinel=False)[0]
        counts = np.bincount(value_of_row)
        # A measurement that only the copies share says nothing of how common it is.
        own_copies = sizes if len(counts) * MIN_ROWS_PER_CATEGORY > len(rows) else 0
        expected *= (counts[value_of_row] - own_copies) / len(rows)
    is_separate = is_frequent | (expected >= EXPLAINED_FRACTION * sizes)
    return pd.factorize(np.where(is_separate, -1 - all_separate, set_of_row))[0]


def _is_frequent_majority_row(set_of_row: Array, codes: Array) -> Array:
    """Mark the rows of each large set of equal rows that is mostly of the majority class.

    Such a row, like an idle machine's or an unfilled form's, comes again in new data. Kept in one
    fold, it would be scored only by a model that never saw it, and would leave the other folds
    with too high a rate of rare rows. The calibration would then not suit the final model.
    """
    copies = np.bincount(set_of_row)
    is_majority = _is_majority(codes)
    majority_copies = np.bincount(set_of_row, is_majority)
    min_copies = max(
        FREQUENT_COPIES,
        FREQUENT_FRACTION * len(set_of_row),
        FREQUENT_OVER_MEDIAN * np.median(copies),
    )
    return ((copies >= min_copies) & (majority_copies > copies / 2))[set_of_row]


def _labels_disagree(set_of_row: Array, is_repeated: Array, codes: Array) -> bool:
    """Tell whether most repeated rare rows equal a row of the majority class.

    Real copies share their label, so such a table only has few distinct rows.
    """
    is_majority = _is_majority(codes)
    is_repeated_rare = ~is_majority & is_repeated
    has_majority_twin = np.bincount(set_of_row, is_majority)[set_of_row[is_repeated_rare]] > 0
    return bool(has_majority_twin.sum() >= max(5, 0.5 * is_repeated_rare.sum()))


def find_split_groups(copies: Array, groups: pd.Series | None = None) -> Array:
    """Return each row's split group, as a number. A split group is never divided by a split.

    It joins the copies of a row (numbered by `number_copies`) and the rows that share a group,
    transitively. A missing group joins nothing.
    """
    copy_set = pd.factorize(copies)[0]
    if groups is None:
        return copy_set
    group = pd.factorize(groups)[0]
    n_rows = len(copies)
    grouped = np.flatnonzero(group >= 0)
    # A graph in which each row links its set of copies to its group.
    edges = (copy_set[grouped], n_rows + group[grouped])
    graph = coo_array((np.ones(len(grouped)), edges), shape=(2 * n_rows, 2 * n_rows))
    _, component = connected_components(graph, directed=False)
    return pd.factorize(component[copy_set])[0]


def label_tie(groups: pd.Series, is_rare: Array) -> float:
    """Return how far a rare row makes the others of its group rare, from 0 for chance to 1."""
    counts = pd.Series(is_rare).groupby(pd.factorize(groups)[0]).agg(["sum", "size"])
    n_rare, sizes = counts.drop(index=-1, errors="ignore").to_numpy().T
    n_pairs = (n_rare * (sizes - 1)).sum()
    if not n_pairs or is_rare.all():
        return 0.0
    return float(((n_rare * (n_rare - 1)).sum() / n_pairs - is_rare.mean()) / (1 - is_rare.mean()))


def case_tie(values: pd.Series, is_rare: Array, units: Array, any_sizes: bool = False) -> float:
    """Return how far labels follow a column that seems by its values to name cases, or else 0.

    Labels follow a measurement too, but as much between neighbouring values as within one. Rows
    that share a value and one of the split groups `units` count once. With `any_sizes`, the column
    may be as uneven as a product's code. The tie is significant, but may be slight.
    """
    if values.dtype.kind == "f" and (values.dropna() % 1).any():
        return 0.0
    level, levels = pd.factorize(values)
    if len(levels) < MIN_CASES:
        return 0.0
    is_used = (level >= 0) & ~pd.DataFrame({"level": level, "unit": units}).duplicated().to_numpy()
    level, is_rare = level[is_used], is_rare[is_used]
    sizes, n_rare = np.bincount(level), np.bincount(level, is_rare)
    steps = np.diff(level)
    is_in_order = (steps < 0).sum() <= MAX_STEPS_BACK * np.count_nonzero(steps)
    is_even = sizes.var() < MAX_DISPERSION * sizes.mean() + (SIZE_SPREAD * sizes.mean()) ** 2
    if (
        sizes.max() > LARGEST_CASE * len(level)
        or n_rare[n_rare > 1].sum() < MIN_CASES / 2
        or np.median(sizes) < 2
        or is_rare.all()
        or not (any_sizes or is_in_order or is_even)
    ):
        return 0.0
    errors = (is_rare - is_rare.mean()) / is_rare.std()
    sums, n_pairs = np.bincount(level, errors), sizes @ (sizes - 1)
    tie, variance = (sums @ sums - errors @ errors) / n_pairs, 2 / n_pairs
    numbers = pd.to_numeric(np.asarray(levels, object), "coerce")
    if np.isfinite(numbers).all() and sizes.var() > MIN_DISPERSION * sizes.mean():
        sums, sizes = sums[np.argsort(numbers)], sizes[np.argsort(numbers)]
        n_pairs = sizes[1:] @ sizes[:-1]
        tie, variance = tie - max(sums[1:] @ sums[:-1] / n_pairs, 0), variance + 1 / n_pairs
    return float(tie) if tie >= CASE_ERRORS * np.sqrt(variance) else 0.0


def mostly_return(groups: pd.Series, times: pd.Series) -> bool:
    """Return whether most rows of the later half are of groups that the earlier half has."""
    is_later = (times.rank(pct=True) > 0.5).to_numpy()
    return bool(groups[is_later].isin(groups[~is_later].dropna()).mean() > 0.5)


def are_sites(groups: Any, codes: Any) -> bool:
    """Return whether the groups are like hospitals: few, large, and most with several classes.

    The rows of such a group are separate cases. Those of a patient or a specimen are one.
    """
    labels = pd.Series(np.asarray(codes)).groupby(np.asarray(groups))
    sizes = labels.size()
    if not 0 < len(sizes) <= MAX_SITES:
        return False
    return bool(sizes.median() >= MIN_SITE_ROWS and (labels.nunique() > 1).mean() > 0.5)


def _is_majority(codes: Array) -> Array:
    """Mark the rows of the largest class. A negative code, for an unknown outcome, is in none."""
    return codes == np.bincount(codes[codes >= 0], minlength=1).argmax()
