"""From a classifier's scores to probabilities, and from probabilities to a class."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit, logit
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import confusion_matrix_at_thresholds

from rarefold._core.numerics import Array
from rarefold._core.solvers import logistic
from rarefold.model.head import Head
from rarefold.parameters.params import Threshold

# Per standard deviation of the score. A calibration must never reverse or flatten the ranking.
LEAST_SLOPE = 0.01


@dataclass
class Calibration:
    """A rising curve from score to probability: a sigmoid, or lines between `knots`."""

    slope: float
    intercept: float
    knots: Array | None = None

    @classmethod
    def fit(cls, scores: Array, truth: Array, method: str, weights: Array | None = None) -> Self:
        weights = np.ones(len(scores)) if weights is None else weights
        rare, others = weights[truth].sum(), weights[~truth].sum()
        # Platt's targets keep a class that was separated perfectly short of certainty.
        targets = np.where(truth, (rare + 1) / (rare + 2), 1 / (others + 2))
        centre = np.average(scores, weights=weights)
        unit = np.sqrt(np.average((scores - centre) ** 2, weights=weights)) or 1.0
        twice, size = np.tile((scores - centre) / unit, 2)[:, None], len(scores)
        masses = np.concatenate([targets, 1 - targets]) * np.tile(weights, 2)
        fitted = logistic(C=1e6, solver="newton-cholesky", tol=1e-9)
        fitted.fit(twice, np.arange(2 * size) < size, sample_weight=masses)
        slope, intercept = fitted.coef_[0, 0], fitted.intercept_[0]
        if slope < LEAST_SLOPE:
            slope, intercept = LEAST_SLOPE, logit(np.average(targets, weights=weights))
        knots = None
        if method == "isotonic":
            steps = IsotonicRegression().fit(scores, targets, weights)
            knots = np.array([steps.X_thresholds_, steps.y_thresholds_])
        return cls(float(slope / unit), float(intercept - slope * centre / unit), knots)

    def __call__(self, scores: Array) -> Array:
        smooth = expit(self.slope * scores + self.intercept)
        if self.knots is None:
            return smooth
        # A trace of the sigmoid keeps the ranking within a flat step.
        return 0.999 * np.interp(scores, *self.knots) + 0.001 * smooth


def choose_threshold(
    truth: Array, probabilities: Array, rule: Threshold, weights: Array | None = None
) -> float:
    """The probability from which a row is flagged, midway between two of those seen."""
    if rule.rule == "fixed":
        return rule.value
    _, alarms, _, caught, levels = confusion_matrix_at_thresholds(
        truth, probabilities, sample_weight=weights
    )
    alarms, caught = np.append(0, alarms), np.append(0, caught)
    cuts = np.append((np.append(1, levels[:-1]) + levels) / 2, levels[-1] / 2)
    cuts[0] = max(cuts[0], np.nextafter(levels[0], 2))
    missed, recall, alarm_rate = caught[-1] - caught, caught / caught[-1], alarms / alarms[-1]
    flagged = (caught + alarms) / (caught[-1] + alarms[-1])
    gain = {
        "balanced_accuracy": recall - alarm_rate,
        "fbeta": caught / ((1 + rule.beta**2) * caught + rule.beta**2 * missed + alarms),
        "cost": -(rule.miss_cost * missed + rule.false_alarm_cost * alarms),
        "recall": np.where(
            recall >= rule.min_recall - 1e-12, caught / (caught[-1] + alarms[-1]) - alarms, -np.inf
        ),
        "false_alarm_rate": np.where(alarm_rate <= rule.max_false_alarm_rate, caught, -np.inf),
        "share": np.where(flagged <= rule.max_share + 1e-12, flagged, -np.inf),
    }[rule.rule]
    return float(cuts[gain.argmax()])


@dataclass
class Decision(Head):
    """Each class's calibration and threshold.

    The class furthest past its threshold, as a ratio, is predicted. Of two classes that is the
    rare one exactly when its probability reaches its threshold.
    """

    calibrations: Sequence[Callable[[Array], Array]]
    thresholds: Array

    own_keys: ClassVar[tuple[str, ...]] = ("calibration", "threshold")

    @classmethod
    def fit(
        cls, scores: Array, codes: Array, method: str, rule: Threshold, weights: Array | None = None
    ) -> Self:
        """From the scores that real rows got while they were held out."""
        if scores.ndim == 1:
            curve = Calibration.fit(scores, codes == 1, method, weights)
            threshold = choose_threshold(codes == 1, curve(scores), rule, weights)
            return cls([curve], np.array([1 - threshold, threshold]))
        curves = [
            Calibration.fit(column, codes == code, method, weights)
            for code, column in enumerate(scores.T)
        ]
        decision, usual = cls(curves, np.empty(len(curves))), np.bincount(codes, weights).argmax()
        for code, column in enumerate(decision.probabilities(scores).T):
            if code == usual:
                # The rule speaks of rare cases, so here it applies to "any other class".
                threshold = 1 - choose_threshold(codes != code, 1 - column, rule, weights)
            else:
                threshold = choose_threshold(codes == code, column, rule, weights)
            decision.thresholds[code] = threshold
        if rule.rule == "share":
            decision._limit_alarms(decision.probabilities(scores), usual, rule.max_share, weights)
        return decision

    def _limit_alarms(self, probabilities: Array, usual: Any, share: float, weights: Any) -> None:
        """The rare classes have one budget, which the usual class's threshold then sets."""
        ratios = probabilities / np.maximum(self.thresholds, 1e-300)
        lead = np.delete(ratios, usual, axis=1).max(axis=1) / probabilities[:, usual]
        least = np.quantile(lead, 1 - share, weights=weights, method="inverted_cdf")
        self.thresholds[usual] = 1 / (least * (1 + 1e-9))

    def probabilities(self, scores: Array) -> Array:
        if scores.ndim == 1:
            rare = self.calibrations[0](scores)
            return np.column_stack([1 - rare, rare])
        curves = zip(self.calibrations, scores.T, strict=True)
        each = np.column_stack([curve(column) for curve, column in curves]) + 1e-300
        return each / each.sum(axis=1, keepdims=True)

    def predict(self, probabilities: Array) -> Array:
        if len(self.thresholds) == 2:
            return (probabilities[:, 1] >= self.thresholds[1]).astype(np.intp)
        return (probabilities / np.maximum(self.thresholds, 1e-300)).argmax(axis=1)
