"""A piece of a table before its columns have types."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rarefold.errors import RarefoldError
from rarefold.numerics import Array
from rarefold.reading.header import name_blanks


@dataclass
class Cells:
    """Columns of trimmed text, numbers or durations, with each row's number in its file."""

    source: str
    table: pa.Table
    rows: Array
    unnamed: Sequence[str] = ()
    separator: str | None = None

    @classmethod
    def build(
        cls,
        source: Any,
        names: list[str],
        columns: Sequence[Any],
        rows: Array,
        separator: str | None = None,
        keep_empty: bool = False,
    ) -> Self:
        """From a file's columns, with empty rows left out unless `keep_empty`."""
        labels = name_blanks(names)
        table = pa.table(
            [_plain(source, *one) for one in zip(labels, columns, strict=True)], labels
        )
        if not keep_empty and all(column.null_count for column in table.columns):
            kept = reduce(pc.or_, map(pc.is_valid, table.columns))
            table, rows = table.filter(kept), rows[kept.to_numpy()]
        unnamed = [label for label, name in zip(labels, names, strict=True) if not name]
        return cls(str(source), table, rows, unnamed, separator)

    @classmethod
    def from_text(cls, text: pd.Series) -> Self:
        """One column of a frame, which holds numbers or dates as text."""
        name = str(text.name)
        column = _plain("the table", name, pa.array(text.astype("str")))
        return cls("the table", pa.table([column], [name]), text.index.to_numpy())

    @classmethod
    def join(cls, pieces: Sequence[Self]) -> Self:
        """All the pieces as one, without the columns that have neither a name nor a value."""
        first, table = pieces[0], pa.concat_tables([piece.table for piece in pieces])
        empty = [name for name in first.unnamed if table[name].null_count == len(table)]
        rows = np.concatenate([piece.rows for piece in pieces])
        unnamed = [name for name in first.unnamed if name not in empty]
        return cls(first.source, table.drop_columns(empty), rows, unnamed, first.separator)

    @property
    def names(self) -> list[str]:
        return self.table.column_names

    def place(self, name: str, position: int) -> str:
        value = self.table[name][int(position)].as_py()
        return f"Column {name!r} of {self.source} has {value!r:.60} in row {self.rows[position]}"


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
