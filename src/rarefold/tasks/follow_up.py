"""The task of predicting an event by a horizon, where some rows were not followed that long."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, listing
from rarefold._core.findings import Question, ask, mended
from rarefold._core.numerics import Array
from rarefold.history.censoring import WEIGHT, Censoring, weights_of
from rarefold.history.state import History
from rarefold.schema.column import DURATION, NUMBER, Column
from rarefold.schema.conform import TRUTH, as_durations, as_numbers
from rarefold.schema.parsing import parse
from rarefold.schema.schema import Schema
from rarefold.schema.source import Roles, Source
from rarefold.schema.splits import FOLLOWED, UNKNOWN, TrainingRows
from rarefold.schema.timeline import TICKS_PER_UNIT, duration_in_ticks
from rarefold.tasks.classes import ClassTask, find_classes

# A shorter horizon is proposed only if it leaves this many events to learn from.
MIN_EVENTS = 10


class FollowUpTask(ClassTask):
    """Whether the event comes by the horizon. It is `UNKNOWN` for a row censored before."""

    kind = "follow_up"
    reason_to_learn = "It changes the cohort's follow-up, and so every row's weight."

    @classmethod
    def define(cls, schema: Schema, source: Source) -> Schema:
        labels = source.table[schema.target]
        positive = source.roles.positive or event_labels(labels.dropna().unique())
        classes, class_of_label = find_classes(labels, positive, source.reading)
        schema = replace(schema, classes=classes, labels=class_of_label)
        return with_follow_up(schema, source.roles, source.table)

    @property
    def label_types(self) -> dict[str, str | None]:
        is_duration = self.schema.follow_up_kind == DURATION
        return super().label_types | {str(self.schema.follow_up): None if is_duration else NUMBER}

    @property
    def label_columns(self) -> list[str]:
        return [self.schema.target, FOLLOWED]

    def encode(self, table: pd.DataFrame) -> dict[str, pd.Series]:
        """Return the `label_columns`, from how each row's follow-up ended and from its length."""
        ended_in_event = super().encode(table)[self.schema.target].to_numpy()
        name = self.schema.follow_up
        is_duration = self.schema.follow_up_kind == DURATION
        convert = as_durations if is_duration else as_numbers
        times = convert(table[name], Column(NUMBER, parse.NUMBER, low=0), self.parser).to_numpy()
        is_bad = ~(np.isfinite(times) & (times >= 0))
        if is_bad.any():
            raise RarefoldError(
                f"Row {table.index[is_bad][0]} has no follow-up time of 0 or more in {name!r}. "
                "Fill it in, or leave the row out."
            )
        is_event = (ended_in_event == 1) & (times <= self.schema.horizon)
        codes = np.where(is_event, 1, np.where(times >= self.schema.horizon, 0, UNKNOWN))
        followed = np.where(ended_in_event == 1, -times, times)
        return {self.schema.target: pd.Series(codes), FOLLOWED: pd.Series(followed)}

    def is_labelled(self, rows: pd.DataFrame) -> Array:
        """Return that every row is, since a censored one has its follow-up."""
        return np.ones(len(rows), bool)

    def definition(self) -> Any:
        return *super().definition(), self.schema.follow_up, self.schema.horizon

    def with_outcomes(self, rows: pd.DataFrame, log: pd.DataFrame | None = None) -> pd.DataFrame:
        """Return the rows that were not censored, with the weights of those that were."""
        censoring = Censoring.of(rows, self.schema)
        if censoring.out_of_reach:
            ask(question := self._about_reach(censoring))
            if not censoring.has_reached.any():  # there is no guess to go on with
                raise RarefoldError(question.text)
        return rows.assign(**{WEIGHT: censoring.weights()})[~censoring.is_censored]

    def later_examples(
        self, rows: pd.DataFrame, history: History | None, log: pd.DataFrame | None = None
    ) -> pd.DataFrame:
        """Leave out whole the kinds of rows that are out of reach, since the horizon is fixed."""
        censoring = Censoring.of(rows, self.schema)
        if not censoring.has_reached.any():
            raise RarefoldError(self._lack_of_reach(censoring))
        is_kept = ~censoring.is_censored
        if censoring.out_of_reach:
            mended(f"{self._lack_of_reach(censoring)} They are left out of the figures.")
            is_kept &= ~_rows_out_of_reach(censoring)
        return rows.assign(**{WEIGHT: censoring.weights()})[is_kept]

    def _lack_of_reach(self, censoring: Censoring) -> str:
        """Return the sentences that say which rows were not followed to the horizon."""
        horizon = f"the horizon of {censoring.horizon:g} in {self.schema.follow_up!r}"
        if not censoring.has_reached.any():
            return f"No row was followed to {horizon} without an event, so no risk can be known."
        kinds = ", or ".join(
            " and ".join(f"{name!r} is {words}" for name, words in kind.conditions)
            for kind in censoring.out_of_reach
        )
        is_out = _rows_out_of_reach(censoring)
        return (
            f"Of the {is_out.sum():,} rows{f' where {kinds}' if kinds else ''}, "
            f"{censoring.has_reached[is_out].sum() or 'none'} reached {horizon} without an event. "
            "Such rows would count only if they had the event, so their risk cannot be known."
        )

    def _about_reach(self, censoring: Censoring) -> Question:
        """Return the question on the rows that are out of reach. Each answer has been tried."""
        answers: dict[str, dict[str, Any]] = {}
        if horizon := _horizon_in_reach(censoring):
            unit = "D" * (self.schema.follow_up_kind == DURATION)
            answers["Predict the risk by a time that all kinds of rows reach"] = {
                "data.horizon": f"{horizon:.12g}{unit}"
            }
        telling = (name for kind in censoring.out_of_reach for name, _ in kind.conditions)
        names = [name for name in dict.fromkeys(telling) if name not in self.schema.context]
        choices = [*([name] for name in names), names]
        enough = (choice for choice in choices if not censoring.without(choice).out_of_reach)
        if dropped := next(enough, None):
            answers["If this has no bearing on the risk, leave it out"] = {"data.drop": dropped}
        answers["Or follow those rows for longer, or take all of them out of the table"] = {}
        return Question(self._lack_of_reach(censoring), answers)

    def require_both_outcomes(self, known: pd.DataFrame) -> None:
        if not self.codes(known).any():
            raise RarefoldError("No row has an event by data.horizon. Lengthen it, or add rows.")

    def describe_outcomes(self, rows: pd.DataFrame, known: pd.DataFrame) -> dict[str, Any]:
        return {
            "censored_rows": len(rows) - len(known),
            "horizon": self.schema.horizon,
            "risk": float(np.average(self.codes(known), weights=weights_of(known))),
        }

    def row_weights(self, rows: pd.DataFrame) -> Array | None:
        return weights_of(rows)

    def population_weights(self, rows: TrainingRows) -> Array | None:
        return rows.weights

    @property
    def outcome(self) -> str:
        return f"{super().outcome} by the time {self.schema.horizon:g} ({self.schema.follow_up})"

    def settled(self, rows: pd.DataFrame, every_row: pd.DataFrame) -> pd.DataFrame:
        """Return none: in a young cohort only the early events are known."""
        return rows.iloc[:0]

    def can_judge(self, rows: pd.DataFrame) -> bool:
        """Return whether any row has reached the horizon without an event."""
        return bool((self.codes(rows) == 0).any())


def _rows_out_of_reach(censoring: Censoring) -> Array:
    return np.any([kind.rows for kind in censoring.out_of_reach], axis=0)


def _horizon_in_reach(censoring: Censoring) -> float | None:
    """Return a shorter horizon of two digits that leaves no row out of reach, if there is one."""
    while censoring.out_of_reach:
        times = censoring.followed[_rows_out_of_reach(censoring) & censoring.is_censored]
        if not len(times) or not (median := np.median(times)):
            return None
        step = 10 ** (np.floor(np.log10(median)) - 1)
        censoring = censoring.at(float(f"{np.floor(median / step) * step:.2g}"))
    return censoring.horizon if censoring.is_event.sum() >= MIN_EVENTS else None


def event_labels(labels: Any) -> list[Any]:
    """Return the label that means an event: 1, yes or true. It need not be the rarer one."""
    meanings = {label: TRUTH.get(str(label).lower().removesuffix(".0")) for label in labels}
    if set(meanings.values()) != {"true", "false"}:
        raise RarefoldError(
            f"With data.follow_up, say which of {listing(map(str, labels))} is the event, under "
            "data.positive (--positive). Every other label then counts as censored."
        )
    return [label for label, meaning in meanings.items() if meaning == "true"]


def with_follow_up(schema: Schema, roles: Roles, table: pd.DataFrame) -> Schema:
    """Return a schema of two classes with `data.follow_up` and `data.horizon` as its target."""
    dtype = table[roles.follow_up].dtype
    if dtype.kind == "M":
        raise RarefoldError(
            f"data.follow_up must be a length of time, and {roles.follow_up!r} holds dates. Add a "
            "column of the days from each row's start to that date."
        )
    is_duration = dtype.kind not in "fiu"
    horizon = duration_in_ticks("data.horizon", roles.horizon, of_dates=is_duration)
    if not horizon:
        raise RarefoldError("data.follow_up needs data.horizon (--horizon): the risk by what time.")
    return replace(
        schema,
        target_kind=FollowUpTask.kind,
        follow_up=roles.follow_up,
        follow_up_kind=DURATION if is_duration else NUMBER,
        horizon=horizon / TICKS_PER_UNIT["day"] if is_duration else horizon,
    )
