"""The history of a table that is too large to hold, from its pieces in order of time."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from rarefold.history.state import History, SeriesReader, are_young
from rarefold.history.streams import Series
from rarefold.schema.sampled import Pieces
from rarefold.schema.schema import Schema
from rarefold.schema.timeline import ticks


def history_in_pieces(
    rows: pd.DataFrame, schema: Schema, log: pd.DataFrame | None, left_out: Pieces
) -> tuple[History, pd.DataFrame]:
    """Return what `History.of` would for a whole table, with the columns of its sample alone.

    `rows` are the conformed sample, which has the table's last row and any batches. `left_out` has
    all the other rows, in pieces of which each ends before the next begins.
    """
    outline, _ = History.of(rows, schema, rows[schema.target].to_numpy(), log)
    no_ids = outline.row_ids[:0]
    history = replace(
        outline,
        streams={},
        row_ids=no_ids,
        label_ids=no_ids,
        later_events=None,
        assumes_quiet=False,
    )
    # These labels and events are not known yet, and go on to the next piece.
    waiting = history.series(rows[:0], schema, None, history.logged(log, schema))
    columns, row_ids, label_ids = [], [], []
    for own, others in _with_own_rows(rows, left_out, schema):
        table = pd.concat([own, others])
        series = history.series(
            table, schema, table[schema.target].to_numpy(), history.logged(None, schema)
        )
        waiting.order[:] = -1
        series = Series.joined([series, waiting])
        is_young = are_young(series, schema)
        waiting = series.where(is_young & ~np.isnan(series.events))
        waiting.is_row[:] = False
        series.events[is_young] = np.nan
        reader = SeriesReader(history, series, schema, own.index, keeps=True)
        columns.append(reader.columns())
        history.streams |= reader.tails
        row_ids.append(series.ids[reader.is_row])
        label_ids.append(series.ids[reader.is_label])
    outline.streams = history.streams
    outline.row_ids, outline.label_ids = (
        np.sort(np.concatenate(ids)) for ids in (row_ids, label_ids)
    )
    return outline, pd.concat(columns).loc[rows.index]


def _with_own_rows(
    rows: pd.DataFrame, left_out: Pieces, schema: Schema
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Yield each piece after those of the `rows` that are of its time, and then the later rows."""
    for piece in filter(len, left_out):
        is_due = ticks(rows[schema.time]) <= ticks(piece[schema.time]).max()
        yield rows[is_due], piece
        rows = rows[~is_due]
    if len(rows):
        yield rows, rows[:0]
