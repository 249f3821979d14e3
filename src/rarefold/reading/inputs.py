"""Reading a command's input: any file or folder, a training table, or a log of events."""

import csv
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, counted, listing, muted
from rarefold._core.findings import gathering, mended
from rarefold._core.numerics import Array
from rarefold.history.streams import timeline_of
from rarefold.reading.pilot import read_pilot
from rarefold.reading.read import with_kinds
from rarefold.reading.sources import read_table_pieces
from rarefold.reading.spectra import (
    has_labelled_columns,
    holds_spectra,
    read_columns_of_text,
    spectra_as_cells,
)
from rarefold.schema.parsing import parse
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.doubts import Doubt, doubt, doubting, is_doubting
from rarefold.schema.parsing.options import Reading
from rarefold.schema.parsing.parse import Parser
from rarefold.schema.schema import Schema
from rarefold.schema.source import Roles, Source

# Reading a command's input, which may be a table, or a file or folder of spectra.

# A larger file is not read a second time just to improve an error message.
MAX_PROBED_BYTES = 2**22
# A table that cannot be sampled is read whole up to this many cells, which take about 10 GB.
MAX_WHOLE_CELLS = 100_000_000


def read_pieces(path: Path, reading: Reading, axis: Array | None = None) -> Iterator[Cells]:
    """Yield the untyped rows of a table or of spectra, in chunks where the format allows.

    `axis` has the channel positions of a model of spectra. Spectra are resampled onto it.
    """
    if holds_spectra(path, reading) or (axis is not None and has_labelled_columns(path, reading)):
        return iter([spectra_as_cells(path, reading, axis)])
    return _table_pieces(path, reading)


def _table_pieces(path: Path, reading: Reading) -> Iterator[Cells]:
    """Yield a table's chunks. If it is refused and could be read as spectra, the error says so."""
    try:
        yield from read_table_pieces(path, reading)
    except RarefoldError as error:
        if not _has_spectra_in_columns(path, reading):
            raise
        raise RarefoldError(
            f"{path} has an axis in its first column. If the others are spectra, set "
            f"data.spectra_in_columns (--spectra-in-columns). As a table: {error}"
        ) from None


def _has_spectra_in_columns(path: Path, reading: Reading) -> bool:
    """Return whether a small text file holds an axis and columns of numbers."""
    if not path.is_file() or path.suffix.lower() not in (".txt", ".csv", ".tsv", ".dat"):
        return False
    with suppress(RarefoldError, csv.Error), muted():
        return path.stat().st_size < MAX_PROBED_BYTES and bool(read_columns_of_text(path, reading))
    return False


def read_cells(path: Path, reading: Reading, axis: Array | None = None, rows: Any = None) -> Cells:
    """Return the untyped rows of a table or of spectra as one chunk: all, or these by number."""
    pieces = read_pieces(path, reading, axis)
    if rows is not None:
        pieces = (cells.where(np.isin(cells.rows, rows)) for cells in pieces)
    return Cells.join(list(pieces))


def require_room(path: Path, reading: Reading, max_rows: int, why: str) -> None:
    """Raise as soon as a table that must be read whole proves too large. `why` says why it must."""
    if not path.is_dir() and (not path.exists() or path.stat().st_size < MAX_PROBED_BYTES):
        return
    n_rows = 0
    with suppress(RarefoldError), gathering(stop=False):  # the real reading reports any fault
        for cells in () if holds_spectra(path, reading) else read_table_pieces(path, reading):
            n_rows += len(cells.rows)
            if n_rows > (limit := max(max_rows, MAX_WHOLE_CELLS // len(cells.names))):
                break
    if n_rows and n_rows > limit:
        raise RarefoldError(
            f"{path} is past the limit of {limit:,} rows for its width. {why} If the memory allows "
            "for it, raise data.max_rows above its length."
        )


# Reading a training table from a file, with the role of each column.


def read_training_pieces(path: Path, reading: Reading, roles: Roles) -> Iterator[Cells]:
    """Yield the untyped rows of a training table."""
    # A nested record that is dropped must not become a column for each of its fields.
    return read_pieces(path, replace(reading, categorical=[*reading.categorical, *roles.drop]))


def read_source(path: Path, reading: Reading, roles: Roles, seed: int = 0) -> Source:
    """Read a training table or a folder of spectra, and leave out the rows that have no label.

    Such rows are kept if they are part of an entity's history. The target, group, entity and id
    columns are read as text, unless `roles.cut` makes the target numeric. Of a table above
    `data.max_rows`, the result is a pilot sample with this `seed`.
    """
    pieces = read_training_pieces(path, reading, roles)
    if unsampled := [key for key in ("background", "follow_up", "every") if getattr(roles, key)]:
        require_room(path, reading, roles.max_rows, f"With data.{unsampled[0]}, none is left out.")
        cells, weights = Cells.join(list(pieces)), None
    else:
        cells, weights = read_pilot(pieces, reading, roles, seed)
    has_labels = reading.find(roles.target, cells.names) and not reading.find(
        roles.target, roles.drop
    )
    if roles.events and has_labels:
        raise RarefoldError(
            f"data.events takes the place of a label column, and the table has {roles.target!r}, "
            "which data.target names. Keep one, or list that column under data.drop."
        )
    if roles.events:
        roles = replace(roles, target=None)
    if roles.background and reading.find(roles.target, cells.names) is None:
        roles = replace(roles, target=None)
    if (
        roles.target
        and path.is_dir()
        and holds_spectra(path, reading)
        and reading.find(roles.target, cells.names) is None
    ):
        raise RarefoldError(
            f"The spectra in {path} have no {roles.target!r}. Put each class in a subfolder, add a "
            "labels.csv and name its column with --target, or say that all are --background."
        )
    roles = roles.spelled_as(cells.names, reading)
    text = [
        *filter(None, (roles.target, roles.group, roles.entity, roles.site, roles.id)),
        *roles.text,
    ]
    cells, kinds = with_kinds(cells, reading, text, roles.drop)
    if roles.time and kinds[roles.time] is None:
        kinds[roles.time] = parse.MEASURE
    if (roles.cut or roles.value) and roles.target:
        kinds[roles.target] = parse.NUMBER
    parser = Parser(reading, roles)
    table = parser.parse(cells, kinds)
    for name in roles.dropped_subjects:  # nothing is asked about a column that is not learned
        table[name] = Parser(reading).parse(cells, {name: parse.TEXT})[name]
    if roles.time:
        table[roles.time] = parser.as_dates_if_compact(table[roles.time]).array
        with nullcontext() if weights is None else gathering():  # a pilot's count would mislead
            table = _without_undated(table, roles.time, cells, reading)
    labelled = table[table[roles.target].notna()] if roles.target and not roles.entity else table
    unlabelled = len(table) - len(labelled)
    return Source(
        labelled, roles, parser.reading, unlabelled, parser.sentinel_counts, True, weights
    )


def _without_undated(
    table: pd.DataFrame, time: str, cells: Cells, reading: Reading
) -> pd.DataFrame:
    """Leave out the rows whose time the user has declared to be a placeholder, and say so."""
    is_undated = table[time].isna().to_numpy() & cells.table[time].is_valid().to_numpy()
    if not is_undated.any() or not (reading.missing or reading.sentinels):
        return table
    mended(
        f"Left out {counted(is_undated.sum(), 'row')} of {cells.source} whose {time!r} is declared "
        f"missing: {listing(table.index[is_undated])}."
    )
    return table[~is_undated]


# Reading a log of events, which has an entity and a time in each row.


def read_event_log(path: Path, schema: Schema, **reading: Any) -> pd.DataFrame:
    """Return the log's entity and time columns, conformed as the training table's are.

    They have the table's names, or those of the training log. In a log of just two columns, the
    time may have any name. `reading` has the user's settings for this file. Inside `doubting`, a
    bad row is left out.
    """
    assert schema.entity and schema.time
    own = timeline_of(schema).log_names
    parser = schema.parser(**reading, expected=[schema.entity, schema.time, *own.values()])
    cells = read_cells(path, parser.reading)
    names = cells.names
    find = schema.reading.find
    spellings = {
        name: find(name, names) or find(own.get(name, name), names)
        for name in (schema.entity, schema.time)
    }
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
    # The log's times join the table's clock, whatever their column is called.
    time = str(spellings[schema.time])
    zones = {time: schema.reading.zones[schema.time]} if schema.time in schema.reading.zones else {}
    roles = None if is_doubting() else Roles(entity=spellings[schema.entity], time=time)
    with doubting() as doubts:
        table = Parser(replace(parser.reading, zones=zones), roles).parse(cells, kinds)
    table = _without_undated(table, time, cells, parser.reading)
    for found in doubts:
        doubt(found)
        table = table.drop(found.rows, errors="ignore")
    table = table[list(kinds)].set_axis(list(spellings), axis=1)
    context = {name: values.array for name, values in schema.conform_context(table).items()}
    log = pd.DataFrame(context, table.index)
    for name, values in log.items():
        if len(rows := log.index[values.isna()].to_numpy()):
            error = RarefoldError(
                f"Row {rows[0]} of {path} has no {name!r}. Every event needs one."
            )
            doubt(Doubt(rows, str(name), f"{name!r} is empty"), error)
    if log.dropna().empty and not is_doubting():
        raise RarefoldError(f"The log of events {path} has no rows.")
    return log.dropna().reset_index(drop=True)
