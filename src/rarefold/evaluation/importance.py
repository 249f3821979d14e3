"""Permutation importance: the columns that a model relies on most."""

from itertools import chain

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array, at_most, evenly, generator, side_by_side, without_columns
from rarefold.history.features import topic_of, topics
from rarefold.model.table_model import TableModel
from rarefold.schema.schema import Schema
from rarefold.schema.targets.metrics import one_against_rest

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


def column_importance(
    model: TableModel, train: pd.DataFrame, test: pd.DataFrame
) -> list[tuple[str, float]]:
    """Return (name, permutation importance) for the most important columns, the highest first."""
    leading = top_importances(permutation_importances(model, train, test))
    return [(band_name(names, model.schema_), importance) for names, importance in leading.items()]


def top_importances(lost: dict[tuple[str, ...], float]) -> dict[tuple[str, ...], float]:
    """Return the largest of the `permutation_importances`, in order, without negligible ones."""
    ranked = sorted(lost.items(), key=lambda pair: -pair[1])[:MAX_SHOWN]
    return {names: importance for names, importance in ranked if importance >= MIN_IMPORTANCE}


def band_name(names: tuple[str, ...], schema: Schema | None = None) -> str:
    """Return a column's name, a history's topic, or "first to last" for a band of channels."""
    if schema and names[0] not in schema.given:
        return topic_of(names[0])
    return " to ".join(dict.fromkeys([names[0], names[-1]]))


def permutation_importances(
    model: TableModel, train: pd.DataFrame, test: pd.DataFrame
) -> dict[tuple[str, ...], float]:
    """Return the permutation importance of each column, or band of channels, on the test rows.

    It is the fraction of the difference between the classes' mean scores that is lost when the
    column is shuffled. Unlike a fall in AUC, that is steady with few rare rows and does not
    saturate. `train` only chooses which columns of a wide table to try. The result is empty if
    the model does not separate the classes at all.
    """
    rng = generator(0)
    target = model.schema_.target
    n_classes = len(model.schema_.classes)
    by_class = [np.flatnonzero(test[target] == code) for code in range(n_classes)]
    per_class = int(np.clip(MAX_CELLS // len(model.columns), MIN_ROWS, MAX_ROWS)) // n_classes
    # A small class's rows are repeated, so that each meets several shuffled values.
    chosen = np.concatenate(
        [
            np.resize(at_most(positions, per_class, rng), max(MIN_ROWS_PER_CLASS, per_class))
            for positions in by_class
            if len(positions)
        ]
    )
    rows = test.iloc[chosen][model.columns].reset_index(drop=True)
    codes = test[target].to_numpy()[chosen]
    bands = _bands(model, train)

    def with_shuffled(names: list[str]) -> pd.DataFrame:
        shuffled = rows[names].iloc[rng.permutation(len(rows))].reset_index(drop=True)
        return side_by_side([without_columns(rows, names), shuffled], model.columns)

    tables = chain([rows], map(with_shuffled, bands))
    # Small tables are quicker to score together, unless the imputer would read across them.
    if model.reads_neighbours or rows.size > MAX_CELLS / 10:
        scores = [model.ranking(model.scores(table)) for table in tables]
    else:
        together = model.ranking(model.scores(pd.concat(tables, ignore_index=True)))
        scores = np.split(together, 1 + len(bands))
    intact, *after_shuffles = (_class_separation(codes, table_scores) for table_scores in scores)
    if intact <= 0:
        return {}
    return {
        tuple(names): 1 - separation / intact
        for names, separation in zip(bands, after_shuffles, strict=True)
    }


def _class_separation(codes: Array, scores: Array) -> float:
    """Return a class's mean score minus that of the other rows, averaged over the classes."""
    problems = one_against_rest(codes, scores)
    return float(
        np.mean([score[truth].mean() - score[~truth].mean() for _, truth, score in problems])
    )


def _bands(model: TableModel, train: pd.DataFrame) -> list[list[str]]:
    """Return the sets of columns to shuffle together: bands, single columns and histories.

    Of a wide table's numeric columns, only those whose mean rank differs most between the training
    classes are kept.
    """
    schema = model.schema_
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
