"""One score from many sparse columns: the words of a text, or thousands of levels."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from rarefold._core.cross_fit import out_of_fold
from rarefold._core.numerics import Array
from rarefold._core.solvers import sparse_logistic
from rarefold.features.folds import CrossFit
from rarefold.features.grams import MOST_CHARACTERS, Grams

# What it is fitted on is bounded, with the plentiful class thinned first.
FIT_ROWS, FIT_CHARACTERS = 200_000, 6_000_000
CHUNK_ROWS = 5_000
# A larger constant is penalised less.
INTERCEPT_COLUMN = 3.0


class SparseScore:
    """For each rare class, the log-odds of a logistic regression on all the `blocks` together.

    A training row gets its score from a fold that did not see it. A later row gets the mean of
    the folds' scores, which is on the same scale.
    """

    def __init__(self, blocks: list[Any], strength: float, balanced: bool, seed: int) -> None:
        self.blocks, self.strength, self.balanced, self.seed = blocks, strength, balanced, seed

    def fit_transform(self, X: pd.DataFrame, cross_fit: CrossFit) -> Array:
        targets, used = cross_fit.targets, self._rows_to_fit(X, cross_fit)
        matrix = self._fitted_matrix(X.iloc[used])
        place = np.full(len(X), -1)
        place[used] = np.arange(len(used))
        self.slopes = np.zeros((matrix.shape[1], targets.shape[1]))

        def fit(train: Array) -> Array:
            train = train[place[train] >= 0]
            rows = matrix[place[train]]
            slopes = np.column_stack([self._slopes(rows, target) for target in targets[train].T])
            self.slopes += slopes / len(cross_fit.folds)
            return slopes

        def score(slopes: Array, test: Array) -> Array:
            scores = np.empty((len(test), targets.shape[1]))
            in_matrix = place[test] >= 0
            scores[in_matrix] = matrix[place[test[in_matrix]]] @ slopes
            scores[~in_matrix] = self._scores(X.iloc[test[~in_matrix]], slopes)
            return scores

        return out_of_fold(fit, score, cross_fit.folds)

    def transform(self, X: pd.DataFrame) -> Array:
        return self._scores(X, self.slopes)

    def owners(self) -> list[Any]:
        return [self.blocks[0].name] * self.slopes.shape[1]

    def _rows_to_fit(self, X: pd.DataFrame, cross_fit: CrossFit) -> Array:
        texts = [b.name for b in self.blocks if isinstance(b, Grams)]
        length = sum(X[name].str.len().clip(upper=MOST_CHARACTERS).mean() for name in texts)
        most = int(min(FIT_ROWS, FIT_CHARACTERS / max(length, 1)))
        return cross_fit.thinned(cross_fit.targets, most, self.seed)

    def _fitted_matrix(self, X: pd.DataFrame) -> sparse.csr_array:
        """With a last column for the intercept."""
        blocks = [block.fit_transform(X) for block in self.blocks]
        return sparse.hstack(
            [*blocks, sparse.csr_array(np.full((len(X), 1), INTERCEPT_COLUMN))], format="csr"
        )

    def _slopes(self, matrix: sparse.csr_array, target: Array) -> Array:
        if len(np.unique(target)) < 2:
            return np.zeros(matrix.shape[1])
        regression = sparse_logistic(
            self.strength,
            fit_intercept=False,
            class_weight="balanced" if self.balanced else None,
            random_state=self.seed,
        )
        return regression.fit(matrix, target).coef_[0]

    def _scores(self, X: pd.DataFrame, slopes: Array) -> Array:
        scores = np.tile(INTERCEPT_COLUMN * slopes[-1], (len(X), 1))
        for start in range(0, len(X), CHUNK_ROWS):
            rows, end = X.iloc[start : start + CHUNK_ROWS] if len(X) > CHUNK_ROWS else X, 0
            for block in self.blocks:
                matrix = block.transform(rows)
                scores[start : start + CHUNK_ROWS] += (
                    matrix @ slopes[end : (end := end + matrix.shape[1])]
                )
        return scores
