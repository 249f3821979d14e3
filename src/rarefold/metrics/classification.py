"""Classification metrics, for two classes or several."""

from typing import Any

import numpy as np
from sklearn import metrics

from rarefold._core.numerics import Array


def one_against_rest(y: Array, scores: Array) -> list[tuple[int, Array, Array]]:
    """Return (class index, boolean labels, scores) for each one-vs-rest problem.

    Two classes give one problem, for the rare class. A class with no rows, or with all of them,
    is left out, since it cannot be ranked.
    """
    if scores.ndim == 1 or scores.shape[1] == 2:
        problems = [(1, y == 1, scores if scores.ndim == 1 else scores[:, 1])]
    else:
        problems = [(code, y == code, scores[:, code]) for code in range(scores.shape[1])]
    return [(code, truth, score) for code, truth, score in problems if 0 < truth.sum() < len(y)]


def ranking(y: Array, scores: Array, weights: Array | None = None) -> dict[str, float]:
    """Return the macro-averaged ROC AUC and average precision, or nothing if `y` has one class."""
    problems = one_against_rest(y, scores)
    measures = {
        "roc_auc": metrics.roc_auc_score,
        "average_precision": metrics.average_precision_score,
    }
    return {
        name: float(
            np.mean([measure(truth, score, sample_weight=weights) for _, truth, score in problems])
        )
        for name, measure in measures.items()
        if problems
    }


def balanced_accuracy(y: Array, predicted: Array, weights: Array | None = None) -> float:
    """Return the mean recall of the classes that occur in `y`."""
    scores = metrics.recall_score(
        y, predicted, labels=np.unique(y), average="macro", sample_weight=weights
    )
    return float(scores)


def all_metrics(
    y: Array, probabilities: Array, predicted: Array, beta: float, weights: Array | None = None
) -> dict[str, Any]:
    """Return the ranking, threshold and calibration metrics, under their keys in `metrics.json`.

    With two classes, precision, recall and F-beta are the rare class's. With more, they are means
    over the classes that occur in `y`.
    """
    codes = np.arange(probabilities.shape[1])
    present = np.unique(y)
    precision, recall, fbeta, _ = metrics.precision_recall_fscore_support(
        y, predicted, beta=beta, labels=codes, average=None, zero_division=0, sample_weight=weights
    )
    averaged = [1] if len(codes) == 2 else present
    results = {
        **ranking(y, probabilities, weights),
        "balanced_accuracy": float(recall[present].mean()),
        "g_mean": float(np.prod(recall[present]) ** (1 / len(present))),
        "precision": float(precision[averaged].mean()),
        "recall": float(recall[averaged].mean()),
        "f_beta": float(fbeta[averaged].mean()),
        "brier": float(
            metrics.brier_score_loss(y, probabilities, labels=codes, sample_weight=weights)
        ),
        "confusion_matrix": metrics.confusion_matrix(y, predicted, labels=codes).tolist(),
    }
    if len(codes) == 2:
        results["false_alarm_rate"] = float(1 - recall[0])
        results["mean_probability"] = float(np.average(probabilities[:, 1], weights=weights))
        results["rare_rate"] = float(np.average(y, weights=weights))
    return results


def recall_at(false_alarm_rate: float, truth: Array, scores: Array) -> float:
    """Return the recall at the lowest threshold whose false-alarm rate is at most the given one."""
    negative_scores = np.sort(scores[~truth])[::-1]
    return float(
        np.mean(scores[truth] > negative_scores[int(false_alarm_rate * len(negative_scores))])
    )


def is_near_guessing(auc: float, low: float) -> bool:
    """Return whether a ROC AUC, with this lower end of its interval, is of little or no use."""
    return low <= 0.5 or auc < 0.6


def headline(scores: dict[str, Any]) -> str:
    """Return a phrase with the main metrics: those of the ranking, or the false-alarm rate."""
    if "roc_auc" not in scores:
        return f"false-alarm rate {scores['false_alarm_rate']:.2%}"
    return f"ROC AUC {scores['roc_auc']:.3f}, average precision {scores['average_precision']:.3f}"
