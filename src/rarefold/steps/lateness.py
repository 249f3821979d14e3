"""`Lateness`: how far to trust a score whose history lacks its latest labels."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import brentq

from rarefold._core.numerics import Array
from rarefold.regress.calibration import Stack, ValueCalibration
from rarefold.regress.exposure import ExposedCalibration
from rarefold.regress.scale import MAX_REACH
from rarefold.steps.heads import Calibration, Decision, Head, ValueHead

# A range is widened until these quantiles of the errors lie in it as they do with labels on time.
COVERED = (0.8, 0.85, 0.9, 0.95)
# The scores' shift is sought within this many log-odds of the one that keeps their mean.
MAX_SHIFT = 20.0
# A slope and an intercept.
Line = tuple[float, float]
SAME = (1.0, 0.0)


class ScoredTwice(NamedTuple):
    """Held-out rows' scores with labels on time and late, and their own labels and weights."""

    punctual: Array
    late: Array
    truth: Array
    weights: Array


@dataclass
class Lateness:
    """For each age of the labels, the line that takes scores to what they are then worth.

    The history holds its last known state, which says less as it ages. Each line comes from rows
    that were scored twice while held out: with labels on time, and with none after some earlier
    time. The pairing cancels their luck, so a model that reads no label is left as it is.

    Attributes
    ----------
    ages : ndarray of shape (n_ages,)
        The increasing values of the history's `late_column`. At 0 nothing changes.
    lines : ndarray of shape (n_ages, n_scores, 2)
        Slopes and intercepts. A model of values has those of its locations and of its chances.
    variances : ndarray of shape (n_ages,)
        For a model of values, the factor of its errors' variance.
    """

    ages: Array
    lines: Array
    variances: Array

    @classmethod
    def fit(cls, head: Head, by_age: dict[float, ScoredTwice]) -> Self:
        """Fit on the rows that were scored with labels of each age."""
        if isinstance(head, ValueHead):
            fits = {age: _of_values(head.calibration, *rows) for age, rows in by_age.items()}
        else:
            assert isinstance(head, Decision)
            fits = {age: (_of_classes(head, rows, age > 0), 1.0) for age, rows in by_age.items()}
        fits[0] = [SAME] * len(next(iter(fits.values()))[0]), 1.0
        ages = sorted(fits)
        return cls(np.array(ages), *map(np.array, zip(*(fits[age] for age in ages), strict=True)))

    def __call__(self, scores: Array, ages: Array) -> Array:
        """Return the scores of rows whose labels are late by these ages."""
        ages = np.nan_to_num(ages)
        slopes, intercepts = np.array(
            [[np.interp(ages, self.ages, part) for part in parts] for parts in self.lines.T]
        ).transpose(0, 2, 1)
        if not scores.dtype.names:
            return scores * slopes.reshape(scores.shape) + intercepts.reshape(scores.shape)
        # Past the oldest labels of training, the variance goes on growing as it last did.
        growth = max(np.diff(self.variances)[-1] / np.diff(self.ages)[-1], 0)
        beyond = np.maximum(ages - self.ages[-1], 0)
        variances = np.interp(ages, self.ages, self.variances) + growth * beyond
        records = np.empty(len(scores), [*scores.dtype.descr, ("widening", "f8")])
        records[list(scores.dtype.names)] = scores
        records["widening"] = np.sqrt(variances)
        for position, name in enumerate(("locations", "chances")):
            records[name] = scores[name] * slopes[:, [position]] + intercepts[:, [position]]
        return records


def _of_classes(head: Decision, rows: ScoredTwice, is_held: bool) -> list[Line]:
    """Return each scored class's line, which keeps the slope of its calibration and its total.

    A state that `is_held` keeps its own total, since the punctual one differs only by the luck of
    the few states that training held. Without any label, the total is the punctual one.
    """

    def line(column: int, code: int) -> Line:
        curve, weights = head.calibrations[column], rows.weights
        assert isinstance(curve, Calibration)
        punctual, late = (scores.reshape(len(scores), -1)[:, column] for scores in rows[:2])
        before, after = (
            Calibration.fit(scores, rows.truth == code, "sigmoid", weights).slope
            for scores in (punctual, late)
        )
        slope = min(after / before, 1.0)
        wanted = np.average(curve(late if is_held else punctual), weights=weights)

        def excess(shift: float) -> float:
            return np.average(curve(slope * late + shift), weights=weights) - wanted

        guess, reach = (1 - slope) * np.average(late, weights=weights), MAX_SHIFT / curve.slope
        ends = guess - reach, guess + reach
        # An isotonic curve is flat at its ends, and may not reach the total.
        return slope, brentq(excess, *ends) if excess(ends[0]) * excess(ends[1]) < 0 else guess

    return [line(0, 1)] if rows.late.ndim == 1 else [line(k, k) for k in range(rows.late.shape[1])]


def _of_values(
    fitted: ValueCalibration, punctual: Array, late: Array, values: Array, weights: Array
) -> tuple[list[Line], float]:
    """Return the lines of the locations and of the chances, and the factor of the variance."""
    if isinstance(fitted, ExposedCalibration):
        kept = punctual["exposure"] > 0
        punctual, late, weights = punctual[kept], late[kept], weights[kept]
        values = values[kept] / fitted.offset.sizes(punctual["exposure"])
    at_mass = fitted.support.at_mass(values)
    of_chances = SAME
    if fitted.support.is_separate:
        chances = punctual["chances"], late["chances"]
        of_chances = _stacked_line(fitted.mass_stack, *chances, at_mass, weights)
    if at_mass.all():
        return [SAME, of_chances], 1.0
    punctual, late, weights = punctual[~at_mass], late[~at_mass], weights[~at_mass]
    y = fitted.scale(fitted.scale.trimmed(values[~at_mass], MAX_REACH))
    slope, shift = _stacked_line(fitted.stack, punctual["locations"], late["locations"], y, weights)
    # A drift that all entities shared may turn, so the range is as wide as if it were not known.
    centre = np.average(late["locations"], axis=0, weights=weights)
    late["locations"] = centre + slope * (late["locations"] - centre)
    before, after = (
        np.quantile(
            np.abs(fitted.errors_of(scores, y)), COVERED, weights=weights, method="inverted_cdf"
        )
        for scores in (punctual, late)
    )
    return [(slope, shift), of_chances], max(after.mean() / (before.mean() or 1), 1.0) ** 2


def _stacked_line(stack: Stack, punctual: Array, late: Array, y: Array, weights: Array) -> Line:
    """Return the members' line that keeps their stack's mean, and the slope of `y` on it."""
    stacked = np.array([punctual @ stack.weights, late @ stack.weights])
    covariances = np.cov(stacked, y, aweights=weights, ddof=0)
    if covariances[0, 2] <= 0 or not covariances[1, 1]:
        return SAME
    before, after = covariances[:2, 2] / covariances.diagonal()[:2]
    slope = float(np.clip(after / before, 0, 1))
    return slope, np.average(stacked[0] - slope * stacked[1], weights=weights) / stack.weights.sum()
