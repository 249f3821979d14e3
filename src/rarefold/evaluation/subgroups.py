"""Metrics for each subgroup of a column, since an average can hide who is served badly."""

from itertools import pairwise, permutations
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array, by_frequency, is_number
from rarefold.evaluation.evidence import proportion
from rarefold.evaluation.intervals import ranking_intervals
from rarefold.evaluation.judged import HeldOutPredictions
from rarefold.evaluation.promises import MISCALIBRATED, Rate

# The most frequent categories are shown, and the others are pooled, to keep the table readable.
MAX_CATEGORIES = 12
# A number or date with more distinct values than this is cut into quartiles.
FEW_NUMBERS = 6
N_QUANTILES = 4
# A smaller difference between two subgroups' rates is not worth a warning.
NOTABLE_DIFFERENCE = 0.1


def by_subgroup(
    judged: HeldOutPredictions, values: pd.Series, edges: list[float] | None = None
) -> list[dict[str, Any]]:
    """Return the recall, false-alarm rate, precision, ROC AUC and mean risk of each subgroup.

    `values` is the column that defines the subgroups, with a value for each of `judged.rows`.
    Numbers are cut at any `edges`.
    """
    results = []
    for name, mask in _subgroups(values, edges).items():
        subgroup = judged.where(mask)
        truth = subgroup.truth
        alarms = subgroup.alarms
        units = subgroup.units
        results.append(
            {
                "name": name,
                "rows": int(mask.sum()),
                "rare_rows": int(truth.sum()) // subgroup.rounds,
                "caught": proportion(alarms[truth], units[truth]),
                "false_alarms": proportion(alarms[~truth], units[~truth]),
                "alarms_right": proportion(truth[alarms], units[alarms]),
                "roc_auc": ranking_intervals(truth.astype(int), subgroup.risk, units).get(
                    "roc_auc"
                ),
                "mean_probability": float(subgroup.risk.mean()),
                "rare_rate": float(truth.mean()),
                "is_miscalibrated": Rate.of(truth, units).differs(
                    Rate(float(subgroup.risk.mean()), len(judged.rows)), MISCALIBRATED
                ),
            }
        )
    return results


def _subgroups(values: pd.Series, edges: list[float] | None) -> dict[str, Array]:
    """Return a mask for each named subgroup: the categories, the bands, or else quartiles."""
    present = values.dropna()
    is_ordered = is_number(values.dtype) or values.dtype.kind in "mM"
    if edges:
        if not is_number(values.dtype):
            raise RarefoldError(f"evaluate.bands cuts numbers, and {values.name!r} holds none.")
        edges = sorted(set(edges))
        between = (f"{low:g} to under {high:g}" for low, high in pairwise(edges))
        names = [f"under {edges[0]:g}", *between, f"{edges[-1]:g} and over"]
        band = np.where(values.isna(), -1, np.digitize(values, edges))
        groups = {name: band == number for number, name in enumerate(names)}
    elif is_ordered and present.nunique() > FEW_NUMBERS:
        quartiles = pd.qcut(values.rank(method="min"), N_QUANTILES, labels=False, duplicates="drop")
        masks = [(quartiles == quartile).to_numpy() for quartile in np.unique(quartiles.dropna())]
        groups = {_range_label(values[mask]): mask for mask in masks}
    else:
        categories = (
            sorted(present.unique()) if is_ordered else by_frequency(present)[:MAX_CATEGORIES]
        )
        masks = [values.isin([category]).to_numpy() for category in categories]
        groups = {_label(category): mask for category, mask in zip(categories, masks, strict=True)}
        groups["(all others)"] = (values.notna() & ~values.isin(categories)).to_numpy()
    groups["(empty)"] = values.isna().to_numpy()
    return {name: mask for name, mask in groups.items() if mask.any()}


def _range_label(values: pd.Series) -> str:
    return " to ".join(dict.fromkeys(map(_label, (values.min(), values.max()))))


def _label(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")


def largest_difference(subgroups: list[dict[str, Any]], rate: str) -> tuple[Any, Any] | None:
    """Return the two subgroups (lower, higher) that differ most in the named rate, or None.

    A pair counts only if its intervals do not overlap and the difference is at least
    `NOTABLE_DIFFERENCE`.
    """
    measured = [group for group in subgroups if group[rate]]
    differences = [
        (high[rate]["share"] - low[rate]["share"], low, high)
        for low, high in permutations(measured, 2)
        if low[rate]["high"] < high[rate]["low"]
    ]
    difference, low, high = max(differences, key=lambda entry: entry[0], default=(0, None, None))
    return (low, high) if difference >= NOTABLE_DIFFERENCE else None


def as_table(by_column: dict[str, list[dict[str, Any]]]) -> pd.DataFrame:
    """Return one flat table from the results of `by_subgroup` for each column."""
    column_of_key = {
        "caught": "recall",
        "false_alarms": "false_alarm_rate",
        "alarms_right": "precision",
    }
    rows = []
    for column, subgroups in by_column.items():
        for group in subgroups:
            row = {"column": column, "subgroup": group["name"]}
            for key, result in list(group.items())[1:]:
                name = column_of_key.get(key, key)
                if isinstance(result, dict):
                    row[name] = result.get("share", result.get("value"))
                    row |= {f"{name}_low": result["low"], f"{name}_high": result["high"]}
                elif result is not None and key != "is_miscalibrated":
                    row[name] = result
            rows.append(row)
    return pd.DataFrame(rows)
