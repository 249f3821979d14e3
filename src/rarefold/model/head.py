"""The interface of a model's last part, which turns scores into answers."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

import numpy as np

from rarefold._core.numerics import Array
from rarefold.parameters.params import Threshold


class Head(ABC):
    """Turns a model's raw scores into probabilities and predicted classes.

    A head is fitted only on the scores that real rows got while they were held out.

    Attributes
    ----------
    thresholds : ndarray
        For each class, the probability from which it can be predicted.
    own_keys : tuple of str
        The keys of the `train` section that only this head reads. They can change without the
        steps being fitted again.
    gives_odds : bool
        Whether `probabilities` are the chances of the classes, whose odds can be explained.
    """

    thresholds: Array
    own_keys: ClassVar[tuple[str, ...]]
    gives_odds: ClassVar[bool] = True

    @classmethod
    def fit(
        cls, scores: Array, codes: Array, method: str, rule: Threshold, weights: Array | None = None
    ) -> Self:
        """Return a head for held-out scores, with this calibration method and threshold rule.

        A head that needs more than the rows' classes is fitted by its `Procedure` instead.
        """
        raise NotImplementedError

    @abstractmethod
    def probabilities(self, scores: Array) -> Array:
        """Return a row for each score and a column for each class. Each row sums to 1."""

    @abstractmethod
    def predict(self, probabilities: Array) -> Array:
        """Return the index of each row's predicted class."""

    def forecasts(self, scores: Array) -> Array:
        """Return what the head says of each row's value: by default, no column."""
        return np.empty((len(scores), 0))

    def ranking(self, scores: Array) -> Array:
        """Return the scores as plain numbers that are higher for a rare row."""
        return scores
