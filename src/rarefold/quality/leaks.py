"""Finding the columns that give the label away, by what each alone predicts out of fold."""

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array, float_columns
from rarefold.quality.one_column import FOLDS, ClassJudge, Skill, agreement_with_number
from rarefold.schema.column import CHANNEL, DATE, FREE_TEXT, days_since_1970
from rarefold.schema.schema import Schema

# A copy of the label with a few wrong cells reaches this. Of the public tables' sound columns, the
# best reach about 0.93.
LEAK_BALANCED_ACCURACY = 0.95
# A cell that is written after the outcome may be written for only some cases. It is named if it
# implies a rare class for this fraction of that class's rows, and is nearly never wrong.
MIN_IMPLIED = 1 / 3
MIN_PRECISION = 0.99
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
    """Return whether a number gives a class away: by its size, as a code, or by being filled in."""
    # A sound measurement may well single out one of several classes, or have an end where all rows
    # are rare. So its size counts only if it tells the majority class from all the others.
    is_majority = np.ones(len(judge.counts), bool)
    is_majority[rare] = False
    accuracy = judge.of_numbers(values).balanced_accuracy[is_majority].max()
    if accuracy >= LEAK_BALANCED_ACCURACY and judge.counts[rare].sum() >= MIN_ROWS:
        return True
    n_distinct = len(pd.unique(values))
    if n_distinct == len(values):
        return False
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
