"""Finding the columns of a register that were written after its events, as a condition score is.

Such a column is only a little too good in any one period, so the check for leaks passes it. But it
stands to an entity's events otherwise than a cause of risk can.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from rarefold._core.numerics import Array
from rarefold.history.outcomes import EVENT_TIME
from rarefold.schema.schema import Schema

# The few entities that have events lie in a column's tails, so its bins are finer there.
_TAIL = np.array([0.0025, 0.005, 0.01, 0.02, 0.035])
QUANTILES = np.r_[_TAIL, np.arange(1, 20) / 20, 1 - _TAIL]
MAX_LEVELS = 50
# Fewer events than this show nothing.
MIN_EVENTS = 15
# Events are too evenly spread by this factor, and this many standard errors.
MORE_EVEN, EVEN_ERRORS = 1.15, 2.5
# A column's ROC AUC differs between the earlier and the later events by this much, and this many
# standard errors, which allow for the choice of the date that divides them.
AUC_STEP, STEP_ERRORS = 0.05, 3.2
# It takes more where an entity has no second event, since every sound column then fades.
FADING_ERRORS = 5.0
# It is far better than an entity's own events in other periods by this much ROC AUC.
BETTER_THAN_OWN = 0.03
# It all but names the entities that had an event: by this ROC AUC, or by a value with which this
# many have exactly one for each that has none. Under any risk, that takes as many events each.
NAMING_AUC, NAMING_ODDS = 0.97, 20


@dataclass
class Record:
    """What happened to each of a register's entities.

    Attributes
    ----------
    rows : DataFrame
        Each entity's first row.
    periods, counts : ndarray
        The number of its periods, and of those with an event.
    entities, times : ndarray
        For each such period, the entity's position and the period's number.
    """

    rows: pd.DataFrame
    periods: Array
    counts: Array
    entities: Array
    times: Array

    @classmethod
    def of(cls, known: pd.DataFrame, schema: Schema) -> Self:
        """Return the record of a register's rows in each period, which have their outcomes."""
        entities = pd.factorize(known[schema.entity])[0]
        times = pd.factorize(known[schema.time], sort=True)[0]
        # A horizon of several periods has one event in several rows.
        is_event = known[EVENT_TIME].notna() & ~known.duplicated([schema.entity, EVENT_TIME])
        rows, periods = known.drop_duplicates(schema.entity), np.bincount(entities)
        counts = np.bincount(entities[is_event], minlength=len(rows))
        return cls(rows, periods, counts, entities[is_event], times[is_event])

    def sign_in(self, name: str) -> str:
        """Return a phrase for what shows that a column was written after the events, or ""."""
        if not MIN_EVENTS <= np.count_nonzero(self.counts) <= len(self.counts) - MIN_EVENTS:
            return ""
        bins = _bins(self.rows[name])
        risk = (np.bincount(bins, self.counts) / np.bincount(bins, self.periods))[bins]
        bar = self.own_auc + BETTER_THAN_OWN
        early, late = self._step(risk)
        if max(early, late) > bar:
            return (
                f"it tells the log's earlier events with a ROC AUC of {early:.2f} and its later "
                f"ones with {late:.2f}, where an entity's own events in other periods give "
                f"{self.own_auc:.2f}"
            )
        none, one, _ = self._by_count(bins, self.periods > 0)
        is_naming = (one > NAMING_ODDS * (none + 1)).any()
        if is_naming or roc_auc_score(self.counts > 0, risk) > max(NAMING_AUC, bar + AUC_STEP):
            return "it all but names the entities that have had an event"
        if self._spreads_evenly(bins):
            return (
                "entities with the same value have had more alike numbers of events than they "
                "would by chance, even at one and the same risk"
            )
        return ""

    @cached_property
    def own_auc(self) -> float:
        """How well an entity's rate of events in its other periods tells each period's."""
        others = np.r_[self.counts - 1, self.counts] / np.tile(self.periods, 2)
        weights = np.r_[self.counts, self.periods - self.counts]
        return roc_auc_score(np.repeat([1, 0], len(self.counts)), others, sample_weight=weights)

    def _step(self, risk: Array) -> tuple[float, float]:
        """Return the ROC AUC before and after the date at which it changes, or else zeros.

        Only the entities of every period count, since newcomers would change it too. So would
        events that use up the riskiest entities, so the change must also show in first events.
        """
        ranks = pd.Series(risk).where(self.periods == self.periods.max()).rank(pct=True).to_numpy()
        least = STEP_ERRORS if self.own_auc > 0.5 else FADING_ERRORS
        early, late = _step_in(ranks[self.entities], self.times, least)
        if early <= late:
            return early, late
        first = pd.Series(self.times).groupby(self.entities).min().reindex(range(len(risk)))
        among_spared = np.full(len(risk), np.nan)
        for time in np.unique(self.times):
            spared = pd.Series(ranks).mask(first < time).rank(pct=True)
            among_spared[first == time] = spared[first == time]
        fall = np.subtract(*_step_in(among_spared, first.to_numpy(), least))
        return (early, late) if fall > 0 else (0, 0)

    def _by_count(self, bins: Array, chosen: Array) -> list[Array]:
        """Return each bin's number of the chosen entities with no event, with one and with two."""
        return [np.bincount(bins, chosen & (self.counts == count)) for count in range(3)]

    def _spreads_evenly(self, bins: Array) -> bool:
        """Return whether two entities of a bin have one event each more often than chance allows.

        At equal risks, that is as likely as that one of them has both. Unequal risks make it less
        likely. Where an event spares its entity the next, it is so in the whole register too.
        """
        is_long = 2 * self.periods > self.periods.max()
        none, one, two = self._by_count(bins, is_long)
        sizes = np.maximum(none + one + two, 1)
        # Two events of one entity count only if they are in different periods.
        apart = 1 - ((np.bincount(self.times) / len(self.times)) ** 2).sum()
        each, both = apart * one * (one - 1) / sizes, 2 * none * two / sizes
        usual = max(apart * one.sum() ** 2 / max(2 * none.sum() * two.sum(), 1e-9), 1)
        variance = each * (4 * each / np.maximum(one, 1) + 2 * usual * (none + two) / sizes)
        excess = each.sum() - MORE_EVEN * usual * both.sum()
        return bool(excess > EVEN_ERRORS * np.sqrt(variance.sum()))


def _step_in(ranks: Array, times: Array, least: float) -> tuple[float, float]:
    """Return the means of events' ranks on either side of their clearest change.

    They are zeros unless that has the `least` number of standard errors.
    """
    by_time = pd.DataFrame({"n": 1, "sum": ranks, "squares": ranks**2}, times).dropna()
    before = by_time.groupby(level=0).sum().cumsum().to_numpy()
    sides = np.array([before, before[-1:] - before])
    n, total, squares = np.moveaxis(sides[:, (sides[..., 0] >= MIN_EVENTS).all(axis=0)], 2, 0)
    means = total / n
    # A few events may all have one rank, so the greater of the two sides' variances is taken.
    variance = (squares / n - means**2).max(axis=0) * (1 / n).sum(axis=0)
    steps = np.abs(means[0] - means[1])
    errors = np.where(steps >= AUC_STEP, steps / np.sqrt(np.maximum(variance, 1e-12)), 0)
    return tuple(means[:, errors.argmax()]) if errors.max(initial=0) > least else (0, 0)


def _bins(values: pd.Series) -> Array:
    """Return a bin for each value, counted from 0. A gap, and a common value, have their own."""
    if values.dtype.kind in "fiuM":
        ranks = values.rank(method="dense").fillna(0).to_numpy()
        edges = np.append(0, np.unique(np.quantile(ranks, QUANTILES, method="nearest")))
        is_common = np.bincount(ranks.astype(int))[edges.astype(int)] >= MIN_EVENTS
        bins = np.searchsorted(edges, ranks) + np.searchsorted(edges[is_common], ranks, "right")
    else:
        bins = values.value_counts(dropna=False).index[:MAX_LEVELS].get_indexer(values)
    return pd.factorize(bins)[0]
