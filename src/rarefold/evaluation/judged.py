"""A model's predictions for rows that it was not trained on, with their true labels."""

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
class HeldOutPredictions:
    """Held-out predictions, from a test set or from several rounds of cross-validation.

    The arrays have an entry for each of `rows` in the first round, then in the second, and so on.

    Attributes
    ----------
    rows : DataFrame
        The conformed rows, once each.
    codes, predicted : ndarray
        The true and the predicted class indices.
    units : ndarray
        The split groups. A row has the same one in every round, so intervals count it once.
    probabilities : ndarray
        The calibrated probabilities, with a column for each class.
    rare : list of int
        The indices of the rare classes.
    """

    rows: pd.DataFrame
    codes: Array
    units: Array
    probabilities: Array
    predicted: Array
    rare: list[int]

    @classmethod
    def by(cls, model: RareClassifier, rows: pd.DataFrame, units: Array) -> Self:
        """Return the model's predictions for conformed, labelled test rows."""
        probabilities = model.probabilities(rows)
        predicted = model.decide(probabilities, rows)
        codes = rows[model.schema_.target].to_numpy()
        return cls(rows, codes, units, probabilities, predicted, model.schema_.rare)

    @property
    def rounds(self) -> int:
        return len(self.codes) // len(self.rows)

    @property
    def truth(self) -> Array:
        """Whether each row really is of a rare class."""
        return np.isin(self.codes, self.rare)

    @property
    def risk(self) -> Array:
        """Each row's probability of being in any rare class."""
        return self.probabilities[:, self.rare].sum(axis=1)

    @property
    def alarms(self) -> Array:
        """Whether each row is predicted to be of a rare class."""
        return np.isin(self.predicted, self.rare)

    def where(self, chosen: Array) -> Self:
        """Return the predictions for the rows that a mask selects. `rows` loses its columns."""
        in_every_round = np.tile(chosen, self.rounds)
        arrays = (self.codes, self.units, self.probabilities, self.predicted)
        codes, units, probabilities, predicted = (values[in_every_round] for values in arrays)
        return type(self)(
            self.rows.loc[chosen, []], codes, units, probabilities, predicted, self.rare
        )


def cross_validated_predictions(
    model: RareClassifier, params: Params, rows: TrainingRows, scores: Array
) -> HeldOutPredictions:
    """Return the predictions of nested cross-validation, from the scores of `nested_scores`."""
    probabilities, predicted = nested_predictions(params, model.schema_, rows, scores)
    if model.weighs_amounts:
        predicted = model.decide(probabilities, pd.concat([rows.X] * len(scores)))
    codes = np.tile(rows.codes, len(scores))
    units = np.tile(rows.units, len(scores))
    return HeldOutPredictions(rows.X, codes, units, probabilities, predicted, model.schema_.rare)
