"""The target for a table whose events are listed in another file."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rarefold.schema.parsing.parse import Parser
from rarefold.schema.targets.base import Target

if TYPE_CHECKING:
    from rarefold.schema.schema import Schema
    from rarefold.schema.source import Source


class EventLogTarget(Target):
    """No row is itself an event. `history.outcomes` marks the rows that come before one."""

    kind = "events"
    label_type = None

    @classmethod
    def define(cls, schema: "Schema", source: "Source") -> "Schema":
        classes = ["no event", "event"]
        labels = {name: name for name in classes}
        return replace(schema, target_kind=cls.kind, classes=classes, labels=labels)

    def encode(self, table: pd.DataFrame, parser: Parser) -> dict[str, pd.Series]:
        return {self.schema.target: pd.Series(np.zeros(len(table), np.int64))}

    def labelled_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        return table
