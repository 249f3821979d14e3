"""Reading a log of events, which has an entity and a time in each row."""

from pathlib import Path

import pandas as pd

from rarefold._core.errors import RarefoldError, listing
from rarefold.reading.any_file import read_cells
from rarefold.schema.parsing import parse
from rarefold.schema.schema import Schema


def read_event_log(path: Path, schema: Schema) -> pd.DataFrame:
    """Return the log's entity and time columns, conformed as the training table's are.

    They have the table's names. In a log of just two columns, the time may have any name.
    """
    assert schema.entity and schema.time
    parser = schema.parser(expected=[schema.entity, schema.time])
    cells = read_cells(path, parser.reading)
    names = cells.names
    spellings = {name: schema.reading.find(name, names) for name in (schema.entity, schema.time)}
    if spellings[schema.entity] and len(names) == 2:
        spellings[schema.time] = next(name for name in names if name != spellings[schema.entity])
    if absent := [name for name, spelling in spellings.items() if not spelling]:
        raise RarefoldError(
            f"The log of events {path} has no column {listing(absent)}. It has {listing(names)}. "
            "Name its entity and its time as in the table."
        )
    kinds = dict(zip(map(str, spellings.values()), (parse.TEXT, schema.time_kind), strict=True))
    if schema.clock and (clock := schema.reading.find(schema.clock, names)) and len(names) > 2:
        spellings[schema.clock] = clock
        kinds[clock] = parse.TEXT
    table = parser.parse(cells, kinds)[list(kinds)].set_axis(list(spellings), axis=1)
    log = pd.DataFrame(
        {name: values.array for name, values in schema.conform_context(table).items()}
    )
    if log.empty:
        raise RarefoldError(f"The log of events {path} has no rows.")
    for name, values in log.items():
        if values.isna().any():
            row = table.index[values.isna().to_numpy()][0]
            raise RarefoldError(f"Row {row} of {path} has no {name!r}. Every event needs one.")
    return log
