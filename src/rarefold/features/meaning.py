"""Scoring free text by its meaning: a regression on a pretrained encoder's embeddings."""

from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array, out_of_fold
from rarefold._core.solvers import logistic
from rarefold.features.embeddings import TextEncoder
from rarefold.features.levels import FeatureFolds
from rarefold.features.sparse import MOST_CHARACTERS

STRENGTH = 1.0
# This bounds the time and memory of a fit. The largest classes are subsampled first.
FIT_ROWS = 5_000


class EmbeddingScore:
    """For each rare class, the log-odds of a logistic regression on the texts' embeddings.

    A training row gets its score from a fold that did not see it, and a later row the mean of the
    folds' scores. A missing text scores as the mean text does.

    Attributes
    ----------
    slopes : ndarray of shape (n_columns, n_dimensions, n_scores)
        The coefficients of each column's embedding.
    offsets : ndarray of shape (n_columns, n_scores)
        What the slopes give each column's mean embedding, which itself is not kept.
    """

    def __init__(self, names: list[Any], encoder: TextEncoder, seed: int) -> None:
        self.names = names
        self.encoder = encoder
        self.seed = seed

    def fit_transform(self, X: pd.DataFrame, folds: FeatureFolds) -> Array:
        vectors, indices = self._embedded(X)
        is_fitted = np.zeros(len(X), bool)
        is_fitted[folds.thinned(folds.targets, FIT_ROWS, self.seed)] = True
        self.slopes = np.zeros((len(self.names), vectors.shape[1], folds.targets.shape[1]))
        self.offsets = np.zeros((len(self.names), folds.targets.shape[1]))

        def fit(train: Array) -> tuple[Array, Array]:
            train = train[is_fitted[train]]
            slopes, offsets = _regression(vectors, indices[train], folds.targets[train])
            self.slopes += slopes / len(folds.splits)
            self.offsets += offsets / len(folds.splits)
            return slopes, offsets

        return out_of_fold(
            fit, lambda fitted, test: _scores(vectors, indices[test], *fitted), folds.splits
        )

    def transform(self, X: pd.DataFrame) -> Array:
        """Return the mean of the folds' scores, with a column for each rare class."""
        return _scores(*self._embedded(X), self.slopes, self.offsets)

    def owners(self) -> list[Any]:
        """Return the name of the first column, once for each score."""
        return self.names[:1] * self.slopes.shape[2]

    def _embedded(self, X: pd.DataFrame) -> tuple[Array, Array]:
        """Return the distinct texts' embeddings, and each cell's row there, or -1 for no text."""
        cells = pd.concat([X[name].astype("str").str[:MOST_CHARACTERS] for name in self.names])
        indices, texts = pd.factorize(cells.mask(cells == ""))
        return self.encoder.embed(texts.tolist() or [""]), indices.reshape(len(self.names), -1).T


def _regression(vectors: Array, indices: Array, targets: Array) -> tuple[Array, Array]:
    has_text = (indices >= 0)[:, :, None]
    rows = vectors[indices] * has_text
    centres = rows.sum(axis=0) / np.maximum(has_text.sum(axis=0), 1)
    rows = ((rows - centres) * has_text).reshape(len(rows), -1)
    unit = np.sqrt(np.square(rows).sum(axis=1).mean()) or 1
    slopes = np.zeros((rows.shape[1], targets.shape[1]))
    for index, target in enumerate(targets.T):
        if len(np.unique(target)) > 1:
            model = logistic(STRENGTH, class_weight="balanced").fit(rows / unit, target)
            slopes[:, index] = model.coef_[0] / unit
    slopes = slopes.reshape(*centres.shape, -1)
    return slopes, np.einsum("cd,cds->cs", centres, slopes)


def _scores(vectors: Array, indices: Array, slopes: Array, offsets: Array) -> Array:
    scores = np.zeros((len(indices), slopes.shape[2]))
    for of_column, slope, offset in zip(indices.T, slopes, offsets, strict=True):
        has_text = of_column >= 0
        scores[has_text] += vectors[of_column[has_text]] @ slope - offset
    return scores
