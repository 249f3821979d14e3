"""`Scorer`, the one path from rows to answers for files, requests, the inbox and Python."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
import pandas as pd

from rarefold._core.errors import BatchWarning, RarefoldError, muted, warn
from rarefold._core.numerics import Array
from rarefold.explanation.reasons import Reason, leading_reasons
from rarefold.history.state import Recalled
from rarefold.model.answers import (
    Answers,
    Request,
    about_flags,
    output_columns,
    spectrum_marks,
    withhold_flags,
)
from rarefold.model.fitted import FittedModel
from rarefold.schema.batch_check import is_broken
from rarefold.schema.norms import is_far_off
from rarefold.schema.parsing.doubts import doubting
from rarefold.schema.splits import VALUE
from rarefold.schema.timeline import ticks


@dataclass
class Rows:
    """Rows that are ready to be scored.

    Attributes
    ----------
    given, conformed : DataFrame
        The rows as their reasons quote them, and as the model takes them. Both have any history.
    is_recalled : bool
        Whether `Scorer.with_history` gave them that history.
    ids : sequence, optional
        Each row's id as it was written, or None. Without `ids` the rows are not recorded.
    context : dict of columns
        The time and group that learning from the rows will need, and scoring does not.
    codes, values : ndarray, optional
        The rows' own labels, if they are replayed.
    unread : ndarray of str, optional
        Why each row could not be read in full, or lacks some of its history, or "".
    """

    given: pd.DataFrame
    conformed: pd.DataFrame
    is_recalled: bool = False
    ids: Sequence[Any] | None = None
    context: Mapping[str, Any] = field(default_factory=dict)
    codes: Array | None = None
    values: Array | None = None
    unread: Array | None = None
    warnings: Sequence[str] = ()

    def doubt(self, is_doubtful: Array, cause: str) -> None:
        """Note why the rows in this mask could not be read in full, unless a fault is known."""
        if is_doubtful.any():
            causes = np.full(len(is_doubtful), "", object) if self.unread is None else self.unread
            self.unread = np.where(is_doubtful & ~is_broken(causes), cause, causes)


Record = Callable[[Rows, Answers], None]


class Memory(Protocol):
    """What a `Scorer` needs of a journal. In a `dry_run` it is only read."""

    dry_run: bool

    def recall(
        self,
        model: FittedModel,
        rows: pd.DataFrame,
        doubtful: Array | None = None,
        ids: Sequence[Any] | None = None,
    ) -> Recalled | None:
        """Return the history of conformed rows, or None if there is no journal to add to it."""

    def recording(
        self, model: FittedModel, at_end: bool, file: str | None = None
    ) -> AbstractContextManager[Record]:
        """Give a function that records rows: at once, or `at_end` if the block raises nothing."""


class Scorer:
    """Conforms rows, gives them their history, answers them, checks them and records them.

    `predict` does it all for a raw frame, and `score` for the result of `conform`. A large file
    takes the same steps in chunks: `conform`, `answer` on any thread or machine, one batch check
    and one `recording`. Threads may share a scorer.

    Parameters
    ----------
    model : FittedModel
        A fitted model. One of the paper's experiments with added noise is refused.
    journal : Memory, optional
        Where rows are recorded, and so become the history of their entities' later rows.
    """

    def __init__(self, model: FittedModel, journal: Memory | None = None) -> None:
        model.require_usable()
        self.model = model
        self.schema = model.schema
        self.journal = journal

    @property
    def has_history(self) -> bool:
        """Whether a row's answer depends on its entity's earlier rows."""
        return self.model.history is not None

    @property
    def records(self) -> bool:
        """Whether there is a journal to record rows in."""
        return self.journal is not None and not self.journal.dry_run

    def worker(self, n_jobs: int | None) -> "Scorer":
        """Return a scorer without the journal, which can be pickled, for this many threads."""
        model = copy(self.model)
        model.n_jobs = n_jobs
        return Scorer(model)

    def predict(
        self, frame: pd.DataFrame, codes: Array | None = None, values: Array | None = None
    ) -> Answers:
        """Answer a raw frame, with a `BatchWarning` for each way in which it is unlike training.

        Parameters
        ----------
        frame : DataFrame
            It has the model's columns, in any order and among any others.
        codes, values : ndarray, optional
            The rows' own labels, as for `conform`.

        Returns
        -------
        Answers
            Without output columns.
        """
        answers, findings = self.score(self.read(frame, codes, values))
        for finding in findings:
            warn(finding, BatchWarning)
        return answers

    def read(
        self, frame: pd.DataFrame, codes: Array | None = None, values: Array | None = None
    ) -> Rows:
        """Return `conform` for the arguments of `predict`."""
        return self.conform(
            lambda: self.schema.select(frame, self.model.reads_neighbours), codes, values
        )

    def conform(
        self,
        select: Callable[[], pd.DataFrame],
        codes: Array | None = None,
        values: Array | None = None,
        ids: Sequence[Any] | None = None,
        is_file: bool = False,
    ) -> Rows:
        """Convert rows to the model's types, and add their history.

        A row's history is the model's, the journal's, and the earlier of these rows.

        Parameters
        ----------
        select : callable
            It returns the result of the schema's `select` or `typed`.
        codes : ndarray of int, optional
            The rows' own class indices, or `UNKNOWN`. The rows are then replayed: in place of the
            journal, each sees those of the labels that were known by its time.
        values : ndarray of float, optional
            The numbers behind `codes`, for a model of values.
        ids : sequence, optional
            Each row's id as it was written, by which it replaces an earlier row in the journal.
        is_file : bool, default=False
            In a file an unreadable cell makes its row doubtful, unless its whole column is so.
            Otherwise it raises, since the caller can put it right at once.

        Returns
        -------
        Rows
        """
        with doubting() as doubts:
            table = select()
            rows = Rows(table, self._checked(table), ids=ids, codes=codes, values=values)
        if any(not is_file or len(doubt.rows) == len(table) for doubt in doubts):
            with muted():
                self._checked(select())  # this raises the error of an unreadable cell
        for doubt in doubts:
            rows.doubt(table.index.isin(doubt.rows), doubt.cause)
        if is_file and self.has_history and not self.schema.is_register:
            time = self.schema.time
            rows.doubt(~np.isfinite(ticks(rows.conformed[time])), f"{time!r} is empty")
        self.doubt_times(rows)
        return self.with_history(rows)

    def doubt_times(self, rows: Rows) -> None:
        """Mark the rows whose time, among their columns or in their context, must be mistyped."""
        schema, time = self.schema, str(self.schema.time)
        columns: Any = rows.conformed
        if time not in columns and time in rows.context:
            with suppress(RarefoldError), doubting():  # the answers do not depend on it
                columns = schema.conform_context(pd.DataFrame(rows.context))
        is_calendar = not schema.timeline or schema.timeline.shared_calendar
        if time in columns and is_calendar and not schema.is_register:
            norms = schema.norms.get(time, {})
            is_far = is_far_off(ticks(columns[time]), norms, are_later=self.has_history)
            rows.doubt(is_far, f"{time!r} is far from the other rows'")

    def _checked(self, table: pd.DataFrame) -> pd.DataFrame:
        rows = self.schema.conform(table)
        self.model.task.check_rows(rows)
        return rows

    def with_history(self, rows: Rows, marks: Array | None = None) -> Rows:
        """Return the rows with their history, and mark those that lack some of it.

        Those that are broken, by their `marks` or as `unread`, add nothing to it.
        """
        history = self.model.history
        if history is None:
            return rows
        marks = rows.unread if marks is None else marks
        doubtful = None if marks is None else is_broken(marks)
        table, past = rows.conformed, None
        if self.journal and rows.codes is None:
            past = self.journal.recall(self.model, table, doubtful=doubtful, ids=rows.ids)
        if past is None:
            labelled = table if rows.values is None else table.assign(**{VALUE: rows.values})
            past = history.recall(labelled, self.schema, codes=rows.codes, doubtful=doubtful)
        given, conformed = (
            pd.concat(
                [part.drop(columns=past.columns.columns, errors="ignore"), past.columns], axis=1
            )
            for part in (rows.given, table)
        )
        unread = past.causes
        if rows.unread is not None:
            unread = np.where(rows.unread == "", unread, rows.unread)
        return replace(rows, given=given, conformed=conformed, unread=unread, is_recalled=True)

    def score(
        self, rows: Rows, request: Request | None = None, explain: bool = False
    ) -> tuple[Answers, list[str]]:
        """Answer, check, mark and record rows that are a whole batch.

        Parameters
        ----------
        rows : Rows
            The result of `conform`.
        request : Request, optional
            As for `answer`.
        explain : bool, default=False
            Whether to give each row's reasons.

        Returns
        -------
        answers : Answers
        findings : list of str
            The ways in which the rows are unlike the training rows.
        """
        answers = self.answer(rows.conformed, request, rows.given if explain else None)
        check = self.model.batch_check()
        check.add(rows.conformed, answers.usual_alarms, rows.unread)
        marks = check.marks(rows.conformed, rows.unread)
        if rows.is_recalled and is_broken(marks).any():
            rows = self.with_history(rows, marks)
            answers = self.answer(rows.conformed, request, rows.given if explain else None)
        answers.doubtful = marks
        with self.recording() as record:
            record(rows, answers)
        return answers, [*check.findings(), *about_flags(self.model, answers)]

    def answer(
        self, rows: pd.DataFrame, request: Request | None = None, given: pd.DataFrame | None = None
    ) -> Answers:
        """Run the model on conformed rows. Nothing is checked or recorded.

        Parameters
        ----------
        rows : DataFrame
            Conformed rows, with any history.
        request : Request, optional
            What the output columns are to hold. Without it there are none, which is quicker.
        given : DataFrame, optional
            The rows as the user wrote them. The answers then have reasons, which quote them.

        Returns
        -------
        Answers
        """
        model = self.model
        if len(rows):
            scores = model.scores(rows)
            probabilities = model.head.probabilities(scores)
        else:
            scores = probabilities = np.empty((0, len(self.schema.classes)))
        answers = self.decide(scores, probabilities, request.threshold if request else None, rows)
        withhold_flags(model, rows, answers, request)
        if request:
            answers.marks = spectrum_marks(model, rows, answers.usual_alarms)
            answers.columns = output_columns(model, rows, answers, request)
        if given is not None:
            answers.reasons = self.reasons(given, model.prepare(rows), answers.alarms)
        return answers

    def decide(
        self,
        scores: Array,
        probabilities: Array,
        threshold: float | None,
        rows: pd.DataFrame | None = None,
    ) -> Answers:
        """Return the answers that follow from probabilities, without output columns.

        A `threshold` replaces the model's own. A row whose rare classes together have at least that
        probability is then given the likeliest of them. The cost rule reads the amounts in `rows`.
        """
        rare = self.schema.rare
        predicted = self.model.decide(probabilities, rows)
        risk = probabilities[:, rare].sum(axis=1)
        alarms = usual_alarms = np.isin(predicted, rare)
        if threshold is not None:
            majority = next(code for code in range(len(self.schema.classes)) if code not in rare)
            likeliest_rare = np.array(rare)[probabilities[:, rare].argmax(axis=1)]
            alarms = risk >= threshold
            predicted = np.where(alarms, likeliest_rare, majority)
        unmarked = np.full(len(risk), "", object)
        return Answers(scores, probabilities, predicted, risk, alarms, usual_alarms, unmarked)

    def reasons(
        self, given: pd.DataFrame, prepared: pd.DataFrame, alarms: Array
    ) -> list[list[Reason]]:
        """Return `leading_reasons` for rows as they were `given`, and after `prepare`."""
        return leading_reasons(self.model.explainer(), given, prepared, alarms)

    def recording(
        self, at_end: bool = False, file: str | None = None
    ) -> AbstractContextManager[Record]:
        """Give the journal's `recording` of a file or a request, or one that does nothing."""
        if self.journal and self.records:
            return self.journal.recording(self.model, at_end, file)
        return nullcontext(lambda rows, answers: None)
