"""What a transforming stage leaves for the next: both parts, and its fitted step."""

from pathlib import Path
from typing import Any

import pandas as pd

from rarefold.model.storage import dump_object, load_object

SYNTHETIC, SEED_ROW = "rarefold:synthetic", "rarefold:seed_row"


def save_step(folder: Path, step: Any, train: pd.DataFrame, test: pd.DataFrame) -> None:
    folder.mkdir(exist_ok=True)
    train.to_parquet(folder / "train.parquet")
    test.to_parquet(folder / "test.parquet")
    dump_object(step, folder / "step.skops")


def load_step(folder: Path, trusted: list[str]) -> Any:
    path = folder / "step.skops"
    return load_object(path.read_bytes(), path, trusted)
