"""A chunk of a table as it was read from a file, before its columns are given types."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array, unused_name

# From this many columns, they are processed together. Each call to Arrow has a fixed cost, which
# in a wide table outweighs the cost of copying the columns into one.
WIDE = 100
# A float64 holds every whole number of up to 15 digits exactly.
MAX_EXACT_DIGITS = 15


@dataclass
class Cells:
    """Columns of trimmed text, numbers or durations, with each row's number in its file.

    Attributes
    ----------
    source : str
        The file's name, for messages.
    table : pyarrow.Table
        The cells. An empty cell is null.
    rows : ndarray
        Each row's number in the file, counting from 1.
    unnamed : list of str
        The names that were made up for columns with a blank header.
    separator : str, optional
        The separator of a delimited text file.
    declared : list of str
        The columns that the file itself declares to be text.
    faults : dict
        An error message for each row number that cannot be read unless it is skipped.
    is_last : bool
        Whether this chunk ends a file to which a person may have added a total or a note.
    is_file : bool
        Whether the rows come from a file, and not from a DataFrame.
    nested : list of str
        The columns of lists or records, which are held as text but cannot be given a type.
    unit : str, optional
        The unit of the signal, if the rows are spectra whose files declare one.
    parts : dict
        For a folder of text files, each one's name by the number of rows that come before it.
    """

    source: str
    table: pa.Table
    rows: Array
    unnamed: Sequence[str] = ()
    separator: str | None = None
    declared: Sequence[str] = ()
    faults: dict[int, str] = field(default_factory=dict)
    is_last: bool = False
    is_file: bool = True
    nested: Sequence[str] = ()
    unit: str | None = None
    parts: dict[int, str] = field(default_factory=dict)

    @classmethod
    def build(
        cls,
        source: Any,
        names: list[str],
        columns: Sequence[Any],
        rows: Array,
        separator: str | None = None,
        keep_empty: bool = False,
        declared: Sequence[str] = (),
    ) -> Self:
        """Return a chunk made of Arrow columns. Empty rows are dropped unless `keep_empty`."""
        full_names = name_blanks(names)
        table = pa.table(_normalised_columns(columns), full_names)
        if not keep_empty and all(column.null_count for column in table.columns):
            has_value = reduce(pc.or_, map(pc.is_valid, table.columns))
            table = table.filter(has_value)
            rows = rows[has_value.to_numpy()]
        unnamed = [made_up for made_up, name in zip(full_names, names, strict=True) if not name]
        types = dict(zip(full_names, (column.type for column in columns), strict=True))
        nested = [name for name, kind in types.items() if pa.types.is_nested(kind)]
        return cls(str(source), table, rows, unnamed, separator, declared, nested=nested)

    @classmethod
    def from_text(cls, text: pd.Series) -> Self:
        """Return one text column of a DataFrame as a chunk, with its index as the row numbers."""
        name = str(text.name)
        column = _normalised(pa.array(text.astype("str")))
        return cls("the table", pa.table([column], [name]), text.index.to_numpy(), is_file=False)

    @classmethod
    def stack(cls, pieces: Sequence[Self]) -> Self:
        """Return consecutive chunks of one file as a single chunk."""
        if len(pieces) == 1:
            return pieces[0]
        try:
            tables = [chunk.table for chunk in pieces]
            table = pa.concat_tables(tables, promote_options="permissive")
        except pa.ArrowTypeError as error:
            raise RarefoldError(
                f"The parts of {pieces[0].source} differ in a type: {error}"
            ) from None
        faults = {row: fault for chunk in pieces for row, fault in chunk.faults.items()}
        rows = np.concatenate([chunk.rows for chunk in pieces])
        declared = {name for chunk in pieces for name in chunk.declared}
        return replace(pieces[-1], table=table, rows=rows, faults=faults, declared=sorted(declared))

    @classmethod
    def join(cls, pieces: Sequence[Self]) -> Self:
        """Stack all of a file's chunks, and drop columns that have neither a name nor a value."""
        whole = cls.stack(pieces)
        empty = {name for name in whole.unnamed if whole.table[name].null_count == len(whole.rows)}
        kept = [position for position, name in enumerate(whole.names) if name not in empty]
        unnamed = [name for name in whole.unnamed if name not in empty]
        return replace(whole, table=whole.table.select(kept), unnamed=unnamed)

    @cached_property
    def names(self) -> list[str]:
        return self.table.column_names

    def where(self, is_kept: Array) -> Self:
        """Return the rows that a mask selects."""
        return replace(self, table=self.table.filter(is_kept), rows=self.rows[is_kept])

    def text(self, name: str) -> pa.ChunkedArray:
        """Return a column as text. A whole number that is held as a float has all its digits."""
        column = self.table[name]
        text = column.cast(pa.string())
        if not pa.types.is_floating(column.type):
            return text
        is_whole = pc.and_(pc.equal(pc.trunc(column), column), pc.less(pc.abs(column), 2.0**63))
        digits = pc.if_else(is_whole, column, None).cast(pa.int64(), safe=False)
        return pc.coalesce(digits.cast(pa.string()), text)

    def with_empty_column(self, name: str) -> Self:
        """Return a copy with one more column of text, in which every cell is empty."""
        empty = pa.nulls(len(self.rows), pa.string())
        return replace(self, table=self.table.append_column(name, empty))

    def place(self, name: str, position: int) -> str:
        """Return the start of an error message that gives a cell's column, value and row."""
        value = self.table[name][int(position)].as_py()
        row = self.rows[position]
        n_before = max((count for count in self.parts if count < row), default=0)
        source = self.parts.get(n_before, self.source)
        return f"Column {name!r} of {source} has {value!r:.60} in row {row - n_before}"


def name_blanks(names: list[str]) -> list[str]:
    """Return the column names, with `unnamed_3` in place of a blank third name, and so on."""
    taken = set(names)
    return [
        name or unused_name(f"unnamed_{number}", taken)
        for number, name in enumerate(names, start=1)
    ]


def concatenate_columns(columns: Sequence[Any]) -> pa.ChunkedArray:
    """Concatenate Arrow columns of text into one, so that a single call can process them all."""
    chunks = [chunk for column in columns for chunk in getattr(column, "chunks", [column])]
    return pa.chunked_array([pa.concat_arrays(chunks)] if chunks else [], pa.string())


def blank_where(column: Any, mask: Any) -> Any:
    """Return an Arrow column with nulls where `mask` is true."""
    return pc.if_else(mask, None, column) if pc.any(mask).as_py() else column


def _normalised_columns(columns: Sequence[Any]) -> list[Any]:
    """Apply `_normalised` to each column, or to all at once in a wide table of text."""
    if len(columns) < WIDE or any(column.type != pa.string() for column in columns):
        return list(map(_normalised, columns))
    joined = _normalised(concatenate_columns(columns))
    n_rows = len(columns[0])
    return [joined.slice(position * n_rows, n_rows) for position in range(len(columns))]


def _normalised(column: Any) -> pa.ChunkedArray:
    """Return an Arrow column as numbers, as durations, or as trimmed text with nulls for blanks."""
    if isinstance(column, pa.Array):
        column = pa.chunked_array([column])
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_duration(kind):
        return column
    if pa.types.is_decimal(kind):
        return _from_decimals(column)
    text = pc.utf8_trim_whitespace(_as_text(column))
    return blank_where(text, pc.equal(pc.binary_length(text), 0))


def _from_decimals(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return decimals as floats, or as text if they may be identifiers that a float would round."""
    text = column.cast(pa.string())
    if column.type.scale == 0 and column.type.precision > MAX_EXACT_DIGITS:
        return text
    numbers = text.cast(pa.float64())
    if (pc.max(pc.abs(numbers)).as_py() or 0) < 10**MAX_EXACT_DIGITS:
        return numbers
    whole = pc.replace_substring_regex(text, r"\.0*$|^(0)E-\d+$", r"\1")
    return numbers if pc.any(pc.match_substring(whole, ".")).as_py() else whole


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return a column of any type as text. A UUID is written as usual, and other bytes in hex."""
    if not isinstance(column.type, pa.BaseExtensionType):
        with suppress(pa.ArrowNotImplementedError, pa.ArrowInvalid):
            return column.cast(pa.string())
    texts = [
        None if value is None else value.hex() if isinstance(value, bytes) else str(value)
        for value in column.to_pylist()
    ]
    return pa.chunked_array([texts], pa.string())
