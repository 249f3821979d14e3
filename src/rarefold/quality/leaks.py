"""Finding the columns that give the label away, by what each alone predicts out of fold."""

import re
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier

from rarefold._core.numerics import Array, float_columns, out_of_fold
from rarefold.features.dates import MOST_PAIRED
from rarefold.features.sparse import Words
from rarefold.schema.column import CHANNEL, DATE, DURATION, FREE_TEXT, NUMBER, days_since_1970
from rarefold.schema.infer import numbers_the_rows
from rarefold.schema.schema import Schema
from rarefold.schema.splits import Splitter

# What one column alone predicts, out of fold.
# A column of any kind is first put into bins, with a bin for its missing values. Each row's class
# is then predicted from the rows of its bin that are in other folds.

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
    units : ndarray
        Each subsampled row's split group, which lies in one fold.
    """

    codes: Array
    fold: Array
    table_counts: Array
    units: Array

    @classmethod
    def of(cls, codes: Array, units: Array, table_counts: Array) -> Self:
        """Return the judge whose folds keep each of the split groups `units` whole."""
        return cls(codes, Splitter(codes, units).fold_numbers(FOLDS, seed=0), table_counts, units)

    def __post_init__(self) -> None:
        self.counts = np.bincount(self.codes)
        n_units = pd.Series(self.units).groupby(self.codes).nunique().min()
        self.rows_per_bin = max(MIN_ROWS_PER_BIN, n_units // BINS_PER_CLASS)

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
        # A bin that one group fills would be seen in no other fold.
        once = np.unique(values + 1j * self.units).real
        bins = once[~np.isnan(once)].searchsorted(values) // self.rows_per_bin + 1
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


# Finding the columns that give the label away, by what each alone predicts out of fold.

# A copy of the label with a few wrong cells reaches this. Of the public tables' sound columns, the
# best reach about 0.93.
LEAK_BALANCED_ACCURACY = 0.95
# A column that numbers the rows of one class measures nothing, so it should tell nothing.
COUNTER_BALANCED_ACCURACY = 0.6
# A cell that is written after the outcome may be written for only some cases. It is named if it
# implies a rare class for this fraction of that class's rows, and is nearly never wrong.
MIN_IMPLIED = 1 / 3
MIN_PRECISION = 0.99
MAJORITY_OVER_SECOND = 1.2
# Fewer rows than this can be told apart by chance. Half as many will do if all are implied.
MIN_ROWS = 10
# A copy of a numeric target with up to half of its cells wrong reaches this. Of the public tables'
# sound columns, the best reach about 0.35.
LEAK_AGREEMENT = 0.5
# A column is compared with a numeric target only where it has a value, in at least this many rows.
MIN_COMPARED_ROWS = 50


def leaking_columns(rows: pd.DataFrame, judge: ClassJudge, schema: Schema) -> list[str]:
    """Return the columns that alone predict a class nearly without fault.

    Channels are not checked, since one that holds a source's peak is the signal itself.
    """
    floats = _as_numbers(rows, schema)
    names = []
    for name, column in schema.columns.items():
        if column.kind == CHANNEL:
            continue
        if name in floats:
            is_leak = _number_leaks(floats[name], judge, schema.rare)
        else:
            skills = [judge.of_categories(rows[name]), judge.of_bins(_is_commonest(rows[name]))]
            # A category too may be a phrase with a word that tells, and a number that does not.
            if column.kind == FREE_TEXT or rows[name].nunique() > len(rows) / MIN_ROWS:
                skills.append(judge.of_words(rows[name]))
            is_leak = any(_gives_away(skill, judge, schema.rare) for skill in skills)
        if is_leak:
            names.append(name)
    return names


def copies_of_number(rows: pd.DataFrame, target: Array, units: Array, schema: Schema) -> list[str]:
    """Return the columns that alone predict a numeric target closely in most rows.

    `units` are the rows' split groups, which are kept within one fold.
    """
    fold = pd.util.hash_array(units) % FOLDS
    names = []
    for name, values in _as_numbers(rows, schema).items():
        known = np.isfinite(values)
        if known.sum() < MIN_COMPARED_ROWS:
            continue
        if agreement_with_number(values[known], target[known], fold[known]) >= LEAK_AGREEMENT:
            names.append(name)
    return names


def _as_numbers(rows: pd.DataFrame, schema: Schema) -> dict[str, Array]:
    """Return the columns that have an order, other than channels, as floats by name."""
    floats = float_columns(rows)
    floats |= {name: days_since_1970(rows[name]) for name in schema.of_kind(DATE)}
    return {
        name: floats[name]
        for name, column in schema.columns.items()
        if name in floats and column.kind != CHANNEL
    }


def _is_commonest(values: Array | pd.Series) -> Array:
    """Return 1 for the rows with the most frequent value, which may be a gap, and otherwise 0."""
    codes = pd.factorize(values)[0] + 1
    return (codes == np.bincount(codes).argmax()).astype(np.intp)


def _number_leaks(values: Array, judge: ClassJudge, rare: list[int]) -> bool:
    """Return whether a number gives a class away: by its size, as a code or count, or by a gap."""
    # A sound measurement may well single out one of several classes, or have an end where all rows
    # are rare. So its size counts only if it tells the majority class from all the others.
    # Among classes of about one size there is no majority, and it must tell them all.
    accuracies = judge.of_numbers(values).balanced_accuracy
    second, largest = np.sort(judge.table_counts)[-2:]
    has_majority = largest >= MAJORITY_OVER_SECOND * second
    accuracy = np.delete(accuracies, rare).max() if has_majority else accuracies.min()
    if accuracy >= LEAK_BALANCED_ACCURACY and judge.counts[rare].sum() >= MIN_ROWS:
        return True
    n_distinct = len(pd.unique(values))
    if n_distinct == len(values):
        return False
    # Each class's file had its own row numbers, and the rare class's end sooner.
    if accuracy >= COUNTER_BALANCED_ACCURACY and numbers_the_rows(
        pd.Series(values[judge.codes == judge.table_counts.argmax()])
    ):
        return True
    if _gives_away(judge.of_bins(_is_commonest(values)), judge, rare):
        return True
    are_codes = (values[np.isfinite(values)] % 1 == 0).all()
    return bool(are_codes and _is_accurate(judge.of_categories(values), judge))


def _is_accurate(skill: Skill, judge: ClassJudge) -> bool:
    is_large = np.minimum(judge.counts, judge.counts.sum() - judge.counts) >= MIN_ROWS
    return bool((skill.balanced_accuracy[is_large] >= LEAK_BALANCED_ACCURACY).any())


def _gives_away(skill: Skill, judge: ClassJudge, rare: list[int]) -> bool:
    """Return whether the skill is near perfect for a class, or certain for much of a rare one."""
    n_implied = np.round(skill.implied * judge.counts)
    is_enough = n_implied >= np.clip(judge.counts, MIN_ROWS // 2, MIN_ROWS)
    is_certain = is_enough & (skill.implied >= MIN_IMPLIED) & (skill.precision >= MIN_PRECISION)
    return _is_accurate(skill, judge) or bool(is_certain[rare].any())


# Recognising a column of follow-up time, which ends when the outcome happens.
# It predicts the outcome without being known beforehand, and seldom well enough to pass for a copy
# of the label. So it is recognised by its shape, and a name that speaks of time lowers what that
# takes.

_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|[\W_]+")
# Such a name can mean nothing else. A new row has no such time, however little it tells.
_SURELY_FOLLOW_UP = re.compile(
    r"\b((follow ?up|fu|surv\w*|os|pfs|dfs|rfs|efs) ?(time|days|months|years)|lenfol"
    r"|(time|days|months|years) (to|until) (event|death|failure))\b"
)
_FOLLOW_UP_NAME = re.compile(
    rf"{_SURELY_FOLLOW_UP.pattern}"
    r"|\b(follow ?up\w*|fu|survival|tte|censor\w*|last (seen|contact|known))\b"
)
_TIME_NAME = re.compile(r"(time|days?|weeks?|months?|years?|hours?|duration|tenure)\b")
# The least ROC AUC, with shorter times for the events, that is reported for a column named as
# follow-up, for one named as some time, and for any other. Below the first it does little harm.
MIN_AUC_NAMED = 0.6
MIN_AUC_TIME = 0.7
MIN_AUC_UNNAMED = 0.75
# The AUC must also be this many standard errors above chance.
MIN_STANDARD_ERRORS = 3
# A column with fewer distinct values is a grade or a count.
MIN_DISTINCT_VALUES = 12
# As fractions of the study's length: a tenth of the events come before the first of these, and a
# tenth after the second. A measurement's classes lie apart, or do not reach down to zero.
EARLY = 0.2
LATE = 0.4
# A study ends on a date, so its longest follow-up is little above the 95th percentile, and half of
# those without an event are followed for this fraction of its length. A measurement has a tail.
CEILING = 1.15
MIN_MEDIAN_FOLLOW_UP = 0.6
# A bounded scale has that shape too, but it has few steps or piles up at its lowest one.
MIN_EVENT_TIMES = 20
MOST_AT_FIRST_TIME = 0.1


def follow_up_columns(rows: pd.DataFrame, codes: Array, schema: Schema) -> list[str]:
    """Return the columns that seem to say how long each row was followed.

    Such a column is a number, a duration, or the later of two dates. `codes` are the rows' classes.
    """
    if schema.timeline:  # a time that grows with an entity's rows is known at each of them
        return []
    is_rare = np.isin(codes, schema.rare)
    floats = float_columns(rows)
    names = [
        name
        for name in schema.of_kind(NUMBER, DURATION)
        if _is_follow_up(floats[name], is_rare, name, schema.columns[name].kind == DURATION)
    ]
    days = {name: days_since_1970(rows[name]) for name in schema.of_kind(DATE)[:MOST_PAIRED]}
    for pair in combinations(days, 2):
        for start, end in (pair, pair[::-1]):
            if _is_follow_up(days[end] - days[start], is_rare, end, is_time=True):
                names.append(end)
    for name, values in days.items():
        is_named = _FOLLOW_UP_NAME.search(_spaced(name))
        if is_named and _is_follow_up(values - np.fmin.reduce(values), is_rare, name, True):
            names.append(name)
    return list(dict.fromkeys(names))


def _spaced(name: str) -> str:
    return _WORD_START.sub(" ", name).lower()


def _is_follow_up(values: Array, is_rare: Array, name: str, is_time: bool) -> bool:
    """Return whether the values look like times that end with an event or with the study."""
    is_known = np.isfinite(values)
    events = np.sort(values[is_known & is_rare])
    others = np.sort(values[is_known & ~is_rare])
    # A few negative times are slips in the dates.
    if not (len(events) and len(others)) or others[len(others) // 50] < 0:
        return False
    shorter = others.searchsorted(events) + others.searchsorted(events, "right")
    auc = 1 - shorter.mean() / (2 * len(others))
    standard_error = np.sqrt((1 / len(events) + 1 / len(others)) / 12)
    is_telling = abs(auc - 0.5) >= max(MIN_AUC_NAMED - 0.5, MIN_STANDARD_ERRORS * standard_error)
    if not (is_telling or _SURELY_FOLLOW_UP.search(_spaced(name))):
        return False
    if len(np.unique(values[is_known])) < MIN_DISTINCT_VALUES:
        return False
    if _FOLLOW_UP_NAME.search(_spaced(name)):
        return True
    if "age" in _spaced(name).split():  # it runs from 0 to a ceiling, and is known beforehand
        return False
    is_time = is_time or bool(_TIME_NAME.search(_spaced(name)))
    if is_time and auc < 0.5:  # the event may be the more common outcome
        events, others = others, events
        auc = 1 - auc
    median, length = np.quantile(others, [0.5, 0.95])
    early, late = np.quantile(events, [0.1, 0.9])
    if early > EARLY * length:
        return False
    if is_time:
        return bool(auc >= MIN_AUC_TIME)
    has_end = max(others[-1], events[-1]) <= CEILING * length
    is_spread = late >= LATE * length and median >= MIN_MEDIAN_FOLLOW_UP * length
    is_fine = len(np.unique(events)) >= min(MIN_EVENT_TIMES, len(events) / 2)
    is_fine &= (events == events[0]).mean() <= MOST_AT_FIRST_TIME
    return bool(auc >= MIN_AUC_UNNAMED and has_end and is_spread and is_fine)
