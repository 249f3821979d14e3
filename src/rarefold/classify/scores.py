"""Turning the output of any classifier into scores that can be calibrated.

Throughout this package, scores have the shape (n_rows,) for two classes, where they speak for the
second class, and the shape (n_rows, n_classes) for more, where each is one class against the rest.
"""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import logsumexp, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import check_array
from sklearn.utils.validation import has_fit_parameter

from rarefold._core.errors import RarefoldError, require_choice, require_number
from rarefold._core.numerics import Array
from rarefold.classify.stacking import weighted_sum
from rarefold.classify.tree_arrays import NamedForest, is_plain_forest

# Class weights and sample weights, as every classifier in Rarefold reads them.

# Whole weights become repeated rows only while that makes the table at most this many times as
# long, which bounds the time of a fit.
MOST_COPIES = 4


def class_weights(setting: Any, classes: Array, counts: Array) -> Array:
    """Return a weight for each of `classes`, whose numbers of rows are `counts`.

    `setting` is None, "balanced", a dict from label to weight, or one number. A number is the
    weight of every class but the majority class, which gets 1.

    >>> class_weights("balanced", np.array([0, 1]), np.array([30, 10])).round(2).tolist()
    [0.67, 2.0]
    """
    if setting is None:
        return np.ones(len(classes))
    if isinstance(setting, str):
        require_choice("class_weight", setting, ["balanced"])
        return counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1e-12))
    if isinstance(setting, Mapping):
        for label, weight in setting.items():
            require_number(f"class_weight[{label!r}]", weight, above=True)
        return np.array([setting.get(label, 1.0) for label in classes.tolist()], dtype=float)
    require_number("class_weight", setting, above=True)
    return np.where(np.arange(len(classes)) == counts.argmax(), 1.0, setting)


def checked_weights(sample_weight: Any, count: int) -> Array:
    """Return the weights of `count` rows as floats. Refuse a negative one, or only zeros."""
    weights = check_array(np.asarray(sample_weight), ensure_2d=False, input_name="sample_weight")
    if weights.shape != (count,) or (weights < 0).any() or not weights.any():
        raise RarefoldError(
            f"sample_weight must have a number of at least 0 for each of the {count:,} rows, and "
            "not every weight can be zero."
        )
    return weights.astype(np.float64)


def weights_as_repeats(X: Array, y: Array, sample_weight: Any) -> tuple[Array, Array]:
    """Return the positions of the rows to fit on and their weights, with whole weights as repeats.

    Trees count the rows in a leaf and draw rows at random, so a weight of 3 gives the same fit as
    three copies only if it becomes three copies, in the same order. The positions are therefore
    sorted by the rows' values. Rows of weight 0 are left out. If any weight is fractional, or the
    weights are large, no row is repeated and the weights are returned as they are.
    """
    weights = np.ones(len(X)) if sample_weight is None else checked_weights(sample_weight, len(X))
    # Each column has a factor of its own, so that different rows seldom get the same key.
    sort_keys = (X * np.sqrt(np.arange(2, X.shape[1] + 2))).sum(axis=1)
    class_indices = np.unique(y, return_inverse=True)[1]
    order = np.lexsort((class_indices, sort_keys))
    order = order[weights[order] > 0]
    if (weights % 1).any() or weights.sum() > MOST_COPIES * len(X):
        return order, weights[order]
    order = np.repeat(order, weights[order].astype(np.intp))
    return order, np.ones(len(order))


# Making a source surer when it is stronger than any in training.

# A score is beyond training from this many standard deviations above the highest there. Held-out
# rows then hardly ever are, so the calibration is not disturbed.
MARGIN = 0.5
# The log-odds that are added for each standard deviation beyond that.
SLOPE = 2.0


@dataclass
class StrongSources:
    """Adds to a classifier's scores where a matched filter's score is beyond the training rows'.

    Trees and kernels are flat out there, and their guess at a strong source may be background.
    `columns` has the matrix column of each scored class, and `ceilings` where training ends in it.
    """

    columns: Array
    ceilings: Array

    @classmethod
    def fit(cls, matrix: Array, codes: Array, columns: Any) -> Self:
        """Find the ceilings on real rows. With several classes, the majority's column has none."""
        columns = np.atleast_1d(columns)
        ceilings = matrix[:, columns].max(axis=0) + MARGIN
        if len(columns) > 1:
            ceilings[np.bincount(codes).argmax()] = np.inf
        return cls(columns, ceilings)

    def __call__(self, matrix: Array) -> Array:
        """Return what to add to each row's scores. One class's gain is the others' loss."""
        excess = SLOPE * np.maximum(matrix[:, self.columns] - self.ceilings, 0)
        if len(self.columns) == 1:
            return excess[:, 0]
        return 2 * excess - excess.max(axis=1, keepdims=True)


# Turning the output of any classifier into scores that can be calibrated.

# No vote among a few hundred trees or neighbours is not certainty, so this is added to each side.
VOTE_FLOOR = 0.005
# A neural network's small probabilities are meaningful, so they are only kept away from zero.
NETWORK_FLOOR = 1e-12
# Whether a classifier gives logits is tested on this many rows.
TESTED_ROWS = 20


def log_odds(probabilities: Array, floor: float = VOTE_FLOOR) -> Array:
    """Return the log-odds of the second of two classes, or of each of several against the rest.

    `floor` is added to both sides of the odds, so that probabilities of 0 and 1 stay finite.
    """
    scores = np.log(probabilities + floor) - np.log(1 - probabilities + floor)
    return scores[:, 1] if scores.shape[1] == 2 else scores


def joint_log_odds(joint: Array) -> Array:
    """Return the log-odds as `log_odds` does, but from log p(row, class) or from logits.

    This is exact where probabilities would round to 0 or 1.
    """
    rest = [logsumexp(np.delete(joint, index, axis=1), axis=1) for index in range(joint.shape[1])]
    scores = joint - np.column_stack(rest)
    return scores[:, 1] if scores.shape[1] == 2 else scores


def best_class_indices(scores: Array) -> Array:
    """Return the index of each row's highest-scoring class. A 1-D score above 0 means class 1."""
    return (scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)


def _gives_logits(model: Any, rows: Any) -> bool:
    """Return whether the softmax of the model's `decision_function` is its `predict_proba`."""
    if not (hasattr(model, "decision_function") and hasattr(model, "predict_proba")):
        return False
    scores = model.decision_function(rows)
    probabilities = model.predict_proba(rows)
    if scores.shape != probabilities.shape:
        return False
    return np.allclose(softmax(scores, axis=1), probabilities, atol=1e-5)


class WeightedScorer(ClassifierMixin, BaseEstimator):
    """A wrapper that gives any classifier class weights and a `decision_function` to calibrate.

    The class weights go to the classifier's `class_weight` if it has one, and otherwise to its
    `sample_weight`. If it takes neither, as with nearest neighbours, its predicted probabilities
    are multiplied by them.
    """

    # For spectra of counts, this is set once the classifier is fitted.
    strong_sources_: StrongSources | None = None

    def __init__(self, estimator: Any, class_weight: Any = None) -> None:
        self.estimator = estimator
        self.class_weight = class_weight

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        extremity: Any = None,
        given_scores: Any = None,
        hard_table: Any = None,
    ) -> Self:
        """Fit a clone of the classifier on class indices, with the class weights applied.

        The last three arguments are passed on only to a classifier whose `fit` takes them.
        `BlendClassifier.fit` describes them.
        """
        self.classes_, class_indices = np.unique(y, return_inverse=True)
        class_totals = np.bincount(class_indices, sample_weight)
        weights = class_weights(self.class_weight, self.classes_, class_totals)
        self.estimator_ = clone(self.estimator)
        self.vote_weights_ = np.ones(len(weights))
        takes_weights = has_fit_parameter(self.estimator_, "sample_weight")
        if sample_weight is not None and not takes_weights:
            name = type(self.estimator).__name__
            raise RarefoldError(f"{name} takes no sample_weight. Choose a classifier that does.")
        if self.class_weight is None:
            pass
        elif "class_weight" in self.estimator_.get_params():
            # An incremental classifier works "balanced" out again after each batch.
            stays_balanced = self.class_weight == "balanced" and sample_weight is None
            setting = "balanced" if stays_balanced else dict(enumerate(weights.tolist()))
            self.estimator_.set_params(class_weight=setting)
        elif takes_weights:
            sample_weight = weights[class_indices] * (1 if sample_weight is None else sample_weight)
        else:
            self.vote_weights_ = weights
        fit_arguments = {} if sample_weight is None else {"sample_weight": sample_weight}
        extras = {"extremity": extremity, "given_scores": given_scores, "hard_table": hard_table}
        for name, value in extras.items():
            if value is not None and has_fit_parameter(self.estimator_, name):
                fit_arguments[name] = value
        self.estimator_.fit(X, class_indices, **fit_arguments)
        is_multiclass = len(self.classes_) > 2
        self.gives_logits_ = is_multiclass and _gives_logits(self.estimator_, X[:TESTED_ROWS])
        return self

    @property
    def has_members(self) -> bool:
        """Whether the classifier is a blend, whose members' weights can be fitted by stacking."""
        return hasattr(self.estimator, "member_scores")

    def member_scores(self, X: Any) -> Array:
        """Return the scores of each of the blend's members, along the last axis."""
        scores = self.estimator_.member_scores(X)
        return scores + self.strong_sources_(X)[..., None] if self.strong_sources_ else scores

    def storable(self) -> "WeightedScorer":
        """Return a copy for saving, with a fitted forest or tree as plain arrays, or else self."""
        if not is_plain_forest(getattr(self, "estimator_", None)):
            return self
        stored = copy(self)
        stored.estimator_ = NamedForest(self.estimator_)
        return stored

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Pass a batch to an incremental classifier. Its labels must all be in `classes_`."""
        self.estimator_.partial_fit(X, np.searchsorted(self.classes_, y))
        return self

    def decision_function(self, X: Any) -> Array:
        """Return a score for the second of two classes, or a column for each of several.

        The scores come from the classifier's joint log-probabilities, its own `decision_function`
        or its `predict_proba`, whichever it has first.
        """
        if not self.strong_sources_:
            return self._own_scores(X)
        if self.has_members:
            return weighted_sum(self.member_scores(X), self.estimator_.shares_)
        return self._own_scores(X) + self.strong_sources_(X)

    def _own_scores(self, X: Any) -> Array:
        model = self.estimator_
        if hasattr(model, "predict_joint_log_proba"):
            # Log density ratios reach the thousands, and a few would dominate a calibration.
            return np.arcsinh(joint_log_odds(model.predict_joint_log_proba(X)))
        if hasattr(model, "decision_function"):
            if getattr(model, "decision_function_shape", "") == "ovo" and len(self.classes_) > 2:
                raise RarefoldError("decision_function_shape must be ovr: a score for each class.")
            scores = model.decision_function(X)
            # A class that lies between two others has a flat logit, so only its odds against the
            # rest rank the rows.
            return joint_log_odds(scores) if self.gives_logits_ else scores
        votes = model.predict_proba(X) * self.vote_weights_
        floor = NETWORK_FLOOR if hasattr(model, "coefs_") else VOTE_FLOOR
        return log_odds(votes / votes.sum(axis=1, keepdims=True), floor)

    def predict(self, X: Any) -> Array:
        """Return the class with the highest score."""
        return self.classes_[best_class_indices(self.decision_function(X))]
