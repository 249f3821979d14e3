"""The default classifier, an ensemble whose members are chosen by the number of rare rows."""

from collections.abc import Collection
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from rarefold._core.errors import RarefoldError, require_number
from rarefold._core.numerics import Array, generator
from rarefold.classify.member import SortedColumns, threaded_scores
from rarefold.classify.member_table import MEMBERS, TrainingSet, fit_members
from rarefold.classify.scores import best_class_indices, class_weights, weights_as_repeats
from rarefold.classify.stacking import weighted_sum
from rarefold.classify.trees import PLENTY_OF_RARE_ROWS

# Univariate feature screening, which cuts a very wide table down before the blend is fitted.

# A table is screened if it has more than this many columns, and also more than this many for each
# row. Most columns of such a table add only noise and time.
SCREENED_FROM = 2_000
COLUMNS_FOR_EACH_ROW = 2
# Screening misses a column that matters only together with another, so it keeps plenty.
FEWEST_KEPT = 1_000
# A 0/1 column is idle if under this share of rows have it, and the classes' shares are within so
# many standard errors of each other.
IDLE_SHARE = 0.05
IDLE_ERRORS = 2.0


def screened_columns(X: Array, codes: Array, always: list[int]) -> Array | None:
    """Return the sorted positions of the columns to keep, or None if the table needs no screening.

    Columns are ranked by the largest standardised difference between a class's mean and the
    overall mean. `codes` holds each row's class index. The columns in `always` are kept in any
    case. The number kept is `FEWEST_KEPT` or the number of rows, whichever is larger.
    """
    if X.shape[1] <= max(SCREENED_FROM, COLUMNS_FOR_EACH_ROW * len(X)):
        return None
    centred = X - X.mean(axis=0)
    one_hot = np.eye(codes.max() + 1)[codes]
    class_shifts = np.abs(one_hot.T @ centred) / np.sqrt(one_hot.sum(axis=0))[:, None]
    column_norms = np.sqrt(np.einsum("ij,ij->j", centred, centred))
    relevance = class_shifts.max(axis=0) / np.maximum(column_norms, 1e-12)
    relevance[always] = np.inf
    best_first = np.argsort(-relevance, kind="stable")
    return np.sort(best_first[: max(FEWEST_KEPT, len(X))])


def busy_columns(X: Array, codes: Array) -> Array | None:
    """Return the positions of all but the idle 0/1 columns of two classes, or None to keep all.

    The indicators of scattered gaps are idle, and would double the time of every member.
    """
    counts = np.bincount(codes)
    shares = X.mean(axis=0)
    shifts = X[codes == 1].mean(axis=0) - shares
    variances = shares * (1 - shares) * counts[0] / (counts[1] * len(X))
    is_idle = ((X == 0) | (X == 1)).all(axis=0) & (shares < IDLE_SHARE)
    is_idle &= shifts**2 < IDLE_ERRORS**2 * variances
    return np.flatnonzero(~is_idle) if 0 < is_idle.sum() < len(is_idle) else None


# The default classifier, an ensemble whose members are chosen by the number of rare rows.


class BlendClassifier(ClassifierMixin, BaseEstimator):
    """An ensemble that adds up the weighted scores of tree, linear, kernel and distance models.

    The number of rare rows chooses the members. Extra trees always take part. With few rare rows
    they are joined by kernel and distance models, and with more, gradient boosting, a random
    forest and linear models take over from those. The scores are not calibrated probabilities.

    Parameters
    ----------
    n_estimators : int, default=100
        The number of extra trees. Once boosting joins, each forest has half as many, and on
        spectra a quarter.
    boosting_rounds : int, default=150
        The rounds of the deep booster, which joins from 1,000 rare rows. The shallow one gets two
        thirds as many beside it, and a third before.
    class_weight : "balanced", dict or float, optional
        A number is the weight of a rare row relative to a row of the majority class.
    row_share : float, default=1.0
        The fraction of all the training rows that `fit` is given, as in a fold. The count of rare
        rows is divided by it before it chooses the members.
    random_state : int, Generator or RandomState, optional
        Makes the result repeatable.
    rare_rows : float, optional
        The count of real rare rows that chooses the members, in place of the count in `fit`.
        With it, every fold and every sampler gets the same members.

    Attributes
    ----------
    members_ : list of (float, Member)
        The fitted members, each with its default weight, relative to 1 for the extra trees.
    shares_ : ndarray
        The weight that `decision_function` gives each of `member_scores`.
    kept_ : ndarray or None
        The positions of the columns that passed screening, or None if all are used. A table is
        screened if it has over 2,000 columns, and over twice as many columns as rows. A large
        table's sample loses only its idle 0/1 columns.

    See Also
    --------
    RareClassifier : Calibrates it, and adjusts the members' weights on out-of-fold scores.

    References
    ----------
    .. [1] Rarefold's manual, "Methods": the blend.

    Examples
    --------
    >>> X, y = np.arange(60.0)[:, None], np.arange(60) >= 40
    >>> BlendClassifier(random_state=0).fit(X, y).predict([[5], [55]]).tolist()
    [False, True]
    """

    def __init__(
        self,
        n_estimators: int = 100,
        boosting_rounds: int = 150,
        class_weight: Any = None,
        row_share: float = 1.0,
        random_state: Any = None,
        rare_rows: float | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.boosting_rounds = boosting_rounds
        self.class_weight = class_weight
        self.row_share = row_share
        self.random_state = random_state
        self.rare_rows = rare_rows

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        extremity: Any = None,
        given_scores: Any = None,
        hard_table: Any = None,
    ) -> Self:
        """Fit the members that `MEMBERS` chooses for these rows.

        `extremity` is the numeric target that the labels were cut from, highest in the rare class.
        `given_scores` maps the columns that already score the rare class to their weights.
        `hard_table` is a second X, y and weights, rich in the common rows that look rare.
        """
        require_number("n_estimators", self.n_estimators, 1, whole=True)
        require_number("boosting_rounds", self.boosting_rounds, 1, whole=True)
        X, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        order, row_weights = weights_as_repeats(X, y, sample_weight)
        self.classes_, class_indices, counts = np.unique(
            y[order], return_inverse=True, return_counts=True
        )
        if len(counts) < 2:
            raise RarefoldError("The labels hold one class, and a classifier needs two.")
        given_scores = given_scores or {}
        self.kept_: Array | None = None
        rare_rows = self.rare_rows or np.median(np.sort(counts)[:-1]) / self.row_share
        if hard_table and rare_rows >= PLENTY_OF_RARE_ROWS and not given_scores:
            self.kept_ = busy_columns(X[order], class_indices)
        elif X.shape[1] > SCREENED_FROM:
            given_columns = np.ravel(list(given_scores)).astype(int).tolist()
            self.kept_ = screened_columns(X[order], class_indices, given_columns)
        if self.kept_ is not None:
            X = X[:, self.kept_]
            hard_table = hard_table and (hard_table[0][:, self.kept_], *hard_table[1:])
            positions = self.kept_.searchsorted(list(given_scores)).tolist()
            positions = [tuple(key) if isinstance(key, list) else key for key in positions]
            given_scores = dict(zip(positions, given_scores.values(), strict=True))
        class_totals = np.bincount(class_indices, row_weights)
        data = TrainingSet(
            X,
            order,
            class_indices,
            row_weights,
            class_masses=class_totals
            * class_weights(self.class_weight, self.classes_, class_totals),
            rare_rows=rare_rows,
            rng=generator(self.random_state),
            n_estimators=self.n_estimators,
            boosting_rounds=self.boosting_rounds,
            values=None if extremity is None else np.asarray(extremity)[order],
            given_scores=given_scores,
            hard_table=hard_table,
        )
        fitted = list(fit_members(data, MEMBERS))
        self.scale_ = sum(entry.weight * (entry.spread or 0) for entry in fitted)
        self.members_ = [
            (entry.weight * (self.scale_ if entry.spread is None else 1), entry.member)
            for entry in fitted
        ]
        self.offsets_ = [entry.offset for entry in fitted]
        self.shares_ = np.array([weight for weight, _ in self.members_]) / self.scale_
        return self

    def member_scores(self, X: Any) -> Array:
        """Return each member's scores, along the last axis."""
        check_is_fitted(self, "shares_")
        return self._scores_of(range(len(self.members_)), X)

    def decision_function(self, X: Any) -> Array:
        """Return a score for the second of two classes, or a column for each of several."""
        check_is_fitted(self, "shares_")
        # Stacking often gives some members no weight, and those need not score.
        weighted = np.flatnonzero(self.shares_)
        return weighted_sum(self._scores_of(weighted, X), self.shares_[weighted])

    def _scores_of(self, positions: Collection[int], X: Any) -> Array:
        """Return the scores of the members at these positions, along the last axis."""
        X = validate_data(self, X, reset=False, dtype=np.float64)

        def score(columns: SortedColumns) -> Array:
            scores = [self.members_[at][1].score(columns) + self.offsets_[at] for at in positions]
            return np.stack(scores, axis=-1)

        return threaded_scores(score, X if self.kept_ is None else X[:, self.kept_])

    def predict(self, X: Any) -> Array:
        """Return the class with the highest score."""
        best = best_class_indices(self.decision_function(X))
        return self.classes_[best]
