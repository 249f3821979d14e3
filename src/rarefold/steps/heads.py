"""A model's last part, which turns held-out scores into answers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit, logit
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import confusion_matrix_at_thresholds

from rarefold._core.numerics import Array
from rarefold._core.solvers import logistic
from rarefold.parameters.params import Threshold
from rarefold.regress.calibration import Distributions, ValueCalibration
from rarefold.schema.cut import Cut
from rarefold.spectra.detector import threshold_for_every_period

# The interface of a model's last part, which turns scores into answers.


class Head(ABC):
    """Turns a model's raw scores into probabilities and predicted classes.

    A head is fitted only on the scores that real rows got while they were held out.

    Attributes
    ----------
    thresholds : ndarray
        For each class, the probability from which it can be predicted.
    gives_odds : bool
        Whether `probabilities` are the chances of the classes, whose odds can be explained.
    """

    thresholds: Array
    gives_odds: ClassVar[bool] = True

    @abstractmethod
    def probabilities(self, scores: Array) -> Array:
        """Return a row for each score and a column for each class. Each row sums to 1."""

    @abstractmethod
    def predict(self, probabilities: Array) -> Array:
        """Return the index of each row's predicted class."""

    def forecasts(self, scores: Array, levels: Any = None, limits: Any = ()) -> Array:
        """Return what the head says of each row's value: by default, no column."""
        return np.empty((len(scores), 0))

    def ranking(self, scores: Array) -> Array:
        """Return the scores as plain numbers that are higher for a rare row."""
        return scores


# Calibrating a classifier's scores into probabilities, and choosing decision thresholds.

# The smallest slope, in log-odds per standard deviation of the score. A calibration must never
# reverse or flatten the ranking.
MIN_SLOPE = 0.01
# Isotonic regression has flat steps. A little of the sigmoid keeps the ranking within each step.
ISOTONIC_WEIGHT, SIGMOID_WEIGHT = 0.999, 0.001
# No class is rare if the largest has under this many times the rows of the smallest.
EVEN_CLASSES = 1.5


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
        counts = np.bincount(codes, weights)
        # Where no class is rare, a search only adds noise to the best rule, which is known.
        if rule.rule == "balanced_accuracy" and counts.max() < EVEN_CLASSES * counts.min():
            return cls(curves, counts / counts.sum())
        majority = counts.argmax()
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
    return classes_for(risk * amounts > (1 - risk) * false_alarm_cost, probabilities, rare)


def classes_for(alarms: Array, probabilities: Array, rare: list[int]) -> Array:
    """Return the likeliest rare class for each alarm, and the majority class for the other rows."""
    likeliest_rare = np.array(rare)[probabilities[:, rare].argmax(axis=1)]
    majority = np.setdiff1d(np.arange(probabilities.shape[1]), rare)[0]
    return np.where(alarms, likeliest_rare, majority)


# The head of a model that has seen only background: a limit on the detector's score.


@dataclass
class AlarmLimit(Head):
    """Raises an alarm above a score that background exceeds at the wanted false-alarm rate.

    There are no rare rows to calibrate on. In place of a probability, it gives the fraction of
    background spectra that score lower.

    Attributes
    ----------
    scores : ndarray
        The held-out scores of the background, sorted.
    limit : float
        The score above which there is an alarm.
    rate : float
        The false-alarm rate that was asked for.
    """

    scores: Array
    limit: float
    rate: float

    gives_odds: ClassVar[bool] = False

    @classmethod
    def fit(cls, scores: Array, rate: float) -> Self:
        """Set the limit from scores in time order, so that it holds in each period."""
        return cls(np.sort(scores), threshold_for_every_period(scores, rate), rate)

    @property
    def thresholds(self) -> Array:  # type: ignore[override]
        threshold = np.nextafter(1 - self.rate, 1)
        return np.array([1 - threshold, threshold])

    def probabilities(self, scores: Array) -> Array:
        """Return a curve that rises with the score, and passes 1 − `rate` at `limit`."""
        knots = np.append(self.scores[self.scores < self.limit], self.limit)
        below_limit = np.interp(scores, knots, np.linspace(0, 1 - self.rate, len(knots)))
        excess = np.maximum(scores - self.limit, 0)
        fraction_lower = below_limit + self.rate * excess / (1 + excess)
        return np.column_stack([1 - fraction_lower, fraction_lower])

    def predict(self, probabilities: Array) -> Array:
        """Return 1 for each spectrum whose score is above the limit, and 0 for the others."""
        return (probabilities[:, 1] >= self.thresholds[1]).astype(np.intp)


# The head of a model of values, which turns scores into a distribution for each row.

# A row's distribution is about 200 numbers, so rows are answered in chunks that fit in the cache.
CHUNK_ROWS = 1_000
# The quantiles on which a model is judged. They reach as far into either tail.
LEVELS = np.array([0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99])


def forecast_names(levels: Iterable[float] = LEVELS, limits: Iterable[float] = ()) -> list[str]:
    """Return the names, in a file, of the expected value, the quantiles and the exceedances.

    >>> forecast_names([0.95], [1e6])
    ['expected', 'quantile_0.95', 'above_1000000']
    """
    quantiles = [f"quantile_{level:.15g}" for level in levels]
    return ["expected", *quantiles, *(f"above_{limit:.15g}" for limit in limits)]


@dataclass
class ValueHead(Head):
    """Gives each row a distribution. Its two probabilities are those of the sides of the cut."""

    calibration: ValueCalibration
    cut: Cut
    thresholds: Array = field(default_factory=lambda: np.array([0.5, 0.5]))

    def with_threshold(
        self, scores: Array, codes: Array, rule: Threshold, weights: Array | None
    ) -> Self:
        """Return the head with the rule's threshold on the chance of passing the cut."""
        if not np.ptp(codes):
            return self
        threshold = choose_threshold(codes == 1, self.probabilities(scores)[:, 1], rule, weights)
        return replace(self, thresholds=np.array([1 - threshold, threshold]))

    def answers(self, scores: Array, ask: Callable[[Distributions], Array]) -> Array:
        """Return what `ask` gives for the distributions of the rows with these scores."""
        chunks = (
            scores[start : start + CHUNK_ROWS] for start in range(0, len(scores) or 1, CHUNK_ROWS)
        )
        return np.concatenate([ask(self.calibration(chunk)) for chunk in chunks])

    def probabilities(self, scores: Array) -> Array:
        assert self.cut.bound is not None
        limits = np.array([self.cut.bound])
        if self.cut.operator in (">=", "<"):
            limits = np.nextafter(limits, -np.inf)
        above = self.answers(scores, lambda rows: rows.exceedance(limits))
        return np.hstack([1 - above, above])[:, :: self.cut.direction]

    def predict(self, probabilities: Array) -> Array:
        return (probabilities[:, 1] >= self.thresholds[1]).astype(np.intp)

    def forecasts(self, scores: Array, levels: Any = None, limits: Any = ()) -> Array:
        """Return each row's expected value, its quantiles, and its chances of passing the limits.

        By default the quantiles are those at `LEVELS`.
        """
        levels, limits = np.array(LEVELS if levels is None else levels), np.array(limits)
        if not len(scores):
            return np.empty((0, 1 + len(levels) + len(limits)))

        def ask(rows: Distributions) -> Array:
            return np.column_stack([rows.mean(), rows.quantiles(levels), rows.exceedance(limits)])

        return self.answers(scores, ask)

    def ranking(self, scores: Array) -> Array:
        """Return the expected values on the model's scale, negated if the low ones are rare."""
        return self.cut.direction * self.calibration.scale(self.answers(scores, Distributions.mean))
