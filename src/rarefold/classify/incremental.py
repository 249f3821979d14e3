"""The classifiers that learn one batch of rows at a time."""

from abc import abstractmethod
from itertools import combinations
from typing import Any, Self

import numpy as np
from scipy.special import logsumexp, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.svm import SVC
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

from rarefold._core.errors import RarefoldError, require_choice, require_number
from rarefold._core.numerics import Array
from rarefold.classify.margin import Kernel, Pair, feasible_coefficients, solve
from rarefold.classify.scores import (
    best_class_indices,
    checked_weights,
    class_weights,
    joint_log_odds,
)
from rarefold.mixture.incremental import IncrementalGaussianMixture

# The base class of the incremental classifiers, which learn one batch of rows at a time.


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

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their classes.
        sample_weight : array-like of shape (n_samples,), optional
            A row with a weight of 3 counts as three copies of it.

        Returns
        -------
        self
        """
        self._learn_batch(X, y, sample_weight, first=True)
        self._require_classes()
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn a batch, which may lack classes or bring new ones.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their classes.
        classes : ignored
            It is not needed.
        sample_weight : array-like of shape (n_samples,), optional
            A row with a weight of 3 counts as three copies of it.

        Returns
        -------
        self
        """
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


# A generative classifier with one incremental Gaussian mixture for each class.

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
        """Return log p(row, class), with a column for each class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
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
        """Return the log-odds of the second of two classes, or of each of several.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
        """
        return joint_log_odds(self.predict_joint_log_proba(X))

    def predict_proba(self, X: Any) -> Array:
        """Return each class's posterior probability.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        return softmax(self.predict_joint_log_proba(X), axis=1)

    def predict(self, X: Any) -> Array:
        """Return the most probable class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        best = self.predict_joint_log_proba(X).argmax(axis=1)
        return self.classes_[best]


# A support vector machine that learns each new batch by a warm start from its last solution.

# A smaller change of gamma moves decisions by less than the solver's tolerance does.
GAMMA_SLACK = 5e-4


class IncrementalSVC(BatchClassifier):
    """`SVC` with a `partial_fit` that gives the solution for all rows so far.

    A batch that satisfies the margin changes nothing. Otherwise the problem is solved again
    from the old solution, and gamma="scale" and balanced weights catch up with the rows seen.
    Both of these count a row as many times as its `sample_weight`, which `SVC` does not.

    Parameters
    ----------
    C, gamma, kernel, class_weight, degree, coef0, tol, decision_function_shape
        As in scikit-learn's `SVC`. The kernels are "rbf", "linear" and "poly".
    keep_margin : float, optional
        Forget rows farther than this outside the margin. That bounds memory, and the solution
        is no longer exact if the boundary later moves towards them.

    Attributes
    ----------
    rows_ : ndarray
        The retained rows.
    row_weights_ : ndarray
        The `sample_weight` of each retained row.
    changed_ : bool
        Whether the last batch moved the solution.

    See Also
    --------
    IncrementalGMMClassifier : Keeps no rows.

    References
    ----------
    .. [1] Rarefold's manual, "Methods": incremental learners.

    Examples
    --------
    >>> X, y = np.arange(60.0)[:, None], np.arange(60) >= 40
    >>> model = IncrementalSVC().fit(X[::2], y[::2])
    >>> model.partial_fit(X[1::2], y[1::2]).predict([[5], [55]]).tolist()
    [False, True]
    """

    def __init__(
        self,
        C: float = 1.0,
        gamma: float | str = "scale",
        kernel: str = "rbf",
        class_weight: Any = None,
        *,
        degree: int = 3,
        coef0: float = 0.0,
        tol: float = 1e-3,
        decision_function_shape: str = "ovr",
        keep_margin: float | None = None,
    ) -> None:
        self.C = C
        self.gamma = gamma
        self.kernel = kernel
        self.class_weight = class_weight
        self.degree = degree
        self.coef0 = coef0
        self.tol = tol
        self.decision_function_shape = decision_function_shape
        self.keep_margin = keep_margin

    def _start(self) -> None:
        require_number("C", self.C, above=True)
        require_number("tol", self.tol, above=True)
        require_choice("kernel", self.kernel, ("rbf", "linear", "poly"))
        require_choice("decision_function_shape", self.decision_function_shape, ("ovr", "ovo"))
        if self.gamma not in ("scale", "auto"):
            require_number("gamma", self.gamma, above=True)
        if self.keep_margin is not None:
            require_number("keep_margin", self.keep_margin)
        self.rows_ = np.empty((0, self.n_features_in_))
        self.codes_ = np.empty(0, dtype=np.intp)
        self.row_weights_ = np.empty(0)
        self.labels_: list[Any] = []
        self.counts_: Array = np.empty(0)
        # The count, sum and sum of squares of all the cells seen, for gamma="scale".
        self.moments_ = np.zeros(3)
        self.pairs_: list[Pair] = []

    def _learn(self, X: Array, y: Array, first: bool, weights: Array | None = None) -> None:
        if not hasattr(self, "row_weights_"):  # a model stored by a release without weights
            self.row_weights_ = np.ones(len(self.rows_))
        pairs_by_labels = dict(zip(combinations(self.labels_, 2), self.pairs_, strict=True))
        n_old_rows = len(self.rows_)
        class_indices = self._retain(X, y, np.ones(len(X)) if weights is None else weights)
        class_pairs = list(combinations(range(len(self.labels_)), 2))
        # A pair of classes is None here if the batch brought one of the two.
        old_pairs = [pairs_by_labels.get(labels) for labels in combinations(self.labels_, 2)]
        self.changed_ = False
        for pair, (negative, positive) in zip(old_pairs, class_pairs, strict=True):
            in_pair = (class_indices == negative) | (class_indices == positive)
            if pair is None or self._extend(pair, n_old_rows + np.flatnonzero(in_pair), positive):
                self.changed_ = True
        if self.changed_:
            kernel = Kernel(self.kernel, self._gamma(), self.degree, self.coef0)
            is_new_kernel = (
                not pairs_by_labels or abs(kernel.gamma / self.kernel_.gamma - 1) > GAMMA_SLACK
            )
            if is_new_kernel:
                self.kernel_: Kernel = kernel
            class_limits = self.C * class_weights(self.class_weight, self.classes_, self.counts_)
            self.pairs_ = [
                self._first_solution(negative, positive, class_limits)
                if pair is None
                else self._solve_again(pair, class_limits, is_new_kernel)
                for pair, (negative, positive) in zip(old_pairs, class_pairs, strict=True)
            ]
        if self.keep_margin is not None and self.pairs_:
            self._forget_distant(1 + self.keep_margin)

    def _retain(self, X: Array, y: Array, weights: Array) -> Array:
        """Append the batch to the retained rows, and return its class indices.

        If the batch brought a new class, the class indices of the older rows are renumbered.
        """
        renumbered = np.searchsorted(self.classes_, self.labels_) if self.labels_ else self.codes_
        class_indices = np.searchsorted(self.classes_, y)
        counts = np.bincount(class_indices, weights, minlength=len(self.classes_))
        counts[renumbered] += self.counts_
        self.rows_ = np.vstack([self.rows_, X])
        self.codes_ = np.concatenate([renumbered[self.codes_], class_indices])
        self.labels_ = self.classes_.tolist()
        self.counts_ = counts
        self.row_weights_ = np.concatenate([self.row_weights_, weights])
        weighted = X * weights[:, None]
        self.moments_ += [weights.sum() * X.shape[1], weighted.sum(), (weighted * X).sum()]
        return class_indices

    def _gamma(self) -> float:
        """Return gamma as a number, working out "scale" or "auto" from all the rows seen."""
        if not isinstance(self.gamma, str):
            return self.gamma
        count, total, squares = self.moments_
        variance = squares / count - (total / count) ** 2 if self.gamma == "scale" else 1
        return float(1 / (self.n_features_in_ * variance)) if variance > 0 else 1.0

    def _outputs(self, pair: Pair, rows: Array) -> Array:
        """Return the pair's decision function at these rows, without its bias."""
        support = np.flatnonzero(pair.coefficients)
        support_vectors = self.rows_[pair.members[support]]
        return self.kernel_.apply(rows, support_vectors, pair.coefficients[support])

    def _extend(self, pair: Pair, new_positions: Array, positive: int) -> bool:
        """Add retained rows to a pair, and return whether any of them violates its margin.

        They get coefficients of 0, so the decision function stays as it is. `positive` is the
        index of the pair's second class.
        """
        signs = np.where(self.codes_[new_positions] == positive, 1.0, -1.0)
        outputs = self._outputs(pair, self.rows_[new_positions])
        pair.members = np.append(pair.members, new_positions)
        pair.signs = np.append(pair.signs, signs)
        pair.coefficients = np.append(pair.coefficients, np.zeros(len(new_positions)))
        pair.outputs = np.append(pair.outputs, outputs)
        return bool((signs * (outputs + pair.bias) < 1 - self.tol).any())

    def _first_solution(self, negative: int, positive: int, class_limits: Array) -> Pair:
        """Fit the SVM of two classes from scratch with libsvm. `class_limits` has each one's C."""
        members = np.flatnonzero((self.codes_ == negative) | (self.codes_ == positive))
        rows = self.rows_[members]
        signs = np.where(self.codes_[members] == positive, 1.0, -1.0)
        weights = self.row_weights_[members]
        distinct, case_of_row = _distinct_cases(rows, signs, weights)
        case_weights = np.bincount(case_of_row, weights)
        solved = SVC(
            kernel=self.kernel,
            gamma=self.kernel_.gamma,
            degree=self.degree,
            coef0=self.coef0,
            tol=self.tol,
            class_weight={-1: class_limits[negative], 1: class_limits[positive]},
        ).fit(rows[distinct], signs[distinct], sample_weight=case_weights)
        case_coefficients = np.zeros(len(distinct))
        case_coefficients[solved.support_] = solved.dual_coef_[0]
        # Equal rows divide their coefficient in proportion to their weights.
        coefficients = case_coefficients[case_of_row] * (weights / case_weights[case_of_row])
        pair = Pair(members, signs, coefficients, np.empty(0), float(solved.intercept_[0]))
        pair.outputs = self._outputs(pair, rows)
        return pair

    def _solve_again(self, pair: Pair, class_limits: Array, is_new_kernel: bool) -> Pair:
        """Optimise a pair from its old coefficients, after its rows, limits or kernel changed."""
        rows = self.rows_[pair.members]
        limits = class_limits[self.codes_[pair.members]] * self.row_weights_[pair.members]
        # A row well inside the margin belongs at its limit, wherever that has moved to.
        is_inside = (pair.coefficients != 0) & (pair.margins() < 1 - 10 * self.tol)
        start = np.where(is_inside, pair.signs * limits, pair.coefficients)
        start = feasible_coefficients(start, limits, pair.margins())
        change = start - pair.coefficients
        pair.coefficients = start
        changed = np.flatnonzero(np.abs(change) > 1e-10)
        if is_new_kernel:
            pair.outputs = self._outputs(pair, rows)
        elif len(changed):
            pair.outputs += self.kernel_.apply(rows, rows[changed], change[changed])
        solve(pair, rows, limits, self.kernel_, self.tol / 2)
        return pair

    def _forget_distant(self, largest_margin: float) -> None:
        """Drop the rows that, in every pair, are no support vector and have a larger margin."""
        is_kept = np.zeros(len(self.rows_), dtype=bool)
        for pair in self.pairs_:
            is_needed = (pair.coefficients != 0) | (pair.margins() <= largest_margin)
            is_kept[pair.members[is_needed]] = True
        new_positions = np.cumsum(is_kept) - 1
        for pair in self.pairs_:
            stays = is_kept[pair.members]
            pair.members = new_positions[pair.members[stays]]
            pair.signs = pair.signs[stays]
            pair.coefficients = pair.coefficients[stays]
            pair.outputs = pair.outputs[stays]
        self.rows_ = self.rows_[is_kept]
        self.codes_ = self.codes_[is_kept]
        self.row_weights_ = self.row_weights_[is_kept]

    def _scores(self, X: Any, shape: str) -> Array:
        """Return the decision values as `SVC` does: by pair for "ovo", or by class for "ovr"."""
        X = self._rows(X)
        values = np.column_stack([self._outputs(pair, X) + pair.bias for pair in self.pairs_])
        if len(self.pairs_) == 1:
            return values[:, 0]
        if shape == "ovo":
            return -values
        n_classes = len(self.classes_)
        # Each has a row for each pair, with a 1 in the column of that class.
        negative, positive = np.eye(n_classes)[np.array(np.triu_indices(n_classes, 1))]
        votes = (values > 0) @ positive + (values <= 0) @ negative
        confidence = values @ (positive - negative)
        # Within ±1/3, so that it breaks ties between votes and never overturns one.
        return votes + confidence / (3 * (np.abs(confidence) + 1))

    def decision_function(self, X: Any) -> Array:
        """Return the decision values, in the shape and with the signs that `SVC` gives them.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_scores)
        """
        return self._scores(X, self.decision_function_shape)

    def predict(self, X: Any) -> Array:
        """Return the class that wins the most one-against-one votes.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        best = best_class_indices(self._scores(X, "ovr"))
        return self.classes_[best]


def _distinct_cases(rows: Array, signs: Array, weights: Array) -> tuple[Array, Array]:
    """Return the position of one row from each set of equal rows, and each row's set number.

    libsvm stops within a tolerance, at a point that depends on the order of its rows. Merging
    and sorting them makes a weight of 3 give exactly the solution that three copies give.
    """
    labelled = np.column_stack([rows, signs])
    _, distinct, case_of_row = np.unique(labelled, axis=0, return_index=True, return_inverse=True)
    if len(distinct) == len(rows) and (weights == 1).all():
        # With nothing to merge the order is kept, so that the solution is that of `SVC`.
        return np.arange(len(rows)), np.arange(len(rows))
    return distinct, case_of_row.ravel()
