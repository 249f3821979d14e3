"""Fitting folds, and the scores and predictions that rows get from fits that never saw them."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from rarefold._core.files import step_seed
from rarefold._core.numerics import Array
from rarefold._core.parallel import quietly
from rarefold.classify.stacking import fit_shares, weighted_sum
from rarefold.parameters.params import Params
from rarefold.schema.splits import Fold, TrainingRows
from rarefold.steps.capacity import TOP_PER, riskiest
from rarefold.steps.heads import Head
from rarefold.steps.steps import Steps
from rarefold.tasks.base import Task


class FoldFit(NamedTuple):
    """One fold's fitted steps, and their scores of its test rows. A blend's are by member."""

    steps: Steps
    scores: Array


def fold_jobs(steps: Steps, rows: TrainingRows, folds: list[Fold]) -> list[Callable[[], FoldFit]]:
    """Return for `run_fits` a job for each fold, which fits the steps and scores its test rows."""

    def fit(train: Array, test: Array) -> FoldFit:
        with quietly():
            fitted = steps.fit(rows.take(train))
            return FoldFit(fitted, fitted.scores(rows.X.iloc[test], fitted.classifier.has_members))

    return [partial(fit, train, test) for train, test in folds]


@dataclass
class HeldOut:
    """The uncalibrated scores that training rows got from the steps of their folds.

    Attributes
    ----------
    positions, folds : ndarray of int
        For each score, its row's position among the training rows, and the number of its fold.
    scores : ndarray
        A blend's have its members along the last axis.
    default_weights : ndarray, optional
        For a blend, its members' weights before any are fitted.
    """

    positions: Array
    folds: Array
    scores: Array
    default_weights: Array | None = None

    @classmethod
    def of(
        cls, tests: Sequence[Array], scores: Sequence[Array], weights: Array | None = None
    ) -> Self:
        """Return the scores of these folds' test positions, with any default `weights`."""
        folds = np.repeat(np.arange(len(tests)), [len(test) for test in tests])
        return cls(np.concatenate(tests), folds, np.concatenate(scores), weights)

    @classmethod
    def of_fits(cls, folds: list[Fold], fits: Sequence[FoldFit]) -> Self:
        """Return the scores in the results of `fold_jobs`."""
        tests = [test for _, test in folds]
        return cls.of(tests, [fit.scores for fit in fits], fits[-1].steps.member_weights)

    def where(self, mask: Array) -> Self:
        return type(self)(
            self.positions[mask], self.folds[mask], self.scores[mask], self.default_weights
        )

    def with_fold(self, test: Array, scores: Array) -> Self:
        """Return a copy with one more fold."""
        return type(self)(
            np.append(self.positions, test),
            np.append(self.folds, np.full(len(test), self.folds.max() + 1)),
            np.concatenate([self.scores, scores]),
            self.default_weights,
        )

    def known_to(self, fold: int, rows: TrainingRows) -> Self:
        """Return the scores that this fold's head may be fitted on.

        They are those of the other folds' rows. In time, their labels must be known by its start.
        """
        is_known = np.ones(len(rows), bool)
        own = self.positions[self.folds == fold]
        if rows.times is not None and rows.entities is None:
            start = rows.times[own].min()
            is_known = rows.times < start
            if rows.known_at is not None:
                is_known &= rows.known_at <= start
        is_known[own] = False
        return self.where(is_known[self.positions])

    def fit_member_weights(self, rows: TrainingRows) -> Array | None:
        """Return the weights of a blend's members that suit these scores, or None for no blend."""
        if self.default_weights is None:
            return None
        weights = None if rows.weights is None else rows.weights[self.positions]
        return fit_shares(self.scores, rows.codes[self.positions], self.default_weights, weights)

    def blended(self, weights: Array | None) -> Array:
        """Return the scores of the whole classifier, whose members have any such weights."""
        return self.scores if weights is None else weighted_sum(self.scores, weights)


class Calibrated(NamedTuple):
    """All that is fitted on held-out scores: any weights of a blend's members, and the head."""

    weights: Array | None
    head: Head


def calibrate(task: Task, params: Params, rows: TrainingRows, held_out: HeldOut) -> Calibrated:
    """Fit the members' weights, and then the head on the very blend that those weights make."""
    weights = held_out.fit_member_weights(rows)
    rule = task.threshold_rule(params, rows)
    head = task.fit_head(params, rule, held_out.blended(weights), rows, held_out.positions)
    return Calibrated(weights, head)


@dataclass
class OutOfFold:
    """Rows' predictions, each by a fit whose steps, weights, calibration and threshold lacked it.

    Attributes
    ----------
    positions, folds : ndarray of int
        As for `HeldOut`. A row comes once in each round of cross-validation, or not at all.
    probabilities, predicted, forecasts : ndarray
        The calibrated probabilities, the predicted class indices, and the head's `forecasts`.
    """

    positions: Array
    folds: Array
    probabilities: Array
    predicted: Array
    forecasts: Array

    @classmethod
    def by(
        cls, task: Task, params: Params, head: Head, scores: Array, X: pd.DataFrame, test: Array
    ) -> Self:
        """Return one fold: the head's predictions for the scores of the rows `test` of `X`."""
        probabilities = head.probabilities(scores)
        rule = params.train.threshold.model_dump()
        predicted = task.decide(head, rule, probabilities, X.iloc[test])
        return cls(test, np.zeros(len(test), int), probabilities, predicted, head.forecasts(scores))

    @classmethod
    def joined(cls, task: Task, by_fold: dict[int, Self]) -> Self:
        """Return the predictions of these folds together. There may be none."""
        none = np.empty(0, int)
        widths = len(task.schema.classes), len(task.forecast_names)
        empty = cls(none, none, np.empty((0, widths[0])), none, np.empty((0, widths[1])))
        parts = [vars(part) | {"folds": part.folds + fold} for fold, part in by_fold.items()]
        return cls(
            **{
                name: np.concatenate([values, *(part[name] for part in parts)])
                for name, values in vars(empty).items()
            }
        )


@dataclass
class CrossFit:
    """What a model knows of its own folds. Its file does not keep this.

    Attributes
    ----------
    held_out : HeldOut
        The scores on which the model was calibrated.
    predictions : OutOfFold
        Those of the folds that could be given a head. In time the first cannot.
    by_fold : dict
        The weights and the head behind each such fold's predictions, unless they were stored.
    """

    held_out: HeldOut
    predictions: OutOfFold
    by_fold: dict[int, Calibrated] = field(default_factory=dict)

    @classmethod
    def of(cls, task: Task, params: Params, rows: TrainingRows, held_out: HeldOut) -> Self:
        """Give each fold weights and a head from the scores that it may know, and predict."""
        by_fold, predictions = {}, {}
        for fold in np.unique(held_out.folds).tolist():
            known = held_out.known_to(fold, rows)
            if not task.can_fit_head(rows.codes[known.positions]):
                continue
            with quietly():
                weights, head = by_fold[fold] = calibrate(task, params, rows, known)
            own = held_out.where(held_out.folds == fold)
            scores = own.blended(weights)
            predictions[fold] = OutOfFold.by(task, params, head, scores, rows.X, own.positions)
        joined = OutOfFold.joined(task, predictions)
        if (rule := params.train.threshold).rule == TOP_PER:  # a period may lie in two folds
            judged = rows.X.iloc[joined.positions]
            joined.predicted = riskiest(
                joined.probabilities, judged, task.schema, rule.model_dump()
            )
        return cls(held_out, joined, by_fold)


# The folds' models, with which an incremental classifier can be calibrated again.


@dataclass
class FoldModels:
    """The fitted steps of each cross-validation fold, which go on learning with the model.

    Attributes
    ----------
    steps : list of Steps
        One fitted model for each fold.
    held : list of ndarray
        For each fold, the positions of the training rows that its model has never learned.
    """

    steps: list[Steps]
    held: list[Array]

    def learned_further(self, rows: TrainingRows, batch: Array, seed: int) -> Self:
        """Return a copy in which each model has learned the batch's rows outside its own fold.

        The batch is given as positions in `rows`.
        """
        folds = deepcopy(self)
        fold_of_row = folds._fold_numbers(rows, batch, seed)
        for fold, steps in enumerate(folds.steps):
            train = batch[fold_of_row != fold]
            if len(train):
                steps.learn_more(rows.take(train))
            folds.held[fold] = np.concatenate([folds.held[fold], batch[fold_of_row == fold]])
        return folds

    def _fold_numbers(self, rows: TrainingRows, batch: Array, seed: int) -> Array:
        """Return the test fold of each row in a new batch.

        A row whose split group came in earlier rows joins that group's fold. It gets -1 if the
        group is in no test fold.
        """
        seed = step_seed(seed, "folds", int(batch[0]))
        fold_of_row = rows.splitter.take(batch).fold_numbers(len(self.steps), seed)
        fold_of_row[pd.Series(rows.units[batch]).isin(rows.units[: batch[0]])] = -1
        for fold, test in enumerate(self.held):
            fold_of_row[np.isin(rows.units[batch], rows.units[test])] = fold
        return fold_of_row

    def held_out(self, rows: TrainingRows) -> HeldOut:
        """Return the out-of-fold scores that the fold models give their test rows."""
        pairs = zip(self.steps, self.held, strict=True)
        scores = [steps.scores(rows.X.iloc[test]) for steps, test in pairs]
        return HeldOut.of(self.held, scores)
