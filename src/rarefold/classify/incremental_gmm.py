"""A generative classifier with one incremental Gaussian mixture for each class."""

from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from rarefold._core.errors import require_number
from rarefold._core.numerics import Array
from rarefold.classify.batches import BatchClassifier
from rarefold.classify.scores import joint_log_odds
from rarefold.classify.weights import class_weights
from rarefold.mixture.incremental import IncrementalGaussianMixture

# This fraction of the pooled variances is always added, so that no covariance is singular.
VARIANCE_FLOOR = 1e-6


class IncrementalGMMClassifier(BatchClassifier):
    """Classify by Bayes' rule, with one `IncrementalGaussianMixture` for each class.

    Parameters
    ----------
    n_components, update, new_weight, forgetting_factor, random_state
        As in `IncrementalGaussianMixture`. Forgetting also applies to a class that a batch lacks,
        so that the priors stay in proportion.
    shrinkage : float, default=1.0
        Each covariance is shrunk towards the pooled one, which counts as `shrinkage` × n_features
        rows. That keeps it invertible for a class with fewer rows than columns.
    class_weight : "balanced", dict or float, optional
        Multiplies the priors.

    Attributes
    ----------
    mixtures_ : list
        The mixture of each class in `classes_`.

    See Also
    --------
    IncrementalSVC : An exact SVM that learns batches.

    References
    ----------
    .. [1] Rarefold's manual, "Methods": incremental learners.

    Examples
    --------
    >>> X, y = np.arange(60.0)[:, None], np.arange(60) >= 40
    >>> model = IncrementalGMMClassifier().fit(X[::2], y[::2])
    >>> model.partial_fit(X[1::2], y[1::2]).predict([[5], [55]]).tolist()
    [False, True]
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        update: str = "all",
        new_weight: float = 1.0,
        forgetting_factor: float = 1.0,
        shrinkage: float = 1.0,
        class_weight: Any = None,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.update = update
        self.new_weight = new_weight
        self.forgetting_factor = forgetting_factor
        self.shrinkage = shrinkage
        self.class_weight = class_weight
        self.random_state = random_state

    def _start(self) -> None:
        require_number("shrinkage", self.shrinkage)
        self.mixtures_: list[IncrementalGaussianMixture] = []
        self.labels_: list[Any] = []

    def _learn(self, X: Array, y: Array, first: bool, weights: Array | None = None) -> None:
        mixture_settings = self.get_params()
        del mixture_settings["shrinkage"], mixture_settings["class_weight"]
        previous = dict(zip(self.labels_, self.mixtures_, strict=True))
        self.labels_ = self.classes_.tolist()
        self.mixtures_ = []
        for label in self.labels_:
            rows = X[y == label]
            mixture = previous.get(label, IncrementalGaussianMixture())
            mixture.set_params(**mixture_settings)
            if len(rows):
                row_weights = None if weights is None else weights[y == label]
                mixture.partial_fit(rows, sample_weight=row_weights)
            else:
                mixture.forget()
            if label not in previous and not first:
                # A mixture does not apply `new_weight` to its own first batch.
                mixture.masses_ *= self.new_weight
                mixture.scatters_ *= self.new_weight
            self.mixtures_.append(mixture)

    def predict_joint_log_proba(self, X: Any) -> Array:
        """Return log p(row, class), with a column for each class."""
        X = self._rows(X)
        n_columns = X.shape[1]
        masses = np.array([mixture.masses_.sum() for mixture in self.mixtures_])
        priors = masses * class_weights(self.class_weight, self.classes_, masses)
        pooled = sum(mixture.scatters_.sum(axis=0) for mixture in self.mixtures_) / masses.sum()
        # The pooled covariance is itself singular while there are fewer rows than columns.
        diagonal_weight = n_columns / (masses.sum() + n_columns)
        diagonal = np.diag(np.where(np.diag(pooled) > 1e-20, np.diag(pooled), 1))
        pooled = (1 - diagonal_weight) * pooled + diagonal_weight * diagonal
        prior_rows = self.shrinkage * n_columns
        log_densities = []
        for mixture in self.mixtures_:
            total_rows = (mixture.masses_ + prior_rows)[:, None, None]
            shrunk = (mixture.scatters_ + prior_rows * pooled) / total_rows
            covariances = shrunk + VARIANCE_FLOOR * diagonal
            log_densities.append(logsumexp(mixture.log_joint(X, covariances), axis=1))
        return np.column_stack(log_densities) + np.log(priors / priors.sum())

    def decision_function(self, X: Any) -> Array:
        """Return the log-odds of the second of two classes, or of each of several."""
        return joint_log_odds(self.predict_joint_log_proba(X))

    def predict_proba(self, X: Any) -> Array:
        """Return each class's posterior probability."""
        return softmax(self.predict_joint_log_proba(X), axis=1)

    def predict(self, X: Any) -> Array:
        """Return the most probable class."""
        best = self.predict_joint_log_proba(X).argmax(axis=1)
        return self.classes_[best]
