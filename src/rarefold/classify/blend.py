"""The default classifier."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import ExtraTreesClassifier

from rarefold.classify.boosting import Boosting
from rarefold.classify.members import AdditiveScorer, EllipsoidScorer, KernelScorer, NeighbourScorer
from rarefold.classify.scores import log_odds, winners
from rarefold.classify.weights import class_weights
from rarefold.errors import require_number
from rarefold.mixture.subspace import principal_axes
from rarefold.tables.columns import Array, at_most, draw_seed, generator

AXES = 10
# The most rows that each member is fitted on. The plentiful classes are thinned first.
FOREST_ROWS, MEMBER_ROWS, BOOSTING_ROWS = 12_000, 1_500, 400_000
# Boosting joins at this many rare rows, and the members made for few have left by that many.
BOOSTING_FROM, MEMBERS_UNTIL = 30, 300
# Beside the forest's share of 1.
SHARES: dict[Any, float] = {
    KernelScorer: 0.8,
    AdditiveScorer: 1.6,
    EllipsoidScorer: 2.0,
    NeighbourScorer: 1.0,
}


class BlendClassifier(ClassifierMixin, BaseEstimator):
    """A fixed blend of extra trees, boosting, and four scores made for few rare rows.

    The trees also see the leading principal components, and tell the other members which
    columns matter. Boosting needs many rare rows, so its share grows with their number. No rows
    are held out to set the shares, since a few rare rows would choose them badly.

    Parameters
    ----------
    n_estimators : int, default=200
        The number of extra trees.
    boosting_rounds : int, default=150
    class_weight : "balanced", dict or float, optional
    row_share : float, default=1.0
        In a calibration fold, its share of the training rows. The members' shares are then those
        of the final model, so that a calibration made on folds holds for it.
    random_state : int, Generator or RandomState, optional
    """

    def __init__(
        self,
        n_estimators: int = 200,
        boosting_rounds: int = 150,
        class_weight: Any = None,
        row_share: float = 1.0,
        random_state: Any = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.boosting_rounds = boosting_rounds
        self.class_weight = class_weight
        self.row_share = row_share
        self.random_state = random_state

    def fit(self, X: Array, y: Array) -> Self:
        require_number("n_estimators", self.n_estimators, 1, whole=True)
        require_number("boosting_rounds", self.boosting_rounds, 1, whole=True)
        self.classes_, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
        rng = generator(self.random_state)
        masses = counts * class_weights(self.class_weight, self.classes_, counts)

        def thinned(most: int) -> tuple[Array, Array, Array]:
            """Rows, codes, and a weight for each class that keeps its share of the total."""
            kept = _thin(codes, counts, most, rng)
            weights = masses / masses.sum() * len(kept) / np.bincount(codes[kept])
            return X[kept], codes[kept], weights

        self._fit_forest(*thinned(FOREST_ROWS), draw_seed(rng))
        self.members_: list[tuple[float, Any]] = []
        self.offset_: Any = 0.0
        rare, scale = np.median(np.sort(counts)[:-1]) / self.row_share, 1.7
        if rare < MEMBERS_UNTIL:
            rows, labels, weights = thinned(MEMBER_ROWS)
            importance = self.forest_.feature_importances_[: X.shape[1]] + 1e-12
            fade = float(min(1, 2 * (1 - rare / MEMBERS_UNTIL)))
            for kind, share in SHARES.items():
                member = kind().fit(rows, labels, weights[labels], importance)
                self.members_.append((fade * share, member))
            scale += 3 * fade
        if rare > BOOSTING_FROM:
            share = float(min(6, (rare - BOOSTING_FROM) / 25))
            rows, labels, weights = thinned(BOOSTING_ROWS)
            self.members_.append((share, self._boost(rows, labels, draw_seed(rng))))
            # Weights shift its log-odds afterwards. Fitted with them, its scores would rise
            # with the rare rows, and a calibration made on folds would be too high.
            shift = share * np.log(weights)
            self.offset_ = shift[1] - shift[0] if len(shift) == 2 else shift
            scale += 2.2 * share
        # The members' usual spreads, so that scores keep one scale whatever the shares.
        self.scale_ = scale / 2
        return self

    def _fit_forest(self, X: Array, codes: Array, weights: Array, seed: int) -> None:
        self.centre_ = X.mean(axis=0)
        self.axes_ = np.ascontiguousarray(principal_axes(X - self.centre_)[1][:AXES].T)
        width = X.shape[1] + self.axes_.shape[1]
        self.forest_ = ExtraTreesClassifier(
            self.n_estimators,
            criterion="entropy",
            max_features=max(1, round(min(0.4 * width, 3 * width**0.5))),
            min_samples_leaf=2 + len(X) // 4_000,
            class_weight=dict(enumerate(weights.tolist())),
            random_state=seed,
        ).fit(self._widened(X), codes)

    def _boost(self, X: Array, codes: Array, seed: int) -> Any:
        return Boosting(
            max_iter=self.boosting_rounds,
            learning_rate=0.08,
            max_leaf_nodes=16,
            min_samples_leaf=10,
            max_features=0.3,
            l2_regularization=5,
            # On a wide table, the cost of a split is bins × columns.
            max_bins=int(np.clip(16_000 // X.shape[1], 32, 255)),
            early_stopping=False,
            random_state=seed,
        ).fit(X, codes)

    def _widened(self, X: Array) -> Array:
        return np.hstack([X, (X - self.centre_) @ self.axes_], dtype=np.float32)

    def decision_function(self, X: Array) -> Array:
        total = log_odds(self.forest_.predict_proba(self._widened(X)), floor=0.02)
        for share, member in self.members_:
            total = total + share * member.decision_function(X)
        return (total + self.offset_) / self.scale_

    def predict(self, X: Array) -> Array:
        return self.classes_[winners(self.decision_function(X))]


def _thin(codes: Array, counts: Array, most: int, rng: np.random.Generator) -> Array:
    """At most `most` rows, cutting every class to one greatest size."""
    ordered = np.sort(counts)
    caps = (most - (ordered.cumsum() - ordered)) / np.arange(len(counts), 0, -1)
    cap = max(2, int(caps.max()))
    kept = [at_most(np.flatnonzero(codes == code), cap, rng) for code in range(len(counts))]
    return np.sort(np.concatenate(kept))
