"""A file that `update` is given: recording its rows, labels or events, apart from learning them."""

import json
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from rarefold._core.errors import CheckFailed, RarefoldError, StageFailed, counted, listing, muted
from rarefold.history.doubts import about_silent_logs
from rarefold.history.outcomes import coverage_of
from rarefold.history.streams import timeline_of
from rarefold.project.data.overlap import TOLD_APART, are_often_equal, new_rows_and_corrections
from rarefold.project.data.rows import BATCH, repeats_of_sample
from rarefold.project.versions.intake import (
    Rejected,
    checked_batch,
    reject,
    unlike_training,
    unusual_rate,
)
from rarefold.project.versions.pending import Pending
from rarefold.quality.logs import objection_to_log
from rarefold.reading.inputs import read_cells
from rarefold.reading.sources import NoRows
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.doubts import doubting
from rarefold.schema.register import GIVEN_AFTER, describe_later_register
from rarefold.schema.sampled import is_sampled, stands_for
from rarefold.schema.timeline import ticks, time_value
from rarefold.serving.journal.access import entries_for
from rarefold.serving.journal.cells import (
    as_file_table,
    id_column,
    label_delay,
    normal_ids,
    parsed_labels,
    with_labels,
)
from rarefold.serving.journal.database import HELD
from rarefold.serving.journal.labels import (
    LabelFile,
    bad_labels,
    is_old_enough,
    is_stray,
    join,
    label_facts,
    label_of_majority,
    undisputed,
    usable_labels,
    with_truth,
)
from rarefold.serving.journal.log_file import read_log
from rarefold.serving.journal.migration import EARLIER_BATCH

# Rows with a bad cell are left out. With more than this many, and this fraction, the file is bad.
MAX_BAD_ROWS = 3
MAX_BAD_FRACTION = 0.05
# Events on the same day of this many months are likelier to be of as many days in one month.
MIN_SWAPPED = 3


@dataclass
class Arrival:
    """The file at `path`, with its `reading` options, on its way into the journal and `pending`.

    Attributes
    ----------
    answered : DataFrame or None
        For late labels and events, the scored rows whose outcomes they give, from `with_truth`.
    is_waiting : bool
        Whether it has rows that the live model has not learned.
    is_news : bool
        Whether it has facts that no batch can take yet.
    number : int or None
        The journal's number for its labels, once they are recorded.
    """

    pending: Pending
    path: Path
    reading: dict[str, Any]
    answered: pd.DataFrame | None = None
    is_waiting: bool = False
    is_news: bool = False
    number: int | None = None

    def __post_init__(self) -> None:
        self.learner = self.pending.learner
        self.access = self.pending.access
        self.notes = self.pending.outcome.notes

    @cached_property
    def file(self) -> LabelFile | None:
        """The file, if it names its rows."""
        schema = self.learner.live.model.schema
        return None if self.path.is_dir() else LabelFile.open(self.path, schema, self.reading)

    def without_batch(self) -> tuple[str, str]:
        """Return the status of a file that gave no batch, and the reason."""
        if self.is_news:
            return "recorded", "Its facts are in the journal, and no row can be learned yet."
        return "duplicate", "Its rows have already been learned."

    def take_in(self) -> None:
        """Record the file's facts and make its batches, or raise `Rejected`."""
        file, pending = self.file, self.pending
        if file is None or not (file.is_list or self._lists_scored_cases(file)):
            return self._take_rows()
        before = self._with_truth()
        try:
            if self.learner.task.needs_log:
                covered = self._record_events()
            else:
                covered = self._record_labels(file)
        except (CheckFailed, StageFailed):  # it is decided, or the journal is at fault
            raise
        except RarefoldError as error:
            raise reject(self.learner.project, self.path, [str(error)], []) from None
        try:
            taken = pending.add_rows(pd.concat([covered, pending.take_back()]), self.path)
        except Rejected as error:
            raise self._held(error) if self.doubt(" ".join(error.reasons)) else error from None
        if self.learner.task.needs_log:
            pending.add_events()
        after = self._with_truth()
        is_unlearned = after["batch"].isin([batch.id for batch in chain(*pending.waiting)])
        self.is_waiting = bool((is_unlearned & after["original"].isin(covered)).any())
        is_new = after.index.isin(taken) | before["truth"].reindex(after.index).isna()
        self.answered = after[after["truth"].notna() & (is_new if pending.new else is_unlearned)]
        return None

    def doubt(self, reason: str) -> bool:
        """Keep the file's labels out of histories, and return whether the journal has any."""
        if self.number:
            self.access.journal.set_state(self.number, HELD, reason)
        return bool(self.number)

    def _with_truth(self) -> pd.DataFrame:
        task = self.learner.live.model.task
        return with_truth(self.access.journal.table(), task, self.access.events(task.schema))

    def _current(self) -> pd.DataFrame:
        versions = self.access.journal.versions()
        return versions[versions["is_current"]]

    def _leave_out(self, causes: dict[int, str], n_rows: int) -> None:
        """Name the rows that have a bad cell, or raise `Rejected` if they are too many."""
        sentences = [f"Row {row} is left out, since {causes[row]}." for row in sorted(causes)]
        if len(causes) > max(MAX_BAD_ROWS, MAX_BAD_FRACTION * n_rows) or 0 < len(causes) == n_rows:
            row = min(causes)
            reason = (
                f"{len(causes):,} of {n_rows:,} rows cannot be used. In row {row}, {causes[row]}."
            )
            raise reject(self.learner.project, self.path, [reason], [])
        self.notes += sentences[:MAX_BAD_ROWS]
        if others := sorted(causes)[MAX_BAD_ROWS:]:
            self.notes.append(f"So are rows {listing(others, 20)}.")

    # Events

    def _record_events(self) -> pd.Series:
        """Record a log of events, and return the "original" numbers of all the journal's rows."""
        learner, journal = self.learner, self.access.journal
        # `data.events` is read as it stands, so that a correction there needs no withdrawal.
        is_own_log = self.path.samefile(learner.project.root / str(learner.params.data.events))
        with suppress(NoRows):
            log, causes, entities = read_log(self.path, learner.schema, **self.reading)
            self._leave_out(causes, len(log) + len(causes))
            if not is_own_log and len(log):
                self._require_known(log[learner.schema.entity])
                known = self.access.events(learner.schema)
                assert known is not None
                if not learner.force and (reason := objection_to_log(log, known, learner.schema)):
                    raise RarefoldError(reason)
                self._require_unswapped(log[learner.schema.time])
                first, last = log[learner.schema.time].agg(["min", "max"])
                self.notes.append(f"It has {counted(len(log), 'event')}, from {first} to {last}.")
            if not is_own_log:
                events = {
                    "entity": log[learner.schema.entity],
                    "time": ticks(log[learner.schema.time]),
                }
                hold = json.dumps(list(entities.values())) if entities else ""
                number = journal.add_file(self.path.name, "events", hold)
                journal.add_events(pd.DataFrame(events), number)
        history, logged = learner.live.model.history, self.access.events(learner.schema)
        assert history is not None and logged is not None
        times = ticks(logged.drop_duplicates()[learner.schema.time])
        silence = next(about_silent_logs(times, history.end, learner.schema), None)
        if silence and not learner.force:
            raise RarefoldError(f"Its events are recorded, but {silence[1]}.")
        self.is_news = True
        return self._current()["original"]

    def _require_known(self, entities: pd.Series) -> None:
        """Raise if a log writes its entities otherwise than the rows do, and so would be lost."""
        known = pd.concat([self.learner.known[entities.name], self._current()["entity"]])
        known = pd.Series(known.dropna().unique(), dtype="str")
        strangers = entities[~entities.isin(known)].astype("str")
        is_misspelt = strangers.str.casefold().isin(known.str.casefold()).any()
        are_most = len(strangers) > max(MAX_BAD_ROWS, len(entities) / 2)
        if (is_misspelt or are_most) and not self.learner.force:
            raise RarefoldError(
                f"It has events of {listing(strangers.unique(), 3)}, which no row has. Write them "
                "as the rows do, in the same letter case. If they are new, score their rows first."
            )

    def _require_unswapped(self, times: pd.Series) -> None:
        """Raise if a log's dates would be a few days, were their days and months changed round."""
        if times.dtype.kind != "M" or times.dt.month.nunique() < MIN_SWAPPED or self.learner.force:
            return
        usual = self.learner.log_with([])
        assert usual is not None
        # A monthly log rightly has one day of each month.
        if times.dt.day.nunique() <= 2 and usual[times.name].dt.day.nunique() > 12:
            raise RarefoldError(
                f"Its {len(times):,} events fall on the same days of several months, so the day "
                "and the month seem to be swapped. Say which comes first with --dayfirst, or if "
                "the dates are right, use --force."
            )

    # Late labels

    def _is_list_of_cases(self, labels: pd.DataFrame) -> bool:
        """Return whether labels are of the confirmed cases alone, so that other rows are none."""
        learner = self.learner
        return bool(
            learner.params.data.label_delay and labels["rare"].all() and not learner.schema.cut
        )

    def _lists_scored_cases(self, file: LabelFile) -> bool:
        """Return whether whole rows are a list of the confirmed cases among the journal's rows."""
        if self.learner.task.needs_log or not (
            self.access.exists and self.learner.params.data.label_delay
        ):
            return False
        rows = self._current()
        try:
            labels = file.labels()
            return self._is_list_of_cases(labels) and not join(file, labels, rows).empty
        except RarefoldError:
            return False  # the check of a batch says why

    def _record_labels(self, file: LabelFile) -> pd.Series:
        """Record the labels of rows in the journal, and return those rows' "original" numbers."""
        labels = undisputed(file, file.labels())
        self._leave_out(file.set_aside, len(file.cells.rows))
        if labels.empty and (len(file.cells.rows) or not self._is_list_of_cases(labels)):
            raise RarefoldError(f"No row of it has a label in {file.schema.target!r}.")
        rows = self._current()
        found = join(file, labels, rows)
        unmatched = labels.drop(found["row"])
        if len(unmatched):
            unmatched = unmatched.drop(self._among_own_rows(file, unmatched))
            rows = self._current()
            found = join(file, labels, rows)
        found = self._without_impossible(found)
        is_list = self._is_list_of_cases(labels)
        if 0 < len(unmatched) == len(labels):
            raise RarefoldError(
                f"It lacks most of the model's columns, and no scored row has its "
                f"{file.key_names}. Score the rows first, with their ids, or give whole labelled "
                "rows."
            )
        if len(unmatched):
            names = listing(unmatched[file.keys[0]], 5)
            self.notes.append(f"{counted(len(unmatched), 'label')} matched no scored row: {names}.")
        facts = found[["label", "rare"]].assign(settled=not is_list, inferred=False)
        covered = found.index
        if is_list:
            facts, covered = self._with_inferred(facts, rows, len(unmatched) + len(file.set_aside))
        had_label = usable_labels(rows)[facts.index].notna()
        first = facts[facts["settled"] & ~had_label]
        fresh = with_labels(
            self.pending.journal_rows(first.index), first["label"], self.learner.task
        )
        hold = unusual_rate(self.learner, fresh)
        self._store_labels(facts.set_axis(rows["original"][facts.index]), hold)
        if hold:
            raise self._held(reject(self.learner.project, self.path, [hold], []))
        self.is_news = labels.empty or not had_label.all()
        return rows["original"][covered]

    def _without_impossible(self, found: pd.DataFrame) -> pd.DataFrame:
        """Leave out the joined labels that their rows cannot have, as a loss with no exposure."""
        schema, task = self.learner.schema, self.learner.task
        if not schema.exposure or found.empty:
            return found
        table = as_file_table(self.pending.journal_rows(found.index), schema)
        table[schema.target] = parsed_labels(found["label"], task).array
        with doubting() as doubts:
            task.conform(table)
        causes = {found["row"][number]: doubt.cause for doubt in doubts for number in doubt.rows}
        self._leave_out(causes, len(found))
        return found[~found["row"].isin(causes)]

    def _store_labels(self, facts: pd.DataFrame, hold: str = "") -> None:
        journal = self.access.journal
        self.number = journal.add_file(self.path.name, "labels", hold)
        journal.add_labels(facts, self.number)

    def _held(self, error: Rejected) -> Rejected:
        """Return the error for a rejected file whose labels the journal has, as doubtful."""
        name = shlex.quote(self.path.name)
        held = Rejected(
            f"{error}\nIts labels are recorded as doubtful: `rarefold monitor` reads them, and no "
            "history does. If they are wrong, take them out with "
            f"`rarefold journal withdraw {name}`.",
            error.checks,
            error.reasons,
        )
        held.status = "held"
        return held

    def _with_inferred(
        self, cases: pd.DataFrame, rows: pd.DataFrame, n_unmatched: int
    ) -> tuple[pd.DataFrame, pd.Index]:
        """Return a list's cases with what it says of other rows, and the rows that it covers.

        Every row that is old enough is settled. Without a given label it is of the majority class.
        """
        schema = self.learner.live.model.schema
        is_old = is_old_enough(
            rows, schema, label_delay(schema, self.learner.params.data.label_delay)
        )
        has_label = usable_labels(rows).notna()
        if n_unmatched:  # each may be a row that would be taken for no case
            self.notes.append(
                "So it settles no other row. Correct or remove those cases, and give it again."
            )
            return cases.assign(settled=has_label[cases.index]), cases.index
        is_case = rows["label"].notna() & ~rows["inferred"]
        is_other = is_old & ~has_label & ~rows.index.isin(cases.index)
        came_of_age = rows.loc[is_other & is_case & ~rows["suspect"], ["label", "rare"]]
        # The other rows of a held list must not be accepted without its cases.
        is_held = rows["suspect"] & is_case
        if is_held.any() and not is_held[cases.index].any():
            is_other &= ~rows["suspect"]
        others = rows[is_other & ~is_case]
        known = self.pending.rows()
        known_keys = self.pending.keys(known[self.learner.task.is_labelled(known)])
        if not are_often_equal(known_keys):
            keys = self.pending.keys(self.pending.journal_rows(others.index))
            others = others[~np.isin(keys, known_keys) | others["lost_label"]]
        inferred = {"label": label_of_majority(schema), "rare": False, "inferred": True}
        facts = pd.concat(
            [cases, came_of_age.assign(inferred=False), pd.DataFrame(inferred, others.index)]
        )
        facts["settled"] = (is_old | has_label)[facts.index]
        self.notes.append(
            f"{counted(len(others), 'other row')} passed data.label_delay with no case, and count "
            f"as {inferred['label']!r}. {counted(int((~is_old & ~has_label).sum()), 'row')} will "
            "wait for a later list."
        )
        return facts, rows.index[is_old].union(cases.index)

    def _among_own_rows(self, file: LabelFile, labels: pd.DataFrame) -> pd.Index:
        """Return the file's rows that name a row of the project which the journal does not have.

        Such a row enters the journal if its label changes, so that a batch can correct it.
        """
        schema, task = self.learner.schema, self.learner.task
        known = self.pending.rows()
        if file.id:
            ids = pd.concat([pd.Series([], dtype=object), *self._ids_of(known, file.id)])
            keys = ids.astype("str").to_frame("id")
        else:
            keys = pd.DataFrame({"entity": known[schema.entity], "time": ticks(known[schema.time])})
        found = labels.reset_index(names="row").merge(keys.reset_index(names="own"), on=file.keys)
        single = found.drop_duplicates("row", keep=False)
        rows = known.loc[single["own"]]
        name = task.label_columns[-1]
        differs = (with_labels(rows, single["label"], task)[name] != rows[name]).to_numpy()
        is_partial = (stands_for(rows)[differs] > 1).any() or found["row"].nunique() < len(labels)
        if is_sampled(known) and (rows[BATCH][differs] == 0).any() and is_partial:
            raise RarefoldError(
                "It corrects rows of the project's table, which is past data.max_rows, so only the "
                "sampled ones would change. Correct the table itself, and use `rarefold run`."
            )
        ids = single["id"][differs].tolist() if file.id else [None] * differs.sum()
        self.access.journal.record(entries_for(schema, rows[differs], ids))
        return pd.Index(found["row"].unique())

    def _ids_of(self, known: pd.DataFrame, name: str) -> Iterator[pd.Series]:
        """Yield the ids of the project's rows, from each of its files that has them."""
        schema = self.learner.schema
        for rows, cells in self.pending.files_of(known):
            if spelling := schema.reading.find(id_column(schema) or name, cells.names):
                ids = pd.Series(normal_ids(cells.text(spelling).to_pylist()), cells.rows, object)
                yield ids[rows].set_axis(rows.index)

    # Whole rows

    def _take_rows(self) -> None:
        """Check whole labelled rows, record them, and add their batch after any corrections."""
        learner, pending = self.learner, self.pending
        path, reading, kept = self._without_bad_rows()
        try:
            batch, typed, rows, checks = checked_batch(learner, path, reading, self.path)
            kinds = pending.kinds_of(path, batch, rows)
            self._require_usual(rows, kinds, checks)
        except Rejected as error:
            raise self._held(error) if self._record_as_doubtful(error) else error from None
        pending.outcome.checks = checks
        if (schema := learner.schema).is_register:
            roles = str(schema.time), timeline_of(schema)
            self.notes.append(describe_later_register(rows, pending.rows(), *roles))
        originals = self._record_rows(typed, rows, kept)
        if not self.access.exists:
            pending.add_file(path, batch, rows, kinds)
            return
        corrected = pending.take_back()
        is_added = pending.add_file(path, batch, rows, kinds)
        own = self._current().loc[lambda table: table["original"].isin(originals)]
        own = own if is_added else own[own["batch_label"].isna()]
        pending.mark(
            own.index, pending.new[-1].id if is_added else EARLIER_BATCH, usable_labels(own)
        )
        pending.add_rows(corrected, None)

    def _require_usual(self, rows: pd.DataFrame, kinds: np.ndarray, checks: list[Any]) -> None:
        """Raise `Rejected` if the new rows are unlike training, or have an unusual rate."""
        learner, task = self.learner, self.learner.task
        known = learner.known
        new_rows, corrections = new_rows_and_corrections(rows[kinds == 0], known, task)
        new_rows = pd.concat([new_rows, rows[kinds == TOLD_APART]])
        self.is_waiting = bool(len(new_rows) or len(corrections))
        # An entity's row may have come earlier, without its label.
        first_labels = corrections[~task.is_labelled(known.loc[corrections.index])]
        newly_labelled = known.loc[first_labels.index, new_rows.columns].assign(**first_labels)
        fresh = pd.concat([new_rows, newly_labelled])
        hold = unusual_rate(learner, task.settled(fresh, pd.concat([known, fresh])))
        repeats = [] if learner.force else repeats_of_sample(known, rows, task.schema)
        if reasons := repeats or [*unlike_training(learner, new_rows), *filter(None, [hold])]:
            raise reject(learner.project, self.path, reasons, checks)

    def _record_as_doubtful(self, error: Rejected) -> bool:
        """Record a rejected file's labels for the journal's rows. Return whether it has any."""
        file = self.file
        if file is None or self.learner.task.needs_log or not self.access.exists:
            return False
        rows = self._current()
        try:
            found = join(file, undisputed(file, file.labels()), rows)
        except RarefoldError:
            return False
        if len(found):
            facts = found.assign(settled=True, inferred=False).set_axis(
                rows["original"][found.index]
            )
            self._store_labels(facts, " ".join(error.reasons))
        return len(found) > 0

    def _record_rows(self, typed: pd.DataFrame, rows: pd.DataFrame, kept: Any) -> list[int]:
        """Record the rows that have an id or an entity with their labels, and return them.

        `kept` has the numbers in the user's file of the rows that were not left out, if any were.
        """
        file, schema, task = self.file, self.learner.schema, self.learner.task
        if file is None:
            return []
        ids = file.ids() if kept is None else file.ids()[kept].set_axis(np.arange(len(kept)) + 1)
        is_named = ids[rows.index].notna() | bool(schema.entity)
        typed, rows = typed[is_named], rows[is_named]
        journal = self.access.journal
        number = journal.add_file(self.path.name, "labels" if task.label_type else "rows")
        originals = journal.record(entries_for(schema, rows, ids[rows.index].tolist()), number)
        if task.label_type:
            labels = typed[schema.target].set_axis(originals).dropna()
            labels = labels[~labels.index.duplicated(keep="last")]
            facts = label_facts(labels, self.learner.live.model.task)
            journal.add_labels(facts.assign(settled=True, inferred=False), number)
            self.number = number
        return originals

    def _without_bad_rows(self) -> tuple[Path, dict[str, Any], Any]:
        """Return a file of the rows with no bad cell, its options, and their numbers if it is new.

        A batch is stored as one file, so a folder becomes one too.
        """
        schema = self.learner.schema
        parser = schema.parser(**self.reading)
        try:
            cells = read_cells(self.path, parser.reading, schema.axis)
            if is_undated := schema.is_register and not schema.reading.find(
                schema.time, cells.names
            ):
                cells = self._for_coming_period(cells)
            causes = self._bad_rows(cells)
        except RarefoldError:
            if self.path.is_dir():
                raise
            return self.path, self.reading, None  # the check of a batch says why
        self._leave_out(causes, len(cells.rows))
        if not (causes or is_undated or self.path.is_dir()):
            return self.path, self.reading, None
        is_kept = ~np.isin(cells.rows, list(causes))
        path = self.pending.scratch / f"{self.path.resolve().name}.sound.parquet"
        parquet.write_table(cells.table.filter(is_kept), path)
        notation = {key: self.reading.get(key) for key in ("decimal", "dayfirst", "timezone")}
        return (
            path,
            {key: value for key, value in notation.items() if value is not None},
            cells.rows[is_kept],
        )

    def _for_coming_period(self, cells: Cells) -> Cells:
        """Return a newer register with the period from which it takes the earlier one's place."""
        schema = self.learner.schema
        log = self.access.events(schema)
        assert log is not None
        coming = time_value(coverage_of(log, schema).coming + GIVEN_AFTER, True)
        periods = pa.repeat(coming, len(cells.rows))
        return replace(cells, table=cells.table.append_column(schema.time, periods))

    def _bad_rows(self, cells: Cells) -> dict[int, str]:
        """Return the cause for each row that has a cell which cannot be learned."""
        schema, task = self.learner.schema, self.learner.task
        with doubting() as doubts, muted():
            typed = schema.typed(cells, schema.parser(**self.reading), True, task.label_types)
            typed = task.labelled_rows(typed)
            if schema.exposure:
                task.conform(typed)
            numbers = typed.select_dtypes("float").drop(columns=schema.target, errors="ignore")
            is_infinite = np.isinf(numbers).loc[:, lambda table: table.any()]
            context = schema.conform_context(typed)
        causes = {
            row: f"it has infinity in {name!r}"
            for name, mask in is_infinite.items()
            for row in typed.index[mask]
        }
        if schema.time:
            times, earlier = ticks(context[schema.time]), ticks(self.learner.known[schema.time])
            arrivals = np.repeat([0, 1], [len(earlier), len(times)])
            strays = is_stray(np.append(earlier, times), arrivals, schema)[len(earlier) :]
            cause = f"its {schema.time!r} lies far from the others"
            causes |= dict.fromkeys(typed.index[strays & ~strays.all()], cause)
            causes |= dict.fromkeys(typed.index[np.isnan(times)], f"it has no {schema.time!r}")
        if list(task.label_types) == [schema.target]:
            causes |= bad_labels(typed[schema.target], task)
        return causes | {
            row: doubt.cause for doubt in doubts for row in doubt.rows if row in typed.index
        }
