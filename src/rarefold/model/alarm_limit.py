"""The head of a model that has seen only background: a limit on the detector's score."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from rarefold._core.numerics import Array
from rarefold.model.head import Head
from rarefold.spectra.detector import threshold_for_every_period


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
