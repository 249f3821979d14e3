"""The points of the report's curves, which are also DVC's plots."""

import numpy as np
import pandas as pd
from sklearn.metrics import confusion_matrix_at_thresholds

from rarefold._core.numerics import Array, evenly
from rarefold.evaluation.evidence import wilson
from rarefold.schema.targets.metrics import one_against_rest

POINTS = 300
CALIBRATION_BINS = 6


def all_curves(
    codes: Array, probabilities: Array, counts: Array, classes: list[str]
) -> dict[str, pd.DataFrame]:
    """`counts` is the confusion matrix."""
    sides = one_against_rest(codes, probabilities)
    pairs = pd.MultiIndex.from_product([classes, classes], names=["actual", "predicted"])
    return {
        name: pd.concat(
            [curve(truth, score).assign(label=classes[code]) for code, truth, score in sides]
        )
        for name, curve in (("thresholds", _thresholds), ("calibration", _calibration))
    } | {"confusion": pd.DataFrame({"rows": counts.ravel()}, pairs).reset_index()}


def _thresholds(truth: Array, score: Array) -> pd.DataFrame:
    _, alarms, _, caught, levels = confusion_matrix_at_thresholds(truth, score)
    rises = np.flatnonzero(np.diff(caught, prepend=0))
    # The corners where a rare row is caught give a curve its shape.
    corners = rises[evenly(len(rises), POINTS)]
    kept = np.unique(
        np.concatenate([evenly(len(levels), POINTS), corners, np.maximum(corners - 1, 0)])
    )
    points = {
        "threshold": levels,
        "recall": caught / caught[-1],
        "false_alarm_rate": alarms / alarms[-1],
        "precision": caught / (caught + alarms),
    }
    return pd.DataFrame(points).iloc[kept]


def _calibration(truth: Array, score: Array) -> pd.DataFrame:
    """Bins that each expect equally many rare rows. Equal widths would put all rows in one."""
    order = np.argsort(score, kind="stable")
    count = int(np.clip(truth.sum() // 5, 2, CALIBRATION_BINS))
    share = (np.cumsum(score[order]) - score[order] / 2) / score.sum()
    rows = pd.DataFrame({"predicted": score[order], "observed": truth[order]})
    bins = rows.groupby((share * count).astype(int))
    points = bins.mean().assign(rows=bins.size())
    points["low"], points["high"] = wilson(points["observed"], points["rows"])
    return points
