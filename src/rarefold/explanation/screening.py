"""A rough effect for every cell of a wide row, by which the weak columns can be pooled."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array, as_floats, codes_in, is_number
from rarefold.explanation.usual import Mixer
from rarefold.schema.schema import Schema

MOST_LEVELS = 8
CHUNK_CELLS = 2_000_000


class LoneEffects:
    """What each column alone does to the usual row: a slope on each side, or a step by level."""

    def __init__(
        self, schema: Schema, usual: pd.DataFrame, log_odds: Callable[[pd.DataFrame], Array]
    ) -> None:
        self.usual, self.log_odds, self.baseline = usual, log_odds, log_odds(usual)[0]
        channels, columns = set(schema.channels), schema.columns
        self.numbers = [n for n, t in usual.dtypes.items() if is_number(t) and n not in channels]
        self.centre = as_floats(usual[self.numbers])[0]
        # A flag, and a column that marks gaps, run from 0 to 1.
        known = [columns[name].usual if name in columns else [] for name in self.numbers]
        ends = np.array([values[::2] or [0, 1] for values in known], float).reshape(-1, 2).T
        ends = np.array([np.minimum(ends[0], self.centre), np.maximum(ends[1], self.centre)])
        moved = np.where(ends == self.centre, np.inf, ends - self.centre)
        self.slopes = np.array([self._alone(self.numbers, values) for values in ends]) / moved
        self.levels = {
            name: list(column.levels)[:MOST_LEVELS]
            for name, column in columns.items()
            if column.levels and name in usual and not is_number(usual[name].dtype)
        }
        self.steps = {
            name: log_odds(usual.iloc[[0] * len(levels)].assign(**{name: levels})) - self.baseline
            for name, levels in self.levels.items()
        }

    def _alone(self, names: list[str], values: Array) -> Array:
        changed = pd.DataFrame([values], columns=names)
        changed = pd.concat([changed, self.usual.drop(columns=names)], axis=1)[self.usual.columns]
        mixer, slots = Mixer(changed, self.usual), self.usual.columns.get_indexer(names)
        width, found = self.usual.shape[1], [np.empty(0)]
        for start in range(0, len(slots), size := max(1, CHUNK_CELLS // width)):
            is_own = slots[start : start + size, None] == np.arange(width)
            found.append(self.log_odds(mixer.mixed(np.zeros(len(is_own), np.intp), is_own)))
        return np.concatenate(found) - self.baseline

    def __call__(self, rows: pd.DataFrame) -> Array:
        """For each cell, and NaN where nothing is known: for text, dates and channels."""
        effects, away = np.full(rows.shape, np.nan), as_floats(rows[self.numbers]) - self.centre
        effects[:, rows.columns.get_indexer(self.numbers)] = away * np.where(away < 0, *self.slopes)
        for name, levels in self.levels.items():
            steps = np.append(self.steps[name], np.nan)
            effects[:, rows.columns.get_loc(name)] = steps[codes_in(rows[name], levels)]
        return effects
