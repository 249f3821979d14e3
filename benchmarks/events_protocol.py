"""The protocol for the sets of entities over time, written without Rarefold's own history."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

CUT_FRACTION = 0.6
WINDOWS = (3, 10, 30)
# A set that is cut down keeps its events, and at most this many other rows.
PANEL_ROWS = 10_000


@dataclass
class EventSet:
    """One set, in order of time, with masks of its rows.

    `known` are the raw rows that exist at training time. `train` and `test` have an `outcome`.
    """

    table: pd.DataFrame
    about: Any
    delay: Any
    outcome: pd.Series
    known: pd.Series
    train: pd.Series
    test: pd.Series


def catalogue(folder: Path) -> pd.DataFrame:
    return pd.read_csv(folder / "datasets.csv", index_col="name", dtype={"label_delay": str})


def as_panel(table: pd.DataFrame, about: Any, periods: int) -> tuple[pd.DataFrame, Any]:
    """Return a set in order of time, and its entry, with so many periods in place of its times.

    They divide the training span, or a typical entity's where there is no calendar. With a horizon,
    an entity has one row in a period: its first, with any event of that period.
    """
    times, entities = table[about.time], table[about.entity]
    if about.split == "time":
        length = (times[int(CUT_FRACTION * len(table))] - times.min()) / periods
    else:
        length = times.groupby(entities).max().median() / periods
    table = table.assign(**{about.time: ((times - times.min()) // length).astype(int)})
    unit = pd.Timedelta if times.dtype.kind == "M" else float
    about = about.copy()
    about["label_delay"] = str(int(unit(about.label_delay) // length))
    if about.kind == "horizon":
        about["horizon"] = max(1, round(about.horizon / length))
        by_period = table.groupby([about.entity, about.time])
        table = table.assign(**{"class": by_period["class"].transform("max")})
        return table[by_period.cumcount() == 0].reset_index(drop=True), about
    is_kept = np.random.default_rng(0).random(len(table)) < PANEL_ROWS / len(table)
    return table[is_kept | (table["class"] == 1)].reset_index(drop=True), about


def load(folder: Path, name: str, periods: int = 0) -> EventSet:
    """Read a set, make its target, and split it by time or by entity as its catalogue says.

    With `periods`, it is first cut down to a panel that has so many for training.
    """
    about = catalogue(folder).loc[name]
    table = pd.read_csv(folder / about.path)
    has_dates = table[about.time].dtype.kind == "O"
    if has_dates:
        table[about.time] = pd.to_datetime(table[about.time])
    table = table.sort_values(about.time, kind="stable", ignore_index=True)
    if periods:
        table, about = as_panel(table, about, periods)
    times = table[about.time]
    entities = table[about.entity]
    length = pd.Timedelta if has_dates and not periods else float
    delay = length(about.label_delay)
    horizon = length(about.horizon if about.kind == "horizon" else 0)

    outcome = table["class"].astype(float)
    if about.kind == "horizon":
        next_event = times.where(outcome == 1).groupby(entities).bfill()
        is_warned = next_event <= times + horizon
        is_followed = times + horizon <= times.groupby(entities).transform("max")
        is_usable = (outcome == 0) & (is_warned | is_followed)
        if about.split == "time":
            is_usable &= times + horizon <= times.max()
        outcome = is_warned.astype(float).where(is_usable)

    if about.split == "time":
        cut = periods or times[int(CUT_FRACTION * len(table))]
        known = times < cut
        # A period's events are not known at its start.
        train = known & (times + horizon + delay <= (cut - 1 if periods else cut))
    else:
        has_event = table["class"].groupby(entities).max().sample(frac=1, random_state=0)
        known = train = entities.isin(has_event.sort_values(kind="stable").index[::2])
    has_outcome = outcome.notna()
    return EventSet(table, about, delay, outcome, known, train & has_outcome, ~known & has_outcome)


def analyst_features(table: pd.DataFrame, entity: str, time: str, delay: Any) -> pd.DataFrame:
    """Return the history that an analyst would write in pandas, for a table in order of time."""
    numbers = table.drop(columns=[entity, time, "class"]).select_dtypes("number")
    by_entity = numbers.groupby(table[entity])
    blocks = [by_entity.diff().add_suffix("_change")]
    for window in WINDOWS:
        rolling = by_entity.rolling(window, min_periods=1)
        for statistic in ("mean", "std", "max"):
            block = getattr(rolling, statistic)().droplevel(0)
            blocks.append(block.add_suffix(f"_{statistic}_{window}").sort_index())
    gaps = table.groupby(entity)[time].diff()
    known = table[[entity]].assign(
        **{time: table[time] + delay}, events=table.groupby(entity)["class"].cumsum()
    )
    past = pd.merge_asof(
        table[[entity, time]],
        known.astype({time: table[time].dtype}),
        on=time,
        by=entity,
        allow_exact_matches=bool(delay),
    )
    counts = {
        "count": by_entity.cumcount(),
        "gap": gaps / np.timedelta64(1, "h") if gaps.dtype.kind == "m" else gaps,
        "past_events": past["events"].fillna(0),
    }
    return pd.concat(blocks, axis=1).assign(**counts)
