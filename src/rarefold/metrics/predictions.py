"""A model's predictions for rows that it was not trained on, with their true labels."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array
from rarefold.history.censoring import WEIGHT, as_if_followed
from rarefold.schema.repeats import are_sites, number_copies
from rarefold.schema.sampled import STANDS_FOR, stands_for
from rarefold.schema.schema import Schema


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
    forecasts : ndarray
        The result of the head's `forecasts`, which has columns only if it predicts values.
    sites : ndarray, optional
        Each row's site, or its group if the groups are few and large.
    published_probabilities, published_predicted : ndarray, optional
        For a model's own folds, what its final weights, calibration and threshold make of the
        rows' scores. Those were fitted on these rows, so they give no figure, and only widen
        the intervals.
    by_other_sites : bool
        Whether each site's rows were scored by a model of their own, fitted without that site.
    """

    rows: pd.DataFrame
    codes: Array
    units: Array
    probabilities: Array
    predicted: Array
    rare: list[int]
    forecasts: Array
    sites: Array | None = None
    published_probabilities: Array | None = None
    published_predicted: Array | None = None
    by_other_sites: bool = False

    def as_published(self) -> Self | None:
        """Return the predictions of the published model's head, if these are of its own folds."""
        if self.published_probabilities is None or self.published_predicted is None:
            return None
        return replace(
            self,
            probabilities=self.published_probabilities,
            predicted=self.published_predicted,
            published_probabilities=None,
            published_predicted=None,
        )

    @property
    def rounds(self) -> int:
        return len(self.codes) // len(self.rows) if len(self.rows) else 1

    @property
    def weights(self) -> Array:
        """The number of the table's rows that each stands for, which is 1 unless it was sampled."""
        return np.tile(stands_for(self.rows), self.rounds)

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
        """Return the predictions for the rows that a mask selects. `rows` keeps only weights."""
        narrow = replace(self, rows=self.rows.filter([WEIGHT, STANDS_FOR]), sites=None)
        return narrow.take(np.flatnonzero(chosen))

    def take(self, positions: Array) -> Self:
        """Return the predictions for the rows at these positions, in every round."""
        entries = (positions + len(self.rows) * np.arange(self.rounds)[:, None]).ravel()
        return self._entries(entries, self.rows.iloc[positions])

    def first_round(self) -> Self:
        return self._entries(np.arange(len(self.rows)), self.rows)

    def _entries(self, entries: Array, rows: pd.DataFrame) -> Self:
        arrays = {name: part for name, part in vars(self).items() if isinstance(part, np.ndarray)}
        taken: dict[str, Any] = {name: values[entries] for name, values in arrays.items()}
        return replace(self, rows=rows, **taken)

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
