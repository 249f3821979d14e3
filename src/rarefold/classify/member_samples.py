"""The training rows of a blend, and the samples of them that its members are fitted on."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rarefold._core.numerics import Array, draw_seed, thin_classes
from rarefold.classify.extremes import extremeness
from rarefold.classify.member import Member


class Sample(NamedTuple):
    """What a member is fitted on, and the offset that is added to its scores afterwards."""

    X: Array
    y: Array
    weights: Array | None
    offset: Any = 0.0


class ValueTask(NamedTuple):
    """What the members for a numeric target learn, and the seeds of those that are random."""

    target: Array
    forest_seed: int
    boosting_seed: int


@dataclass
class Task:
    """Everything that decides which members join a blend and what they are fitted on.

    Attributes
    ----------
    X : ndarray
        The rows as they were given.
    order : ndarray
        The positions in `X` of the training rows. `codes`, `weights` and `values` follow it.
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
    codes: Array
    weights: Array
    class_masses: Array
    rare_rows: float
    rng: np.random.Generator
    n_estimators: int
    boosting_rounds: int
    values: Any = None
    given_scores: dict[int, float] = field(default_factory=dict)
    fitted: list[Member] = field(default_factory=list)

    def seed(self) -> int:
        """Draw a seed for a member."""
        return draw_seed(self.rng)

    def balanced_sample(self, most_rows: int) -> Sample:
        """Draw a sample whose row weights include the class weights."""
        X, codes, weights, class_weights = self._thinned(most_rows)
        return Sample(X, codes, weights * class_weights[codes])

    def natural_sample(self, most_rows: int) -> Sample:
        """Draw a sample for a member that gives log-odds, which class weights shift afterwards.

        Fitted with class weights, its scores would rise with the number of rare rows, and a
        calibration made on folds would be too high.
        """
        X, codes, weights, class_weights = self._thinned(most_rows)
        shifts = np.log(class_weights)
        return Sample(X, codes, weights, shifts[1] - shifts[0] if len(shifts) == 2 else shifts)

    def majority_sample(self) -> Sample:
        """Return every row of the majority class, whose code is 0."""
        rows = self.order[self.codes == 0]
        return Sample(self.X[rows], np.zeros(len(rows), np.intp), None)

    def value_sample(self, most_rows: int) -> Sample:
        """Draw a sample that keeps the rare rows and the near misses, with a numeric target."""
        target = self.value_task.target
        kept = thin_classes(self.codes + (target > 0), most_rows, self.rng)
        weights = self.weights[kept] / self.weights[kept].mean() if np.ptp(self.weights) else None
        return Sample(self.X[self.order[kept]], target[kept], weights)

    @cached_property
    def value_task(self) -> ValueTask:
        """The target and the seeds of the members for a numeric target."""
        return ValueTask(extremeness(self.values, self.codes.mean()), self.seed(), self.seed())

    def _thinned(self, most_rows: int) -> tuple[Array, Array, Array, Array]:
        """Thin the largest classes first. The class weights give each class its mass back."""
        kept = thin_classes(self.codes, most_rows, self.rng)
        codes = self.codes[kept]
        weights = self.weights[kept] / self.weights[kept].mean()
        wanted_masses = self.class_masses / self.class_masses.sum() * len(kept)
        return self.X[self.order[kept]], codes, weights, wanted_masses / np.bincount(codes, weights)
