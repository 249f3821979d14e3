"""What the incremental classifiers share."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

from rarefold.errors import RarefoldError
from rarefold.numerics import Array


class BatchClassifier(ClassifierMixin, BaseEstimator):
    """Checks each batch and tracks the classes. A subclass writes `_start` and `_learn`."""

    classes_: Array

    @abstractmethod
    def _start(self) -> None:
        """Check the parameters, and set up a model that knows nothing."""

    @abstractmethod
    def _learn(self, X: Array, y: Array, first: bool) -> None:
        """Learn a batch whose labels are already in `classes_`."""

    def fit(self, X: Any, y: Any) -> Self:
        """Forget everything, and learn these rows as the first batch."""
        self._take(X, y, first=True)._require_classes()
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn a batch, which may lack classes or bring new ones. `classes` is not needed."""
        return self._take(X, y, first=not hasattr(self, "classes_"))

    def _take(self, X: Any, y: Any, first: bool) -> Self:
        X, y = validate_data(self, X, y, reset=first, dtype=np.float64)
        check_classification_targets(y)
        if first:
            self._start()
        self.classes_ = np.unique(y) if first else unique_labels(self.classes_, y)
        self._learn(X, y, first)
        return self

    def _rows(self, X: Any) -> Array:
        check_is_fitted(self, "classes_")
        X = validate_data(self, X, reset=False, dtype=np.float64)
        self._require_classes()
        return X

    def _require_classes(self) -> None:
        if len(self.classes_) < 2:
            raise RarefoldError("The model has seen only one class. Give it rows of another.")
