"""The base class of the incremental classifiers, which learn one batch of rows at a time."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array
from rarefold.classify.weights import checked_weights


class BatchClassifier(ClassifierMixin, BaseEstimator):
    """A classifier with `partial_fit`, which validates each batch and tracks the classes seen.

    A subclass implements `_start` and `_learn`.
    """

    classes_: Array

    @abstractmethod
    def _start(self) -> None:
        """Check the parameters, and set up a model that knows nothing."""

    @abstractmethod
    def _learn(self, X: Array, y: Array, first: bool, weights: Array | None = None) -> None:
        """Learn a batch whose labels are already in `classes_`. Every weight is above zero."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Forget everything, and learn these rows as the first batch.

        A row with a `sample_weight` of 3 counts as three copies of it.
        """
        self._learn_batch(X, y, sample_weight, first=True)
        self._require_classes()
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn a batch, which may lack classes or bring new ones. `classes` is not needed."""
        self._learn_batch(X, y, sample_weight, first=not hasattr(self, "classes_"))
        return self

    def _learn_batch(self, X: Any, y: Any, sample_weight: Any, first: bool) -> None:
        """Validate a batch, drop its rows of weight 0, update `classes_` and call `_learn`."""
        X, y = validate_data(self, X, y, reset=first, dtype=np.float64)
        check_classification_targets(y)
        # A subclass whose `_learn` takes no weights works as long as none are given.
        weighting = {}
        if sample_weight is not None:
            weights = checked_weights(sample_weight, len(X))
            X = X[weights > 0]
            y = y[weights > 0]
            weighting["weights"] = weights[weights > 0]
        if first:
            self._start()
        self.classes_ = np.unique(y) if first else unique_labels(self.classes_, y)
        self._learn(X, y, first, **weighting)

    def _rows(self, X: Any) -> Array:
        """Return `X` as a validated matrix to be scored, if the model is ready to score."""
        check_is_fitted(self, "classes_")
        X = validate_data(self, X, reset=False, dtype=np.float64)
        self._require_classes()
        return X

    def _require_classes(self) -> None:
        if len(self.classes_) < 2:
            raise RarefoldError("The model has seen only one class. Give it rows of another.")
