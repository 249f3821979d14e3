"""The columns that a model relies on most."""

from itertools import chain

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array, at_most, evenly, generator, side_by_side, without_columns
from rarefold.model.rare_classifier import RareClassifier
from rarefold.schema.targets.metrics import one_against_rest

TRIED, SHOWN = 30, 12
ROWS, FEWEST_ROWS, CELLS = 400, 60, 400_000


def column_importance(
    model: RareClassifier, train: pd.DataFrame, test: pd.DataFrame
) -> list[tuple[str, float]]:
    leading = leading_bands(shares_lost(model, train, test))
    return [(band_name(names), share) for names, share in leading.items()]


def leading_bands(lost: dict[tuple[str, ...], float]) -> dict[tuple[str, ...], float]:
    ranked = sorted(lost.items(), key=lambda pair: -pair[1])[:SHOWN]
    return {names: share for names, share in ranked if share >= 0.005}


def band_name(names: tuple[str, ...]) -> str:
    return " to ".join(dict.fromkeys([names[0], names[-1]]))


def shares_lost(
    model: RareClassifier, train: pd.DataFrame, test: pd.DataFrame
) -> dict[tuple[str, ...], float]:
    """The share of the gap between the classes' mean scores that is lost by shuffling a column.

    Unlike a fall in AUC, that is steady with few rare rows and does not saturate. A spectrum is
    shuffled in bands, and a wide table in the columns that differ most between training classes.
    """
    rng, target, size = generator(0), model.schema_.target, len(model.classes_)
    each = [np.flatnonzero(test[target] == code) for code in range(size)]
    count = int(np.clip(CELLS // len(model.columns), FEWEST_ROWS, ROWS)) // size
    # Few rare rows are repeated, so that each meets several shuffles.
    chosen = np.concatenate(
        [
            np.resize(at_most(members, count, rng), max(20, count))
            for members in each
            if len(members)
        ]
    )
    rows = test.iloc[chosen][model.columns].reset_index(drop=True)
    codes = test[target].to_numpy()[chosen]
    bands = _bands(model, train)

    def shuffled_in(names: list[str]) -> pd.DataFrame:
        moved = rows[names].iloc[rng.permutation(len(rows))].reset_index(drop=True)
        return side_by_side([without_columns(rows, names), moved], model.columns)

    tables = chain([rows], map(shuffled_in, bands))
    if model.reads_neighbours or rows.size > CELLS / 10:
        scores = [model.scores(table) for table in tables]
    else:
        scores = np.split(model.scores(pd.concat(tables, ignore_index=True)), 1 + len(bands))
    whole, *shuffled = (_gap(codes, part) for part in scores)
    if whole <= 0:
        return {}
    return {tuple(names): 1 - gap / whole for names, gap in zip(bands, shuffled, strict=True)}


def _gap(codes: Array, scores: Array) -> float:
    sides = one_against_rest(codes, scores)
    return float(np.mean([score[truth].mean() - score[~truth].mean() for _, truth, score in sides]))


def _bands(model: RareClassifier, train: pd.DataFrame) -> list[list[str]]:
    schema = model.schema_
    channels = schema.channels if len(schema.columns) > TRIED else []
    others = schema.columns.keys() - {*channels, schema.live_time}
    names = [name for name in schema.columns if name in others]
    if len(names) > TRIED:
        # Ranks say little of text and categories, so those are always tried.
        numbers = [name for name in names if schema.features[name] == "number"]
        rows = train.iloc[evenly(len(train), 50_000)]
        ranks = rows[numbers].rank(pct=True, na_option="top")
        means = ranks.groupby(rows[schema.target].to_numpy()).mean()
        differences = pd.Series(means.to_numpy().std(axis=0), means.columns)
        words = [name for name in names if schema.features[name] != "number"][: 2 * TRIED]
        names = [*differences.nlargest(TRIED).index, *words]
    bands = np.array_split(np.array(channels, dtype=object), TRIED) if channels else []
    return [band.tolist() for band in bands if len(band)] + [[name] for name in names]
