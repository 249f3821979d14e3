"""Training rows, and splits of them in which no group, and no row's copies, lie on both sides."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array, generator

# Train/test splits and folds in which no group, and no row's copies, lie on both sides.

# The positions of the training rows, and those of the test rows.
Fold = tuple[Array, Array]
# A few large groups divide unevenly, so several shuffles are tried and the most even is kept.
SHUFFLES = 30
# With this many split groups or more, one shuffle is even enough.
MANY_GROUPS = 2_000


def split_methods(method: str, has_time: bool, has_group: bool) -> list[str]:
    """Return the ways of splitting that `split.method` allows, in the order to try them."""
    available = [
        name for name, is_available in (("time", has_time), ("grouped", has_group)) if is_available
    ]
    if method == "auto":
        # Groups that last the whole time, such as sensors, cannot also be split by time.
        return available or ["stratified"]
    if method not in (*available, "stratified"):
        key = method.removesuffix("ed")
        raise RarefoldError(f"split.method is {method}, so data.{key} must name a column.")
    return [method]


def first_test_time(times: Array, share: float) -> Any:
    """Return the time from which on the fraction `share` of these rows lie."""
    return np.sort(times)[min(round((1 - share) * len(times)), len(times) - 1)]


@dataclass
class Splitter:
    """Splits rows by time, or else at random and stratified by class, keeping groups whole.

    Attributes
    ----------
    codes : ndarray
        Each row's class index.
    units : ndarray
        Each row's split group: its group, or its set of copies.
    times : ndarray, optional
        Each row's time. If given, test rows always come after training rows.
    known_at : ndarray, optional
        The time by which each row's outcome is known. A row is trained on only if that is no later
        than the first test row, which leaves a gap for the horizon and the labels' delay.
    entities : ndarray, optional
        If given, `folds` are of these in place of time. A holdout is still of the latest rows.
    """

    codes: Array
    units: Array
    times: Array | None = None
    known_at: Array | None = None
    entities: Array | None = None

    def __post_init__(self) -> None:
        self.units = pd.factorize(self.units)[0]

    def take(self, rows: Array) -> Self:
        """Return a splitter for the rows at these positions."""
        optional = self.times, self.known_at, self.entities
        taken = (None if values is None else values[rows] for values in optional)
        return type(self)(self.codes[rows], self.units[rows], *taken)

    def holdout(self, share: float, seed: int) -> Fold:
        """Return the (train, test) positions of one split, with the fraction `share` for testing.

        In a split by time, the later rows of a group that began in training are on neither side.
        """
        if self.times is None:
            is_test = self._assign_parts(np.array([share]), seed) == 0
            return np.flatnonzero(~is_test), np.flatnonzero(is_test)
        return self.holdout_from(first_test_time(self.times, share))

    def holdout_from(self, test_start: Any) -> Fold:
        """Return the (train, test) positions of the split by time whose test begins then."""
        assert self.times is not None
        return self._fold_in_time(self.times >= test_start, self.times < test_start)

    def folds(self, count: int, seed: int, names: list[str]) -> list[Fold]:
        """Return up to `count` folds as (train, test) positions. `names` are the classes' names.

        Every fold trains on every class, and every class is tested in some fold. Fewer folds are
        made if that is needed, and an error is raised if even two cannot be.
        """
        if self.entities is not None:
            return type(self)(self.codes, self.entities).folds(count, seed, names)
        n_classes = len(names)
        group_counts = [len(np.unique(self.units[self.codes == code])) for code in range(n_classes)]
        rarest = int(np.argmin(group_counts))
        for n_folds in range(min(count, group_counts[rarest]), 1, -1):
            if self.times is not None:
                folds = self._time_folds(n_folds, rarest)
            else:
                folds = self._shuffled_folds(n_folds, seed)
            folds = [(train, test) for train, test in folds if len(test)]
            all_tested = np.concatenate([[], *(test for _, test in folds)]).astype(int)
            row_sets = [*(train for train, _ in folds), all_tested]
            if all(len(np.unique(self.codes[rows])) == n_classes for rows in row_sets):
                return folds
        spread = " spread over time" if self.times is not None else ""
        if self.known_at is not None:
            spread += " (each fold leaves a gap for data.horizon and data.label_delay)"
        raise RarefoldError(
            f"Class {names[rarest]!r} has too few rows to cross-validate: "
            f"{np.sum(self.codes == rarest)} for training, in {group_counts[rarest]} distinct rows "
            f"or groups. It needs more{spread}, or to be joined to another class by data.positive."
        )

    def fold_numbers(self, count: int, seed: int) -> Array:
        """Return each row's test fold, ignoring any times. A fold may lack a class, or be empty."""
        return self._assign_parts(np.arange(1, count) / count, seed)

    def _shuffled_folds(self, count: int, seed: int) -> list[Fold]:
        fold_of_row = self.fold_numbers(count, seed)
        return [
            (np.flatnonzero(fold_of_row != fold), np.flatnonzero(fold_of_row == fold))
            for fold in range(count)
        ]

    def _time_folds(self, count: int, rarest: int) -> list[Fold]:
        """Return expanding-window folds, whose test periods share the rarest class equally."""
        assert self.times is not None
        times = np.sort(self.times[self.codes == rarest])
        # The first period is only trained on, so it is twice as long.
        starts = np.unique(times[(np.arange(2, count + 2) * len(times)) // (count + 2)])
        if starts[0] == times[0] and times[-1] > times[0]:  # it needs rare rows of its own
            starts = np.unique(np.maximum(starts, times[times > times[0]][0]))
        period = np.searchsorted(starts, self.times, side="right")
        return [
            self._fold_in_time(period == fold + 1, period <= fold) for fold in range(len(starts))
        ]

    def _fold_in_time(self, later: Array, earlier: Array) -> Fold:
        """Return a fold that trains on `earlier` rows and tests on other groups' `later` rows."""
        if self.known_at is not None and self.times is not None and later.any():
            earlier = earlier & (self.known_at <= self.times[later].min())
        unseen = ~np.isin(self.units, self.units[earlier])
        return np.flatnonzero(earlier), np.flatnonzero(later & unseen)

    def _assign_parts(self, cuts: Array, seed: int) -> Array:
        """Assign whole split groups to random parts, stratified by class, and return each row's.

        `cuts` are the cumulative fractions at which one part ends and the next begins.
        """
        rng = generator(seed)
        class_counts = np.bincount(self.codes)
        n_classes = len(class_counts)
        rarity = np.argsort(np.argsort(class_counts, kind="stable"))[self.codes]  # 0 is the rarest
        # A group is stratified by the rarest class that it holds, and counts only those rows.
        stratum = np.full(self.units.max() + 1, n_classes)
        np.minimum.at(stratum, self.units, rarity)
        sizes = np.bincount(self.units, rarity == stratum[self.units])
        wanted_fractions = np.diff([0, *cuts, 1])
        n_parts = len(wanted_fractions)
        has_few_groups = len(sizes) < min(MANY_GROUPS, len(self.units))
        attempts = []
        for _ in range(SHUFFLES if has_few_groups else 1):
            # Each stratum's groups are laid end to end from 0 to 1, in a random order.
            midpoint = np.empty(len(sizes))
            for rank in np.unique(stratum):
                order = rng.permutation(np.flatnonzero(stratum == rank))
                midpoint[order] = (sizes[order].cumsum() - sizes[order] / 2) / sizes[order].sum()
            part = np.searchsorted(cuts, midpoint)[self.units]
            counts = np.bincount(self.codes * n_parts + part, minlength=n_classes * n_parts)
            fractions = counts.reshape(n_classes, -1) / np.maximum(class_counts, 1)[:, None]
            # A part that lacks a class costs far more than a slightly uneven one.
            cost = (fractions == 0).sum() + ((fractions - wanted_fractions) ** 2).sum()
            attempts.append((cost, part))
        return min(attempts, key=lambda attempt: attempt[0])[1]


# `TrainingRows`, the container in which rows and their labels pass from step to step.

# The class index of a row that has no label, or whose outcome cannot be known yet.
UNKNOWN = -1
# The column of a conformed table that keeps a numeric target's values, beside their class indices.
VALUE = "rarefold:value"
# The column with each row's follow-up time, negated if it ended in an event.
FOLLOWED = "rarefold:followed"


@dataclass
class TrainingRows:
    """A table of conformed rows (`X`), with arrays that have one entry for each row.

    Attributes
    ----------
    codes : ndarray
        Class indices, which are positions in the schema's classes.
    units : ndarray
        Split groups. Rows with the same number stay on one side of every split: the copies of a
        row, the rows of a group, or a synthetic row and the real row that it was made from.
    weights : ndarray, optional
        Sample weights.
    times : ndarray, optional
        Set only when the rows are split by time.
    extremity : ndarray, optional
        A numeric target's values, signed so that the rare end is the high one.
    synthetic : ndarray of bool, optional
        Whether a sampler made the row. It is None before resampling.
    known_at : ndarray, optional
        For entities that are split by time, when each row's outcome is known.
    event_times : ndarray, optional
        For entities, the time in ticks of the event that makes a row rare, and NaN in other rows.
    entities : ndarray, optional
        Set only for a short panel, whose folds are of these: its split groups, joined by entity.
    """

    X: pd.DataFrame
    codes: Array
    units: Array
    weights: Array | None = None
    times: Array | None = None
    extremity: Array | None = None
    synthetic: Array | None = None
    known_at: Array | None = None
    event_times: Array | None = None
    entities: Array | None = None

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def is_real(self) -> Array:
        """Whether each row is real, and not made by a sampler."""
        return np.ones(len(self), bool) if self.synthetic is None else ~self.synthetic

    @property
    def splitter(self) -> Splitter:
        return Splitter(self.codes, self.units, self.times, self.known_at, self.entities)

    @property
    def has_weight(self) -> Array:
        """Whether each row's sample weight is above 0. A row of weight 0 is treated as absent."""
        return np.ones(len(self), bool) if self.weights is None else self.weights > 0

    def with_weight(self) -> Self:
        """Return the rows whose sample weight is above 0."""
        return self if self.has_weight.all() else self.take(np.flatnonzero(self.has_weight))

    def time_order(self) -> Array:
        """Return the rows' positions from earliest to latest, or as they are without times."""
        return np.arange(len(self)) if self.times is None else np.argsort(self.times, kind="stable")

    def take(self, positions: Array, X: pd.DataFrame | None = None) -> Self:
        """Return the rows at these positions.

        If `X` is given, it replaces their table. That is how synthetic rows inherit the weights,
        times and split groups of the real rows that they were made from.
        """
        arrays: dict[str, Any] = {}
        for field in fields(self)[1:]:
            values = getattr(self, field.name)
            if values is not None:
                arrays[field.name] = values[positions]
        return replace(self, X=self.X.iloc[positions] if X is None else X, **arrays)
