"""A sequential test of one measure against its promise, in which evidence adds up over periods.

After each period, stretches of the latest 1, 2, 3, 4, 6, ... periods are compared with the promise
and the periods before them, by a likelihood ratio: a window-limited test for a change point. A
fault then stands until later periods are clearly better, or another version answers.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import kl_div

from rarefold._core.numerics import Array
from rarefold.metrics.intervals import TINY
from rarefold.metrics.promises import Promise, Tally, swing_of

# A fault must make a difference of this many cases, and so must a recovery from it.
MIN_CASES = 5
# A high rate is also worse if its rest, as the misses of a recall, has changed by this factor.
REST_FACTOR = 1.5
# A recovery must be this many standard errors better than the fault.
RECOVERY_Z = 2.0
# A model's answers wander for about this many periods at a time.
WANDER_PERIODS = 3
# Such a model also lies further from its promise than others do, so no check has a lower z.
WANDER_Z = 3.0
WINDOWS = np.unique(np.round(np.sqrt(2) ** np.arange(40))).astype(int)


@dataclass(frozen=True)
class Check:
    """A way to go wrong: a `measure` that rises (`sign` 1) or falls (-1) by at least a `factor`.

    The change must also be of `z` standard errors.
    """

    measure: str
    sign: int
    factor: float
    z: float
    is_ratio: bool = False

    def is_worse(self, level: Any, other: Any) -> Any:
        """Return whether a level is the factor worse. For a rate, that of its rest counts too."""
        high, low = (level, other)[:: self.sign]
        is_rest_worse = (not self.is_ratio) & (1 - low >= REST_FACTOR * (1 - high))
        return (high > low) & ((high >= self.factor * low) | is_rest_worse)

    def z_score(self, level: Any, size: Any, other: Any, other_size: Any) -> Any:
        """Return the signed root of the likelihood ratio statistic. It is positive for worse."""
        common = np.maximum((level * size + other * other_size) / (size + other_size), TINY)
        deviance = size * kl_div(level, common) + other_size * kl_div(other, common)
        if not self.is_ratio:
            rest, other_rest, common = (np.maximum(1 - one, TINY) for one in (level, other, common))
            deviance += size * kl_div(rest, common) + other_size * kl_div(other_rest, common)
        return self.sign * np.sign(level - other) * np.sqrt(2 * np.maximum(deviance, 0))


@dataclass(frozen=True)
class Fault:
    """A measure that has been at the level `seen` since the period `start`.

    `usual` is the level of the promise and the earlier periods together. It `is_breach` once it is
    the factor worse than the promise itself, and `is_repeated` if an earlier version had it too.
    """

    check: Check
    start: int
    seen: float
    usual: float
    is_breach: bool
    is_repeated: bool


class SequentialTest:
    """The checks of one measure's tally. `promises` and `versions` have each period's, in order."""

    def __init__(
        self, checks: list[Check], tally: Tally, promises: list[Promise], versions: list[int]
    ) -> None:
        self.checks = checks
        self.is_ratio = checks[0].is_ratio
        self.promises = promises
        self.versions = versions
        expected = tally.exposure * [promise.share for promise in promises]
        moments = tally.moments(promises[-1].dispersion, self.is_ratio)
        self._terms = np.vstack([tally.stacked(), expected, moments])
        self._forget(0, 0)

    def faults(self) -> list[Fault | None]:
        """Return the fault that stands after each period, if any."""
        standing: list[Fault | None] = []
        fault, replaced, first = None, None, 0
        for period, version in enumerate(self.versions):
            if version != self.versions[first]:
                first = period
                if fault:
                    self._forget(0, period)
                    fault, replaced = None, period
            if self._terms[1, period] > 0:
                fault = fault and self._continued(fault, period + 1)
                for check in self.checks:
                    fault = fault or self._found(check, first, period + 1, replaced)
            standing.append(fault)
        return standing

    def _forget(self, start: int, end: int) -> None:
        """Leave out periods whose fault is over, so that they are no evidence and no baseline."""
        self._terms[:, start:end] = 0
        self._sums = np.pad(self._terms.cumsum(axis=1), ((0, 0), (1, 0)))

    def _between(self, starts: Any, ends: Any) -> tuple[Tally, Array, Array]:
        """Return for stretches of periods their tally, their promised level and their moments."""
        starts, ends = np.broadcast_arrays(starts, ends)
        sums = (self._sums[:, ends] - self._sums[:, starts]).clip(min=0)
        return Tally(*sums[:4]), sums[4] / np.maximum(sums[1], TINY), sums[5:]

    def _size(self, tally: Tally, n_periods: Array, promise: Promise, swing: Any) -> Array:
        """Return the size of stretches, less what periods swing in use or swung when held out."""
        # A season lasts for several stretches, so it averages out more slowly than chance does.
        when_held_out = promise.swing / np.sqrt(np.maximum(tally.exposure / promise.stretch, 1))
        in_use = swing / np.maximum(n_periods, 1)
        wander = (
            self._spread(promise) * promise.wander**2 / np.maximum(n_periods / WANDER_PERIODS, 1)
        )
        beyond_chance = np.maximum(np.maximum(when_held_out, in_use), wander)
        return 1 / (1 / tally.size(promise.dispersion) + beyond_chance)

    def _spread(self, promise: Promise) -> float:
        """Return the factor that turns a variance of log-odds into one over a size."""
        return 1.0 if self.is_ratio else promise.share * (1 - promise.share)

    def _found(self, check: Check, first: int, end: int, replaced: int | None) -> Fault | None:
        """Return the clearest fault in the periods up to `end`. The version began with `first`."""
        promise = self.promises[end - 1]
        starts = np.append(end - WINDOWS[end > WINDOWS], [first, 0])
        window, promised, moments = self._between(starts, end)
        before, _, earlier = self._between(first, np.maximum(starts, first))
        swing = swing_of(earlier)
        level = promised
        if not check.is_ratio:  # Jeffreys's prior, so that no rate is certainly 0 or 1
            level = (promised * promise.size + 0.5) / (promise.size + 1)
        weight = 1 / (1 / promise.size + self._spread(promise) * promise.doubt**2)
        size_before = self._size(before, earlier[0], promise, swing)
        usual = (weight * level + size_before * before.level) / (weight + size_before)
        size = self._size(window, moments[0], promise, swing)
        z = check.z_score(window.level, size, usual, weight + size_before)
        n_cases = window.size(promise.dispersion) * abs(window.level - usual)
        z *= check.is_worse(window.level, usual) & (n_cases >= MIN_CASES)
        best = z.argmax()
        if z[best] < max(check.z, WANDER_Z * bool(promise.wander)):
            return None
        start = starts[best] + (self._terms[1, starts[best] : end] > 0).argmax()
        seen = float(window.level[best])
        is_breach = bool(check.is_worse(seen, promised[best]))
        is_repeated = bool(start < first or replaced == first)
        return Fault(check, int(start), seen, float(usual[best]), is_breach, is_repeated)

    def _continued(self, fault: Fault, end: int) -> Fault | None:
        """Return the fault with the periods up to `end`, or None if the latest show a recovery."""
        check, promise = fault.check, self.promises[end - 1]
        starts = end - WINDOWS[end - fault.start > WINDOWS]
        later, _, of_later = self._between(starts, end)
        faulty, _, of_faulty = self._between(fault.start, starts)
        size = self._size(later, of_later[0], promise, 0)
        z = check.z_score(
            faulty.level, self._size(faulty, of_faulty[0], promise, 0), later.level, size
        )
        n_cases = later.size(promise.dispersion) * abs(faulty.level - fault.usual)
        z *= ~check.is_worse(later.level, fault.usual) & (n_cases >= MIN_CASES)
        if z.max() >= RECOVERY_Z:
            self._forget(fault.start, starts[z.argmax()])
            return None
        whole, promised, _ = self._between(fault.start, end)
        is_breach = fault.is_breach or bool(check.is_worse(whole.level, promised))
        return replace(fault, seen=float(whole.level), is_breach=is_breach)
