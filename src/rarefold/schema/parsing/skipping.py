"""Dropping the rows that `data.skip` names, and refusing a last row that is a total or a note."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.options import Reading

REMEDY = "If the row is not data, list its number or its first cell under data.skip (--skip)."
ALL_DATA = "If it is data, set data.skip to none."
_SUMMARY = re.compile(r"(?i)(grand |sub)?(totals?|sum(me|a)?|gesamt|mean|average|avg)\b")
# With fewer values above it, a cell too easily equals their sum by chance.
MIN_VALUES_SUMMED = 3
# A row of totals shows in the first columns, so a wide table's others are not worth the time.
MAX_COLUMNS_SUMMED = 50
# A word such as "Total" is looked for in this many leading columns.
LABEL_COLUMNS = 3
# Relative tolerances, since a spreadsheet rounds what it shows. Means lose more by that than sums.
SUM_TOLERANCE = 1e-3
MEAN_TOLERANCE = 5e-3
# From this many rows, one column's sum is evidence enough. A shorter table needs two.
ROWS_FOR_ONE_SUM = 20


def without_skipped(pieces: Iterable[Cells], reading: Reading) -> Iterator[Cells]:
    """Yield a file's chunks without the rows that `data.skip` names, and mark the last chunk.

    A row that could not be read raises its error here, unless it is skipped.
    """
    from_end = [entry for entry in reading.skipped if isinstance(entry, int) and entry < 0]
    # The last chunk must have all the rows that are counted from the end, and one row of data.
    n_rows_to_hold = 1 - min(from_end, default=0)
    held: list[Cells] = []
    for chunk in pieces:
        held.append(chunk)
        while sum(len(later.rows) for later in held[1:]) > n_rows_to_hold:
            yield _drop_skipped(held.pop(0), reading, [])
    if held:
        yield replace(_drop_skipped(Cells.stack(held), reading, from_end), is_last=True)


def _drop_skipped(cells: Cells, reading: Reading, from_end: list[int]) -> Cells:
    """Return a chunk without its skipped rows. `from_end` has negative positions to drop too."""
    is_skipped = np.isin(cells.rows, [row for row in reading.skipped if isinstance(row, int)])
    is_skipped[[row for row in from_end if -row <= len(is_skipped)]] = True
    if len(is_skipped) and any(isinstance(entry, str) for entry in reading.skipped):
        first_cells = pc.coalesce(*(column.cast(pa.string()) for column in cells.table.columns))
        texts = pc.unique(first_cells).to_pylist()
        matches = [text for text in texts if text and reading.skips_text(text)]
        is_skipped |= pc.is_in(first_cells, pa.array(matches, pa.string())).to_numpy()
    unreadable = cells.faults.keys() - set(cells.rows[is_skipped].tolist())
    if unreadable:
        raise RarefoldError(cells.faults[min(unreadable)])
    if not is_skipped.any():
        return cells
    is_kept = ~is_skipped
    return replace(cells, table=cells.table.filter(is_kept), rows=cells.rows[is_kept], faults={})


class Totals:
    """Running sums of a file's numeric columns, to detect a last row of totals or means."""

    def __init__(self) -> None:
        self.sums: dict[str, float] = {}
        self.counts: dict[str, int] = {}

    def add(self, cells: Cells, columns: dict[str, object]) -> None:
        """Add a chunk's typed columns to the sums. Raise an error if its last row is a summary."""
        numeric = [
            (name, values) for name, values in columns.items() if isinstance(values, np.ndarray)
        ]
        comparable = {}
        for name, values in numeric[:MAX_COLUMNS_SUMMED]:
            above = values[:-1] if cells.is_last else values
            self.sums[name] = self.sums.get(name, 0) + float(np.nansum(above, dtype=np.float64))
            self.counts[name] = self.counts.get(name, 0) + int(pd.notna(above).sum())
            has_last_value = cells.is_last and len(values) and np.isfinite(values[-1])
            if has_last_value and self.counts[name] >= MIN_VALUES_SUMMED:
                comparable[name] = values
        if comparable and self._ends_in_summary(cells, comparable):
            raise RarefoldError(
                f"Row {cells.rows[-1]} of {cells.source} sums up the rows above it. {REMEDY} "
                f"{ALL_DATA}"
            )

    def _ends_in_summary(self, cells: Cells, columns: dict[str, Array]) -> bool:
        """Return whether the last row holds the sums or the means of the rows above it."""
        last_row = np.array([values[-1] for values in columns.values()], np.float64)
        sums = np.array([self.sums[name] for name in columns])
        means = sums / [self.counts[name] for name in columns]
        is_sum = np.isclose(last_row, sums, rtol=SUM_TOLERANCE, atol=0)
        is_mean = np.isclose(last_row, means, rtol=MEAN_TOLERANCE, atol=0)
        if any(map(_ends_in_summary_label, cells.table.columns[:LABEL_COLUMNS])):
            return bool(is_sum.any() or is_mean.mean() > 0.5)
        # Among a few small counts, one may be the sum of the others by chance.
        stands_out = [
            abs(values[-1]) / 2 > np.nanmax(np.abs(values[:-1]), initial=0) > 0
            for values in columns.values()
        ]
        n_needed = 1 if max(self.counts.values()) >= ROWS_FOR_ONE_SUM else 2
        return bool(is_sum.mean() > 0.5 and np.sum(is_sum & np.array(stands_out)) >= n_needed)


def _ends_in_summary_label(column: pa.ChunkedArray) -> bool:
    """Return whether the last cell is a word such as "Total" that no other cell has."""
    if not pa.types.is_string(column.type) or not _SUMMARY.match(column[-1].as_py() or ""):
        return False
    return pc.sum(pc.equal(column, column[-1])).as_py() == 1


def refuse_note(cells: Cells) -> None:
    """Raise an error if the last row is a footnote: a single text that follows an empty row."""
    if len(cells.rows) < 2 or cells.rows[-1] == cells.rows[-2] + 1 or len(cells.names) < 2:
        return
    last_row = cells.table.slice(len(cells.rows) - 1).to_pylist()[0]
    filled = [value for value in last_row.values() if value is not None]
    # A merged cell repeats its text in several columns.
    if len(set(filled)) == 1 and isinstance(filled[0], str) and re.search(r"[^\W\d]{2}", filled[0]):
        raise RarefoldError(
            f"Row {cells.rows[-1]} of {cells.source} looks like a note: {filled[0]!r:.60}. "
            f"{REMEDY} {ALL_DATA}"
        )
