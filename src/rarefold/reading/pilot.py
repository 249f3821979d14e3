"""The first pass over a table, which keeps enough of a large one to say what its columns are."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rarefold._core.numerics import Array
from rarefold.schema.cut import Cut
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.numbers import readings
from rarefold.schema.parsing.options import Reading
from rarefold.schema.sampled import chances_for, draws
from rarefold.schema.source import Roles

# More than any target has classes. Further labels share the last stratum.
MAX_STRATA = 256


def read_pilot(
    pieces: Iterator[Cells], reading: Reading, roles: Roles, seed: int
) -> tuple[Cells, pd.Series | None]:
    """Return all of a table's cells, or above `data.max_rows` a sample of each label's rows.

    A sample comes with the number of rows that each of its own stands for, by row number.
    """
    first: list[Cells] = []
    for cells in pieces:
        first.append(cells)
        if sum(len(cells.rows) for cells in first) > roles.max_rows:
            break
    else:
        return Cells.join(first), None
    labels: dict[str, int] = {}
    counts, chances = np.zeros(MAX_STRATA, np.int64), np.ones(MAX_STRATA)
    held: list[tuple[Cells, Array, Array]] = []

    def thinned(cells: Cells, strata: Array, drawn: Array) -> tuple[Cells, Array, Array]:
        is_kept = drawn < chances[strata]
        return cells.where(is_kept), strata[is_kept], drawn[is_kept]

    for cells in chain(first, pieces):
        strata = _strata(cells, reading, roles, labels)
        drawn = draws(counts.sum() + np.arange(len(strata)), seed)
        counts += np.bincount(strata, minlength=MAX_STRATA)
        # A chance only falls, so no row that has gone would be wanted later.
        chances = np.minimum(chances, chances_for(counts, roles.max_rows))
        held.append(thinned(cells, strata, drawn))
        if sum(len(part[1]) for part in held) > 1.5 * roles.max_rows:
            held = [thinned(*part) for part in held]
    parts, strata_by_part, _ = zip(*(thinned(*part) for part in held), strict=True)
    cells, strata = Cells.join(parts), np.concatenate(strata_by_part)
    weights = pd.Series(counts[strata] / np.bincount(strata)[strata], cells.rows)
    cells.is_last = False  # the second pass looks for a last row of totals
    return cells, weights


def _strata(cells: Cells, reading: Reading, roles: Roles, labels: dict[str, int]) -> Array:
    """Return a number for each row's label, or side of a bound. New ones are added to `labels`."""
    is_labelled = roles.target and not roles.events
    name = reading.require("data.target", roles.target, cells.names) if is_labelled else None
    cut = Cut.parse(roles.cut) if roles.cut else None
    # A percentage has no bound yet, and a plain random sample gives it one.
    if name is None or (cut.share if cut else roles.value):
        return np.zeros(len(cells.rows), np.intp)
    if cut:
        column = cells.table[name]
        if not pa.types.is_string(column.type):
            return cut.codes(column.to_numpy())
        by_mark = readings(column)
        return cut.codes(by_mark["."]) | cut.codes(by_mark[","])
    encoded = pc.fill_null(cells.text(name), "").combine_chunks().dictionary_encode()
    numbers = [
        labels.get(text, MAX_STRATA - 1)
        if len(labels) == MAX_STRATA
        else labels.setdefault(text, len(labels))
        for text in encoded.dictionary.to_pylist()
    ]
    return np.array(numbers)[encoded.indices]
