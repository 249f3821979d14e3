"""The batches that bring a project's rows in line with the journal's facts."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from rarefold._core.errors import counted, listing
from rarefold._core.files import digest, file_digest
from rarefold.project.data import ledger
from rarefold.project.data.ledger import Batch, Entry
from rarefold.project.data.overlap import (
    TOLD_APART,
    are_often_equal,
    journal_keys,
    new_rows_and_corrections,
    told_apart,
)
from rarefold.project.data.rows import BATCH, ROW, batch_parser, origins, with_events
from rarefold.project.versions.intake import (
    Outcome,
    Rejected,
    checked_batch,
    keep,
    reject,
    unlike_training,
)
from rarefold.project.versions.learning import Learner
from rarefold.reading.inputs import read_cells
from rarefold.schema.infer import NUMBERED
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.layout_keys import NONE
from rarefold.schema.schema import Schema
from rarefold.schema.source import settings_of
from rarefold.serving.journal.access import JournalAccess
from rarefold.serving.journal.cells import (
    as_file_table,
    as_log,
    from_cells,
    id_column,
    normal_ids,
    parsed_labels,
    stored_columns,
    with_labels,
)
from rarefold.serving.journal.labels import strays_among, usable_labels
from rarefold.serving.journal.migration import EARLIER_BATCH

# In place of a batch's id, for rows that failed its checks.
REJECTED = "rejected"
# The reading options that still apply once a file's cells are stored as Parquet.
NOTATION = ("decimal", "dayfirst", "usual_decimal", "usual_dayfirst", "timezone")


@dataclass
class Pending:
    """Makes the `new` batches of one update, and stores them under `data/batches/`.

    `updates` is the log of earlier decisions. What the user should know goes into `outcome`.
    """

    learner: Learner
    access: JournalAccess
    updates: list[Entry]
    scratch: Path
    outcome: Outcome
    new: list[Batch] = field(default_factory=list)

    @cached_property
    def waiting(self) -> list[list[Batch]]:
        """The batches of each file that waits."""
        return ledger.waiting_among(self.updates, self.learner.learned)

    @property
    def batches(self) -> list[Batch]:
        """Those that are learned, those that wait, and the new ones."""
        return [*self.learner.learned, *chain(*self.waiting), *self.new]

    def rows(self) -> pd.DataFrame:
        """Return the project's conformed rows with all of `batches`."""
        return self.learner.rows_with(self.batches[len(self.learner.learned) :])

    def journal_rows(self, numbers: pd.Index) -> pd.DataFrame:
        """Return these rows of the journal, conformed, and indexed by their numbers."""
        schema = self.learner.schema
        cells = self.access.journal.cells_of(numbers.tolist())[numbers]
        return from_cells(cells, schema, stored_columns(schema)).set_axis(numbers)

    def keys(self, rows: pd.DataFrame) -> np.ndarray:
        return journal_keys(rows, self.learner.schema)

    def add(self, path: Path, batch: Batch, rows: pd.DataFrame) -> bool:
        """Add a batch with these conformed rows if it has anything new, and return whether so."""
        known, task = self.rows(), self.learner.task
        new_rows, corrections = new_rows_and_corrections(rows, known, task)
        has_lost_rows = any(other.kind == ledger.WITHDRAWN for other in self.batches)
        is_repeat = batch.id in [other.id for other in self.batches] and not has_lost_rows
        if is_repeat or (new_rows.empty and corrections.empty):
            return False
        # An entity's row may have come earlier, without its label.
        self.outcome.corrected += int(task.is_labelled(known.loc[corrections.index]).sum())
        self._keep(path, batch)
        return True

    def kinds_of(self, path: Path, batch: Batch, rows: pd.DataFrame) -> np.ndarray:
        """Return `told_apart` for a file's rows, or zeros if no unused column has yet mattered."""
        schema = self.learner.schema
        names = [name for name, reason in schema.left_out.items() if reason != NUMBERED]
        names = [name for name in names if not name.lower().startswith("unnamed")]
        keys = self.keys(known := self.rows())
        is_by_chance = are_often_equal(keys[known[BATCH] == 0])
        known = known[np.isin(keys, self.keys(rows))]
        if known.empty or not names or schema.entity or is_by_chance:
            return np.zeros(len(rows), int)
        cells = read_cells(path, batch_parser(schema, batch.reading).reading, schema.axis)
        others = [_texts(at, file, names, schema) for at, file in self.files_of(known)]
        own = _texts(rows.index.to_series(), cells, names, schema)
        kinds = told_apart(rows, own, known, pd.concat(others), self.learner.task)
        has_mattered = any(other.kind == ledger.DISTINCT for other in self.batches)
        return kinds * (has_mattered or TOLD_APART in kinds)

    def add_file(self, path: Path, batch: Batch, rows: pd.DataFrame, kinds: np.ndarray) -> bool:
        """Do `add` for a user's file. Its distinct rows are a batch that corrects no other."""
        if not kinds.any():
            return self.add(path, batch, rows)
        schema = self.learner.schema
        cells = read_cells(path, batch_parser(schema, batch.reading).reading, schema.axis)
        table = cells.table.to_pandas().set_axis(cells.rows).loc[rows.index]
        options = {key: value for key, value in batch.reading.items() if key in NOTATION}
        options["skip"], n_before = NONE, len(self.new)
        if 0 in kinds:
            path, batch = self._written(table[kinds == 0])
            self.add(path, replace(batch, reading=options), rows[kinds == 0])
        if TOLD_APART in kinds:
            path, batch = self._written(table[kinds == TOLD_APART], f".{ledger.DISTINCT}")
            self._keep(path, replace(batch, reading=options))
        return len(self.new) > n_before

    def files_of(self, rows: pd.DataFrame) -> Iterator[tuple[pd.Series, Cells]]:
        """Yield each file that some of the project's rows came from, after their numbers there."""
        project, data, schema = self.learner.project, self.learner.params.data, self.learner.schema
        files = [(project.root / data.path, settings_of(data)[0])]
        files += [
            (project.batches / batch.file, batch_parser(schema, batch.reading).reading)
            for batch in self.batches
        ]
        for number in rows[BATCH].unique().tolist():
            wanted = rows[ROW][rows[BATCH] == number]
            path, reading = files[number]
            yield wanted, read_cells(path, reading, schema.axis, wanted)

    def _keep(self, path: Path, batch: Batch) -> None:
        ids = [other.id for other in self.batches]
        if batch.id in ids:  # the rows were taken back, and have come again
            id = digest(batch.id, ids)
            batch = replace(batch, id=id, file=batch.file.replace(batch.id, id))
        keep(self.learner.project, path, batch)
        self.new.append(batch)

    def _written(self, table: pd.DataFrame, suffix: str = "") -> tuple[Path, Batch]:
        """Write a table to a temporary file, and return that with its record as a batch."""
        path = self.scratch / f"{self.outcome.file}{suffix}.parquet"
        table.to_parquet(path, index=False)
        checksum = file_digest(path)
        id = digest(checksum, [batch.id for batch in self.batches])
        return path, Batch(id, f"{id}-{checksum[:8]}{suffix}.parquet", checksum, {})

    def mark(self, numbers: pd.Index, batch: str, labels: pd.Series | None) -> None:
        """Note in the journal which batch has these rows, and with which labels."""
        stored = None if labels is None else labels[numbers].fillna("").tolist()
        is_learned = batch == EARLIER_BATCH
        self.access.journal.change_rows(
            numbers.tolist(), batch=batch, batch_label=stored, learned=is_learned
        )

    def _is_in_project(self, versions: pd.DataFrame) -> pd.Series:
        """Return whether the batch that last took each row is learned, or will be."""
        return versions["batch"].isin([EARLIER_BATCH, *(batch.id for batch in self.batches)])

    def take_back(self) -> pd.Series:
        """Add a batch that takes out the rows which were since corrected, or lost their label.

        Return the "original" numbers of those rows.
        """
        versions = self.access.journal.versions()
        is_wrong = ~versions["is_current"] | (
            versions["lost_label"] & usable_labels(versions).isna()
        )
        # A row that was taken back has no label there, unless a rollback has undone that.
        is_done = versions["batch_label"].isna() & self._is_in_project(versions)
        is_bare = versions["is_current"] & (versions["batch_label"] == "")
        wrong = versions[is_wrong & versions["batch"].notna() & ~is_done & ~is_bare]
        if wrong.empty:
            return wrong["original"]
        learner, rows = self.learner, self.rows()
        # Of the table's own rows, only a label that a batch gave can be taken back.
        labels = learner.task.label_columns[-1]
        given = learner.table.rows[labels].reindex(rows.index).where(rows[BATCH] == 0)
        rows = rows[given.fillna(np.inf) != rows[labels].fillna(np.inf)]
        in_project, in_journal = (
            _numbered_copies(self.keys(table))
            for table in (rows[::-1], self.journal_rows(wrong.index))
        )
        taken_back = rows[::-1][in_project.isin(in_journal)]
        id = EARLIER_BATCH
        if len(taken_back):
            table = origins(taken_back, self.batches)
            self._keep(*self._written(table, f".{ledger.WITHDRAWN}"))
            id = self.new[-1].id
            self.outcome.notes.append(
                f"{counted(len(table), 'row was', 'rows were')} corrected or withdrawn in the "
                "journal, and the next model forgets what was wrong."
            )
        self.mark(wrong.index, id, None)
        return wrong["original"]

    def add_events(self) -> None:
        """Add a batch of the journal's events, if they are not those of the last such batch."""
        schema = self.learner.schema
        events = self.access.journal.events()
        earlier = with_events(as_log(events[:0], schema), self.learner.project, self.batches)
        assert earlier is not None
        # The earlier batch may have come from another copy of the project, with its own journal.
        log = pd.concat(
            [as_log(events, schema).assign(stands=events["stands"]), earlier.assign(stands=True)]
        )
        log = log.drop_duplicates(list(earlier))
        log = log[log.pop("stands")].sort_values(list(earlier), ignore_index=True)
        if not log.equals(earlier):
            self._keep(*self._written(log, f".{ledger.EVENTS}"))

    def add_rows(self, covered: pd.Series, given: Path | None) -> pd.Index:
        """Add a batch of the journal's rows that no batch has as they now are, and return them.

        `covered` has the "original" numbers of the rows that this update speaks of. They are taken
        even if they were once declined. If a file is `given`, the batch is its own: it is checked,
        and for a history also has the rows that still wait for their labels.
        """
        learner, schema = self.learner, self.learner.schema
        versions = self.access.journal.versions()
        versions = versions[versions["is_current"]]
        labels = usable_labels(versions)
        is_covered = versions["original"].isin(covered)
        is_same = versions["batch_label"] == labels.fillna("")
        may_be_missing = is_covered & (versions["batch"] == EARLIER_BATCH) & labels.notna()
        is_stored = is_same & self._is_in_project(versions) & ~may_be_missing
        # A label that corrects a withdrawn one is tried until a model has it.
        is_refused = is_same & versions["batch"].isin(self._refused()) & ~versions["lost_label"]
        is_refused &= ~is_covered & labels.notna()
        is_wanted = labels.notna()
        if schema.entity or schema.label_delay:
            is_wanted |= is_covered | bool(given)
        rows = self._sound(versions, is_wanted & ~is_stored & ~is_refused, is_covered)
        has_label = labels[rows.index].notna().any() or learner.task.needs_log
        if rows.empty or not (has_label or self.new):
            return rows.index[:0]
        path, batch = self._written(self._as_file(rows, versions.loc[rows.index]))
        if learner.task.needs_log:
            rows[schema.target] = 0
        else:
            rows = with_labels(rows, labels[rows.index], learner.task)
        if given:
            try:
                self._check(path, rows, given)
            except Rejected:
                self.mark(rows.index, REJECTED, labels)
                raise
        self.mark(rows.index, batch.id if self.add(path, batch, rows) else EARLIER_BATCH, labels)
        return rows.index

    def _check(self, path: Path, rows: pd.DataFrame, given: Path) -> None:
        learner = self.learner
        *_, checks = checked_batch(learner, path, {}, given)
        self.outcome.checks = checks
        if faults := unlike_training(learner, rows):
            raise reject(learner.project, given, faults, checks)

    def _refused(self) -> list[str]:
        """Return the ids of the batches that were declined, or whose version was rolled back."""
        states = ledger.states(self.updates, self.learner.learned)
        declined = (entry["batches"] for state, entry in states if state == "declined")
        return [REJECTED, *(batch["id"] for batch in chain(*declined))]

    def _sound(
        self, versions: pd.DataFrame, is_chosen: pd.Series, is_covered: pd.Series
    ) -> pd.DataFrame:
        """Return the chosen rows, conformed. Leave out and name those that cannot be learned."""
        schema = self.learner.schema
        if self.learner.force:
            accepted = versions.index[is_chosen & is_covered & versions["doubtful"].notna()]
            self.access.journal.change_rows(accepted.tolist(), doubtful=None)
            versions = versions.assign(doubtful=versions["doubtful"].drop(accepted))
        rows = self.journal_rows(versions.index[is_chosen])
        causes = {
            "marked as doubtful. Score them again once they are corrected, or use --force": (
                versions["doubtful"].notna()
            ),
            f"dated far from the others. Score them again with the right {schema.time!r}. Without "
            "an id, also run `rarefold journal forget ENTITY --time WRONG_TIME`": (
                pd.Series(strays_among(versions, schema), versions.index)
            ),
            "damaged in the journal. Score them again": rows.isna().all(axis=1),
        }
        for name in (schema.time, None if schema.has_found_group else schema.group):
            if name and (name == schema.time or rows[name].isna().all()):
                causes[f"scored without {name!r}. Give them whole, with it"] = rows[name].isna()
        for cause, is_affected in causes.items():
            if len(aside := versions.loc[rows.index[is_affected[rows.index]]]):
                names = listing(aside["id"].fillna(aside["entity"]), 5)
                self.outcome.notes.append(
                    f"{counted(len(aside), 'row is', 'rows are')} not learned ({names}): {cause}."
                )
                rows = rows.drop(aside.index)
        return rows

    def _as_file(self, rows: pd.DataFrame, versions: pd.DataFrame) -> pd.DataFrame:
        """Return the journal's rows as a table that is read like any other batch."""
        schema, task = self.learner.schema, self.learner.task
        table = as_file_table(rows, schema)
        if (name := id_column(schema)) and name not in table:
            table[name] = versions["id"]
        if not task.needs_log:
            table[schema.target] = parsed_labels(usable_labels(versions), task).array
        return table


def _texts(numbers: pd.Series, cells: Cells, names: list[str], schema: Schema) -> pd.DataFrame:
    """Return these rows' cells as keys, in those of the named columns that their file has."""
    spellings = {name: schema.reading.find(name, cells.names) for name in names}
    columns = {name: normal_ids(cells.text(at).to_pylist()) for name, at in spellings.items() if at}
    return pd.DataFrame(columns, cells.rows, dtype=object).loc[numbers].set_axis(numbers.index)


def _numbered_copies(keys: np.ndarray) -> pd.MultiIndex:
    """Return each key with the number of equal ones before it."""
    return pd.MultiIndex.from_arrays([keys, pd.Series(keys).groupby(keys).cumcount()])
