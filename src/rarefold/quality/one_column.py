"""What one column alone predicts, out of fold.

A column of any kind is first put into bins, with a bin for its missing values. Each row's class is
then predicted from the rows of its bin that are in other folds.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier

from rarefold._core.cross_fit import out_of_fold
from rarefold._core.numerics import Array
from rarefold.features.words import Words
from rarefold.schema.splits import Splitter

FOLDS = 5
# A class fills about this many bins of a number that separates it, so that the one bin which it
# shares with other classes costs little. A bin needs a few rows to be seen in other folds.
BINS_PER_CLASS = 16
MIN_ROWS_PER_BIN = 5
# A bin is taken to imply a class if this fraction of its training rows are of that class.
IMPLYING_FRACTION = 0.9
# A text that states its label does so in a few words. A merely informative one needs hundreds.
MOST_STATING_WORDS = 6
# A number is predicted closely if its rank is right to within this fraction of the rows,
RANK_TOLERANCE = 0.02
# or, in a small table, to within this many rows, since the nearest training row is not closer.
RANK_TOLERANCE_ROWS = 4


class Skill(NamedTuple):
    """How well a column predicts each class against the rest. Each field has an entry per class.

    Attributes
    ----------
    balanced_accuracy : ndarray
        The mean of the recall and the specificity.
    implied : ndarray
        The fraction of the class's rows that are in bins which imply it.
    precision : ndarray
        The fraction of the rows in those bins that are of the class.
    """

    balanced_accuracy: Array
    implied: Array
    precision: Array


@dataclass
class ClassJudge:
    """Measures what a column predicts of the classes, on a subsample that may favour rare ones.

    Attributes
    ----------
    codes, fold : ndarray
        Each subsampled row's class index, and its fold.
    table_counts : ndarray
        The rows of each class in the whole table.
    """

    codes: Array
    fold: Array
    table_counts: Array

    @classmethod
    def of(cls, codes: Array, units: Array, table_counts: Array) -> Self:
        """Return the judge whose folds keep each of the split groups `units` whole."""
        return cls(codes, Splitter(codes, units).fold_numbers(FOLDS, seed=0), table_counts)

    def __post_init__(self) -> None:
        self.counts = np.bincount(self.codes)
        self.rows_per_bin = max(MIN_ROWS_PER_BIN, self.counts.min() // BINS_PER_CLASS)

    def of_bins(self, bins: Array) -> Skill:
        """Return the skill of predicting each row's class from its bin, which counts from 0."""
        shape = (FOLDS, bins.max() + 1, len(self.counts))
        cells = (self.fold * shape[1] + bins) * shape[2] + self.codes
        tested = np.bincount(cells, minlength=np.prod(shape)).reshape(shape)
        trained = tested.sum(axis=0) - tested
        # The bins that training saw only once say what to expect of those that it never saw.
        sizes = trained.sum(axis=2, keepdims=True)
        trained = np.where(sizes == 0, (trained * (sizes == 1)).sum(axis=1, keepdims=True), trained)
        rows_stood_for = self.table_counts / self.counts
        return self._skill(trained * rows_stood_for, tested * rows_stood_for)

    def of_numbers(self, values: Array) -> Skill:
        """Return the skill of bins of neighbouring values. Equal values share a bin."""
        bins = np.sort(values).searchsorted(values) // self.rows_per_bin + 1
        return self.of_bins(np.where(np.isnan(values), 0, bins))

    def of_categories(self, values: Array | pd.Series) -> Skill:
        """Return the skill of a bin for each distinct value."""
        return self.of_bins(pd.factorize(values)[0] + 1)

    def of_words(self, texts: pd.Series) -> Skill:
        """Return the skill of a small decision tree on the words that each text contains."""
        has_word = Words(texts.name).fit_transform(texts.to_frame()).astype(np.float32)
        if not has_word.shape[1] or not np.ptp(self.fold):  # no words, or one group holds every row
            return self.of_bins(np.zeros(len(texts), np.intp))
        tree = DecisionTreeClassifier(
            max_leaf_nodes=MOST_STATING_WORDS + len(self.counts) - 1,
            class_weight="balanced",
            random_state=0,
        )
        rows_stood_for = self.table_counts / self.counts
        own_class = np.eye(len(self.counts))[self.codes] * rows_stood_for

        def fit(train: Array) -> Array:
            """Return, for every row, the training rows of each class in its leaf."""
            leaves = tree.fit(has_word[train], self.codes[train]).apply(has_word)
            by_leaf = np.zeros((leaves.max() + 1, len(self.counts)))
            np.add.at(by_leaf, leaves[train], own_class[train])
            return by_leaf[leaves]

        folds = [
            (np.flatnonzero(self.fold != fold), np.flatnonzero(self.fold == fold))
            for fold in np.unique(self.fold)
        ]
        return self._skill(out_of_fold(fit, lambda by_row, test: by_row[test], folds), own_class)

    def _skill(self, trained: Array, tested: Array) -> Skill:
        """Return the skill, from each cell's training rows and test rows of each class."""
        trained = trained.reshape(-1, len(self.counts))
        tested = tested.reshape(trained.shape)
        n_trained = trained.sum(axis=1, keepdims=True)
        others = tested.sum(axis=1, keepdims=True) - tested
        n_class = self.table_counts
        n_others = n_class.sum() - n_class
        is_predicted = trained * n_others > (n_trained - trained) * n_class
        recall = (is_predicted * tested).sum(axis=0) / n_class
        false_alarm_rate = (is_predicted * others).sum(axis=0) / n_others
        implies = trained > IMPLYING_FRACTION * n_trained
        n_right = (implies * tested).sum(axis=0)
        n_implied = n_right + (implies * others).sum(axis=0)
        return Skill(
            (recall + 1 - false_alarm_rate) / 2,
            n_right / n_class,
            n_right / np.maximum(n_implied, 1),
        )


def agreement_with_number(values: Array, target: Array, fold: Array) -> float:
    """Return how often a column predicts a numeric target closely, from 0 for chance to 1.

    A row's prediction is the target of the row in another fold whose value is nearest, so the
    column may be in any unit or on any scale. Chance is what the best constant would get right.
    """
    ordered = np.sort(target)
    # Twice the mean rank of a run of equal values.
    ranks = ordered.searchsorted(target) + ordered.searchsorted(target, "right")
    tolerance = 2 * max(RANK_TOLERANCE * len(target), RANK_TOLERANCE_ROWS)
    order = np.argsort(values, kind="stable")
    n_close = 0
    for number in np.unique(fold):
        train = order[fold[order] != number]
        if not len(train):
            return 0.0
        test = np.flatnonzero(fold == number)
        known = values[train]
        nearest = ((known[1:] + known[:-1]) / 2).searchsorted(values[test])
        # Of a run of equal values, the first stands for all.
        nearest = train[known.searchsorted(known[nearest])]
        n_close += int((np.abs(ranks[nearest] - ranks[test]) <= tolerance).sum())
    ranks = np.sort(ranks)
    n_by_chance = (ranks.searchsorted(ranks + 2 * tolerance, "right") - np.arange(len(ranks))).max()
    return float((n_close - n_by_chance) / max(1, len(ranks) - n_by_chance))
