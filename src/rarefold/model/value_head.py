"""The head of a model of values, which turns scores into a distribution for each row."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from rarefold._core.numerics import Array
from rarefold.model.decision import choose_threshold
from rarefold.model.head import Head
from rarefold.parameters.params import Threshold
from rarefold.regress.calibration import ValueCalibration
from rarefold.regress.distribution import Distributions
from rarefold.schema.cut import Cut

# A row's distribution is about 200 numbers, so rows are answered in chunks that fit in the cache.
CHUNK_ROWS = 1_000


@dataclass
class ValueHead(Head):
    """Gives each row a distribution. Its two probabilities are those of the sides of the cut."""

    calibration: ValueCalibration
    cut: Cut
    thresholds: Array

    own_keys: ClassVar[tuple[str, ...]] = ("threshold",)

    @classmethod
    def fit(
        cls,
        scores: Array,
        codes: Array,
        method: str,
        rule: Threshold,
        weights: Array | None = None,
        *,
        calibration: ValueCalibration | None = None,
        cut: Cut | None = None,
    ) -> Self:
        """Return the head for a fitted calibration, with a threshold on passing the cut.

        The calibration needs the values and not only their classes, so `ValueProcedure` fits it.
        """
        assert calibration is not None and cut is not None
        head = cls(calibration, cut, np.array([0.5, 0.5]))
        if np.ptp(codes):
            threshold = choose_threshold(codes == 1, head.probabilities(scores)[:, 1], rule, weights)
            head.thresholds = np.array([1 - threshold, threshold])
        return head

    def answers(self, scores: Array, ask: Callable[[Distributions], Array]) -> Array:
        """Return what `ask` gives for the distributions of the rows with these scores."""
        chunks = (scores[start : start + CHUNK_ROWS] for start in range(0, len(scores), CHUNK_ROWS))
        return np.concatenate([ask(self.calibration(chunk)) for chunk in chunks])

    def probabilities(self, scores: Array) -> Array:
        assert self.cut.bound is not None
        limits = np.array([self.cut.bound])
        if self.cut.operator in (">=", "<"):
            limits = np.nextafter(limits, -np.inf)
        above = self.answers(scores, lambda rows: rows.exceedance(limits))
        return np.hstack([1 - above, above])[:, :: self.cut.direction]

    def predict(self, probabilities: Array) -> Array:
        return (probabilities[:, 1] >= self.thresholds[1]).astype(np.intp)
