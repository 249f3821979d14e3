"""A version's record of its rows: each one's side, and its answer while it was held out."""

from pathlib import Path

import numpy as np
import pandas as pd

from rarefold._core.numerics import evenly
from rarefold.evaluation.drift import SAMPLE, drifting_columns
from rarefold.model.held_out import HeldOut
from rarefold.model.rare_classifier import RareClassifier
from rarefold.project.data.overlap import row_keys
from rarefold.project.data.rows import BATCH, ROW
from rarefold.project.data.split import TrainTestSplit

SPLIT = "split.parquet"
SAMPLE_ROWS, SAMPLE_CELLS = 2_000, 200_000


def distinct_rows(split: TrainTestSplit) -> pd.DataFrame:
    """Both sides, in the order of their files."""
    rows = pd.concat([split.train[~split.train.index.duplicated()], split.test])
    return rows.sort_index(kind="stable")


def answers(split: TrainTestSplit, model: RareClassifier, held_out: HeldOut | None) -> pd.DataFrame:
    """For each of `distinct_rows`. A training row that was in no fold has no probabilities."""
    rows, names = distinct_rows(split), probability_names(model)
    parts = [pd.DataFrame(model.probabilities(split.test), split.test.index, names)]
    if held_out is not None:
        in_folds = model.calibrate(held_out.scores)
        parts.append(pd.DataFrame(in_folds, split.train.index[held_out.positions], names))
    known = {
        "key": row_keys(rows, split.schema),
        "batch": rows[BATCH],
        "row": rows[ROW],
        "side": np.where(rows.index.isin(split.test.index), "test", "train"),
    }
    scored = pd.concat(parts)
    return pd.DataFrame(known).join(scored[~scored.index.duplicated()])


def probability_names(model: RareClassifier) -> list[str]:
    return [f"probability_{code}" for code in range(len(model.schema_.classes))]


def save(
    folder: Path, split: TrainTestSplit, model: RareClassifier, held_out: HeldOut | None
) -> None:
    answers(split, model, held_out).to_parquet(folder / SPLIT, index=False)
    names = drifting_columns(split.schema)
    count = int(np.clip(SAMPLE_CELLS // max(1, len(names)), 200, SAMPLE_ROWS))
    split.train[names].iloc[evenly(len(split.train), count)].to_parquet(
        folder / SAMPLE, index=False
    )
