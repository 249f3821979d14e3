"""The target for an event by a horizon, where some rows were not followed that long."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, listing
from rarefold._core.numerics import Array
from rarefold.schema.column import DURATION, NUMBER, Column
from rarefold.schema.conform import TRUTH, as_durations, as_numbers
from rarefold.schema.parsing import parse
from rarefold.schema.targets.base import UNKNOWN
from rarefold.schema.targets.classes import ClassTarget, find_classes
from rarefold.schema.timeline import TICKS_PER_UNIT, duration_in_ticks

if TYPE_CHECKING:
    from rarefold.schema.schema import Schema
    from rarefold.schema.source import Roles, Source

# The column of a conformed table with each row's follow-up time, negated if it ended in an event.
FOLLOWED = "rarefold:followed"


class FollowUpTarget(ClassTarget):
    """Whether the event comes by the horizon. It is `UNKNOWN` for a row censored before."""

    kind = "follow_up"

    @classmethod
    def define(cls, schema: "Schema", source: "Source") -> "Schema":
        labels = source.table[schema.target]
        positive = source.roles.positive or event_labels(labels.dropna().unique())
        classes, class_of_label = find_classes(labels, positive, source.reading)
        schema = replace(schema, classes=classes, labels=class_of_label)
        return with_follow_up(schema, source.roles, source.table)

    @property
    def label_columns(self) -> list[str]:
        return [self.schema.target, FOLLOWED]

    def encode(self, table: pd.DataFrame, parser: parse.Parser) -> dict[str, pd.Series]:
        name = self.schema.target
        if name not in table:
            return {}
        return self.by_horizon(super().encode(table, parser)[name].to_numpy(), table, parser)

    def by_horizon(
        self, ended_in_event: Array, table: pd.DataFrame, parser: parse.Parser
    ) -> dict[str, pd.Series]:
        """Return the `label_columns`, from how each row's follow-up ended and from its length."""
        name = self.schema.follow_up
        is_duration = self.schema.follow_up_kind == DURATION
        convert = as_durations if is_duration else as_numbers
        times = convert(table[name], Column(NUMBER, parse.NUMBER, low=0), parser).to_numpy()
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

    def definition(self) -> Any:
        return *super().definition(), self.schema.follow_up, self.schema.horizon


def event_labels(labels: Any) -> list[Any]:
    """Return the label that means an event: 1, yes or true. It need not be the rarer one."""
    meanings = {label: TRUTH.get(str(label).lower().removesuffix(".0")) for label in labels}
    if set(meanings.values()) != {"true", "false"}:
        raise RarefoldError(
            f"With data.follow_up, say which of {listing(map(str, labels))} is the event, under "
            "data.positive (--positive). Every other label then counts as censored."
        )
    return [label for label, meaning in meanings.items() if meaning == "true"]


def with_follow_up(schema: "Schema", roles: "Roles", table: pd.DataFrame) -> "Schema":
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
        target_kind=FollowUpTarget.kind,
        follow_up=roles.follow_up,
        follow_up_kind=DURATION if is_duration else NUMBER,
        horizon=horizon / TICKS_PER_UNIT["day"] if is_duration else horizon,
    )
