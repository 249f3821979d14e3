"""What a report promises of later rows, and the tests of whether those rows bear it out.

A promise is itself an estimate from a few test rows. So a rate is compared with it by a
beta-binomial test, which allows for chance on both sides.
"""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from scipy.stats import betabinom

from rarefold._core.numerics import Array
from rarefold.metrics.intervals import effective_size
from rarefold.metrics.predictions import HeldOutPredictions

# Several rates are tested in each period, and together they should warn in under 2% of periods.
SIGNIFICANCE = 0.003
# With enough rows any difference is significant, so it must also be large enough to matter: this
# many times the promised false alarms or misses, or this factor between cases and probabilities.
MORE_ERRORS = 1.25
MISCALIBRATED = 1.5


@dataclass(frozen=True)
class Rate:
    """A fraction of some rows, and the number of independent rows that it rests on."""

    share: float
    size: float

    @classmethod
    def of(cls, hits: Array, units: Array) -> Self:
        """Return the fraction of true `hits`. With no rows it is NaN, which exceeds nothing."""
        return cls(float(hits.mean()), effective_size(hits, units)) if len(hits) else cls(np.nan, 0)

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


Rates = dict[str, Rate]


def rates(truth: Array, alarms: Array, units: Array) -> Rates:
    """Return the rates of "any rare class" among labelled rows, by their names in the metrics."""
    return {
        "recall": Rate.of(alarms[truth], units[truth]),
        "false_alarm_rate": Rate.of(alarms[~truth], units[~truth]),
        "precision": Rate.of(truth[alarms], units[alarms]),
        "alarm_share": Rate.of(alarms, units),
        "rare_rate": Rate.of(truth, units),
    }


def promise_of(judged: HeldOutPredictions, published_alarms: Array) -> dict[str, Any]:
    """Return the held-out rows' `rates`, as `metrics.json` holds them.

    The published model's threshold may differ from those that were tested, and would have given
    the `published_alarms`. Each error is the greater of the two, so that the promise is never
    better than the test.
    """
    promise = rates(judged.truth, judged.alarms, judged.units)
    published = rates(judged.truth, published_alarms, judged.units)
    for name, rate in published.items():
        is_higher = rate.share > promise[name].share
        if is_higher == (name in ("false_alarm_rate", "alarm_share")):
            promise[name] = rate
    return {name: asdict(rate) for name, rate in promise.items() if rate.size}


def promised(metrics: dict[str, Any]) -> Rates:
    """Return the promise in a version's metrics. Older versions have only a confusion matrix."""
    if "promise" in metrics:
        return {name: Rate(**rate) for name, rate in metrics["promise"].items()}
    counts = np.array(metrics.get("confusion_matrix", []), int)
    if len(counts) < 2:
        return {}
    majority = 0 if len(counts) == 2 else counts.sum(axis=1).argmax()
    truth, alarms = np.indices(counts.shape).reshape(2, -1).repeat(counts.ravel(), 1) != majority
    return {
        name: rate
        for name, rate in rates(truth, alarms, np.arange(len(truth))).items()
        if rate.size
    }


def percent(share: float) -> str:
    """Return a fraction as a percentage of two or three digits."""
    return f"{share:.0%}" if share >= 0.1 else f"{100 * share:.2g}%"


def broken_promises(seen: Rates, mean_probability: float, promise: Rates) -> list[str]:
    """Return a sentence for each promise that labelled rows with these `rates` break."""
    if not {"recall", "false_alarm_rate"} <= promise.keys():
        return []
    broken = []
    if seen["false_alarm_rate"].exceeds(promise["false_alarm_rate"], MORE_ERRORS):
        broken.append(
            f"False alarms were {percent(seen['false_alarm_rate'].share)} of the ordinary rows, "
            f"where the report promised {percent(promise['false_alarm_rate'].share)}."
        )
    if seen["recall"].rest.exceeds(promise["recall"].rest, MORE_ERRORS):
        broken.append(
            f"Recall was {percent(seen['recall'].share)}, where the report promised "
            f"{percent(promise['recall'].share)}."
        )
    if seen["rare_rate"].differs(Rate(mean_probability, promise["rare_rate"].size), MISCALIBRATED):
        broken.append(
            f"The mean probability was {percent(mean_probability)}, and "
            f"{percent(seen['rare_rate'].share)} of the rows were rare."
        )
    return broken
