"""95% intervals for a model's ranking and calibration, in which a group counts as one case."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit, logit
from scipy.stats import t as student

from rarefold._core.numerics import Array
from rarefold._core.solvers import logistic
from rarefold.evaluation.evidence import Ranking, resampled_weights, wilson

Estimate = dict[str, float]
RESAMPLES = 200
# A sample that happens to rank well also shows too little spread. So each measure is taken to be
# worth at most this many trials for each independent row of the scarcest class.
MOST_TRIALS_FOR_EACH_ROW = {"roc_auc": 3.0, "average_precision": 1.5}
NEARLY_CERTAIN = 1e-9


def ranking_intervals(
    codes: Array, scores: Array, units: Array, seed: int = 0
) -> dict[str, Estimate]:
    """Wilson's interval, for as many trials as the spread over resampled units is worth.

    Empty if the rows are of one class.
    """
    ranking = Ranking(codes, scores)
    if not ranking.sides:
        return {}
    values = ranking(np.ones(len(codes)))
    draws = np.vstack([ranking(weights) for weights in resampled_weights(units, RESAMPLES, seed)])
    scarcest = min(len(np.unique(units[codes == code])) for code in np.unique(codes))
    found = {}
    for (name, most), value, variance in zip(
        MOST_TRIALS_FOR_EACH_ROW.items(), values.clip(0, 1), np.nanvar(draws, axis=0), strict=True
    ):
        worth = value * (1 - value) / variance if variance > 1e-18 and 0 < value < 1 else np.inf
        low, high = wilson(value, min(worth, most * scarcest * len(ranking.sides)))
        found[name] = {"value": float(value), "low": float(low), "high": float(high)}
    return found


def calibration_line(truth: Array, risk: Array, units: Array) -> dict[str, Estimate]:
    """Cox's logistic regression of the labels on the log-odds: ideally slope 1 and intercept 0.

    The intercept is fitted with the slope held at 1. Classes that do not overlap have no slope.
    """
    odds = logit(np.clip(risk, NEARLY_CERTAIN, 1 - NEARLY_CERTAIN))
    shift = brentq(lambda shift: expit(odds + shift).sum() - truth.sum(), -60, 60)
    ones = np.ones((len(odds), 1))
    found = {"calibration_intercept": _estimate(shift, ones, odds + shift, truth, units)}
    if odds[truth].min() < odds[~truth].max() and odds[~truth].min() < odds[truth].max():
        line = logistic(C=1e9, solver="newton-cholesky", tol=1e-9).fit(odds[:, None], truth)
        fitted, design = line.decision_function(odds[:, None]), np.column_stack([ones, odds])
        found["calibration_slope"] = _estimate(line.coef_[0, 0], design, fitted, truth, units)
    return found


def _estimate(value: Any, design: Array, odds: Array, truth: Array, units: Array) -> Estimate:
    """For the last coefficient, by the sandwich estimate over units."""
    fitted = expit(odds)
    inverse = np.linalg.pinv((design.T * fitted * (1 - fitted)) @ design)
    influence = np.bincount(pd.factorize(units)[0], design @ inverse[-1] * (truth - fitted))
    # The sandwich is too small where the classes hardly overlap, and the model's own is then not.
    variance = max(influence @ influence, inverse[-1, -1])
    half = student.ppf(0.975, max(1, len(np.unique(units[truth])) - 1)) * np.sqrt(variance)
    return {"value": float(value), "low": float(value - half), "high": float(value + half)}


def flat(estimates: dict[str, Estimate]) -> dict[str, float]:
    """As keys of `metrics.json`."""
    return {
        name + suffix: estimate[part]
        for name, estimate in estimates.items()
        for part, suffix in (("value", ""), ("low", "_low"), ("high", "_high"))
    }
