"""Recognising a column of follow-up time, which ends when the outcome happens.

It predicts the outcome without being known beforehand, and seldom well enough to pass for a copy of
the label. So it is recognised by its shape, and a name that speaks of time lowers what that takes.
"""

import re
from itertools import combinations

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array, float_columns
from rarefold.features.dates import MOST_PAIRED
from rarefold.schema.column import DATE, DURATION, NUMBER, days_since_1970
from rarefold.schema.schema import Schema

_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|[\W_]+")
_FOLLOW_UP_NAME = re.compile(
    r"\b(follow ?up\w*|fu ?(time|days|months|years)?|lenfol|surv\w* ?(time|days|months|years)"
    r"|survival|(os|pfs|dfs|rfs|efs) ?(time|days|months|years)|tte|censor\w*"
    r"|(time|days|months|years) (to|until) (event|death|failure)|last (seen|contact|known))\b"
)
_TIME_NAME = re.compile(r"(time|days?|weeks?|months?|years?|hours?|duration|tenure)\b")
# The least ROC AUC, with shorter times for the events, that is reported for a column named as
# follow-up, for one named as some time, and for any other. Below the first it does little harm.
MIN_AUC_NAMED = 0.6
MIN_AUC_TIME = 0.7
MIN_AUC_UNNAMED = 0.75
# The AUC must also be this many standard errors above chance.
MIN_STANDARD_ERRORS = 3
# A column with fewer distinct values is a grade or a count.
MIN_DISTINCT_VALUES = 12
# As fractions of the study's length: a tenth of the events come before the first of these, and a
# tenth after the second. A measurement's classes lie apart, or do not reach down to zero.
EARLY = 0.2
LATE = 0.4
# A study ends on a date, so its longest follow-up is little above the 95th percentile, and half of
# those without an event are followed for this fraction of its length. A measurement has a tail.
CEILING = 1.15
MIN_MEDIAN_FOLLOW_UP = 0.6
# A bounded scale has that shape too, but it has few steps or piles up at its lowest one.
MIN_EVENT_TIMES = 20
MOST_AT_FIRST_TIME = 0.1


def follow_up_columns(rows: pd.DataFrame, codes: Array, schema: Schema) -> list[str]:
    """Return the columns that seem to say how long each row was followed.

    Such a column is a number, a duration, or the later of two dates. `codes` are the rows' classes.
    """
    is_rare = np.isin(codes, schema.rare)
    floats = float_columns(rows)
    names = [
        name
        for name in schema.of_kind(NUMBER, DURATION)
        if _is_follow_up(floats[name], is_rare, name, schema.columns[name].kind == DURATION)
    ]
    days = {name: days_since_1970(rows[name]) for name in schema.of_kind(DATE)[:MOST_PAIRED]}
    for pair in combinations(days, 2):
        for start, end in (pair, pair[::-1]):
            if _is_follow_up(days[end] - days[start], is_rare, end, is_time=True):
                names.append(end)
    for name, values in days.items():
        is_named = _FOLLOW_UP_NAME.search(_spaced(name))
        if is_named and _is_follow_up(values - np.fmin.reduce(values), is_rare, name, True):
            names.append(name)
    return list(dict.fromkeys(names))


def _spaced(name: str) -> str:
    return _WORD_START.sub(" ", name).lower()


def _is_follow_up(values: Array, is_rare: Array, name: str, is_time: bool) -> bool:
    """Return whether the values look like times that end with an event or with the study."""
    is_known = np.isfinite(values)
    events = np.sort(values[is_known & is_rare])
    others = np.sort(values[is_known & ~is_rare])
    # A few negative times are slips in the dates.
    if not (len(events) and len(others)) or others[len(others) // 50] < 0:
        return False
    shorter = others.searchsorted(events) + others.searchsorted(events, "right")
    auc = 1 - shorter.mean() / (2 * len(others))
    standard_error = np.sqrt((1 / len(events) + 1 / len(others)) / 12)
    if abs(auc - 0.5) < max(MIN_AUC_NAMED - 0.5, MIN_STANDARD_ERRORS * standard_error):
        return False
    if len(np.unique(values[is_known])) < MIN_DISTINCT_VALUES:
        return False
    if _FOLLOW_UP_NAME.search(_spaced(name)):
        return True
    if "age" in _spaced(name).split():  # it runs from 0 to a ceiling, and is known beforehand
        return False
    is_time = is_time or bool(_TIME_NAME.search(_spaced(name)))
    if is_time and auc < 0.5:  # the event may be the more common outcome
        events, others = others, events
        auc = 1 - auc
    median, length = np.quantile(others, [0.5, 0.95])
    early, late = np.quantile(events, [0.1, 0.9])
    if early > EARLY * length:
        return False
    if is_time:
        return bool(auc >= MIN_AUC_TIME)
    has_end = max(others[-1], events[-1]) <= CEILING * length
    is_spread = late >= LATE * length and median >= MIN_MEDIAN_FOLLOW_UP * length
    is_fine = len(np.unique(events)) >= min(MIN_EVENT_TIMES, len(events) / 2)
    is_fine &= (events == events[0]).mean() <= MOST_AT_FIRST_TIME
    return bool(auc >= MIN_AUC_UNNAMED and has_end and is_spread and is_fine)
