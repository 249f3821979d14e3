"""Leaving out the rows that `data.skip` names, and refusing a last row that is no data."""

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

REMEDY = "If it is no row of data, list its number or its first cell under data.skip (--skip)."
ALL_DATA = "If it is one, set data.skip to none."
_SUMMARY = re.compile(r"(?i)(grand |sub)?(totals?|sum(me|a)?|gesamt|mean|average|avg)\b")
FEWEST_SUMMED, MOST_COLUMNS_SUMMED = 3, 50


def without_skipped(pieces: Iterable[Cells], reading: Reading) -> Iterator[Cells]:
    """The last piece is marked as such. A faulty row that is not skipped raises its error."""
    from_end = [entry for entry in reading.skipped if isinstance(entry, int) and entry < 0]
    held: list[Cells] = []
    for piece in pieces:
        held.append(piece)
        while sum(len(later.rows) for later in held[1:]) > -min(from_end, default=0) + 1:
            yield _kept(held.pop(0), reading, [])
    if held:
        yield replace(_kept(Cells.stack(held), reading, from_end), is_last=True)


def _kept(cells: Cells, reading: Reading, from_end: list[int]) -> Cells:
    skipped = np.isin(cells.rows, [entry for entry in reading.skipped if isinstance(entry, int)])
    skipped[[entry for entry in from_end if -entry <= len(skipped)]] = True
    if len(skipped) and any(isinstance(entry, str) for entry in reading.skipped):
        first = pc.coalesce(*(column.cast(pa.string()) for column in cells.table.columns))
        named = [text for text in pc.unique(first).to_pylist() if text and reading.skips_text(text)]
        skipped |= pc.is_in(first, pa.array(named, pa.string())).to_numpy()
    if faulty := cells.faults.keys() - set(cells.rows[skipped].tolist()):
        raise RarefoldError(cells.faults[min(faulty)])
    if not skipped.any():
        return cells
    return replace(cells, table=cells.table.filter(~skipped), rows=cells.rows[~skipped], faults={})


class Totals:
    """Sums a file's columns as its pieces come, to see whether the last row only sums them."""

    def __init__(self) -> None:
        self.sums, self.counts = dict[str, float](), dict[str, int]()

    def add(self, cells: Cells, columns: dict[str, object]) -> None:
        numbers = [(name, one) for name, one in columns.items() if isinstance(one, np.ndarray)]
        last = {}
        for name, values in numbers[:MOST_COLUMNS_SUMMED]:
            above = values[:-1] if cells.is_last else values
            self.sums[name] = self.sums.get(name, 0) + float(np.nansum(above, dtype=np.float64))
            self.counts[name] = self.counts.get(name, 0) + int(pd.notna(above).sum())
            if (
                cells.is_last
                and len(values)
                and self.counts[name] >= FEWEST_SUMMED
                and np.isfinite(values[-1])
            ):
                last[name] = values
        if cells.is_last and last and self._is_summary(cells, last):
            raise RarefoldError(
                f"Row {cells.rows[-1]} of {cells.source} sums up the rows above it. {REMEDY} "
                f"{ALL_DATA}"
            )

    def _is_summary(self, cells: Cells, columns: dict[str, Array]) -> bool:
        last, sums = np.array([(values[-1], self.sums[name]) for name, values in columns.items()]).T
        is_sum = np.isclose(last, sums, rtol=1e-3, atol=0)
        is_mean = np.isclose(
            last, sums / [self.counts[name] for name in columns], rtol=5e-3, atol=0
        )
        texts = [column for column in cells.table.columns[:3] if pa.types.is_string(column.type)]
        if any(
            _SUMMARY.match(one[-1].as_py() or "") and pc.sum(pc.equal(one, one[-1])).as_py() == 1
            for one in texts
        ):
            return bool(is_sum.any() or is_mean.mean() > 0.5)
        # Among a few small counts, one may be the sum of the others by chance.
        stands_out = [
            abs(one[-1]) / 2 > np.nanmax(np.abs(one[:-1]), initial=0) > 0
            for one in columns.values()
        ]
        return bool(
            is_sum.mean() > 0.5
            and np.sum(is_sum & np.array(stands_out))
            >= (1 if max(self.counts.values()) >= 20 else 2)
        )


def refuse_note(cells: Cells) -> None:
    """Words alone in the last row, under an empty one."""
    if len(cells.rows) < 2 or cells.rows[-1] == cells.rows[-2] + 1 or len(cells.names) < 2:
        return
    filled = [
        value
        for value in cells.table.slice(len(cells.rows) - 1).to_pylist()[0].values()
        if value is not None
    ]
    if len(set(filled)) == 1 and isinstance(filled[0], str) and re.search(r"[^\W\d]{2}", filled[0]):
        raise RarefoldError(
            f"Row {cells.rows[-1]} of {cells.source} looks like a note: {filled[0]!r:.60}. "
            f"{REMEDY} {ALL_DATA}"
        )
