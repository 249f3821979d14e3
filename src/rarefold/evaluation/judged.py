"""Real rows with a model's answers on them, none of which the answering model had seen."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array
from rarefold.model.nested import nested_predictions
from rarefold.model.rare_classifier import RareClassifier
from rarefold.parameters.params import Params
from rarefold.schema.training_rows import TrainingRows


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
        predicted = model.decide(probabilities)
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


def judged_in_folds(
    model: RareClassifier, params: Params, rows: TrainingRows, scores: Array
) -> Judged:
    """Return the predictions of nested cross-validation, from the scores of `nested_scores`."""
    probabilities, predicted = nested_predictions(params, model.schema_, rows, scores)
    codes = np.tile(rows.codes, len(scores))
    units = np.tile(rows.units, len(scores))
    return Judged(rows.X, codes, units, probabilities, predicted, model.schema_.rare)
