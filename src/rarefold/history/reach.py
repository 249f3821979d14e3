"""Finding the kinds of rows that were followed for different lengths of time."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import chi2
from sklearn.tree import DecisionTreeRegressor

from rarefold._core.numerics import Array

# A kind has at least this many rows, and there are at most so many kinds.
MIN_ROWS = 10
MAX_KINDS = 32
# The most frequent levels of a category are tried.
MAX_LEVELS = 200
# A division must be this significant for each column, since its best cut is one of many.
SIGNIFICANCE = 2e-5


class Kind(NamedTuple):
    """The `rows` (a mask) that meet some `conditions`, which are (column, words) pairs."""

    rows: Array
    conditions: list[tuple[str, str]]


def kinds_of_rows(
    columns: pd.DataFrame, excess: Array, is_final: Callable[[Array], bool]
) -> list[Kind]:
    """Divide the rows by a regression tree, while the columns significantly predict `excess`.

    Rows for whose mask `is_final` holds are divided no further.
    """
    every_row = np.ones(len(columns), bool)
    candidates = [(name, *each) for name, values in columns.items() for each in _candidates(values)]
    if not candidates or not excess.var():
        return [Kind(every_row, [])]
    least_gain = chi2.isf(SIGNIFICANCE / len(candidates), 1) * excess.var() / len(excess)
    tree = DecisionTreeRegressor(
        min_samples_leaf=MIN_ROWS,
        max_leaf_nodes=MAX_KINDS,
        min_impurity_decrease=least_gain,
        random_state=0,
    )
    # Ranks are exact in the tree's 32 bits, which dates and large numbers are not.
    ranks = np.column_stack([values.rank(method="dense") for *_, values in candidates])
    nodes = tree.fit(ranks, excess).tree_
    paths = tree.decision_path(ranks).tocsc()

    def under(node: int, rows: Array, conditions: list[tuple[str, str]]) -> Iterator[Kind]:
        if nodes.children_left[node] < 0 or is_final(rows):
            yield Kind(rows, conditions)
            return
        name, level, values = candidates[nodes.feature[node]]
        for child in (nodes.children_left[node], nodes.children_right[node]):
            within = paths[:, child].toarray().ravel() > 0
            words = _in_words(values[within], level)
            # A narrower range of a number takes the place of the wider one.
            kept = [pair for pair in conditions if level is not None or pair[0] != name]
            yield from under(child, within, [*kept, (str(name), words)])

    return list(under(0, every_row, []))


def _candidates(values: pd.Series) -> Iterator[tuple[str | None, pd.Series]]:
    """Yield (None, values) for an ordered column, and for a category each level with its mask."""
    if values.dtype.kind in "fiumM":
        yield None, values
        return
    counts = values.value_counts()[:MAX_LEVELS]
    for level in counts.index[counts >= MIN_ROWS]:
        yield repr(level), values.isin([level])
    if values.isna().sum() >= MIN_ROWS:
        yield "empty", values.isna()


def _in_words(values: pd.Series, level: str | None) -> str:
    """Return what a column is in some rows, from their `values`, or their mask of a `level`."""
    if level is not None:
        return level if values.all() else f"not {level}"
    present = values.dropna()
    ends = (
        f"{end:g}" if isinstance(end, float) else str(end).removesuffix(" 00:00:00")
        for end in ((present.min(), present.max()) if len(present) else ())
    )
    parts = [" to ".join(dict.fromkeys(ends)), "empty" * bool(values.isna().any())]
    return " or ".join(filter(None, parts))
