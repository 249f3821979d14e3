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

# A "value", with the "low" and "high" ends of its interval.
Estimate = dict[str, float]
# The bootstrap only has to estimate a variance, which takes fewer samples than a percentile does.
RESAMPLES = 200
# A sample that happens to rank well also shows too little variance. So the effective sample size is
# capped at this much for each independent case of the rarest class. The caps were chosen on
# simulations (see "Intervals" in docs/benchmarks.md).
MAX_SIZE_PER_CASE = {"roc_auc": 3.0, "average_precision": 1.5}
# Keeps the log-odds finite.
MIN_PROBABILITY = 1e-9


def ranking_intervals(
    codes: Array, scores: Array, units: Array, seed: int = 0
) -> dict[str, Estimate]:
    """Return ROC AUC and average precision with 95% intervals, or nothing for rows of one class.

    Each is a Wilson interval, with an effective sample size from a cluster bootstrap over the
    split groups (`units`).
    """
    ranking = Ranking(codes, scores)
    if not ranking.sides:
        return {}
    values = ranking(np.ones(len(codes))).clip(0, 1)
    draws = np.vstack([ranking(weights) for weights in resampled_weights(units, RESAMPLES, seed)])
    variances = np.nanvar(draws, axis=0)
    n_rarest_cases = min(len(np.unique(units[codes == code])) for code in np.unique(codes))
    estimates = {}
    for name, value, variance in zip(MAX_SIZE_PER_CASE, values, variances, strict=True):
        effective_size = MAX_SIZE_PER_CASE[name] * n_rarest_cases * len(ranking.sides)
        if variance > 1e-18 and 0 < value < 1:
            effective_size = min(value * (1 - value) / variance, effective_size)
        low, high = wilson(value, effective_size)
        estimates[name] = {"value": float(value), "low": float(low), "high": float(high)}
    return estimates


def calibration_line(truth: Array, risk: Array, units: Array) -> dict[str, Estimate]:
    """Return the calibration intercept and slope with 95% intervals. Ideally they are 0 and 1.

    They come from a logistic regression of the labels on the predicted log-odds (Cox). The
    intercept is fitted with the slope held at 1. There is no slope if the classes do not overlap.
    """
    log_odds = logit(np.clip(risk, MIN_PROBABILITY, 1 - MIN_PROBABILITY))
    intercept = brentq(lambda shift: expit(log_odds + shift).sum() - truth.sum(), -60, 60)
    ones = np.ones((len(log_odds), 1))
    estimates = {
        "calibration_intercept": _sandwich_interval(
            intercept, ones, log_odds + intercept, truth, units
        )
    }
    rare = log_odds[truth]
    others = log_odds[~truth]
    if rare.min() < others.max() and others.min() < rare.max():
        regression = logistic(C=1e9, solver="newton-cholesky", tol=1e-9)  # all but unpenalised
        regression.fit(log_odds[:, None], truth)
        fitted = regression.decision_function(log_odds[:, None])
        design = np.column_stack([ones, log_odds])
        slope = regression.coef_[0, 0]
        estimates["calibration_slope"] = _sandwich_interval(slope, design, fitted, truth, units)
    return estimates


def _sandwich_interval(
    value: Any, design: Array, log_odds: Array, truth: Array, units: Array
) -> Estimate:
    """Return a cluster-robust interval around `value`, a logistic regression's last coefficient.

    `design` is the regression's design matrix, and `log_odds` are its fitted values.
    """
    fitted = expit(log_odds)
    covariance = np.linalg.pinv((design.T * fitted * (1 - fitted)) @ design)
    influence = np.bincount(pd.factorize(units)[0], design @ covariance[-1] * (truth - fitted))
    # Where the classes hardly overlap, the sandwich variance is too small, so take the larger.
    variance = max(influence @ influence, covariance[-1, -1])
    half_width = student.ppf(0.975, max(1, len(np.unique(units[truth])) - 1)) * np.sqrt(variance)
    return {
        "value": float(value),
        "low": float(value - half_width),
        "high": float(value + half_width),
    }


def flat(estimates: dict[str, Estimate]) -> dict[str, float]:
    """Return the estimates under their keys in `metrics.json`: `name`, `name_low`, `name_high`."""
    return {
        name + suffix: estimate[part]
        for name, estimate in estimates.items()
        for part, suffix in (("value", ""), ("low", "_low"), ("high", "_high"))
    }
