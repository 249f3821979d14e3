"""The training rows of a blend, and the samples of them that its members are fitted on."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from rarefold._core.numerics import Array, draw_seed, subsample_classes
from rarefold.classify.extremes import extremeness
from rarefold.classify.member import Member, ones_if_none

# A common row's chance of being kept grows with the pilot's odds to this power. This fraction of
# the rows is drawn evenly instead, which bounds the weights where the pilot is wrong.
ODDS_POWER = 0.7
EVEN_FRACTION = 0.25


class Sample(NamedTuple):
    """What a member is fitted on, and the offset that is added to its scores afterwards."""

    X: Array
    y: Array
    weights: Array | None
    offset: Any = 0.0


def near_the_boundary(
    sample: Sample, pilot: Member, n_wanted: float, rng: np.random.Generator
) -> Sample:
    """Keep a two-class sample's rare rows, and about `n_wanted` common ones that look rare.

    Each row is weighted by 1 over its chance of being kept, so the class's total is unbiased.
    """
    is_common = sample.y == np.bincount(sample.y).argmax()
    scores = pilot.decision_function(sample.X[is_common])
    # The pilot scores the second class, which may be the common one.
    scores = -scores if sample.y[is_common][0] else scores
    shares = (1 - EVEN_FRACTION) * softmax(ODDS_POWER * scores) + EVEN_FRACTION / len(scores)
    chances = np.ones(len(sample.y))
    chances[is_common] = np.minimum(n_wanted * shares, 1) if n_wanted < len(scores) else 1
    kept = rng.random(len(chances)) < chances
    weights = ones_if_none(sample.weights, len(chances)) / chances
    return Sample(sample.X[kept], sample.y[kept], weights[kept], sample.offset)


class TailTarget(NamedTuple):
    """What the members for a numeric target learn, and the seeds of those that are random."""

    target: Array
    forest_seed: int
    boosting_seed: int


@dataclass
class TrainingSet:
    """Everything that decides which members join a blend and what they are fitted on.

    Attributes
    ----------
    X : ndarray
        The rows as they were given.
    order : ndarray
        The positions in `X` of the training rows. `class_indices`, `weights` and `values` are in
        this order.
    class_masses : ndarray
        Each class's total weight, class weights included.
    rare_rows : float
        The number of real rows in a rare class.
    values : ndarray or None
        The number behind each label, which is highest in the rare class.
    given_scores : dict
        The columns that already score the rare class, and each one's weight.
    fitted : list of Member
        The members that have been fitted so far.
    """

    X: Array
    order: Array
    class_indices: Array
    weights: Array
    class_masses: Array
    rare_rows: float
    rng: np.random.Generator
    n_estimators: int
    boosting_rounds: int
    values: Any = None
    given_scores: dict[Any, float] = field(default_factory=dict)
    fitted: list[Member] = field(default_factory=list)

    def seed(self) -> int:
        """Draw a seed for a member."""
        return draw_seed(self.rng)

    def balanced_sample(self, most_rows: int) -> Sample:
        """Draw at most `most_rows` rows, with row weights that include the class weights."""
        X, class_indices, weights, class_weights = self._subsample(most_rows)
        return Sample(X, class_indices, weights * class_weights[class_indices])

    def natural_sample(self, most_rows: int) -> Sample:
        """Draw at most `most_rows` rows, with the class weights as an offset to the log-odds.

        If the member were fitted with class weights, its scores would rise with the number of rare
        rows, and a calibration made on folds would give probabilities that are too high.
        """
        X, class_indices, weights, class_weights = self._subsample(most_rows)
        shifts = np.log(class_weights)
        return Sample(
            X, class_indices, weights, shifts[1] - shifts[0] if len(shifts) == 2 else shifts
        )

    def given_sample(self) -> Sample:
        """Return every row, for a member that only standardises a column."""
        return Sample(self.X[self.order], self.class_indices, None)

    def value_sample(self, most_rows: int) -> Sample:
        """Draw at most `most_rows` rows for a numeric target, sparing rare rows and near misses."""
        target = self.tail.target
        kept = subsample_classes(self.class_indices + (target > 0), most_rows, self.rng)
        weights = self.weights[kept] / self.weights[kept].mean() if np.ptp(self.weights) else None
        return Sample(self.X[self.order[kept]], target[kept], weights)

    @cached_property
    def tail(self) -> TailTarget:
        """The target and the seeds of the members for a numeric target."""
        return TailTarget(
            extremeness(self.values, self.class_indices.mean()), self.seed(), self.seed()
        )

    def _subsample(self, most_rows: int) -> tuple[Array, Array, Array, Array]:
        """Return a subsample's rows, class indices, row weights and class weights.

        The largest classes are subsampled first, and the class weights make up for that.
        """
        kept = subsample_classes(self.class_indices, most_rows, self.rng)
        class_indices = self.class_indices[kept]
        weights = self.weights[kept] / self.weights[kept].mean()
        wanted_masses = self.class_masses / self.class_masses.sum() * len(kept)
        return (
            self.X[self.order[kept]],
            class_indices,
            weights,
            wanted_masses / np.bincount(class_indices, weights),
        )
