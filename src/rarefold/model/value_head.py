"""The head of a model of values, which turns scores into a distribution for each row."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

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
# The quantiles on which a model is judged. They reach as far into either tail.
LEVELS = np.array([0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99])


def forecast_names(levels: Iterable[float] = LEVELS, limits: Iterable[float] = ()) -> list[str]:
    """Return the names, in a file, of the expected value, the quantiles and the exceedances.

    >>> forecast_names([0.95], [1e6])
    ['expected', 'quantile_0.95', 'above_1000000']
    """
    quantiles = [f"quantile_{level:.15g}" for level in levels]
    return ["expected", *quantiles, *(f"above_{limit:.15g}" for limit in limits)]


@dataclass
class ValueHead(Head):
    """Gives each row a distribution. Its two probabilities are those of the sides of the cut."""

    calibration: ValueCalibration
    cut: Cut
    thresholds: Array = field(default_factory=lambda: np.array([0.5, 0.5]))

    def with_threshold(
        self, scores: Array, codes: Array, rule: Threshold, weights: Array | None
    ) -> Self:
        """Return the head with the rule's threshold on the chance of passing the cut."""
        if not np.ptp(codes):
            return self
        threshold = choose_threshold(codes == 1, self.probabilities(scores)[:, 1], rule, weights)
        return replace(self, thresholds=np.array([1 - threshold, threshold]))

    def answers(self, scores: Array, ask: Callable[[Distributions], Array]) -> Array:
        """Return what `ask` gives for the distributions of the rows with these scores."""
        chunks = (
            scores[start : start + CHUNK_ROWS] for start in range(0, len(scores) or 1, CHUNK_ROWS)
        )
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

    def forecasts(self, scores: Array, levels: Any = None, limits: Any = ()) -> Array:
        """Return each row's expected value, its quantiles, and its chances of passing the limits.

        By default the quantiles are those at `LEVELS`.
        """
        levels, limits = np.array(LEVELS if levels is None else levels), np.array(limits)
        if not len(scores):
            return np.empty((0, 1 + len(levels) + len(limits)))

        def ask(rows: Distributions) -> Array:
            return np.column_stack([rows.mean(), rows.quantiles(levels), rows.exceedance(limits)])

        return self.answers(scores, ask)

    def ranking(self, scores: Array) -> Array:
        """Return the expected values on the model's scale, negated if the low ones are rare."""
        return self.cut.direction * self.calibration.scale(self.answers(scores, Distributions.mean))
