"""Making a source surer when it is stronger than any in training."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rarefold._core.numerics import Array

# A score is beyond training from this many standard deviations above the highest there. Held-out
# rows then hardly ever are, so the calibration is not disturbed.
MARGIN = 0.5
# The log-odds that are added for each standard deviation beyond that.
SLOPE = 2.0


@dataclass
class StrongSources:
    """Adds to a classifier's scores where a matched filter's score is beyond the training rows'.

    Trees and kernels are flat out there, and their guess at a strong source may be background.
    `columns` has the matrix column of each scored class, and `ceilings` where training ends in it.
    """

    columns: Array
    ceilings: Array

    @classmethod
    def fit(cls, matrix: Array, codes: Array, columns: Any) -> Self:
        """Find the ceilings on real rows. With several classes, the majority's column has none."""
        columns = np.atleast_1d(columns)
        ceilings = matrix[:, columns].max(axis=0) + MARGIN
        if len(columns) > 1:
            ceilings[np.bincount(codes).argmax()] = np.inf
        return cls(columns, ceilings)

    def __call__(self, matrix: Array) -> Array:
        """Return what to add to each row's scores. One class's gain is the others' loss."""
        excess = SLOPE * np.maximum(matrix[:, self.columns] - self.ceilings, 0)
        if len(self.columns) == 1:
            return excess[:, 0]
        return 2 * excess - excess.max(axis=1, keepdims=True)
