"""The typical row that explanations are relative to, and mixtures of it with real rows."""

from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array, as_floats, is_number, without_columns
from rarefold.schema.channels import COUNTS
from rarefold.schema.column import DATE, FREE_TEXT, Column
from rarefold.schema.schema import Schema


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
