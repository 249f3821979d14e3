"""The weighted sample that takes the place of a table with more than `data.max_rows` rows.

Figures and heads use every row with its weight. What cannot take weights gets a part of the rows:
`evened` ones to learn from, or `representative` ones to describe the table by.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array, generator
from rarefold.schema.schema import Schema
from rarefold.schema.splits import TrainingRows

# The column with the number of the table's rows that a sampled row stands for.
STANDS_FOR = "rarefold:stands_for"
# The largest class may have this many times the rows of any other, so that it stays the largest.
MAJORITY_PARTS = 1.5
# A limit on false alarms is lowered by this many standard errors of their weighted count.
MARGIN_ERRORS = 1.5
# A sample has hard rows if this share of its common rows weighs at most half of the usual. Beside
# them, a booster needs only one in so many of the others.
HARD_SHARE = 0.1
EASY_ROWS_PER_KEPT = 10
# The conformed rows that a sample of entities has left out, in pieces in order of time.
Pieces = Iterable[pd.DataFrame]


def stands_for(rows: pd.DataFrame) -> Array:
    """Return each row's weight in the sample, which is 1 if it was not sampled."""
    return rows[STANDS_FOR].fillna(1).to_numpy() if STANDS_FOR in rows else np.ones(len(rows))


def is_sampled(rows: pd.DataFrame) -> bool:
    return STANDS_FOR in rows and bool((rows[STANDS_FOR] > 1).any())


def draws(keys: Array, seed: int) -> Array:
    """Return a number from U(0, 1) for each whole number, whichever others come with it."""
    hashes = pd.util.hash_array(keys.astype(np.uint64) + np.uint64(seed << 32))
    return (hashes >> np.uint64(11)) / 2.0**53


def chances_for(counts: Array, most: float) -> Array:
    """Return each class's chance of being kept among `most` rows. The largest lose rows first.

    >>> chances_for(np.array([10, 9_000]), 100).tolist()
    [1.0, 0.01]
    """
    parts = np.where(np.arange(len(counts)) == counts.argmax(), MAJORITY_PARTS, 1)
    order = np.argsort(counts / parts)
    whole, shared = counts[order].cumsum() - counts[order], parts[order][::-1].cumsum()[::-1]
    return np.minimum(parts * ((most - whole) / shared).max() / np.maximum(counts, 1), 1)


def final_weights(drawn: Array, chances: Array, strata: Array, totals: Array, most: int) -> Array:
    """Return the rows' weights, with 0 for all but at most `most` whose draw is below its chance.

    A row that is sure to be kept stands for itself. The others add up to each stratum's total.
    """
    is_sure = chances >= 1
    priorities = np.where(is_sure, 0, drawn / chances)
    limit = min(1, np.partition(priorities, most)[most]) if len(drawn) > most else 1
    weights = (~is_sure & (priorities < limit)) / chances
    n_sure, n_drawn = (np.bincount(strata, each, len(totals)) for each in (is_sure, weights))
    return is_sure + weights * ((totals - n_sure) / np.maximum(n_drawn, 1))[strata]


def usual_weights(weights: Array, codes: Array) -> Array:
    """Return for each row the weight by which most of its class is represented."""
    usual = np.ones(len(weights))
    for code in np.unique(codes):
        own = weights[codes == code]
        if own.any():
            usual[codes == code] = np.quantile(own, 0.5, weights=own, method="inverted_cdf")
    return usual


def evened(weights: Array, codes: Array) -> Array:
    """Return the positions of a plain random sample of each class, with all the rare rows."""
    return np.flatnonzero(generator(0).random(len(codes)) * usual_weights(weights, codes) < weights)


def representative(weights: Array, codes: Array) -> Array:
    """Return the positions of a plain random sample of the whole table, with every class."""
    is_kept = generator(0).random(len(codes)) * usual_weights(weights, 0 * codes) < weights
    is_kept[np.unique(codes, return_index=True)[1]] = True
    return np.flatnonzero(is_kept)


def representative_rows(rows: pd.DataFrame, target: str | None = None) -> pd.DataFrame:
    """Return the `representative` rows of a sample, unweighted, or all of another table's."""
    if not is_sampled(rows):
        return rows
    codes = rows[target].to_numpy() if target else np.zeros(len(rows))
    return rows.iloc[representative(stands_for(rows), codes)].drop(columns=STANDS_FOR)


class SampledRows(TrainingRows):
    """Training rows whose weights are those of a sample."""

    weights: Array


def to_learn(rows: TrainingRows) -> TrainingRows:
    """Return the rows that a classifier is fitted on. Those of a sample are `evened`.

    Their rate of rare rows is too high, as in a case-control study, and the head corrects that.
    """
    if not isinstance(rows, SampledRows):
        return rows
    return replace(TrainingRows(**vars(rows.take(evened(rows.weights, rows.codes)))), weights=None)


def hard_table(
    rows: TrainingRows, learned: Array, encode: Callable[[pd.DataFrame], Array]
) -> tuple[Array, Array, Array] | None:
    """Return the matrix, classes and weights of a sample's rare and hard rows, and a few others.

    `learned` is the training matrix of `to_learn(rows)`. Without hard rows the result is None.
    """
    if not isinstance(rows, SampledRows) or rows.codes.max() > 1 or not rows.is_real.all():
        return None
    is_common = rows.codes == np.bincount(rows.codes, rows.weights).argmax()
    is_easy = is_common & (2 * rows.weights > usual_weights(rows.weights, rows.codes))
    if is_easy[is_common].mean() > 1 - HARD_SHARE:
        return None
    factors = np.where(is_easy, EASY_ROWS_PER_KEPT, 1)
    kept = np.flatnonzero(generator(1).random(len(rows)) * factors < 1)
    matrix = np.array(encode(rows.X.iloc[kept]))
    # The encoder has seen these rows' labels, so they need its out-of-fold features.
    _, here, there = np.intersect1d(kept, evened(rows.weights, rows.codes), return_indices=True)
    matrix[here] = learned[there]
    return matrix, rows.codes[kept], (rows.weights * factors)[kept]


def with_margin(rate: float, scores: Array, weights: Array) -> float:
    """Return a limit on false alarms, lowered for the chance in these few common rows."""
    ranked = weights[np.argsort(-scores, kind="stable")]
    allowed = rate * ranked.sum()
    alarms = ranked[ranked.cumsum() <= allowed]
    return rate / (1 + MARGIN_ERRORS * np.sqrt(alarms @ alarms) / (allowed or 1))


def described(schema: Schema, rows: TrainingRows) -> Schema:
    """Return `Schema.described`. Of a sample, only ranges and levels are those of all its rows."""
    whole = schema.described(rows.X, rows.codes)
    if not isinstance(rows, SampledRows):
        return whole
    fair = rows.take(representative(rows.weights, rows.codes))
    columns = {}
    for name, column in schema.described(fair.X, fair.codes).columns.items():
        known = whole.columns[name]
        ends: dict[str, Any] = {key: getattr(known, key) for key in ("low", "high", "has_outlier")}
        unseen = {level: 1 for level in known.levels if level not in column.levels}
        columns[name] = replace(column, levels=column.levels | unseen, **ends)
        if longest := whole.norms.get(name, {}).get("longest_gap"):
            whole.norms[name]["longest_gap"] = round(longest * rows.weights.max())
    return replace(whole, columns=columns, training_rows=len(fair))
