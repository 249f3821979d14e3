"""Real rows with a model's answers on them, none of which the answering model had seen."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from rarefold.model.rare_classifier import RareClassifier
from rarefold.numerics import Array


@dataclass
class Judged:
    """Cross-validation judges `rows` in several rounds, which follow each other in the arrays.

    A row has the same unit in every round, so the intervals count it once.
    """

    rows: pd.DataFrame
    codes: Array
    units: Array
    probabilities: Array
    predicted: Array
    rare: list[int]

    @classmethod
    def by(cls, model: RareClassifier, rows: pd.DataFrame, units: Array) -> Self:
        probabilities, schema = model.probabilities(rows), model.schema_
        predicted = model.decision_.predict(probabilities)
        return cls(
            rows, rows[schema.target].to_numpy(), units, probabilities, predicted, schema.rare
        )

    @property
    def rounds(self) -> int:
        return len(self.codes) // len(self.rows)

    @property
    def truth(self) -> Array:
        """Whether each is of any rare class. `risk` and `alarms` are for those together, too."""
        return np.isin(self.codes, self.rare)

    @property
    def risk(self) -> Array:
        return self.probabilities[:, self.rare].sum(axis=1)

    @property
    def alarms(self) -> Array:
        return np.isin(self.predicted, self.rare)

    def where(self, chosen: Array) -> Self:
        """For a mask over `rows`."""
        each = np.tile(chosen, self.rounds)
        arrays = (self.codes, self.units, self.probabilities, self.predicted)
        codes, units, probabilities, predicted = (values[each] for values in arrays)
        return type(self)(
            self.rows.loc[chosen, []], codes, units, probabilities, predicted, self.rare
        )
