"""Finding rare rows that come together or change in time, on which a random split flatters."""

import re
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from rarefold._core.numerics import Array, evenly
from rarefold.quality.blocks import FOLDS, BlockTest
from rarefold.schema.column import CATEGORY, DATE, NUMBER, days_since_1970
from rarefold.schema.infer import REPEATED
from rarefold.schema.names import is_named_as_time, names_a_subject
from rarefold.schema.schema import Schema

_BIRTH_NAME = re.compile(r"(?i)birth|born|(?<![a-z])dob(?![a-z])")
# A number with fewer distinct values may be the hour of a day or the week of a year.
MIN_TIMES = 54
# A counter may start anew, as in files that were stacked. It rises in this fraction of the rows.
COUNTING_FRACTION = 0.98
# A row's label is predicted from this many rows on each side of it in time.
WINDOWS = (5, 20, 80)
# Those neighbours must give this much more ROC AUC than what will hold for later rows too,
MIN_GAIN = 0.1
# and that many standard errors more.
MIN_STANDARD_ERRORS = 3.5
# The file's order is read from so many spaced rows, since neighbours may have come in late.
ORDERED_ROWS = 200
# So many times are tested for a slow change. One out of the file's order may be an age, whose ends
# a forest cannot foresee, and so it is cut into this many periods.
MOST_TESTED, SHORT_PERIODS = 3, 20
# The standard errors that show a change. At 3.5, a date that means nothing did in 2% of tables.
CHANGE_ERRORS = 4
# A column is a panel's entity if, with the time, it tells nearly all rows apart, where the time
# alone does not. A category can do that by chance only if it has few rows for each level.
PANEL_UNIQUE = 0.99
PANEL_MIN_FILLED = 0.2
MIN_ROWS_PER_ENTITY = 3
# A panel's labels come in runs if a rare row makes the entity's next one this much likelier rare.
MIN_RUN_RISE = 0.3
MIN_FOLLOWED_ROWS = 20


def bursting_times(rows: pd.DataFrame, is_rare: Array, units: Array, schema: Schema) -> list[str]:
    """Return the dates and counters along which rare rows come in bursts.

    A row's neighbours in such a column predict its label, and later rows will have no such
    neighbours. One row stands for each of the split groups `units`.
    """
    is_first = ~pd.Series(units).duplicated().to_numpy()
    names = []
    for name, times in _times(rows, schema):
        known = np.flatnonzero(is_first & np.isfinite(times))
        if min(is_rare[known].sum(), (~is_rare[known]).sum()) < MIN_FOLLOWED_ROWS:
            continue
        truth = is_rare[known]
        lasting = [0.5]
        if not _is_in_order(times[known]):  # it may be an age
            lasting.append(0.5 + abs(_auc(times[known], truth) - 0.5))
        if schema.columns[name].kind == DATE:
            lasting += _calendar_aucs(pd.DatetimeIndex(rows[name].iloc[known]), truth)
        error = np.sqrt((1 / truth.sum() + 1 / (~truth).sum()) / 12)
        gain = _neighbour_auc(times[known], truth) - max(lasting)
        if gain >= max(MIN_GAIN, MIN_STANDARD_ERRORS * error):
            names.append(name)
    return names


def changing_times(schema: Schema, test: BlockTest) -> list[str]:
    """Return the dates and counters along which the rare rows change, so that a model ages."""
    names = []
    for name, times in islice(_times(test.rows, schema), MOST_TESTED):
        n_periods = FOLDS if _is_in_order(times) else SHORT_PERIODS
        ranks = pd.Series(times).rank(pct=True, na_option="top").to_numpy()
        if test.flatters(name, np.ceil(n_periods * ranks).astype(int), CHANGE_ERRORS):
            names.append(name)
    return names


def _is_in_order(times: Array) -> bool:
    """Return whether the times mostly rise through the file, or mostly fall."""
    steps = np.diff(times[evenly(len(times), ORDERED_ROWS)])
    return bool(min((steps < 0).sum(), (steps > 0).sum()) <= 0.1 * len(steps))


def _times(rows: pd.DataFrame, schema: Schema) -> Iterator[tuple[str, Array]]:
    """Yield the features that may say when each row was made, as numbers."""
    for name in schema.of_kind(DATE):
        if not _BIRTH_NAME.search(name):
            yield name, days_since_1970(rows[name])
    for name in schema.of_kind(NUMBER):
        values = rows[name].to_numpy(float)
        is_counter = (
            (values[1:] > values[:-1]) & (values == values.round())[1:]
        ).mean() >= COUNTING_FRACTION
        if (is_counter or is_named_as_time(name)) and rows[name].nunique() >= MIN_TIMES:
            yield name, values


def _auc(scores: Array, truth: Array) -> float:
    return float((rankdata(scores)[truth].mean() - (truth.sum() + 1) / 2) / (~truth).sum())


def _neighbour_auc(times: Array, truth: Array) -> float:
    """Return the best ROC AUC of the rate of rare rows round each row in time, without itself."""
    # Rows of one time are shuffled, since the file may be sorted by its label.
    ordered = truth[np.lexsort((pd.util.hash_array(np.arange(len(times))), times))]
    aucs = []
    for window in WINDOWS:
        near = pd.Series(ordered, dtype=float).rolling(2 * window + 1, center=True, min_periods=1)
        aucs.append(_auc(((near.sum() - ordered) / (near.count() - 1)).to_numpy(), ordered))
    return max(aucs)


def _calendar_aucs(dates: pd.DatetimeIndex, truth: Array) -> list[float]:
    """Return the ROC AUCs of the month, the weekday and the hour, learned from other cycles."""
    days = (dates - dates.min()).days
    labels = pd.Series(truth - truth.mean())
    aucs = []
    for part, cycle in (
        (dates.month, dates.year),
        (dates.day_of_week, days // 7),
        (dates.hour, days),
    ):
        every, own = labels.groupby(part), labels.groupby([part, cycle])
        excess, n_rows = (every.transform(how) - own.transform(how) for how in ("sum", "size"))
        aucs.append(_auc((excess / n_rows.clip(lower=1)).to_numpy(), truth))
    return aucs


def find_panel(table: pd.DataFrame, schema: Schema) -> tuple[str, str] | None:
    """Return a column that seems to name things that recur over time, and that time, or None."""
    if schema.timeline or schema.is_spectrum:
        return None
    named_as_time = list(filter(is_named_as_time, schema.of_kind(NUMBER)))
    times = [schema.time] if schema.time else [*schema.of_kind(DATE), *named_as_time]
    identifiers = [name for name, reason in schema.left_out.items() if reason == REPEATED]
    others = [*schema.of_kind(CATEGORY), *filter(names_a_subject, schema.of_kind(NUMBER))]
    for name in [*filter(None, [schema.group]), *identifiers, *others]:
        for time in times:
            pairs = table[[name, time]].dropna().drop_duplicates()
            is_named = name not in others or names_a_subject(name)
            is_dated = time not in named_as_time
            recurs = pairs[name].duplicated().mean() > 1 - PANEL_UNIQUE
            if recurs and ((is_named and is_dated) or _is_panel(table, pairs, is_named)):
                return name, time
    return None


def _is_panel(table: pd.DataFrame, pairs: pd.DataFrame, is_named: bool) -> bool:
    """Return whether the distinct `pairs` of a column and a time are a panel's rows."""
    n_entities, n_times = pairs.nunique()
    is_key = len(pairs) >= PANEL_UNIQUE * len(table) and n_times <= len(pairs) / 2
    is_filled = is_named or len(pairs) >= PANEL_MIN_FILLED * n_entities * n_times
    return is_key and is_filled and len(pairs) >= MIN_ROWS_PER_ENTITY * n_entities


def come_in_runs(entities: pd.Series, times: pd.Series, is_rare: Array) -> bool:
    """Return whether an entity's rare row tends to be followed by another."""
    order = np.lexsort((times.rank().to_numpy(), levels := pd.factorize(entities)[0]))
    follows_rare = is_rare[order][:-1] & (np.diff(levels[order]) == 0)
    following = is_rare[order][1:][follows_rare]
    return len(following) >= MIN_FOLLOWED_ROWS and following.mean() > is_rare.mean() + MIN_RUN_RISE
