"""The second pass over a large table, which reads every cell by its schema and counts the gaps."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold.reading.inputs import read_training_pieces
from rarefold.schema.column import FREE_TEXT
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.parse import Parser
from rarefold.schema.schema import Schema
from rarefold.schema.source import Source


@dataclass
class Census:
    """The counts of a whole table, which are complete once its `pieces` have been read.

    Attributes
    ----------
    source, schema : Source, Schema
        The table's pilot sample, and what that showed of its columns.
    sparse : float
        A row is sparse if more than this fraction of its features are missing.
    rows, unlabelled, undated, sparse_rows : int
        The rows that are used, those left out for want of a label or a time, and the sparse ones.
    missing, infinite : Series
        Those cells of each column, in the rows that are used.
    """

    source: Source
    schema: Schema
    sparse: float
    rows: int = 0
    unlabelled: int = 0
    undated: int = 0
    sparse_rows: int = 0

    def __post_init__(self) -> None:
        self.missing = pd.Series(0, self.source.table.columns)
        self.infinite = self.missing.copy()
        self.parser = Parser(self.schema.parser().reading, self.source.roles)

    def pieces(self, path: Path, labels: dict[str, str | None]) -> Iterator[pd.DataFrame]:
        """Yield the table's typed rows, with these columns of `labels`, and count them."""
        schema, source = self.schema, self.source
        features = [name for name, column in schema.given.items() if column.kind != FREE_TEXT]
        for cells in read_training_pieces(path, source.reading, source.roles):
            table = schema.typed(cells, self.parser, True, labels)
            is_used = self._is_dated(table, cells)
            self.undated += int((~is_used).sum())
            if labels and not schema.entity:
                is_unlabelled = is_used & table[schema.target].isna().to_numpy()
                self.unlabelled += int(is_unlabelled.sum())
                is_used &= ~is_unlabelled
            if not is_used.all():
                table, cells = table[is_used], cells.where(is_used)
            gaps = table.isna()
            unread = {name: cells.table[name].null_count for name in cells.names}
            self.missing += pd.Series(unread | gaps.sum().to_dict()).reindex(self.missing.index)
            infinite = np.isinf(table.select_dtypes("floating")).sum()
            self.infinite += infinite.reindex(self.infinite.index, fill_value=0)
            n_gaps = gaps[features].to_numpy().sum(axis=1)
            self.sparse_rows += int((n_gaps > self.sparse * len(schema.given)).sum())
            self.rows += len(table)
            if len(table):
                yield table

    def of(self, path: Path) -> Self:
        """Count a table that has no labels."""
        deque(self.pieces(path, {}), maxlen=0)
        return self

    def _is_dated(self, table: pd.DataFrame, cells: Cells) -> Any:
        """Return which rows have a time. Raise unless the others' are declared missing."""
        time, reading = self.schema.time, self.source.reading
        if not time:
            return np.ones(len(table), bool)
        is_undated = table[time].isna().to_numpy()
        is_declared = bool(reading.missing or reading.sentinels)
        is_faulty = is_undated & ~(is_declared & cells.table[time].is_valid().to_numpy())
        if is_faulty.any():
            raise RarefoldError(
                f"Row {table.index[is_faulty][0]} has no {time!r}. With data.time, every row needs "
                "a time, so correct such rows or leave them out."
            )
        return ~is_undated

    def in_profile(self, profile: dict[str, Any]) -> dict[str, Any]:
        """Return a sample's profile with the whole table's counts."""
        sentinels = self.parser.sentinel_counts
        columns = [
            column
            | {
                "missing": int(self.missing[column["name"]]),
                "sentinels": sentinels.get(column["name"], 0),
            }
            for column in profile["columns"]
        ]
        counts = {"rows": self.rows + self.unlabelled, "unlabelled_rows": self.unlabelled}
        return profile | counts | {"columns": columns}

    def in_statistics(self, tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
        """Return a sample's `raw_statistics` with the whole table's, and what is "filled"."""
        columns = tables["columns"].assign(infinite=self.infinite)
        counted = columns.index.difference(self.schema.of_kind(FREE_TEXT))
        columns.loc[counted, "missing"] = self.missing[counted]
        return tables | {
            "columns": columns.assign(missing_share=columns["missing"] / self.rows),
            "summary": tables["summary"].assign(sparse_row_share=self.sparse_rows / self.rows),
            "filled": pd.DataFrame([1 - self.missing / self.rows]),
        }
