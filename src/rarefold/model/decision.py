"""Calibrating a classifier's scores into probabilities, and choosing decision thresholds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import expit, logit
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import confusion_matrix_at_thresholds

from rarefold._core.numerics import Array
from rarefold._core.solvers import logistic
from rarefold.model.head import Head
from rarefold.parameters.params import Threshold

# The smallest slope, in log-odds per standard deviation of the score. A calibration must never
# reverse or flatten the ranking.
MIN_SLOPE = 0.01
# Isotonic regression has flat steps. A little of the sigmoid keeps the ranking within each step.
ISOTONIC_WEIGHT, SIGMOID_WEIGHT = 0.999, 0.001


@dataclass
class Calibration:
    """An increasing curve from score to probability: Platt scaling or isotonic regression.

    Attributes
    ----------
    slope, intercept : float
        The sigmoid's log-odds, as a linear function of the score.
    knots : ndarray of shape (2, n_knots), optional
        For isotonic regression, the scores and the probabilities to interpolate between.
    """

    slope: float
    intercept: float
    knots: Array | None = None

    @classmethod
    def fit(cls, scores: Array, truth: Array, method: str, weights: Array | None = None) -> Self:
        """Fit the curve to scores and boolean labels. `method` is "sigmoid" or "isotonic"."""
        weights = np.ones(len(scores)) if weights is None else weights
        n_positive = weights[truth].sum()
        n_negative = weights[~truth].sum()
        # Platt's soft targets keep a perfectly separated class short of probability 1.
        targets = np.where(truth, (n_positive + 1) / (n_positive + 2), 1 / (n_negative + 2))
        mean = np.average(scores, weights=weights)
        std = np.sqrt(np.average((scores - mean) ** 2, weights=weights)) or 1.0
        # To fit soft targets, each row enters twice: as a positive and as a negative, with weights.
        doubled_scores = np.tile((scores - mean) / std, 2)[:, None]
        doubled_labels = np.arange(2 * len(scores)) < len(scores)
        doubled_weights = np.concatenate([targets, 1 - targets]) * np.tile(weights, 2)
        regression = logistic(C=1e6, solver="newton-cholesky", tol=1e-9)  # all but unpenalised
        regression.fit(doubled_scores, doubled_labels, sample_weight=doubled_weights)
        slope = regression.coef_[0, 0]
        intercept = regression.intercept_[0]
        if slope < MIN_SLOPE:
            slope = MIN_SLOPE
            intercept = logit(np.average(targets, weights=weights))
        knots = None
        if method == "isotonic":
            isotonic = IsotonicRegression().fit(scores, targets, weights)
            knots = np.array([isotonic.X_thresholds_, isotonic.y_thresholds_])
        return cls(float(slope / std), float(intercept - slope * mean / std), knots)

    def __call__(self, scores: Array) -> Array:
        """Return the calibrated probability for each score."""
        sigmoid = expit(self.slope * scores + self.intercept)
        if self.knots is None:
            return sigmoid
        return ISOTONIC_WEIGHT * np.interp(scores, *self.knots) + SIGMOID_WEIGHT * sigmoid


def choose_threshold(
    truth: Array, probabilities: Array, rule: Threshold, weights: Array | None = None
) -> float:
    """Return the probability threshold that best meets `rule` on these rows.

    `truth` marks the positive rows. A row is flagged if its probability is at least the
    threshold, which lies midway between two of the given probabilities.
    """
    if rule.rule == "fixed":
        return rule.value
    _, false_alarms, _, caught, distinct = confusion_matrix_at_thresholds(
        truth, probabilities, sample_weight=weights
    )
    # The candidates fall from one that flags no row to one that flags every row.
    false_alarms = np.append(0, false_alarms)
    caught = np.append(0, caught)
    candidates = np.append((np.append(1, distinct[:-1]) + distinct) / 2, distinct[-1] / 2)
    candidates[0] = max(candidates[0], np.nextafter(distinct[0], 2))
    n_rows = caught[-1] + false_alarms[-1]
    missed = caught[-1] - caught
    recall = caught / caught[-1]
    false_alarm_rate = false_alarms / false_alarms[-1]
    flagged_fraction = (caught + false_alarms) / n_rows
    meets_recall = recall >= rule.min_recall - 1e-12
    meets_false_alarm_rate = false_alarm_rate <= rule.max_false_alarm_rate
    meets_budget = flagged_fraction <= rule.max_share + 1e-12
    objective = {
        "balanced_accuracy": recall - false_alarm_rate,
        "fbeta": caught / ((1 + rule.beta**2) * caught + rule.beta**2 * missed + false_alarms),
        "cost": -(rule.miss_cost * missed + rule.false_alarm_cost * false_alarms),
        # The fewest false alarms win, and the rows caught break a tie.
        "recall": np.where(meets_recall, caught / n_rows - false_alarms, -np.inf),
        "false_alarm_rate": np.where(meets_false_alarm_rate, caught, -np.inf),
        "share": np.where(meets_budget, flagged_fraction, -np.inf),
    }[rule.rule]
    return float(candidates[objective.argmax()])


@dataclass
class Decision(Head):
    """A classifier's head: a calibration curve and a threshold for each class.

    It predicts the class with the highest ratio of probability to threshold. With two classes, that
    is the rare class exactly when its probability reaches its threshold.
    """

    calibrations: Sequence[Callable[[Array], Array]]
    thresholds: Array

    @classmethod
    def fit(
        cls, scores: Array, codes: Array, method: str, rule: Threshold, weights: Array | None = None
    ) -> Self:
        """Fit the calibration curves and the thresholds on out-of-fold scores.

        `scores` is a vector for two classes, and otherwise has a column for each class. `codes` are
        the rows' class indices.
        """
        if scores.ndim == 1:
            curve = Calibration.fit(scores, codes == 1, method, weights)
            threshold = choose_threshold(codes == 1, curve(scores), rule, weights)
            return cls([curve], np.array([1 - threshold, threshold]))
        curves = [
            Calibration.fit(column, codes == code, method, weights)
            for code, column in enumerate(scores.T)
        ]
        decision = cls(curves, np.empty(len(curves)))
        majority = np.bincount(codes, weights).argmax()
        for code, column in enumerate(decision.probabilities(scores).T):
            if code == majority:
                # The rule is about rare cases, so here the positive class is "any other class".
                threshold = 1 - choose_threshold(codes != code, 1 - column, rule, weights)
            else:
                threshold = choose_threshold(codes == code, column, rule, weights)
            decision.thresholds[code] = threshold
        if rule.rule == "share":
            decision._limit_alarms(
                decision.probabilities(scores), majority, rule.max_share, weights
            )
        return decision

    def _limit_alarms(
        self, probabilities: Array, majority: Any, max_fraction: float, weights: Any
    ) -> None:
        """Set the majority class's threshold so that at most `max_fraction` of rows are flagged.

        The limit applies to all the rare classes together.
        """
        ratios = probabilities / np.maximum(self.thresholds, 1e-300)
        rare_lead = np.delete(ratios, majority, axis=1).max(axis=1) / probabilities[:, majority]
        min_lead = np.quantile(rare_lead, 1 - max_fraction, weights=weights, method="inverted_cdf")
        self.thresholds[majority] = 1 / (min_lead * (1 + 1e-9))

    def probabilities(self, scores: Array) -> Array:
        if scores.ndim == 1:
            rare = self.calibrations[0](scores)
            return np.column_stack([1 - rare, rare])
        curves = zip(self.calibrations, scores.T, strict=True)
        one_vs_rest = np.column_stack([curve(column) for curve, column in curves]) + 1e-300
        return one_vs_rest / one_vs_rest.sum(axis=1, keepdims=True)

    def predict(self, probabilities: Array) -> Array:
        if len(self.thresholds) == 2:
            return (probabilities[:, 1] >= self.thresholds[1]).astype(np.intp)
        return (probabilities / np.maximum(self.thresholds, 1e-300)).argmax(axis=1)


def worth_an_alarm(
    probabilities: Array, rare: list[int], amounts: Array, false_alarm_cost: float
) -> Array:
    """Return each row's class under the cost rule, where a miss costs the row's own amount.

    A row is flagged if the expected loss of letting it pass exceeds that of a false alarm.
    """
    risk = probabilities[:, rare].sum(axis=1)
    likeliest_rare = np.array(rare)[probabilities[:, rare].argmax(axis=1)]
    majority = np.setdiff1d(np.arange(probabilities.shape[1]), rare)[0]
    return np.where(risk * amounts > (1 - risk) * false_alarm_cost, likeliest_rare, majority)
