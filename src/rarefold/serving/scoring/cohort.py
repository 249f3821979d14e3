"""A report on labelled rows from elsewhere. Nothing is fitted on them."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, warn
from rarefold.evaluation.judged import Judged
from rarefold.evaluation.summary import evaluate
from rarefold.model.rare_classifier import RareClassifier
from rarefold.parameters.params import Evaluate
from rarefold.project.data.held_out_rows import SPLIT
from rarefold.project.data.overlap import MAX_DUPLICATE_RATE, row_keys
from rarefold.project.data.row_files import columns_for
from rarefold.project.data.rows import numbered, read_batch
from rarefold.project.run.assessment import write_results
from rarefold.reading.any_file import read_pieces
from rarefold.schema.repeats import find_units, number_copies


def evaluate_file(
    model: RareClassifier, version: Path, path: Path, out: Path, wanted: Evaluate, **reading: Any
) -> dict[str, Any]:
    """Write the report and the metrics into `out`. `version` is the folder of the model's file."""
    model.require_usable()
    if out.exists() and not out.is_dir():
        raise RarefoldError(f"--out must name a folder, and {out} is a file.")
    schema, parser = model.schema_, model.schema_.parser(**reading)
    names = next(read_pieces(path, parser.reading, schema.axis)).names
    has_context = all(schema.reading.find(name, names) for name in schema.context)
    typed, unlabelled = read_batch(path, schema, parser, has_context or model.reads_neighbours)
    rows = numbered(schema.conform(typed), schema, 0)
    codes, doubts = rows[schema.target].to_numpy(), []
    if schema.target_type.has_rare_rows and len(np.unique(np.isin(codes, schema.rare))) < 2:
        raise RarefoldError(f"{path} must have both rare and common rows to judge a model by.")
    groups = rows[schema.group] if schema.group and has_context else None
    units = find_units(number_copies(rows[list(schema.columns)], codes), groups)
    if unlabelled:
        doubts.append(f"{unlabelled:,} row(s) have no label, and are left out.")
    if schema.group and groups is None:
        doubts.append(f"The file has no {schema.group!r}, so the intervals take each row alone.")
    if has_context and (count := _trained_on(rows, model, version)):
        doubts.append(
            f"{count:,} of these rows are among the training rows, which flatters the model."
        )
    judged, check = Judged.by(model, rows, units), model.batch_check()
    check.add(rows, judged.alarms)
    for doubt in (doubts := doubts + check.findings()):
        warn(doubt)

    name = "the model" if model.version_ is None else f"version {model.version_}"
    split = {"train": 0, "test": len(rows), "set_aside": 0, "rounds": 0, "model": name}
    summary: dict[str, Any] = dict.fromkeys(("profile", "synthetic", "helped"))
    summary |= {"split": split, "checks": {}, "doubts": doubts}
    files = {0: (path, parser.reading)}
    read_columns = partial(columns_for, rows, schema=schema, files=files, key="evaluate.by")
    summary |= evaluate(model, judged, rows, rows, wanted, read_columns)
    summary["metrics"] |= {} if model.version_ is None else {"version": model.version_}
    write_results(out, model, str(path), summary)
    return summary["metrics"]


def _trained_on(rows: pd.DataFrame, model: RareClassifier, version: Path) -> int:
    """How many of the rows the model was trained on, where its version says and chance does not."""
    if not (version / SPLIT).exists():
        return 0
    recorded = pd.read_parquet(version / SPLIT, columns=["key", "side"])
    known = np.isin(row_keys(rows, model.schema_), recorded["key"][recorded["side"] == "train"])
    repeats = rows[list(model.schema_.columns)].duplicated().mean()
    return int(known.sum()) if repeats < MAX_DUPLICATE_RATE else 0
