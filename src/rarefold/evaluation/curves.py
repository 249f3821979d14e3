"""The points of the report's curves, which are also DVC's plots."""

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.metrics import confusion_matrix_at_thresholds

from rarefold._core.numerics import Array, evenly
from rarefold._core.solvers import logistic
from rarefold.evaluation.evidence import Z_95, wilson
from rarefold.evaluation.metrics import one_against_rest

# Enough points to draw a smooth curve, while the files stay small.
POINTS = 300
# A calibration curve has at most this many bins, and fewer if each would lack enough rare rows.
CALIBRATION_BINS = 6
RARE_ROWS_PER_BIN = 5
# The smooth curve has a slight penalty, which keeps it finite where the classes do not overlap.
SMOOTH_C = 100.0


def all_curves(
    codes: Array, probabilities: Array, counts: Array, classes: list[str]
) -> dict[str, pd.DataFrame]:
    """Return the tables for the "thresholds", "calibration" and "confusion" plots.

    The first two have a one-vs-rest curve for each class, named in the column `label`. `counts`
    is the confusion matrix.
    """
    problems = one_against_rest(codes, probabilities)
    tables = {}
    for name, curve in (("thresholds", _threshold_curve), ("calibration", _calibration_curve)):
        by_class = [
            curve(truth, score).assign(label=classes[code]) for code, truth, score in problems
        ]
        tables[name] = pd.concat(by_class)
    pairs = pd.MultiIndex.from_product([classes, classes], names=["actual", "predicted"])
    tables["confusion"] = pd.DataFrame({"rows": counts.ravel()}, pairs).reset_index()
    return tables


def _threshold_curve(truth: Array, score: Array) -> pd.DataFrame:
    """Return the recall, false-alarm rate and precision at a subsample of the thresholds."""
    _, false_alarms, _, caught, thresholds = confusion_matrix_at_thresholds(truth, score)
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


def _calibration_curve(truth: Array, score: Array) -> pd.DataFrame:
    """Return the mean predicted probability and the observed rate in each bin, with an interval.

    Each bin expects equally many rare rows. Bins of equal width would put nearly all rows in one.
    """
    order = np.argsort(score, kind="stable")
    n_bins = int(np.clip(truth.sum() // RARE_ROWS_PER_BIN, 2, CALIBRATION_BINS))
    cumulative_fraction = (np.cumsum(score[order]) - score[order] / 2) / score.sum()
    rows = pd.DataFrame({"predicted": score[order], "observed": truth[order]})
    bins = rows.groupby((cumulative_fraction * n_bins).astype(int))
    points = bins.mean().assign(rows=bins.size())
    points["low"], points["high"] = wilson(points["observed"], points["rows"])
    return points


def smooth_calibration(truth: Array, risk: Array, units: Array) -> pd.DataFrame:
    """Return the observed rate as a smooth curve of the predicted one, with a 95% band.

    It is a logistic regression on a natural cubic spline of the log-odds, with three knots.
    """
    log_odds = logit(risk.clip(1e-6, 1 - 1e-6))
    # The knots follow the expected cases, since that is where the rows can show a bend.
    knots = np.quantile(log_odds, [0.1, 0.5, 0.9], weights=risk + 1e-9, method="inverted_cdf")
    can_bend = (np.diff(knots) > 0).all()

    def basis(values: Array) -> Array:
        columns = [np.ones(len(values)), values - knots[1]]
        if can_bend:
            cubes = np.maximum(values[:, None] - knots, 0) ** 3
            slopes = (cubes[:, :2] - cubes[:, 2:]) / (knots[2] - knots[:2])
            columns.append((slopes[:, 0] - slopes[:, 1]) / np.ptp(knots))
        return np.column_stack(columns)

    design = basis(log_odds)
    fit = logistic(C=SMOOTH_C, solver="newton-cholesky", fit_intercept=False).fit(design, truth)
    fitted = expit(design @ fit.coef_[0])
    information = (design.T * fitted * (1 - fitted)) @ design
    covariance = np.linalg.inv(information + np.eye(design.shape[1]) / SMOOTH_C)
    by_unit = pd.DataFrame(design * (truth - fitted)[:, None]).groupby(units).sum().to_numpy()
    lowest, highest = np.quantile(log_odds, [0.01, 1 - min(0.01, truth.mean() / 10)])
    grid = np.linspace(lowest, highest, 60)
    at = basis(grid) @ covariance
    # The larger of the model's variance and the cluster-robust one.
    variance = np.maximum((at * basis(grid)).sum(axis=1), (at @ (by_unit.T @ by_unit) * at).sum(1))
    curve = basis(grid) @ fit.coef_[0] + np.outer([0, -Z_95, Z_95], np.sqrt(variance))
    columns = dict(zip(("observed", "low", "high"), expit(curve), strict=True))
    return pd.DataFrame({"predicted": expit(grid), **columns})
