"""Scores of predictions, for two classes or several."""

from typing import Any

import numpy as np
from sklearn import metrics

from rarefold._core.numerics import Array


def one_against_rest(y: Array, scores: Array) -> list[tuple[int, Array, Array]]:
    """Each class that can be judged, with its truth and its score. Of two, only the rare one."""
    if scores.ndim == 1 or scores.shape[1] == 2:
        sides = [(1, y == 1, scores if scores.ndim == 1 else scores[:, 1])]
    else:
        sides = [(code, y == code, scores[:, code]) for code in range(scores.shape[1])]
    return [side for side in sides if 0 < side[1].sum() < len(y)]


def ranking(y: Array, scores: Array) -> dict[str, float]:
    """ROC AUC and average precision, as means over the classes. Empty if rows are of one class."""
    sides = one_against_rest(y, scores)
    measures = {
        "roc_auc": metrics.roc_auc_score,
        "average_precision": metrics.average_precision_score,
    }
    return {
        name: float(np.mean([measure(truth, score) for _, truth, score in sides]))
        for name, measure in measures.items()
        if sides
    }


def balanced_accuracy(y: Array, predicted: Array) -> float:
    return float(np.mean([np.mean(predicted[y == code] == code) for code in np.unique(y)]))


def all_metrics(y: Array, probabilities: Array, predicted: Array, beta: float) -> dict[str, Any]:
    """Precision, recall and F-beta are the rare class's, or means over several classes."""
    codes, present = np.arange(probabilities.shape[1]), np.unique(y)
    precision, recall, fbeta, _ = metrics.precision_recall_fscore_support(
        y, predicted, beta=beta, labels=codes, average=None, zero_division=0
    )
    judged = [1] if len(codes) == 2 else present
    measured = {
        **ranking(y, probabilities),
        "balanced_accuracy": balanced_accuracy(y, predicted),
        "g_mean": float(np.prod(recall[present]) ** (1 / len(present))),
        "precision": float(precision[judged].mean()),
        "recall": float(recall[judged].mean()),
        "f_beta": float(fbeta[judged].mean()),
        "brier": float(metrics.brier_score_loss(y, probabilities, labels=codes)),
        "confusion_matrix": metrics.confusion_matrix(y, predicted, labels=codes).tolist(),
    }
    if len(codes) == 2:
        measured["false_alarm_rate"] = float(1 - recall[0])
        measured["mean_probability"] = float(probabilities[:, 1].mean())
        measured["rare_rate"] = float(np.mean(y))
    return measured


def recall_at(false_alarm_rate: float, truth: Array, scores: Array) -> float:
    """The share of rare rows that outscore all but that share of the others."""
    others = np.sort(scores[~truth])[::-1]
    return float(np.mean(scores[truth] > others[int(false_alarm_rate * len(others))]))


def headline(scores: dict[str, Any]) -> str:
    if "roc_auc" not in scores:
        return f"false-alarm rate {scores['false_alarm_rate']:.2%}"
    return f"ROC AUC {scores['roc_auc']:.3f}, average precision {scores['average_precision']:.3f}"
