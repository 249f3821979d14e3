"""Text as weighted counts of its runs of characters, which needs no knowledge of the language."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import sparse

from rarefold._core.numerics import Array, columns_of

HASH_BITS = 20
# Of a longer text, only the start is read.
MOST_CHARACTERS = 5_000
CHUNK_CHARACTERS = 1_000_000
# Pairs far outnumber levels, so each counts for less.
PAIR_WEIGHT = 0.5
_SPACE, _BASE, _SCATTER = ord(" "), np.uint32(1_000_003), np.uint32(2_654_435_761)


def count_grams(texts: Sequence[str], lengths: Sequence[int]) -> sparse.csr_array:
    """Hashed counts of the runs within each word and its spaces.

    They are those of scikit-learn's "char_wb" analyzer, which takes twenty times as long.
    """
    padded = [f" {text[:MOST_CHARACTERS]} " for text in texts]
    chunk = np.cumsum([len(text) for text in padded]) // CHUNK_CHARACTERS
    starts = [0, *(np.flatnonzero(np.diff(chunk)) + 1).tolist(), len(padded)]
    parts = [_count_chunk(padded[a:b], lengths) for a, b in pairwise(starts)]
    return parts[0] if len(parts) == 1 else sparse.vstack(parts, format="csr")


def _count_chunk(padded: list[str], lengths: Sequence[int]) -> sparse.csr_array:
    characters = np.frombuffer("".join(padded).encode("utf-32-le", "replace"), np.uint32)
    row = np.repeat(np.arange(len(padded)), [len(text) for text in padded])
    hashes, within_word, keys = characters, np.ones(len(characters), bool), []
    for length in range(2, max(lengths) + 1):
        hashes = hashes[:-1] * _BASE + characters[length - 1 :]
        within_word = within_word[:-1]
        if length > 2:
            within_word = within_word & (characters[length - 2 : -1] != _SPACE)
        if length in lengths:
            kept = within_word & (row[: len(hashes)] == row[length - 1 :])
            slots = (hashes[kept] * _SCATTER) >> np.uint32(32 - HASH_BITS)
            keys.append(row[: len(hashes)][kept] << HASH_BITS | slots)
    cells, counts = np.unique(np.concatenate(keys), return_counts=True)
    starts = np.searchsorted(cells >> HASH_BITS, np.arange(len(padded) + 1)).astype(np.int32)
    columns = (cells & (2**HASH_BITS - 1)).astype(np.int32)
    return sparse.csr_array(
        (counts.astype(np.float64), columns, starts), (len(padded), 2**HASH_BITS)
    )


class Grams:
    """TF-IDF of one column, over the runs that at least two training rows have."""

    def __init__(self, name: object, lengths: Sequence[int]) -> None:
        self.name, self.lengths = name, list(lengths)

    def fit_transform(self, X: pd.DataFrame) -> sparse.csr_array:
        slots, counts = self._count(X)
        rows_with = np.bincount(
            counts.indices, np.repeat(np.bincount(slots), np.diff(counts.indptr))
        )
        self.kept = np.flatnonzero(rows_with >= 2).astype(np.int32)
        self.rarity = 1 + np.log((1 + len(X)) / (1 + rows_with[self.kept]))
        return self._weighted(counts)[slots]

    def transform(self, X: pd.DataFrame) -> sparse.csr_array:
        slots, counts = self._count(X)
        return self._weighted(counts)[slots]

    def _count(self, X: pd.DataFrame) -> tuple[Array, sparse.csr_array]:
        if len(X) == 1 and isinstance(text := X[self.name].iloc[0], str):
            return np.zeros(1, np.intp), count_grams([text], self.lengths)
        slots, texts = pd.factorize(X[self.name].astype("str").fillna(""))
        return slots, count_grams(texts.tolist(), self.lengths)

    def _weighted(self, counts: sparse.csr_array) -> sparse.csr_array:
        if counts.nnz < len(self.kept):
            slots = np.searchsorted(self.kept, counts.indices).astype(np.int32)
        else:  # a table of every hash is then worth making
            places = np.zeros(2**HASH_BITS, np.int32)
            places[self.kept] = np.arange(len(self.kept))
            slots = places[counts.indices]
        is_kept = np.append(self.kept, -1)[slots] == counts.indices
        starts = np.append(0, np.cumsum(is_kept)).astype(np.int32)[counts.indptr]
        values = (1 + np.log(counts.data[is_kept])) * self.rarity[slots[is_kept]]
        row = np.repeat(np.arange(counts.shape[0]), np.diff(starts))
        values /= np.sqrt(np.bincount(row, values**2))[row]
        return sparse.csr_array((values, slots[is_kept], starts), (counts.shape[0], len(self.kept)))


class OneHot:
    """A sparse column for each level of a category, or each pair of levels of two."""

    def __init__(self, name: object, other: object = None) -> None:
        self.name, self.other = name, other

    def fit_transform(self, X: pd.DataFrame) -> sparse.csr_array:
        keys, counts = np.unique(self._keys(X), return_counts=True)
        # A pair that one row has says nothing that its two levels do not.
        self.keys = keys if self.other is None else keys[counts > 1]
        return self.transform(X)

    def transform(self, X: pd.DataFrame) -> sparse.csr_array:
        slots = np.searchsorted(self.keys, keys := self._keys(X)).astype(np.int32)
        known = (slots < len(self.keys)) & (np.append(self.keys, np.uint64(0))[slots] == keys)
        starts = np.append(0, np.cumsum(known)).astype(np.int32)
        values = np.full(known.sum(), 1.0 if self.other is None else PAIR_WEIGHT)
        return sparse.csr_array((values, slots[known], starts), (len(X), len(self.keys)))

    def _keys(self, X: pd.DataFrame) -> Array:
        names = [self.name] if self.other is None else [self.name, self.other]
        return pd.util.hash_pandas_object(columns_of(X, names), index=False).to_numpy()
