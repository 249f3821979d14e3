"""Scoring free text by its meaning: a linear discriminant on a pretrained encoder's embeddings."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import solve
from scipy.stats import rankdata

from rarefold._core.numerics import Array, out_of_fold
from rarefold.features.embeddings import TextEncoder
from rarefold.features.levels import FeatureFolds
from rarefold.features.sparse import MOST_CHARACTERS

# The ridge on the embeddings' covariance, as a multiple of a dimension's mean variance.
RIDGE = 6.0
# This bounds the time and memory of a fit. The largest classes are subsampled first.
FIT_ROWS = 20_000
# A column counts only if its held-out scores rank a class this many standard errors above chance.
MIN_EVIDENCE = 2.5


class EmbeddingScore:
    """For each rare class, Fisher's discriminant on the embeddings of the text column `name`.

    A training row gets its score from a fold that did not see it, and a later row the mean of the
    folds' scores. A missing text scores 0, as the mean text does. So does every text where the
    held-out scores are no better than chance, and the model is then as it would be without this.

    Attributes
    ----------
    slopes : ndarray of shape (n_dimensions + 1, n_scores)
        The coefficients, and last the intercepts.
    """

    def __init__(self, name: Any, encoder: TextEncoder, seed: int) -> None:
        self.name = name
        self.encoder = encoder
        self.seed = seed

    def fit_transform(self, X: pd.DataFrame, folds: FeatureFolds) -> Array:
        """Fit the discriminants in each fold, and return the rows' out-of-fold scores."""
        vectors, indices = self._embedded(X)
        is_fitted = np.zeros(len(X), bool)
        is_fitted[folds.thinned(folds.targets, FIT_ROWS, self.seed)] = True
        is_fitted &= indices >= 0
        self.slopes = np.zeros((vectors.shape[1] + 1, folds.targets.shape[1]))

        def fit(train: Array) -> Array:
            train = train[is_fitted[train]]
            slopes = _discriminants(vectors[indices[train]], folds.targets[train])
            self.slopes += slopes / len(folds.splits)
            return slopes

        scores = out_of_fold(
            fit, lambda slopes, test: _scores(vectors, indices[test], slopes), folds.splits
        )
        judged = folds.real[indices[folds.real] >= 0]
        pairs = zip(scores[judged].T, folds.targets[judged].T, strict=True)
        counts = [_evidence(*pair, indices[judged]) >= MIN_EVIDENCE for pair in pairs]
        self.slopes *= counts
        return scores * counts

    def transform(self, X: pd.DataFrame) -> Array:
        """Return the mean of the folds' scores, with a column for each rare class."""
        if not self.slopes.any():
            return np.zeros((len(X), self.slopes.shape[1]))
        return _scores(*self._embedded(X), self.slopes)

    def owners(self) -> list[Any]:
        """Return the name of the source column, once for each score."""
        return [self.name] * self.slopes.shape[1]

    def _embedded(self, X: pd.DataFrame) -> tuple[Array, Array]:
        """Return the distinct texts' embeddings, and each row's place there, or -1 for no text."""
        cells = X[self.name].astype("str").str[:MOST_CHARACTERS]
        indices, texts = pd.factorize(cells.mask(cells == ""))
        return self.encoder.embed(texts.tolist() or [""]), indices


def _discriminants(rows: Array, targets: Array) -> Array:
    """Return `slopes` for these embeddings. Each score has a variance of 1 on them, or is 0."""
    if len(rows) < 2:
        return np.zeros((rows.shape[1] + 1, targets.shape[1]))
    centre = rows.mean(axis=0, dtype=np.float64)
    centred = rows - centre
    covariance = centred.T @ centred / len(rows)
    ridge = RIDGE * max(covariance.diagonal().mean(), 1e-12) * np.eye(len(covariance))
    slopes = solve(covariance + ridge, centred.T @ (targets - targets.mean(axis=0)), assume_a="pos")
    spreads = (centred @ slopes).std(axis=0)
    slopes /= np.where(spreads > 0, spreads, np.inf)
    return np.vstack([slopes, -centre @ slopes])


def _scores(vectors: Array, indices: Array, slopes: Array) -> Array:
    """Return the scores of the embeddings at `indices`, and 0 where that is -1."""
    used, places = np.unique(indices, return_inverse=True)
    scores = np.einsum("td,ds->ts", vectors[used], slopes[:-1]) + slopes[-1]
    return np.where(indices[:, None] >= 0, scores[places], 0)


def _evidence(scores: Array, target: Array, texts: Array) -> float:
    """Return Mann and Whitney's z for the class with a `target` of 1. Equal texts count once."""
    is_in = target == 1
    sizes = [len(np.unique(texts[side])) for side in (is_in, ~is_in)]
    if not min(sizes):
        return 0.0
    ranks = rankdata(scores) / len(scores)
    difference = ranks[is_in].mean() - ranks[~is_in].mean()
    # Two rows of different folds each help to score the other, which doubles the variance.
    return float(difference / np.sqrt(2 * (1 / sizes[0] + 1 / sizes[1]) / 12))
