"""One kind of score from every classifier."""

from copy import copy
from typing import Any, Self

import numpy as np
from scipy.special import logsumexp, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.validation import has_fit_parameter

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array
from rarefold._legacy.hook import ReadsOldStates
from rarefold.classify.forests import NamedForest, is_plain_forest
from rarefold.classify.weights import class_weights

# A vote of none in a few hundred is not certainty.
VOTE_FLOOR = 0.005


def log_odds(probabilities: Array, floor: float = VOTE_FLOOR) -> Array:
    """Of the second class where there are two, else of each class against the rest."""
    odds = np.log(probabilities + floor) - np.log(1 - probabilities + floor)
    return odds[:, 1] if odds.shape[1] == 2 else odds


def joint_log_odds(joint: Array) -> Array:
    """`log_odds` from log p(row, class), exact where probabilities would round to 0 or 1."""
    rest = [logsumexp(np.delete(joint, k, axis=1), axis=1) for k in range(joint.shape[1])]
    odds = joint - np.column_stack(rest)
    return odds[:, 1] if odds.shape[1] == 2 else odds


def winners(scores: Array) -> Array:
    return (scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)


def _gives_logits(model: Any, rows: Any) -> bool:
    if not (hasattr(model, "decision_function") and hasattr(model, "predict_proba")):
        return False
    scores, probabilities = model.decision_function(rows), model.predict_proba(rows)
    return scores.shape == probabilities.shape and np.allclose(
        softmax(scores, axis=1), probabilities, atol=1e-5
    )


class WeightedScorer(ReadsOldStates, ClassifierMixin, BaseEstimator):
    """Any classifier, with class weights and a `decision_function` fit for calibration.

    Weights go to its `class_weight`, or else to its rows. One that takes neither, such as
    nearest neighbours, has its votes weighted.
    """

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
        """`extremity` and `given_scores` go to a classifier that can use them, as the blend can."""
        self.classes_, codes = np.unique(y, return_inverse=True)
        weights = class_weights(self.class_weight, self.classes_, np.bincount(codes, sample_weight))
        self.estimator_, self.vote_weights_ = clone(self.estimator), np.ones(len(weights))
        takes_weights = has_fit_parameter(self.estimator_, "sample_weight")
        if sample_weight is not None and not takes_weights:
            name = type(self.estimator).__name__
            raise RarefoldError(f"{name} takes no sample_weight. Choose a classifier that does.")
        if self.class_weight is None:
            pass
        elif "class_weight" in self.estimator_.get_params():
            # An incremental classifier works "balanced" out again after each batch.
            is_open = self.class_weight == "balanced" and sample_weight is None
            chosen = "balanced" if is_open else dict(enumerate(weights.tolist()))
            self.estimator_.set_params(class_weight=chosen)
        elif takes_weights:
            sample_weight = weights[codes] * (1 if sample_weight is None else sample_weight)
        else:
            self.vote_weights_ = weights
        extra = {} if sample_weight is None else {"sample_weight": sample_weight}
        for name, value in (("extremity", extremity), ("given_scores", given_scores)):
            if value is not None and has_fit_parameter(self.estimator_, name):
                extra[name] = value
        self.estimator_.fit(X, codes, **extra)
        self.gives_logits_ = len(self.classes_) > 2 and _gives_logits(self.estimator_, X[:20])
        return self

    @property
    def has_members(self) -> bool:
        """Whether it is a blend, whose shares held-out rows can choose."""
        return hasattr(self.estimator, "member_scores")

    def choose_members_like(self, other: "WeightedScorer") -> None:
        self.estimator.set_params(rare_rows=other.estimator.rare_rows)

    def take_shares_of(self, other: "WeightedScorer") -> None:
        self.estimator_.shares_ = other.estimator_.shares_

    def member_scores(self, X: Any) -> Array:
        return self.estimator_.member_scores(X)

    def storable(self) -> "WeightedScorer":
        """Return itself, or a copy in which a fitted forest or tree has become plain arrays."""
        if not is_plain_forest(getattr(self, "estimator_", None)):
            return self
        stored = copy(self)
        stored.estimator_ = NamedForest(self.estimator_)
        return stored

    def partial_fit(self, X: Any, y: Any) -> Self:
        self.estimator_.partial_fit(X, np.searchsorted(self.classes_, y))
        return self

    def decision_function(self, X: Any) -> Array:
        model = self.estimator_
        if hasattr(model, "predict_joint_log_proba"):
            # Density ratios reach the thousands, and a few would rule a calibration.
            return np.arcsinh(joint_log_odds(model.predict_joint_log_proba(X)))
        if hasattr(model, "decision_function"):
            if getattr(model, "decision_function_shape", "") == "ovo" and len(self.classes_) > 2:
                raise RarefoldError("decision_function_shape must be ovr: a score for each class.")
            scores = model.decision_function(X)
            # The logit of a class that lies between two others is flat, and its odds are not.
            return joint_log_odds(scores) if self.gives_logits_ else scores
        votes = model.predict_proba(X) * self.vote_weights_
        floor = 1e-12 if hasattr(model, "coefs_") else VOTE_FLOOR
        return log_odds(votes / votes.sum(axis=1, keepdims=True), floor)

    def predict(self, X: Any) -> Array:
        return self.classes_[winners(self.decision_function(X))]


# Its name in models of format 1.
Scored = WeightedScorer
