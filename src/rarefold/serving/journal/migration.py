"""Bringing a journal of format 1, which was one table of rows, up to date in one transaction."""

import time
from itertools import pairwise

import sqlalchemy as sql

from rarefold.schema.parsing.options import as_key
from rarefold.serving.journal.database import (
    ABOUT,
    ACCEPTED,
    FORMAT,
    LABELS,
    ROWS,
    TABLES,
    VALUES_AT_ONCE,
    WRITES,
)
from rarefold.serving.journal.matching import are_unlike, place_of

# In place of a batch's id, for a row that an update has dealt with in a way that is not recorded.
EARLIER_BATCH = ""
_KEPT = (
    "number", "id", "entity", "time", "scored_at", "version", "probability", "alarm", "label",
    "rare", "settled", "cells",
)  # fmt: skip


def from_format_1(connection: sql.Connection) -> None:
    """Keep every row, answer and label. A row that was sent again, corrected, now counts once.

    Format 1 did not store how long to keep rows, so all are kept until a project says.
    """
    old = sql.table("rarefold_format_1", *(sql.column(name, ROWS.c[name].type) for name in _KEPT))
    connection.exec_driver_sql(f"CREATE TABLE {old.name} AS SELECT * FROM {ROWS.name}")
    ROWS.drop(connection)
    ABOUT.drop(connection)
    TABLES.create_all(connection)
    connection.execute(ABOUT.insert().values(format=FORMAT))
    write = {"number": 1, "token": 0, "known_at": time.time(), "kind": "rows", "state": ACCEPTED}
    connection.execute(WRITES.insert().values(write))
    query = sql.select(old).order_by(old.c.number).execution_options(yield_per=VALUES_AT_ONCE)
    for chunk in connection.execute(query).mappings().partitions():
        rows = [
            dict(row)
            | {"original": row["number"], "is_current": True, "file": 1, "changed": 1}
            | {"id": row["id"] and as_key(row["id"]), "folded": True}
            | {"place": place_of(row["entity"], row["time"]) if row["entity"] else None}
            | {"batch": EARLIER_BATCH if row["settled"] else None, "learned": row["settled"]}
            | {"batch_label": row["label"] if row["settled"] else None}
            for row in chunk
        ]
        connection.execute(ROWS.insert(), rows)
    connection.exec_driver_sql(f"DROP TABLE {old.name}")
    _join_corrections(connection)
    columns = ROWS.c.original, ROWS.c.file, ROWS.c.label, ROWS.c.rare, ROWS.c.settled, sql.false()
    labelled = sql.select(*columns).where(ROWS.c.label.is_not(None), ROWS.c.is_current)
    connection.execute(LABELS.insert().from_select(list(LABELS.c), labelled))


def _join_corrections(connection: sql.Connection) -> None:
    """Let each row replace the one before it with its id, unless the two are nothing alike."""
    repeated = sql.select(ROWS.c.id).group_by(ROWS.c.id).having(sql.func.count() > 1)
    query = sql.select(ROWS).where(ROWS.c.id.in_(repeated)).order_by(ROWS.c.id, ROWS.c.number)
    rows = [dict(row) for row in connection.execute(query).mappings()]
    for earlier, row in pairwise(rows):
        if earlier["id"] == row["id"] and not are_unlike(earlier, row):
            shared = ["original", *(["label", "rare", "settled"] if row["label"] is None else [])]
            row |= {name: earlier[name] for name in shared}
            for changed, values in ((row, row), (earlier, {"is_current": False})):
                connection.execute(ROWS.update().where(ROWS.c.number == changed["number"]), values)
