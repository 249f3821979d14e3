"""Going back to the files for columns that the model does not use."""

from pathlib import Path

import pandas as pd

from rarefold.parameters.params import Params
from rarefold.project.data.rows import BATCH, ROW, SUPPLIED, batch_parser
from rarefold.project.data.split import TrainTestSplit
from rarefold.project.layout import Project
from rarefold.reading.any_file import read_cells
from rarefold.schema.parsing.options import Reading
from rarefold.schema.parsing.parse import TEXT, Parser
from rarefold.schema.schema import Schema
from rarefold.schema.source import settings_of

# By the number of a batch: its file, and how that is read.
Files = dict[int, tuple[Path, Reading]]


def files_of(project: Project, params: Params, split: TrainTestSplit) -> Files:
    parser = split.schema.parser
    files = {0: (project.root / params.data.path, settings_of(params.data)[0])}
    for number, batch in enumerate(split.batches, start=1):
        files[number] = (
            project.batches / batch["file"],
            batch_parser(split.schema, batch["reading"]).reading,
        )
    if params.data.test:
        files[SUPPLIED] = project.root / params.data.test, parser().reading
    return files


def columns_for(
    rows: pd.DataFrame, names: list[str], schema: Schema, files: Files, key: str
) -> pd.DataFrame:
    """Those columns for these rows. `key` is the setting that names them."""
    known = [name for name in (*schema.columns, *schema.context) if name in rows]
    spelled = {name: schema.reading.find(name, known) for name in names}
    found = {name: rows[spelling] for name, spelling in spelled.items() if spelling}
    if others := [name for name in names if name not in found]:
        parts = [
            _read(*files[number], others, schema, key).loc[part[ROW]].set_axis(part.index)
            for number, part in rows[[BATCH, ROW]][~rows.index.duplicated()].groupby(BATCH)
        ]
        found |= dict(pd.concat(parts).loc[rows.index].items())
    return pd.DataFrame({name: found[name].array for name in names}, rows.index)


def _read(path: Path, reading: Reading, names: list[str], schema: Schema, key: str) -> pd.DataFrame:
    cells, fold = read_cells(path, reading, schema.axis), schema.reading.fold
    spelled = [
        schema.reading.require(key, name, cells.names, f"column in {path.name}") for name in names
    ]
    as_text = [schema.id, *schema.reading.categorical]
    kinds = {
        name: TEXT if schema.reading.find(name, map(str, as_text)) else None for name in spelled
    }
    table = Parser(reading).parse(cells, kinds)[spelled].set_axis(names, axis=1)
    for name in table.select_dtypes("category"):
        words = table[name].astype("str")
        table[name] = words if key == "data.id" else words.map(fold, na_action="ignore")
    return table
