"""The points of the report's curves, which are also DVC's plots."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.metrics import confusion_matrix_at_thresholds

from rarefold._core.numerics import Array, evenly
from rarefold._core.solvers import logistic
from rarefold.metrics.classification import one_against_rest
from rarefold.metrics.intervals import Z_95, alarm_rates, effective_size, wilson
from rarefold.metrics.predictions import HeldOutPredictions

# Enough points to draw a smooth curve, while the files stay small.
POINTS = 300
# A calibration curve has at most this many bins, and fewer if each would lack enough rare rows.
CALIBRATION_BINS = 6
RARE_ROWS_PER_BIN = 5
# The smooth curve has a slight penalty, which keeps it finite where the classes do not overlap.
SMOOTH_C = 100.0


def all_curves(
    judged: HeldOutPredictions, counts: Array, classes: list[str]
) -> dict[str, pd.DataFrame]:
    """Return the tables for the "thresholds", "calibration" and "confusion" plots.

    The first two have a one-vs-rest curve for each class, named in the column `label`. `counts`
    is the confusion matrix.
    """
    problems = one_against_rest(judged.codes, judged.probabilities)
    tables = {}
    for name, curve in (("thresholds", _threshold_curve), ("calibration", _calibration_curve)):
        by_class = [
            curve(truth, score, judged).assign(label=classes[code])
            for code, truth, score in problems
        ]
        tables[name] = pd.concat(by_class)
    pairs = pd.MultiIndex.from_product([classes, classes], names=["actual", "predicted"])
    tables["confusion"] = pd.DataFrame({"rows": counts.ravel()}, pairs).reset_index()
    return tables


def _threshold_curve(truth: Array, score: Array, judged: HeldOutPredictions) -> pd.DataFrame:
    """Return the recall, false-alarm rate and precision at a subsample of the thresholds."""
    _, false_alarms, _, caught, thresholds = confusion_matrix_at_thresholds(
        truth, score, sample_weight=judged.weights
    )
    rises = np.flatnonzero(np.diff(caught, prepend=0))
    # The corners where a rare row is caught give a curve its shape.
    corners = rises[evenly(len(rises), POINTS)]
    kept = np.unique(
        np.concatenate([evenly(len(thresholds), POINTS), corners, np.maximum(corners - 1, 0)])
    )
    points = {
        "threshold": thresholds,
        "recall": caught / caught[-1],
        "false_alarm_rate": false_alarms / false_alarms[-1],
        "precision": caught / (caught + false_alarms),
    }
    return pd.DataFrame(points).iloc[kept]


def _calibration_curve(truth: Array, score: Array, judged: HeldOutPredictions) -> pd.DataFrame:
    """Return the mean predicted probability and the observed rate in each bin, with an interval.

    Each bin expects equally many rare rows. Bins of equal width would put nearly all rows in one.
    """
    order = np.argsort(score, kind="stable")
    n_bins = int(np.clip(truth.sum() // RARE_ROWS_PER_BIN, 2, CALIBRATION_BINS))
    truth, units, weights = truth[order], judged.units[order], judged.weights[order]
    expected = weights * score[order]
    cumulative_fraction = (np.cumsum(expected) - expected / 2) / expected.sum()
    rows = pd.DataFrame({"predicted": expected, "observed": weights * truth, "rows": weights})
    bins = rows.groupby((cumulative_fraction * n_bins).astype(int))
    totals = bins.sum()
    points = totals.div(totals["rows"], axis=0).assign(rows=totals["rows"].round().astype(int))
    sizes = [effective_size(truth[at], units[at], weights[at]) for at in bins.indices.values()]
    points["low"], points["high"] = wilson(points["observed"], np.array(sizes))
    return points


def _quantile(values: Array, levels: Any, weights: Array) -> Any:
    """Return weighted quantiles, which for equal weights are NumPy's usual, interpolated ones."""
    order = np.argsort(values)
    below = weights[order].cumsum() - weights[order]
    return np.interp(np.multiply(levels, below[-1]), below, values[order])


def smooth_calibration(
    truth: Array, risk: Array, units: Array, weights: Array | None = None
) -> pd.DataFrame:
    """Return the observed rate as a smooth curve of the predicted one, with a 95% band.

    It is a logistic regression on a natural cubic spline of the log-odds, with three knots.
    """
    log_odds = logit(risk.clip(1e-6, 1 - 1e-6))
    weights = np.ones(len(risk)) if weights is None else weights
    # The knots follow the expected cases, since that is where the rows can show a bend.
    expected = weights * (risk + 1e-9)
    knots = np.quantile(log_odds, [0.1, 0.5, 0.9], weights=expected, method="inverted_cdf")
    can_bend = (np.diff(knots) > 0).all()

    def basis(values: Array) -> Array:
        columns = [np.ones(len(values)), values - knots[1]]
        if can_bend:
            cubes = np.maximum(values[:, None] - knots, 0) ** 3
            slopes = (cubes[:, :2] - cubes[:, 2:]) / (knots[2] - knots[:2])
            columns.append((slopes[:, 0] - slopes[:, 1]) / np.ptp(knots))
        return np.column_stack(columns)

    design = basis(log_odds)
    fit = logistic(C=SMOOTH_C, solver="newton-cholesky", fit_intercept=False)
    fitted = expit(design @ fit.fit(design, truth, weights).coef_[0])
    information = (design.T * weights * fitted * (1 - fitted)) @ design
    covariance = np.linalg.inv(information + np.eye(design.shape[1]) / SMOOTH_C)
    residuals = weights * (truth - fitted)
    by_unit = pd.DataFrame(design * residuals[:, None]).groupby(units).sum().to_numpy()
    top = 1 - min(0.01, np.average(truth, weights=weights) / 10)
    lowest, highest = _quantile(log_odds, [0.01, top], weights)
    grid = np.linspace(lowest, highest, 60)
    at = basis(grid) @ covariance
    # The larger of the model's variance and the cluster-robust one.
    variance = np.maximum((at * basis(grid)).sum(axis=1), (at @ (by_unit.T @ by_unit) * at).sum(1))
    curve = basis(grid) @ fit.coef_[0] + np.outer([0, -Z_95, Z_95], np.sqrt(variance))
    columns = dict(zip(("observed", "low", "high"), expit(curve), strict=True))
    return pd.DataFrame({"predicted": expit(grid), **columns})


# Precision and recall for a review budget, and decision-curve analysis.

# The review budgets in the report, as fractions of the rows.
BUDGETS = (0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3)
# A budget of fewer rows says nothing, and is skipped unless it is the largest.
MIN_REVIEWED = 3
CURVE_POINTS = 60


def by_budget(judged: HeldOutPredictions, amounts: Array | None = None) -> pd.DataFrame:
    """Return the precision, recall and lift of reviewing only the rows with the highest risk.

    The table has a row for each fraction in `BUDGETS`, with 95% intervals. With their `amounts`,
    rows are reviewed in order of expected loss, and the table has the money that is caught.
    """
    n_rows = len(judged.rows)
    truth, weights = judged.truth, judged.weights
    risk = judged.risk.reshape(judged.rounds, n_rows) * (1 if amounts is None else amounts)
    # Ties are broken at random, since a table may be sorted by its label.
    tie_breaker = np.broadcast_to(np.random.default_rng(0).random(n_rows), risk.shape)
    order = np.lexsort((tie_breaker, -risk))
    ahead = weights[order].cumsum(axis=1) - weights[order]
    rank = np.take_along_axis(ahead, order.argsort(axis=1), axis=1).ravel()
    records = []
    for budget in BUDGETS:
        n_reviewed = max(1, round(budget * weights[:n_rows].sum()))
        if n_reviewed < MIN_REVIEWED and budget != BUDGETS[-1]:
            continue
        reviewed = rank < n_reviewed
        rates = alarm_rates(judged, truth, reviewed)
        precision, recall = rates["alarms_right"], rates["caught"]
        record = {"share": budget, "rows": n_reviewed, "threshold": risk.ravel()[reviewed].min()}
        for name, estimate in (("precision", precision), ("recall", recall)):
            record[name] = estimate["share"]
            record[f"{name}_low"] = estimate["low"]
            record[f"{name}_high"] = estimate["high"]
        record["lift"] = precision["share"] / np.average(truth, weights=weights)
        if amounts is not None:
            at_stake = np.tile(amounts, judged.rounds) * truth * weights
            record["money"] = at_stake[reviewed].sum() / judged.rounds
            record["money_share"] = at_stake[reviewed].sum() / (at_stake.sum() or 1)
        records.append(record)
    return pd.DataFrame(records)


def decision_curve(truth: Array, risk: Array, weights: Array | None = None) -> pd.DataFrame:
    """Return the net benefit per row of acting on the model, and on everyone, at each threshold.

    Net benefit (Vickers and Elkin) is the true positives minus the false positives, with each of
    those weighted by the odds of the threshold.
    """
    weights = np.ones(len(risk)) if weights is None else weights
    prevalence = np.average(truth, weights=weights)
    # The curve stops where few rows are still flagged, since it is only noise beyond that.
    max_threshold = (
        np.clip(_quantile(risk, 1 - prevalence / 4, weights), 2 * prevalence, 0.8)
        if prevalence < 0.4
        else 0.9
    )
    thresholds = np.linspace(max_threshold / CURVE_POINTS, max_threshold, CURVE_POINTS)
    n_reached = np.searchsorted(thresholds, risk, "right")
    recall, false_alarm_rate = (
        1
        - np.bincount(n_reached, weights * mask, CURVE_POINTS + 1).cumsum()[:-1] / (weights @ mask)
        for mask in (truth, ~truth)
    )
    odds = thresholds / (1 - thresholds)
    return pd.DataFrame(
        {
            "threshold": thresholds,
            "model": prevalence * recall - (1 - prevalence) * false_alarm_rate * odds,
            "everyone": prevalence - (1 - prevalence) * odds,
        }
    )
