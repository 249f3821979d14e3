"""The additive model's encoder, in which no feature joins one column with another."""

from typing import Any

import pandas as pd

from rarefold._core.numerics import Array
from rarefold.features.encode import Encoder
from rarefold.features.grams import OneHot
from rarefold.features.sparse_score import SparseScore
from rarefold.features.words import Words
from rarefold.schema.training_rows import TrainingRows

# The C of the regression on words. Rows are not normalised, so it is far below that of n-grams.
WORDS_C = 0.0006


class AdditiveEncoder(Encoder):
    """An `Encoder` whose learned scores are sums of one number for each category and each word.

    It has no pairs of categories and no character n-grams. `given_scores_` marks those scores, so
    that the classifier gives each a straight line and the sums stay sums.
    """

    def fit_rows(self, rows: TrainingRows) -> Array:
        matrix = super().fit_rows(rows)
        sources = [deriver for deriver in self.derivers_ for _ in deriver.owners()]
        self.given_scores_ = {
            len(self.numbers_) + offset: 1.0
            for offset, position in enumerate(self.derived_)
            if isinstance(sources[position], SparseScore)
        }
        return matrix

    def _category_blocks(
        self, X: pd.DataFrame, high_cardinality: list[Any], low_cardinality: list[Any]
    ) -> list[Any]:
        return [OneHot(name) for name in high_cardinality + low_cardinality]

    def _text_score(self) -> SparseScore:
        blocks = [Words(name) for name in self.free_text]
        return SparseScore(blocks, WORDS_C, balanced=True, seed=self.random_state)
