"""Scoring a raw file one chunk at a time, so that memory does not grow with its size."""

import pickle
import shutil
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import pandas as pd
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from rarefold._core.cluster import cluster_at
from rarefold._core.errors import BatchWarning, CheckFailed, RarefoldError, counted, muted, warn
from rarefold._core.numerics import generator
from rarefold._core.progress import progress
from rarefold.metrics.live import columns_checked_for_drift
from rarefold.model.answers import Answers, Request, about_flags, reason_columns
from rarefold.model.fitted import FittedModel
from rarefold.model.scorer import Rows, Scorer
from rarefold.reading.write import stream_csv, write_table
from rarefold.schema.batch_check import BatchCheck
from rarefold.serving.opening import StoredScorer
from rarefold.serving.scoring.pieces import pieces_of
from rarefold.serving.scoring.samples import BySample
from rarefold.steps.capacity import TOP_PER

# Scoring a file's chunks in parallel, on threads or a Dask cluster, with few in memory at once.

# A tag that stays in this process and is returned with the result, and the arguments of `answer`.
Task = tuple[Any, tuple[Any, ...]]
# A cluster is sent this many chunks for each of its threads, so that none waits for a transfer.
CHUNKS_PER_THREAD = 2


def answered_in_order(
    scorer: Scorer, tasks: Iterable[Task], jobs: int | None = None, scheduler: str | None = None
) -> Iterator[tuple[Any, Answers]]:
    """Yield `(tag, scorer.answer(*arguments))` for each `(tag, arguments)` in `tasks`, in order.

    The tasks run on `jobs` threads, by default one for each core, or on the Dask cluster at the
    address `scheduler`. Only a few are taken from `tasks` ahead of the results.
    """
    tasks = iter(tasks)
    first_two = list(islice(tasks, 2))
    tasks = chain(first_two, tasks)
    worker = scorer.worker(1)
    if scheduler:
        yield from _on_cluster(worker, tasks, scheduler)
    elif len(first_two) < 2 or jobs == 1:
        # A single chunk is left to the model's own threads.
        if jobs is not None:
            scorer = scorer.worker(jobs)
        for tag, arguments in tasks:
            yield tag, scorer.answer(*arguments)
    else:
        # The trees and NumPy release the GIL, so threads use every core and need only one model.
        n_threads = jobs or cpu_count()
        with threadpool_limits(1), ThreadPoolExecutor(n_threads) as pool:
            futures = ((tag, pool.submit(worker.answer, *arguments)) for tag, arguments in tasks)
            for tag, future in _with_read_ahead(futures, lambda: n_threads):
                yield tag, future.result()


def _on_cluster(worker: Scorer, tasks: Iterable[Task], address: str) -> Iterator[tuple[Any, Any]]:
    """Yield each task's tag and result, in order, from the Dask cluster at this address."""
    with cluster_at(address) as cluster:
        # Send the model as a task, which the cluster can rerun if the worker that held it dies.
        remote = cluster.submit(pickle.loads, pickle.dumps(worker))
        futures = (
            (tag, cluster.submit(Scorer.answer, remote, *arguments)) for tag, arguments in tasks
        )
        for tag, future in _with_read_ahead(futures, lambda: CHUNKS_PER_THREAD * cluster.threads()):
            yield tag, cluster.first_finished([future]).result()


def _with_read_ahead(items: Iterable[Any], n_ahead: Callable[[], int]) -> Iterator[Any]:
    """Yield the items in order, each only once `n_ahead()` later ones have been taken."""
    waiting: deque[Any] = deque()
    for item in items:
        waiting.append(item)
        while len(waiting) > n_ahead():
            yield waiting.popleft()
    yield from waiting


# Scoring a raw file one chunk at a time, so that memory does not grow with its size.

# Drift is measured on this many of the file's rows, as many as a version keeps from training.
SAMPLE_ROWS = 2_000
REMEDY = (
    "Correct what is named below, and score the file again. If rows that are unlike training are "
    "right, the model must learn them: give them to `rarefold update --force` once they have "
    "labels."
)


class Doubtful(CheckFailed):
    """A file has faults, such as a change of unit, so some of its answers cannot be trusted."""


@dataclass
class Scored:
    """A summary of a scored file.

    `rows`, `alarms`, `doubtful` and `written` are counts. `findings` has the batch check's
    messages, and `faults` those of them that make rows doubtful. `sample` is a uniform random
    subsample of the conformed rows, for measuring drift. A file that is `held` has no predictions.
    """

    rows: int = 0
    alarms: int = 0
    doubtful: int = 0
    written: int = 0
    held: bool = False
    findings: list[str] = field(default_factory=list)
    sample: pd.DataFrame = field(default_factory=pd.DataFrame)
    faults: list[str] = field(default_factory=list)

    def add(self, rows: pd.DataFrame, alarms: Any) -> None:
        """Add one chunk's rows and its mask of alarms to the counts and the subsample."""
        # Reservoir sampling: each row gets a random key, and the lowest keys so far are kept.
        keys = generator(self.rows).random(len(rows))
        lowest = np.argsort(keys)[:SAMPLE_ROWS]
        sample = pd.concat([self.sample, rows.iloc[lowest].set_axis(keys[lowest])])
        self.sample = sample.sort_index().iloc[:SAMPLE_ROWS]
        self.rows += len(rows)
        self.alarms += int(alarms.sum())

    def require_sound(self, outcome: str) -> None:
        """Raise if the file has faults. `outcome` says what became of it."""
        if self.faults:
            raise Doubtful(outcome + "".join(f"\n- {fault}" for fault in self.faults))


def score_file(
    scorer: Scorer,
    path: Path,
    write: Callable[[Iterator[pd.DataFrame], bool], int],
    strict: bool = False,
    afterwards: Callable[[Scored], None] | None = None,
    **options: Any,
) -> Scored:
    """Answer, check and record a file, and return its summary, which `afterwards` also gets.

    `write` takes the tables of predictions and whether any row is doubtful, and returns its count
    of rows. It must leave nothing behind if the tables raise: only its last row shows that a file
    has faults, and it is then scored again with marks. With `strict` it is held back instead.
    `options` are those of `rarefold predict`.
    """
    check = scorer.model.batch_check()
    tables = partial(_predictions, scorer, path, check, samples_rows=bool(afterwards), **options)
    scored = Scored()
    try:
        scored.written = write(tables(summary=scored, is_checked=False), False)
    except Doubtful:
        scored.held = strict
        if not strict:
            scored = Scored()
            with muted():  # the first pass has given the file's warnings
                scored.written = write(tables(summary=scored, is_checked=True), True)
    scored.rows, scored.findings, scored.faults = check.rows, check.findings(), check.faults()
    if afterwards:
        afterwards(scored)
    for note in () if scored.faults else scored.findings:
        warn(note, BatchWarning)
    if strict and not scorer.schema.training_rows:
        warn("This model has no record of its training columns. Train it again for checks.")
    return scored


def _predictions(
    scorer: Scorer,
    path: Path,
    check: BatchCheck,
    *,
    summary: Scored,
    is_checked: bool,
    samples_rows: bool,
    id: str | None = None,
    threshold: float | None = None,
    top: int | None = None,
    explain: bool = False,
    by: str | None = None,
    quantiles: Sequence[float] | None = None,
    above: Sequence[float] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    **reading: Any,
) -> Iterator[pd.DataFrame]:
    """Yield tables of predictions for a file: for every row, or for the `top` likeliest to be rare.

    If the file `is_checked`, the rows get the marks of `check`. Otherwise they are added to it, and
    a fault raises `Doubtful` after the last table, before any row is recorded.
    """
    model = scorer.model
    if by and id:
        raise RarefoldError("--by gives a row for each sample, so it takes no --id.")
    if by and model.rule["rule"] == TOP_PER and threshold is None:
        raise RarefoldError("The rule top_per flags rows and not samples. Give --by a --threshold.")
    request = Request.of(model.task, threshold, quantiles, above, by_sample=bool(by))
    samples = BySample(scorer, by, explain) if by else None
    if explain:
        model.explainer()  # build it once, before any thread needs it
    top_rows = _TopRows(scorer, top or 0, explain)
    # With `top`, only the rows that are kept in the end are explained.
    explain_chunks = explain and not (top or by)

    def tasks() -> Iterator[Task]:
        for identifiers, rows in pieces_of(scorer, path, id, by, **reading):
            marks = check.marks(rows.conformed, rows.unread) if is_checked else None
            if marks is not None:
                rows = scorer.with_history(rows, marks)
            given = rows.given if explain_chunks else None
            yield (identifiers, rows, marks), (rows.conformed, request, given)

    with scorer.recording(not is_checked, path.resolve().name) as record:
        with progress(None, "Predicting", " rows") as bar:
            for tag, answers in answered_in_order(scorer, tasks(), jobs, scheduler):
                identifiers, rows, marks = tag
                if is_checked:
                    answers.doubtful = marks
                    summary.doubtful += int(np.count_nonzero(marks))
                else:
                    check.add(rows.conformed, answers.usual_alarms, rows.unread)
                record(rows, answers)
                for message in about_flags(model, answers):
                    warn(message)
                if samples_rows:
                    drifting = rows.conformed[columns_checked_for_drift(scorer.schema)]
                    summary.add(drifting, answers.usual_alarms)
                if samples:
                    samples.add(identifiers, rows, answers)
                elif top:
                    top_rows.add(identifiers, rows, answers)
                else:
                    yield _output_table(model, identifiers, answers)
                bar.update(len(identifiers))
        if samples:
            yield _output_table(model, *samples.answers(threshold, top))
        elif top:
            yield top_rows.table()
        if not is_checked and check.faults():
            raise Doubtful


def _output_table(model: FittedModel, identifiers: pd.DataFrame, answers: Answers) -> pd.DataFrame:
    """Return the identifying columns, the predictions, the model's version and the marks."""
    columns = answers.columns | reason_columns(answers.reasons)
    if answers.unflagged is not None:
        columns["prediction"] = pd.array(columns["prediction"], "str")
    if model.version is not None:
        # A user's own column called "version" keeps its name.
        name = "model_version" if "version" in identifiers else "version"
        columns[name] = model.version
    columns["doubtful"] = pd.array([cause or None for cause in answers.doubtful], "str")
    return identifiers.drop(columns=list(columns), errors="ignore").assign(**columns)


class _TopRows:
    """The `count` rows with the highest risk or expected loss so far. Ties keep the earlier row."""

    def __init__(self, scorer: Scorer, count: int, explain: bool) -> None:
        self.scorer = scorer
        self.count = count
        self.explain = explain
        self.tables: dict[str, pd.DataFrame] = {}

    def add(self, identifiers: pd.DataFrame, rows: Rows, answers: Answers) -> None:
        """Merge in one chunk's predictions."""
        model = self.scorer.model
        new = {"output": _output_table(model, identifiers, answers)}
        new["risk"] = pd.DataFrame({"risk": answers.priority})
        if self.explain:  # imputation may read the neighbours of a row, which are not kept
            new |= {"given": rows.given, "prepared": model.prepare(rows.conformed)}
        joined = {name: pd.concat([self.tables.get(name), part]) for name, part in new.items()}
        order = np.argsort(-joined["risk"]["risk"].to_numpy(), kind="stable")[: self.count]
        self.tables = {name: part.iloc[order] for name, part in joined.items()}

    def table(self) -> pd.DataFrame:
        """Return the kept rows' predictions, highest risk first, with reasons if `explain`."""
        table = self.tables["output"]
        if not self.explain:
            return table
        # All of these rows will be reviewed, so each is explained as if it were an alarm.
        alarms = np.ones(len(table), bool)
        reasons = self.scorer.reasons(self.tables["given"], self.tables["prepared"], alarms)
        return table.assign(**reason_columns(reasons))


def predict_file(
    scorer: StoredScorer, path: Path, output: Path | None, strict: bool = False, **options: Any
) -> int:
    """Write the predictions for a file, and return the number of rows written.

    They go to `output`, or else to standard output as CSV. `options` go to `score_file`. If
    the file has faults this then raises `Doubtful`, and with `strict` nothing is written.
    """
    inputs = [file for file in (path, scorer.path) if file.exists()]
    if output and output.exists() and any(output.samefile(file) for file in inputs):
        raise RarefoldError(
            f"{output} is one of the inputs, and would be lost. Name another output."
        )
    if output and path.is_dir() and output.resolve().is_relative_to(path.resolve()):
        raise RarefoldError(f"{output} would become part of {path}. Name an output outside it.")

    def write(tables: Iterator[pd.DataFrame], is_doubtful: bool) -> int:
        if output:
            return write_table(tables, output)
        # A program that reads the output must never see a doubtful row without its mark.
        with TemporaryFile("w+", encoding="utf-8", newline="") as buffer:
            n_rows = stream_csv(tables, buffer)
            buffer.seek(0)
            shutil.copyfileobj(buffer, sys.stdout)
        sys.stdout.flush()
        return n_rows

    scored = score_file(scorer, path, write, strict, **options)
    scored.require_sound(
        f"{path} is unlike the training rows, so it is held back:"
        if strict
        else f"{marked_in(path, scored, output or 'the output')} {REMEDY}"
    )
    return scored.written


def marked_in(path: Path, scored: Scored, output: Path | str) -> str:
    """Return the sentence that says how many of a file's rows are marked, and where."""
    return (
        f"{path} is answered in {output}, but {counted(scored.doubtful, 'row')} of "
        f"{scored.rows:,} cannot be trusted, as its column 'doubtful' shows."
    )
