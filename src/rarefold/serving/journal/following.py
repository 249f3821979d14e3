"""Reading entities' history from a model and from the journal's rows together."""

import threading

import numpy as np
import pandas as pd

from rarefold.history.state import History, Recalled
from rarefold.history.streams import Series, timeline_of
from rarefold.schema.schema import Schema
from rarefold.schema.timeline import ticks
from rarefold.serving.journal.cells import from_cells
from rarefold.serving.journal.store import Journal

# This many of the latest rows are kept apart, so that a row which is a little late is as quick as
# any other. They are added to the sums when there are twice as many.
RECENT_ROWS = 200


class Follower:
    """A model's history, kept up to date with the journal. Threads may share it.

    Older rows are folded into the history's sums, so an answer costs the same however long the
    journal is. Sums cannot be wound back, so a row from before them reads the journal again.
    """

    def __init__(self, history: History, schema: Schema, journal: Journal) -> None:
        self._of_model = history
        self._schema = schema
        self._journal = journal
        self._lock = threading.Lock()
        self._folded = history
        self._recent = self._series([])
        self._last_number = 0

    def recall(self, rows: pd.DataFrame, doubtful: np.ndarray | None = None) -> Recalled:
        """Return the history columns of conformed rows, from all that is recorded before them."""
        folded, recent = self.catch_up()
        recalled = folded.recall(rows, self._schema, [recent], doubtful=doubtful)
        if not any("wound back" in text for text in recalled.warnings) or folded is self._of_model:
            return recalled
        chunks = self._journal.cells(until=float(ticks(rows[self._schema.time]).max()))
        earlier = [self._series([cells for _, cells in chunk]) for chunk in chunks]
        return self._of_model.recall(rows, self._schema, [recent, *earlier], doubtful=doubtful)

    def catch_up(self) -> tuple[History, Series]:
        """Read the rows that any process has recorded since, and return the sums and the rest."""
        with self._lock:
            for chunk in self._journal.cells(after=self._last_number):
                recent = Series.joined([self._recent, self._series([cells for _, cells in chunk])])
                if len(recent.ids) > 2 * RECENT_ROWS:
                    is_older = np.ones(len(recent.ids), bool)
                    is_older[np.argsort(recent.places.imag, kind="stable")[-RECENT_ROWS:]] = False
                    self._folded = self._folded.extended(recent.where(is_older), self._schema)
                    recent = recent.where(~is_older)
                self._recent = recent
                self._last_number = chunk[-1].number
            return self._folded, self._recent

    def _series(self, cells: list[str]) -> Series:
        """Return stored rows as a series without labels, which only an update adds to a history."""
        schema = self._schema
        timeline = timeline_of(schema)
        assert schema.time is not None
        names = [timeline.entity, schema.time, *timeline.shared_keys, *timeline.numbers]
        rows = from_cells(cells, schema, names)
        has_time = np.isfinite(ticks(rows[schema.time]))  # an earlier version may have had none
        rows = rows if has_time.all() else rows[has_time]
        series = self._of_model.series(rows, schema, None, np.empty(0, complex))
        series.order[:] = -1
        return series
