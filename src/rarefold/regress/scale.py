"""What a numeric target's values are like: where they can lie, and a scale that suits them."""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from rarefold._core.numerics import Array

# A scale is bent only until the values are this close to normal. More bending would spend the
# models' effort on small values, which matter little to a total or to an upper bound.
MAX_SKEWNESS = 0.75
MAX_EXCESS_KURTOSIS = 4.0
# The widths that are tried for the straight part of arcsinh, in standard deviations.
WIDTHS = 2.0 ** np.arange(2, -16, -0.5)
# Fewer rows than this say too little about a point mass, or about the values beside it.
MIN_MASS_ROWS = 10
# A value is a point mass if it has this fraction of the rows, or if it has this many times the
# rows of its next few distinct values. The second finds a small mass, such as a meter's cap.
MASS_FRACTION = 0.2
MASS_OVER_NEIGHBOURS = 5
MASS_NEIGHBOURS = 3
# From this fraction of the rows, a point mass is worth a second regressor, which doubles the time.
SEPARATE_FRACTION = 0.1
# A lone giant is over this multiple of the next value. It would rule every error, so it is fitted
# as that value, and the rest of it is added to the rows' far tails.
MAX_REACH = 10


@dataclass
class Support:
    """The values that the target can take.

    Attributes
    ----------
    mass : float or None
        A value, such as zero, that so many rows have that it gets a chance of its own.
    lower, upper : float
        The bounds of all other values. They are infinite unless the training values keep one sign,
        or end in the point mass.
    is_whole : bool
        Whether every value is a whole number.
    is_separate : bool
        Whether the point mass is so large that one regressor learns its chance, and another the
        other values.
    """

    mass: float | None
    lower: float
    upper: float
    is_whole: bool
    is_separate: bool = False

    @classmethod
    def of(cls, values: Array, weights: Array) -> Self:
        """Return the support that these training values suggest."""
        distinct, positions = np.unique(values, return_inverse=True)
        mass = _point_mass(distinct, np.bincount(positions, weights))
        lower = 0.0 if distinct[0] >= 0 else -np.inf
        upper = 0.0 if distinct[-1] <= 0 else np.inf
        if mass == distinct[0]:
            lower = float(distinct[1])
        elif mass == distinct[-1]:
            upper = float(distinct[-2])
        is_separate = bool(weights[values == mass].sum() >= SEPARATE_FRACTION * weights.sum())
        return cls(mass, lower, upper, not (distinct % 1).any(), is_separate)

    def at_mass(self, values: Array) -> Array:
        """Return whether each value is the point mass."""
        return np.zeros(len(values), bool) if self.mass is None else values == self.mass

    def regressed(self, values: Array) -> Array:
        """Return whether each value is among those that the main regressor learns."""
        is_regressed = ~(self.at_mass(values) & self.is_separate)
        # An early period may have almost nothing but the point mass.
        return is_regressed | (is_regressed.sum() < 2)


def _point_mass(distinct: Array, counts: Array) -> float | None:
    """Return zero, the smallest or the largest of the sorted values, if one is a point mass."""
    candidates = {0, len(distinct) - 1, *np.flatnonzero(distinct == 0).tolist()}
    for position in sorted(candidates, key=lambda position: (-counts[position], position)):
        count = counts[position]
        nearby = counts[max(0, position - MASS_NEIGHBOURS) : position + MASS_NEIGHBOURS + 1]
        is_spike = count >= MASS_OVER_NEIGHBOURS * (nearby.sum() - count) / max(1, len(nearby) - 1)
        is_large = count >= MASS_FRACTION * counts.sum()
        if min(count, counts.sum() - count) >= MIN_MASS_ROWS and (is_spike or is_large):
            return float(distinct[position])
    return None


@dataclass
class Scale:
    """An increasing map under which the training values are standardised and not very skewed.

    It is arcsinh((value − `centre`) / `width`), which is straight near the centre and logarithmic
    far from it. Outside `lowest` to `highest` it goes on as a straight line, so that an error on
    this scale cannot grow exponentially into a value never seen. Those ends are the second most
    extreme training values, since one giant would otherwise set the size of every risky row's tail.

    >>> values = np.exp(np.linspace(-3, 9, 50))
    >>> scale = Scale.of(values, np.ones(50))
    >>> np.allclose(scale.inverse(scale(3 * values)), 3 * values)
    True
    """

    centre: float = 0.0
    width: float = 1.0
    lowest: float = 0.0
    highest: float = 0.0
    mean: float = 0.0
    deviation: float = 1.0

    @classmethod
    def of(cls, values: Array, weights: Array) -> Self:
        """Return the least bent scale on which these values are close to normal."""
        values = without_giants(values)
        mean, deviation, skewness, _ = moments(values, weights)
        best = cls(mean, deviation, mean, mean)
        if not np.ptp(values) or (least := _distance_from_normal(values, weights)) <= 1:
            return best
        distinct = np.unique(values).tolist()
        median = float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))
        # An end of the range compresses one tail, and the median compresses both.
        centres = (distinct[0 if skewness > 0 else -1], median)
        for centre, width in product(centres, (deviation * WIDTHS).tolist()):
            bent = np.arcsinh((values - centre) / width)
            if (distance := _distance_from_normal(bent, weights)) < least:
                ends = min(centre, distinct[1]), max(centre, distinct[-2])
                best = cls(centre, width, *ends, *moments(bent, weights)[:2])
                least = distance
            if least <= 1:
                break
        return best

    def __call__(self, values: Array) -> Array:
        """Return the values on this scale."""
        units = (values - self.centre) / self.width
        inside = np.clip(units, *self._ends)
        bent = np.arcsinh(inside) + (units - inside) / np.hypot(1, inside)
        return (bent - self.mean) / self.deviation

    def inverse(self, scaled: Array) -> Array:
        """Return values on this scale in the target's own unit."""
        bent = scaled * self.deviation + self.mean
        inside = np.clip(bent, *np.arcsinh(self._ends))
        return self.centre + self.width * (np.sinh(inside) + (bent - inside) * np.cosh(inside))

    def of_predictions(self, predictions: Array) -> Array:
        """Return, on this scale, the predictions of a model that was fitted in the target's unit.

        They stop at an end that is the centre, where the scale is so steep that a small overshoot,
        such as a negative cost, would be a huge outlier.
        """
        lower = self.centre if self.centre == self.lowest < self.highest else -np.inf
        upper = self.centre if self.centre == self.highest > self.lowest else np.inf
        return self(np.clip(predictions, lower, upper))

    def trimmed(self, values: Array, reach: float) -> Array:
        """Return the values, with none more than `reach` times as far from the centre as an end."""
        if self.lowest == self.highest:
            return values
        lower, upper = self.centre + reach * self.width * np.hypot(1, self._ends) * [-1, 1]
        return np.clip(values, lower, upper)

    def tamed(self, values: Array) -> Array:
        """Return the values, with any giant brought in to the nearer end."""
        return np.where(self.trimmed(values, MAX_REACH) == values, values, self.trimmed(values, 1))

    @property
    def _ends(self) -> Array:
        """The ends of the bent part, in widths from the centre."""
        return (np.array([self.lowest, self.highest]) - self.centre) / self.width


def without_giants(values: Array) -> Array:
    """Return the values, with a lone giant at either end brought in to `MAX_REACH`."""
    distinct = np.unique(values)
    if len(distinct) < MIN_MASS_ROWS:
        return values
    reach = (MAX_REACH - 1) * (distinct[-2] - distinct[1])
    return np.clip(values, distinct[1] - reach, distinct[-2] + reach)


def moments(values: Array, weights: Array) -> tuple[float, float, float, float]:
    """Return the weighted mean, standard deviation, skewness and excess kurtosis.

    Values that are all equal get a standard deviation of their own size, or else of 1.
    """
    weights = weights / weights.sum()
    mean = float(weights @ values)
    deviation = float(np.sqrt(weights @ (values - mean) ** 2)) if np.ptp(values) else abs(mean)
    standardised = (values - mean) / (deviation or 1)
    squares = standardised * standardised
    skewness = float(weights @ (squares * standardised))
    return mean, deviation or 1.0, skewness, float(weights @ (squares * squares)) - 3


def _distance_from_normal(values: Array, weights: Array) -> float:
    """Return the larger of the skewness and the excess kurtosis, each as a part of its limit."""
    _, _, skewness, kurtosis = moments(values, weights)
    return max(abs(skewness) / MAX_SKEWNESS, kurtosis / MAX_EXCESS_KURTOSIS)
