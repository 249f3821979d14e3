"""The task of predicting an event by a horizon, where some rows were not followed that long."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from rarefold._core.errors import CheckFailed, RarefoldError, listing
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
# Follow-up is compared with training's in this many rows. It has another unit if it is so many
# times as long, with under half of the events.
MIN_COMPARED, UNIT_FACTOR = 30, 5
# Events that come this many times as late as the other rows' follow-up ends seem to be reversed.
REVERSED = 1.5


class Course(NamedTuple):
    """A cohort's median follow-up, its share of events by the horizon, and how late events are.

    `lateness` is their median time over the other rows', or 1 if there are too few to tell.
    """

    time: float
    events: float
    lateness: float

    @classmethod
    def of(cls, followed: Array, horizon: float) -> Self:
        is_event, times = np.signbit(followed), np.abs(followed)
        lateness = 1.0
        if min(is_event.sum(), (~is_event).sum()) >= MIN_COMPARED:
            lateness = np.median(times[is_event]) / (np.median(times[~is_event]) or np.inf)
        figures = np.median(times), (is_event & (times <= horizon)).mean(), lateness
        return cls(*(float(f"{figure:.2g}") for figure in figures))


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
        task = cls(with_follow_up(schema, source.roles, source.table))
        followed = task.encode(task.labelled_rows(source.table))[FOLLOWED].to_numpy()
        return replace(task.schema, usual_follow_up=list(Course.of(followed, task.schema.horizon)))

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
        if self.schema.usual_follow_up and len(followed) >= MIN_COMPARED:
            self._require_usual(Course.of(followed, self.schema.horizon))
        return {self.schema.target: pd.Series(codes), FOLLOWED: pd.Series(followed)}

    def _require_usual(self, course: Course) -> None:
        """Raise if later rows' follow-up seems to have another unit, or the opposite event."""
        schema, usual = self.schema, Course(*self.schema.usual_follow_up)
        if course.time > UNIT_FACTOR * usual.time and course.events < usual.events / 2:
            cause = f"is typically {course.time:g}, and was {usual.time:g}. Convert it to that unit"
        elif course.lateness > REVERSED and usual.lateness < 1:
            cause = (
                f"is longer for {schema.classes[1]!r} than for the other rows, and was shorter. "
                f"Code {schema.target!r} as training did"
            )
        else:
            return
        raise CheckFailed(
            f"Unlike in training, {schema.follow_up!r} {cause}. If it is right, censor the rows at "
            f"the horizon of {schema.horizon:g}, which changes no figure."
        )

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

    def in_reach(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Leave out whole the kinds of rows that are out of reach, since the horizon is fixed."""
        while (censoring := Censoring.of(rows, self.schema)).out_of_reach:
            is_out = _rows_out_of_reach(censoring)
            if is_out.all() or not censoring.has_reached.any():
                raise RarefoldError(f"{self._lack_of_reach(censoring)} Is it in training's unit?")
            mended(f"{self._lack_of_reach(censoring)} They are left out of the figures.")
            rows = rows[~is_out]
        return rows

    def later_examples(
        self, rows: pd.DataFrame, history: History | None, log: pd.DataFrame | None = None
    ) -> pd.DataFrame:
        return self.with_outcomes(self.in_reach(rows))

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
