"""A register: one row for each entity, which stands for it in each period that a log covers."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, listing
from rarefold._core.numerics import Array
from rarefold.schema.data_keys import RoleKeys
from rarefold.schema.parsing import dates
from rarefold.schema.timeline import (
    TICKS_PER_UNIT,
    Timeline,
    as_dates,
    duration_in_ticks,
    later,
    period_numbers,
    period_starts,
    ticks,
    time_value,
)

# The column with the start of each row's period. A register need not have it.
PERIOD = "period"
YEAR, DAY = TICKS_PER_UNIT["year"], TICKS_PER_UNIT["day"]
# Events at either end of a log are strays while they come at under this fraction of its usual rate.
STRAY_RATE = 0.2
# A period at either end is covered if the part that the log lacks usually has this few events,
# within these bounds on their share of the period's.
FEW_EVENTS = 5
UNCOVERED_SHARE = (0.05, 1 / 3)
# A silence is a hole in the log if this many events were due in it, and if it is this many times as
# long as those that recur, as with weekends or summers. A short log may have this many holes.
HOLE_EVENTS, HOLE_FACTOR, MOST_HOLES = 20, 2, 3
# A later register is whole, so that the entities which it lacks are gone, if it has over this
# fraction of the last whole one's rows. A smaller one only adds or corrects entities.
WHOLE_FRACTION = 0.5
# A register that is given to an update is dated this long after its period's start. It counts from
# that start, and so outranks any rows that were scored for the period.
GIVEN_AFTER = TICKS_PER_UNIT["second"]
# Beyond this many rows, the period was probably a mistake, and the memory would run out.
MAX_ROWS = 20_000_000


def check_register_roles(roles: RoleKeys, table: pd.DataFrame) -> None:
    """Raise unless the keys and the table are those of a register."""
    if absent := [key for key in ("every", "entity", "events") if not getattr(roles, key)]:
        raise RarefoldError(
            f"A register needs data.{absent[0]} (--{absent[0]}). It has a row for each "
            "data.entity, which data.every repeats for each period of the log in data.events."
        )
    others = ("time", "group", "id", "cut", "positive", "value", "background")
    if used := [key for key in others if getattr(roles, key)]:
        raise RarefoldError(f"data.every cannot go with data.{used[0]}. Keep one of them.")
    if roles.since in (roles.entity, *roles.drop):
        raise RarefoldError(f"{roles.since!r} is data.since, so it can have no other role.")
    if roles.since and table[roles.since].dtype.kind != "M":
        starts = table[roles.since].dropna().astype("str")
        if len(odd := starts[~starts.str.fullmatch(f"{dates.YEAR}|{dates.COMPACT}")]):
            raise RarefoldError(
                f"data.since needs dates or years, and {roles.since!r} has {listing(odd.unique())}."
                " If those stand for an unknown start, list them under data.missing (--missing)."
            )
    entities = table.drop_duplicates()[roles.entity].dropna()
    if len(repeated := entities[entities.duplicated()].unique()):
        raise RarefoldError(
            f"A register has one row for each {roles.entity!r}, and {listing(repeated)} have "
            "several. Keep one each. If the rows are of different times, name that column as "
            "data.time (--time) in place of data.every."
        )


def register_timeline(roles: RoleKeys) -> Timeline:
    """Return a register's timeline. Its horizon is one period, unless the keys give another."""
    assert roles.entity is not None
    every, horizon, delay = (
        duration_in_ticks(f"data.{key}", getattr(roles, key), of_dates=True)
        for key in ("every", "horizon", "label_delay")
    )
    if not every or (roles.horizon and not horizon):
        raise RarefoldError("data.every and data.horizon must be above 0, as in 1Y or 1M.")
    return Timeline(
        roles.entity,
        horizon or every,
        delay,
        gap=every,
        exact_entities=roles.exact_entities,
        every=every,
        since=roles.since,
    )


@dataclass
class Coverage:
    """The time in which a log has all the events. All are in ticks.

    Attributes
    ----------
    start, end : float
        The start of its first whole period, and the time up to which it is complete.
    periods : ndarray
        The starts of the periods whose outcomes it gives.
    holes : ndarray
        The starts of the periods in between for which it has no events, although many were due.
    coming : float
        The start of the period to plan for: the first of which it covers less than half.
    stale : float
        The latest time that a row can have without showing that events are missing.
    """

    start: float
    end: float
    periods: Array
    holes: Array
    coming: float
    stale: float

    @classmethod
    def of(cls, times: Array, timeline: Timeline) -> Self:
        """Return the coverage of a log whose events have these times."""
        every = timeline.every
        times = _without_strays(np.sort(times))
        numbers = period_numbers(times, every)
        first, last = numbers[[0, -1]]
        # Events may have a season, so a part of a period is measured by its share of them.
        phases = times - period_starts(numbers, every)
        # A date without a time covers its day.
        rest_of_day = DAY - 1 if every >= DAY and not times[-1] % DAY else 0
        before, after = (phases < phases[0]).mean(), (phases > phases[-1] + rest_of_day).mean()
        allowed = np.clip(FEW_EVENTS * (last - first + 1) / len(times), *UNCOVERED_SHARE)
        starts = period_starts(np.arange(first + (before > allowed), last + 1), every)
        end = max(float(period_starts(last + (after <= allowed), every)), times[-1])
        start = starts.min(initial=end)
        starts = starts[later(later(starts, timeline.horizon), timeline.delay) <= end]
        following = np.searchsorted(times, starts).clip(1, len(times) - 1)
        silence = times[following] - times[following - 1]
        interval = np.ptp(times) / len(times)
        n_longer = round(np.ptp(times) / YEAR) // 2 or MOST_HOLES
        usual = np.sort(np.diff(times, prepend=times[0]))[-n_longer - 1 :][0]
        is_hole = silence > max(min(HOLE_FACTOR * usual, YEAR), HOLE_EVENTS * interval)
        is_hole &= (times[following - 1] < starts) & (later(starts, every) <= times[following])
        coming = float(period_starts(last + (after <= 0.5), every))
        stale = max(coming, times[-1] + FEW_EVENTS * interval + timeline.delay)
        return cls(start, end, starts[~is_hole], starts[is_hole], coming, stale)


def _without_strays(times: Array) -> Array:
    """Return sorted times without any at either end that are sparse for longer than a season is."""
    middle = len(times) // 2
    if not (spread := np.ptp(np.quantile(times, [0.25, 0.75]))):
        return times
    # This rises while events are sparser than strays, and falls while they are denser.
    shortfall = STRAY_RATE * middle / spread * (times - times[0]) - np.arange(len(times))
    first, last = shortfall[:middle].argmax(), middle + shortfall[middle:].argmin()
    season = min(YEAR, spread)
    start = first if times[first] - times[0] > season else 0
    return times[start : last + 1 if times[-1] - times[last] > season else None]


def entity_starts(rows: pd.DataFrame, timeline: Timeline) -> Array:
    """Return the time at which each row's entity starts. One without a date has always been."""
    starts = ticks(rows[timeline.since]) if timeline.since else np.full(len(rows), np.nan)
    return np.where(np.isnan(starts), -np.inf, starts)


def whole_registers(rows: pd.DataFrame, time: str, timeline: Timeline) -> list[float]:
    """Return the times of the whole registers among these rows. The first one's is -inf."""
    dated = np.nan_to_num(ticks(rows[time]), nan=-np.inf)
    times, least = [], 0.0
    for at, size in rows[timeline.entity].groupby(dated).nunique().items():
        if size > least:
            times.append(at)
            least = WHOLE_FRACTION * size
    return times


def describe_later_register(
    rows: pd.DataFrame, known: pd.DataFrame, time: str, timeline: Timeline
) -> str:
    """Return what a later register's conformed rows will mean for the entities of the `known`."""
    start = period_starts(period_numbers(ticks(rows[time][:1]), timeline.every), timeline.every)
    before, after = (
        set(in_periods(table, time, timeline, start)[timeline.entity])
        for table in (known, pd.concat([known, rows], ignore_index=True))
    )
    text = f"It is the register from the period of {time_value(start[0], True)} on."
    if gone := before - after:
        return f"{text} It lacks {len(gone):,} of {len(before):,} entities, which are then gone."
    if lacked := before - set(rows[timeline.entity]):
        return (
            f"{text} The {len(lacked):,} entities that it lacks stay, since it has no more than "
            "half of them or another was given for that period."
        )
    return text


def in_periods(rows: pd.DataFrame, time: str, timeline: Timeline, periods: Array) -> pd.DataFrame:
    """Return a row for each entity of a conformed register, in each of these periods that it has.

    A row with a `time` is of a later register, and takes the place of its entity's from then on.
    The result shares no index with `rows`, whose rows they are not.
    """
    unused = rows.index.max() + 1
    dated = pd.Series(ticks(rows[time]), rows.index).fillna(-np.inf)
    whole = np.append(whole_registers(rows, time, timeline), np.inf)
    dated = dated[rows[timeline.entity].notna()].sort_values(kind="stable")
    rows = rows.loc[dated.index]
    by_entity = dated.groupby(rows[timeline.entity])
    ends = np.fmin(by_entity.shift(-1), whole[np.searchsorted(whole, dated, "right")])
    # An entity may be older than the first register that lists it.
    begins = dated.where(by_entity.cumcount() > 0, -np.inf) - GIVEN_AFTER
    begins = np.maximum(begins, entity_starts(rows, timeline))
    first, stop = np.searchsorted(periods, [begins, ends - GIVEN_AFTER])
    counts = np.maximum(stop - first, 0)
    if counts.sum() > MAX_ROWS:
        raise RarefoldError(
            f"The register would have {counts.sum():,} rows in {len(periods):,} periods, and the "
            f"limit is {MAX_ROWS:,}. Lengthen data.every, or shorten the log."
        )
    positions = np.repeat(np.arange(len(rows)), counts)
    numbers = np.arange(len(positions)) + (first - (counts.cumsum() - counts))[positions]
    order = np.argsort(numbers, kind="stable")
    repeated = rows.iloc[positions[order]].set_axis(np.arange(len(order)) + unused)
    return repeated.assign(**{time: as_dates(periods)[numbers[order]]})
