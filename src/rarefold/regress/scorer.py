"""Turning the output of any regressor into the scores that a distribution is calibrated on."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import has_fit_parameter

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array
from rarefold.classify.member import ones_if_none
from rarefold.classify.weights import MOST_COPIES
from rarefold.regress.blend import ValueBlend
from rarefold.regress.scale import Scale, Support


def as_row_counts(weights: Array | None, n_rows: int) -> Array:
    """Return the number of rows that each row counts as.

    Small whole weights are copies. Large ones, such as exposures, are scaled down, since the rows
    would otherwise seem to be far more evidence than they are.
    """
    weights = ones_if_none(weights, n_rows)
    return weights / weights.mean() if weights.mean() > MOST_COPIES else weights


class ValueScorer(BaseEstimator):
    """A wrapper that fits a regressor to the values, and another to any large point mass.

    The first then leaves out the rows at that mass, and the second learns 1 for them and 0 for the
    others. The blend learns the values on `scale`, and any other regressor in their own unit.
    """

    # The head weighs the members, so cross-validation does not.
    has_members = False

    def __init__(self, estimator: Any, scale: Scale, support: Support) -> None:
        self.estimator = estimator
        self.scale = scale
        self.support = support

    def fit(self, X: Array, values: Array, weights: Array | None = None) -> Self:
        """Fit on a numeric matrix and the target's values."""
        rows = self.support.regressed(values)
        row_weights = None if weights is None else weights[rows]
        self.estimator_ = self._fitted(X[rows], values[rows], row_weights, self.scale)
        self.mass_estimator_ = None
        if self.support.is_separate:
            at_mass = self.support.at_mass(values).astype(np.float64)
            self.mass_estimator_ = self._fitted(X, at_mass, weights, Scale())
        return self

    def decision_function(self, X: Array) -> Array:
        """Return a record for each row, whose fields each have a column for each model.

        `locations` are the predictions on the scale, `spreads` are measures of their uncertainty,
        and `chances` are the predictions of the point mass. The last two may have no columns.
        """
        locations, spreads = self._scores(self.estimator_, X, self.scale)
        fields = {"locations": locations, "spreads": spreads, "chances": np.empty((len(X), 0))}
        if self.mass_estimator_ is not None:
            fields["chances"] = self._scores(self.mass_estimator_, X, Scale())[0]
        scores = np.empty(len(X), [(name, "f8", part.shape[1:]) for name, part in fields.items()])
        for name, part in fields.items():
            scores[name] = part
        return scores

    def _fitted(self, X: Array, values: Array, weights: Array | None, scale: Scale) -> Any:
        estimator = clone(self.estimator)
        if isinstance(estimator, ValueBlend):
            return estimator.fit(X, values, as_row_counts(weights, len(X)), scale)
        if weights is None:
            return estimator.fit(X, values)
        if not has_fit_parameter(estimator, "sample_weight"):
            raise RarefoldError(
                f"{type(estimator).__name__} takes no sample_weight. Leave the weights out, or "
                "choose another regressor."
            )
        return estimator.fit(X, values, sample_weight=weights)

    @staticmethod
    def _scores(estimator: Any, X: Array, scale: Scale) -> tuple[Array, Array]:
        if isinstance(estimator, ValueBlend):
            return estimator.scores(X)
        predictions = np.asarray(estimator.predict(X), np.float64).reshape(len(X), 1)
        if not np.isfinite(predictions).all():
            raise RarefoldError(f"{type(estimator).__name__} predicted NaN or infinity.")
        return scale.of_predictions(predictions), np.empty((len(X), 0))
