"""Shapley values: what each input column adds to a row's log-odds, relative to a typical row."""

import re
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from itertools import product
from math import comb
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from rarefold._core.numerics import (
    Array,
    as_floats,
    codes_in,
    generator,
    is_number,
    without_columns,
)
from rarefold.features.ratios import Comparison
from rarefold.history.features import topics
from rarefold.schema.channels import COUNTS
from rarefold.schema.column import DATE, FREE_TEXT, Column
from rarefold.schema.schema import Schema

# Shapley values as a weighted sum of a model's outputs on a fixed set of coalitions.

# About this many coalitions are scored for each row that is explained. More would be more exact,
# and slower in proportion.
BUDGET = 64
# One permutation and its reverse cost two coalitions for each player.
MAX_PLAYERS = BUDGET // 2


@cache
def design(players: int) -> tuple[Array, Array]:
    """Return the coalitions to score, and the weights that turn their scores into Shapley values.

    Both have the shape (n_coalitions, players). A coalition is true for the players that take their
    value from the explained row, and false for those that keep the baseline's.

    Up to six players the values are exact. More are averaged over a few permutations and their
    reverses, which is exact if no three players interact. The values always sum to the difference
    between the row's score and the baseline's.

    >>> taken, weights = design(2)
    >>> (taken.prod(axis=1) @ weights).tolist()
    [0.5, 0.5]
    """
    if 2**players <= BUDGET:
        subsets = list(product([False, True], repeat=players))
        coalitions = np.array(subsets, bool).reshape(2**players, -1)
        n_others = coalitions.sum(axis=1, keepdims=True) - coalitions
        probability = 1 / (players * np.vectorize(comb, otypes=[float])(players - 1, n_others))
        return coalitions, np.where(coalitions, probability, -probability)
    rng = generator(players)
    # The first permutation is the identity. Its coalitions are runs of adjacent bands, so a mixed
    # spectrum has only one artificial jump.
    permutations = [
        np.arange(players),
        *(rng.permutation(players) for _ in range(MAX_PLAYERS // players - 1)),
    ]
    ranks = np.array([*permutations, *(players - 1 - permutation for permutation in permutations)])
    sizes = np.arange(players + 1)[None, :, None]
    coalitions = (ranks[:, None, :] < sizes).reshape(-1, players)
    signs = (ranks[:, None, :] == sizes - 1).astype(float) - (ranks[:, None, :] == sizes)
    distinct, inverse = np.unique(coalitions, axis=0, return_inverse=True)
    weights = np.zeros(distinct.shape)
    np.add.at(weights, inverse, signs.reshape(-1, players) / len(ranks))
    return distinct, weights


# The typical row that explanations are relative to, and mixtures of it with real rows.


def typical_value(column: Column) -> Any:
    """Return a column's typical training value: its median, its most frequent category, or "".

    The empty string is for free text. None means that the model does not record the value.
    """
    if column.kind == FREE_TEXT:
        return ""
    if column.levels:
        category = next(iter(column.levels))
        return float(category) if column.cells == "number" else category
    median = column.usual[1] if column.median is None and column.usual else column.median
    if median is not None and column.kind == DATE:
        return pd.Timestamp(round(median), unit="D")
    return median


def references(schema: Schema, usual: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """Return a baseline for each row: a copy of the typical row, `usual`.

    The typical spectrum is rescaled to the row's live time or, for continuous spectra, to its
    offset and intensity. Otherwise a longer count or a brighter sample would look like a peak.
    """
    baselines = usual.iloc[np.zeros(len(rows), np.intp)].reset_index(drop=True)
    if not schema.channels or (schema.spectrum == COUNTS and not schema.live_time):
        return baselines
    spectrum = as_floats(usual[schema.channels])[0]
    others = without_columns(baselines, schema.channels)
    if schema.live_time:
        seconds = rows[schema.live_time].to_numpy()
        others[schema.live_time] = seconds
        scaled = np.outer(seconds / usual[schema.live_time].iloc[0], spectrum)
    else:
        # Fit an offset and a scale to each row by least squares.
        basis = np.column_stack([np.ones(len(spectrum)), spectrum])
        scaled = as_floats(rows[schema.channels]) @ np.linalg.pinv(basis).T @ basis.T
    spectra = pd.DataFrame(scaled, columns=schema.channels)
    return pd.concat([others, spectra], axis=1)[baselines.columns]


class Mixer:
    """Builds rows that take some cells from `rows`, and the rest from the same row of `others`."""

    def __init__(self, rows: pd.DataFrame, others: pd.DataFrame) -> None:
        self.names = rows.columns
        self.size = len(rows)
        self.is_number = np.array([is_number(dtype) for dtype in rows.dtypes])
        self.real_numbers = as_floats(rows.loc[:, self.is_number])
        self.baseline_numbers = as_floats(others.loc[:, self.is_number])
        self.non_numeric = {
            column: pd.concat([rows.iloc[:, column], others.iloc[:, column]]).array
            for column in np.flatnonzero(~self.is_number)
        }

    def differs(self) -> Array:
        """Return a boolean array that marks the cells in which `rows` and `others` differ."""
        differs = np.empty((self.size, len(self.names)), bool)
        differs[:, self.is_number] = self.real_numbers != self.baseline_numbers
        for column, values in self.non_numeric.items():
            differs[:, column] = values[: self.size] != values[self.size :]
        return differs

    def mixed(self, positions: Array, is_own: Array) -> pd.DataFrame:
        """Return a row for each position, from `rows` where `is_own` and from `others` elsewhere.

        `is_own` has the shape (len(positions), n_columns). Numeric columns come first.
        """
        numbers = np.where(
            is_own[:, self.is_number],
            self.real_numbers[positions],
            self.baseline_numbers[positions],
        )
        non_numeric = {
            self.names[column]: values.take(
                np.where(is_own[:, column], positions, positions + self.size)
            )
            for column, values in self.non_numeric.items()
        }
        block = pd.DataFrame(numbers, columns=self.names[self.is_number], copy=False)
        return pd.concat([block, pd.DataFrame(non_numeric)], axis=1) if non_numeric else block


# Cheap estimates of each column's effect, to decide which columns of a wide row to pool.

# Each category costs one more row to score, so only a column's most frequent ones are tried.
MAX_CATEGORIES = 8
# Rows are scored in chunks of about this many cells (16 MB of floats), to bound memory.
CHUNK_CELLS = 2_000_000


class SingleColumnEffects:
    """The change in log-odds from changing one column of the typical row at a time.

    A numeric column gets one slope below its typical value and one above. A categorical column gets
    a step for each frequent category. Interactions are ignored.
    """

    def __init__(
        self, schema: Schema, usual: pd.DataFrame, log_odds: Callable[[pd.DataFrame], Array]
    ) -> None:
        self.usual = usual
        self.log_odds = log_odds
        self.baseline = log_odds(usual)[0]
        channels = set(schema.channels)
        columns = schema.columns
        self.numbers = [
            name
            for name, dtype in usual.dtypes.items()
            if is_number(dtype) and name not in channels
        ]
        self.centre = as_floats(usual[self.numbers])[0]
        # Slopes are measured out to a low and a high training quantile. Booleans and missing-value
        # indicators have none, and run from 0 to 1.
        quantiles = [columns[name].usual if name in columns else [] for name in self.numbers]
        ends = np.array([values[::2] or [0, 1] for values in quantiles], float).reshape(-1, 2).T
        ends = np.array([np.minimum(ends[0], self.centre), np.maximum(ends[1], self.centre)])
        distances = np.where(ends == self.centre, np.inf, ends - self.centre)
        self.slopes = (
            np.array([self._effects_of_values(self.numbers, values) for values in ends]) / distances
        )
        self.levels = {
            name: list(column.levels)[:MAX_CATEGORIES]
            for name, column in columns.items()
            if column.levels and name in usual and not is_number(usual[name].dtype)
        }
        self.steps = {
            name: log_odds(usual.iloc[[0] * len(categories)].assign(**{name: categories}))
            - self.baseline
            for name, categories in self.levels.items()
        }

    def _effects_of_values(self, names: list[str], values: Array) -> Array:
        """Return the change in log-odds from giving each named column its value, one at a time."""
        changed = pd.DataFrame([values], columns=names)
        changed = pd.concat([changed, self.usual.drop(columns=names)], axis=1)[self.usual.columns]
        mixer = Mixer(changed, self.usual)
        positions = self.usual.columns.get_indexer(names)
        width = self.usual.shape[1]
        chunks = [np.empty(0)]
        chunk_rows = max(1, CHUNK_CELLS // width)
        for start in range(0, len(positions), chunk_rows):
            is_changed = positions[start : start + chunk_rows, None] == np.arange(width)
            chunks.append(
                self.log_odds(mixer.mixed(np.zeros(len(is_changed), np.intp), is_changed))
            )
        return np.concatenate(chunks) - self.baseline

    def __call__(self, rows: pd.DataFrame) -> Array:
        """Return each cell's estimated effect on the log-odds, in the shape of `rows`.

        It is NaN where there is no estimate: for text, dates, channels and infrequent categories.
        """
        effects = np.full(rows.shape, np.nan)
        deviations = as_floats(rows[self.numbers]) - self.centre
        effects[:, rows.columns.get_indexer(self.numbers)] = deviations * np.where(
            deviations < 0, *self.slopes
        )
        for name, categories in self.levels.items():
            steps = np.append(self.steps[name], np.nan)
            effects[:, rows.columns.get_loc(name)] = steps[codes_in(rows[name], categories)]
        return effects


# Shapley values: what each input column adds to a row's log-odds, relative to a typical row.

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
