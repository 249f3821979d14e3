"""Finding the numbers in a training table that stand for a missing value, such as -999."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import listing
from rarefold._core.findings import Question, ask, mended
from rarefold._core.numerics import Array, as_floats, columns_of, is_number
from rarefold.schema.column import CHANNEL, NUMBER, Column
from rarefold.schema.parsing.calendar import placeholder_question
from rarefold.schema.parsing.options import Reading, tidy
from rarefold.schema.source import Source

# A value is common if it has this many rows, and this fraction of them.
COMMON_ROWS = 5
COMMON_FRACTION = 0.005
# A survey tells this many reasons for a missing answer apart, as with -7, -8 and -9.
MAX_CODES = 3
# A column with no more distinct values holds grades or options, between which gaps are ordinary.
MAX_GRADES = 10
# The most extreme values are left out of a column's range, so that a long tail hides no code.
TAIL = 0.002
# How far a code lies beyond the other values, in widths of their range: common nines and their
# like, nines that are not common, and any other number. These are judgements.
NINES_WIDTHS, LONE_NINES_WIDTHS, OTHER_WIDTHS = 0.5, 3, 15
# Another common number must also lie this many interquartile ranges out.
CODE_QUARTILE_RANGES = 5
# A few times this many spans of the others away, and at least a year, are likely typing mistakes.
STRAY_SPANS = 3
STRAY_FRACTION = 0.01
_NINES = re.compile(r"(-9|99)9*(\.9+)?")
# Surveys' codes, such as 888 and 998, and the largest values of 8, 16 and 32 bits.
_CODE_LIKE = re.compile(r"(\d)\1+\d?|127|255|32767|65535|2147483647|4294967295")


def with_codes_declared(source: Source, columns: dict[str, Column]) -> Reading:
    """Return the source's settings with far nines and zeros as sentinels, and ask about others.

    Nines in the target, the time or the follow-up are asked about too, since no row can lack those.
    """
    table, roles, reading = source.table, source.roles, source.reading
    needed = [
        name for name in (roles.target, roles.time, roles.follow_up) if name and name in table
    ]
    measured = [name for name, column in columns.items() if column.kind in (NUMBER, CHANNEL)]
    lowest = dict(
        zip(measured, np.fmin.reduce(as_floats(columns_of(table, measured))), strict=True)
    )
    sentinels = dict(reading.sentinels)
    found: dict[float, list[str]] = {}
    others: dict[float, list[str]] = {}
    for name in [*measured, *(name for name in needed if is_number(table[name].dtype))]:
        # A strong source lifts a channel to any count, and a channel may saturate.
        is_channel = name in columns and columns[name].kind == CHANNEL
        if is_channel and not _NINES.fullmatch(f"{min(lowest[name], 0):.7g}"):
            continue
        real = reading.entries_for("not_missing", name)
        codes = likely_codes(table[name])
        # A real zero that is taken for missing still tells the model as much, by its indicator.
        may_mend_zero = not (is_channel or name in (*needed, roles.amount, roles.exposure))
        for code in [0.0] if may_mend_zero and not codes and _has_far_zero(table[name]) else codes:
            is_mended = code == 0 or bool(_NINES.fullmatch(tidy(code)))
            # A sample of a signed column may have one negative value. That is no reason for `fit`
            # to raise, since an indicator keeps all that the value told. Nor does it stop a
            # register, where -1 is the usual grade of what has not been assessed.
            if may_mend_zero and (not source.is_file or roles.every):
                is_mended |= 0 < -code <= table[name].median()
            if tidy(code) in real or (not is_mended and (is_channel or name == roles.time)):
                continue
            if is_mended and name not in needed:
                key = reading.find(name, reading.sentinels) or name
                sentinels[key] = [*np.ravel(sentinels.get(key) or []).tolist(), code]
                found.setdefault(code, []).append(name)
            else:
                others.setdefault(code, []).append(name)
    for code, names in found.items():
        mended(
            f"{tidy(code)} is read as missing in {listing(names)}, far from the other values. To "
            f"keep it: data.not_missing: ['{tidy(code)}']."
        )
    for code, names in others.items():
        ask(_code_question(code, names, source))
    if roles.time and table[roles.time].dtype.kind == "M":
        _ask_of_stray_times(table[roles.time], reading)
    return replace(reading, sentinels=sentinels)


def _code_question(code: float, names: list[str], source: Source) -> Question:
    roles = source.roles
    # A file's rows without a target or a time are left out as it is read.
    fixed = {roles.follow_up} if source.is_file else {roles.follow_up, roles.target, roles.time}
    answers: dict[str, dict[str, Any]] = {}
    if fixed.isdisjoint(names):
        answers["If it means a missing value"] = {
            "data.sentinels": {name: [code] for name in names}
        }
    else:
        answers["If it means a missing value, leave those rows out"] = {}
    answers["If it is a real value"] = {
        "data.not_missing": [f"{name}={tidy(code)}" for name in names]
    }
    return Question(f"{tidy(code)} lies far from the other values of {listing(names)}.", answers)


def likely_codes(column: pd.Series) -> list[float]:
    """Return the values at either end of a column that seem to stand for a missing one.

    >>> likely_codes(pd.Series([*range(40, 90), *[-1] * 5, 999]))
    [-1.0, 999.0]
    """
    values = column.dropna().to_numpy()
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    is_common = counts >= max(COMMON_ROWS, COMMON_FRACTION * len(values))

    def n_candidates(order: slice) -> int:
        """Return how many values from one end are nines, or common whole numbers other than 0."""
        ends = zip(distinct[order][:MAX_CODES], is_common[order], strict=False)
        may_be = [
            _NINES.fullmatch(tidy(end)) or (common and end and not end % 1) for end, common in ends
        ]
        return [*map(bool, may_be), False].index(False)

    n_low, n_high = n_candidates(slice(None)), n_candidates(slice(None, None, -1))
    codes = []
    for side, most, n_opposite in ((1, n_low, n_high), (-1, n_high, n_low)):
        # A code at the other end must not widen the range by which this end is judged.
        stop = len(distinct) - (n_opposite if len(distinct) > 2 * MAX_CODES + 1 else 0)
        ordered, repeats = distinct[::side][:stop], counts[::side][:stop]
        for n_codes in range(min(most, len(ordered) - 2), 0, -1):
            code, common = ordered[n_codes - 1], is_common[::side][n_codes - 1]
            if _lies_apart(code, common, ordered[n_codes:], repeats[n_codes:]):
                # A float32 stands for the decimal that it prints as.
                codes += [float(str(code)) for code in ordered[:n_codes]]
                break
    return codes


def _has_far_zero(column: pd.Series) -> bool:
    """Return whether a column without gaps has zeros far below all else, as a dead sensor gives."""
    values = column.to_numpy(np.float64, na_value=np.nan)
    n_zeros = np.count_nonzero(values == 0)
    is_common = max(COMMON_ROWS, COMMON_FRACTION * len(values)) <= n_zeros < len(values) / 2
    if not is_common or not (values >= 0).all() or len(pd.unique(values)) <= MAX_GRADES:
        return False
    low, first_quartile, third_quartile = np.quantile(values[values > 0], [TAIL, 0.25, 0.75])
    return bool(0 < third_quartile - first_quartile < low)


def _lies_apart(code: float, is_common: bool, rest: Array, counts: Array) -> bool:
    """Return whether a value is too far from the `rest`, which begin with the nearest to it."""
    is_nines = _NINES.fullmatch(tidy(code))
    is_graded = len(rest) <= MAX_GRADES
    if code < 0 <= rest.min() and (is_nines or not is_graded):
        return True
    tail = TAIL if is_common else 0
    shares = np.cumsum(counts) / counts.sum()
    positions = np.searchsorted(shares, [tail, 0.25, 0.75, 1 - tail]).clip(max=len(rest) - 1)
    near, first_quartile, third_quartile, far = rest[positions].astype(np.float64)
    gap, width = abs(near - code), abs(far - near) or np.ptp(rest)
    if is_nines:
        return bool(gap > width * (NINES_WIDTHS if is_common else LONE_NINES_WIDTHS))
    if is_graded:
        return bool(gap > OTHER_WIDTHS * width and rest.max() <= MAX_GRADES)
    spread = abs(third_quartile - first_quartile) or np.inf
    # A long tail may end at a sensor's limit, so a number that looks like no code must lie further.
    widths = NINES_WIDTHS if code < 0 or _CODE_LIKE.fullmatch(tidy(code)) else OTHER_WIDTHS
    return bool(gap > max(widths * width, CODE_QUARTILE_RANGES * spread))


def _ask_of_stray_times(times: pd.Series, reading: Reading) -> None:
    """Ask about a few times far from all the others, which would stretch the model's calendar."""
    days = times.dropna().to_numpy("datetime64[D]")
    first, last = np.quantile(
        days.astype(np.int64), [STRAY_FRACTION, 1 - STRAY_FRACTION], method="nearest"
    )
    margin = max(STRAY_SPANS * (last - first), 365)
    is_stray = (days.astype(np.int64) < first - margin) | (days.astype(np.int64) > last + margin)
    name = str(times.name)
    real = reading.entries_for("not_missing", name)
    if strays := [day for day in map(str, np.unique(days[is_stray])) if day not in real]:
        ask(placeholder_question(name, strays))
