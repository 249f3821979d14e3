"""How good a model's forecasts of a value are: their errors, their bounds, and what they rank.

A row's forecasts are its expected value, and then its quantiles at `LEVELS`.
"""

from functools import partial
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


def loss_ratios(
    losses: pd.DataFrame, others: pd.DataFrame, units: Array, weights: Any = 1
) -> dict[str, Any]:
    """Return each mean loss over the other's, with a 95% interval from resampling the units."""
    sums, other_sums = (
        table.mul(weights, axis=0).groupby(units).sum().to_numpy() for table in (losses, others)
    )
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
    expected, weights = judged.forecasts[:, 0], judged.weights
    mean = partial(np.average, weights=weights)
    losses = row_losses(values, judged.forecasts, direction)
    without_skill = row_losses(values, unskilled[None], direction)
    relative = loss_ratios(losses, without_skill, judged.units, weights)
    errors = expected - values
    rank = _ranks(direction * expected, weights)
    bounds = _coverage(judged, values, rank, direction)
    metrics = {
        "mean": mean(values),
        "mean_expected": mean(expected),
        "rmse": np.sqrt(mean(errors**2)),
        "mae": mean(np.abs(errors)),
        "pinball": mean(losses["pinball"]),
        "tail_pinball": mean(losses["tail_pinball"]),
        "beyond_95": bounds.query("bound == 0.95")["beyond"].iloc[-1],
    }
    if judged.truth.any():
        metrics["tail_rmse"] = np.sqrt(mean(errors**2, weights=weights * judged.truth))
    metrics |= {f"relative_{name}": ratio["value"] for name, ratio in relative.items()}
    return {
        "metrics": {name: float(value) for name, value in metrics.items()},
        "relative": relative,
        "bounds": bounds,
        "top": _top_rows(direction * values, rank, weights),
        "direction": direction,
    }


def _ranks(values: Array, weights: Array) -> Array:
    """Return the fraction of the weight that is at or below each value. Ties keep their order."""
    order = np.argsort(values, kind="stable")
    running = weights[order].cumsum()
    return running[order.argsort()] / running[-1]


def _coverage(
    judged: HeldOutPredictions, values: Array, rank: Array, direction: int
) -> pd.DataFrame:
    """Return how often each bound was passed, at each level of risk and then in all rows."""
    level = np.searchsorted(list(RISKS.values()), rank)
    masks = {name: level == number for number, name in enumerate(RISKS)} | {"All": level >= 0}
    lines = []
    for name, mask in masks.items():
        weights = judged.weights[mask]
        for bound in BOUNDS if mask.any() else ():
            column = 1 + np.abs(direction * (LEVELS - 0.5) - (bound - 0.5)).argmin()
            is_beyond = direction * (values - judged.forecasts[:, column]) > 0
            beyond = proportion(is_beyond[mask], judged.units[mask], weights)
            assert beyond is not None
            lines.append(
                {
                    "risk": name,
                    "bound": bound,
                    "mean": np.average(values[mask], weights=weights),
                    "mean_expected": np.average(judged.forecasts[mask, 0], weights=weights),
                    "beyond": beyond["share"],
                    "low": beyond["low"],
                    "high": beyond["high"],
                }
            )
    return pd.DataFrame(lines)


def _top_rows(sizes: Array, rank: Array, weights: Array) -> pd.DataFrame:
    """Return the share of the total in the riskiest rows, and the most that so many could have.

    The table is empty unless the values lie on their rare side of zero, so that shares add up.
    """
    parts, own_rank = sizes * weights, _ranks(sizes, weights)
    lines = []
    for fraction in TOP_FRACTIONS if sizes.min() >= 0 and sizes.any() else ():
        shares = (parts[by > 1 - fraction].sum() / parts.sum() for by in (rank, own_rank))
        lines.append((fraction, *shares))
    return pd.DataFrame(lines, columns=["fraction", "share_of_total", "most"])
