"""Dividing rows so that no repeated row or group lies on both sides."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from rarefold.errors import RarefoldError
from rarefold.tables.columns import Array, generator

Fold = tuple[Array, Array]
# A few large groups divide unevenly, so several deals are tried and the fairest is kept.
DEALS, FEW_UNITS = 30, 2_000


def row_hashes(rows: pd.DataFrame) -> Array:
    floats = rows.select_dtypes("float").columns
    # Adding zero makes -0.0 and 0.0 one value.
    plain = {name: column + 0.0 if name in floats else column for name, column in rows.items()}
    return pd.util.hash_pandas_object(pd.DataFrame(plain, copy=False), index=False).to_numpy()


def find_units(hashes: Array, groups: pd.Series | None = None) -> Array:
    """Number the sets of rows that must stay together: those that are equal or share a group."""
    same = pd.factorize(hashes)[0]
    if groups is None:
        return same
    group, size = pd.factorize(groups)[0], len(hashes)
    known = np.flatnonzero(group >= 0)
    links = coo_array((np.ones(len(known)), (same[known], size + group[known])), (2 * size,) * 2)
    return pd.factorize(connected_components(links, directed=False)[1][same])[0]


@dataclass
class Splitter:
    """Class codes, units and, for a split by time, times. A fold is (fit on, score on)."""

    codes: Array
    units: Array
    times: Array | None = None

    def __post_init__(self) -> None:
        self.units = pd.factorize(self.units)[0]

    def take(self, rows: Array) -> Self:
        times = None if self.times is None else self.times[rows]
        return type(self)(self.codes[rows], self.units[rows], times)

    def holdout(self, share: float, seed: int) -> Fold:
        """By time, later rows of a unit that began in training are on neither side."""
        if self.times is None:
            held = self._deal(np.array([share]), seed) == 0
            return np.flatnonzero(~held), np.flatnonzero(held)
        start = np.sort(self.times)[min(round((1 - share) * len(self.times)), len(self.times) - 1)]
        return self._before_and(self.times >= start, self.times < start)

    def folds(self, count: int, seed: int, names: list[str]) -> list[Fold]:
        """Up to `count` folds, in each of which the rows fitted on hold every class."""
        size = len(names)
        spans = [len(np.unique(self.units[self.codes == code])) for code in range(size)]
        scarcest = int(np.argmin(spans))
        for tried in range(min(count, spans[scarcest]), 1, -1):
            found = (
                self._in_time(tried, scarcest)
                if self.times is not None
                else self._dealt(tried, seed)
            )
            found = [fold for fold in found if len(fold[1])]
            sides = [fit for fit, _ in found] + [np.concatenate([[], *(held for _, held in found)])]
            if all(len(np.unique(self.codes[side.astype(int)])) == size for side in sides):
                return found
        spread = " spread over time" if self.times is not None else ""
        raise RarefoldError(
            f"Class {names[scarcest]!r} has too few rows to cross-validate: "
            f"{np.sum(self.codes == scarcest)} for training, in {spans[scarcest]} distinct rows or "
            f"groups. It needs more{spread}, or to be joined to another class by data.positive."
        )

    def _dealt(self, count: int, seed: int) -> list[Fold]:
        part = self._deal(np.arange(1, count) / count, seed)
        return [(np.flatnonzero(part != one), np.flatnonzero(part == one)) for one in range(count)]

    def _in_time(self, count: int, scarcest: int) -> list[Fold]:
        """Each fold scores a later stretch, with an equal share of the scarcest class."""
        assert self.times is not None
        times = np.sort(self.times[self.codes == scarcest])
        # The first stretch is only fitted on, so it is twice as long.
        starts = np.unique(times[(np.arange(2, count + 2) * len(times)) // (count + 2)])
        stretch = np.searchsorted(starts, self.times, side="right")
        return [self._before_and(stretch == one + 1, stretch <= one) for one in range(len(starts))]

    def _before_and(self, later: Array, earlier: Array) -> Fold:
        unseen = ~np.isin(self.units, self.units[earlier])
        return np.flatnonzero(earlier), np.flatnonzero(later & unseen)

    def _deal(self, cuts: Array, seed: int) -> Array:
        """The part between `cuts` that each row's unit falls in, evenly within each class."""
        rng, counts = generator(seed), np.bincount(self.codes)
        rarity = np.argsort(np.argsort(counts, kind="stable"))[self.codes]
        # A unit is dealt with the rarest class that it holds.
        stratum = np.full(self.units.max() + 1, len(counts))
        np.minimum.at(stratum, self.units, rarity)
        sizes = np.bincount(self.units, rarity == stratum[self.units])
        wanted, deals = np.diff([0, *cuts, 1]), []
        for _ in range(DEALS if len(sizes) < min(FEW_UNITS, len(self.units)) else 1):
            place = np.empty(len(sizes))
            for one in np.unique(stratum):
                order = rng.permutation(np.flatnonzero(stratum == one))
                place[order] = (sizes[order].cumsum() - sizes[order] / 2) / sizes[order].sum()
            part = np.searchsorted(cuts, place)[self.units]
            got = np.bincount(self.codes * len(wanted) + part, minlength=len(counts) * len(wanted))
            shares = got.reshape(len(counts), -1) / np.maximum(counts, 1)[:, None]
            deals.append(((shares == 0).sum() + ((shares - wanted) ** 2).sum(), part))
        return min(deals, key=lambda deal: deal[0])[1]
