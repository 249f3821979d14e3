"""Telling copies of a row, which must stay on one side of a split, from rows equal by chance."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from rarefold._core.numerics import Array

# Chance explains a set of equal rows if independent columns would make this share of it.
EXPLAINED_SHARE = 0.1
# A column whose values have fewer rows each than this is a measurement, not a set of levels.
ROWS_FOR_EACH_LEVEL = 10
# A frequent row makes up at least this share of the table, so that new data will hold it too,
FREQUENT_SHARE = 0.01
# and has at least this many copies, so that a small table's few duplicates are not taken for it,
FREQUENT_COPIES = 20
# and has this many times the median row's copies, so that a table repeated as a whole has none.
FREQUENT_OVER_MEDIAN = 10
HASHED_CELLS = 1_000_000


def row_hashes(rows: pd.DataFrame, precision: Any = np.float64) -> Array:
    """Equal for rows whose values are equal, with floats taken at that precision."""
    is_float = np.array([dtype == np.float64 for dtype in rows.dtypes], bool)
    others = rows.iloc[:, np.flatnonzero(~is_float)]
    hashes = np.zeros(len(rows), np.uint64)
    if others.shape[1]:
        narrow = others.select_dtypes("float").columns
        others = others.assign(**{name: others[name] + 0.0 for name in narrow})
        hashes += pd.util.hash_pandas_object(others, index=False).to_numpy()
    floats = rows.iloc[:, np.flatnonzero(is_float)]
    salts = pd.util.hash_array(np.arange(floats.shape[1]))
    step = max(1, HASHED_CELLS // max(1, floats.shape[1]))
    for start in range(0, len(rows) if len(salts) else 0, step):
        with np.errstate(over="ignore"):
            values = floats.iloc[start : start + step].to_numpy(precision).astype(np.float64)
        # Adding zero makes -0.0 and 0.0 one value, and gaps have several patterns of bits.
        bits = np.where(np.isnan(values), np.nan, values + 0.0).view(np.uint64)
        mixed = pd.util.hash_array((bits ^ salts).ravel()).reshape(bits.shape)
        hashes[start : start + step] += mixed.sum(axis=1)
    return hashes


def number_copies(rows: pd.DataFrame, codes: Array | None = None, repeats: str = "auto") -> Array:
    """Return a number for each row, which its copies share. `repeats` is `split.repeats`.

    With "auto", equal rows are separate cases if chance explains them, or if they are a frequent
    row of the majority class.
    """
    alone = np.arange(len(rows))
    if repeats == "independent":
        return alone
    same = pd.factorize(row_hashes(rows))[0]
    sizes = np.bincount(same)[same]
    if repeats == "together" or sizes.max(initial=1) == 1:
        return same
    is_frequent = np.zeros(len(rows), bool)
    if codes is not None:
        is_frequent = _is_frequent_majority_row(same, codes)
        # A frequent row's mixed labels say nothing about whether the other equal rows are copies.
        if _labels_disagree(same, (sizes > 1) & ~is_frequent, codes):
            return alone
    expected = np.full(len(rows), float(len(rows)))
    for _, values in rows.items():
        levels = pd.factorize(values, use_na_sentinel=False)[0]
        counts = np.bincount(levels)
        # A measurement that only the copies share says nothing of how common it is.
        own = sizes if len(counts) * ROWS_FOR_EACH_LEVEL > len(rows) else 0
        expected *= (counts[levels] - own) / len(rows)
    is_separate = is_frequent | (expected >= EXPLAINED_SHARE * sizes)
    return pd.factorize(np.where(is_separate, -1 - alone, same))[0]


def _is_frequent_majority_row(same: Array, codes: Array) -> Array:
    """Mark the rows of each large set of equal rows that is mostly of the majority class.

    Such a row, like an idle machine's or an unfilled form's, comes again in new data. Kept in one
    fold, it would be scored only by a model that never saw it, and would leave the other folds
    with too high a rate of rare rows. The calibration would then not suit the final model.
    """
    copies = np.bincount(same)
    is_majority = codes == np.bincount(codes).argmax()
    majority_copies = np.bincount(same, is_majority)
    fewest = max(
        FREQUENT_COPIES, FREQUENT_SHARE * len(same), FREQUENT_OVER_MEDIAN * np.median(copies)
    )
    return ((copies >= fewest) & (majority_copies > copies / 2))[same]


def _labels_disagree(same: Array, is_repeated: Array, codes: Array) -> bool:
    """Tell whether most repeated rare rows equal a row of the majority class.

    Real copies share their label, so such a table only has few distinct rows.
    """
    is_majority = codes == np.bincount(codes).argmax()
    judged = ~is_majority & is_repeated
    has_majority_twin = np.bincount(same, is_majority)[same[judged]] > 0
    return bool(has_majority_twin.sum() >= max(5, 0.5 * judged.sum()))


def find_units(copies: Array, groups: pd.Series | None = None) -> Array:
    """Number the sets of rows that must stay together: copies, and rows that share a group."""
    same = pd.factorize(copies)[0]
    if groups is None:
        return same
    group, size = pd.factorize(groups)[0], len(copies)
    known = np.flatnonzero(group >= 0)
    links = coo_array((np.ones(len(known)), (same[known], size + group[known])), (2 * size,) * 2)
    return pd.factorize(connected_components(links, directed=False)[1][same])[0]
