"""Sparse features that a person can check: which words a text contains."""

import re
from collections import Counter

import numpy as np
import pandas as pd
from scipy import sparse

from rarefold.features.grams import MOST_CHARACTERS

# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no spaces between words, so each of their
# characters counts as one. So does each mark of punctuation.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
# The vowel signs of Indic scripts are no letters to Python, and are parts of their words.
_WORD = re.compile(rf"(?:[^\W{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+|\S")
# This bounds the length of the table that lists the words. The most frequent are kept.
MOST_WORDS = 5_000


def words_in(text: str) -> set[str]:
    """Return the distinct words and marks of punctuation in a text.

    >>> sorted(words_in("no pain, no 痛み"))
    [',', 'no', 'pain', 'み', '痛']
    """
    return set(_WORD.findall(text[:MOST_CHARACTERS]))


class Words:
    """A column for each word of the text column `name`: its rarity if a row has it, and else 0.

    A word's value depends on no other word, so a linear model is one number for each word.

    Attributes
    ----------
    words : list of str
        The words that are in at least two training rows, most frequent first.
    rarity : ndarray
        Their inverse document frequencies.
    """

    def __init__(self, name: object) -> None:
        self.name = name

    def fit_transform(self, X: pd.DataFrame) -> sparse.csr_array:
        """Learn the words, and return which of them each row has."""
        by_row = self._words_by_row(X)
        counts = Counter(word for words in by_row for word in words)
        repeated = [word for word, count in counts.items() if count > 1]
        self.words = sorted(repeated, key=lambda word: (-counts[word], word))[:MOST_WORDS]
        self.rarity = 1 + np.log(len(X) / np.array([counts[word] for word in self.words], float))
        return self._matrix(by_row)

    def transform(self, X: pd.DataFrame) -> sparse.csr_array:
        """Return which of the learned words each row has. A missing text has none."""
        return self._matrix(self._words_by_row(X))

    def _words_by_row(self, X: pd.DataFrame) -> list[set[str]]:
        return [words_in(text) for text in X[self.name].astype("str").fillna("").tolist()]

    def _matrix(self, by_row: list[set[str]]) -> sparse.csr_array:
        column_of = {word: column for column, word in enumerate(self.words)}
        # Sorted, since the order of a set differs between processes and would change the rounding.
        rows = [sorted(column_of[word] for word in words if word in column_of) for words in by_row]
        row_starts = np.cumsum([0, *map(len, rows)], dtype=np.int32)
        columns = np.array([column for row in rows for column in row], np.int32)
        shape = (len(rows), len(self.words))
        return sparse.csr_array((self.rarity[columns], columns, row_starts), shape)
