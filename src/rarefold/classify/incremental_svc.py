"""A support vector machine that learns batches from its previous solution."""

from itertools import combinations
from typing import Any

import numpy as np
from sklearn.svm import SVC

from rarefold._core.errors import require_choice, require_number
from rarefold._core.numerics import Array
from rarefold.classify.batches import BatchClassifier
from rarefold.classify.margin import Kernel, Pair, fit_within, solve
from rarefold.classify.scores import winners
from rarefold.classify.weights import class_weights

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
        self.rows_, self.codes_ = np.empty((0, self.n_features_in_)), np.empty(0, dtype=np.intp)
        self.row_weights_ = np.empty(0)
        self.labels_: list[Any] = []
        self.counts_, self.moments_ = np.empty(0), np.zeros(3)
        self.pairs_: list[Pair] = []

    def _learn(self, X: Array, y: Array, first: bool, weights: Array | None = None) -> None:
        if not hasattr(self, "row_weights_"):  # a model stored by a release without weights
            self.row_weights_ = np.ones(len(self.rows_))
        pairs = dict(zip(combinations(self.labels_, 2), self.pairs_, strict=True))
        start = len(self.rows_)
        codes = self._remember(X, y, np.ones(len(X)) if weights is None else weights)
        sides = list(combinations(range(len(self.labels_)), 2))
        known = [pairs.get((self.labels_[a], self.labels_[b])) for a, b in sides]
        violated = [
            pair is None
            or self._extend(pair, start + np.flatnonzero((codes == a) | (codes == b)), b)
            for pair, (a, b) in zip(known, sides, strict=True)
        ]
        self.changed_ = any(violated)
        if self.changed_:
            kernel = Kernel(self.kernel, self._gamma(), self.degree, self.coef0)
            if stale := not pairs or abs(kernel.gamma / self.kernel_.gamma - 1) > GAMMA_SLACK:
                self.kernel_: Kernel = kernel
            limits = self.C * class_weights(self.class_weight, self.classes_, self.counts_)
            self.pairs_ = [
                self._first_solution(a, b, limits)
                if pair is None
                else self._resolve(pair, limits, stale)
                for pair, (a, b) in zip(known, sides, strict=True)
            ]
        if self.keep_margin is not None and self.pairs_:
            self._forget_distant(1 + self.keep_margin)

    def _remember(self, X: Array, y: Array, weights: Array) -> Array:
        """Retain the batch, renumber the classes if it brought one, and return its codes."""
        moved = np.searchsorted(self.classes_, self.labels_) if self.labels_ else self.codes_
        codes = np.searchsorted(self.classes_, y)
        counts = np.bincount(codes, weights, minlength=len(self.classes_)).astype(float)
        counts[moved] += self.counts_
        self.rows_ = np.vstack([self.rows_, X])
        self.codes_ = np.concatenate([moved[self.codes_], codes])
        self.labels_, self.counts_ = self.classes_.tolist(), counts
        self.row_weights_ = np.concatenate([self.row_weights_, weights])
        weighted = X * weights[:, None]
        self.moments_ += [weights.sum() * X.shape[1], weighted.sum(), (weighted * X).sum()]
        return codes

    def _gamma(self) -> float:
        if not isinstance(self.gamma, str):
            return self.gamma
        count, total, squares = self.moments_
        variance = squares / count - (total / count) ** 2 if self.gamma == "scale" else 1
        return float(1 / (self.n_features_in_ * variance)) if variance > 0 else 1.0

    def _outputs(self, pair: Pair, rows: Array) -> Array:
        support = np.flatnonzero(pair.coefficients)
        return self.kernel_.apply(
            rows, self.rows_[pair.members[support]], pair.coefficients[support]
        )

    def _extend(self, pair: Pair, new: Array, positive: int) -> bool:
        """Add rows to a pair without moving it. Tell whether any violates the margin."""
        signs = np.where(self.codes_[new] == positive, 1.0, -1.0)
        outputs = self._outputs(pair, self.rows_[new])
        pair.members, pair.signs = np.append(pair.members, new), np.append(pair.signs, signs)
        pair.coefficients = np.append(pair.coefficients, np.zeros(len(new)))
        pair.outputs = np.append(pair.outputs, outputs)
        return bool((signs * (outputs + pair.bias) < 1 - self.tol).any())

    def _first_solution(self, a: int, b: int, limits: Array) -> Pair:
        members = np.flatnonzero((self.codes_ == a) | (self.codes_ == b))
        rows, signs = self.rows_[members], np.where(self.codes_[members] == b, 1.0, -1.0)
        weights = self.row_weights_[members]
        distinct, case_of_row = _distinct_cases(rows, signs, weights)
        case_weights = np.bincount(case_of_row, weights)
        solved = SVC(
            kernel=self.kernel,
            gamma=self.kernel_.gamma,
            degree=self.degree,
            coef0=self.coef0,
            tol=self.tol,
            class_weight={-1: limits[a], 1: limits[b]},
        ).fit(rows[distinct], signs[distinct], sample_weight=case_weights)
        case_coefficients = np.zeros(len(distinct))
        case_coefficients[solved.support_] = solved.dual_coef_[0]
        # Equal rows share their coefficient in proportion to their weights.
        coefficients = case_coefficients[case_of_row] * (weights / case_weights[case_of_row])
        pair = Pair(members, signs, coefficients, np.empty(0), float(solved.intercept_[0]))
        pair.outputs = self._outputs(pair, rows)
        return pair

    def _resolve(self, pair: Pair, by_class: Array, new_kernel: bool) -> Pair:
        rows = self.rows_[pair.members]
        limits = by_class[self.codes_[pair.members]] * self.row_weights_[pair.members]
        # A row well inside the margin belongs at its limit, wherever that has moved to.
        inside = (pair.coefficients != 0) & (pair.margins() < 1 - 10 * self.tol)
        start = np.where(inside, pair.signs * limits, pair.coefficients)
        start = fit_within(start, limits, pair.margins())
        change, pair.coefficients = start - pair.coefficients, start
        if new_kernel:
            pair.outputs = self._outputs(pair, rows)
        elif len(moved := np.flatnonzero(np.abs(change) > 1e-10)):
            pair.outputs += self.kernel_.apply(rows, rows[moved], change[moved])
        solve(pair, rows, limits, self.kernel_, self.tol / 2)
        return pair

    def _forget_distant(self, reach: float) -> None:
        kept = np.zeros(len(self.rows_), dtype=bool)
        for pair in self.pairs_:
            kept[pair.members[(pair.coefficients != 0) | (pair.margins() <= reach)]] = True
        position = np.cumsum(kept) - 1
        for pair in self.pairs_:
            stay = kept[pair.members]
            pair.members, pair.signs = position[pair.members[stay]], pair.signs[stay]
            pair.coefficients, pair.outputs = pair.coefficients[stay], pair.outputs[stay]
        self.rows_, self.codes_ = self.rows_[kept], self.codes_[kept]
        self.row_weights_ = self.row_weights_[kept]

    def _scores(self, X: Any, shape: str) -> Array:
        X = self._rows(X)
        values = np.column_stack([self._outputs(pair, X) + pair.bias for pair in self.pairs_])
        if len(self.pairs_) == 1 or shape == "ovo":
            return values[:, 0] if len(self.pairs_) == 1 else -values
        first, second = np.eye(len(self.classes_))[np.array(np.triu_indices(len(self.classes_), 1))]
        votes, leaning = (values > 0) @ second + (values <= 0) @ first, values @ (second - first)
        # Within ±1/3, so that it breaks ties between votes and never overturns one.
        return votes + leaning / (3 * (np.abs(leaning) + 1))

    def decision_function(self, X: Any) -> Array:
        return self._scores(X, self.decision_function_shape)

    def predict(self, X: Any) -> Array:
        best = winners(self._scores(X, "ovr"))
        return self.classes_[best]


def _distinct_cases(rows: Array, signs: Array, weights: Array) -> tuple[Array, Array]:
    """Return the position of one row of each set of equal rows, and each row's set.

    libsvm stops within a tolerance, at a point that depends on the order of its rows. Merging
    and sorting them makes a weight of 3 give exactly the solution that three copies give.
    """
    labelled = np.column_stack([rows, signs])
    _, distinct, case_of_row = np.unique(labelled, axis=0, return_index=True, return_inverse=True)
    if len(distinct) == len(rows) and (weights == 1).all():
        # With nothing to merge the order is kept, so that the solution is that of `SVC`.
        return np.arange(len(rows)), np.arange(len(rows))
    return distinct, case_of_row.ravel()
