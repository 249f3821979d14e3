"""Findings on a register and its log: what is not learned, and columns written afterwards."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from rarefold._core.errors import counted, listing
from rarefold._core.findings import MEND, NOTE, STOP, Finding
from rarefold.history.outcomes import coverage_of
from rarefold.history.streams import timeline_of
from rarefold.quality.hindsight import Record
from rarefold.schema.parsing import parse
from rarefold.schema.register import entity_starts
from rarefold.schema.schema import Schema
from rarefold.schema.timeline import (
    TICKS_PER_UNIT,
    duration_text,
    period_numbers,
    period_starts,
    ticks,
    time_value,
)

# This many distinct times, all at the start of a day, a month or a year, are no coincidence.
MIN_ROUND_TIMES = 4


def about_log_precision(rows: pd.DataFrame, schema: Schema, log: pd.DataFrame) -> Iterator[Finding]:
    """Yield a question if a log has only its events' days, months or years, and rows need more."""
    timeline = timeline_of(schema)
    events = np.unique(ticks(log[schema.time]))
    if schema.time_kind != parse.DATE or len(events) < MIN_ROUND_TIMES:
        return
    times = ticks(rows[schema.time].dropna())
    finest = min(timeline.horizon, timeline.every or np.inf)
    for unit, span in (("year", "1Y"), ("month", "1M"), ("day", "1D")):
        length = TICKS_PER_UNIT[unit]
        are_round = [
            (period_starts(period_numbers(each, length), length) == each).all()
            for each in (events, times)
        ]
        # The shortest month or year is no finer than the log.
        if are_round[0] and finest < 0.9 * length and (timeline.every or not are_round[1]):
            text = (
                f"The log has only the {unit} of each event, so {duration_text(finest, True)} "
                "before one cannot be told from any other time."
            )
            keys = {"data.horizon": span} | ({"data.every": span} if timeline.every else {})
            yield Finding(STOP, "coarse_log", [], text, {
                "If the events' times are known, add them to the log": {},
                f"To warn before the {unit} of an event": keys,
            })  # fmt: skip
            return


def about_register(
    rows: pd.DataFrame, known: pd.DataFrame, schema: Schema, log: pd.DataFrame, kept: list[str]
) -> Iterator[Finding]:
    """Yield findings on a conformed register, of which `known` are the rows in each period.

    No question is asked about the columns that are `kept`.
    """
    yield from _about_periods(rows, known, schema, log)
    record = Record.of(known, schema)
    for name in schema.given:
        if name in (*kept, schema.time, timeline_of(schema).since):
            continue
        if sign := record.sign_in(name):
            text = (
                f"{name!r} seems to have been written after the events: {sign}. A register is "
                "today's, so such a column would flatter every figure. When was it filled in?"
            )
            yield Finding(STOP, "hindsight", [name], text, {
                "If the events may have changed it": {"data.drop": [name]},
                "If it was as it is before the log began": {"data.keep": [name]},
            })  # fmt: skip


def _about_periods(
    rows: pd.DataFrame, known: pd.DataFrame, schema: Schema, log: pd.DataFrame
) -> Iterator[Finding]:
    """Yield what became of the periods, the events and the entities, with their counts."""
    timeline = timeline_of(schema)
    coverage = coverage_of(log, schema)
    first, last, coming = (
        time_value(time, True) for time in (*coverage.periods[[0, -1]], coverage.coming)
    )
    yield Finding(MEND, "periods", [], (
        f"The register becomes {len(known):,} rows, in {counted(len(coverage.periods), 'period')} "
        f"of {duration_text(timeline.every, True)} that the log covers: the first begins on "
        f"{first} and the last on {last}. The coming one begins on {coming}."
    ))  # fmt: skip
    if holes := [time_value(time, True) for time in coverage.holes]:
        text = f"The log seems to lack the periods of {listing(holes)}, so they are not learned."
        yield Finding(MEND, "periods", [], text)
    events = log.drop_duplicates()
    starts = pd.Series(entity_starts(rows, timeline), rows[timeline.entity]).groupby(level=0).min()
    times, own_start = ticks(events[schema.time]), events[timeline.entity].map(starts).to_numpy()
    is_outside = (times < coverage.start) | (times >= coverage.end)
    counts = {
        "repeat another, and count once": len(log) - len(events),
        "are of entities that the register lacks, and are not used": np.isnan(own_start).sum(),
        f"come before their entity's {timeline.since!r}, and are taken for a former one's": (
            times < own_start
        ).sum(),
        "lie outside the covered time, and serve only as history": (
            is_outside & (times >= own_start)
        ).sum(),
    }
    if fates := [f"{count:,} {fate}" for fate, count in counts.items() if count]:
        yield Finding(NOTE, "events", [], f"Of the log's {len(log):,} events, {'; '.join(fates)}.")
    if timeline.since and (n_undated := int(np.isinf(starts).sum())):
        yield Finding(NOTE, "no_start", [timeline.since], (
            f"{counted(n_undated, 'entity has', 'entities have')} no {timeline.since!r}. Such an "
            "entity has a row in every period, and a missing age."
        ))  # fmt: skip
