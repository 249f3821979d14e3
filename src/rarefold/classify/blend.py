"""The default classifier."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from rarefold._core.errors import RarefoldError, require_number
from rarefold._core.numerics import Array, draw_seed, generator, thin_classes
from rarefold.classify.extremes import fit_value_members
from rarefold.classify.linear import Ranks, SplineScorer
from rarefold.classify.members import (
    AdditiveScorer,
    EllipsoidScorer,
    GivenScorer,
    KernelScorer,
    NeighbourScorer,
)
from rarefold.classify.quick_trees import forest_probabilities
from rarefold.classify.scores import log_odds, winners
from rarefold.classify.screening import SCREENED_FROM, telling_columns
from rarefold.classify.sorted_columns import SortedColumns
from rarefold.classify.stacking import weighted_sum
from rarefold.classify.trees import ForestScorer, boosted_members
from rarefold.classify.weights import as_copies, class_weights
from rarefold.mixture.subspace import principal_axes

AXES = 10
# The most rows that each member is fitted on. The plentiful classes are thinned first.
FOREST_ROWS, MEMBER_ROWS, LINEAR_ROWS, BOOSTING_ROWS = 12_000, 1_500, 30_000, 400_000
LINEAR_CELLS = 5_000_000
# Beside boosting, the forests need only this many rows for each rare one, and at least that many.
FOREST_ROWS_PER_RARE, FEWEST_FOREST_ROWS = 5, 2_000
# Boosting joins at this many rare rows, and the members made for few have left by that many.
BOOSTING_FROM, MEMBERS_UNTIL = 30, 200
# Every share is beside the extra trees' share of 1.
SHARES: dict[Any, float] = {
    KernelScorer: 0.8,
    AdditiveScorer: 1.6,
    EllipsoidScorer: 2.0,
    NeighbourScorer: 1.0,
}
LINEAR_SHARE_WITH_FEW, RANDOM_FOREST_SHARE = 0.35, 0.7
# Each boosted member, and the linear ones together, gain 1 for each so many rare rows, up to 3.
ROWS_FOR_EACH_SHARE, GREATEST_SHARE = 30, 3
# The usual spreads of the scores of the extra trees, of those four together, and of log-odds.
FOREST_SPREAD, MEMBERS_SPREAD, LOG_ODDS_SPREAD = 0.85, 1.5, 1.1
# A vote of none among the trees counts as this share.
VOTE_FLOOR = 0.02
# The rows, codes, row weights and class weights of a sample of at most so many rows.
Thinning = Callable[[int], tuple[Array, Array, Array, Array]]


class BlendClassifier(ClassifierMixin, BaseEstimator):
    """A weighted sum of the scores of forests, boosting, a linear model and four for few rows.

    Extra trees also see the leading principal components, and tell the members for few rare rows
    which columns matter. With more rare rows, boosting, a random forest and the linear model
    take over from those.

    Parameters
    ----------
    n_estimators : int, default=200
        The number of extra trees. Beside boosting, each forest has a quarter as many.
    boosting_rounds : int, default=150
        The trees of the deep boosted member from 1,000 rare rows on. Fewer rows get fewer.
    class_weight : "balanced", dict or float, optional
        A number is the weight of a rare row against a common one.
    row_share : float, default=1.0
        The share of the training rows that it is given, by which the rare rows' count is divided.
    random_state : int, Generator or RandomState, optional
        Makes the result repeatable.
    rare_rows : float, optional
        The count of real rare rows that chooses the members, in place of the count in `fit`.
        With it, every fold and every sampler gets the same members.

    Attributes
    ----------
    shares_ : ndarray
        The weight of each of `member_scores`.
    kept_ : ndarray or None
        Of more than 2,000 columns and twice as many as rows, those that the members see.

    See Also
    --------
    RareClassifier : Calibrates it, and lets held-out rows move the shares.

    References
    ----------
    .. [1] Rarefold's manual, "Methods": the blend.

    Examples
    --------
    >>> X, y = np.arange(60.0)[:, None], np.arange(60) >= 40
    >>> BlendClassifier(random_state=0).fit(X, y).predict([[5], [55]]).tolist()
    [False, True]
    """

    # What an older model does not record.
    rare_rows: float | None = None
    ranks_: Ranks | None = None
    kept_: Array | None = None

    def __init__(
        self,
        n_estimators: int = 200,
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
    ) -> Self:
        """`extremity` is a number behind each label, which is highest in the rare class.

        `given_scores` has the columns that already score the rare class, each with its share.
        """
        require_number("n_estimators", self.n_estimators, 1, whole=True)
        require_number("boosting_rounds", self.boosting_rounds, 1, whole=True)
        X, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        order, row_weights = as_copies(X, y, sample_weight)
        self.classes_, codes, counts = np.unique(y[order], return_inverse=True, return_counts=True)
        if len(counts) < 2:
            raise RarefoldError("The labels hold one class, and a classifier needs two.")
        given_scores = given_scores or {}
        self.kept_ = (
            telling_columns(X[order], codes, list(given_scores))
            if X.shape[1] > SCREENED_FROM
            else None
        )
        if self.kept_ is not None:
            places, X = self.kept_.searchsorted(list(given_scores)).tolist(), X[:, self.kept_]
            given_scores = dict(zip(places, given_scores.values(), strict=True))
        rng, totals = generator(self.random_state), np.bincount(codes, row_weights)
        masses = totals * class_weights(self.class_weight, self.classes_, totals)

        def thinned(most: int) -> tuple[Array, Array, Array, Array]:
            """The class weights keep each class's mass."""
            kept = thin_classes(codes, most, rng)
            own = row_weights[kept] / row_weights[kept].mean()
            by_class = masses / masses.sum() * len(kept) / np.bincount(codes[kept], own)
            return X[order[kept]], codes[kept], own, by_class

        rare = self.rare_rows or np.median(np.sort(counts)[:-1]) / self.row_share
        self.members_: list[tuple[float, Any]] = []
        self.offsets_: list[Any] = []
        self.ranks_ = Ranks(X) if rare > BOOSTING_FROM else None
        self._fit_extra_trees(thinned, rare, rng)
        if rare < MEMBERS_UNTIL:
            self._add_members_for_few(thinned, rare)
        if rare > BOOSTING_FROM:
            self._add_members_for_many(thinned, rare, rng)
        if extremity is not None:
            values = np.asarray(extremity)[order]
            for share, member in fit_value_members(X[order], codes, values, row_weights, rng):
                self._add(share * self.scale_, member)
        for column, share in given_scores.items():
            self._add(share * self.scale_, GivenScorer(column).fit(X[order[codes == 0]]))
        self.shares_ = np.array([1, *(share for share, _ in self.members_)]) / self.scale_
        return self

    def _add(self, share: float, member: Any, shift: Any = 0.0) -> None:
        self.members_.append((share, member))
        self.offsets_.append(shift[1] - shift[0] if np.size(shift) == 2 else shift)

    def _fit_extra_trees(self, thinned: Thinning, rare: float, rng: np.random.Generator) -> None:
        is_alone = rare <= BOOSTING_FROM
        X, codes, weights, by_class = thinned(FOREST_ROWS if is_alone else _forest_rows(rare))
        self.centre_, self.scale_ = X.mean(axis=0), FOREST_SPREAD
        self.axes_ = np.ascontiguousarray(principal_axes(X - self.centre_)[1][:AXES].T)
        width = X.shape[1] + self.axes_.shape[1]
        self.forest_ = ExtraTreesClassifier(
            self.n_estimators if is_alone else max(1, self.n_estimators // 4),
            criterion="entropy",
            max_features=max(1, round(min(0.4 * width, 3 * width**0.5))),
            min_samples_leaf=2 + len(X) // 4_000,
            random_state=draw_seed(rng),
        ).fit(self._widened(SortedColumns(X)), codes, weights * by_class[codes])

    def _add_members_for_few(self, thinned: Thinning, rare: float) -> None:
        X, codes, weights, by_class = thinned(MEMBER_ROWS // (1 if rare <= BOOSTING_FROM else 2))
        weights, fade = weights * by_class[codes], float(min(1, 2 * (1 - rare / MEMBERS_UNTIL)))
        importance = self.forest_.feature_importances_[: X.shape[1]] + 1e-12
        for kind, share in SHARES.items():
            self._add(fade * share, kind().fit(X, codes, weights, importance))
        self.scale_ += MEMBERS_SPREAD * fade
        if rare <= BOOSTING_FROM:
            self._add(LINEAR_SHARE_WITH_FEW, SplineScorer().fit(X, codes, weights))

    def _add_members_for_many(
        self, thinned: Thinning, rare: float, rng: np.random.Generator
    ) -> None:
        """Class weights shift these members' log-odds afterwards.

        Fitted with them, their scores would rise with the rare rows, and a calibration made on
        folds would be too high.
        """
        share = float(min(GREATEST_SHARE, (rare - BOOSTING_FROM) / ROWS_FOR_EACH_SHARE))
        X, codes, weights, by_class = thinned(_forest_rows(rare))
        forest = ForestScorer(max(1, self.n_estimators // 4), draw_seed(rng))
        self._add(RANDOM_FOREST_SHARE, forest.fit(X, codes, weights), np.log(by_class))
        X, codes, weights, by_class = thinned(BOOSTING_ROWS)
        for boosting in boosted_members(X.shape, rare, self.boosting_rounds, rng):
            boosting.fit(X, codes, weights if np.ptp(weights) else None)
            self._add(share, boosting, np.log(by_class))
        X, codes, weights, by_class = thinned(min(LINEAR_ROWS, LINEAR_CELLS // X.shape[1]))
        for linear in (SplineScorer(sparse=True), SplineScorer()):
            self._add(share / 2, linear.fit(X, codes, weights), np.log(by_class))
        self.scale_ += LOG_ODDS_SPREAD * (3 * share + RANDOM_FOREST_SHARE)

    def _widened(self, columns: SortedColumns) -> Array:
        X = columns.X
        plain = X if self.ranks_ is None else self.ranks_.of(columns)
        return np.hstack([plain, (X - self.centre_) @ self.axes_], dtype=np.float32)

    def member_scores(self, X: Any) -> Array:
        """The forest's score and then each other member's, along the last axis."""
        check_is_fitted(self, "shares_")
        X = validate_data(self, X, reset=False, dtype=np.float64)
        columns = SortedColumns(X := X if self.kept_ is None else X[:, self.kept_])
        scores = [log_odds(forest_probabilities(self.forest_, self._widened(columns)), VOTE_FLOOR)]
        for (_, member), offset in zip(self.members_, self.offsets_, strict=True):
            own = (
                member.scores(columns) if hasattr(member, "scores") else member.decision_function(X)
            )
            scores.append(own + offset)
        return np.stack(scores, axis=-1)

    def decision_function(self, X: Any) -> Array:
        """Higher for the second of two classes, or a column for each of several."""
        return weighted_sum(self.member_scores(X), self.shares_)

    def predict(self, X: Any) -> Array:
        best = winners(self.decision_function(X))
        return self.classes_[best]

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "offset_" in state:
            # Format 1 added one offset to the sum, for its last member.
            shares = np.array([1, *(share for share, _ in state["members_"])])
            offsets = [0.0] * (len(shares) - 2) + [state["offset_"] / shares[-1]]
            state = state | {"offsets_": offsets, "shares_": shares / state["scale_"]}
            state["n_features_in_"] = len(state["centre_"])
            del state["offset_"]
        super().__setstate__(state)


def _forest_rows(rare: float) -> int:
    return int(np.clip(FOREST_ROWS_PER_RARE * rare, FEWEST_FOREST_ROWS, FOREST_ROWS))
