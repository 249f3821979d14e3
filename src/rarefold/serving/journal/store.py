"""`Journal`: the database of scored rows, in SQLite or PostgreSQL. See `docs/live.md`."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import sqlalchemy as sql
from sqlalchemy.dialects import postgresql, sqlite

from rarefold._core.errors import RarefoldError, StageFailed, require_format

FORMAT = 1
SECONDS_PER_DAY = 86_400
# Rows are read this many at a time, which bounds the memory.
ROWS_AT_ONCE = 50_000
# Databases limit the number of values in one statement.
VALUES_AT_ONCE = 5_000
# A writer waits this long for another, which may be recording a large file.
WAIT_SECONDS = 60
# Any number will do. PostgreSQL writers take this advisory lock in turn.
_LOCK_NUMBER = 7_273_001

_TABLES = sql.MetaData()
ABOUT = sql.Table("rarefold_journal", _TABLES, sql.Column("format", sql.Integer, nullable=False))
ROWS = sql.Table(
    "rarefold_rows",
    _TABLES,
    sql.Column("number", sql.BigInteger().with_variant(sql.Integer, "sqlite"), primary_key=True),
    sql.Column("key", sql.BigInteger, nullable=False, unique=True),
    sql.Column("id", sql.Text, index=True),
    sql.Column("entity", sql.Text),
    sql.Column("time", sql.Double),
    sql.Column("scored_at", sql.Double, nullable=False, index=True),
    sql.Column("version", sql.Integer),
    sql.Column("probability", sql.Double, nullable=False),
    sql.Column("alarm", sql.Boolean, nullable=False),
    sql.Column("label", sql.Text),
    sql.Column("rare", sql.Boolean),
    sql.Column("settled", sql.Boolean, nullable=False, server_default=sql.false()),
    sql.Column("cells", sql.Text, nullable=False),
    sqlite_autoincrement=True,  # so that a number is not used again after old rows are deleted
)


class JournalUnavailable(StageFailed):
    """The journal cannot be reached or is damaged. The rows that were sent are not at fault."""


class Journal:
    """The scored rows of one project, in the order of their arrival.

    `place` is the path of an SQLite file, or a PostgreSQL URL. Rows that were scored more than
    `keep_days` ago are deleted, and None keeps them all. The tables are made on first use.
    """

    def __init__(self, place: str | Path, keep_days: float | None = None) -> None:
        self.keep_days = keep_days
        self._pruned_at = 0.0
        self._engine = _engine(str(place))
        self._is_sqlite = self._engine.name == "sqlite"
        url = self._engine.url
        self.name = str(url.database) if self._is_sqlite else str(url.set(query={}))
        dialect = sqlite if self._is_sqlite else postgresql
        self._insert = dialect.insert(ROWS).on_conflict_do_nothing(index_elements=["key"])
        with self._connection() as connection:
            if self._is_sqlite:  # readers then never wait for a writer
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        with self._writing() as connection:
            _TABLES.create_all(connection)
            found = connection.scalar(sql.select(ABOUT.c.format))
            if found is None:
                connection.execute(ABOUT.insert().values(format=FORMAT))
        require_format(f"The journal {self.name}", found or FORMAT, FORMAT)

    def close(self) -> None:
        """Close the connections."""
        self._engine.dispose()

    @contextmanager
    def _connection(self) -> Iterator[sql.Connection]:
        try:
            with self._engine.begin() as connection:
                yield connection
        except sql.exc.DBAPIError as error:
            cause = str(error.orig).strip().splitlines()[0]
            raise JournalUnavailable(
                f"The journal {self.name} cannot be used ({cause}). Restore it, or name another "
                "with --journal or journal.url."
            ) from None

    @contextmanager
    def _writing(self) -> Iterator[sql.Connection]:
        """Begin a transaction. Writers take turns, so rows appear in the order of their numbers."""
        with self._connection() as connection:
            if self._is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.execute(sql.select(sql.func.pg_advisory_xact_lock(_LOCK_NUMBER)))
            yield connection

    def record(self, entries: Sequence[dict[str, Any]]) -> None:
        """Store scored rows for good. A row that is already there keeps its first answer."""
        if not entries:
            return
        now = time.time()
        with self._writing() as connection:
            if self.keep_days is not None and now - self._pruned_at > SECONDS_PER_DAY:
                oldest = now - self.keep_days * SECONDS_PER_DAY
                connection.execute(ROWS.delete().where(ROWS.c.scored_at < oldest))
                self._pruned_at = now
            connection.execute(self._insert, [entry | {"scored_at": now} for entry in entries])

    def set_labels(self, labels: pd.DataFrame) -> None:
        """Store "label", "rare" and "settled" for the rows whose numbers index this table."""
        changes = labels[["label", "rare", "settled"]].assign(row=labels.index).to_dict("records")
        if changes:
            with self._writing() as connection:
                statement = ROWS.update().where(ROWS.c.number == sql.bindparam("row"))
                connection.execute(statement, changes)

    def cells(self, after: int = 0, until: float | None = None) -> Iterator[Sequence[Any]]:
        """Yield chunks of (number, cells), of rows after a number and no later than a time."""
        query = _CELLS if until is None else _CELLS.where(ROWS.c.time <= until)
        while True:
            with self._connection() as connection:
                chunk = connection.execute(query, {"after": after}).all()
            if chunk:
                yield chunk
            if len(chunk) < ROWS_AT_ONCE:
                return
            after = chunk[-1].number

    def cells_of(self, numbers: Sequence[int]) -> pd.Series:
        """Return the cells of these rows, by number."""
        found: dict[int, str] = {}
        with self._connection() as connection:
            for start in range(0, len(numbers), VALUES_AT_ONCE):
                wanted = ROWS.c.number.in_(list(map(int, numbers[start : start + VALUES_AT_ONCE])))
                query = sql.select(ROWS.c.number, ROWS.c.cells).where(wanted)
                found.update((number, cells) for number, cells in connection.execute(query))
        return pd.Series(found, dtype=object).sort_index()

    def table(self) -> pd.DataFrame:
        """Return every row without its cells, by number. "rare" is 1, 0, or NaN with no label."""
        columns = [column for column in ROWS.c if column.name not in ("key", "cells")]
        types = dict.fromkeys(["time", "scored_at", "version", "probability", "rare"], "float64")
        types |= {"alarm": "bool", "settled": "bool", "id": "str", "entity": "str", "label": "str"}
        with self._connection() as connection:
            query = sql.select(*columns).order_by(ROWS.c.number)
            return pd.read_sql_query(query, connection, "number", dtype=types)


_CELLS = (
    sql.select(ROWS.c.number, ROWS.c.cells)
    .where(ROWS.c.number > sql.bindparam("after"))
    .order_by(ROWS.c.number)
    .limit(ROWS_AT_ONCE)
)


def _engine(place: str) -> sql.Engine:
    """Return the engine for a path or a URL, without connecting."""
    try:
        url = sql.make_url(place) if "://" in place else sql.URL.create("sqlite", database=place)
    except (sql.exc.ArgumentError, ValueError):
        url = sql.URL.create("unknown")
    if url.get_backend_name() == "sqlite":
        return sql.create_engine(url, connect_args={"timeout": WAIT_SECONDS})
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise RarefoldError("A journal is a file's path, or postgresql://USER@HOST/DATABASE.")
    try:
        return sql.create_engine(url.set(drivername="postgresql+psycopg"), pool_pre_ping=True)
    except ImportError:
        raise RarefoldError(
            "A PostgreSQL journal needs a driver: pip install 'psycopg[binary]'."
        ) from None
