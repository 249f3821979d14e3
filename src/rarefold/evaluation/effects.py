"""Partial dependence: which way a column moves the risk when the other columns stay fixed."""

from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array, by_frequency, evenly
from rarefold.model.fitted import FittedModel
from rarefold.schema.column import CATEGORY, DATE, FLAG, FREE_TEXT, HISTORY

# The values to try come from a subsample of this many rows.
SUBSAMPLE_ROWS = 20_000
# Only a curve's direction is reported, so it is averaged over few rows: as many as fit in
# `BACKGROUND_CELLS`, within these limits.
MIN_BACKGROUND_ROWS, MAX_BACKGROUND_ROWS = 5, 40
BACKGROUND_CELLS = 40_000
# The values tried are a column's most frequent categories, or these quantiles.
MAX_CATEGORIES = 8
QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
# A turn in the curve counts when it is this fraction of the curve's whole range.
NOTABLE_TURN = 0.3


def directions(
    model: FittedModel, rows: pd.DataFrame, bands: list[tuple[str, ...]]
) -> dict[tuple[str, ...], str]:
    """Return a phrase such as "higher values raise the risk" for each of `bands`.

    A band is the name of one column, or the names of neighbouring channels that are changed
    together. The phrase describes its partial dependence on conformed `rows`.
    """
    schema = model.schema
    subsample = rows.iloc[evenly(len(rows), SUBSAMPLE_ROWS)]
    grids = {names: _grid(model, subsample, names) for names in bands}
    grids = {names: grid for names, grid in grids.items() if len(grid) > 1}
    if not grids:
        return {}
    n_rows = np.clip(
        BACKGROUND_CELLS // subsample.shape[1], MIN_BACKGROUND_ROWS, MAX_BACKGROUND_ROWS
    )
    # Values are changed after imputation, so that an imputer does not carry them into other rows.
    background = model.prepare(subsample.iloc[evenly(len(subsample), n_rows)])
    # One table has a copy of the background rows for each value of each band.
    sizes = [len(grid) * len(background) for grid in grids.values()]
    table = background.iloc[np.arange(sum(sizes)) % len(background)].reset_index(drop=True)
    for (names, grid), end, size in zip(grids.items(), np.cumsum(sizes), sizes, strict=True):
        for name in names:
            column = table[name].copy()
            column.iloc[end - size : end] = grid[name].repeat(len(background)).array
            table[name] = column
    probabilities = model.prepared_probabilities(table)
    log_risk = np.log(probabilities[:, schema.rare].sum(axis=1) + 1e-300)
    mean_log_risk = log_risk.reshape(-1, len(background)).mean(axis=1)
    curves = np.split(mean_log_risk, np.cumsum([len(grid) for grid in grids.values()])[:-1])
    return {
        names: _describe_curve(schema.columns[names[0]].kind, grid[names[0]].tolist(), curve)
        for (names, grid), curve in zip(grids.items(), curves, strict=True)
    }


def _grid(model: FittedModel, rows: pd.DataFrame, names: tuple[str, ...]) -> pd.DataFrame:
    """Return the values at which to try a column or band, one set in each row."""
    kind = model.schema.columns[names[0]].kind
    if kind in (FREE_TEXT, HISTORY):
        return pd.DataFrame()
    if kind in (CATEGORY, FLAG):
        return pd.DataFrame({names[0]: by_frequency(rows[names[0]])[:MAX_CATEGORIES]})
    values = (
        rows[list(names)].quantile(QUANTILES, interpolation="nearest").dropna().drop_duplicates()
    )
    # A column that is nearly always one value shows its effect only at its ends.
    return values if len(values) > 1 else rows[list(names)].agg(["min", "max"]).dropna()


def _describe_curve(kind: str, values: list[Any], curve: Array) -> str:
    """Return a phrase for the shape of a partial-dependence curve, or "" if it has none."""
    if np.ptp(curve) < 1e-6:
        return ""
    if kind in (CATEGORY, FLAG):
        highest, lowest = (
            f"{value:g}" if isinstance(value, float) else value
            for value in (values[curve.argmax()], values[curve.argmin()])
        )
        return f"highest risk at “{highest}”, lowest at “{lowest}”"
    if kind == DATE:
        return ""  # its weekday or month may count, and no direction says that
    ends = curve[[0, -1]]
    turn = NOTABLE_TURN * np.ptp(curve)
    if ends.min() - curve.min() > turn:
        return "both low and high values raise the risk"
    if curve.max() - ends.max() > turn:
        return "values in the middle raise the risk"
    return f"higher values {'raise' if ends[1] > ends[0] else 'lower'} the risk"
