"""`Journal`: a project's facts, which are rows, labels and events. See `docs/running.md`.

A fact is never overwritten. A later one takes its place, and gives it back if it is withdrawn.
"""

import json
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import takewhile
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import sqlalchemy as sql

from rarefold._core.files import replacing
from rarefold.parameters.params import JournalKeys
from rarefold.serving.journal import migration
from rarefold.serving.journal.database import (
    ABOUT,
    ACCEPTED,
    EVENTS,
    FORMAT,
    HELD,
    LABELS,
    ROWS,
    TABLES,
    WITHDRAWN,
    WRITES,
    Database,
    JournalUnavailable,
    pieces,
    stored_format,
)
from rarefold.serving.journal.matching import Entry, earlier_rows

# Rows are read this many at a time, which bounds the memory.
ROWS_AT_ONCE = 50_000
ANSWER = ("version", "probability", "alarm", "expected")
_FLAGS = ["is_current", "folded", "alarm", "settled", "inferred", "suspect", "lost_label"]
_NO_ROW = ("entity", "doubtful", *ANSWER)
# Of a row's labels, a given one outranks an inferred one, then an accepted one a held one, and then
# the later the earlier.
_COPY_LABELS = sql.text(f"""
    UPDATE {ROWS.name} SET changed = :write, (label, rare, settled, inferred, suspect) = (
        SELECT label, rare, settled, inferred, state = '{HELD}'
        FROM {LABELS.name} AS facts JOIN {WRITES.name} AS files ON files.number = facts.file
        WHERE facts.original = {ROWS.name}.original AND state != '{WITHDRAWN}'
        ORDER BY inferred, state = '{HELD}', facts.file DESC LIMIT 1
    ) WHERE original IN :originals
""").bindparams(sql.bindparam("originals", expanding=True))
_WITHDRAWN_FILES = sql.select(WRITES.c.number).where(WRITES.c.state == WITHDRAWN)
_BY_NUMBER = ROWS.update().where(ROWS.c.number == sql.bindparam("row"))
_WRITES_FROM = sql.select(WRITES).where(WRITES.c.number >= sql.bindparam("number"))
_CHANGED_ROWS = (
    sql.select(*ROWS.c["number", "is_current", "doubtful", "label", "settled", "suspect", "cells"])
    .add_columns(ROWS.c.entity, ROWS.c.time)
    .where(ROWS.c.changed > sql.bindparam("after"))
    .execution_options(yield_per=ROWS_AT_ONCE)
)


class Position(NamedTuple):
    """The write up to which a reader has read. The default is before the first."""

    number: int = 0
    token: int = 0


class Journal(Database):
    """The facts of one project. The tables are made, or brought up to date, on first use."""

    def __init__(self, place: str | Path, read_only: bool = False) -> None:
        super().__init__(place, read_only)
        found = self.format()
        if found is not None and found > FORMAT:
            self.close()
            raise JournalUnavailable(
                f"The journal {self.name} has format {found}, and this release reads formats up "
                f"to {FORMAT}. Upgrade Rarefold."
            )
        if found == FORMAT:
            return
        with self.writing() as connection:
            found = stored_format(connection)  # another process may have come first
            if found is None:
                TABLES.create_all(connection)
                about = {"format": FORMAT, "keep_days": JournalKeys().keep_days}
                connection.execute(ABOUT.insert(), about)
            elif found < FORMAT:
                migration.from_format_1(connection)

    # Recording

    @contextmanager
    def _write(self, kind: str, **about: Any) -> Iterator[tuple[sql.Connection, int]]:
        """Begin a transaction that readers will learn of, and yield it with its number."""
        with self.writing() as connection:
            number = _next_number(connection, WRITES)
            write = {"number": number, "token": secrets.randbits(62), "known_at": time.time()}
            connection.execute(WRITES.insert(), write | {"kind": kind, "state": ACCEPTED} | about)
            yield connection, number

    def add_file(self, name: str, kind: str, hold: str = "") -> int:
        """Return the number of a new file of facts. It is doubtful if there is a `hold`.

        That says why. For a file of events, it lists the hashed entities of its bad rows in JSON.
        """
        state = HELD if hold else ACCEPTED
        with self._write(kind, name=name, state=state, reason=hold or None) as (_, number):
            return number

    def record(
        self, entries: Sequence[Entry], file: int | None = None, replaces: bool = False
    ) -> list[int]:
        """Store the rows of a `file` or a request, and return the "original" number of each.

        A row that is already there keeps its first answer. See `earlier_rows` for the rest.
        """
        originals = []
        for piece in pieces(entries):
            with self._write("rows") as (connection, write):
                originals += _record(connection, piece, file or write, write, replaces)
        return originals

    def replaced_by(self, entries: Sequence[Entry], replaces: bool = False) -> list[Entry]:
        """Return the current rows, and the earlier entries, whose place these would take."""
        found = []
        with self.reading() as connection:
            for piece in pieces(entries):
                pairs = zip(earlier_rows(connection, piece, replaces), piece, strict=True)
                found += [row for row, entry in pairs if row and row["cells"] != entry["cells"]]
        return found

    def add_labels(self, labels: pd.DataFrame, file: int) -> None:
        """Store a file's "label", "rare", "settled" and "inferred", indexed by "original"."""
        table = labels[["label", "rare", "settled", "inferred"]].astype({"rare": bool})
        for piece in pieces(table.assign(original=labels.index, file=file).to_dict("records")):
            with self._write("labels") as (connection, write):
                connection.execute(LABELS.insert(), list(piece))
                _copy_labels(connection, [fact["original"] for fact in piece], write)

    def add_events(self, events: pd.DataFrame, file: int) -> None:
        """Store a file's events, each an "entity" and a "time" in ticks."""
        with self._write("events") as (connection, _):
            for piece in pieces(events.assign(file=file).to_dict("records")):
                connection.execute(EVENTS.insert(), list(piece))

    def change_rows(self, numbers: Sequence[int], **values: Any) -> None:
        """Set columns of these rows, each to one value or to a list with a value for each."""
        changes = pd.DataFrame(values | {"row": numbers}, dtype=object).to_dict("records")
        for piece in pieces(changes):
            with self._write("rows") as (connection, write):
                # Of these columns, only the doubt bears on a history.
                statement = _BY_NUMBER.values(changed=write) if "doubtful" in values else _BY_NUMBER
                connection.execute(statement, list(piece))

    def set_learned(self, batches: list[str]) -> None:
        """Note that the rows of the batches with these ids are learned, and so may be deleted."""
        with self.writing() as connection:
            connection.execute(ROWS.update().where(ROWS.c.batch.in_(batches)).values(learned=True))

    # Correcting and deleting

    def set_state(self, file: int, state: str, reason: str | None = None) -> None:
        """Accept a file's labels and doubtful rows, doubt its labels, or withdraw all its facts."""
        with self._write("state") as (connection, write):
            its_write = WRITES.update().where(WRITES.c.number == file)
            connection.execute(its_write.values(state=state, reason=reason))
            if state == WITHDRAWN:
                connection.execute(ROWS.update().where(ROWS.c.again == file).values(again=None))
                is_confirmed = (ROWS.c.file == file) & ROWS.c.again.is_not(None)
                connection.execute(
                    ROWS.update().where(is_confirmed).values(file=ROWS.c.again, again=None)
                )
            elif state == ACCEPTED:
                is_own = (ROWS.c.file == file) | (ROWS.c.again == file)
                connection.execute(ROWS.update().where(is_own).values(doubtful=None, changed=write))
            of_file = sql.union(
                *(
                    sql.select(table.c.original).where(table.c.file == file)
                    for table in (ROWS, LABELS)
                )
            )
            versions = ROWS.alias()
            latest = sql.select(sql.func.max(versions.c.number)).where(
                versions.c.original == ROWS.c.original, versions.c.file.not_in(_WITHDRAWN_FILES)
            )
            is_current = ROWS.c.number == sql.func.coalesce(latest.scalar_subquery(), 0)
            statement = ROWS.update().where(ROWS.c.original.in_(of_file))
            connection.execute(statement.values(is_current=is_current))
            _copy_labels(connection, connection.scalars(of_file).all(), write)

    def forget(self, id: str, entity: str | None, at: float | None = None) -> tuple[int, int]:
        """Delete the rows with this id or entity and its events, and return the two counts.

        With `at`, only those of that time go. Every version of a row goes, with its labels.
        """
        is_named = (ROWS.c.id == id) | (ROWS.c.folded & (ROWS.c.id == id.casefold()))
        rows = sql.select(ROWS.c.original).where(is_named | (ROWS.c.entity == (entity or "")))
        events = EVENTS.delete().where(EVENTS.c.entity == entity)
        if at is not None:
            rows, events = rows.where(ROWS.c.time == at), events.where(EVENTS.c.time == at)
        n_rows = self._delete(ROWS.c.original.in_(rows))
        with self._write("events") as (connection, _):
            n_events = connection.execute(events).rowcount
        if self.is_sqlite:  # its log still has the pages as they were
            with self.reading() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
        return n_rows, n_events

    def retention(self) -> tuple[float | None, str | None]:
        """Return `journal.keep_days`, where None is for ever, and `data.label_delay`."""
        with self.reading() as connection:
            days, delay = connection.execute(sql.select(*ABOUT.c["keep_days", "label_delay"])).one()
        return days, delay

    def set_retention(self, days: float | None, delay: str | None) -> None:
        """Set the `retention`, for every process that records here."""
        if (days, delay) != self.retention():
            with self.writing() as connection:
                connection.execute(ABOUT.update().values(keep_days=days, label_delay=delay))

    def prune(self, oldest: float, wait: float, needs_no_label: bool) -> int:
        """Delete the rows that were scored before the time `oldest`, and return their count.

        A row stays until it is learned if it has a label, or if it `needs_no_label`. Otherwise it
        stays while it is within `wait` ticks of the latest row's time.
        """
        others = ROWS.alias()
        latest = sql.select(sql.func.max(others.c.time)).scalar_subquery()
        is_due = ROWS.c.time.is_(None) | (ROWS.c.time <= latest - wait) if wait else sql.true()
        has_label = sql.true() if needs_no_label else ROWS.c.label.is_not(None)
        is_learned = ROWS.c.learned & (ROWS.c.batch_label == sql.func.coalesce(ROWS.c.label, ""))
        is_needless = ~ROWS.c.is_current | sql.case((has_label, is_learned), else_=is_due)
        n_rows = self._delete((ROWS.c.scored_at < oldest) & is_needless)
        if n_rows:
            with self.writing() as connection:
                is_unnamed = WRITES.c.name.is_(None) & (WRITES.c.number > 1)
                connection.execute(WRITES.delete().where(is_unnamed, WRITES.c.known_at < oldest))
        return n_rows

    def _delete(self, condition: sql.ColumnElement[bool]) -> int:
        """Delete the rows that meet a condition with their labels, and return their count."""
        with self.reading() as connection:
            query = sql.select(ROWS.c.number, ROWS.c.original).where(condition)
            found = connection.execute(query).all()
        for piece in pieces(found):
            numbers, originals = zip(*piece, strict=True)
            with self._write("rows", removed=json.dumps(numbers)) as (connection, _):
                connection.execute(ROWS.delete().where(ROWS.c.number.in_(numbers)))
                has_row = sql.exists().where(ROWS.c.original == LABELS.c.original)
                connection.execute(
                    LABELS.delete().where(LABELS.c.original.in_(originals), ~has_row)
                )
        return len(found)

    # Reading

    def writes_after(self, position: Position) -> list[Any] | None:
        """Return the later writes in order, or None if the journal no longer has that position."""
        with self.reading() as connection:
            writes = sorted(connection.execute(_WRITES_FROM, {"number": position.number}))
        if not position.number:
            return writes
        return writes[1:] if writes and (writes[0].number, writes[0].token) == position else None

    def changed_rows(self, after: int) -> Iterator[Sequence[Any]]:
        """Yield chunks of the rows that came or changed after the write with this number."""
        with self.reading() as connection:
            yield from connection.execute(_CHANGED_ROWS, {"after": after}).partitions()

    def cells(self) -> Iterator[Sequence[Any]]:
        """Yield chunks of (number, cells) of the current rows."""
        query = sql.select(ROWS.c.number, ROWS.c.cells).where(ROWS.c.is_current)
        with self.reading() as connection:
            yield from connection.execute(
                query.execution_options(yield_per=ROWS_AT_ONCE)
            ).partitions()

    def cells_of(self, numbers: Sequence[int]) -> pd.Series:
        """Return the cells of these rows, by number."""
        found: dict[int, str] = {}
        with self.reading() as connection:
            for piece in pieces(numbers):
                wanted = ROWS.c.number.in_(list(map(int, piece)))
                query = sql.select(ROWS.c.number, ROWS.c.cells).where(wanted)
                found.update((number, cells) for number, cells in connection.execute(query))
        return pd.Series(found, dtype=object).sort_index()

    def versions(self) -> pd.DataFrame:
        """Return every row without its cells, by number, with those that are no longer current.

        "rare" is 1, 0, or NaN with no label. "lost_label" says whether one has been withdrawn.
        """
        columns = [column for column in ROWS.c if column.name not in ("place", "cells")]
        lost = sql.select(LABELS.c.original).where(LABELS.c.file.in_(_WITHDRAWN_FILES))
        query = sql.select(*columns, ROWS.c.original.in_(lost).label("lost_label"))
        numbers = ["time", "scored_at", "version", "probability", "expected", "rare"]
        texts = ["id", "entity", "doubtful", "label", "batch", "batch_label"]
        types = dict.fromkeys([*numbers, *_FLAGS], "float64") | dict.fromkeys(texts, "str")
        with self.reading() as connection:
            query = query.order_by(ROWS.c.original, ROWS.c.number)
            table = pd.read_sql_query(query, connection, "number", dtype=types)
        return table.assign(**{name: table[name] == 1 for name in _FLAGS})

    def table(self) -> pd.DataFrame:
        """Return those of the `versions` that are current and were scored, in order of arrival."""
        table = self.versions()
        return table[table["is_current"] & table["probability"].notna()]

    def events(self) -> pd.DataFrame:
        """Return each event's "entity" and "time", and whether it "stands" or was withdrawn."""
        stands = sql.func.max(sql.case((EVENTS.c.file.in_(_WITHDRAWN_FILES), 0), else_=1))
        query = sql.select(*EVENTS.c["entity", "time"], stands.label("stands"))
        types = {"entity": "str", "time": "float64", "stands": "bool"}
        with self.reading() as connection:
            return pd.read_sql_query(query.group_by("entity", "time"), connection, dtype=types)

    def files(self) -> pd.DataFrame:
        """Return the "name", "kind", "known_at", "state" and "reason" of each file, by number."""
        query = sql.select(*WRITES.c["number", "name", "kind", "known_at", "state", "reason"])
        with self.reading() as connection:
            query = query.where(WRITES.c.name.is_not(None)).order_by(WRITES.c.number)
            return pd.read_sql_query(query, connection, "number")

    def copies_of(self, file: int) -> list[int]:
        """Return this file, and those of its name just before it that gave the same facts."""

        def facts(number: int) -> list[set[Any]]:
            queries = (
                sql.select(ROWS.c.number).where((ROWS.c.file == number) | (ROWS.c.again == number)),
                sql.select(*LABELS.c["original", "label"]).where(
                    LABELS.c.file == number, ~LABELS.c.inferred
                ),
                sql.select(*EVENTS.c["entity", "time"]).where(EVENTS.c.file == number),
            )
            with self.reading() as connection:
                return [set(connection.execute(query)) for query in queries]

        files, own = self.files(), facts(file)
        earlier = files[(files["name"] == files["name"][file]) & (files.index < file)][::-1]
        standing = earlier.index[earlier["state"] != WITHDRAWN].tolist()
        return [file, *takewhile(lambda number: facts(number) == own, standing)]

    def copy_to(self, path: Path) -> None:
        """Write the whole journal, as it is at one moment, to an SQLite file."""
        with (
            replacing(path) as scratch,
            closing(Journal(scratch)) as copy,
            copy.writing() as target,
            self.snapshot() as source,
        ):
            target.execute(ABOUT.delete())
            for table in TABLES.sorted_tables:
                query = sql.select(table).execution_options(yield_per=ROWS_AT_ONCE)
                for chunk in source.execute(query).mappings().partitions():
                    target.execute(table.insert(), [dict(row) for row in chunk])


def _next_number(connection: sql.Connection, table: sql.Table) -> int:
    return (connection.exec_driver_sql(f"SELECT max(number) FROM {table.name}").scalar() or 0) + 1


def _copy_labels(connection: sql.Connection, originals: Sequence[int], write: int) -> None:
    for piece in pieces(originals):
        connection.execute(_COPY_LABELS, {"write": write, "originals": list(piece)})


def _record(
    connection: sql.Connection, entries: Sequence[Entry], file: int, write: int, replaces: bool
) -> list[int]:
    """Do `Journal.record` in one transaction."""
    entries = [dict(entry) for entry in entries]
    pairs = list(zip(entries, earlier_rows(connection, entries, replaces), strict=True))
    first = _next_number(connection, ROWS)
    arrival = {"is_current": True, "file": file, "changed": write, "scored_at": time.time()}
    added: list[Entry] = []
    altered: dict[int, Entry] = {}
    corrected, moved = [], []
    for entry, earlier in pairs:
        if earlier and earlier["number"] < first:
            altered[earlier["number"]] = earlier
        if earlier and earlier["cells"] == entry["cells"]:
            _confirm(earlier, entry, file, write)
            entry["original"] = earlier["original"]
            continue
        entry |= arrival
        for name in _NO_ROW:
            entry.setdefault(name)
        entry["number"] = entry["original"] = first + len(added)
        added.append(entry)
        if earlier:
            earlier |= {"is_current": False, "changed": write}
            entry |= {"original": earlier["original"], "id": entry["id"] or earlier["id"]}
            if entry["probability"] is None:
                entry |= {name: earlier[name] for name in ANSWER}
            corrected.append(entry["original"])
            if entry["time"] != earlier["time"]:
                moved.append(entry["original"])
    if added:
        # Straight to the driver: SQLAlchemy's work on each value would be a third of the time.
        insert: Any = ROWS.insert().compile(connection, column_keys=list(added[0]))
        order = insert.positiontup
        values: Any = list(map(itemgetter(*order), added)) if order else added
        connection.exec_driver_sql(str(insert), values)
    if altered:
        names = "is_current", "again", "changed", "id", "doubtful", *ANSWER
        changes = [{name: row[name] for name in names} | {"row": at} for at, row in altered.items()]
        connection.execute(_BY_NUMBER, changes)
    if moved:  # a label was inferred from the row's age
        connection.execute(LABELS.delete().where(LABELS.c.original.in_(moved), LABELS.c.inferred))
    _copy_labels(connection, corrected, write)
    return [entry["original"] for entry in entries]


def _confirm(row: Entry, entry: Entry, file: int, write: int) -> None:
    """Add to a recorded row what its coming again has shown."""
    row["id"] = row["id"] or entry["id"]
    if row["file"] != file:
        row["again"] = file
    if row["probability"] is None:
        row |= {name: entry.get(name) for name in ANSWER}
    if row["doubtful"] and not entry.get("doubtful"):
        row |= {"doubtful": None, "changed": write}
