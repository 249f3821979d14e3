"""The points of the report's curves, which are also DVC's plots."""

import numpy as np
import pandas as pd
from sklearn.metrics import confusion_matrix_at_thresholds

from rarefold._core.numerics import Array, evenly
from rarefold.evaluation.evidence import wilson
from rarefold.schema.targets.metrics import one_against_rest

# Enough points to draw a smooth curve, while the files stay small.
POINTS = 300
# A calibration curve has at most this many bins, and fewer if each would lack enough rare rows.
CALIBRATION_BINS = 6
RARE_ROWS_PER_BIN = 5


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
