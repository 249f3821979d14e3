"""The journal's tables, and connections to them in SQLite or PostgreSQL that never wait long."""

import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import sqlalchemy as sql

from rarefold._core.errors import StageFailed
from rarefold._core.files import narrow

FORMAT = 2
# Databases limit the number of values in one statement.
VALUES_AT_ONCE = 5_000
# The longest wait for a lock or a server. Writers hold the lock for a few thousand rows at a time.
WAIT_SECONDS = 5
# PostgreSQL ends a transaction whose client has stalled for this long, which frees its lock.
STALLED_SECONDS = 60
# Any number will do. PostgreSQL writers take this advisory lock in turn.
_LOCK_NUMBER = 7_273_001
ACCEPTED, HELD, WITHDRAWN = "accepted", "held", "withdrawn"


def _number() -> sql.Column[int]:
    """Return a primary key. Writers take turns, so each counts on from the highest."""
    kind = sql.BigInteger().with_variant(sql.Integer, "sqlite")
    return sql.Column("number", kind, primary_key=True, autoincrement=False)


TABLES = sql.MetaData()
ABOUT = sql.Table(
    "rarefold_journal",
    TABLES,
    sql.Column("format", sql.Integer, nullable=False),
    # As a project last set them, for every process that deletes old rows.
    sql.Column("keep_days", sql.Double),
    sql.Column("label_delay", sql.Text),
)
# Each transaction. The first of a file or a request is where its facts became known.
WRITES = sql.Table(
    "rarefold_writes",
    TABLES,
    _number(),
    sql.Column("token", sql.BigInteger, nullable=False),  # random, so that a restore shows
    sql.Column("known_at", sql.Double, nullable=False),
    sql.Column("name", sql.Text),
    sql.Column("kind", sql.Text, nullable=False),
    sql.Column("state", sql.Text, nullable=False),
    sql.Column("reason", sql.Text),
    sql.Column("removed", sql.Text),  # the numbers of the rows that it deleted, in JSON
)
ROWS = sql.Table(
    "rarefold_rows",
    TABLES,
    _number(),
    # The versions of a corrected row share the number of the first, and one is current.
    sql.Column("original", sql.BigInteger, nullable=False, index=True),
    sql.Column("is_current", sql.Boolean, nullable=False),
    sql.Column("file", sql.BigInteger, nullable=False),
    sql.Column("again", sql.BigInteger),  # the latest other file that had the same row
    sql.Column("changed", sql.BigInteger, nullable=False, index=True),
    sql.Column("id", sql.Text, index=True),
    sql.Column("folded", sql.Boolean),  # whether the id has lost its letter case, as in format 1
    sql.Column("entity", sql.Text),
    sql.Column("time", sql.Double),
    sql.Column("place", sql.BigInteger, index=True),  # a hash of the entity and the time
    sql.Column("scored_at", sql.Double, nullable=False, index=True),
    # The answer. A row that came only with its label has none.
    sql.Column("version", sql.Integer),
    sql.Column("probability", sql.Double),
    sql.Column("alarm", sql.Boolean),
    sql.Column("expected", sql.Double),
    sql.Column("doubtful", sql.Text),
    # A copy of the one of its labels that counts.
    sql.Column("label", sql.Text),
    sql.Column("rare", sql.Boolean),
    sql.Column("settled", sql.Boolean),
    sql.Column("inferred", sql.Boolean),
    sql.Column("suspect", sql.Boolean),
    # The last batch that took the row, with which label ("" for none), and whether it was learned.
    sql.Column("batch", sql.Text),
    sql.Column("batch_label", sql.Text),
    sql.Column("learned", sql.Boolean),
    sql.Column("cells", sql.Text, nullable=False),
)
LABELS = sql.Table(
    "rarefold_labels",
    TABLES,
    sql.Column("original", sql.BigInteger, nullable=False, index=True),
    sql.Column("file", sql.BigInteger, nullable=False),
    sql.Column("label", sql.Text, nullable=False),
    sql.Column("rare", sql.Boolean, nullable=False),
    sql.Column("settled", sql.Boolean, nullable=False),
    sql.Column("inferred", sql.Boolean, nullable=False),
)
EVENTS = sql.Table(
    "rarefold_events",
    TABLES,
    sql.Column("entity", sql.Text, nullable=False),
    sql.Column("time", sql.Double, nullable=False),
    sql.Column("file", sql.BigInteger, nullable=False),
)


class JournalUnavailable(StageFailed):
    """The journal cannot be reached or is damaged. The rows that were sent are not at fault."""


def pieces(values: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """Yield the values in pieces that one statement can take."""
    for start in range(0, len(values), VALUES_AT_ONCE):
        yield values[start : start + VALUES_AT_ONCE]


class Database:
    """Connections to the SQLite file or the PostgreSQL URL `place`. Threads may share them.

    With `read_only`, an SQLite file is never made or changed. A private copy stands in for one
    that is missing or of an earlier format.
    """

    def __init__(self, place: str | Path, read_only: bool = False) -> None:
        url = _url(str(place))
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self.name = str(url.database) if self.is_sqlite else str(url.set(query={}))
        self._file: tuple[Path, int] | None = None
        self._scratch: TemporaryDirectory[str] | None = None
        path = Path(self.name).absolute()
        self._engine = _sqlite_engine(path, read_only) if self.is_sqlite else _server_engine(url)
        if self.is_sqlite and read_only and not (path.exists() and self.format() == FORMAT):
            self._use_copy(path)
        elif self.is_sqlite:
            if not read_only:
                self._log_ahead()
                narrow(Path(f"{path}{end}") for end in ("", "-wal", "-shm"))
            self._file = path, path.stat().st_ino

    def _use_copy(self, path: Path) -> None:
        self._scratch = TemporaryDirectory(prefix="rarefold-")
        copy = Path(self._scratch.name, path.name)
        if path.exists():
            with self.reading() as source, closing(sqlite3.connect(copy)) as target:
                source.connection.backup(target)
        self._engine.dispose()
        self._engine = _sqlite_engine(copy, read_only=False)

    def _log_ahead(self) -> None:
        """Switch to the log with which readers never wait. The switch itself does not wait."""
        deadline = time.monotonic() + WAIT_SECONDS
        while True:
            try:
                with self.reading() as connection:
                    connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                return
            except JournalUnavailable as error:
                if "database is locked" not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def close(self) -> None:
        """Close the connections."""
        self._engine.dispose()
        if self._scratch:
            self._scratch.cleanup()

    def unavailable(self, cause: str) -> JournalUnavailable:
        """Return the error for a journal that cannot be used for this cause."""
        return JournalUnavailable(
            f"The journal {self.name} cannot be used ({cause}). Try again, restore it, or name "
            "another with --journal or journal.url. With --dry-run nothing is recorded."
        )

    def format(self) -> int | None:
        """Return the version of the stored format, or None if there are no tables yet."""
        with self.reading() as connection:
            return stored_format(connection)

    @contextmanager
    def reading(self) -> Iterator[sql.Connection]:
        """Yield a connection that holds no lock."""
        # SQLite would go on with a file that has been deleted, and all that it wrote would be lost.
        if self._file and not (
            self._file[0].exists() and self._file[0].stat().st_ino == self._file[1]
        ):
            raise self.unavailable("its file was removed or replaced, so start the service again")
        try:
            with self._engine.begin() as connection:
                yield connection
        except sql.exc.DBAPIError as error:
            raise self.unavailable(str(error.orig).strip().splitlines()[0]) from None

    @contextmanager
    def writing(self) -> Iterator[sql.Connection]:
        """Begin a transaction. Writers take turns, so writes appear in their numbers' order."""
        with self.reading() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.execute(sql.select(sql.func.pg_advisory_xact_lock(_LOCK_NUMBER)))
            yield connection

    @contextmanager
    def snapshot(self) -> Iterator[sql.Connection]:
        """Yield a connection that sees the journal as it is now, whatever is written meanwhile."""
        begin = "BEGIN" if self.is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
        with self.reading() as connection:
            connection.exec_driver_sql(begin)
            yield connection


def stored_format(connection: sql.Connection) -> int | None:
    """Return the version of the stored format, or None if there are no tables yet."""
    has_tables = sql.inspect(connection).has_table(ABOUT.name)
    return connection.scalar(sql.select(ABOUT.c.format)) if has_tables else None


def _url(place: str) -> sql.URL:
    try:
        url = sql.make_url(place) if "://" in place else sql.URL.create("sqlite", database=place)
    except (sql.exc.ArgumentError, ValueError):
        url = sql.URL.create("unknown")
    if url.get_backend_name() not in ("sqlite", "postgresql", "postgres"):
        raise JournalUnavailable("A journal is a file's path, or postgresql://USER@HOST/DATABASE.")
    return url


def _sqlite_engine(path: Path, read_only: bool) -> sql.Engine:
    """Return an engine whose threads each get a connection at once."""
    # Even a reader makes the files of the log, unless it is told that nothing will change.
    is_writable = os.access(
        path.parent, os.W_OK, effective_ids=os.access in os.supports_effective_ids
    )
    is_frozen = read_only and not is_writable and not Path(f"{path}-wal").exists()
    uri = path.as_uri() + ("?immutable=1" if is_frozen else "")

    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(uri, WAIT_SECONDS, check_same_thread=False, uri=True)
        connection.execute("PRAGMA secure_delete=ON")
        return connection

    return sql.create_engine("sqlite://", creator=connect, poolclass=sql.QueuePool, max_overflow=-1)


def _server_engine(url: sql.URL) -> sql.Engine:
    """Return an engine for PostgreSQL, which would otherwise wait for a lock for ever."""
    settings = {
        "client_encoding": "utf8",
        "connect_timeout": WAIT_SECONDS,
        "tcp_user_timeout": 1000 * WAIT_SECONDS,
    }
    url = url.set(drivername="postgresql+psycopg")
    try:
        engine = sql.create_engine(url, connect_args=settings, pool_pre_ping=True, max_overflow=-1)
    except ImportError:
        raise JournalUnavailable(
            "A PostgreSQL journal needs a driver: pip install 'psycopg[binary]'."
        ) from None

    @sql.event.listens_for(engine, "connect")
    def limit_waits(connection: Any, _: Any) -> None:
        connection.execute(f"SET lock_timeout = {1000 * WAIT_SECONDS}")
        connection.execute(f"SET idle_in_transaction_session_timeout = {1000 * STALLED_SECONDS}")
        connection.commit()

    return engine
