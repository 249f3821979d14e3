"""Sparse features: TF-IDF of hashed character n-grams for text, and one-hot for categories.

Character n-grams need no knowledge of the language.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import sparse

from rarefold._core.numerics import Array, columns_of

# N-grams are hashed into 2**20 columns, as in scikit-learn's HashingVectorizer. Saved models hold
# these hashes, so neither this nor the multipliers below can change.
HASH_BITS = 20
_ROLLING_MULTIPLIER = np.uint32(1_000_003)
# Knuth's multiplicative hash, which spreads similar values over the top bits.
_MIXING_MULTIPLIER = np.uint32(2_654_435_761)
# Only the start of a longer text is read, which bounds the time that one row can take.
MOST_CHARACTERS = 5_000
# Texts are counted in chunks of about this size, which bounds the memory and suits the cache.
CHUNK_CHARACTERS = 100_000
# Pairs of categories far outnumber single ones, so each counts for less.
PAIR_WEIGHT = 0.5
_SPACE = ord(" ")


def count_grams(texts: Sequence[str], lengths: Sequence[int]) -> sparse.csr_array:
    """Return the counts of each text's hashed character n-grams, for each n in `lengths`.

    An n-gram lies within one word and the spaces around it. These are the n-grams of
    scikit-learn's "char_wb" analyzer, which takes twenty times as long.
    """
    padded = [f" {text[:MOST_CHARACTERS]} " for text in texts]
    chunk_numbers = np.cumsum([len(text) for text in padded]) // CHUNK_CHARACTERS
    bounds = [0, *(np.flatnonzero(np.diff(chunk_numbers)) + 1).tolist(), len(padded)]
    chunks = [_count_chunk(padded[start:stop], lengths) for start, stop in pairwise(bounds)]
    return chunks[0] if len(chunks) == 1 else sparse.vstack(chunks, format="csr")


def _count_chunk(padded: list[str], lengths: Sequence[int]) -> sparse.csr_array:
    """Return `count_grams` of texts that begin and end with a space, by one rolling hash."""
    characters = np.frombuffer("".join(padded).encode("utf-32-le", "replace"), np.uint32)
    row_of_character = np.repeat(np.arange(len(padded)), [len(text) for text in padded])
    hashes = characters
    is_within_word = np.ones(len(characters), bool)
    # A key holds an n-gram's row in its high bits and its column in the low ones.
    keys = []
    for length in range(2, max(lengths) + 1):
        hashes = hashes[:-1] * _ROLLING_MULTIPLIER + characters[length - 1 :]
        is_within_word = is_within_word[:-1]
        if length > 2:
            is_within_word = is_within_word & (characters[length - 2 : -1] != _SPACE)
        if length in lengths:
            rows = row_of_character[: len(hashes)]
            is_kept = is_within_word & (rows == row_of_character[length - 1 :])
            buckets = (hashes[is_kept] * _MIXING_MULTIPLIER) >> np.uint32(32 - HASH_BITS)
            keys.append(rows[is_kept] << HASH_BITS | buckets)
    cells, counts = np.unique(np.concatenate(keys), return_counts=True)
    row_starts = np.searchsorted(cells >> HASH_BITS, np.arange(len(padded) + 1)).astype(np.int32)
    columns = (cells & (2**HASH_BITS - 1)).astype(np.int32)
    return sparse.csr_array(
        (counts.astype(np.float64), columns, row_starts), (len(padded), 2**HASH_BITS)
    )


class Grams:
    """TF-IDF of the character n-grams of the column `name`, for each n in `lengths`.

    Attributes
    ----------
    kept : ndarray
        The hashes of the n-grams that are in at least two training rows. Each gets a column.
    rarity : ndarray
        Their smoothed inverse document frequencies.
    """

    def __init__(self, name: object, lengths: Sequence[int]) -> None:
        self.name = name
        self.lengths = list(lengths)

    def fit_transform(self, X: pd.DataFrame) -> sparse.csr_array:
        """Learn the n-grams and their document frequencies, and return the TF-IDF matrix."""
        text_of_row, counts = self._count_distinct(X)
        rows_by_text = np.bincount(text_of_row)
        frequencies = np.bincount(counts.indices, np.repeat(rows_by_text, np.diff(counts.indptr)))
        self.kept = np.flatnonzero(frequencies >= 2).astype(np.int32)
        self.rarity = 1 + np.log((1 + len(X)) / (1 + frequencies[self.kept]))
        return self._tf_idf(counts)[text_of_row]

    def transform(self, X: pd.DataFrame) -> sparse.csr_array:
        """Return the TF-IDF matrix. A missing value counts as an empty text."""
        text_of_row, counts = self._count_distinct(X)
        return self._tf_idf(counts)[text_of_row]

    def _count_distinct(self, X: pd.DataFrame) -> tuple[Array, sparse.csr_array]:
        """Return each row's index among the distinct texts, and those texts' n-gram counts."""
        column = X[self.name]
        if len(X) == 1 and isinstance(column.iloc[0], str):
            # For one row, pandas would take longer than the counting.
            return np.zeros(1, np.intp), count_grams([column.iloc[0]], self.lengths)
        text_of_row, texts = pd.factorize(column.astype("str").fillna(""))
        return text_of_row, count_grams(texts.tolist(), self.lengths)

    def _tf_idf(self, counts: sparse.csr_array) -> sparse.csr_array:
        """Return the kept n-grams' sublinear counts times their IDF, in rows of unit length."""
        if counts.nnz < len(self.kept):
            columns = np.searchsorted(self.kept, counts.indices).astype(np.int32)
        else:
            # For this many lookups, a table of every hash is quicker than a search.
            column_of_hash = np.zeros(2**HASH_BITS, np.int32)
            column_of_hash[self.kept] = np.arange(len(self.kept))
            columns = column_of_hash[counts.indices]
        is_kept = np.append(self.kept, -1)[columns] == counts.indices
        row_starts = np.append(0, np.cumsum(is_kept)).astype(np.int32)[counts.indptr]
        values = (1 + np.log(counts.data[is_kept])) * self.rarity[columns[is_kept]]
        rows = np.repeat(np.arange(counts.shape[0]), np.diff(row_starts))
        values /= np.sqrt(np.bincount(rows, values**2))[rows]
        shape = (counts.shape[0], len(self.kept))
        return sparse.csr_array((values, columns[is_kept], row_starts), shape)


class OneHot:
    """Sparse one-hot encoding of the column `name`, or of its combinations with `other`."""

    def __init__(self, name: object, other: object = None) -> None:
        self.name = name
        self.other = other

    def fit_transform(self, X: pd.DataFrame) -> sparse.csr_array:
        """Learn the categories, or the pairs that occur more than once, and return the encoding."""
        hashes = self._hashes(X)
        keys, counts = np.unique(hashes, return_counts=True)
        # A pair that only one row has says nothing that its two categories do not.
        self.keys = keys if self.other is None else keys[counts > 1]
        return self._matrix(hashes)

    def transform(self, X: pd.DataFrame) -> sparse.csr_array:
        """Return the encoding, in which a category that was not learned gives a row of zeros."""
        return self._matrix(self._hashes(X))

    def _matrix(self, hashes: Array) -> sparse.csr_array:
        columns = np.searchsorted(self.keys, hashes).astype(np.int32)
        is_known = columns < len(self.keys)
        is_known &= np.append(self.keys, np.uint64(0))[columns] == hashes
        row_starts = np.append(0, np.cumsum(is_known)).astype(np.int32)
        values = np.full(is_known.sum(), 1.0 if self.other is None else PAIR_WEIGHT)
        shape = (len(hashes), len(self.keys))
        return sparse.csr_array((values, columns[is_known], row_starts), shape)

    def _hashes(self, X: pd.DataFrame) -> Array:
        """Return a 64-bit hash of each row's category, or pair of categories."""
        names = [self.name] if self.other is None else [self.name, self.other]
        return pd.util.hash_pandas_object(columns_of(X, names), index=False).to_numpy()
