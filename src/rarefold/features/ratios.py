"""Amounts against their like: ratios and differences of columns, and distances from a level's norm.

Trees need many rare rows to find that a price is high for its quantity and its product. So such
comparisons are tried directly, and kept only where held-out rows support them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.disclosure import named_levels
from rarefold._core.numerics import Array, generator, subsample_classes
from rarefold.schema.splits import TrainingRows

# The search is bounded by these numbers of columns and rows. Wider tables use their first columns.
MOST_NUMBERS = 12
MOST_CATEGORIES = 4
MOST_ROWS = 3_000
MOST_KEPT = 3
# With fewer rare rows than this, chance would choose the comparisons.
MIN_RARE_ROWS = 30
# A column with fewer values than this is a code or a small count, and not an amount.
MIN_VALUES = 15
# In the search's sample, a level needs this many rows to have a median of its own.
MIN_LEVEL_ROWS = 3
# A comparison is tried only where it removes a third of the spread, as like from like does.
MOST_SPREAD_LEFT = 0.67
# Values are judged in bins with these edges, as quantiles. They are finest in the tails.
BIN_EDGES = np.array([0.02, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.98])
# A bin's rate is shrunk to the overall one by this many rare rows.
PRIOR_RARE_ROWS = 2
# On each half of the rows, a comparison must gain this much more log-likelihood than this multiple
# of what its columns gain one by one.
MIN_GAIN = 4.0
OVER_PARTS = 1.2


@dataclass
class Comparison:
    """A number against another, against the median in its `category`'s level, or both.

    With `in_logs` it is the log of a ratio, and otherwise a difference.
    """

    first: Any
    second: Any
    in_logs: bool
    floors: list[float]
    category: Any = None
    levels: Any = None
    medians: Any = None

    def plain(self, X: pd.DataFrame) -> Array:
        """Return the comparison of the numbers alone."""
        names = [self.first] if self.second is None else [self.first, self.second]
        columns = [X[name].to_numpy(np.float64) for name in names]
        if self.in_logs:
            columns = [np.log(np.maximum(*pair)) for pair in zip(columns, self.floors, strict=True)]
        return columns[0] - sum(columns[1:])

    def __call__(self, X: pd.DataFrame) -> Array:
        if self.category is None:
            return self.plain(X)
        level = pd.Index(self.levels).get_indexer(X[self.category])
        # A level that training hardly had has no norm, so its rows count as usual.
        return np.where(level >= 0, self.plain(X) - self.medians[level], 0)

    @property
    def columns(self) -> list[Any]:
        return [name for name in (self.first, self.second, self.category) if name is not None]

    def describe(self, row: pd.DataFrame) -> str:
        """Return a phrase for one row, such as "cost per unit is 5 times its product's usual"."""
        [value] = self(row)
        joined = "per" if self.in_logs else "minus"
        subject = self.first if self.second is None else f"{self.first} {joined} {self.second}"
        if self.category is None:
            return f"{subject} is {np.exp(value) if self.in_logs else value:.3g}"
        side = "above" if value > 0 else "below"
        size = f"{np.exp(value):.3g} times" if self.in_logs else f"{abs(value):.3g} {side}"
        return f"{subject} is {size} the usual for its {self.category}"


@dataclass
class Comparisons:
    """The deriver of features for the comparisons that were kept."""

    kept: list[Comparison]

    def fit_transform(self, X: pd.DataFrame, folds: Any) -> Array:
        return self.transform(X)

    def transform(self, X: pd.DataFrame) -> Array:
        return np.column_stack([comparison(X) for comparison in self.kept])

    def owners(self) -> list[Any]:
        return [comparison.first for comparison in self.kept]


def find_comparisons(rows: TrainingRows, numbers: list[Any], categories: list[Any]) -> list[Any]:
    """Return a `Comparisons` in a list, or an empty list if the real rows support none."""
    real = np.flatnonzero(rows.is_real)
    real = real[subsample_classes(rows.codes[real], MOST_ROWS, generator(0))]
    is_rare = rows.codes[real] != np.bincount(rows.codes[rows.is_real]).argmax()
    if min(is_rare.sum(), (~is_rare).sum()) < MIN_RARE_ROWS:
        return []
    sample = rows.X.iloc[real]
    numbers = [name for name in numbers[: 4 * MOST_NUMBERS] if sample[name].nunique() >= MIN_VALUES]
    numbers = numbers[:MOST_NUMBERS]
    categories = sorted(categories, key=lambda name: -sample[name].nunique())[:MOST_CATEGORIES]
    levels = {name: pd.factorize(sample[name], use_na_sentinel=False)[0] for name in categories}
    half = rows.splitter.take(real).fold_numbers(2, 0) > 0
    alone = {name: _gains(_bins(sample[name].to_numpy()), is_rare, half) for name in numbers}
    alone |= {name: _gains(codes, is_rare, half) for name, codes in levels.items()}
    supported = []
    for comparison, values in _candidates(sample, numbers, levels, np.flatnonzero(~is_rare)):
        parts = sum(np.maximum(alone[name], 0) for name in comparison.columns)
        lead = (_gains(_bins(values), is_rare, half) - OVER_PARTS * parts).min()
        if lead > MIN_GAIN:
            supported.append((lead, comparison))
    supported.sort(key=lambda entry: -entry[0])
    X = rows.X[rows.is_real]
    kept = [_with_medians(comparison, X) for _, comparison in supported[:MOST_KEPT]]
    return [Comparisons(kept)] if kept else []


def _candidates(
    X: pd.DataFrame, numbers: list[Any], levels: dict[Any, Array], common: Array
) -> Iterator[tuple[Comparison, Array]]:
    """Yield each comparison that cancels much of its columns' spread, with its values.

    Spreads are those of the rows at the positions `common`, since rare rows may be far off.
    """
    common = generator(0).permutation(common)
    any_two = _pairs_within(np.zeros(len(X)), common)
    two_alike = {name: _pairs_within(codes, common) for name, codes in levels.items()}
    for comparison, values, spread in _plain_comparisons(X, numbers, any_two):
        own_spread = _spread(values, any_two)
        # Columns that are mostly one value have no spread, so their gain alone decides.
        if comparison.second is not None and own_spread <= MOST_SPREAD_LEFT * spread:
            yield comparison, values
        for name, codes in levels.items():
            if _spread(values, two_alike[name]) <= MOST_SPREAD_LEFT * min(spread, own_spread):
                medians = pd.Series(values).groupby(codes).transform("median").to_numpy()
                has_norm = np.bincount(codes)[codes] >= MIN_LEVEL_ROWS
                yield replace(comparison, category=name), np.where(has_norm, values - medians, 0)


def _plain_comparisons(
    X: pd.DataFrame, numbers: list[Any], pairs: Array
) -> Iterator[tuple[Comparison, Array, float]]:
    """Yield each number, difference and ratio, with its values and the spread of its columns."""
    columns = {name: X[name].to_numpy(np.float64) for name in numbers}
    # An amount is never negative. A zero counts as half of its smallest positive value.
    floors = {name: x[x > 0].min() / 2 for name, x in columns.items() if x.min() >= 0}
    logs = {name: np.log(np.maximum(columns[name], floor)) for name, floor in floors.items()}
    for name, values in (columns | logs).items():
        alone = Comparison(name, None, name in logs, [floors.get(name, 0.0)])
        yield alone, values, _spread(values, pairs)
    for in_logs, scaled in ((False, columns), (True, logs)):
        spreads = {name: _spread(values, pairs) for name, values in scaled.items()}
        # The wider column comes first: "cost per unit" reads better than its inverse.
        for a, b in combinations(sorted(scaled, key=lambda name: -spreads[name]), 2):
            comparison = Comparison(a, b, in_logs, [floors[a], floors[b]] if in_logs else [])
            # Columns that move together have a difference that varies less than their sum.
            spread = min(spreads[a], _spread(scaled[a] + scaled[b], pairs))
            yield comparison, scaled[a] - scaled[b], spread


def _pairs_within(levels: Array, rows: Array) -> Array:
    """Return two rows of positions, which pair each of `rows` with the next one of its level."""
    rows = rows[np.argsort(levels[rows], kind="stable")]
    return np.array([rows[:-1], rows[1:]])[:, np.diff(levels[rows]) == 0]


def _spread(values: Array, pairs: Array) -> float:
    """Return the median distance between paired rows, which wild values do not inflate."""
    distances = np.abs(values[pairs[0]] - values[pairs[1]])
    middle = len(distances) // 2
    return float(np.partition(distances, middle)[middle]) if len(distances) else np.inf


def _with_medians(comparison: Comparison, X: pd.DataFrame) -> Comparison:
    """Return the comparison with each level's median in these rows. No label has a part in it."""
    if comparison.category is None:
        return comparison
    by_level = pd.Series(comparison.plain(X)).groupby(X[comparison.category].to_numpy())
    medians = by_level.median().loc[named_levels(by_level.size().to_dict())]
    return replace(comparison, levels=medians.index.tolist(), medians=medians.to_numpy())


def _bins(values: Array) -> Array:
    return np.searchsorted(np.quantile(values, BIN_EDGES), values)


def _gains(bins: Array, is_rare: Array, half: Array) -> Array:
    """Return each half's gain in log-likelihood, from the bins' rates in the other half."""
    n_bins = bins.max() + 1
    counts = np.bincount(bins + n_bins * (2 * half + is_rare), minlength=4 * n_bins)
    counts = counts.reshape(2, 2, n_bins)  # by half, by class and by bin
    overall = np.array([1 - is_rare.mean(), is_rare.mean()])[:, None]
    shrunk = counts + overall * PRIOR_RARE_ROWS / is_rare.mean()
    rates = shrunk / shrunk.sum(axis=1, keepdims=True)
    return (counts * np.log(rates[::-1] / overall)).sum(axis=(1, 2))
