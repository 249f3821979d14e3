"""The columns that a model relies on most, and which way each moves the risk."""

from collections.abc import Iterable
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.numerics import (
    Array,
    at_most,
    evenly,
    generator,
    side_by_side,
    without_columns,
)
from rarefold._core.parallel import run_fits
from rarefold.history.features import topic_of, topics
from rarefold.metrics.classification import one_against_rest
from rarefold.metrics.subgroups import nameable, people_of
from rarefold.model.fitted import FittedModel
from rarefold.schema.column import CATEGORY, DATE, FLAG, FREE_TEXT, HISTORY
from rarefold.schema.sampled import evened, is_sampled, stands_for
from rarefold.schema.schema import Schema

# Permutation importance: the columns that a model relies on most.

# Each shuffle costs one scoring of the rows, so only this many bands or numeric columns are tried.
MAX_SHUFFLED = 30
# The report shows this many, of those whose importance would not round to 0%.
MAX_SHOWN = 12
MIN_IMPORTANCE = 0.005
# As many test rows are scored as fit in `MAX_CELLS`, within these limits. More would give steadier
# importances, and take longer.
MIN_ROWS, MAX_ROWS = 60, 400
MAX_CELLS = 400_000
MIN_ROWS_PER_CLASS = 20
# The training rows on which a wide table's columns are screened.
SCREENING_ROWS = 50_000

# The importance of each column, or of each band of columns that were shuffled together.
Importances = dict[tuple[str, ...], float]


def top_importances(lost: Importances) -> Importances:
    """Return the largest of the `permutation_importances`, in order, without negligible ones."""
    ranked = sorted(lost.items(), key=lambda pair: -pair[1])[:MAX_SHOWN]
    return {names: importance for names, importance in ranked if importance >= MIN_IMPORTANCE}


def band_name(names: tuple[str, ...], schema: Schema | None = None) -> str:
    """Return a column's name, a history's topic, or "first to last" for a band of channels."""
    if schema and names[0] not in schema.given:
        return topic_of(names[0])
    return " to ".join(dict.fromkeys([names[0], names[-1]]))


def permutation_importances(
    tests: list[tuple[FittedModel, pd.DataFrame]],
    train: pd.DataFrame,
    bands: list[list[str]] | None = None,
) -> Importances:
    """Return the permutation importance of each column, or band of channels.

    It is the fraction of the difference between the classes' mean scores that is lost when the
    column is shuffled. Unlike a fall in AUC, that is steady with few rare rows and does not
    saturate. Each of `tests` is a model with rows that it has not learned, and they are pooled.
    `train` only chooses which columns of a wide table to try, unless the `bands` are given. The
    result is empty if the models do not separate the classes at all.
    """
    if not tests:
        return {}
    schema = tests[0][0].schema
    n_rows = int(np.clip(MAX_CELLS // len(schema.columns), MIN_ROWS, MAX_ROWS))
    per_class = -(-max(MIN_ROWS_PER_CLASS, n_rows // len(schema.classes)) // len(tests))
    bands = bands or _bands(schema, train)
    jobs = [partial(_shuffled_scores, *test, bands, per_class) for test in tests]
    codes, scores = zip(*run_fits(jobs, train.iloc[:n_rows], "Shuffling columns"), strict=True)
    if not np.ptp(all_codes := np.concatenate(codes)):
        return {}
    intact, *after_shuffles = (
        _class_separation(all_codes, table_scores) for table_scores in np.concatenate(scores, 1)
    )
    if intact <= 0:
        return {}
    return {
        tuple(names): 1 - separation / intact
        for names, separation in zip(bands, after_shuffles, strict=True)
    }


def _shuffled_scores(
    model: FittedModel, test: pd.DataFrame, bands: list[list[str]], per_class: int
) -> tuple[Array, Array]:
    """Return some rows' class indices, and their scores: intact, and with each band shuffled."""
    rng = generator(0)
    if is_sampled(test):
        test = test.iloc[evened(stands_for(test), test[model.schema.target].to_numpy())]
    codes = test[model.schema.target].to_numpy()
    columns = model.steps.inputs
    # A small class's rows are repeated, so that each meets several shuffled values.
    by_class = [np.flatnonzero(codes == code) for code in np.unique(codes)]
    chosen = np.concatenate([np.resize(at_most(at, per_class, rng), per_class) for at in by_class])
    rows = test.iloc[chosen][columns].reset_index(drop=True)

    def with_shuffled(names: list[str]) -> pd.DataFrame:
        shuffled = rows[names].iloc[rng.permutation(len(rows))].reset_index(drop=True)
        return side_by_side([without_columns(rows, names), shuffled], columns)

    tables: Iterable[pd.DataFrame] = chain([rows], map(with_shuffled, bands))
    # Small tables are quicker to score together, unless the imputer would read across them.
    if not model.reads_neighbours and rows.size <= MAX_CELLS / 4:
        tables = [pd.concat(tables, ignore_index=True)]
    scores = np.concatenate([model.head.ranking(model.scores(table)) for table in tables])
    return codes[chosen], np.array(np.split(scores, 1 + len(bands)))


def _class_separation(codes: Array, scores: Array) -> float:
    """Return a class's mean score minus that of the other rows, averaged over the classes."""
    problems = one_against_rest(codes, scores)
    return float(
        np.mean([score[truth].mean() - score[~truth].mean() for _, truth, score in problems])
    )


def _bands(schema: Schema, train: pd.DataFrame) -> list[list[str]]:
    """Return the sets of columns to shuffle together: bands, single columns and histories.

    Of a wide table's numeric columns, only those whose mean rank differs most between the training
    classes are kept.
    """
    channels = schema.channels if len(schema.columns) > MAX_SHUFFLED else []
    others = schema.given.keys() - {*channels, schema.live_time}
    names = [name for name in schema.given if name in others]
    if len(names) > MAX_SHUFFLED:
        # Ranks say little of text and categories, so those are not screened.
        numeric = [name for name in names if schema.features[name] == "number"]
        rows = train.iloc[evenly(len(train), SCREENING_ROWS)]
        ranks = rows[numeric].rank(pct=True, na_option="top")
        means = ranks.groupby(rows[schema.target].to_numpy()).mean()
        differences = pd.Series(means.to_numpy().std(axis=0), means.columns)
        non_numeric = [name for name in names if schema.features[name] != "number"][
            : 2 * MAX_SHUFFLED
        ]
        names = [*differences.nlargest(MAX_SHUFFLED).index, *non_numeric]
    bands = np.array_split(np.array(channels, dtype=object), MAX_SHUFFLED) if channels else []
    singles = [[name] for name in names]
    return [band.tolist() for band in bands if len(band)] + singles + list(topics(schema).values())


# Partial dependence: which way a column moves the risk when the other columns stay fixed.

# The values to try come from a subsample of this many rows.
SUBSAMPLE_ROWS = 20_000
# Only a curve's direction is reported, so it is averaged over few rows: as many as fit in
# `BACKGROUND_CELLS`, within these limits.
MIN_BACKGROUND_ROWS, MAX_BACKGROUND_ROWS = 5, 40
BACKGROUND_CELLS = 40_000
# The values tried are a column's most frequent categories, or these quantiles.
MAX_CATEGORIES = 8
QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
# A turn in the curve counts when it is this fraction of the curve's whole range.
NOTABLE_TURN = 0.3


def directions(
    model: FittedModel, rows: pd.DataFrame, bands: list[tuple[str, ...]]
) -> dict[tuple[str, ...], str]:
    """Return a phrase such as "higher values raise the risk" for each of `bands`.

    A band is the name of one column, or the names of neighbouring channels that are changed
    together. The phrase describes its partial dependence on conformed `rows`.
    """
    schema = model.schema
    subsample = rows.iloc[evenly(len(rows), SUBSAMPLE_ROWS)]
    grids = {names: _grid(model, subsample, names) for names in bands}
    grids = {names: grid for names, grid in grids.items() if len(grid) > 1}
    if not grids:
        return {}
    n_rows = np.clip(
        BACKGROUND_CELLS // subsample.shape[1], MIN_BACKGROUND_ROWS, MAX_BACKGROUND_ROWS
    )
    # Values are changed after imputation, so that an imputer does not carry them into other rows.
    background = model.prepare(subsample.iloc[evenly(len(subsample), n_rows)])
    # One table has a copy of the background rows for each value of each band.
    sizes = [len(grid) * len(background) for grid in grids.values()]
    table = background.iloc[np.arange(sum(sizes)) % len(background)].reset_index(drop=True)
    for (names, grid), end, size in zip(grids.items(), np.cumsum(sizes), sizes, strict=True):
        for name in names:
            column = table[name].copy()
            column.iloc[end - size : end] = grid[name].repeat(len(background)).array
            table[name] = column
    probabilities = model.prepared_probabilities(table)
    log_risk = np.log(probabilities[:, schema.rare].sum(axis=1) + 1e-300)
    mean_log_risk = log_risk.reshape(-1, len(background)).mean(axis=1)
    curves = np.split(mean_log_risk, np.cumsum([len(grid) for grid in grids.values()])[:-1])
    return {
        names: _describe_curve(schema.columns[names[0]].kind, grid[names[0]].tolist(), curve)
        for (names, grid), curve in zip(grids.items(), curves, strict=True)
    }


def _grid(model: FittedModel, rows: pd.DataFrame, names: tuple[str, ...]) -> pd.DataFrame:
    """Return the values at which to try a column or band, one set in each row."""
    kind = model.schema.columns[names[0]].kind
    if kind in (FREE_TEXT, HISTORY):
        return pd.DataFrame()
    if kind in (CATEGORY, FLAG):
        levels = nameable(rows[names[0]], people_of(rows, model.schema))
        return pd.DataFrame({names[0]: levels[:MAX_CATEGORIES]})
    values = (
        rows[list(names)].quantile(QUANTILES, interpolation="nearest").dropna().drop_duplicates()
    )
    # A column that is nearly always one value shows its effect only at its ends.
    return values if len(values) > 1 else rows[list(names)].agg(["min", "max"]).dropna()


def _describe_curve(kind: str, values: list[Any], curve: Array) -> str:
    """Return a phrase for the shape of a partial-dependence curve, or "" if it has none."""
    if np.ptp(curve) < 1e-6:
        return ""
    if kind in (CATEGORY, FLAG):
        highest, lowest = (
            f"{value:g}" if isinstance(value, float) else value
            for value in (values[curve.argmax()], values[curve.argmin()])
        )
        return f"highest risk at “{highest}”, lowest at “{lowest}”"
    if kind == DATE:
        return ""  # its weekday or month may count, and no direction says that
    ends = curve[[0, -1]]
    turn = NOTABLE_TURN * np.ptp(curve)
    if ends.min() - curve.min() > turn:
        return "both low and high values raise the risk"
    if curve.max() - ends.max() > turn:
        return "values in the middle raise the risk"
    return f"higher values {'raise' if ends[1] > ends[0] else 'lower'} the risk"
