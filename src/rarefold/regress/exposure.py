"""Values that are proportional to an exposure, such as a policy's claims to its years insured.

More exposure makes a value likelier to be above zero, and then larger. An `Offset` takes both
effects out, so the regressors learn what each row would have at the typical exposure.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from rarefold._core.numerics import Array, spread
from rarefold.classify.linear import LINEAR_LIMIT
from rarefold.classify.member import ones_if_none
from rarefold.regress.blend import ValueScorer, as_row_counts
from rarefold.regress.calibration import (
    LOG_ODDS,
    Distributions,
    Stack,
    Standardiser,
    ValueCalibration,
)
from rarefold.regress.scale import Scale, Support

TINY = 1e-100
# The L2 penalty on a hazard's slopes. It keeps the exposure's power near 1 while rows are few.
HAZARD_PENALTY = 4.0
# No row stands for more than this many, or one claim in a day would rule a tree's leaf.
MAX_INFLATION = 20.0
# The precision of the prior on a log-linear rate's slopes, by each column's standard deviation.
SLOPE_PRECISION = 100.0
# The same on the powers of the two rates that are blended: their sum is 1 ± 0.1, and their
# difference 0 ± 0.2.
BLEND_PRECISION = np.ones((2, 2)) / 0.1**2 + (2 * np.eye(2) - 1) / 0.2**2
# A stretch is sought within this many log-units of its first guess, to about a thousandth.
STRETCH_RANGE = 6.0
BISECTIONS = 13
SLICE_CHANCES = np.diff(expit(LOG_ODDS))


@dataclass
class Offset:
    """What exposure alone does to a value.

    Attributes
    ----------
    typical : float
        The mean exposure. The methods take exposures as multiples of it.
    hazard, power : float
        The chance of a value above zero is 1 − exp(−`hazard` × exposure ^ `power`). The power is 1
        for events at a steady rate, and 0 if exposure does not bear on that chance.
    """

    typical: float
    hazard: float = np.inf
    power: float = 0.0

    @classmethod
    def of(cls, exposures: Array, values: Array, counts: Array) -> Self:
        """Fit on rows that all have some exposure."""
        typical = float(np.average(exposures, weights=counts))
        if Support.of(values, counts).mass != 0:
            return cls(typical)
        logs = np.log(exposures / typical)
        intercept, slope = _hazard_slopes(logs[:, None], logs, values > 0, counts)
        return cls(typical, float(np.exp(intercept)), float(np.clip(1 + slope, 0, 1)))

    @property
    def has_zeros(self) -> bool:
        return self.hazard < np.inf

    def chances(self, exposures: Any) -> Array:
        """Return the chance of a value above zero, for an average row."""
        return -np.expm1(-self.hazard * exposures**self.power)

    def sizes(self, exposures: Array) -> Array:
        """Return the mean of the values above zero, as a multiple of that at a typical exposure."""
        return exposures * self.chances(1.0) / self.chances(exposures)

    def zeros(self, exposures: Array, values: Array) -> tuple[Array, Array]:
        """Return a stand-in for "is zero" whose mean is free of exposure, and its weights."""
        chances = self.chances(exposures)
        weights = np.maximum(chances / chances.mean(), 1 / MAX_INFLATION)
        # If most rows are above zero, this leaves room for those that are likelier still.
        return 1 - (values > 0) / weights * min(0.5 / self.chances(1.0), 1), weights

    def scale_and_support(
        self, exposures: Array, values: Array, counts: Array
    ) -> tuple[Scale, Support]:
        """Return the scale of the values at the typical exposure, and the support of any row's."""
        support = Support.of(values, counts)
        support = replace(support, upper=np.inf, is_separate=self.has_zeros)
        if not self.has_zeros:  # no other value can be a point mass at every exposure
            support = replace(support, mass=None, lower=0.0)
        rows = support.regressed(values)
        sized = values / self.sizes(exposures / self.typical)
        return Scale.of(sized[rows], counts[rows]), support


def _hazard_slopes(terms: Array, offsets: Array, is_event: Array, counts: Array) -> Array:
    """Return the intercept and the penalised slopes of a complementary log-log regression."""
    # Half a typical row of each kind keeps the hazard finite if the rows have only one.
    design = np.column_stack([np.ones(len(terms) + 2), np.pad(terms, [(0, 2), (0, 0)])])
    offsets, is_event = np.r_[offsets, 0, 0], np.r_[is_event, True, False]
    counts = np.r_[counts, 0.5, 0.5]
    penalties = np.r_[0, [HAZARD_PENALTY] * terms.shape[1]]

    def loss_and_gradient(slopes: Array) -> tuple[float, Array]:
        hazards = np.exp(np.clip(design @ slopes + offsets, -50, 50))
        chances = -np.expm1(-hazards)
        loss = counts @ np.where(is_event, -np.log(chances), hazards) + penalties @ slopes**2 / 2
        by_row = hazards * (1 - is_event / chances)
        return loss / counts.sum(), ((counts * by_row) @ design + penalties * slopes) / counts.sum()

    start = np.zeros(design.shape[1])
    return minimize(loss_and_gradient, start, jac=True, options={"gtol": 1e-8}).x


def _tweedie_slopes(
    terms: Array, offsets: Array, values: Array, counts: Array, precision: Any
) -> Array:
    """Return the slopes of a log-linear mean, by the Tweedie deviance of power 1.5 and a prior.

    The `offsets` are logs of the prior's means, up to a constant. Its `precision` is a number or a
    matrix, which counts for more the noisier the values are about those means.
    """
    terms = terms - np.average(terms, axis=0, weights=counts)
    values = values / max(np.average(values, weights=counts), TINY)
    offsets = offsets - np.log(np.average(np.exp(offsets), weights=counts))
    roots = np.exp(offsets / 2)
    dispersion = counts @ (values - roots**2) ** 2 / (counts @ roots**3)
    weights = counts / counts.sum()

    def loss_and_gradient(fitted: Array) -> tuple[float, Array]:
        slopes = fitted[1:]
        roots = np.exp(np.clip(offsets + fitted[0] + terms @ slopes, -50, 50) / 2)
        pull = np.dot(precision, slopes) * dispersion / counts.sum()
        by_row = weights * (roots - values / roots)
        loss = 2 * weights @ (roots + values / roots) + pull @ slopes / 2
        return loss, np.r_[by_row.sum(), by_row @ terms + pull]

    start = np.zeros(1 + terms.shape[1])
    return minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", tol=1e-12).x[1:]


def _trimmed(values: Array, sizes: Array, scale: Scale) -> Array:
    """Return the values, with a lone giant for its size brought in to the next."""
    return np.minimum(values, scale.tamed(values / sizes) * sizes)


class ExposedScorer(ValueScorer):
    """A `ValueScorer` whose regressors never see the exposure, which is the matrix's last column.

    Its scale is that of the values at the typical exposure. It also fits a log-linear rate, which
    alone learns from whole values, and not from their chance and their size apart.
    """

    def __init__(self, estimator: Any, scale: Scale, support: Support, offset: Offset) -> None:
        super().__init__(estimator, scale, support)
        self.offset = offset

    def fit(self, X: Array, values: Array, weights: Array | None = None) -> Self:
        """Fit on a numeric matrix and the target's values. Every row has some exposure."""
        X, exposures = X[:, :-1], X[:, -1] / self.offset.typical
        sizes = self.offset.sizes(exposures)
        self.centre_, self.unit_ = X.mean(axis=0), spread(X)
        self.slopes_ = _tweedie_slopes(
            self._standard(X),
            np.log(exposures),
            _trimmed(values, sizes, self.scale),
            as_row_counts(weights, len(X)),
            SLOPE_PRECISION,
        )
        sized = values / sizes
        rows = self.support.regressed(values)
        row_weights = None if weights is None else weights[rows]
        self.estimator_ = self._fitted(X[rows], sized[rows], row_weights, self.scale)
        self.mass_estimator_ = None
        if self.support.is_separate:
            zeros, own = self.offset.zeros(exposures, values)
            self.mass_estimator_ = self._fitted(
                X, zeros, own * ones_if_none(weights, len(X)), Scale()
            )
        return self

    def decision_function(self, X: Array) -> Array:
        """Return the records of a `ValueScorer`, with each relative `exposure` and `log_rate`."""
        scores = super().decision_function(np.ascontiguousarray(X[:, :-1]))
        records = np.empty(len(X), [*scores.dtype.descr, ("exposure", "f8"), ("log_rate", "f8")])
        records[list(scores.dtype.names or ())] = scores
        records["exposure"] = X[:, -1] / self.offset.typical
        records["log_rate"] = self._standard(X[:, :-1]) @ self.slopes_
        return records

    def _standard(self, X: Array) -> Array:
        return np.clip((X - self.centre_) / self.unit_, -LINEAR_LIMIT, LINEAR_LIMIT)


@dataclass
class Stretched(Distributions):
    """Distributions whose values are multiplied by each row's stretch, to give it this mean."""

    stretches: Array
    means: Array

    def mean(self) -> Array:
        return self.means

    def quantiles(self, levels: Array) -> Array:
        with np.errstate(divide="ignore"):  # without exposure, zero is certain
            return super().quantiles(levels)

    def _bounded(self, scaled: Array) -> Array:
        return np.maximum(self.stretches[:, None] * self.scale.inverse(scaled), self.support.lower)

    def _scaled(self, value: float) -> Array:
        return self.scale(value / self.stretches)


class ExposedCalibration(ValueCalibration):
    """The map from an `ExposedScorer`'s scores to distributions.

    A row's expected value is its exposure times its rate. That blends the log-linear rate with the
    mean of its distribution at the typical exposure. Its own exposure sets its chance of a zero and
    its spread, and the other values are stretched to give that expected value.

    Attributes
    ----------
    rate_weights : ndarray of shape (2,)
        The weights of the two rates' logs.
    level : float
        The factor with which the held-out rows' expected total is their real one.
    power : float
        That of the `Offset`, fitted again now that the rows' own risks are known.
    """

    def __init__(self, scale: Scale, support: Support, offset: Offset) -> None:
        super().__init__(scale, support)
        self.offset = offset

    def _balance(self, scores: Array, values: Array, counts: Array) -> None:
        """Leave the total to `level`."""

    def fit(self, scores: Array, values: Array, counts: Array) -> Self:
        """Fit on held-out rows that have some exposure. Each row counts as `counts` rows."""
        exposures = scores["exposure"]
        sizes = self.offset.sizes(exposures)
        super().fit(scores, values / sizes, counts)
        trimmed = _trimmed(values, sizes, self.scale)
        if self.excess is not None and (per_size := counts @ ((values - trimmed) / sizes)) > 0:
            # A giant on a short exposure adds no more to the total than one on a long exposure.
            mean_size = np.average(sizes, weights=counts)
            self.excess *= counts @ (values - trimmed) / (per_size * mean_size)
        logs = self._log_rates(scores)
        offsets = np.log(exposures) + logs.mean(axis=1)
        shifts = _tweedie_slopes(logs, offsets, trimmed, counts, BLEND_PRECISION)
        self.rate_weights = np.maximum(0.5 + shifts, 0)
        expected = exposures * np.exp(logs @ self.rate_weights)
        self.level = float(counts @ values / (counts @ expected))
        return self

    def __call__(self, scores: Array) -> Distributions:
        exposures = scores["exposure"]
        means = exposures * self.level * np.exp(self._log_rates(scores) @ self.rate_weights)
        chances = self._chances(scores, exposures) * (exposures > 0)
        if self.support.lower:
            chances = np.minimum(chances, means / self.support.lower)
        knots = self._knots(scores)
        stretches = self._stretches(knots, means / np.maximum(chances, TINY))
        support = replace(self.support, mass=0.0)
        return Stretched(knots, 1 - chances, self.scale, support, stretches, means)

    def _log_rates(self, scores: Array) -> Array:
        """Return the logs of each row's mean at the typical exposure and of its log-linear rate."""
        typical = scores.copy()
        typical["exposure"] = 1
        means = self._slices(self._knots(typical)) @ SLICE_CHANCES
        # A linear scale can put a row at zero, and no row is certain to cost nothing.
        floor = self.mean_error * self.scale.deviation * self.scale.width / MAX_INFLATION
        means = self._chances(scores, 1.0) * np.maximum(means, floor)
        return np.column_stack([np.log(means), scores["log_rate"]])

    def _slices(self, knots: Array) -> Array:
        """Return the mean value between each two knots."""
        values = np.maximum(self.scale.inverse(knots), 0)
        return (values[:, 1:] + values[:, :-1]) / 2

    def _stretches(self, knots: Array, means: Array) -> Array:
        """Return the factors that give these means, once the values are bounded and rounded."""
        slices = self._slices(knots)
        stretches = np.maximum(means, TINY) / np.maximum(slices @ SLICE_CHANCES, TINY)
        for step in STRETCH_RANGE / 2 ** np.arange(1, BISECTIONS + 1):
            values = np.maximum(slices * stretches[:, None], self.support.lower)
            values = np.rint(values) if self.support.is_whole else values
            stretches *= np.exp(step * np.sign(means - values @ SLICE_CHANCES))
        return stretches

    def _chances(self, scores: Array, exposures: Any) -> Array:
        """Return each row's chance of a value other than the point mass."""
        if not self.offset.has_zeros:
            return np.ones(len(scores))
        terms = self.mass_standardiser(self._mass_terms(scores))
        hazards = np.exp(terms @ self.mass_slopes + self.mass_intercept)
        return -np.expm1(-hazards * exposures**self.power)

    def _spread_terms(self, scores: Array, ranks: Array) -> Array:
        logs = np.log(np.maximum(scores["exposure"], TINY))
        return np.column_stack([super()._spread_terms(scores, ranks), logs])

    def _fit_mass(self, scores: Array, at_mass: Array, counts: Array) -> None:
        zeros, weights = self.offset.zeros(scores["exposure"], ~at_mass)
        self.mass_stack = Stack.fit(scores["chances"], zeros, counts * weights)
        terms = self._mass_terms(scores)
        self.mass_standardiser = Standardiser(terms, counts)
        logs = np.log(scores["exposure"])
        terms = np.column_stack([self.mass_standardiser(terms), logs])
        slopes = _hazard_slopes(terms, logs, ~at_mass, counts)
        self.mass_intercept, self.mass_slopes = float(slopes[0]), slopes[1:-1]
        self.power = float(np.clip(1 + slopes[-1], 0, 1))
