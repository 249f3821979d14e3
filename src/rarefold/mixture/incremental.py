"""A Gaussian mixture that learns from batches and keeps no rows."""

from typing import Any, Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import logsumexp, softmax
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.mixture import GaussianMixture
from sklearn.utils.validation import check_is_fitted, validate_data

from rarefold._core.errors import require_choice, require_number
from rarefold._core.numerics import Array
from rarefold.classify.scores import checked_weights

# Rounds of EM on each later batch. It starts from the fitted mixture, so a few are enough.
ROUNDS = 5
# The limit on EM's rounds in scikit-learn's GaussianMixture.
WEIGHTED_ROUNDS = 100


class IncrementalGaussianMixture(DensityMixin, BaseEstimator):
    """A Gaussian mixture fitted batch by batch, by incremental EM.

    It keeps only each component's total weight, mean and scatter matrix, and none of the rows.

    Parameters
    ----------
    n_components : int, default=1
        The number of Gaussians. It is lowered if the first batch has fewer distinct rows.
    update : {"all", "best"}, default="all"
        Whether a row updates every component, weighted by its probability, or only the likeliest.
    new_weight : float, default=1.0
        The weight of each row after the first batch, relative to a row of the first.
    forgetting_factor : float, default=1.0
        The weight of all earlier rows is multiplied by this before each batch. 1 forgets nothing.
    reg_covar : float, default=1e-6
        Added to the diagonal of each covariance.
    random_state : int or RandomState, optional
        Makes the result repeatable.

    Attributes
    ----------
    weights_, means_, covariances_ : ndarray
        The components' parameters, as in scikit-learn's `GaussianMixture`.
    masses_ : ndarray
        The total weight of the rows in each component.
    novelty_ : ndarray
        `novelty` of the last batch's rows before they were learned; empty after the first.

    See Also
    --------
    IncrementalGMMClassifier : One of these for each class.

    References
    ----------
    .. [1] Rarefold's manual, "Methods": incremental learners.

    Examples
    --------
    >>> mixture = IncrementalGaussianMixture().partial_fit([[0.0], [2.0]]).partial_fit([[4.0]])
    >>> mixture.means_.tolist()
    [[2.0]]
    """

    masses_: Array
    scatters_: Array

    def __init__(
        self,
        n_components: int = 1,
        *,
        update: str = "all",
        new_weight: float = 1.0,
        forgetting_factor: float = 1.0,
        reg_covar: float = 1e-6,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.update = update
        self.new_weight = new_weight
        self.forgetting_factor = forgetting_factor
        self.reg_covar = reg_covar
        self.random_state = random_state

    def _validate(self, X: Any, reset: bool) -> Array:
        """Check the parameters, and return `X` as a float array."""
        require_number("n_components", self.n_components, 1, whole=True)
        require_choice("update", self.update, ("all", "best"))
        require_number("new_weight", self.new_weight, above=True)
        require_number("forgetting_factor", self.forgetting_factor, 0, 1, above=True)
        require_number("reg_covar", self.reg_covar)
        if not reset:
            check_is_fitted(self)
        return validate_data(self, X, reset=reset, dtype=np.float64)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Forget everything, and learn these rows as the first batch.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            A weight of 3 counts as three copies of the row.

        Returns
        -------
        self
        """
        X = self._validate(X, reset=True)
        weights = _row_weights(sample_weight, len(X))
        X = X[weights > 0]
        weights = weights[weights > 0, None]
        n_components = min(self.n_components, len(np.unique(X, axis=0)))
        width = X.shape[1]
        empty = (
            np.zeros(n_components),
            np.zeros((n_components, width)),
            np.zeros((n_components, width, width)),
        )
        responsibilities = np.ones((len(X), 1))
        if n_components > 1:
            initial = GaussianMixture(
                n_components, reg_covar=self.reg_covar, random_state=self.random_state
            )
            responsibilities = initial.fit(X).predict_proba(X)
        self._merge(*empty, X, responsibilities * weights)
        if n_components > 1 and np.ptp(weights) > 0:
            # GaussianMixture takes no weights, so its solution is only where weighted EM starts.
            for _ in range(WEIGHTED_ROUNDS):
                self._merge(*empty, X, softmax(self.log_joint(X), axis=1) * weights)
        self.novelty_ = np.empty(0)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn a batch.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            After the first batch, it multiplies `new_weight`.

        Returns
        -------
        self
        """
        if not hasattr(self, "masses_"):
            return self.fit(X, sample_weight=sample_weight)
        novelty = self.novelty(X)
        X = self._validate(X, reset=False)
        weight = self.new_weight * _row_weights(sample_weight, len(X), allow_all_zero=True)
        self.novelty_ = novelty
        self.forget()
        old = self.masses_, self.means_, self.scatters_
        for _ in range(ROUNDS if len(self.masses_) > 1 else 1):
            joint = self.log_joint(X)
            responsibilities = softmax(joint, axis=1)
            if self.update == "best":
                responsibilities = np.eye(len(self.masses_))[joint.argmax(axis=1)]
            self._merge(*old, X, responsibilities * weight[:, None])
        return self

    def forget(self) -> None:
        """Multiply the weight of all rows learned so far by `forgetting_factor`."""
        self.masses_ = self.masses_ * self.forgetting_factor
        self.scatters_ = self.scatters_ * self.forgetting_factor

    def _merge(
        self, masses: Array, means: Array, scatters: Array, X: Array, responsibilities: Array
    ) -> None:
        """Set the parameters to the given statistics combined with those of the rows `X`.

        `responsibilities` holds each row's weight in each component.
        """
        # Scatter about the mean, since raw sums of squares cancel badly far from the origin.
        self.masses_ = np.maximum(masses + responsibilities.sum(axis=0), 1e-300)
        self.means_ = means.copy()
        self.scatters_ = scatters.copy()
        for k, responsibility in enumerate(responsibilities.T):
            shift = responsibility @ (X - means[k]) / self.masses_[k]
            self.means_[k] += shift
            rows = (X - self.means_[k]) * np.sqrt(responsibility[:, None])
            self.scatters_[k] += rows.T @ rows + masses[k] * np.outer(shift, shift)
        self.weights_ = self.masses_ / self.masses_.sum()
        ridge = self.reg_covar * np.eye(X.shape[1])
        self.covariances_ = self.scatters_ / self.masses_[:, None, None] + ridge

    def _distances(self, X: Array, covariances: Array) -> tuple[Array, Array]:
        """Return the rows' squared Mahalanobis distances, and the covariances' log-determinants."""
        cholesky_factors = np.linalg.cholesky(covariances)
        distances = [
            (solve_triangular(factor, (X - mean).T, lower=True) ** 2).sum(axis=0)
            for factor, mean in zip(cholesky_factors, self.means_, strict=True)
        ]
        return np.column_stack(distances), 2 * np.log(np.diagonal(cholesky_factors, 0, 1, 2)).sum(
            axis=1
        )

    def log_joint(self, X: Array, covariances: Array | None = None) -> Array:
        """Return log p(row, component) for each pair, using `covariances` if they are given.

        Parameters
        ----------
        X : ndarray of shape (n_samples, n_features)
        covariances : ndarray of shape (n_components, n_features, n_features), optional

        Returns
        -------
        ndarray of shape (n_samples, n_components)
        """
        chosen = self.covariances_ if covariances is None else covariances
        distances, log_det = self._distances(X, chosen)
        return np.log(self.weights_) - 0.5 * (distances + log_det + X.shape[1] * np.log(2 * np.pi))

    def novelty(self, X: Any) -> Array:
        """Return how new each row is, from near 0 for a familiar row to near 1 for a new kind.

        It is 1 − p_before / p_after, where those are the row's likelihood before and after learning
        it. That would be a rank-one update of its likeliest component, so there is a closed form,
        and the mixture is not changed.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        X = self._validate(X, reset=False)
        joint = self.log_joint(X)
        rows = np.arange(len(X))
        best = joint.argmax(axis=1)
        before = logsumexp(joint, axis=1)
        distance = self._distances(X, self.covariances_)[0][rows, best]
        step = self.new_weight / (self.masses_[best] + self.new_weight)
        step = np.minimum(step, 1 - 1e-12)
        distance_drop = distance - (1 - step) * distance / (1 + step * distance)
        log_det_change = X.shape[1] * np.log1p(-step) + np.log1p(step * distance)
        joint[rows, best] += 0.5 * (distance_drop - log_det_change) - np.log1p(-step)
        after = logsumexp(joint, axis=1) - np.log1p(self.new_weight / self.masses_.sum())
        return -np.expm1(np.minimum(before - after, 0))

    def score_samples(self, X: Any) -> Array:
        """Return each row's log-likelihood.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return logsumexp(self.log_joint(self._validate(X, reset=False)), axis=1)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the rows' mean log-likelihood.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : ignored

        Returns
        -------
        float
        """
        return float(self.score_samples(X).mean())

    def predict_proba(self, X: Any) -> Array:
        """Return each row's probability of belonging to each component.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_components)
        """
        return softmax(self.log_joint(self._validate(X, reset=False)), axis=1)

    def predict(self, X: Any) -> Array:
        """Return the index of each row's likeliest component.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self.predict_proba(X).argmax(axis=1)


def _row_weights(sample_weight: Any, n_rows: int, allow_all_zero: bool = False) -> Array:
    """Return `sample_weight` as one checked weight for each row. None gives ones."""
    weights = np.asarray(1 if sample_weight is None else sample_weight, dtype=np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if allow_all_zero and weights.shape == (n_rows,) and not weights.any():
        return weights
    return checked_weights(weights, n_rows)
