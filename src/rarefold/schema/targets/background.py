"""The target for spectra of background alone, with no example of a rare class."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array
from rarefold.schema.parsing.parse import Parser
from rarefold.schema.targets.base import Target

if TYPE_CHECKING:
    from rarefold.schema.schema import Schema
    from rarefold.schema.source import Source

BESIDE_BACKGROUND = "with background alone, only the channels are used"


class BackgroundTarget(Target):
    """Every row is background, and the model raises an alarm for a spectrum unlike them."""

    kind = "background"
    label_type = None
    has_rare_rows = False
    # A monitor must keep its false-alarm rate on later background, so it is tested on that.
    keeps_row_order = True
    # With no rare row to learn from there is no probability of being one. The output is the
    # fraction of background spectra that score lower.
    score_column = "background_below"

    @classmethod
    def define(cls, schema: "Schema", source: "Source") -> "Schema":
        roles = source.roles
        has_several_labels = roles.target and source.table[roles.target].nunique() > 1
        if roles.cut or roles.positive or has_several_labels:
            raise RarefoldError(
                "data.background says that every row is background, and yet there is a rare class. "
                "Leave its rows out, or set data.background to false to learn from them."
            )
        if not schema.spectrum:
            raise RarefoldError(
                "data.background needs spectra, and no channels were found. If the columns of "
                "numbers are channels, set data.spectrum to true."
            )
        used = {*schema.channels, schema.live_time}
        unused = [name for name in schema.columns if name not in used]
        return replace(
            schema,
            target_kind=cls.kind,
            columns={name: column for name, column in schema.columns.items() if name in used},
            left_out=schema.left_out | dict.fromkeys(unused, BESIDE_BACKGROUND),
            classes=["background", "alarm"],
        )

    @property
    def training_classes(self) -> list[str]:
        return self.schema.classes[:1]

    def encode(self, table: pd.DataFrame, parser: Parser) -> dict[str, pd.Series]:
        return {self.schema.target: pd.Series(np.zeros(len(table), np.int64))}

    def labelled_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        return table

    def metrics(
        self,
        codes: Array,
        probabilities: Array,
        predicted: Array,
        beta: float = 1.0,
        weights: Array | None = None,
    ) -> dict[str, Any]:
        """Return only the false-alarm rate, since every row is background."""
        return {"false_alarm_rate": float(predicted.mean())}
