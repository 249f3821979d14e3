"""Which way a column moves the risk, with every other column left as it is."""

from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array, by_frequency, evenly
from rarefold.model.rare_classifier import RareClassifier
from rarefold.schema.column import CATEGORY, DATE, FLAG, FREE_TEXT

ROWS, CELLS, MOST_LEVELS = 40, 40_000, 8
QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
# A turn in the curve counts when it is this share of the curve's whole range.
NOTABLE_TURN = 0.3


def directions(
    model: RareClassifier, rows: pd.DataFrame, bands: list[tuple[str, ...]]
) -> dict[tuple[str, ...], str]:
    """A phrase for each column or band of channels, from its partial dependence."""
    schema, survey = model.schema_, rows.iloc[evenly(len(rows), 20_000)]
    tried = {names: values for names in bands if len(values := _values(model, survey, names)) > 1}
    if not tried:
        return {}
    # After filling, so that an imputer does not carry the change into other rows.
    some = model.prepare(
        survey.iloc[evenly(len(survey), np.clip(CELLS // survey.shape[1], 5, ROWS))]
    )
    sizes = [len(values) * len(some) for values in tried.values()]
    table = some.iloc[np.arange(sum(sizes)) % len(some)].reset_index(drop=True)
    for (names, values), end, size in zip(tried.items(), np.cumsum(sizes), sizes, strict=True):
        for name in names:
            column = table[name].copy()
            column.iloc[end - size : end] = values[name].repeat(len(some)).array
            table[name] = column
    scores = model.prepared_probabilities(table)
    risk = np.log(scores[:, schema.rare].sum(axis=1) + 1e-300).reshape(-1, len(some)).mean(axis=1)
    curves = np.split(risk, np.cumsum([len(values) for values in tried.values()])[:-1])
    return {
        names: _phrase(schema.columns[names[0]].kind, values[names[0]].tolist(), curve)
        for (names, values), curve in zip(tried.items(), curves, strict=True)
    }


def _values(model: RareClassifier, rows: pd.DataFrame, names: tuple[str, ...]) -> pd.DataFrame:
    kind = model.schema_.columns[names[0]].kind
    if kind == FREE_TEXT:
        return pd.DataFrame()
    if kind in (CATEGORY, FLAG):
        return pd.DataFrame({names[0]: by_frequency(rows[names[0]])[:MOST_LEVELS]})
    values = (
        rows[list(names)].quantile(QUANTILES, interpolation="nearest").dropna().drop_duplicates()
    )
    # A column that is nearly always one value shows its effect only at its ends.
    return values if len(values) > 1 else rows[list(names)].agg(["min", "max"]).dropna()


def _phrase(kind: str, values: list[Any], curve: Array) -> str:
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
    ends, turn = curve[[0, -1]], NOTABLE_TURN * np.ptp(curve)
    if ends.min() - curve.min() > turn:
        return "both low and high values raise the risk"
    if curve.max() - ends.max() > turn:
        return "values in the middle raise the risk"
    return f"higher values {'raise' if ends[1] > ends[0] else 'lower'} the risk"
