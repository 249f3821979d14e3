"""Reading columns that the model does not use, such as an id, back from the rows' own files."""

from pathlib import Path

import pandas as pd

from rarefold.parameters.params import Params
from rarefold.project.data.rows import BATCH, ROW, SUPPLIED, batch_parser
from rarefold.project.data.split import TrainTestSplit
from rarefold.project.layout import Project
from rarefold.reading.inputs import read_cells
from rarefold.schema.parsing.options import Reading
from rarefold.schema.parsing.parse import TEXT, Parser
from rarefold.schema.sampled import is_sampled
from rarefold.schema.schema import Schema
from rarefold.schema.source import settings_of

# For each batch number, the file's path and its reading options.
Files = dict[int, tuple[Path, Reading]]


def files_of(project: Project, params: Params, split: TrainTestSplit) -> Files:
    """Return the files that the split's rows came from, with reading options, by batch number."""
    files = {0: (project.root / params.data.path, settings_of(params.data)[0])}
    for number, batch in enumerate(split.batches, start=1):
        reading = batch_parser(split.schema, batch["reading"]).reading
        files[number] = project.batches / batch["file"], reading
    if params.data.test:
        files[SUPPLIED] = project.root / params.data.test, split.schema.parser().reading
    return files


def columns_for(
    rows: pd.DataFrame, names: list[str], schema: Schema, files: Files, key: str
) -> pd.DataFrame:
    """Return the named columns for these rows, reading from `files` any that `rows` lacks.

    `key` is the parameter that asked for the columns, such as "evaluate.by". Errors name it.
    """
    available = [name for name in (*schema.given, *schema.context) if name in rows]
    spellings = {name: schema.reading.find(name, available) for name in names}
    columns = {name: rows[spelling] for name, spelling in spellings.items() if spelling}
    to_read = [name for name in names if name not in columns]
    if to_read:
        origins = rows[[BATCH, ROW]][~rows.index.duplicated()]
        by_file = [
            _read_columns(
                *files[number], to_read, schema, key, batch_rows[ROW] if is_sampled(rows) else None
            )
            .loc[batch_rows[ROW]]
            .set_axis(batch_rows.index)
            for number, batch_rows in origins.groupby(BATCH)
        ]
        columns |= dict(pd.concat(by_file).loc[rows.index].items())
    return pd.DataFrame({name: columns[name].array for name in names}, rows.index)


def _read_columns(
    path: Path, reading: Reading, names: list[str], schema: Schema, key: str, rows: pd.Series | None
) -> pd.DataFrame:
    """Return the named columns of one file. Text is normalised as categories are, except an id.

    Of a large file, only the `rows` with these numbers are read.
    """
    cells = read_cells(path, reading, schema.axis, rows)
    spellings = [
        schema.reading.require(key, name, cells.names, f"column in {path.name}") for name in names
    ]
    text_columns = [str(name) for name in (schema.id, *schema.reading.categorical)]
    kinds = {name: TEXT if schema.reading.find(name, text_columns) else None for name in spellings}
    table = Parser(reading).parse(cells, kinds)[spellings].set_axis(names, axis=1)
    for name in table.select_dtypes("category"):
        text = table[name].astype("str")
        if key != "data.id":
            text = text.map(schema.reading.fold, na_action="ignore")
        table[name] = text
    return table
