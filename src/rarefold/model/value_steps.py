"""The steps of a model of values, where they differ from a classifier's."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import clone

from rarefold._core.numerics import Array
from rarefold.model.steps import Steps
from rarefold.schema.training_rows import VALUE, TrainingRows

# The encoders of text, of many categories and of spectra learn from classes. They get the low, the
# middle and the high values, and score the two ends. The high end is the one that is rare.
STRATA_LEVELS = (0.35, 0.8)


@dataclass
class ValueSteps(Steps):
    """Steps whose `classifier` is a `ValueScorer`.

    `direction` is the cut's: the rows' `extremity` is their value times this sign.
    """

    direction: int

    def resample(self, rows: TrainingRows) -> tuple[TrainingRows, Array]:
        """Resample the tail as a rare class, with the scaled value as one more coordinate.

        A synthetic value stays within the range of the tail. A row that is made from one at a
        point mass keeps that value.
        """
        if self.oversampler is None:
            return super().resample(rows)
        scale = self.classifier.scale
        values = self._values(rows)
        with_value = replace(rows, X=rows.X.assign(**{VALUE: scale(values)}))
        resampled, source_rows = super().resample(with_value)
        tail = values[rows.codes == 1]
        made = np.clip(scale.inverse(resampled.X[VALUE].to_numpy()), tail.min(), tail.max())
        values = values[source_rows]
        is_kept = resampled.is_real | self.classifier.support.at_mass(values)
        extremity = self.direction * np.where(is_kept, values, made)
        X = resampled.X.drop(columns=VALUE)
        return replace(resampled, X=X, extremity=extremity), source_rows

    def fit_classifier(self, rows: TrainingRows) -> None:
        """Fit the encoder and the regressor in place, on rows that are imputed and resampled."""
        self.encoder = clone(self.encoder)
        matrix = self.encoder.fit_rows(replace(rows, codes=_strata(rows)))
        self.classifier = clone(self.classifier).fit(matrix, self._values(rows), rows.weights)
        self.downsampler = self.oversampler = None

    def _values(self, rows: TrainingRows) -> Array:
        assert rows.extremity is not None
        return self.direction * rows.extremity


def _strata(rows: TrainingRows) -> Array:
    """Return a class index for each row, by where its value lies among the real rows'."""
    assert rows.extremity is not None
    real = rows.extremity[rows.is_real]
    if not np.ptp(real):
        # The encoders need two classes, and a fold with one value has nothing to teach them.
        return np.arange(len(rows)) % 2
    bounds = np.quantile(real, STRATA_LEVELS, method="lower")
    # Each bound is a real row's value below the largest, so no class is empty.
    return np.unique(np.minimum(bounds, real[real < real.max()].max())).searchsorted(rows.extremity)
