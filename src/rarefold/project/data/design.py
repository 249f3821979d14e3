"""Which rows of a large table are kept: the rare ones, and a weighted sample of the others."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

from rarefold._core.numerics import (
    Array,
    by_frequency,
    codes_in,
    generator,
    is_number,
    subsample_classes,
    thread_pools,
)
from rarefold.history.streams import NO_LEVEL, hashed_levels
from rarefold.schema.column import CATEGORY, CHANNEL, FLAG, NUMBER
from rarefold.schema.parsing import parse
from rarefold.schema.sampled import STANDS_FOR, chances_for, draws, final_weights
from rarefold.schema.source import Source
from rarefold.schema.splits import VALUE
from rarefold.tasks.base import Task

# False alarms are the common rows that look rare. Those are this many times as likely to be kept,
# and make up this fraction of the common rows in the sample.
HARD_FACTOR = 10
HARD_FRACTION = 0.2
# The quick model that finds them gets at most so many rows, cells and levels of a column.
SCOUT_ROWS = 30_000
SCOUT_CELLS = 2_000_000
SCOUT_LEVELS = 100
# Groups are kept whole if those with a rare row leave room for others, and none is too large.
MAX_RARE_GROUPS_FRACTION = 0.75
MAX_GROUP_FRACTION = 0.05
# The most extreme values rule a total, so they are all kept, up to these fractions of the sample:
# at the other end, and at the rare one.
GIANT_FRACTIONS = np.array([0.01, 0.1])
# The bound of a percentage is known from the pilot only, and is widened by so many standard errors.
BOUND_ERRORS = 5


class Design:
    """The chance that each row has of being kept, as planned on a table's pilot sample.

    Attributes
    ----------
    chances : ndarray
        That of an ordinary row of each class.
    rare_groups : ndarray or None
        If groups are kept or left out whole, the hashes of those that have a rare row.
    scout : Scout or None
        Otherwise, what finds the common rows that are kept with the `hard_chance`.
    """

    def __init__(self, pilot: Source, task: Task, seed: int) -> None:
        assert pilot.weights is not None
        self.task, self.seed, self.most = task, seed, pilot.roles.max_rows
        table, weights = pilot.table, pilot.weights[pilot.table.index].to_numpy()
        self.cut = task.schema.cut
        if self.cut:
            self._plan_tail(task.encode(table)[VALUE].to_numpy(), weights)
        strata, _ = self._strata(table)
        counts = np.bincount(strata, weights, len(task.schema.classes))
        self.chances, self.common = chances_for(counts, self.most), counts.argmax()
        self.rare_groups: Array | None = None
        self.scout: Scout | None = None
        is_rare = strata != self.common
        n_common, chance = counts[self.common], self.chances[self.common]
        if task.schema.group and (weights[is_rare] == 1).all():
            self._plan_groups(self._groups(table), is_rare, weights, n_common * chance)
        if self.rare_groups is None and chance < 1 and is_rare.any():
            self.hard_chance = min(1, HARD_FACTOR * chance)
            fraction = HARD_FRACTION * chance / self.hard_chance
            self.scout = Scout(table, task, is_rare, fraction, seed)
            self.chances[self.common] *= (1 - HARD_FRACTION) / (1 - fraction)

    def _plan_tail(self, values: Array, weights: Array) -> None:
        assert self.cut is not None
        if share := self.cut.share:
            wider = share + BOUND_ERRORS * np.sqrt(share / len(values))
            self.cut = replace(self.cut, share=wider).fixed_on(values)
        low, high = np.minimum(GIANT_FRACTIONS * self.most / weights.sum(), 1)
        extremity = self.cut.direction * values
        self.ends = np.quantile(extremity, [low, 1 - high], weights=weights, method="inverted_cdf")

    def _plan_groups(self, groups: Array, is_rare: Array, weights: Array, room: float) -> None:
        rare_groups = np.setdiff1d(groups[is_rare], NO_LEVEL)
        is_other = ~is_rare & ~np.isin(groups, rare_groups)
        n_mates = weights[~is_rare & ~is_other].sum()
        # A group with one row in the pilot may have no more in the table.
        sizes = (
            pd.Series(weights).groupby(groups).agg(["sum", "max"]).drop(NO_LEVEL, errors="ignore")
        )
        largest = (sizes["sum"] - sizes["max"]).quantile(0.99)
        has_room = n_mates <= MAX_RARE_GROUPS_FRACTION * room
        if has_room and largest <= MAX_GROUP_FRACTION * room and is_other.any():
            self.rare_groups = rare_groups
            self.chances[self.common] = min(1, (room - n_mates) / weights[is_other].sum())

    def _groups(self, table: pd.DataFrame) -> Array:
        name = str(self.task.schema.group)
        return hashed_levels(self.task.schema.conform_context(table[[name]])[name])

    def _strata(self, table: pd.DataFrame) -> tuple[Array, Array]:
        """Return each typed row's class index, and whether it is a giant."""
        labels = self.task.encode(table)
        if not self.cut:
            return labels[self.task.schema.target].to_numpy(), np.zeros(len(table), bool)
        values = labels[VALUE].to_numpy()
        strata = self.cut.codes(values)
        extremity = self.cut.direction * values
        return strata, (extremity < self.ends[0]) | ((strata == 1) & (extremity > self.ends[1]))

    def sample(self, pieces: Iterable[pd.DataFrame]) -> pd.DataFrame:
        """Return the conformed sample of a table's typed pieces, with its weights."""
        totals = np.zeros(len(self.chances), np.int64)
        tables, records = [], []
        for table in pieces:
            strata, is_sure = self._strata(table)
            # A row is drawn by its position, so that the copies of one are kept in proportion.
            drawn = draws(totals.sum() + np.arange(len(table)), self.seed)
            totals += np.bincount(strata, minlength=len(totals))
            if self.rare_groups is not None:
                groups = self._groups(table)
                drawn = np.where(groups == NO_LEVEL, drawn, draws(np.abs(groups), self.seed))
                is_sure |= np.isin(groups, self.rare_groups)
            chances = np.where(is_sure, 1, self.chances[strata])
            if self.scout:
                pool = np.flatnonzero((strata == self.common) & (drawn < self.hard_chance))
                chances[pool[self.scout.is_hard(table.iloc[pool])]] = self.hard_chance
            if (is_kept := drawn < chances).any():
                tables.append(self.task.conform(table[is_kept]))
                records.append((drawn[is_kept], chances[is_kept], strata[is_kept]))
        drawn, chances, strata = map(np.concatenate, zip(*records, strict=True))
        weights = final_weights(drawn, chances, strata, totals, self.most)
        return pd.concat(tables).assign(**{STANDS_FOR: weights})[weights > 0]


class Scout:
    """A quick model of a pilot's typed rows, which marks the `fraction` of commons that look rare.

    It only decides where to look closely. The weights are right however poor it is.
    """

    def __init__(
        self, table: pd.DataFrame, task: Task, is_rare: Array, fraction: float, seed: int
    ) -> None:
        self.levels: dict[str, list[str] | None] = {}
        for name in task.schema.of_kind(NUMBER, CHANNEL, FLAG, CATEGORY):
            if not is_number(table[name].dtype):
                self.levels[name] = by_frequency(table[name])[:SCOUT_LEVELS]
            elif task.schema.features[name] == parse.NUMBER:
                self.levels[name] = None
        most = min(SCOUT_ROWS, SCOUT_CELLS // max(1, len(self.levels)))
        is_spare = ~is_rare & (np.arange(len(table)) % 2 == 1)
        chosen = np.flatnonzero(~is_spare)
        chosen = chosen[subsample_classes(is_rare[chosen].astype(int), most, generator(seed))]
        self.booster = HistGradientBoostingClassifier(
            learning_rate=0.3,
            max_iter=30,
            max_leaf_nodes=16,
            l2_regularization=10,
            max_bins=2 * SCOUT_LEVELS,
            categorical_features=[False, *(each is not None for each in self.levels.values())],
            early_stopping=False,
            random_state=seed,
        )
        with thread_pools().limit(limits=1):
            self.booster.fit(self._matrix(table.iloc[chosen]), is_rare[chosen])
        self.limit = np.quantile(self._scores(table[is_spare][: 2 * most]), 1 - fraction)

    def is_hard(self, table: pd.DataFrame) -> Array:
        return self._scores(table) > self.limit if len(table) else np.zeros(0, bool)

    def _scores(self, table: pd.DataFrame) -> Array:
        with thread_pools().limit(limits=1):
            return self.booster.decision_function(self._matrix(table))

    def _matrix(self, table: pd.DataFrame) -> Array:
        """Return numbers and the levels' ranks, after a constant for a table that has neither."""
        columns = [
            codes_in(table[name], levels) if levels else _as_numbers(table[name])
            for name, levels in self.levels.items()
        ]
        return np.array([np.zeros(len(table)), *columns]).T


def _as_numbers(values: pd.Series) -> Array:
    """Return a column as numbers. A flag may be in words in one piece of a file."""
    return (values if is_number(values.dtype) else pd.to_numeric(values, "coerce")).to_numpy()
