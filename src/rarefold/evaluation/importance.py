"""Permutation importance: the columns that a model relies on most."""

from collections.abc import Iterable
from functools import partial
from itertools import chain

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array, at_most, evenly, generator, side_by_side, without_columns
from rarefold._core.parallel import run_fits
from rarefold.evaluation.metrics import one_against_rest
from rarefold.history.features import topic_of, topics
from rarefold.model.fitted import FittedModel
from rarefold.schema.schema import Schema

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
    tests: list[tuple[FittedModel, pd.DataFrame]], train: pd.DataFrame
) -> Importances:
    """Return the permutation importance of each column, or band of channels.

    It is the fraction of the difference between the classes' mean scores that is lost when the
    column is shuffled. Unlike a fall in AUC, that is steady with few rare rows and does not
    saturate. Each of `tests` is a model with rows that it has not learned, and they are pooled.
    `train` only chooses which columns of a wide table to try. The result is empty if the models do
    not separate the classes at all.
    """
    if not tests:
        return {}
    schema = tests[0][0].schema
    n_rows = int(np.clip(MAX_CELLS // len(schema.columns), MIN_ROWS, MAX_ROWS))
    per_class = -(-max(MIN_ROWS_PER_CLASS, n_rows // len(schema.classes)) // len(tests))
    bands = _bands(schema, train)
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
