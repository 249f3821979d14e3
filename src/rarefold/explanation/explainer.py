"""Each input column's part in a row's log-odds, against the usual row."""

import re
from collections.abc import Callable
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from rarefold._core.numerics import Array, as_floats
from rarefold.explanation.screening import CHUNK_CELLS, LoneEffects
from rarefold.explanation.shapley import MOST_PLAYERS, design
from rarefold.explanation.usual import Mixer, references
from rarefold.schema.schema import Schema

MOST_BANDS = 24
# On a wider row, the weakest columns share this many players among them.
POOLS = 8


class Explainer:
    """Baseline Shapley values for any function of filled rows.

    A player is a column with its mark of a gap, a band of channels, or a pool of weak columns. A
    column that has its usual value plays no part.

    Attributes
    ----------
    baseline : float
        The log-odds of `usual`, which is one filled row.
    groups : list of list of str
        The input columns of each band, and then each other column alone.
    """

    def __init__(
        self, schema: Schema, usual: pd.DataFrame, log_odds: Callable[[pd.DataFrame], Array]
    ) -> None:
        self.schema, self.usual, self.log_odds = schema, usual, log_odds
        self.baseline, channels = float(log_odds(usual)[0]), set(schema.channels)
        bands = np.array_split(
            np.array(schema.channels, object), min(MOST_BANDS, len(channels)) or 1
        )
        self.groups = [band.tolist() for band in bands if len(band)]
        self.groups += [[name] for name in schema.columns if name not in channels]
        group_of = {name: slot for slot, names in enumerate(self.groups) for name in names}
        owners = [n if n in group_of else re.sub(r"_was_missing_*$", "", n) for n in usual.columns]
        self._group = np.array([group_of[name] for name in owners])
        width = len(owners)
        self._sums = csr_array(
            (np.ones(width), (np.arange(width), self._group)), (width, len(self.groups))
        )

    @cached_property
    def _lone_effects(self) -> LoneEffects:
        return LoneEffects(self.schema, self.usual, self.log_odds)

    def by_group(self, rows: pd.DataFrame) -> Array:
        """For filled rows, each group's part."""
        size = max(1, CHUNK_CELLS // rows.shape[1])
        parts = [self._by_group(rows.iloc[at : at + size]) for at in range(0, len(rows), size)]
        return np.vstack([np.empty((0, len(self.groups))), *parts])

    def by_column(self, rows: pd.DataFrame) -> pd.DataFrame:
        """A band's part is shared among its channels by their distance from the usual."""
        parts, schema = self.by_group(rows), self.schema
        names = [name for group in self.groups for name in group]
        group = np.repeat(np.arange(len(self.groups)), [len(names) for names in self.groups])
        shares = np.ones((len(rows), len(names)))
        if count := len(schema.channels):
            usual = references(schema, self.usual, rows)[schema.channels]
            shares[:, :count] = np.abs(as_floats(rows[schema.channels]) - as_floats(usual)) + 1e-300
        totals = np.add.reduceat(shares, np.flatnonzero(np.diff(group, prepend=-1)), axis=1)
        table = pd.DataFrame(parts[:, group] * (shares / totals[:, group]), rows.index, names)
        return table[list(schema.columns)]

    def _by_group(self, rows: pd.DataFrame) -> Array:
        others = references(self.schema, self.usual, rows)
        mixer = Mixer(rows, others)
        differs = mixer.differs()
        active, rough = differs @ self._sums > 0, np.zeros((len(rows), len(self.groups)))
        players = np.where(active, active.cumsum(axis=1) - 1, -1)
        if (is_wide := active.sum(axis=1) > MOST_PLAYERS).any():
            rough = np.where(differs, self._lone_effects(rows), 0) @ self._sums
            players[is_wide] = _pooled(active[is_wide], rough[is_wide])
        counts, parts = players.max(axis=1) + 1, np.zeros(active.shape)
        for count in np.unique(counts[counts > 0]):
            at = np.flatnonzero(counts == count)
            values = self._values(mixer, at, players[at], count)
            parts[at] = _shared(values, players[at], np.nan_to_num(rough[at]))
        if self.schema.channels:
            self._add_level(parts, self.log_odds(others) - self.baseline)
        return parts

    def _values(self, mixer: Mixer, positions: Array, players: Array, count: int) -> Array:
        """Each player's Shapley value, for rows that have `count` players."""
        taken, weights = design(int(count))
        size, found = max(1, CHUNK_CELLS // (len(taken) * len(self._group))), []
        for start in range(0, len(positions), size):
            at, of_columns = (
                positions[start : start + size],
                players[start : start + size, self._group],
            )
            is_own = taken[:, of_columns].reshape(-1, len(self._group))
            odds = self.log_odds(mixer.mixed(np.tile(at, len(taken)), is_own))
            found.append(odds.reshape(len(taken), -1).T @ weights)
        return np.vstack(found)

    def _add_level(self, parts: Array, level: Array) -> None:
        """What scaling the usual spectrum did belongs to the live time, or else to every band."""
        if self.schema.live_time:
            parts[:, self.groups.index([self.schema.live_time])] += level
        else:
            bands = min(MOST_BANDS, len(self.schema.channels))
            parts[:, :bands] += level[:, None] / bands


def _pooled(active: Array, rough: Array) -> Array:
    """The strongest groups are players of their own. The rest are dealt out to pools."""
    strength = np.where(active, np.nan_to_num(np.abs(rough), nan=np.inf), -1)
    rank = np.argsort(np.argsort(-strength, axis=1, kind="stable"), axis=1)
    is_alone = rank < (alone := MOST_PLAYERS - POOLS)
    players = np.where(is_alone, is_alone.cumsum(axis=1) - 1, alone + rank % POOLS)
    return np.where(active, players, -1)


def _shared(values: Array, players: Array, rough: Array) -> Array:
    """Each group has its rough effect, and a share of the rest of its player's value."""
    # Groups that play no part go to a last, spare player.
    width = values.shape[1] + 1
    cell, weights = np.arange(len(values))[:, None] * width + players % width, np.abs(rough) + 1e-12
    wanted = np.column_stack([values, np.zeros(len(values))]).ravel()
    left = wanted - np.bincount(cell.ravel(), rough.ravel(), len(wanted))
    shares = weights / np.bincount(cell.ravel(), weights.ravel())[cell]
    return np.where(players < 0, 0, rough + left[cell] * shares)
