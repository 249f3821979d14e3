"""The interface of a model's last part, which turns scores into answers."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from rarefold._core.numerics import Array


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
