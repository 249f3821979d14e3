"""Cheap estimates of each column's effect, to decide which columns of a wide row to pool."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array, as_floats, codes_in, is_number
from rarefold.explanation.usual import Mixer
from rarefold.schema.schema import Schema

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
