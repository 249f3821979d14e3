"""Calibrating a regressor's scores into a distribution for each row, on held-out rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize, nnls
from scipy.special import expit, logit

from rarefold._core.numerics import Array
from rarefold._core.solvers import logistic
from rarefold.regress.blend import DEFAULT_WEIGHTS
from rarefold.regress.scale import Scale, Support

# One distribution for each row, from which its mean, quantiles and exceedances all follow.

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

    def _scaled(self, value: float) -> Array:
        return self.scale(np.array([value]))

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
        scaled = self._scaled(np.floor(limit) + 0.5 if self.support.is_whole else limit)
        left = np.clip((self.knots <= scaled[:, None]).sum(axis=1) - 1, 0, len(LOG_ODDS) - 2)
        rows = np.arange(len(left))
        start, end = self.knots[rows, left], self.knots[rows, left + 1]
        with np.errstate(over="ignore"):
            return expit(-LOG_ODDS[left] - STEP * (scaled - start) / (end - start))


# Calibrating a regressor's scores into a distribution for each row, on held-out rows.

# The L2 penalties, against log-likelihoods that are summed over rows. They keep the members'
# weights near the defaults and their sum near 1, and the spread near one value, while rows are few.
WEIGHT_PENALTY = 15.0
SUM_PENALTY = 10.0
SPREAD_PENALTY = 20.0
# This fraction of the mean error is added to a measure of spread, which may be 0, before its log.
SPREAD_FLOOR = 0.1
# Errors are kept above this on the scale, so that quantiles increase for a target with no noise.
MIN_ERROR = 1e-6
MIN_SLOPE = 1e-4
# The errors' distribution is estimated at these ranks of the location, and interpolated between.
ANCHORS = np.linspace(0, 1, 21)
RANK_LEVELS = np.linspace(0, 1, 101)
# The kernel's width in ranks is this times rows^(-1/3): 0.2 for 500 rows, and 0.07 for 10,000.
BANDWIDTH = 1.6
# So many of the outermost errors on each side are replaced by an exponential tail with their mean.
TAIL_ROWS = 8
MAX_TAIL_FRACTION = 0.2
# A member's predicted chance is kept this far from 0 and 1, so that its log-odds are finite.
CHANCE_FLOOR = 0.005
MAX_MASS_CHANCE = 1 - 1e-9
# The knots cannot hold a rarer giant, so it is made likelier and smaller, with the same mean.
MIN_GIANT_CHANCE = 2e-5
# An expected total is corrected once it is off by this many standard errors. It is worked out on
# the highest rows, and on as many that each stand for their neighbours.
TOTAL_ERRORS = 2
TOTAL_ROWS = 1_500
# The errors are shifted by at most this much, which bounds the harm to the quantiles.
MOST_SHIFT = 0.1


@dataclass
class Stack:
    """A weighted sum of the members' predictions, with weights of at least 0."""

    weights: Array
    intercept: float

    @classmethod
    def fit(cls, predictions: Array, y: Array, counts: Array) -> Self:
        """Fit by penalised least squares. Each row counts as `counts` rows."""
        n_members = predictions.shape[1]
        defaults = DEFAULT_WEIGHTS if n_members > 1 else np.ones(1)
        means = np.average(predictions, axis=0, weights=counts)
        mean = np.average(y, weights=counts)
        roots = np.sqrt(counts)
        design, target = roots[:, None] * (predictions - means), roots * (y - mean)
        penalty = np.vstack(
            [
                np.sqrt(WEIGHT_PENALTY) * (np.eye(n_members) - defaults[:, None]),
                np.full(n_members, np.sqrt(SUM_PENALTY)),
            ]
        )
        wanted = np.append(np.zeros(n_members), np.sqrt(SUM_PENALTY))
        weights = defaults
        # The penalties scale with the errors, which the first pass finds.
        for _ in range(2):
            error = np.linalg.norm(target - design @ weights) / np.sqrt(counts.sum()) + MIN_ERROR
            weights = nnls(np.vstack([design / error, penalty]), np.r_[target / error, wanted])[0]
        return cls(weights, float(mean - means @ weights))

    def __call__(self, predictions: Array) -> Array:
        return predictions @ self.weights + self.intercept


class Standardiser:
    """Clips columns to their range in the rows that it was made from, and standardises them."""

    def __init__(self, X: Array, counts: Array) -> None:
        self.low = X.min(axis=0)
        self.high = X.max(axis=0)
        self.mean = np.average(X, axis=0, weights=counts)
        variance = np.average((X - self.mean) ** 2, axis=0, weights=counts)
        self.unit = np.maximum(np.sqrt(variance), MIN_ERROR)

    def __call__(self, X: Array) -> Array:
        return (np.clip(X, self.low, self.high) - self.mean) / self.unit


class ValueCalibration:
    """The map from a `ValueScorer`'s scores to distributions, fitted on held-out rows.

    On the scale, a value is location + spread × error. The location stacks the members. The log
    of the spread is linear in the members' measures of it and in the location's rank. The error
    has the distribution of the held-out rows of about that rank. A point mass gets its chance from
    a logistic regression, and takes no part in the rest.

    Attributes
    ----------
    errors : ndarray of shape (len(ANCHORS), len(LOG_ODDS))
        The quantiles of the standardised error, at each rank of the location.
    excess : ndarray of shape (len(LOG_ODDS),) or None
        What the giants that were trimmed add to each quantile, for each unit of a row's size.
    """

    errors: Array
    excess: Array | None = None

    def __init__(self, scale: Scale, support: Support) -> None:
        self.scale = scale
        self.support = support

    def fit(self, scores: Array, values: Array, counts: Array) -> Self:
        """Fit on held-out scores and their values. Each row counts as `counts` rows."""
        at_mass = self.support.at_mass(values)
        beside = ~at_mass | at_mass.all()
        trimmed = self.scale.tamed(values[beside])
        self._fit_errors(scores[beside], self.scale(trimmed), counts[beside])
        if (excess := values[beside] - trimmed).any():
            self._fit_excess(scores[beside], excess, counts[beside])
        if self.support.mass is not None:
            self._fit_mass(scores, at_mass, counts)
        self._balance(scores, values, counts)
        return self

    def __call__(self, scores: Array) -> Distributions:
        """Return the distribution of each row with these scores."""
        chances = np.zeros(len(scores))
        if self.support.mass is not None:
            terms = self.mass_standardiser(self._mass_terms(scores))
            chances = np.minimum(
                expit(terms @ self.mass_slopes + self.mass_intercept), MAX_MASS_CHANCE
            )
        return Distributions(self._knots(scores), chances, self.scale, self.support)

    def errors_of(self, scores: Array, y: Array) -> Array:
        """Return the standardised errors of rows whose values are `y` on the scale."""
        locations = self.stack(scores["locations"])
        return (y - locations) / self._spreads(scores, self._ranks(locations))

    def _knots(self, scores: Array) -> Array:
        locations = self.stack(scores["locations"])
        ranks = self._ranks(locations)
        steps = ranks * (len(ANCHORS) - 1)
        left = np.minimum(steps.astype(np.intp), len(ANCHORS) - 2)
        knots = self.errors[left] + (steps - left)[:, None] * np.diff(self.errors, axis=0)[left]
        knots *= self._spreads(scores, ranks)[:, None]
        if "widening" in (scores.dtype.names or ()):  # by `Lateness`
            knots *= scores["widening"][:, None]
        knots += locations[:, None]
        if self.excess is None:
            return knots
        excess = self._sizes(locations)[:, None] * self.excess
        return self.scale(self.scale.inverse(knots) + excess)

    def _sizes(self, locations: Array) -> Array:
        """Return what a row's giant is proportional to: its typical value, if all have one sign."""
        lower, upper = self.support.lower, self.support.upper
        if lower < 0 < upper:
            return np.ones(len(locations))
        return np.abs(np.clip(self.scale.inverse(locations), lower, upper)) + MIN_ERROR

    def _fit_excess(self, scores: Array, excess: Array, counts: Array) -> None:
        """Give every row a giant as often as these rows had one, so that their total holds."""
        sizes = self._sizes(self.stack(scores["locations"]))
        self.excess = np.zeros(len(LOG_ODDS))
        for side in (-1, 1):
            is_giant = side * excess > 0
            chance = max(np.average(is_giant, weights=counts), MIN_GIANT_CHANCE)
            ramp = np.clip((side * LOG_ODDS + logit(chance)) / STEP + 0.5, 0, 1)
            size = counts @ (excess * is_giant) / (counts @ sizes)
            self.excess += ramp * size / np.trapezoid(ramp, expit(LOG_ODDS))

    def _balance(self, scores: Array, values: Array, counts: Array) -> None:
        """Shift the errors, so that the held-out rows' total is expected.

        Rows of unlike spread share one shape of error, which a bent scale turns into a bias.
        """
        order = np.argsort(-self.stack(scores["locations"]))
        step = max(1, len(order) // TOTAL_ROWS)
        starts = np.r_[: min(TOTAL_ROWS, len(order)), TOTAL_ROWS : len(order) : step]
        sizes = np.diff(starts, append=len(order))
        middles, values, counts = scores[order[starts + sizes // 2]], values[order], counts[order]
        residuals = counts * (values - self(middles).mean().repeat(sizes))
        gap, variance = residuals.sum(), TOTAL_ERRORS**2 * (residuals @ residuals)
        if gap**2 <= variance:
            return
        errors, trial = self.errors, np.sign(gap) * MOST_SHIFT
        self.errors = errors + trial
        closed = gap - counts @ (values - self(middles).mean().repeat(sizes))
        self.errors = errors + trial * np.clip((gap - variance / gap) / (closed or np.inf), 0, 1)

    def _fit_errors(self, scores: Array, y: Array, counts: Array) -> None:
        self.stack = Stack.fit(scores["locations"], y, counts)
        locations = self.stack(scores["locations"])
        self.rank_knots = np.quantile(locations, RANK_LEVELS, weights=counts, method="inverted_cdf")
        ranks = self._ranks(locations)
        errors = y - locations
        self.mean_error = max(float(np.average(np.abs(errors), weights=counts)), MIN_ERROR)
        terms = self._spread_terms(scores, ranks)
        self.spread_standardiser = Standardiser(terms, counts)
        self.spread_slopes = _log_spread_slopes(
            self.spread_standardiser(terms), np.abs(errors) / self.mean_error, counts
        )
        standardised = errors / self._spreads(scores, ranks)
        bandwidth = BANDWIDTH / np.cbrt(counts.sum())
        distinct, positions = np.unique(standardised, return_inverse=True)
        tables = []
        for anchor in ANCHORS:
            squares = np.square((ranks - anchor) / bandwidth)
            kernel = np.exp((squares.min() - squares) / 2)
            n_rows = (counts @ kernel) ** 2 / (counts @ kernel**2)
            tables.append(_quantiles(distinct, np.bincount(positions, counts * kernel), n_rows))
        self.errors = np.array(tables)

    def _ranks(self, locations: Array) -> Array:
        """Return each location's rank from 0 to 1. Tied locations get their mean rank."""
        knots, positions = np.unique(self.rank_knots, return_inverse=True)
        levels = np.bincount(positions, RANK_LEVELS) / np.bincount(positions)
        return np.interp(locations, knots, levels)

    def _spread_terms(self, scores: Array, ranks: Array) -> Array:
        logs = np.log(scores["spreads"] + SPREAD_FLOOR * self.mean_error)
        return np.column_stack([logs, ranks, np.abs(ranks - 0.5)])

    def _spreads(self, scores: Array, ranks: Array) -> Array:
        terms = self.spread_standardiser(self._spread_terms(scores, ranks))
        return self.mean_error * np.exp(terms @ self.spread_slopes)

    def _fit_mass(self, scores: Array, at_mass: Array, counts: Array) -> None:
        if self.support.is_separate:
            self.mass_stack = Stack.fit(scores["chances"], at_mass.astype(np.float64), counts)
        terms = self._mass_terms(scores)
        self.mass_standardiser = Standardiser(terms, counts)
        # Half a typical row of each kind keeps the odds finite if the held-out rows have only one.
        rows = np.vstack([self.mass_standardiser(terms), np.zeros((2, terms.shape[1]))])
        regression = logistic(C=1.0, solver="newton-cholesky", tol=1e-9)
        regression.fit(rows, np.r_[at_mass, True, False], np.r_[counts, 0.5, 0.5])
        self.mass_slopes = regression.coef_[0]
        self.mass_intercept = float(regression.intercept_[0])

    def _mass_terms(self, scores: Array) -> Array:
        """Return the location and, for a large point mass, the log-odds that its models give.

        For a count or a censored value, the lower the other values are, the likelier is a zero.
        """
        locations = self.stack(scores["locations"])
        if not self.support.is_separate:
            return locations[:, None]
        chances = np.clip(self.mass_stack(scores["chances"]), CHANCE_FLOOR, 1 - CHANCE_FLOOR)
        return np.column_stack([logit(chances), locations])


def _log_spread_slopes(terms: Array, sizes: Array, counts: Array) -> Array:
    """Return the slopes of a log-linear spread, by the penalised likelihood of Laplace errors.

    `sizes` are the absolute errors. A normal likelihood would let one outlier set the slopes.
    """
    design = np.column_stack([np.ones(len(terms)), terms])
    # The intercept's slight penalty keeps it finite when every error is 0.
    penalties = np.r_[MIN_SLOPE, [SPREAD_PENALTY] * terms.shape[1]]

    def loss_and_gradient(slopes: Array) -> tuple[float, Array]:
        logs = design @ slopes
        ratios = (sizes + MIN_SLOPE) * np.exp(-logs)
        loss = counts @ (logs + ratios) + penalties @ slopes**2 / 2
        gradient = (counts * (1 - ratios)) @ design + penalties * slopes
        return loss / counts.sum(), gradient / counts.sum()

    start = np.zeros(design.shape[1])
    return minimize(loss_and_gradient, start, jac=True, options={"gtol": 1e-8}).x[1:]


def _quantiles(errors: Array, weights: Array, n_rows: float) -> Array:
    """Return the quantiles at `LOG_ODDS` of sorted, weighted errors that are worth `n_rows` rows.

    The i-th of n errors is put at the level i/(n + 1), at which a new error is as likely to be
    below it as the level says. The outermost ones give way to exponential tails.
    """
    weights = weights / weights.sum()
    levels = ((weights.cumsum() - weights / 2) * n_rows + 0.5) / (n_rows + 1)
    edge = min(TAIL_ROWS / n_rows, MAX_TAIL_FRACTION)
    inner = np.clip(LOG_ODDS, logit(edge), -logit(edge))
    quantiles = np.interp(expit(inner), levels, errors)
    lower_slope = weights @ np.maximum(quantiles[0] - errors, 0) / edge
    upper_slope = weights @ np.maximum(errors - quantiles[-1], 0) / edge
    tails = (LOG_ODDS - inner) * np.where(LOG_ODDS < 0, lower_slope, upper_slope)
    return quantiles + tails + MIN_SLOPE * LOG_ODDS
