"""Scoring a raw file, a piece at a time."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from tqdm import tqdm

from rarefold.errors import RarefoldError
from rarefold.recipe.fitting import PROGRESS_AFTER_SECONDS
from rarefold.recipe.model import Model, load_model
from rarefold.tables.cells import Cells
from rarefold.tables.sources import read_cells, read_pieces
from rarefold.tables.write import stream_csv, write_table

MOST_COPIED = 5


def predictions(model: Model, path: Path, **reading: Any) -> Iterator[pd.DataFrame]:
    """A row for each of the file's. Memory stays flat unless gaps are interpolated in time."""
    model.require_usable()
    parser = model.schema.parser(**reading)
    whole = model.reads_neighbours
    pieces = [read_cells(path, parser.reading)] if whole else read_pieces(path, parser.reading)
    with tqdm(desc="Predicting", unit=" rows", delay=PROGRESS_AFTER_SECONDS) as progress:
        for cells in pieces:
            probabilities = model.probabilities(model.prepare(cells, parser))
            found: dict[str, Any] = {
                "prediction": model.classes_[model.decision.predict(probabilities)]
            }
            if len(model.classes_) == 2:
                found["probability"] = probabilities[:, 1]
            else:
                found |= {
                    f"probability_{label}": one
                    for label, one in zip(model.classes_, probabilities.T, strict=True)
                }
            copied = {name: one for name, one in _identifiers(model, cells) if name not in found}
            yield pd.DataFrame({"row": cells.rows, **copied, **found})
            progress.update(len(cells.rows))


def _identifiers(model: Model, cells: Cells) -> list[tuple[str, Any]]:
    """Columns that the model does not use, by which a user finds a row again."""
    schema = model.schema
    wanted = [*schema.context, *([schema.clock] if schema.clock else []), *schema.left_out]
    present = [
        (name, found) for name in wanted if (found := schema.reading.find(name, cells.names))
    ]
    return [
        (name, cells.table[found].cast(pa.string()).to_pandas())
        for name, found in present[:MOST_COPIED]
    ]


def predict_file(model_path: Path, path: Path, output: Path | None, **reading: Any) -> int:
    """Write the predictions to `output` or standard output, and count them."""
    if (
        output
        and output.exists()
        and any(one.exists() and output.samefile(one) for one in (path, model_path))
    ):
        raise RarefoldError(
            f"{output} is one of the inputs, and would be lost. Name another output."
        )
    pieces = predictions(load_model(model_path), path, **reading)
    return write_table(pieces, output) if output else stream_csv(pieces, sys.stdout)
