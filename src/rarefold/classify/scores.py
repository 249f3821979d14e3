"""Turning the output of any classifier into scores that can be calibrated.

Throughout this package, scores have the shape (n_rows,) for two classes, where they speak for the
second class, and the shape (n_rows, n_classes) for more, where each is one class against the rest.
"""

from copy import copy
from typing import Any, Self

import numpy as np
from scipy.special import logsumexp, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.validation import has_fit_parameter

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array
from rarefold.classify.forests import NamedForest, is_plain_forest
from rarefold.classify.stacking import weighted_sum
from rarefold.classify.strong_sources import StrongSources
from rarefold.classify.weights import class_weights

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
    ) -> Self:
        """Fit a clone of the classifier on class indices, with the class weights applied.

        `extremity` and `given_scores` are passed on only to a classifier whose `fit` takes them.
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
        for name, value in (("extremity", extremity), ("given_scores", given_scores)):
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
