"""The usual row, from which every explanation starts, and rows mixed from it and real ones."""

from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array, as_floats, is_number, without_columns
from rarefold.schema.channels import COUNTS
from rarefold.schema.column import DATE, FREE_TEXT, Column
from rarefold.schema.schema import Schema


def usual_value(column: Column) -> Any:
    """The training median or commonest level, or no text. None where a model does not record it."""
    if column.kind == FREE_TEXT:
        return ""
    if column.levels:
        level = next(iter(column.levels))
        return float(level) if column.cells == "number" else level
    median = column.usual[1] if column.median is None and column.usual else column.median
    if median is not None and column.kind == DATE:
        return pd.Timestamp(round(median), unit="D")
    return median


def references(schema: Schema, usual: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """For each row, the usual one. Its spectrum is brought to the row's live time or level.

    A band from a longer count or a brighter sample would otherwise look like a peak.
    """
    found = usual.iloc[np.zeros(len(rows), np.intp)].reset_index(drop=True)
    if not schema.channels or (schema.spectrum == COUNTS and not schema.live_time):
        return found
    spectrum, others = as_floats(usual[schema.channels])[0], without_columns(found, schema.channels)
    if schema.live_time:
        others[schema.live_time] = seconds = rows[schema.live_time].to_numpy()
        scaled = np.outer(seconds / usual[schema.live_time].iloc[0], spectrum)
    else:
        basis = np.column_stack([np.ones(len(spectrum)), spectrum])
        scaled = as_floats(rows[schema.channels]) @ np.linalg.pinv(basis).T @ basis.T
    return pd.concat([others, pd.DataFrame(scaled, columns=schema.channels)], axis=1)[found.columns]


class Mixer:
    """Makes rows that take some cells from `rows` and the rest from the `others` beside them."""

    def __init__(self, rows: pd.DataFrame, others: pd.DataFrame) -> None:
        self.names, self.size = rows.columns, len(rows)
        self.is_number = np.array([is_number(dtype) for dtype in rows.dtypes])
        self.own, self.other = (as_floats(part.loc[:, self.is_number]) for part in (rows, others))
        self.words = {
            slot: pd.concat([rows.iloc[:, slot], others.iloc[:, slot]]).array
            for slot in np.flatnonzero(~self.is_number)
        }

    def differs(self) -> Array:
        found = np.empty((self.size, len(self.names)), bool)
        found[:, self.is_number] = self.own != self.other
        for slot, values in self.words.items():
            found[:, slot] = values[: self.size] != values[self.size :]
        return found

    def mixed(self, positions: Array, is_own: Array) -> pd.DataFrame:
        """A row for each position, with its own cells where `is_own`."""
        numbers = np.where(is_own[:, self.is_number], self.own[positions], self.other[positions])
        words = {
            self.names[slot]: values.take(
                np.where(is_own[:, slot], positions, positions + self.size)
            )
            for slot, values in self.words.items()
        }
        block = pd.DataFrame(numbers, columns=self.names[self.is_number], copy=False)
        return pd.concat([block, pd.DataFrame(words)], axis=1) if words else block
