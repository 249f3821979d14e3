"""The tasks whose rows are series over time, one for each card, machine or patient."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array
from rarefold.history.features import (
    FACTS,
    OVERALL,
    chosen_columns,
    events_topic,
    is_short_panel,
    late_column,
    with_history_columns,
)
from rarefold.history.outcomes import (
    EVENT_TIME,
    Tracks,
    outcomes,
    period_in_ticks,
    with_event_counts,
)
from rarefold.history.pieces import history_in_pieces
from rarefold.history.state import History, rates_of
from rarefold.history.streams import timeline_of
from rarefold.metrics.over_time import by_event
from rarefold.metrics.predictions import HeldOutPredictions
from rarefold.parameters.params import EVENT_RULES, Params, Threshold
from rarefold.schema.parsing import parse
from rarefold.schema.repeats import find_split_groups
from rarefold.schema.sampled import Pieces
from rarefold.schema.schema import Schema
from rarefold.schema.source import Source
from rarefold.schema.splits import UNKNOWN, TrainingRows
from rarefold.schema.timeline import Timeline, duration_text, later, ticks
from rarefold.steps.heads import Head
from rarefold.steps.steps import Steps
from rarefold.tasks.base import Estimators, Task
from rarefold.tasks.classes import ClassTask, CutTask
from rarefold.tasks.value import ValueTask


class EntityTask(Task):
    """What entities add to a task of any label: a history, outcomes in time, and events."""

    @property
    def timeline(self) -> Timeline:
        return timeline_of(self.schema)

    def labelled_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return every row, since one without a label is still part of a history."""
        return table

    def definition(self) -> Any:
        return *super().definition(), self.timeline

    def with_outcomes(self, rows: pd.DataFrame, log: pd.DataFrame | None = None) -> pd.DataFrame:
        target = self.schema.target
        codes, event_times = outcomes(rows, self.schema, rows[target].to_numpy(), log)
        known = rows.assign(**{target: codes, EVENT_TIME: event_times})[codes != UNKNOWN]
        return known if log is None else with_event_counts(known, self.schema, log)

    def require_both_outcomes(self, known: pd.DataFrame) -> None:
        classes = self.schema.classes
        counts = np.bincount(known[self.schema.target], minlength=len(classes))
        if not counts.all():
            raise RarefoldError(
                f"No row is known to have the outcome {classes[counts.argmin()]!r}. A row counts "
                "only once data.horizon and data.label_delay have passed, and an event needs "
                "earlier rows of its entity within the horizon. Check those two keys, or add rows."
            )

    def examples(
        self, rows: pd.DataFrame, log: pd.DataFrame | None = None, left_out: Pieces | None = None
    ) -> tuple[pd.DataFrame, Self, History | None]:
        """Feed every row to the history, and return those with an outcome, with its columns."""
        if left_out is None:
            history, columns = History.of(
                rows, self.schema, rows[self.schema.target].to_numpy(), log
            )
        else:
            history, columns = history_in_pieces(rows, self.schema, log, left_out)
        # The steps learn from the labels as they came. `fit_lateness` sees to later ones.
        columns[late_column(self.timeline)] = 0.0
        known = self._with_history(rows, columns, log)
        self.require_both_outcomes(known)
        features = known[[name for name in columns if name in known]]
        names = chosen_columns(features, ticks(known[self.schema.time]), self.timeline)
        return known, type(self)(with_history_columns(self.schema, names)), history

    def later_examples(
        self, rows: pd.DataFrame, history: History | None, log: pd.DataFrame | None = None
    ) -> pd.DataFrame:
        assert history is not None
        columns = history.columns_for(rows, self.schema, rows[self.schema.target].to_numpy(), log)
        return self._with_history(rows, columns, log)

    def _with_history(
        self, rows: pd.DataFrame, columns: pd.DataFrame, log: pd.DataFrame | None
    ) -> pd.DataFrame:
        # The gate also scores these rows with the live model, which may read other columns.
        features = columns[[name for name in columns if not name.endswith(FACTS)]]
        return self.with_outcomes(pd.concat([rows, features], axis=1), log)

    def without_new_labels(
        self, rows: pd.DataFrame, log: pd.DataFrame | None, tests: list[pd.DataFrame]
    ) -> list[pd.DataFrame]:
        # Without a shared calendar, a row sees only its own entity's labels, which are all new.
        is_shared = self.timeline.shared_calendar
        stops = [ticks(test[self.schema.time]).min() if is_shared else -np.inf for test in tests]
        columns = {stop: self.label_columns_until(rows, log, stop) for stop in set(stops)}
        pairs = zip(tests, stops, strict=True)
        return [test.assign(**dict(columns[stop].loc[test.index].items())) for test, stop in pairs]

    def label_columns_until(
        self, rows: pd.DataFrame, log: pd.DataFrame | None, stop: float
    ) -> pd.DataFrame:
        """Return the history columns that read labels, had none come in from the time `stop` on."""
        schema = replace(self.schema, timeline=replace(self.timeline, numbers={}))

        def is_known(table: pd.DataFrame) -> Array:
            return later(ticks(table[schema.time]), self.timeline.delay) < stop

        codes = np.where(is_known(rows), rows[schema.target], UNKNOWN)
        columns = History.of(rows, schema, codes, None if log is None else log[is_known(log)])[1]
        names = [name for name in columns if name.startswith((OVERALL, events_topic("")))]
        return columns[[name for name in names if name in schema.columns]]

    def for_split(self, method: str) -> Self:
        """Return the task with the calendar that the method implies, where it implies one."""
        if method == "auto":
            return self
        if method == "stratified":
            raise RarefoldError(
                "With data.entity, a stratified split would train on an entity's future. Set "
                "split.method to auto, time or grouped."
            )
        return self.changed(timeline=replace(self.timeline, shared_calendar=method == "time"))

    def split_methods(self, method: str, has_group: bool) -> list[str]:
        """Return the one way of splitting, which the calendar decides."""
        return ["time" if self.timeline.shared_calendar else "grouped"]

    def split_groups(
        self, rows: pd.DataFrame, codes: Array, method: str, repeats: str, groups: Any = None
    ) -> Array:
        """Also keep each entity whole, if the entities share no calendar."""
        units = super().split_groups(rows, codes, method, repeats, groups)
        if self.timeline.shared_calendar:
            return units
        return find_split_groups(units, rows[self.timeline.entity])

    def cases(self, rows: pd.DataFrame, units: Array) -> Array:
        """Make one case of the rows before an event."""
        cases = Tracks.of(rows, self.schema, rows[EVENT_TIME].to_numpy()).cases()
        return find_split_groups(cases, pd.Series(units))

    def training_rows(self, rows: pd.DataFrame, units: Array, method: str) -> TrainingRows:
        training = super().training_rows(rows, units, method)
        training.event_times = rows[EVENT_TIME].to_numpy()
        if training.times is not None:
            training.times = ticks(training.times)
            ends = later(training.times, self.timeline.horizon)
            training.known_at = later(ends, self.timeline.delay)
            if is_short_panel(training.times, self.timeline):
                training.entities = find_split_groups(units, rows[self.timeline.entity])
        return training

    def steps(
        self, params: Params, rows: TrainingRows, estimators: Estimators | None = None
    ) -> Steps:
        """Let the labels' lateness pass the imputer, which has seen none."""
        steps = super().steps(params, rows, estimators)
        steps.unfilled += {late_column(self.timeline)} & set(steps.inputs)
        return steps

    def about(self, rows: TrainingRows) -> dict[str, Any]:
        if rows.entities is None or rows.times is None:
            return super().about(rows)
        return super().about(rows) | {"periods": round(np.ptp(rows.times) / self.timeline.gap) + 1}

    def threshold_rule(self, params: Params, rows: TrainingRows) -> Threshold:
        rule = params.train.threshold
        if rule.rule not in EVENT_RULES or len(self.schema.classes) > 2:
            return super().threshold_rule(params, rows)
        if rule.rule == "false_alarms_per_entity":
            period_in_ticks(rule.period, self.schema)  # or raise
        return rule

    def fit_head(
        self, params: Params, rule: Threshold, scores: Array, rows: TrainingRows, positions: Array
    ) -> Head:
        """First settle a rule that counts events as a fixed value, from the rows' order in time."""
        if rule.rule in EVENT_RULES:
            calibrated = super().fit_head(params, Threshold(), scores, rows, positions)
            risk = calibrated.probabilities(scores)[:, 1]
            assert rows.event_times is not None
            tracks = Tracks.of(rows.X.iloc[positions], self.schema, rows.event_times[positions])
            if rule.rule == "events_caught":
                value = tracks.threshold_for_events(risk, rule.min_recall)
            else:
                runs_per_tick = rule.max_false_alarms / period_in_ticks(rule.period, self.schema)
                value = tracks.threshold_for_false_alarms(risk, runs_per_tick)
            rule = rule.model_copy(update={"rule": "fixed", "value": value})
        return super().fit_head(params, rule, scores, rows, positions)

    def add_evidence(
        self, summary: dict[str, Any], judged: HeldOutPredictions, about: Mapping[str, Any]
    ) -> None:
        super().add_evidence(summary, judged, about)
        period = about["params"]["train"]["threshold"]["period"]
        events = summary["events"] = by_event(judged, self.schema, period)
        summary["metrics"]["events"] = events["metrics"]
        summary["plots"]["lead_up"] = events["lead_up"]

    @property
    def outcome(self) -> str:
        if not self.timeline.horizon:
            return super().outcome
        horizon = duration_text(self.timeline.horizon, self.schema.time_kind == parse.DATE)
        return f"{super().outcome} within {horizon}"

    def methods(self) -> Iterator[str]:
        yield from super().methods()
        yield f"Further predictors summarised the earlier rows of each {self.timeline.entity}."

    def check_update(self, params: Params) -> None:
        super().check_update(params)
        if params.update.mode == "incremental":
            raise RarefoldError(
                "With data.entity, a batch bears on the outcomes of earlier rows too, so it cannot "
                "be learned by itself. Set update.mode to retrain."
            )

    def settled(self, rows: pd.DataFrame, every_row: pd.DataFrame) -> pd.DataFrame:
        """Also leave out the rows whose label delay had not passed by the latest row."""
        rows = super().settled(rows, every_row)
        if not self.timeline.shared_calendar:
            return rows
        time = self.schema.time
        return rows[later(ticks(rows[time]), self.timeline.delay) <= ticks(every_row[time]).max()]


class EntityClassTask(EntityTask, ClassTask):
    """Each row of an entity has a class."""


class EntityCutTask(EntityTask, CutTask):
    """Each row of an entity has a number, whose extremes are the events."""


class EntityValueTask(EntityTask, ValueTask):
    """Each row of an entity has a number to predict, and its history has the earlier ones."""

    def examples(
        self, rows: pd.DataFrame, log: pd.DataFrame | None = None, left_out: Pieces | None = None
    ) -> tuple[pd.DataFrame, Self, History | None]:
        """First fix the scale on which the history sums values, by the earlier half of the rows."""
        if self.timeline.value_scale:
            return super().examples(rows, log, left_out)
        rates = rates_of(rows, self.schema)
        times = ticks(rows[self.schema.time])[rates.notna()]
        early = rates.dropna()[times <= np.median(times)]
        low, centre, high = early.quantile([0.02, 0.5, 0.98])
        scale = [centre, high - low or float(np.ptp(early)) or 1.0]
        scaled = self.changed(timeline=replace(self.timeline, value_scale=scale))
        return scaled.examples(rows, log, left_out)


class EventLogTask(EntityTask):
    """The events are listed in another file, and no row is itself one."""

    kind = "events"
    label_type = None
    needs_log = True

    @classmethod
    def define(cls, schema: Schema, source: Source) -> Schema:
        classes = ["no event", "event"]
        labels = {name: name for name in classes}
        return replace(schema, target_kind=cls.kind, classes=classes, labels=labels)

    def encode(self, table: pd.DataFrame) -> dict[str, pd.Series]:
        return {self.schema.target: pd.Series(np.zeros(len(table), np.int64))}
