"""A piece of a table before its columns have types."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array, unused_name

# From this many columns, they are handled together.
WIDE = 100


@dataclass
class Cells:
    """Columns of trimmed text, numbers or durations, with each row's number in its file.

    Attributes
    ----------
    declared : list of str
        The columns that the file itself says are text.
    faults : dict
        By a row's number, why it cannot be read unless it is skipped.
    is_last : bool
        Whether the piece ends a file that a person may have added a total or a note to.
    """

    source: str
    table: pa.Table
    rows: Array
    unnamed: Sequence[str] = ()
    separator: str | None = None
    declared: Sequence[str] = ()
    faults: dict[int, str] = field(default_factory=dict)
    is_last: bool = False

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
        """From a file's columns, with empty rows left out unless `keep_empty`."""
        labels = name_blanks(names)
        table = pa.table(_all_plain(source, labels, columns), labels)
        if not keep_empty and all(column.null_count for column in table.columns):
            kept = reduce(pc.or_, map(pc.is_valid, table.columns))
            table, rows = table.filter(kept), rows[kept.to_numpy()]
        unnamed = [label for label, name in zip(labels, names, strict=True) if not name]
        return cls(str(source), table, rows, unnamed, separator, declared)

    @classmethod
    def from_text(cls, text: pd.Series) -> Self:
        """One column of a frame, which holds numbers or dates as text."""
        name = str(text.name)
        column = _plain("the table", name, pa.array(text.astype("str")))
        return cls("the table", pa.table([column], [name]), text.index.to_numpy())

    @classmethod
    def stack(cls, pieces: Sequence[Self]) -> Self:
        if len(pieces) == 1:
            return pieces[0]
        try:
            table = pa.concat_tables(
                [piece.table for piece in pieces], promote_options="permissive"
            )
        except pa.ArrowTypeError as error:
            raise RarefoldError(
                f"The parts of {pieces[0].source} differ in a type: {error}"
            ) from None
        faults = {row: fault for piece in pieces for row, fault in piece.faults.items()}
        rows, declared = (
            np.concatenate([piece.rows for piece in pieces]),
            {name for piece in pieces for name in piece.declared},
        )
        return replace(pieces[-1], table=table, rows=rows, faults=faults, declared=sorted(declared))

    @classmethod
    def join(cls, pieces: Sequence[Self]) -> Self:
        """All the pieces as one, without the columns that have neither a name nor a value."""
        whole = cls.stack(pieces)
        empty = {name for name in whole.unnamed if whole.table[name].null_count == len(whole.rows)}
        kept = [slot for slot, name in enumerate(whole.names) if name not in empty]
        unnamed = [name for name in whole.unnamed if name not in empty]
        return replace(whole, table=whole.table.select(kept), unnamed=unnamed)

    @cached_property
    def names(self) -> list[str]:
        return self.table.column_names

    def place(self, name: str, position: int) -> str:
        value = self.table[name][int(position)].as_py()
        return f"Column {name!r} of {self.source} has {value!r:.60} in row {self.rows[position]}"


def name_blanks(names: list[str]) -> list[str]:
    taken = set(names)
    return [name or unused_name(f"unnamed_{slot + 1}", taken) for slot, name in enumerate(names)]


def _all_plain(source: Any, names: list[str], columns: Sequence[Any]) -> list[Any]:
    if len(columns) < WIDE or any(column.type != pa.string() for column in columns):
        return [_plain(source, *pair) for pair in zip(names, columns, strict=True)]
    whole, size = _plain(source, names[0], end_to_end(columns)), len(columns[0])
    return [whole.slice(slot * size, size) for slot in range(len(columns))]


def end_to_end(columns: Sequence[Any]) -> pa.ChunkedArray:
    """Columns of text as one, since a call to Arrow costs as much as a few hundred cells."""
    chunks = [chunk for column in columns for chunk in getattr(column, "chunks", [column])]
    return pa.chunked_array([pa.concat_arrays(chunks)] if chunks else [], pa.string())


def _plain(source: Any, name: str, column: Any) -> pa.ChunkedArray:
    if isinstance(column, pa.Array):
        column = pa.chunked_array([column])
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_duration(kind):
        return column
    if pa.types.is_decimal(kind):
        return column.cast(pa.string()).cast(pa.float64())
    try:
        text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        raise RarefoldError(
            f"Column {name!r} of {source} holds {kind}. Give each value a column of its own, "
            "as a number or as text."
        ) from None
    return blank_where(text, pc.equal(pc.binary_length(text), 0))


def blank_where(column: Any, mask: Any) -> Any:
    return pc.if_else(mask, None, column) if pc.any(mask).as_py() else column
