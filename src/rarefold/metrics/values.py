"""How good a model's forecasts of a value are: their errors, their bounds, and what they rank.

A row's forecasts are its expected value, and then its quantiles at `LEVELS`.
"""

from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array, generator
from rarefold.metrics.intervals import proportion
from rarefold.metrics.predictions import HeldOutPredictions
from rarefold.schema.splits import VALUE
from rarefold.steps.heads import LEVELS

# The bounds whose coverage is reported, as the chance of staying on the safe side of each.
BOUNDS = (0.9, 0.95, 0.99)
# The levels of risk, by where each ends among the rows in order of expected value.
RISKS = {"The safer half": 0.5, "The next four tenths": 0.9, "The riskiest tenth": 1.0}
TOP_FRACTIONS = (0.01, 0.05, 0.1, 0.2)
RESAMPLES = 400


def row_losses(values: Array, forecasts: Array, direction: int) -> pd.DataFrame:
    """Return each row's squared error, and its mean pinball loss: overall, and in the rare tail."""
    errors = values[:, None] - forecasts[:, 1:]
    pinball = np.maximum(LEVELS * errors, (LEVELS - 1) * errors)
    is_tail = np.round(direction * (LEVELS - 0.5), 2) >= BOUNDS[0] - 0.5
    return pd.DataFrame(
        {
            "squared_error": (values - forecasts[:, 0]) ** 2,
            "pinball": pinball.mean(axis=1),
            "tail_pinball": pinball[:, is_tail].mean(axis=1),
        }
    )


def loss_ratios(losses: pd.DataFrame, others: pd.DataFrame, units: Array) -> dict[str, Any]:
    """Return each mean loss over the other's, with a 95% interval from resampling the units."""
    sums, other_sums = (table.groupby(units).sum().to_numpy() for table in (losses, others))
    rng = generator(0)
    # Poisson counts stand in for a resample, and the first row is the sample itself.
    counts = (
        rng.poisson(size=len(sums)) if draw else np.ones(len(sums)) for draw in range(RESAMPLES)
    )
    tiny = np.finfo(float).tiny
    ratios = np.array([(count @ sums + tiny) / (count @ other_sums + tiny) for count in counts])
    low, high = np.quantile(ratios, [0.025, 0.975], axis=0)
    return {
        name: {"value": float(value), "low": float(lowest), "high": float(highest)}
        for name, value, lowest, highest in zip(losses, ratios[0], low, high, strict=True)
    }


def on_values(judged: HeldOutPredictions, unskilled: Array, direction: int) -> dict[str, Any]:
    """Return the "metrics" of the forecasts, and the tables of their "bounds" and "top" rows.

    `unskilled` has the forecasts that the training values alone would give every row.
    """
    values = np.tile(judged.rows[VALUE].to_numpy(), judged.rounds)
    expected = judged.forecasts[:, 0]
    losses = row_losses(values, judged.forecasts, direction)
    relative = loss_ratios(losses, row_losses(values, unskilled[None], direction), judged.units)
    errors = expected - values
    rank = pd.Series(direction * expected).rank(method="first", pct=True).to_numpy()
    bounds = _coverage(judged, values, rank, direction)
    metrics = {
        "mean": values.mean(),
        "mean_expected": expected.mean(),
        "rmse": np.sqrt(np.mean(errors**2)),
        "mae": np.abs(errors).mean(),
        "pinball": losses["pinball"].mean(),
        "tail_pinball": losses["tail_pinball"].mean(),
        "beyond_95": bounds.query("bound == 0.95")["beyond"].iloc[-1],
    }
    if judged.truth.any():
        metrics["tail_rmse"] = np.sqrt(np.mean(errors[judged.truth] ** 2))
    metrics |= {f"relative_{name}": ratio["value"] for name, ratio in relative.items()}
    return {
        "metrics": {name: float(value) for name, value in metrics.items()},
        "relative": relative,
        "bounds": bounds,
        "top": _top_rows(values, rank, direction),
        "direction": direction,
    }


def _coverage(
    judged: HeldOutPredictions, values: Array, rank: Array, direction: int
) -> pd.DataFrame:
    """Return how often each bound was passed, at each level of risk and then in all rows."""
    level = np.searchsorted(list(RISKS.values()), rank)
    masks = {name: level == number for number, name in enumerate(RISKS)} | {"All": level >= 0}
    lines = []
    for name, mask in masks.items():
        for bound in BOUNDS if mask.any() else ():
            column = 1 + np.abs(direction * (LEVELS - 0.5) - (bound - 0.5)).argmin()
            is_beyond = direction * (values - judged.forecasts[:, column]) > 0
            beyond = proportion(is_beyond[mask], judged.units[mask])
            assert beyond is not None
            lines.append(
                {
                    "risk": name,
                    "bound": bound,
                    "mean": values[mask].mean(),
                    "mean_expected": judged.forecasts[mask, 0].mean(),
                    "beyond": beyond["share"],
                    "low": beyond["low"],
                    "high": beyond["high"],
                }
            )
    return pd.DataFrame(lines)


def _top_rows(values: Array, rank: Array, direction: int) -> pd.DataFrame:
    """Return the share of the total in the riskiest rows, and the most that so many could have.

    The table is empty unless the values lie on their rare side of zero, so that shares add up.
    """
    sizes = direction * values
    lines = []
    for fraction in TOP_FRACTIONS if sizes.min() >= 0 and sizes.any() else ():
        is_top = rank > 1 - fraction
        most = np.sort(sizes)[::-1][: is_top.sum()].sum()
        lines.append((fraction, sizes[is_top].sum() / sizes.sum(), most / sizes.sum()))
    return pd.DataFrame(lines, columns=["fraction", "share_of_total", "most"])
