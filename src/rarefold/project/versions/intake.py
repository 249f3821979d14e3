"""A batch's arrival: joining its labels to rows, checking it, and judging the live model on it."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

from rarefold._core.errors import CheckFailed, RarefoldError, counted
from rarefold._core.files import file_digest, free_path, replacing, write_text
from rarefold.history.censoring import as_if_followed
from rarefold.metrics import live
from rarefold.metrics.classification import ranking
from rarefold.metrics.live import columns_checked_for_drift, drift
from rarefold.metrics.promises import Rate, percent
from rarefold.parameters.params import Params
from rarefold.project.data.inbox import StillChanging
from rarefold.project.data.ledger import Batch, Entry
from rarefold.project.data.overlap import case_keys
from rarefold.project.data.rows import read_batch
from rarefold.project.layout import Project
from rarefold.project.tracking import track
from rarefold.project.versions.gate import as_trained
from rarefold.project.versions.learning import Learner
from rarefold.project.versions.record import now
from rarefold.quality.suites import Check, failures, jumps, raw_statistics, run_suite
from rarefold.schema.parsing import parse
from rarefold.schema.repeats import row_hashes
from rarefold.schema.schema import Schema
from rarefold.serving.journal.access import JournalAccess
from rarefold.serving.journal.cells import as_file_table, from_cells, stored_columns
from rarefold.serving.journal.labels import Joined, LabelFile, join, promise_of_version, with_truth
from rarefold.tasks.base import Task

# The result of giving a batch to `rarefold update`.


@dataclass
class Outcome:
    """The decision on one file of labelled rows, and the figures behind it.

    Attributes
    ----------
    file : str
        The file's name.
    status : {"published", "waiting", "declined", "duplicate", "rejected", "recorded"}
        The decision, which `reason` explains.
    rows : int
        The number of its rows that the project did not have.
    before : dict
        The live model's metrics on those rows, before anything was learned from them.
    drift : dict
        The columns that drifted most from the training rows, with the size of the drift.
    comparison : dict
        For "earlier" and "recent" held-out rows, the "old" and the "new" model's metric.
    version : int or None
        The version that was published, if any.
    checks : list of dict
        The results of the data checks.
    corrected : int
        The number of known rows to which it gives another label.
    notes : list of str
        Further sentences for the user.
    live : dict
        The live model's recall and false-alarm rate on the `judged` rows, which have an outcome.
    broken : list of str
        A sentence for each promise of its report that those rows break.
    """

    file: str
    status: str
    reason: str
    rows: int = 0
    before: dict[str, float] = field(default_factory=dict)
    drift: dict[str, float] = field(default_factory=dict)
    comparison: dict[str, dict[str, float]] = field(default_factory=dict)
    version: int | None = None
    checks: list[dict[str, Any]] = field(default_factory=list)
    corrected: int = 0
    notes: list[str] = field(default_factory=list)
    live: dict[str, float] = field(default_factory=dict)
    judged: int = 0
    broken: list[str] = field(default_factory=list)

    def entry(self, batch: Batch | None) -> Entry:
        """Return the decision as an entry for `history.json`: with the time, without the checks."""
        fields = asdict(replace(self, checks=[]))
        del fields["checks"]
        return {"time": now(), **fields, "batches": [asdict(batch)] if batch else []}

    def lines(self) -> list[str]:
        """Return the sentences that tell the user what happened, with the decision last."""
        lines = list(self.notes)
        if self.corrected:
            lines.append(
                f"This file gives another label to {counted(self.corrected, 'known row')}. Once "
                "it is learned, the correction replaces the old label."
            )
        lines += [
            f"Before learning, {metric} on its {self.judged or self.rows:,} rows was {score:.3f}."
            for metric, score in self.before.items()
        ]
        if self.live:
            rates = [f"{name} {percent(share)}" for name, share in self.live.items()]
            lines.append(f"At its threshold, the live model had {' and '.join(rates)}.")
        lines += [f"Warning: {sentence}" for sentence in self.broken]
        if self.drift:
            columns = ", ".join(f"{name!r} {size:.2f}" for name, size in self.drift.items())
            lines.append(f"Drift: {columns}.")
        lines += [
            f"On {rows} held-out rows the old model scores {result['old']:.3f} and the new "
            f"{result['new']:.3f} (a gain of {result['low']:+.3f} to {result['high']:+.3f})."
            for rows, result in self.comparison.items()
        ]
        version = f" The new model is version {self.version}." if self.version else ""
        return [*lines, f"{self.file}: {self.status}. {self.reason}{version}"]


# Checking a new batch of labelled rows, and then storing it or rejecting it.

# These options are recorded with a batch as they were used on its arrival, so that a later
# training file cannot change how it is read.
RECORDED_OPTIONS = (
    "sheet", "encoding", "header", "skip", "quotes", "usual_decimal", "usual_dayfirst", "trace",
    "decimal", "dayfirst",
)  # fmt: skip


class Rejected(CheckFailed):
    """A batch could not be read or failed its checks, and was copied to `data/rejected/`."""

    def __init__(self, message: str, checks: list[Check], reasons: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.checks = checks
        self.reasons = reasons


def checked_batch(
    project: Project,
    params: Params,
    path: Path,
    task: Task,
    known: pd.DataFrame,
    reading: dict[str, Any],
    given: Path | None = None,
) -> tuple[Batch, pd.DataFrame, list[Check]]:
    """Read and check a batch, and return its ledger record, its conformed rows and the checks.

    It is compared with `known`, the rows that the project already has. `reading` has the user's
    options for this file. A batch that cannot be read or fails a check raises `Rejected`.
    `given` is the user's own file, if the batch was made from it.
    """
    schema = task.schema
    parser = schema.parser(**reading)
    checksum = file_digest(path)
    try:
        typed, n_unlabelled = read_batch(path, task, parser)
        rows = task.conform(typed)
    except RarefoldError as error:
        raise reject(project, given or path, [str(error)], []) from None
    if n_unlabelled:
        print(f"Left out {counted(n_unlabelled, 'row')} with no label.")
    features = rows[list(schema.features)]
    codes = rows[schema.target].clip(lower=0)  # an entity's row may have no label yet
    tables = raw_statistics(features, codes, schema.classes, params.checks.max_missing_per_row)
    limits = {**params.checks.model_dump(), **params.update.model_dump()}
    checks = run_suite(project.suite("raw"), {"rows": typed, **tables}, limits, is_batch=True)
    checks += run_suite(
        project.suite("batch"), {"rows": typed, "columns": jumps(features, known)}, limits
    )
    if reasons := failures(checks):
        raise reject(project, given or path, reasons, checks)

    batch_id = joblib.hash(np.sort(row_hashes(rows)))[:16]
    is_compressed = path.suffixes[-2:-1] in ([".csv"], [".tsv"], [".arff"])
    suffix = "".join(path.suffixes[-2:]) if is_compressed else path.suffix
    options = {key: getattr(parser.reading, key) for key in RECORDED_OPTIONS}
    options |= {key: value for key, value in reading.items() if key not in RECORDED_OPTIONS}
    batch = Batch(batch_id, f"{batch_id}-{checksum[:8]}{suffix.lower()}", checksum, options)
    return batch, rows, checks


def reject(project: Project, path: Path, reasons: list[str], checks: list[Check]) -> Rejected:
    """Copy the file to `data/rejected/` with the reasons beside it, and return the error."""
    copy = free_path(project.root / "data/rejected" / path.name)
    with replacing(copy) as scratch:
        shutil.copyfile(path, scratch)
    write_text(copy.with_name(f"{copy.name}.reason.txt"), "\n".join(reasons) + "\n")
    lines = "".join(f"\n- {reason}" for reason in reasons)
    return Rejected(
        f"{path.name} was rejected, and the model is unchanged:{lines}\nA copy is at {copy}.",
        checks,
        reasons,
    )


def keep(project: Project, path: Path, batch: Batch) -> None:
    """Store an exact, read-only copy of a batch's file under `data/batches/`, and add it to DVC."""
    stored = project.batches / batch.file
    if stored.is_symlink():
        stored.unlink()  # DVC may have linked it to its cache
    with replacing(stored) as scratch:
        shutil.copyfile(path, scratch)
        if file_digest(scratch) != batch.checksum:
            raise StillChanging(
                f"{path} changed while it was being read. Try again when it is complete."
            )
    track(project, stored)
    stored.chmod(stored.stat().st_mode & 0o444)


# Turning a file of late labels into an ordinary batch, with the rows from the journal.


def joined_labels(
    learner: Learner, access: JournalAccess, path: Path, reading: dict[str, Any]
) -> tuple[Joined | None, bool]:
    """Return what a file's labels mean for the journal, and whether its rows must come from there.

    They must for a list of labels, and for a list of confirmed cases even if it has whole rows.
    """
    file = None if path.is_dir() else LabelFile.open(path, learner.live.model.schema, reading)
    if file is None or not (file.is_list or access.exists):
        return None, False
    scored = access.journal.table()
    try:
        joined = join(file, scored, learner.params.data.label_delay)
    except RarefoldError as error:
        if file.is_list:
            raise reject(learner.project, path, [str(error)], []) from None
        return None, False  # whole rows need not have been scored
    return joined, file.is_list or joined.only_confirmed


def batch_table(learner: Learner, access: JournalAccess, joined: Joined) -> pd.DataFrame:
    """Return the rows that the labels settle, as a table that is read like any other batch.

    For entities it also has the scored rows that still wait for a label. They belong to the
    history, and show the model how old its labels are.
    """
    schema = learner.schema
    after = joined.after
    chosen = joined.changed
    if chosen.empty:  # the file is given again, as after a rollback
        span = after.loc[joined.named.min() : joined.named.max()].index
        chosen = span if joined.only_confirmed else joined.named
    is_settled = after.index.isin(chosen) & after["settled"]
    is_waiting = ~after["settled"] & bool(schema.entity or schema.label_delay)
    cells = access.journal.cells_of(after.index[is_settled | is_waiting].tolist())
    rows = from_cells(cells, schema, stored_columns(schema)).set_axis(cells.index)
    labels = after["label"].where(after["settled"])[rows.index]
    is_known = np.isin(case_keys(rows, schema), case_keys(learner.known, schema))
    rows = rows[labels.notna() | ~is_known]
    is_number = learner.task.label_type == parse.NUMBER
    labels = labels[rows.index].astype(float if is_number else "str")
    return as_file_table(rows, schema).assign(**{schema.target: labels})


def why_not_learnable(learner: Learner, table: pd.DataFrame) -> str:
    """Return why a `batch_table` cannot be learned, or "" if it can."""
    schema = learner.schema
    if table[schema.target].isna().all():
        return "Its labels are in the journal, and no row is old enough to be learned yet."
    for name in (schema.time, schema.group):
        if name and table[name].isna().any() and (name == schema.time or table[name].isna().all()):
            return (
                f"Its labels are in the journal, for `rarefold monitor`. The rows were scored "
                f"without {name!r}, so to learn from them give whole labelled rows."
            )
    return ""


# What a batch's labels say on arrival: their rate of rare rows, and how the live model did.

# Only the most drifted columns are reported, so that the message fits on a line or two.
MAX_DRIFTED_COLUMNS = 5


def unusual_rate(learner: Learner, rows: pd.DataFrame) -> str:
    """Return why newly labelled rows are held for their rate of rare rows, or "" if not."""
    factor = learner.params.update.max_rate_change
    task = learner.live.model.task
    known = task.settled(learner.known, learner.known)
    rows = task.settled(rows, pd.concat([learner.known, rows]))
    if factor is None or learner.force or rows.empty or known.empty:
        return ""
    usual, seen = _rare_rate(known, task), _rare_rate(rows, task)
    if seen.share < usual.share:
        # A few entities with no case cannot show how alike their rows are. The known rows can.
        seen = Rate(seen.share, len(rows) * usual.size / len(known))
    if not usual.share or not seen.differs(usual, factor):
        return ""
    cause = (
        "Its latest cases may not have been confirmed yet. Wait for them, or set data.label_delay"
        if seen.share < usual.share
        else "It may have only the confirmed or the reviewed cases. Add the other rows, or set "
        "data.label_delay and list the confirmed cases of scored rows"
    )
    return (
        f"{percent(seen.share)} of its {len(rows):,} labelled rows are rare, and usually "
        f"{percent(usual.share)} are, so learning it would bend every probability. {cause}. If the "
        "rate has really changed, use `rarefold update --force`."
    )


def _units(rows: pd.DataFrame, schema: Schema) -> np.ndarray:
    name = schema.entity or schema.group
    return pd.factorize(rows[name], use_na_sentinel=False)[0] if name else np.arange(len(rows))


def _rare_rate(rows: pd.DataFrame, task: Task) -> Rate:
    return Rate.of(np.isin(task.codes(rows), task.schema.rare), _units(rows, task.schema))


def score_before_learning(
    outcome: Outcome, learner: Learner, rows: pd.DataFrame, late: Joined | None
) -> None:
    """Store in `outcome` the new rows' drift, and how the live model did on them.

    For `late` labels, the figures are of the answers that were given at the time.
    """
    column_drift = drift(rows[columns_checked_for_drift(learner.schema)], learner.before.train)
    outcome.drift = column_drift[column_drift > 0].head(MAX_DRIFTED_COLUMNS).to_dict()
    model = learner.live.model
    schema = model.schema
    version = model.version
    task = model.task
    if not task.can_judge(rows):
        return
    if late:
        before, after = (with_truth(table, task, None) for table in (late.before, late.after))
        scored = after[after["truth"].notna() & before["truth"].isna()]
        version = next(iter(scored["version"].mode()), version)
        risk = scored["probability"].to_numpy()
        outcome.before = ranking(scored["truth"].to_numpy(int), np.column_stack([1 - risk, risk]))
    else:
        rows = as_trained(schema, task.later_examples(rows, model.history, learner.log))
        probabilities = model.probabilities(rows)
        chosen = as_if_followed(rows, task.codes(rows), probabilities[:, -1])
        rows, probabilities = rows.iloc[chosen], probabilities[chosen]
        codes = task.codes(rows)
        outcome.before = ranking(codes, probabilities)
        units = _units(rows, schema) if schema.group else chosen
        columns = {
            "truth": np.isin(codes, schema.rare).astype(float),
            "probability": probabilities[:, schema.rare].sum(axis=1),
            "alarm": np.isin(model.decide(probabilities, rows), schema.rare),
            "unit": task.cases(rows, units) if len(rows) else units,
        }
        scored = pd.DataFrame(columns)
    figures = live.labelled_figures(scored)
    names = ("recall", "false_alarm_rate")
    outcome.live = {name: value for name in names if (value := figures[name]) is not None}
    outcome.judged = len(scored)
    outcome.broken = live.broken_by(scored, promise_of_version(learner.project, int(version or 0)))
