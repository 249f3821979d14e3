"""Reducing many sparse features, of a text or of thousands of categories, to one score."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from rarefold._core.cross_fit import out_of_fold
from rarefold._core.numerics import Array
from rarefold._core.solvers import sparse_logistic
from rarefold.features.folds import FeatureFolds
from rarefold.features.grams import MOST_CHARACTERS, Grams
from rarefold.features.words import Words

# These bound the time and memory of a fit. The largest classes are subsampled first.
FIT_ROWS = 200_000
FIT_CHARACTERS = 6_000_000
# Rows are scored in chunks, which bounds the size of their sparse matrices.
CHUNK_ROWS = 5_000
# The intercept is the coefficient of a constant column. A larger constant is penalised less.
INTERCEPT_COLUMN = 3.0
# The solver's rounds grow with that constant. A text's common n-grams carry most of its intercept,
# so a smaller one serves there.
TEXT_INTERCEPT_COLUMN = 1.0


class SparseScore:
    """For each rare class, the log-odds of a logistic regression on sparse features.

    A training row gets its score from a fold that did not see it. A later row gets the mean of
    the folds' scores, which is on the same scale.

    Parameters
    ----------
    blocks : list of Grams, Words or OneHot
        The unfitted encoders, whose features are put side by side.
    strength : float
        The regression's C, which is the inverse of its penalty.
    balanced : bool
        Whether the regression has balanced class weights.
    seed : int
        The seed of the subsample and of the solver.
    """

    constant = INTERCEPT_COLUMN

    def __init__(self, blocks: list[Any], strength: float, balanced: bool, seed: int) -> None:
        self.blocks = blocks
        self.strength = strength
        self.balanced = balanced
        self.seed = seed
        if all(isinstance(block, Grams) for block in blocks):
            self.constant = TEXT_INTERCEPT_COLUMN

    def fit_transform(self, X: pd.DataFrame, folds: FeatureFolds) -> Array:
        """Fit the regressions in each fold, and return the rows' out-of-fold scores."""
        targets = folds.targets
        subsample = self._rows_to_fit(X, folds)
        matrix = self._fit_blocks(X.iloc[subsample])
        # Each row's position in the matrix, or -1 if it is not in the subsample.
        matrix_row = np.full(len(X), -1)
        matrix_row[subsample] = np.arange(len(subsample))
        self.slopes = np.zeros((matrix.shape[1], targets.shape[1]))

        def fit(train: Array) -> Array:
            train = train[matrix_row[train] >= 0]
            rows = matrix[matrix_row[train]]
            slopes = np.column_stack([self._slopes(rows, target) for target in targets[train].T])
            self.slopes += slopes / len(folds.splits)
            return slopes

        def score(slopes: Array, test: Array) -> Array:
            scores = np.empty((len(test), targets.shape[1]))
            in_matrix = matrix_row[test] >= 0
            scores[in_matrix] = matrix[matrix_row[test[in_matrix]]] @ slopes
            scores[~in_matrix] = self._scores(X.iloc[test[~in_matrix]], slopes)
            return scores

        return out_of_fold(fit, score, folds.splits)

    def transform(self, X: pd.DataFrame) -> Array:
        """Return the mean of the folds' log-odds, with a column for each rare class."""
        return self._scores(X, self.slopes)

    def owners(self) -> list[Any]:
        """Return the name of the first block's source column, once for each score."""
        return [self.blocks[0].name] * self.slopes.shape[1]

    def _rows_to_fit(self, X: pd.DataFrame, folds: FeatureFolds) -> Array:
        """Return the positions of a subsample of the real rows, smaller if the texts are long."""
        texts = [X[block.name] for block in self.blocks if isinstance(block, Grams | Words)]
        row_length = sum(text.str.len().clip(upper=MOST_CHARACTERS).mean() for text in texts)
        most_rows = int(min(FIT_ROWS, FIT_CHARACTERS / max(row_length, 1)))
        return folds.thinned(folds.targets, most_rows, self.seed)

    def _fit_blocks(self, X: pd.DataFrame) -> sparse.csr_array:
        """Fit the blocks, and return their features with a last column for the intercept."""
        features = [block.fit_transform(X) for block in self.blocks]
        constant = sparse.csr_array(np.full((len(X), 1), self.constant))
        return sparse.hstack([*features, constant], format="csr")

    def _slopes(self, matrix: sparse.csr_array, target: Array) -> Array:
        """Return one regression's coefficients, which are zeros if `target` has only one class."""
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
        """Encode the rows, and return their log-odds under these coefficients."""
        scores = np.tile(self.constant * slopes[-1], (len(X), 1))
        for start in range(0, len(X), CHUNK_ROWS):
            chunk = slice(start, start + CHUNK_ROWS)
            rows = X.iloc[chunk] if len(X) > CHUNK_ROWS else X
            first_slope = 0
            for block in self.blocks:
                features = block.transform(rows)
                scores[chunk] += features @ slopes[first_slope : first_slope + features.shape[1]]
                first_slope += features.shape[1]
        return scores
