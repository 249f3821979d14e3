"""Dividing rows so that no repeated row or group lies on both sides."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array, generator

Fold = tuple[Array, Array]
# A few large groups divide unevenly, so several shuffles are tried and the fairest is kept.
SHUFFLES, FEW_UNITS = 30, 2_000


def split_methods(method: str, has_time: bool, has_group: bool) -> list[str]:
    """The ways to split that `split.method` allows, in the order in which to try them."""
    offered = [name for name, has in (("time", has_time), ("grouped", has_group)) if has]
    if method == "auto":
        # Groups that last the whole time, such as sensors, cannot also be split by time.
        return offered or ["stratified"]
    if method not in (*offered, "stratified"):
        key = method.removesuffix("ed")
        raise RarefoldError(f"split.method is {method}, so data.{key} must name a column.")
    return [method]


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
            held = self._assign_parts(np.array([share]), seed) == 0
            return np.flatnonzero(~held), np.flatnonzero(held)
        start = np.sort(self.times)[min(round((1 - share) * len(self.times)), len(self.times) - 1)]
        return self._before_and(self.times >= start, self.times < start)

    def folds(self, count: int, seed: int, names: list[str]) -> list[Fold]:
        """Up to `count` folds, in each of which the rows fitted on hold every class."""
        size = len(names)
        spans = [len(np.unique(self.units[self.codes == code])) for code in range(size)]
        scarcest = int(np.argmin(spans))
        for tried in range(min(count, spans[scarcest]), 1, -1):
            folds = (
                self._in_time(tried, scarcest)
                if self.times is not None
                else self._shuffled_folds(tried, seed)
            )
            folds = [fold for fold in folds if len(fold[1])]
            sides = [fit for fit, _ in folds] + [np.concatenate([[], *(held for _, held in folds)])]
            if all(len(np.unique(self.codes[side.astype(int)])) == size for side in sides):
                return folds
        spread = " spread over time" if self.times is not None else ""
        raise RarefoldError(
            f"Class {names[scarcest]!r} has too few rows to cross-validate: "
            f"{np.sum(self.codes == scarcest)} for training, in {spans[scarcest]} distinct rows or "
            f"groups. It needs more{spread}, or to be joined to another class by data.positive."
        )

    def fold_numbers(self, count: int, seed: int) -> Array:
        """Each row's fold, whatever the times. A fold may lack a class, or be empty."""
        return self._assign_parts(np.arange(1, count) / count, seed)

    def _shuffled_folds(self, count: int, seed: int) -> list[Fold]:
        part = self.fold_numbers(count, seed)
        return [(np.flatnonzero(part != at), np.flatnonzero(part == at)) for at in range(count)]

    def _in_time(self, count: int, scarcest: int) -> list[Fold]:
        """Each fold scores a later stretch, with an equal share of the scarcest class."""
        assert self.times is not None
        times = np.sort(self.times[self.codes == scarcest])
        # The first stretch is only fitted on, so it is twice as long.
        starts = np.unique(times[(np.arange(2, count + 2) * len(times)) // (count + 2)])
        stretch = np.searchsorted(starts, self.times, side="right")
        return [self._before_and(stretch == at + 1, stretch <= at) for at in range(len(starts))]

    def _before_and(self, later: Array, earlier: Array) -> Fold:
        unseen = ~np.isin(self.units, self.units[earlier])
        return np.flatnonzero(earlier), np.flatnonzero(later & unseen)

    def _assign_parts(self, cuts: Array, seed: int) -> Array:
        """The part between `cuts` that each row's unit falls in, evenly within each class."""
        rng, counts = generator(seed), np.bincount(self.codes)
        rarity = np.argsort(np.argsort(counts, kind="stable"))[self.codes]
        # A unit is stratified by the rarest class that it holds.
        stratum = np.full(self.units.max() + 1, len(counts))
        np.minimum.at(stratum, self.units, rarity)
        sizes = np.bincount(self.units, rarity == stratum[self.units])
        wanted, attempts = np.diff([0, *cuts, 1]), []
        for _ in range(SHUFFLES if len(sizes) < min(FEW_UNITS, len(self.units)) else 1):
            place = np.empty(len(sizes))
            for rank in np.unique(stratum):
                order = rng.permutation(np.flatnonzero(stratum == rank))
                place[order] = (sizes[order].cumsum() - sizes[order] / 2) / sizes[order].sum()
            part = np.searchsorted(cuts, place)[self.units]
            got = np.bincount(self.codes * len(wanted) + part, minlength=len(counts) * len(wanted))
            shares = got.reshape(len(counts), -1) / np.maximum(counts, 1)[:, None]
            attempts.append(((shares == 0).sum() + ((shares - wanted) ** 2).sum(), part))
        return min(attempts, key=lambda attempt: attempt[0])[1]
