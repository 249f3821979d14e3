"""The columns that a model relies on most."""

import numpy as np
import pandas as pd

from rarefold.evaluation.metrics import one_against_rest
from rarefold.recipe.fitting import score_rows
from rarefold.recipe.model import Model
from rarefold.tables.columns import Array, at_most, evenly, generator

TRIED, SHOWN = 30, 12
ROWS = 400


def column_importance(
    model: Model, train: pd.DataFrame, test: pd.DataFrame
) -> list[tuple[str, float]]:
    """The share of the gap between the classes' mean scores that is lost by shuffling a column.

    Unlike a fall in AUC, that is steady with few rare rows and does not saturate. A spectrum is
    shuffled in bands, and a wide table in the columns that differ most between training classes.
    """
    rng, target, size = generator(0), model.schema.target, len(model.classes_)
    each = [np.flatnonzero(test[target] == code) for code in range(size)]
    # Few rare rows are repeated, so that each meets several shuffles.
    chosen = np.concatenate(
        [
            np.resize(at_most(one, ROWS // size, rng), max(20, ROWS // size))
            for one in each
            if len(one)
        ]
    )
    rows = test.iloc[chosen][model.columns].reset_index(drop=True)
    codes = test[target].to_numpy()[chosen]
    bands, tables = _bands(model, train), [rows]
    for names in bands.values():
        tables.append(rows.copy())
        tables[-1][names] = rows[names].iloc[rng.permutation(len(rows))].reset_index(drop=True)
    if model.reads_neighbours:
        scores = [score_rows(model.steps, table) for table in tables]
    else:
        scores = np.split(
            score_rows(model.steps, pd.concat(tables, ignore_index=True)), len(tables)
        )
    whole, *shuffled = (_gap(codes, one) for one in scores)
    lost = {name: 1 - gap / whole for name, gap in zip(bands, shuffled, strict=True) if whole > 0}
    return [one for one in sorted(lost.items(), key=lambda one: -one[1])[:SHOWN] if one[1] >= 0.005]


def _gap(codes: Array, scores: Array) -> float:
    sides = one_against_rest(codes, scores)
    return float(np.mean([score[truth].mean() - score[~truth].mean() for _, truth, score in sides]))


def _bands(model: Model, train: pd.DataFrame) -> dict[str, list[str]]:
    names = list(model.schema.features)
    if len(names) > TRIED and model.schema.is_spectrum:
        bands = [band.tolist() for band in np.array_split(np.array(names, dtype=object), TRIED)]
        return {band[0] if len(band) == 1 else f"{band[0]} to {band[-1]}": band for band in bands}
    if len(names) > TRIED:
        rows = train.iloc[evenly(len(train), 50_000)]
        ranks = rows[names].rank(pct=True, na_option="top")
        differences = ranks.groupby(rows[model.schema.target].to_numpy()).mean().std()
        names = list(differences.nlargest(TRIED).index)
    return {name: [name] for name in names}
