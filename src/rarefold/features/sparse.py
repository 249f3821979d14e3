"""Sparse features of text and of many categories, and reducing them to a score."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from rarefold._core.disclosure import NAMED_ROWS, named_levels
from rarefold._core.numerics import Array, columns_of, out_of_fold
from rarefold._core.solvers import sparse_logistic
from rarefold.features.levels import FeatureFolds

# Sparse features: TF-IDF of hashed character n-grams for text, and one-hot for categories.
# Character n-grams need no knowledge of the language.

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
# A hash can be tried with a list of names, so an n-gram's is kept only if this many rows have it.
GRAM_ROWS = NAMED_ROWS // 2
# Categories that may not be stored share this many slots for each of them. With more, fewer of them
# collide, and a taken slot says more about who was in the training rows.
SLOTS_PER_CATEGORY = 8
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
        The hashes of the n-grams that at least `GRAM_ROWS` training rows have, one to a column.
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
        self.kept = np.flatnonzero(frequencies >= GRAM_ROWS).astype(np.int32)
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
    """Sparse one-hot encoding of the column `name`, or of its combinations with `other`.

    Only `named_levels` are known by their whole hash. Any other category is known by the slot that
    its hash falls in, as countless others do, so a list of names gives many false matches. With
    `only_named`, the others are not encoded at all.

    Attributes
    ----------
    keys : ndarray
        The sorted hash or slot of each column.
    slots : int
        The number of slots. It is 0 if there are none, as before format 5.
    """

    slots = 0

    def __init__(self, name: object, other: object = None, only_named: bool = False) -> None:
        self.name = name
        self.other = other
        self.only_named = only_named

    def fit_transform(self, X: pd.DataFrame) -> sparse.csr_array:
        """Learn the categories, or the pairs that occur more than once, and return the encoding."""
        hashes = self._hashes(X)
        keys, counts = np.unique(hashes, return_counts=True)
        is_named = np.zeros(len(keys), bool)
        is_named[named_levels(dict(enumerate(counts.tolist())))] = True
        # A pair that only one row has says nothing that its two categories do not.
        others = keys[~is_named & (counts > (self.other is not None)) & (not self.only_named)]
        self.slots = SLOTS_PER_CATEGORY * len(others)
        self.keys = np.union1d(keys[is_named], others % np.uint64(self.slots or 1))
        return self._matrix(hashes)

    def transform(self, X: pd.DataFrame) -> sparse.csr_array:
        """Return the encoding, in which a category that was not learned gives a row of zeros."""
        return self._matrix(self._hashes(X))

    def _matrix(self, hashes: Array) -> sparse.csr_array:
        columns, is_known = self._found(hashes)
        if self.slots:
            slots = hashes[~is_known] % np.uint64(self.slots)
            columns[~is_known], is_known[~is_known] = self._found(slots)
        row_starts = np.append(0, np.cumsum(is_known)).astype(np.int32)
        values = np.full(is_known.sum(), 1.0 if self.other is None else PAIR_WEIGHT)
        shape = (len(hashes), len(self.keys))
        return sparse.csr_array((values, columns[is_known], row_starts), shape)

    def _found(self, keys: Array) -> tuple[Array, Array]:
        """Return where each of these keys belongs among `self.keys`, and whether it is there."""
        columns = np.searchsorted(self.keys, keys).astype(np.int32)
        is_there = np.append(self.keys, np.uint64(0))[columns] == keys
        return columns, is_there & (columns < len(self.keys))

    def _hashes(self, X: pd.DataFrame) -> Array:
        """Return a 64-bit hash of each row's category, or pair of categories."""
        names = [self.name] if self.other is None else [self.name, self.other]
        return pd.util.hash_pandas_object(columns_of(X, names), index=False).to_numpy()


# Sparse features that a person can check: which words a text contains.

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
        The words that are in at least `NAMED_ROWS` training rows, most frequent first.
    rarity : ndarray
        Their inverse document frequencies.
    """

    def __init__(self, name: object) -> None:
        self.name = name

    def fit_transform(self, X: pd.DataFrame) -> sparse.csr_array:
        """Learn the words, and return which of them each row has."""
        by_row = self._words_by_row(X)
        counts = Counter(word for words in by_row for word in words)
        repeated = [word for word, count in counts.items() if count >= NAMED_ROWS]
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


# Reducing many sparse features, of a text or of thousands of categories, to one score.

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
