"""The figures for each subgroup of a column, since an average can hide who is served badly."""

from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array, by_frequency, is_number
from rarefold.evaluation.evidence import proportion
from rarefold.evaluation.intervals import ranking_intervals
from rarefold.evaluation.judged import Judged

MOST_LEVELS, FEW_NUMBERS, BANDS = 12, 6, 4
# A smaller gap between two subgroups' rates is not worth a warning.
NOTABLE_GAP = 0.1


def by_subgroup(judged: Judged, values: pd.Series) -> list[dict[str, Any]]:
    """`values` has one for each of the judged rows."""
    found = []
    for name, chosen in _subgroups(values).items():
        part = judged.where(chosen)
        truth, alarms, units = part.truth, part.alarms, part.units
        found.append(
            {
                "name": name,
                "rows": int(chosen.sum()),
                "rare_rows": int(truth.sum()) // part.rounds,
                "caught": proportion(alarms[truth], units[truth]),
                "false_alarms": proportion(alarms[~truth], units[~truth]),
                "alarms_right": proportion(truth[alarms], units[alarms]),
                "roc_auc": ranking_intervals(truth.astype(int), part.risk, units).get("roc_auc"),
                "mean_probability": float(part.risk.mean()),
                "rare_rate": float(truth.mean()),
            }
        )
    return found


def _subgroups(values: pd.Series) -> dict[str, Array]:
    """Levels, or the quarters of a number or a date."""
    known = values.dropna()
    is_ordered = is_number(values.dtype) or values.dtype.kind in "mM"
    if is_ordered and known.nunique() > FEW_NUMBERS:
        quarters = pd.qcut(values.rank(method="min"), BANDS, labels=False, duplicates="drop")
        masks = [(quarters == band).to_numpy() for band in np.unique(quarters.dropna())]
        groups = {_span(values[mask]): mask for mask in masks}
    else:
        levels = sorted(known.unique()) if is_ordered else by_frequency(known)[:MOST_LEVELS]
        masks = [values.isin([level]).to_numpy() for level in levels]
        groups = {_written(level): mask for level, mask in zip(levels, masks, strict=True)}
        groups["(all others)"] = (values.notna() & ~values.isin(levels)).to_numpy()
    groups["(empty)"] = values.isna().to_numpy()
    return {name: mask for name, mask in groups.items() if mask.any()}


def _span(values: pd.Series) -> str:
    return " to ".join(dict.fromkeys(map(_written, (values.min(), values.max()))))


def _written(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")


def widest_gap(subgroups: list[dict[str, Any]], rate: str) -> tuple[Any, Any] | None:
    """The two subgroups, lower first, that differ most in a rate, if chance cannot explain it."""
    measured = [group for group in subgroups if group[rate]]
    gaps = [
        (high[rate]["share"] - low[rate]["share"], low, high)
        for low, high in permutations(measured, 2)
        if low[rate]["high"] < high[rate]["low"]
    ]
    gap, low, high = max(gaps, key=lambda found: found[0], default=(0, None, None))
    return (low, high) if gap >= NOTABLE_GAP else None


def as_table(by_column: dict[str, list[dict[str, Any]]]) -> pd.DataFrame:
    names = {"caught": "recall", "false_alarms": "false_alarm_rate", "alarms_right": "precision"}
    rows = []
    for column, subgroups in by_column.items():
        for group in subgroups:
            row = {"column": column, "subgroup": group["name"]}
            for key, found in list(group.items())[1:]:
                name = names.get(key, key)
                if isinstance(found, dict):
                    row[name] = found.get("share", found.get("value"))
                    row |= {f"{name}_low": found["low"], f"{name}_high": found["high"]}
                elif found is not None:
                    row[name] = found
            rows.append(row)
    return pd.DataFrame(rows)
