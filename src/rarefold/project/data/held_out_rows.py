"""The record that each model version keeps of its rows and their held-out probabilities.

An update compares a new model with these probabilities, so it need not refit the old model.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array, evenly
from rarefold.metrics.live import SAMPLE, columns_checked_for_drift, habits
from rarefold.model.fitted import FittedModel
from rarefold.project.data.overlap import row_keys
from rarefold.project.data.rows import BATCH, ROW
from rarefold.project.data.split import TrainTestSplit
from rarefold.schema.sampled import STANDS_FOR, is_sampled, representative_rows, stands_for
from rarefold.schema.timeline import ticks

SPLIT = "split.parquet"
# Drift is measured against a subsample of the training rows. The cap on cells keeps the file small
# for wide tables, and the floor leaves enough rows to compare distributions.
SAMPLE_ROWS = 2_000
SAMPLE_CELLS = 200_000
MIN_SAMPLE_ROWS = 200
# From format 2, the sample's `attrs` have this number and the rows' `habits`.
SAMPLE_FORMAT = 2


def distinct_rows(split: TrainTestSplit) -> pd.DataFrame:
    """Return the training and test rows together, in file order, without the weighting copies."""
    rows = pd.concat([split.train[~split.train.index.duplicated()], split.test])
    return rows.sort_index(kind="stable")


def answers(split: TrainTestSplit, model: FittedModel) -> pd.DataFrame:
    """Return each row's key, batch, row number, side of the split and held-out probabilities.

    The rows are those of `distinct_rows`. A test row is scored by `model`, and a training row has
    its score from the model's folds, or NaN if it has none.
    """
    assert model.cross_fit is not None
    rows = distinct_rows(split)
    names = probability_names(model)
    in_folds = model.cross_fit.held_out
    # One head for all the folds, so that two versions' rankings are compared without its noise.
    out_of_fold = recorded(model, in_folds.blended(model.steps.member_weights))
    probabilities = pd.concat(
        [
            pd.DataFrame(recorded_for(model, split.test), split.test.index, names),
            pd.DataFrame(out_of_fold, split.train.index[in_folds.positions], names),
        ]
    )
    row_details = {
        "key": row_keys(rows, split.schema),
        "batch": rows[BATCH],
        "row": rows[ROW],
        "side": np.where(rows.index.isin(split.test.index), "test", "train"),
    } | ({STANDS_FOR: stands_for(rows)} if is_sampled(rows) else {})
    return pd.DataFrame(row_details).join(probabilities[~probabilities.index.duplicated()])


def probability_names(model: FittedModel) -> list[str]:
    """Return the names of the stored columns: one for each class index, and any forecasts'."""
    names = [f"probability_{index}" for index in range(len(model.schema.classes))]
    return names + model.task.forecast_names


def recorded(model: FittedModel, scores: Array) -> Array:
    """Return the stored columns for these uncalibrated scores."""
    return np.hstack([model.head.probabilities(scores), model.head.forecasts(scores)])


def recorded_for(model: FittedModel, rows: pd.DataFrame) -> Array:
    """Return the stored columns for conformed rows, of which there may be none."""
    if not len(rows):
        return np.empty((0, len(probability_names(model))))
    return recorded(model, model.scores(rows))


def save(folder: Path, split: TrainTestSplit, model: FittedModel) -> None:
    """Write the held-out probabilities, and a subsample of training rows for measuring drift."""
    answers(split, model).to_parquet(folder / SPLIT, index=False)
    drift_sample(split).to_parquet(folder / SAMPLE, index=False)


def drift_sample(split: TrainTestSplit) -> pd.DataFrame:
    """Return the rows that `drift` compares later ones with. Their `attrs` have their `habits`."""
    names = columns_checked_for_drift(split.schema)
    n_rows = int(np.clip(SAMPLE_CELLS // max(1, len(names)), MIN_SAMPLE_ROWS, SAMPLE_ROWS))
    rows = representative_rows(distinct_rows(split))
    subsample = rows[names].iloc[evenly(len(rows), n_rows)]
    subsample.attrs = {"format": SAMPLE_FORMAT, **_habits(split, rows, names)}
    return subsample


def _habits(split: TrainTestSplit, rows: pd.DataFrame, names: list[str]) -> dict[str, Any]:
    """Return the `habits` of these columns, in the order in which such rows come to be scored."""
    schema = split.schema
    entities = pd.factorize(rows[schema.entity])[0] if schema.entity else None
    order = rows[BATCH].to_numpy()
    if schema.time:
        order = np.nan_to_num(ticks(rows[schema.time]))
    elif split.task.keeps_row_order:
        order = np.arange(len(rows))
    if schema.timeline and not schema.timeline.shared_calendar:
        order = np.lexsort((order, entities)).argsort()  # type: ignore[arg-type]
    found = habits(rows[names], order, entities)
    # A category whose levels keep being replaced, as merchants are, must drift too.
    replaced = {name: 1.0 for name in names if schema.norms.get(name, {}).get("turnover")}
    return found | {"usual_drift": found.get("usual_drift", {}) | replaced}
