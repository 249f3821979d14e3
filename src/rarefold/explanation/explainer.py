"""Shapley values: what each input column adds to a row's log-odds, relative to a typical row."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from rarefold._core.numerics import Array, as_floats
from rarefold.explanation.screening import CHUNK_CELLS, SingleColumnEffects
from rarefold.explanation.shapley import MAX_PLAYERS, design
from rarefold.explanation.usual import Mixer, references
from rarefold.features.ratios import Comparison
from rarefold.history.features import topics
from rarefold.schema.schema import Schema

# A spectrum's channels are explained in at most this many bands. More bands locate a peak better,
# but each takes one of the `MAX_PLAYERS` players, and other columns need some too.
MAX_BANDS = 24
# If a row has more than `MAX_PLAYERS` groups, the weakest are merged into this many players.
POOLS = 8


class Explainer:
    """Baseline Shapley values for any function from imputed rows to log-odds.

    The baseline is one typical row. A player of the Shapley game is a column together with its
    missing-value indicator, a band of a spectrum's channels, or a pool of weak columns. A column
    that has its typical value contributes 0.

    Attributes
    ----------
    baseline : float
        The log-odds of `usual`, the typical row, which is a one-row frame after imputation.
    groups : list of list of str
        The input columns that are explained together: first each band of channels, then each other
        column alone, and then each topic of an entity's history.
    comparisons : sequence
        The ratios and differences that the model makes of its columns, which reasons quote.
    """

    comparisons: Sequence[Comparison] = ()

    def __init__(
        self, schema: Schema, usual: pd.DataFrame, log_odds: Callable[[pd.DataFrame], Array]
    ) -> None:
        self.schema = schema
        self.usual = usual
        self.log_odds = log_odds
        self.baseline = float(log_odds(usual)[0])
        channels = set(schema.channels)
        n_bands = min(MAX_BANDS, len(channels)) or 1
        bands = np.array_split(np.array(schema.channels, object), n_bands)
        self.groups = [band.tolist() for band in bands if len(band)]
        self.groups += [[name] for name in schema.given if name not in channels]
        self.groups += topics(schema).values()
        group_of = {name: index for index, names in enumerate(self.groups) for name in names}
        # A missing-value indicator belongs to the group of the column that it describes.
        input_names = [
            name if name in group_of else re.sub(r"_was_missing_*$", "", name)
            for name in usual.columns
        ]
        self._group_of_column = np.array([group_of[name] for name in input_names])
        width = len(input_names)
        # Multiplying by this sums the columns of each group.
        self._column_to_group = csr_array(
            (np.ones(width), (np.arange(width), self._group_of_column)), (width, len(self.groups))
        )

    @cached_property
    def _lone_effects(self) -> SingleColumnEffects:
        return SingleColumnEffects(self.schema, self.usual, self.log_odds)

    def by_group(self, rows: pd.DataFrame) -> Array:
        """Return the contribution of each of `groups` to the imputed rows' log-odds.

        The shape is (n_rows, n_groups). A row sums to its log-odds minus `baseline`.
        """
        chunk_rows = max(1, CHUNK_CELLS // rows.shape[1])
        chunks = [
            self._explain_chunk(rows.iloc[start : start + chunk_rows])
            for start in range(0, len(rows), chunk_rows)
        ]
        return np.vstack([np.empty((0, len(self.groups))), *chunks])

    def by_column(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return a frame of each input column's contribution to the imputed rows' log-odds.

        A band's contribution is divided among its channels, in proportion to how far each is from
        its typical value. A history has one column for each of its topics.
        """
        contributions = self.by_group(rows)
        schema = self.schema
        names = [name for group in self.groups for name in group]
        group = np.repeat(np.arange(len(self.groups)), [len(names) for names in self.groups])
        weights = np.ones((len(rows), len(names)))
        n_channels = len(schema.channels)
        if n_channels:
            typical = references(schema, self.usual, rows)[schema.channels]
            weights[:, :n_channels] = (
                np.abs(as_floats(rows[schema.channels]) - as_floats(typical)) + 1e-300
            )
        totals = np.add.reduceat(weights, np.flatnonzero(np.diff(group, prepend=-1)), axis=1)
        table = pd.DataFrame(
            contributions[:, group] * (weights / totals[:, group]), rows.index, names
        )
        by_topic = {topic: table[names].sum(axis=1) for topic, names in topics(schema).items()}
        return table[list(schema.given)].assign(**by_topic)

    def _explain_chunk(self, rows: pd.DataFrame) -> Array:
        """Return `by_group` for rows that fit in memory together."""
        typical = references(self.schema, self.usual, rows)
        mixer = Mixer(rows, typical)
        differs = mixer.differs()
        active = differs @ self._column_to_group > 0
        estimates = np.zeros((len(rows), len(self.groups)))
        players = np.where(active, active.cumsum(axis=1) - 1, -1)
        is_wide = active.sum(axis=1) > MAX_PLAYERS
        if is_wide.any():
            estimates = np.where(differs, self._lone_effects(rows), 0) @ self._column_to_group
            players[is_wide] = _assign_players(active[is_wide], estimates[is_wide])
        player_counts = players.max(axis=1) + 1
        contributions = np.zeros(active.shape)
        for n_players in np.unique(player_counts[player_counts > 0]):
            positions = np.flatnonzero(player_counts == n_players)
            values = self._shapley_values(mixer, positions, players[positions], n_players)
            contributions[positions] = _divide_among_groups(
                values, players[positions], np.nan_to_num(estimates[positions])
            )
        if self.schema.channels:
            self._add_scaling_effect(contributions, self.log_odds(typical) - self.baseline)
        return contributions

    def _shapley_values(
        self, mixer: Mixer, positions: Array, players: Array, n_players: int
    ) -> Array:
        """Return each player's Shapley value for the rows at `positions`, all with `n_players`.

        `players` holds, for each of those rows, the player that each group belongs to.
        """
        coalitions, weights = design(int(n_players))
        chunk_rows = max(1, CHUNK_CELLS // (len(coalitions) * len(self._group_of_column)))
        chunks = []
        for start in range(0, len(positions), chunk_rows):
            chunk = positions[start : start + chunk_rows]
            column_players = players[start : start + chunk_rows, self._group_of_column]
            from_real_row = coalitions[:, column_players].reshape(-1, len(self._group_of_column))
            log_odds = self.log_odds(mixer.mixed(np.tile(chunk, len(coalitions)), from_real_row))
            chunks.append(log_odds.reshape(len(coalitions), -1).T @ weights)
        return np.vstack(chunks)

    def _add_scaling_effect(self, contributions: Array, effect: Array) -> None:
        """Add, in place, the change in log-odds that came from rescaling the typical spectrum.

        It is credited to the live-time column if there is one, or else equally to every band.
        """
        if self.schema.live_time:
            contributions[:, self.groups.index([self.schema.live_time])] += effect
        else:
            n_bands = min(MAX_BANDS, len(self.schema.channels))
            contributions[:, :n_bands] += effect[:, None] / n_bands


def _assign_players(active: Array, estimates: Array) -> Array:
    """Return the player of each group in each row, or -1 for a group that is not active.

    The groups with the largest estimated effects, or with unknown ones, are players of their own.
    The rest are dealt in turn to `POOLS` pooled players.
    """
    strength = np.where(active, np.nan_to_num(np.abs(estimates), nan=np.inf), -1)
    rank = np.argsort(np.argsort(-strength, axis=1, kind="stable"), axis=1)
    n_alone = MAX_PLAYERS - POOLS
    is_alone = rank < n_alone
    players = np.where(is_alone, is_alone.cumsum(axis=1) - 1, n_alone + rank % POOLS)
    return np.where(active, players, -1)


def _divide_among_groups(values: Array, players: Array, estimates: Array) -> Array:
    """Return each group's contribution, given the Shapley values of the players.

    A group gets its estimated effect. The rest of its player's value is divided among that player's
    groups, in proportion to the sizes of their estimates.
    """
    # Inactive groups have player -1, which the modulo sends to a spare last column.
    width = values.shape[1] + 1
    player_index = np.arange(len(values))[:, None] * width + players % width
    weights = np.abs(estimates) + 1e-12
    player_values = np.column_stack([values, np.zeros(len(values))]).ravel()
    unexplained = player_values - np.bincount(
        player_index.ravel(), estimates.ravel(), len(player_values)
    )
    fractions = weights / np.bincount(player_index.ravel(), weights.ravel())[player_index]
    return np.where(players < 0, 0, estimates + unexplained[player_index] * fractions)
