"""A model's predictions for rows that it was not trained on, with their true labels."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array
from rarefold.history.censoring import as_if_followed
from rarefold.model.nested import nested_predictions
from rarefold.model.table_model import TableModel
from rarefold.parameters.params import Params
from rarefold.schema.repeats import are_sites, number_copies
from rarefold.schema.schema import Schema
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
    sites : ndarray, optional
        Each row's site, or its group if the groups are few and large.
    forecasts : ndarray, optional
        The result of the model's `forecasts`, which has columns only if it predicts values.
    """

    rows: pd.DataFrame
    codes: Array
    units: Array
    probabilities: Array
    predicted: Array
    rare: list[int]
    sites: Array | None = None
    forecasts: Array | None = None

    @classmethod
    def by(cls, model: TableModel, rows: pd.DataFrame, units: Array) -> Self:
        """Return the model's predictions for conformed, labelled test rows."""
        scores = model.scores(rows)
        probabilities = model.calibrate(scores)
        predicted = model.decide(probabilities, rows)
        codes = rows[model.schema_.target].to_numpy()
        rare = model.schema_.rare
        return cls(
            rows, codes, units, probabilities, predicted, rare, None, model.forecasts(scores)
        )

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
        return replace(self, rows=self.rows[[]], sites=None).take(np.flatnonzero(chosen))

    def take(self, positions: Array) -> Self:
        """Return the predictions for the rows at these positions, in every round."""
        entries = (positions + len(self.rows) * np.arange(self.rounds)[:, None]).ravel()
        arrays = (self.codes, self.units, self.probabilities, self.predicted)
        codes, units, probabilities, predicted = (values[entries] for values in arrays)
        sites, forecasts = (
            None if values is None else values[entries] for values in (self.sites, self.forecasts)
        )
        rows = self.rows.iloc[positions]
        return type(self)(rows, codes, units, probabilities, predicted, self.rare, sites, forecasts)

    @property
    def followed(self) -> Array:
        """The positions of the rows, repeated by any censoring weights."""
        mean_risk = self.risk.reshape(self.rounds, -1).mean(axis=0)
        return as_if_followed(self.rows, self.codes[: len(self.rows)], mean_risk)

    def with_sites(self, schema: Schema) -> Self:
        """Return the predictions with their `sites`, if any. A site's rows are separate cases."""
        codes = self.codes[: len(self.rows)]
        if schema.site in self.rows:
            return replace(
                self, sites=np.tile(self.rows[schema.site].fillna("(empty)"), self.rounds)
            )
        # A spectrum's group is a specimen or a run, whose rows are never separate cases.
        is_table = not (schema.timeline or schema.is_spectrum)
        if is_table and schema.group in self.rows and are_sites(self.rows[schema.group], codes):
            copies = number_copies(self.rows[schema.compared()], codes)
            sites = self.rows[schema.group].fillna("(empty)")
            return replace(
                self, units=np.tile(copies, self.rounds), sites=np.tile(sites, self.rounds)
            )
        return self


def cross_validated_predictions(
    model: TableModel, params: Params, rows: TrainingRows, scores: Array
) -> HeldOutPredictions:
    """Return the predictions of nested cross-validation, from the scores of `nested_scores`."""
    probabilities, predicted, forecasts = nested_predictions(params, model.schema_, rows, scores)
    if model.weighs_amounts:
        predicted = model.decide(probabilities, pd.concat([rows.X] * len(scores)))
    codes = np.tile(rows.codes, len(scores))
    units = np.tile(rows.units, len(scores))
    answers = probabilities, predicted, model.schema_.rare
    return HeldOutPredictions(rows.X, codes, units, *answers, forecasts=forecasts)
