"""What a report promises of later rows, and how uncertain that promise is.

A promise is itself an estimate from a few held-out rows, so every comparison with it allows for
chance on both sides.

A measure is a rate, such as the recall, or a ratio, such as of real to expected losses. Its size is
the number of independent rows behind a rate, or of expected cases behind a ratio.
"""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.stats import betabinom

from rarefold._core.numerics import Array
from rarefold.metrics.intervals import TINY, effective_size
from rarefold.metrics.predictions import HeldOutPredictions
from rarefold.schema.parsing import parse
from rarefold.schema.schema import Schema
from rarefold.schema.splits import VALUE
from rarefold.schema.timeline import TICKS_PER_UNIT, ticks

# Several rates are tested on each batch, and together they should object to under 2% of batches.
SIGNIFICANCE = 0.003
# With enough rows any difference is significant, so it must also be large enough to matter: this
# many times the promised false alarms or misses, or this factor between cases and probabilities.
MORE_ERRORS = 1.25
MISCALIBRATED = 1.5
# The served model is none of the fits that were tested. Its log-odds of an alarm differ from theirs
# by about this much, and by more where they learned only earlier rows. A total hardly does.
OTHER_FIT, EARLIER_FIT, OTHER_FIT_OF_TOTAL = 0.1, 0.2, 0.03
# With a history, its own answers also wander from period to period, by this fraction of that.
WANDER = 0.75
# A swing is measured over this many stretches of the held-out rows, or as many as show seasons.
MIN_STRETCHES = 12
LONGEST_STRETCH = 61 * TICKS_PER_UNIT["day"]
# Periods swing only by what their chi-squared has beyond this many of its standard deviations.
SWING_Z = 2.0
# A small period's level is taken to lie near the promise, as if that had this many rows in it.
PRIOR_ROWS = 30
# A total is only of use if no more than this fraction of it cancels out.
MAX_CANCELLED = 0.2
RATIOS = ("calibration", "total", "alarm_limit", "false_alarm_limit")


@dataclass(frozen=True)
class Rate:
    """A fraction of some rows, and the number of independent rows that it rests on."""

    share: float
    size: float

    @classmethod
    def of(cls, hits: Array, units: Array, weights: Array | None = None) -> Self:
        """Return the fraction of true `hits`. With no rows it is NaN, which exceeds nothing."""
        if not len(hits):
            return cls(np.nan, 0)
        return cls(float(np.average(hits, weights=weights)), effective_size(hits, units, weights))

    @property
    def rest(self) -> "Rate":
        """The fraction of the other rows, such as the misses for a recall."""
        return Rate(1 - self.share, self.size)

    def exceeds(self, other: "Rate", factor: float) -> bool:
        """Return whether this is at least `factor` times the other, and more than chance allows."""
        return self.share >= factor * other.share and self._chance(other) < SIGNIFICANCE

    def differs(self, other: "Rate", factor: float) -> bool:
        """Return whether this `exceeds` the other, or falls as far short of it."""
        is_lower = factor * self.share <= other.share and self.rest.exceeds(other.rest, 1)
        return is_lower or self.exceeds(other, factor)

    def _chance(self, other: "Rate") -> float:
        """Return the chance of so high a fraction, if these rows were like the other's."""
        n_rows = max(1, round(self.size))
        n_hits = round(self.share * n_rows)
        prior = other.share * other.size + 0.5, (1 - other.share) * other.size + 0.5  # Jeffreys's
        return float(betabinom.cdf(n_rows - n_hits, n_rows, *prior[::-1]))


@dataclass(frozen=True)
class Promise(Rate):
    """The level that a measure should have, and how well that is known.

    Attributes
    ----------
    share : float
        The rate, or 1 for a ratio.
    size : float
        The size of the held-out rows behind it.
    doubt : float
        The standard deviation, in log-odds, of the served model about the fits that were tested.
    wander : float
        The same from period to period, for a model whose answers follow the latest labels.
    swing, stretch : float
        What the held-out stretches of time varied beyond chance, as one over a size, and the
        exposure of such a stretch.
    dispersion : float
        For an amount, the exposure that counts as one case.
    """

    size: float = 0.0
    doubt: float = 0.0
    wander: float = 0.0
    swing: float = 0.0
    stretch: float = 1.0
    dispersion: float = 1.0


@dataclass
class Tally:
    """The sums of one measure in each period. Its level is `observed` over `exposure`.

    Attributes
    ----------
    squares : ndarray
        For an amount, the squared errors, by which one giant loss counts as one case. Otherwise 0.
    variance : ndarray
        The exposure times the design effect, which is above 1 if the rows of a unit are alike.
    """

    observed: Array
    exposure: Array
    squares: Array
    variance: Array

    @classmethod
    def of(
        cls,
        observed: Array,
        exposure: Array,
        periods: Array,
        units: Array,
        level: float,
        is_amount: bool,
        weights: Array,
    ) -> Self:
        """Sum the rows that have both numbers, of a measure that should be at this `level`."""
        n_periods = periods.max(initial=0) + 1
        is_known = np.isfinite(observed + exposure)
        observed, exposure, periods, units, weights = (
            values[is_known] for values in (observed, exposure, periods, units, weights)
        )
        seen, exposed, squares = (
            np.bincount(periods, weights * values, n_periods).astype(float).clip(min=0)
            for values in (observed, exposure, is_amount * (observed - exposure) ** 2)
        )
        prior = PRIOR_ROWS * exposed.sum() / max(weights.sum(), 1) + TINY
        errors = observed - exposure * ((seen + prior * level) / (exposed + prior))[periods]
        effect = (np.bincount(units, weights * errors) ** 2).sum() / max(weights @ errors**2, TINY)
        return cls(seen, exposed, squares, exposed * max(effect, 1.0))

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        """Return one tally with the periods of them all."""
        return cls(*np.hstack([part.stacked() for part in parts]))

    def stacked(self) -> Array:
        return np.array([self.observed, self.exposure, self.squares, self.variance])

    @property
    def level(self) -> Array:
        return self.observed / np.maximum(self.exposure, TINY)

    def size(self, dispersion: float) -> Array:
        """Return each period's size, which for an amount is the lesser by its own errors."""
        by_errors = np.maximum(self.observed, self.exposure) ** 2 / np.maximum(self.squares, TINY)
        size = np.minimum(self.exposure / max(dispersion, TINY), by_errors)
        return np.maximum(size * self.exposure / np.maximum(self.variance, TINY), TINY)

    def moments(self, dispersion: float, is_ratio: bool) -> Array:
        """Return the terms whose sums over some periods give their `swing_of`."""
        size, root = self.size(dispersion), np.sqrt(self.level)
        # On this scale the variance is one over the size, whatever the level.
        level = 2 * (root if is_ratio else np.arcsin(root))
        return np.array([self.exposure > 0, size, size**2, size * level, size * level**2])

    def described(self, promise: Promise, is_ratio: bool) -> Promise:
        """Return the promise with what these held-out stretches show of its precision."""
        whole = Tally(*self.stacked().sum(axis=1))
        if not whole.exposure:
            return replace(promise, size=0.0)
        dispersion = float(whole.squares / whole.exposure) or 1.0
        return replace(
            promise,
            size=float(whole.size(dispersion)) if is_ratio else promise.size,
            swing=float(swing_of(self.moments(dispersion, is_ratio).sum(axis=1))),
            stretch=float(self.exposure[self.exposure > 0].mean()),
            dispersion=dispersion,
        )


def swing_of(moments: Array) -> Array:
    """Return DerSimonian and Laird's variance between periods, less what chance could give."""
    count, size, size_squared, level, level_squared = moments
    size, freedom = np.maximum(size, TINY), np.maximum(count - 1, 0)
    excess = level_squared - level**2 / size - freedom - SWING_Z * np.sqrt(2 * freedom)
    return (freedom > 0) * np.maximum(excess, 0) / np.maximum(size - size_squared / size, 1)


Rates = dict[str, Rate]
Promises = dict[str, Promise]


def rates(truth: Array, alarms: Array, units: Array, weights: Array | None = None) -> Rates:
    """Return the rates of "any rare class" among labelled rows, by their names in the metrics."""
    weights = np.ones(len(truth)) if weights is None else weights
    return {
        "recall": Rate.of(alarms[truth], units[truth], weights[truth]),
        "false_alarm_rate": Rate.of(alarms[~truth], units[~truth], weights[~truth]),
        "precision": Rate.of(truth[alarms], units[alarms], weights[alarms]),
        "alarm_share": Rate.of(alarms, units, weights),
        "rare_rate": Rate.of(truth, units, weights),
    }


def tallies(scored: pd.DataFrame, periods: Array, promises: Promises) -> dict[str, Tally]:
    """Return the tally of each promised measure, in periods that are numbered from 0.

    `scored` has "alarm", "probability", "unit" (rows that are one case) and "truth" (1, 0 or NaN).
    It may have a "value" and its "expected", and each row's part of a limit on alarms, under
    "alarm_limit" or "false_alarm_limit". A sample's rows have a "weight".
    """
    names = ["alarm", "probability", "truth", "value", "expected", *RATIOS[2:]]
    alarm, probability, truth, value, expected, limit, false_limit = (
        scored.reindex(columns=names).to_numpy(float).T
    )
    total = np.nansum(expected)
    sign = np.sign(total) if abs(total) > (1 - MAX_CANCELLED) * np.nansum(abs(expected)) else np.nan
    observed_and_exposure = {
        "recall": (alarm, np.where(truth == 1, 1, np.nan)),
        "false_alarm_rate": (alarm, np.where(truth == 0, 1, np.nan)),
        "alarm_share": (alarm, np.ones(len(alarm))),
        "calibration": (truth, probability),
        "total": (sign * value + 0 * truth, sign * expected),
        "alarm_limit": (alarm, limit),
        "false_alarm_limit": (alarm * (1 - truth), false_limit),
    }
    units = pd.factorize(scored["unit"])[0]
    weights = np.asarray(scored.get("weight", np.ones(len(scored))))
    return {
        name: Tally.of(*pair, periods, units, promises[name].share, name == "total", weights)
        for name, pair in observed_and_exposure.items()
        if name in promises
    }


def make_promise(judged: HeldOutPredictions, schema: Schema) -> dict[str, Any]:
    """Return what held-out rows show of the served model, as `metrics.json` holds it.

    Of a model's own folds these are the answers at its final threshold. That was chosen on the
    same rows, so the recall is lowered by what it gained over the folds' own thresholds.
    """
    served = judged.as_published() or judged
    found, tested = (
        rates(each.truth, each.alarms, each.units, each.weights) for each in (served, judged)
    )
    if served is not judged:
        recall, more_caught, more_false = (
            found["recall"],
            *(found[name].share - tested[name].share for name in ("recall", "false_alarm_rate")),
        )
        gain = max(min(more_caught - more_false, more_caught), 0)
        found["recall"] = replace(recall, share=recall.share - gain)
    is_in_time = bool(schema.time) and (not schema.timeline or schema.timeline.shared_calendar)
    doubt = EARLIER_FIT if is_in_time else OTHER_FIT
    promises = {
        name: Promise(rate.share, rate.size, doubt) for name, rate in found.items() if rate.size
    }
    if served.truth.any():
        promises["calibration"] = Promise(1.0, doubt=doubt)
    if served.forecasts.shape[1]:
        promises["total"] = Promise(1.0, doubt=OTHER_FIT_OF_TOTAL)
    for name, promise in _described(promises, served, schema, is_in_time).items():
        wander = WANDER * promise.doubt if schema.timeline else 0.0
        promises[name] = replace(promise, wander=wander)
    return {name: asdict(promise) for name, promise in promises.items() if promise.size}


def _described(
    promises: Promises, answers: HeldOutPredictions, schema: Schema, is_in_time: bool
) -> Promises:
    """Return the promises that have a tally, with what these answers show of their precision."""
    scored = pd.DataFrame({"alarm": answers.alarms, "probability": answers.risk})
    scored = scored.assign(truth=answers.truth, unit=answers.units, weight=answers.weights)
    if answers.forecasts.shape[1]:
        values = np.tile(answers.rows[VALUE], answers.rounds)
        scored = scored.assign(value=values, expected=answers.forecasts[:, 0])
    stretches = _stretches(answers.rows, schema) if is_in_time else np.zeros(len(answers.rows), int)
    return {
        name: tally.described(promises[name], name in RATIOS)
        for name, tally in tallies(scored, np.tile(stretches, answers.rounds), promises).items()
    }


def _stretches(rows: pd.DataFrame, schema: Schema) -> Array:
    """Return the number of each row's stretch of time. They are of equal length."""
    times = ticks(rows[schema.time])
    length = np.ptp(times) / MIN_STRETCHES or 1.0
    if schema.time_kind == parse.DATE:
        length = min(length, LONGEST_STRETCH)
    return pd.factorize(np.nan_to_num((times - times.min()) // length))[0]


def promised(metrics: dict[str, Any]) -> Promises:
    """Return the promise in a version's metrics. An older one's rests on what it has."""
    stored = metrics.get("promise", {})
    counts = np.array(metrics.get("confusion_matrix", []), int)
    if not stored and len(counts) > 1:
        majority = 0 if len(counts) == 2 else counts.sum(axis=1).argmax()
        cells = np.indices(counts.shape).reshape(2, -1).repeat(counts.ravel(), 1)
        truth, alarms = cells != majority
        found = rates(truth, alarms, np.arange(len(truth)))
        stored = {name: asdict(rate) for name, rate in found.items() if rate.size}
    promises = {name: Promise(**{"doubt": EARLIER_FIT} | rate) for name, rate in stored.items()}
    if "recall" in promises and "calibration" not in promises:
        promises["calibration"] = Promise(1.0, promises["recall"].size, EARLIER_FIT)
        promises["total"] = Promise(1.0, promises["recall"].size, OTHER_FIT_OF_TOTAL, dispersion=0)
    return promises


def percent(share: float) -> str:
    """Return a fraction as a percentage of two or three digits."""
    return f"{share:.0%}" if share >= 0.1 else f"{100 * share:.2g}%"
