"""The steps of a model of values that are proportional to an exposure."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.base import clone

from rarefold._core.numerics import Array
from rarefold.schema.splits import TrainingRows
from rarefold.steps.steps import ValueSteps, strata


@dataclass
class ExposedSteps(ValueSteps):
    """Steps whose `classifier` is an `ExposedScorer`.

    The column `exposure` is among the `unfilled`, and is not encoded, so nothing else follows it.
    """

    exposure: str

    def resample(self, rows: TrainingRows) -> tuple[TrainingRows, Array]:
        """Give each synthetic row the exposure of the row that it was made from."""
        resampled, source_rows = super().resample(rows)
        exposures = rows.X[self.exposure].to_numpy()[source_rows]
        return replace(resampled, X=resampled.X.assign(**{self.exposure: exposures})), source_rows

    def fit_classifier(self, rows: TrainingRows) -> None:
        """Fit the encoder and the regressors in place, on the rows that have some exposure."""
        rows = rows.take(np.flatnonzero(rows.X[self.exposure] > 0))
        exposures, values = rows.X[self.exposure].to_numpy(), self._values(rows)
        rates = replace(rows, extremity=self.direction * values / exposures)
        self.encoder = clone(self.encoder)
        matrix = self.encoder.fit_rows(
            replace(rates, X=rows.X.drop(columns=self.exposure), codes=strata(rates))
        )
        self.classifier = clone(self.classifier)
        self.classifier.fit(np.column_stack([matrix, exposures]), values, rows.weights)
        self.downsampler = self.oversampler = None
        self.pools_rows = True

    def matrix(self, X: pd.DataFrame) -> Array:
        """Return the encoded rows and then their exposures, which are typical where unusable."""
        is_usable = X[self.exposure].between(0, np.inf, inclusive="left")
        exposures = X[self.exposure].where(is_usable, self.classifier.offset.typical)
        return np.column_stack([super().matrix(X.drop(columns=self.exposure)), exposures])
