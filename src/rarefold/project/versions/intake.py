"""A batch's arrival: checking it, and judging the live model on it."""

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
from rarefold.project.data.held_out_rows import drift_sample
from rarefold.project.data.inbox import StillChanging
from rarefold.project.data.ledger import Batch, Entry
from rarefold.project.data.rows import BATCH, read_batch
from rarefold.project.layout import Project
from rarefold.project.tracking import track
from rarefold.project.versions.gate import as_trained
from rarefold.project.versions.learning import Learner
from rarefold.project.versions.record import now
from rarefold.quality.suites import (
    Check,
    failures,
    guarded_columns,
    jumps,
    raw_statistics,
    run_suite,
)
from rarefold.schema.parsing.doubts import doubting
from rarefold.schema.repeats import row_hashes
from rarefold.schema.sampled import representative_rows
from rarefold.schema.schema import Schema
from rarefold.serving.journal.cells import id_column
from rarefold.serving.journal.labels import promise_of_version
from rarefold.tasks.base import Task

# The result of giving a batch to `rarefold update`.


@dataclass
class Outcome:
    """The decision on one file of labelled rows, and the figures behind it.

    Attributes
    ----------
    file : str
        The file's name.
    status : {"published", "waiting", "declined", "duplicate", "rejected", "held", "recorded"}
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
    answered_by : list of int
        The versions that answered those rows, unless the live one answered them all.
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
    answered_by: list[int] = field(default_factory=list)

    def entry(self, *batches: Batch) -> Entry:
        """Return the decision as an entry for `history.json`: with the time, without the checks."""
        fields = asdict(replace(self, checks=[]))
        del fields["checks"]
        return {"time": now(), **fields, "batches": [asdict(batch) for batch in batches]}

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
            who = "At its threshold, the live model"
            if self.answered_by:
                versions = " and ".join(f"version {number}" for number in self.answered_by)
                who = f"Those rows were answered by {versions}, which"
            lines.append(f"{who} had {' and '.join(rates)}.")
        lines += [f"Warning: {sentence}" for sentence in self.broken]
        if self.drift:
            columns = ", ".join(f"{name!r} {size:.2f}" for name, size in self.drift.items())
            lines.append(f"Drift: {columns}.")
        lines += [
            f"On {rows} held-out rows the old model scores {result['old']:.3f} and the new "
            f"{result['new']:.3f} (a gain of {result['low']:+.3f} to {result['high']:+.3f})."
            for rows, result in self.comparison.items()
            if not ("only_shown" in result and result["low"] == result["high"])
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
    """A batch could not be read or failed its checks, and was copied to `data/rejected/`.

    Its `status` is "held" if the journal has its labels, as doubtful.
    """

    status = "rejected"

    def __init__(self, message: str, checks: list[Check], reasons: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.checks = checks
        self.reasons = reasons


def checked_batch(
    learner: Learner, path: Path, reading: dict[str, Any], given: Path
) -> tuple[Batch, pd.DataFrame, pd.DataFrame, list[Check]]:
    """Read and check a batch. Return its record, its typed and conformed rows, and the checks.

    `reading` has the user's options for this file, and `given` is the user's own, from which it may
    have been made. A batch that cannot be read or fails a check raises `Rejected`.
    """
    project, params, task, known = learner.project, learner.params, learner.task, learner.known
    schema = task.schema
    parser = schema.parser(**reading)
    checksum = file_digest(path)
    try:
        typed, n_unlabelled = read_batch(path, task, parser)
        rows = task.conform(typed)
    except RarefoldError as error:
        raise reject(project, given, [str(error), *_about_ids(error, schema)], []) from None
    if n_unlabelled:
        print(f"Left out {counted(n_unlabelled, 'row')} with no label.")
    if schema.has_found_group and rows[schema.group].isna().all() and not learner.force:
        reason = (
            f"It has no {schema.group!r}, by which one case's rows stay on one side of a split. "
            "Add that column. If each row is a separate case, use `rarefold update --force`."
        )
        raise reject(project, given, [reason], [])
    features = rows[list(schema.features)]
    codes = rows[schema.target].clip(lower=0)  # an entity's row may have no label yet
    tables = raw_statistics(features, codes, schema.classes, params.checks.max_missing_per_row)
    limits = {**params.checks.model_dump(), **params.update.model_dump()}
    checks = run_suite(project.suite("raw"), {"rows": typed, **tables}, limits, is_batch=True)
    rises = jumps(features, known, project.suite("raw"))
    checks += run_suite(project.suite("batch"), {"rows": typed, "columns": rises}, limits)
    if reasons := failures(checks):
        raise reject(project, given, reasons, checks)

    batch_id = joblib.hash(np.sort(row_hashes(rows)))[:16]
    is_compressed = path.suffixes[-2:-1] in ([".csv"], [".tsv"], [".arff"])
    suffix = "".join(path.suffixes[-2:]) if is_compressed else path.suffix
    options = {key: getattr(parser.reading, key) for key in RECORDED_OPTIONS}
    options |= {key: value for key, value in reading.items() if key not in RECORDED_OPTIONS}
    batch = Batch(batch_id, f"{batch_id}-{checksum[:8]}{suffix.lower()}", checksum, options)
    return batch, typed, rows, checks


def _about_ids(error: RarefoldError, schema: Schema) -> list[str]:
    """Return advice for a file that lacks columns, and may be of labels that no id can join."""
    if "that the model needs" not in str(error) or id_column(schema) or schema.entity:
        return []
    return [
        "To give labels alone, name each row's id as data.id, run `rarefold run`, and score the "
        "rows again. Without an id no scored row is recorded."
    ]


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


# What a batch's labels say on arrival: their rate of rare rows, and how the live model did.

# Only the most drifted columns are reported, so that the message fits on a line or two.
MAX_DRIFTED_COLUMNS = 5


def unlike_training(learner: Learner, rows: pd.DataFrame) -> list[str]:
    """Return the faults for which `predict --strict` would hold these conformed rows."""
    model = learner.live.model
    if learner.force or rows.empty or not model.schema.training_rows:
        return []
    check = model.checked(rows, model.is_rare(model.task.codes(rows)))
    advice = " If the rows are right as they are, use `rarefold update --force`."
    guarded = guarded_columns(learner.project.suite("raw"), rows)
    with doubting() as doubts:
        model.task.check_rows(rows)
    of_most = [f"{doubt.cause}." for doubt in doubts if 2 * len(doubt.rows) > len(rows)]
    return [fault + advice for fault in (*check.faults(guarded), *of_most)]


def unusual_rate(learner: Learner, rows: pd.DataFrame) -> str:
    """Return why newly labelled rows are rejected for their rate of rare rows, or "" if not."""
    factor = learner.params.update.max_rate_change
    task = learner.live.model.task
    known = representative_rows(task.settled(learner.known, learner.known), task.schema.target)
    if factor is None or learner.force or rows.empty or known.empty:
        return ""
    usual, seen = _rare_rate(known, task), _rare_rate(rows, task)
    if seen.share < usual.share:
        # A few entities with no case cannot show how alike their rows are. The known rows can.
        seen = Rate(seen.share, len(rows) * usual.size / len(known))
    if not usual.share or not seen.differs(usual, factor):
        return ""
    if task.schema.time and 2 * len(rows) <= len(known):
        # A rate that an equally long stretch of the known rows had is a season, and no fault.
        in_order = known.sort_values(task.schema.time, kind="stable")
        is_rare = pd.Series(np.isin(task.codes(in_order), task.schema.rare))
        shares = is_rare.rolling(len(rows)).mean()
        nearest = Rate(np.clip(seen.share, shares.min(), shares.max()), seen.size)
        if nearest.differs(usual, 1) and not seen.differs(nearest, 1):
            return ""
    cause = (
        "Its latest cases may not have been confirmed yet. Wait for them, or set data.label_delay"
        if seen.share < usual.share
        else "It may have only the confirmed or the reviewed cases. Add the other rows, or set "
        "data.label_delay and list the confirmed cases of scored rows"
    )
    if 0.5 < seen.share < 1 and not seen.rest.differs(usual, factor):
        cause = "Its labels may be reversed. Correct them"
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
    outcome: Outcome,
    learner: Learner,
    added: list[Batch],
    n_new: int,
    answered: pd.DataFrame | None,
) -> None:
    """Store in `outcome` the drift of the last `n_new` batches, and how the live model did on them.

    `added` lists all that it has not learned. For late labels or events, the figures are of the
    rows that were `answered` at the time, as `with_truth` gives them.
    """
    unlearned = learner.rows_with(added).loc[lambda rows: rows[BATCH] > len(learner.learned)]
    last_earlier = len(learner.learned) + len(added) - n_new
    rows = unlearned[unlearned[BATCH] > last_earlier]
    names = columns_checked_for_drift(learner.schema)
    column_drift = drift(rows[names], drift_sample(learner.before))
    outcome.drift = column_drift[column_drift > 0].head(MAX_DRIFTED_COLUMNS).to_dict()
    outcome.rows = len(rows)
    model = learner.live.model
    schema = model.schema
    version = model.version
    task = model.task
    if answered is not None:
        scored = answered
        versions = sorted(map(int, scored["version"].dropna().unique()))
        outcome.answered_by = [] if versions == [version] else versions
        version = next(iter(scored["version"].mode()), version)
        risk = scored["probability"].to_numpy()
        outcome.before = ranking(scored["truth"].to_numpy(int), np.column_stack([1 - risk, risk]))
    elif rows.empty or not task.can_judge(rows):
        return
    else:
        # The rows that wait are part of the later ones' history.
        rows = task.later_examples(
            unlearned if model.history else rows, model.history, learner.log_with(added)
        )
        rows = as_trained(schema, rows[rows[BATCH] > last_earlier])
        scores = model.scores(rows) if len(rows) else np.empty(0)
        probabilities = model.head.probabilities(scores) if len(rows) else model.probabilities(rows)
        chosen = as_if_followed(rows, task.codes(rows), probabilities[:, -1])
        rows, probabilities = rows.iloc[chosen], probabilities[chosen]
        codes = rows[schema.target].to_numpy() if model.history else task.codes(rows)
        outcome.before = ranking(codes, probabilities)
        units = _units(rows, schema) if schema.group else chosen
        columns = {
            "truth": np.isin(codes, schema.rare).astype(float),
            "probability": probabilities[:, schema.rare].sum(axis=1),
            "alarm": np.isin(model.decide(probabilities, rows), schema.rare),
            "unit": task.cases(rows, units) if len(rows) else units,
        }
        if values := task.true_values(rows):
            columns["value"] = values["value"].to_numpy()
            columns["expected"] = model.head.forecasts(scores[chosen], [])[:, 0]
        scored = pd.DataFrame(columns)
    figures = live.labelled_figures(scored)
    rates = ("recall", "false_alarm_rate")
    outcome.live = {name: value for name in rates if (value := figures[name]) is not None}
    outcome.judged = len(scored)
    outcome.broken = live.broken_by(scored, promise_of_version(learner.project, int(version or 0)))
