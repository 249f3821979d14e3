"""Figures of held-out rows with their 95% intervals, in which a group counts as one case."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.sparse import csc_array
from scipy.special import expit, logit
from scipy.stats import t as student

from rarefold._core.numerics import Array, generator
from rarefold._core.solvers import logistic
from rarefold.metrics.classification import one_against_rest
from rarefold.metrics.predictions import HeldOutPredictions

# Rates and paired differences on test rows, with 95% intervals that allow for grouped rows.
# `units` are the rows' split groups: a group, or the copies of one row, which count as one case.
# `weights` are those of a sample. They move a figure, and add nothing to its sample size.

# The 97.5th percentile of the standard normal distribution.
Z_95 = 1.959964
# Bootstrap samples for a paired difference. This leaves ten beyond each end of a 95% interval.
PAIRED_RESAMPLES = 400
# The report warns if a class has fewer independent test rows. A recall of 50% on this many is
# known only to within about 17 points.
ENOUGH_RARE_ROWS = 30
# Bootstrap weights are made in chunks of this many, to bound the memory.
WEIGHTS_AT_ONCE = 500_000
# A model's own folds share their training rows, and the published model is none of their fits. So
# their intervals are this much wider: for a ranking, and for a rate at a threshold. The factors
# were chosen on simulations (`benchmarks/fold_coverage.py`, seeds under 1,000).
WIDER_RANKING = 1.25
WIDER_RATE = 1.5
# Prevents division by zero.
TINY = 1e-12


def wilson(share: Any, count: Any) -> tuple[Any, Any]:
    """Return Wilson's 95% interval (low, high) for a proportion `share` of `count` trials."""
    centre = share + Z_95**2 / (2 * count)
    scale = 1 + Z_95**2 / count
    half_width = Z_95 * np.sqrt(share * (1 - share) / count + (Z_95 / (2 * count)) ** 2)
    low = np.clip((centre - half_width) / scale, 0, share)
    high = np.clip((centre + half_width) / scale, share, 1)
    return low, high


def effective_size(hits: Array, units: Array, weights: Array | None = None) -> float:
    """Return how many independent rows would give the fraction of `hits` as precisely as these."""
    weights = np.ones(len(hits)) if weights is None else weights
    rate = np.average(hits, weights=weights)
    group = pd.factorize(units)[0]
    variance = (np.bincount(group, weights * (hits - rate)) ** 2).sum() / weights.sum() ** 2
    if variance > 1e-18:
        return float(min(len(hits), rate * (1 - rate) / variance))
    return float((group.max() + 1) * weights.mean() ** 2 / np.mean(weights**2))


def proportion(
    hits: Array, units: Array, weights: Array | None = None, unseen: float = 0
) -> dict[str, Any] | None:
    """Return the fraction of `hits` that are true, with a 95% interval, or None for no rows.

    The interval is Wilson's, with an effective sample size from the cluster-robust variance over
    the split groups (`units`). So rows of one group that agree count as less than separate rows.
    It also allows for one more row that is no hit, of the weight `unseen`.
    """
    if not len(hits):
        return None
    weights = np.ones(len(hits)) if weights is None else weights
    rate = float(np.average(hits, weights=weights))
    size = effective_size(hits, units, weights)
    if unseen:
        more = np.append(hits, False), np.append(units, -1), np.append(weights, unseen)
        size = min(size, effective_size(*more))
    low, high = wilson(rate, size)
    return {
        "share": rate,
        "low": float(low),
        "high": float(high),
        "hits": round(float(weights @ hits)),
        "of": round(weights.sum()),
    }


def alarm_rates(judged: HeldOutPredictions, truth: Array, flagged: Array) -> dict[str, Any]:
    """Return the rows "caught", the "false_alarms" and the "alarms_right", as `proportion`s."""
    units, weights = judged.units, judged.weights
    # Few alarms may include no sampled common row, though the table has many such.
    unseen = weights[~truth].max(initial=1) - 1
    return {
        "caught": proportion(flagged[truth], units[truth], weights[truth]),
        "false_alarms": proportion(flagged[~truth], units[~truth], weights[~truth]),
        "alarms_right": proportion(truth[flagged], units[flagged], weights[flagged], unseen),
    }


def widened(
    estimate: dict[str, Any], as_published: dict[str, Any] | None, factor: float
) -> dict[str, Any]:
    """Return an estimate from a model's own folds, with an interval for the published model.

    It spans that of the estimate and that of the published head, each `factor` times as wide.
    """
    ends = []
    for each in filter(None, (estimate, as_published)):
        value = each.get("share", each.get("value"))
        ends += [value + factor * (each[end] - value) for end in ("low", "high")]
    return estimate | {"low": max(min(ends), 0.0), "high": min(max(ends), 1.0)}


def _rates(
    judged: HeldOutPredictions, find: Callable[[HeldOutPredictions], dict[str, Any]]
) -> dict[str, Any]:
    """Return the proportions that `find` gives, `widened` if they are of a model's own folds."""
    rates = find(judged)
    if (published := judged.as_published()) is None:
        return rates
    others = find(published)
    return {name: rate and widened(rate, others[name], WIDER_RATE) for name, rate in rates.items()}


def verdicts(judged: HeldOutPredictions, classes: list[str]) -> list[dict[str, Any]]:
    """Return each rare class's recall, false-alarm rate and precision, with 95% intervals.

    Their keys are "caught", "false_alarms" and "alarms_right", and each is a `proportion`.
    """
    units = judged.units

    def rates(code: int, predictions: HeldOutPredictions) -> dict[str, Any]:
        return alarm_rates(predictions, predictions.codes == code, predictions.predicted == code)

    return [
        {
            "label": classes[code],
            "rows": int((judged.codes == code).sum()) // judged.rounds,
            **_rates(judged, partial(rates, code)),
            "too_few": len(np.unique(units[judged.codes == code])) < ENOUGH_RARE_ROWS,
        }
        for code in judged.rare
    ]


def resampled_weights(units: Array, count: int, seed: int) -> Iterator[Array]:
    """Yield `count` cluster-bootstrap samples as row weights, in chunks of shape (rows, samples).

    Whole split groups (`units`) are drawn with replacement. A row's weight is the number of times
    that its group was drawn.
    """
    rng = generator(seed)
    group = pd.factorize(units)[0]
    n_groups = group.max() + 1
    chunk = max(1, WEIGHTS_AT_ONCE // len(group))
    for done in range(0, count, chunk):
        draws = [rng.integers(n_groups, size=n_groups) for _ in range(min(chunk, count - done))]
        counts = np.column_stack([np.bincount(draw, minlength=n_groups) for draw in draws])
        yield counts[group].astype(float)


class Ranking:
    """Computes ROC AUC and average precision under many sets of row weights, sorting only once.

    With several classes, both are means over the one-vs-rest problems.
    """

    def __init__(self, codes: Array, scores: Array) -> None:
        self.sides = [
            _score_bins(truth, score) for _, truth, score in one_against_rest(codes, scores)
        ]

    def __call__(self, weights: Array) -> Array:
        """Return [ROC AUC, average precision], or a row of the two for each column of `weights`.

        They are NaN where the rows with weight are all of one class.
        """
        total = np.zeros((2, *weights.shape[1:]))
        n_problems = np.zeros(weights.shape[1:])
        for rare_bins, other_bins in self.sides:
            rare = rare_bins @ weights
            others = other_bins @ weights
            caught = rare.cumsum(axis=0)
            false_alarms = others.cumsum(axis=0)
            has_both = (caught[-1] > 0) & (false_alarms[-1] > 0)
            area = (others * (caught - rare / 2)).sum(axis=0) / np.maximum(false_alarms[-1], TINY)
            precision = (rare * caught / np.maximum(caught + false_alarms, TINY)).sum(axis=0)
            total += has_both * np.array([area, precision]) / np.maximum(caught[-1], TINY)
            n_problems += has_both
        return (total / np.where(n_problems, n_problems, np.nan)).T


def ranking_within(codes: Array, scores: Array, sites: Array | None) -> Callable[[Array], Array]:
    """Return a `Ranking`, or the mean of each site's in which a site counts for its rare rows.

    Different fits' scores are on different scales, so ranking them together would mislead.
    """
    masks = [] if sites is None else [sites == site for site in pd.unique(sites)]
    rankings = [(mask, Ranking(codes[mask], scores[mask])) for mask in masks]
    if not any(ranking.sides for _, ranking in rankings):
        return Ranking(codes, scores)
    is_rare = codes != np.bincount(codes).argmax()
    sizes = np.array([max(1, is_rare[mask].sum()) for mask in masks])

    def mean(weights: Array) -> Array:
        by_site = np.ma.masked_invalid([ranking(weights[mask]) for mask, ranking in rankings])
        return np.ma.filled(np.ma.average(by_site, axis=0, weights=sizes), np.nan)

    return mean


def _score_bins(truth: Array, score: Array) -> tuple[csc_array, csc_array]:
    """Return sparse matrices that sum the rare rows' weights, and the others', into bins of score.

    The bins run from the highest score down. Each distinct score of a rare row is one bin, and so
    is each interval around them.
    """
    edges = np.unique(-score[truth])
    n_rows = len(truth)
    bins = np.searchsorted(edges, -score, "left") + np.searchsorted(edges, -score, "right")
    rare, others = (
        csc_array((mask.astype(float), bins, np.arange(n_rows + 1)), (2 * len(edges) + 1, n_rows))
        for mask in (truth, ~truth)
    )
    return rare, others


def paired_differences(
    codes: Array,
    units: Array,
    ours: Array,
    others: list[Array],
    seed: int,
    sites: Array | None = None,
    weights: Array | None = None,
) -> list[dict[str, Any]]:
    """Compare one model's scores (`ours`) with other models' on the same rows, by paired bootstrap.

    The result has an entry for our model, and then one for each of `others`. For ROC AUC and for
    average precision, it gives that model's "value", our "gain" over it, and the "low" and "high"
    ends of the gain's 95% interval. Whole split groups (`units`) are resampled. Rows are
    ranked within any `sites`.
    """
    rankings = [ranking_within(codes, scores, sites) for scores in (ours, *others)]
    weights = np.ones(len(codes)) if weights is None else weights
    draws = (draw * weights[:, None] for draw in resampled_weights(units, PAIRED_RESAMPLES, seed))
    by_chunk = [np.stack([ranking(draw) for ranking in rankings], axis=1) for draw in draws]
    resampled = np.concatenate(by_chunk)
    observed = np.array([ranking(weights) for ranking in rankings])
    low, high = np.nanquantile(resampled[:, :1] - resampled, [0.025, 0.975], axis=0)
    return [
        {
            name: {
                "value": float(observed[model, metric]),
                "gain": float(observed[0, metric] - observed[model, metric]),
                "low": float(low[model, metric]),
                "high": float(high[model, metric]),
            }
            for metric, name in enumerate(("roc_auc", "average_precision"))
        }
        for model in range(len(rankings))
    ]


def performance(judged: HeldOutPredictions) -> dict[str, Any]:
    """Return a diagnostic test's four figures for "any rare class", each as a `proportion`."""

    def rates(predictions: HeldOutPredictions) -> dict[str, Any]:
        truth, alarms = predictions.truth, predictions.alarms
        rare = alarm_rates(predictions, truth, alarms)
        others = alarm_rates(predictions, ~truth, ~alarms)
        return {
            "sensitivity": rare["caught"],
            "specificity": others["caught"],
            "positive predictive value": rare["alarms_right"],
            "negative predictive value": others["alarms_right"],
        }

    return _rates(judged, rates)


def gains_over(own: HeldOutPredictions, others: dict[str, HeldOutPredictions]) -> dict[str, Any]:
    """Return the `paired_differences` of a model ("own") and of its baselines ("others")."""
    theirs = [other.probabilities for other in others.values()]
    sites = own.sites if own.by_other_sites else None
    ours, *gains = paired_differences(
        own.codes, own.units, own.probabilities, theirs, 0, sites, own.weights
    )
    return {"own": ours, "others": dict(zip(others, gains, strict=True))}


# 95% intervals for a model's ranking and calibration, in which a group counts as one case.

# A "value", with the "low" and "high" ends of its interval.
Estimate = dict[str, float]
# The bootstrap only has to estimate a variance, which takes fewer samples than a percentile does.
RESAMPLES = 200
# A sample that happens to rank well also shows too little variance. So the effective sample size is
# capped at this much for each independent case of the rarest class. The caps were chosen on
# simulations (see benchmarks/README.md).
MAX_SIZE_PER_CASE = {"roc_auc": 3.0, "average_precision": 1.5}
# Keeps the log-odds finite.
MIN_PROBABILITY = 1e-9


def ranking_intervals(
    codes: Array,
    scores: Array,
    units: Array,
    seed: int = 0,
    sites: Array | None = None,
    weights: Array | None = None,
) -> dict[str, Estimate]:
    """Return ROC AUC and average precision with 95% intervals, or nothing for rows of one class.

    Each is a Wilson interval, with an effective sample size from a cluster bootstrap over the
    split groups (`units`). Rows are ranked within any `sites`.
    """
    if not (n_problems := len(one_against_rest(codes, scores))):
        return {}
    ranking = ranking_within(codes, scores, sites)
    weights = np.ones(len(codes)) if weights is None else weights
    values = ranking(weights).clip(0, 1)
    resampled = resampled_weights(units, RESAMPLES, seed)
    draws = np.vstack([ranking(draw * weights[:, None]) for draw in resampled])
    variances = np.nanvar(draws, axis=0)
    n_rarest_cases = min(len(np.unique(units[codes == code])) for code in np.unique(codes))
    estimates = {}
    for name, value, variance in zip(MAX_SIZE_PER_CASE, values, variances, strict=True):
        effective_size = MAX_SIZE_PER_CASE[name] * n_rarest_cases * n_problems
        if variance > 1e-18 and 0 < value < 1:
            effective_size = min(value * (1 - value) / variance, effective_size)
        low, high = wilson(value, effective_size)
        estimates[name] = {"value": float(value), "low": float(low), "high": float(high)}
    return estimates


def calibration_line(
    truth: Array, risk: Array, units: Array, weights: Array | None = None
) -> dict[str, Estimate]:
    """Return the calibration intercept and slope with 95% intervals. Ideally they are 0 and 1.

    They come from a logistic regression of the labels on the predicted log-odds (Cox). The
    intercept is fitted with the slope held at 1. There is no slope if the classes do not overlap.
    """
    log_odds = logit(np.clip(risk, MIN_PROBABILITY, 1 - MIN_PROBABILITY))
    weights = np.ones(len(risk)) if weights is None else weights
    intercept = brentq(lambda shift: weights @ (expit(log_odds + shift) - truth), -60, 60)
    ones = np.ones((len(log_odds), 1))
    estimates = {
        "calibration_intercept": _sandwich_interval(
            intercept, ones, log_odds + intercept, truth, units, weights
        )
    }
    rare = log_odds[truth]
    others = log_odds[~truth]
    if rare.min() < others.max() and others.min() < rare.max():
        regression = logistic(C=1e9, solver="newton-cholesky", tol=1e-9)  # all but unpenalised
        regression.fit(log_odds[:, None], truth, weights)
        fitted = regression.decision_function(log_odds[:, None])
        design = np.column_stack([ones, log_odds])
        slope = regression.coef_[0, 0]
        estimates["calibration_slope"] = _sandwich_interval(
            slope, design, fitted, truth, units, weights
        )
    return estimates


def _sandwich_interval(
    value: Any, design: Array, log_odds: Array, truth: Array, units: Array, weights: Array
) -> Estimate:
    """Return a cluster-robust interval around `value`, a logistic regression's last coefficient.

    `design` is the regression's design matrix, and `log_odds` are its fitted values.
    """
    fitted = expit(log_odds)
    covariance = np.linalg.pinv((design.T * weights * fitted * (1 - fitted)) @ design)
    residuals = weights * (truth - fitted)
    influence = np.bincount(pd.factorize(units)[0], design @ covariance[-1] * residuals)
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
