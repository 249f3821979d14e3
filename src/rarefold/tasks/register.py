"""The task of a register of entities with a log of their events."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array
from rarefold.history.features import FACTS, with_history_columns
from rarefold.history.outcomes import coverage_of
from rarefold.history.register import RegisterHistory
from rarefold.history.state import History
from rarefold.schema.register import Coverage, in_periods
from rarefold.schema.sampled import Pieces
from rarefold.schema.timeline import duration_text, ticks, time_value
from rarefold.steps.heads import Head
from rarefold.tasks.entities import EventLogTask


class RegisterTask(EventLogTask):
    """The rows are a register, and its examples are each entity in each period of the log."""

    kind = "register"

    def coverage(self, log: pd.DataFrame | None) -> Coverage:
        """Return the coverage of a log, or raise if it has no period to learn from."""
        if log is None:
            raise RarefoldError("A register is learned with its log of events, in a project.")
        coverage = coverage_of(log, self.schema)
        if not len(coverage.periods):
            times = ticks(log[self.schema.time])
            first, last = (time_value(time, True) for time in (times.min(), times.max()))
            raise RarefoldError(
                f"The log of events runs from {first} to {last}, which covers no whole period "
                "with its horizon. Add events, or shorten data.every and data.horizon."
            )
        return coverage

    def with_outcomes(self, rows: pd.DataFrame, log: pd.DataFrame | None = None) -> pd.DataFrame:
        periods = self.coverage(log).periods
        return super().with_outcomes(
            in_periods(rows, str(self.schema.time), self.timeline, periods), log
        )

    def examples(
        self, rows: pd.DataFrame, log: pd.DataFrame | None = None, left_out: Pieces | None = None
    ) -> tuple[pd.DataFrame, Self, History | None]:
        known = self.with_outcomes(rows, log)
        self.require_both_outcomes(known)
        assert log is not None
        history = RegisterHistory.of_log(log, self.schema, self.coverage(log))
        columns = self._features(known, history, log)
        task = type(self)(with_history_columns(self.schema, list(columns)))
        return pd.concat([known, columns], axis=1), task, history

    def later_examples(
        self, rows: pd.DataFrame, history: History | None, log: pd.DataFrame | None = None
    ) -> pd.DataFrame:
        """Return the examples of the log's periods that come after those which were learned."""
        assert history is not None
        known = self.with_outcomes(rows, log)
        known = known[ticks(known[self.schema.time]) > history.end]
        if known.empty:
            raise RarefoldError(
                f"The model has learned the periods up to that of {time_value(history.end, True)}, "
                "and the log covers no later one. The model's own report tests it on those."
            )
        return pd.concat([known, self._features(known, history, log)], axis=1)

    def _features(self, rows: pd.DataFrame, history: History, log: Any) -> pd.DataFrame:
        columns = history.recall(rows, self.schema, log=log).columns.drop(columns=self.schema.time)
        return columns[[name for name in columns if not name.endswith(FACTS)]]

    def for_split(self, method: str) -> Self:
        if method not in ("auto", "time"):
            raise RarefoldError("A register is tested on later periods. Set split.method to auto.")
        return self

    def further_columns(
        self, head: Head, scores: Array, risk: Array, rows: pd.DataFrame, levels: Any, limits: Any
    ) -> dict[str, Array]:
        """Add the period that each answer is for, and the row's rank among those of its period."""
        positions, times = pd.factorize(ticks(rows[self.schema.time]))
        ranks = pd.Series(risk).groupby(positions).rank(method="first", ascending=False)
        return super().further_columns(head, scores, risk, rows, levels, limits) | {
            "rank": ranks.to_numpy(int),
            "period": np.array([time_value(time, True) for time in times], object)[positions],
        }

    def methods(self) -> Iterator[str]:
        yield f"We predicted {self.outcome} from a register and each entity's earlier events."
        yield (
            f"Each {self.timeline.entity} gave one row for every period of "
            f"{duration_text(self.timeline.every, True)} that the log of events covered."
        )

    def can_judge(self, rows: pd.DataFrame) -> bool:
        """Return False, since a later register's outcomes are still to come."""
        return False
