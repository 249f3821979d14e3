"""One distribution for each row, from which its mean, quantiles and exceedances all follow."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from rarefold._core.numerics import Array
from rarefold.regress.scale import Scale, Support

# The log-odds of the levels at which a quantile function is kept. They reach 1 in 160,000, and
# are close enough that the mean is exact to about a thousandth.
STEP = 0.125
LOG_ODDS = np.arange(-12, 12 + STEP, STEP)


@dataclass
class Distributions:
    """For each row, a mixture of a point mass and a distribution given by its quantile function.

    On the scale, that function is linear in the log-odds of the level between `knots`, and beyond
    them. Its values are clipped to the support's bounds, and rounded if the target is whole.

    Attributes
    ----------
    knots : ndarray of shape (n_rows, len(LOG_ODDS))
        Each row's quantiles on the scale, which strictly increase.
    mass_chances : ndarray of shape (n_rows,)
        The chance of the support's point mass, which is below 1. It is 0 if there is none.
    """

    knots: Array
    mass_chances: Array
    scale: Scale
    support: Support

    def mean(self) -> Array:
        """Return each row's expected value."""
        values = self._bounded(self.knots)
        means = (values[:, 1:] + values[:, :-1]) / 2
        if self.support.is_whole:
            # The integral of round(x) − x, which gives the mean effect of rounding in each step.
            integrals = -np.square(values - np.rint(values)) / 2
            widths = np.diff(values)
            shifts = np.rint(means) - means
            is_split = np.diff(np.rint(values)) > 0
            means += np.divide(np.diff(integrals), widths, out=shifts, where=is_split)
        chances = np.diff(expit(LOG_ODDS))
        beside = means @ (chances / chances.sum())
        return beside + self.mass_chances * ((self.support.mass or 0) - beside)

    def quantiles(self, levels: Array) -> Array:
        """Return, for each level between 0 and 1, the least value whose CDF reaches it."""
        chances = self.mass_chances[:, None]
        if_below_mass = self._quantiles_beside_mass(levels / (1 - chances))
        if self.support.mass is None:
            return if_below_mass
        if_above_mass = self._quantiles_beside_mass((levels - chances) / (1 - chances))
        return np.clip(self.support.mass, if_above_mass, if_below_mass)

    def exceedance(self, limits: Array) -> Array:
        """Return the chance of a value strictly above each limit, with a column for each."""
        columns = [self._exceedance_beside_mass(limit) for limit in limits]
        beside = np.reshape(columns, (len(limits), len(self.knots))).T
        if self.support.mass is None:
            return beside
        return beside + self.mass_chances[:, None] * ((self.support.mass > limits) - beside)

    def _bounded(self, scaled: Array) -> Array:
        return np.clip(self.scale.inverse(scaled), self.support.lower, self.support.upper)

    def _quantiles_beside_mass(self, levels: Array) -> Array:
        """Return the quantiles at each row's own levels, which are infinite outside (0, 1)."""
        is_inside = (levels > 0) & (levels < 1)
        steps = (logit(np.where(is_inside, levels, 0.5)) - LOG_ODDS[0]) / STEP
        left = np.clip(steps, 0, len(LOG_ODDS) - 2).astype(np.intp)
        start, end = (np.take_along_axis(self.knots, index, 1) for index in (left, left + 1))
        values = self._bounded(start + (steps - left) * (end - start))
        # Adding zero turns a rounded -0.0 into 0.0.
        values = np.rint(values) + 0.0 if self.support.is_whole else values
        return np.where(is_inside, values, np.where(levels <= 0, -np.inf, np.inf))

    def _exceedance_beside_mass(self, limit: float) -> Array:
        if not self.support.lower <= limit < self.support.upper or np.isinf(limit):
            return np.full(len(self.knots), float(limit < self.support.upper))
        scaled = self.scale(np.asarray(np.floor(limit) + 0.5 if self.support.is_whole else limit))
        left = np.clip((self.knots <= scaled).sum(axis=1) - 1, 0, len(LOG_ODDS) - 2)
        rows = np.arange(len(left))
        start, end = self.knots[rows, left], self.knots[rows, left + 1]
        with np.errstate(over="ignore"):
            return expit(-LOG_ODDS[left] - STEP * (scaled - start) / (end - start))
