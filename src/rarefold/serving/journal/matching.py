"""Telling whether a row that arrives is a recorded one again, a correction of one, or new."""

from collections import defaultdict
from collections.abc import Sequence
from hashlib import blake2b
from typing import Any

import sqlalchemy as sql
from pydantic_core import from_json

from rarefold.serving.journal.database import ROWS, pieces

# A row as the table `ROWS` has it.
Entry = dict[str, Any]
# Where this many of a file's rows, and most of those with known ids, are nothing like the rows that
# have their ids, the ids have begun again and correct nothing.
MIN_REUSED_IDS = 20


def place_of(entity: str | None, time: float | None) -> int | None:
    """Return the number by which the rows of one entity and time are found."""
    if entity is None and time is None:
        return None
    digest = blake2b(f"{entity}\n{time}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def are_unlike(one: Entry, other: Entry) -> bool:
    """Return whether two rows differ in most of their cells, and in their time if they have one."""
    if one["time"] is not None and one["time"] == other["time"]:
        return False
    try:
        cells, others = from_json(one["cells"]), from_json(other["cells"])
    except ValueError:  # a damaged row needs its correction
        return False
    names = cells.keys() | others.keys()
    return 2 * sum(cells.get(name) != others.get(name) for name in names) > len(names)


def _current(connection: sql.Connection, column: sql.Column[Any], values: set[Any]) -> list[Entry]:
    """Return the current rows that have one of these values, oldest first."""
    query = sql.select(ROWS).where(column.in_(sql.bindparam("values")), ROWS.c.is_current)
    found = [
        dict(row)
        for piece in pieces(list(values - {None}))
        for row in connection.execute(query, {"values": piece}).mappings()
    ]
    return sorted(found, key=lambda row: row["number"])


def earlier_rows(
    connection: sql.Connection, entries: Sequence[Entry], replaces: bool = False
) -> list[Entry | None]:
    """Return for each entry the current row, or the earlier entry, that it repeats or corrects.

    A row is known by its id. Without one it is known by its entity, its time and all its values,
    unless it `replaces` a row of its entity and time. A doubtful row is always replaced so, and a
    scored row by the labelled one.
    """
    earlier = _by_id(connection, entries)
    # Rows that have ids of their own and no place are not known in any other way.
    unknown = [
        position
        for position, (row, entry) in enumerate(zip(earlier, entries, strict=True))
        if row is None and not (entry["id"] and entry["place"] is None)
    ]
    at_place = defaultdict(list)
    for row in _current(connection, ROWS.c.place, {entries[at]["place"] for at in unknown}):
        at_place[row["place"]].append(row)
    equal = {(row["place"], row["cells"]): row for rows in at_place.values() for row in rows}
    for position in unknown:
        entry = entries[position]
        row = equal.setdefault((entry["place"], entry["cells"]), entry)
        if row is not entry and not (entry["id"] and row["id"]):
            earlier[position] = row
    taken = {row["number"] for row in earlier if row and "number" in row}
    for position in unknown:
        entry = entries[position]
        is_unscored = "probability" not in entry
        for row in at_place[entry["place"]] if earlier[position] is None else ():
            awaits_label = is_unscored and row["label"] is None
            is_free = row["number"] not in taken and not (entry["id"] and row["id"])
            if is_free and (replaces or row["doubtful"] or awaits_label):
                earlier[position] = row
                taken.add(row["number"])
                break
    return earlier


def _by_id(connection: sql.Connection, entries: Sequence[Entry]) -> list[Entry | None]:
    """Return for each entry the latest row or earlier entry with its id, or one that is equal."""
    ids = {entry["id"] for entry in entries if entry["id"]}
    stored = _current(connection, ROWS.c.id, ids | {id.casefold() for id in ids})
    if not stored and len(ids) == len(entries):  # all are new, as in most files
        return [None] * len(entries)
    with_id = defaultdict(list)
    for row in stored:
        with_id[row["id"]].append(row)
    earlier: list[Entry | None] = []
    for entry in entries:
        id = entry["id"] or ""
        rows = with_id[id] or [row for row in with_id[id.casefold()] if row.get("folded")]
        # An entry of this file has already taken the place of the rows before it.
        rows = rows[-1:] if rows and "number" not in rows[-1] else rows
        equal = (row for row in rows if row["cells"] == entry["cells"])
        earlier.append(next(equal, rows[-1] if rows else None))
        if id and not (earlier[-1] and earlier[-1]["cells"] == entry["cells"]):
            with_id[id].append(entry)
    is_unlike = [
        row is not None and row["cells"] != entry["cells"] and are_unlike(row, entry)
        for row, entry in zip(earlier, entries, strict=True)
    ]
    if sum(is_unlike) < max(MIN_REUSED_IDS, sum(map(bool, earlier)) / 2):
        return earlier
    return [None if unlike else row for row, unlike in zip(earlier, is_unlike, strict=True)]
