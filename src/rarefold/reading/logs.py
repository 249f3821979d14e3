"""Finding a log's entity and time where they do not have the table's names."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from rarefold._core.errors import RarefoldError, listing, muted
from rarefold._core.numerics import evenly
from rarefold.history.streams import timeline_of
from rarefold.reading.inputs import read_cells
from rarefold.schema.parsing import dates, parse
from rarefold.schema.parsing.options import as_key
from rarefold.schema.schema import Schema
from rarefold.schema.timeline import Timeline

SAMPLE_ROWS = 1_000


def with_log_names(path: Path, schema: Schema, entities: pd.Series) -> Timeline:
    """Return the timeline with the log's own names for the entity and the time, if they are clear.

    The time is its only column of dates. The entity is its only other column, or else the only one
    that mostly holds the table's conformed `entities`.
    """
    timeline = timeline_of(schema)
    roles = [timeline.entity, str(schema.time)]
    with muted():  # the log is read again
        cells = read_cells(path, schema.parser(expected=roles).reading)
    entity, time = (schema.reading.find(name, cells.names) for name in roles)
    sample = evenly(len(cells.rows), SAMPLE_ROWS)
    others = {
        name: cells.text(name).take(sample).to_pandas().astype("str").dropna()
        for name in cells.names
        if not schema.reading.find(name, [*roles, *schema.given])
    }
    if not time and schema.time_kind == parse.DATE:
        dated = [name for name, texts in others.items() if _are_dates(texts)]
        if len(dated) != 1 and len(cells.names) > 2:
            raise RarefoldError(
                f"The log of events {path} needs one column of dates, and has "
                f"{listing(dated) or 'none'}. Name the events' time {schema.time!r}."
            )
        time = _only(dated)
    names = [name for name in others if name != time]
    if not entity and len(names) > 1:
        known = set(entities.dropna().str.casefold())
        keys = {name: others[name].map(lambda text: as_key(text).casefold()) for name in names}
        names = [name for name in names if keys[name].isin(known).mean() > 0.5]
    found = zip(roles, (entity or _only(names), time), strict=True)
    return replace(timeline, log_names={role: name for role, name in found if name in others})


def _are_dates(texts: pd.Series) -> bool:
    is_date = dates.look_like_dates(texts) | texts.str.fullmatch(dates.COMPACT)
    return bool(is_date.mean() > 0.5)


def _only(names: list[str]) -> str | None:
    return names[0] if len(names) == 1 else None
