"""Testing whether a random split flatters a model, beside one that keeps blocks of rows whole.

A block is a period or a region. A slow change from block to block hardly shows in the labels
alone, so a small forest is judged in both ways.
"""

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesRegressor

from rarefold._core.numerics import Array, evenly, out_of_fold
from rarefold.metrics.subgroups import auc_variance, placements
from rarefold.schema.column import DATE, FREE_TEXT
from rarefold.schema.near_copies import column_ranks, join_near_copies
from rarefold.schema.schema import Schema

FOLDS = 5
# These bound the time to about a second.
MOST_RARE_ROWS, MOST_OTHER_ROWS, MOST_COLUMNS = 1_000, 4_000, 60
MIN_RARE_ROWS = 30
# The random split must give this much more ROC AUC.
MIN_GAIN = 0.01


class BlockTest:
    """The test on one table, whose split groups are `units`, without the `unused` columns."""

    def __init__(self, rows: pd.DataFrame, units: Array, schema: Schema, unused: list[str]) -> None:
        self.rows, self.units, self.schema = rows, units, schema
        unused = [*unused, *schema.of_kind(FREE_TEXT)]
        names = [name for name in schema.columns if name not in unused]
        self.names = [names[position] for position in evenly(len(names), MOST_COLUMNS)]

    def flatters(self, name: str, blocks: Array, n_errors: float) -> bool:
        """Return whether the AUC falls, by `n_errors` standard errors, if `blocks` are kept whole.

        They are those of the column `name`. The errors leave out the fits' own variation.
        """
        codes = self.rows[self.schema.target].to_numpy()
        is_rare = np.isin(codes, self.schema.rare)
        rare, others = np.flatnonzero(is_rare), np.flatnonzero(~is_rare)
        if min(len(rare), len(others)) < MIN_RARE_ROWS:
            return False
        chosen = np.r_[
            rare[evenly(len(rare), MOST_RARE_ROWS)], others[evenly(len(others), MOST_OTHER_ROWS)]
        ]
        units = join_near_copies(self.rows, codes, self.units, self.schema)[chosen]
        X, truth = self._features(name, chosen), is_rare[chosen]
        whole = pd.Series(blocks[chosen]).groupby(units).transform("min").to_numpy()
        splits = [pd.util.hash_array(units) % FOLDS, whole % FOLDS]
        if not all(map(np.ptp, splits)):
            return False
        at_random, by_block = (placements(truth, _held_out(X, truth, fold)) for fold in splits)
        gains = at_random - by_block
        error = np.sqrt(auc_variance(truth, gains, units))
        return bool(gains[truth].mean() >= max(MIN_GAIN, n_errors * error))

    def _features(self, name: str, chosen: Array) -> Array:
        rows = self.rows.iloc[chosen]
        columns = [column_ranks(rows[one], self.schema) for one in sorted({name, *self.names})]
        if self.schema.columns[name].kind == DATE:  # a season will come again
            dates = pd.DatetimeIndex(rows[name])
            columns += [dates.month, dates.day_of_week, dates.hour]
        return np.nan_to_num(np.column_stack(columns))


def _held_out(X: Array, truth: Array, fold: Array) -> Array:
    """Return each row's risk from the other folds, less their rate, which differs among folds."""
    forest = ExtraTreesRegressor(80, min_samples_leaf=3, max_features=0.35, random_state=0)
    folds = [(np.flatnonzero(fold != one), np.flatnonzero(fold == one)) for one in np.unique(fold)]
    return out_of_fold(
        lambda train: forest.fit(X[train], truth[train] - truth[train].mean()),
        lambda fitted, test: fitted.predict(X[test]),
        folds,
    )
