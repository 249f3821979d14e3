"""`rarefold update`: scoring a new labelled batch, and learning from it if that does no harm."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, listing
from rarefold.model.live import version_folder
from rarefold.parameters.methods import INCREMENTAL
from rarefold.parameters.params import Params
from rarefold.project.data import ledger
from rarefold.project.data.overlap import new_rows_and_corrections
from rarefold.project.data.rows import read_data
from rarefold.project.layout import Project
from rarefold.project.recipe import differing, model_settings, recipe_of, with_settings
from rarefold.project.run.training import Trained
from rarefold.project.versions.gate import LiveModel, has_same_columns
from rarefold.project.versions.intake import (
    Outcome,
    Rejected,
    batch_table,
    checked_batch,
    joined_labels,
    keep,
    reject,
    score_before_learning,
    unusual_rate,
    why_not_learnable,
)
from rarefold.project.versions.learning import Learner
from rarefold.project.versions.loading import load_version
from rarefold.project.versions.publishing import History, current_model, recovered_history
from rarefold.quality.advice import about_log
from rarefold.reading.inputs import read_cells
from rarefold.schema.splits import UNKNOWN
from rarefold.serving.journal.access import JournalAccess
from rarefold.serving.journal.labels import Joined
from rarefold.steps.building import check_options
from rarefold.tasks.base import Task
from rarefold.tasks.registry import infer_task

SUFFICIENT = "The current model is still sufficient, so the batch is kept for the next update."


def update(
    project: Project, params: Params, path: Path, force: bool = False, **reading: Any
) -> Outcome:
    """Check a file of labelled rows, learn from it if the model needs it, and return the decision.

    The file may instead have only the ids and the labels of rows in the journal.
    The new model is published unless it is worse than the live one. A batch that fails its checks
    raises `Rejected`. With `force` its labels are taken to be right. `reading` has options for this
    file. The caller holds the project's lock.
    """
    if not path.exists():
        raise RarefoldError(f"{path} is not a file. Name a file of labelled rows.")
    history = recovered_history(project)
    params, notes = _params_for_update(history, params)
    learner = learner_for(history, params, force)
    try:
        with JournalAccess.of(project, params.journal) as access, TemporaryDirectory() as scratch:
            joined, is_late = joined_labels(learner, access, path, reading)
            # A batch is stored as one file of rows, so a folder or a list of labels becomes one.
            as_file = Path(scratch) / f"{path.resolve().name}.parquet"
            if joined and is_late:
                outcome = _process_labels(history, learner, access, joined, path, as_file)
            elif path.is_dir():
                schema = learner.live.model.schema
                cells = read_cells(path, schema.parser(**reading).reading, schema.axis)
                cells.table.to_pandas().to_parquet(as_file)
                outcome = _process_batch(history, learner, as_file, {})
            else:
                outcome = _process_batch(history, learner, path, reading)
            if joined:
                access.journal.set_labels(joined.after.loc[joined.changed])
    except Rejected as error:
        record_rejection(history, path, " ".join(error.reasons))
        raise
    outcome.notes[:0] = notes
    return outcome


def _process_labels(
    history: History,
    learner: Learner,
    access: JournalAccess,
    late: Joined,
    given: Path,
    as_file: Path,
) -> Outcome:
    """Write the journal's rows for a file of late labels to `as_file`, and process that batch."""
    table = batch_table(learner, access, late)
    if reason := why_not_learnable(learner, table):
        labelled = learner.task.conform(table[table[learner.schema.target].notna()])
        if hold := unusual_rate(learner, labelled):
            raise reject(history.project, given, [hold], [])
        outcome = Outcome(given.name, "recorded", reason, notes=late.notes)
        history.note([outcome.entry(None)])
        return outcome
    table.to_parquet(as_file, index=False)
    return _process_batch(history, learner, as_file, {}, given, late)


def record_rejection(history: History, path: Path, reason: str) -> None:
    """Write into the history that this file was rejected, and why."""
    history.note([Outcome(path.name, "rejected", reason).entry(None)])


def _process_batch(
    history: History,
    learner: Learner,
    path: Path,
    reading: dict[str, Any],
    given: Path | None = None,
    late: Joined | None = None,
) -> Outcome:
    """Check and store one file, and then learn from it, keep it waiting, or find it a duplicate.

    If the file was made from `late` labels, `given` is the user's own.
    """
    project = history.project
    schema = learner.schema
    known = learner.known
    given = given or path
    batch, all_rows, checks = checked_batch(
        project, learner.params, path, learner.task, known, reading, given
    )
    new_rows, corrections = new_rows_and_corrections(all_rows, known, learner.task)
    learned_ids = [learned.id for learned in learner.learned]
    if batch.id in learned_ids or (new_rows.empty and corrections.empty):
        return Outcome(
            given.name, "duplicate", "Its rows have already been learned.", checks=checks
        )
    # An entity's row may have come earlier, without its label.
    first_labels = corrections[known.loc[corrections.index, schema.target] == UNKNOWN]
    newly_labelled = known.loc[first_labels.index, new_rows.columns].assign(**first_labels)
    if hold := unusual_rate(learner, pd.concat([new_rows, newly_labelled])):
        raise reject(project, given, [hold], checks)

    outcome = Outcome(given.name, "waiting", SUFFICIENT, len(new_rows), checks=checks)
    outcome.notes = list(late.notes if late else ())
    outcome.corrected = len(corrections) - len(first_labels)
    if learner.log is not None:
        every_row = pd.concat([known, new_rows])
        outcome.notes += [message for *_, message in about_log(every_row, schema, learner.log)]
    score_before_learning(outcome, learner, new_rows, late)
    waiting = ledger.waiting_among(history.record.updates, learner.learned)
    is_already_waiting = False
    if waiting:
        unseen_rows, unseen_corrections = new_rows_and_corrections(
            all_rows, learner.rows_with(waiting), learner.task
        )
        is_already_waiting = len(unseen_rows) == 0 and len(unseen_corrections) == 0
    if is_already_waiting:
        batch = next((stored for stored in waiting if stored.id == batch.id), waiting[-1])
    else:
        keep(project, path, batch)
    waiting = [other for other in waiting if other.id != batch.id]

    reason = _reason_to_update(outcome, learner, learner.rows_with([*waiting, batch]))
    if reason:
        _learn_and_decide(history, learner, outcome, waiting, batch, reason)
    elif is_already_waiting:
        return Outcome(given.name, "duplicate", "Its rows are already waiting.", checks=checks)
    else:
        history.note([outcome.entry(batch)])
    return outcome


def _learn_and_decide(
    history: History,
    learner: Learner,
    outcome: Outcome,
    waiting: list[ledger.Batch],
    batch: ledger.Batch,
    reason_to_update: str,
) -> None:
    """Train on the new and the waiting batches, publish or decline, and fill in `outcome`."""
    candidate, declined = learner.best(waiting, batch)
    outcome.comparison = candidate.comparison
    outcome.status = "declined" if candidate.objection else "published"
    outcome.reason = candidate.objection or reason_to_update
    decisions = []
    for trial in declined:
        harmful = trial.added[-2]
        name = _original_file_name(history, harmful)
        refusal = Outcome(name, "declined", trial.objection, comparison=trial.comparison)
        decisions.append(refusal.entry(harmful))
        outcome.notes.append(f"{name}, which was waiting, does harm and is left out.")
    if candidate.trained and not candidate.comparison:
        outcome.notes.append("Too few rare rows were held out from both models to compare them.")
    decisions.append(outcome.entry(candidate.added[-1]))
    if candidate.objection:
        history.note(decisions)
    else:
        outcome.version = learner.publish(history, candidate, outcome.checks, decisions)


def _original_file_name(history: History, batch: ledger.Batch) -> str:
    """Return the name under which the user last gave this batch."""
    return next(
        entry["file"]
        for entry in reversed(history.record.updates)
        if any(logged["id"] == batch.id for logged in entry["batches"])
    )


def _params_for_update(history: History, params: Params) -> tuple[Params, list[str]]:
    """Return the parameters for the new model, and any note for the user about them.

    An update must not bring back what a rollback undid. If `params.yaml` still has a withdrawn
    version's settings, the live version's are used. A withdrawn table or code raises an error.
    """
    live = history.record.live
    recipe = recipe_of(history.project, params)
    withdrawn = history.holding_back(recipe)
    if live is None or withdrawn is None or recipe == live["recipe"]:
        return params, []
    restored = with_settings(params, live["recipe"]["settings"])
    if recipe["settings"] == live["recipe"]["settings"] or _has_withdrawn_table(history, restored):
        raise RarefoldError(
            f"The table or your own methods are still those of version {withdrawn['version']}, "
            "which was rolled back. Restore or correct them, and run `rarefold run` first."
        )
    return restored, [
        f"params.yaml has the settings of version {withdrawn['version']}, which was rolled back, "
        f"so this update keeps those of version {live['version']}."
    ]


def _has_withdrawn_table(history: History, params: Params) -> bool:
    """Return whether `data.path` holds a rolled-back version's table, and not the live one's."""
    record = history.record
    table = recipe_of(history.project, params)["table"]
    if record.live is not None and table == record.live["recipe"]["table"]:
        return False
    return any(table == version["recipe"]["table"] for version in record.held_back_versions)


def learner_for(history: History, params: Params, force: bool = False) -> Learner:
    """Load the live model and the project's table, and return the `Learner` for an update.

    This raises if the table's columns or its target are no longer those of the live model.
    """
    project = history.project
    live = history.record.live
    path = current_model(project, history.record)
    assert live is not None
    trained = Trained.load(path.parent, partial(load_version, project, live))
    model = trained.model
    learned = history.record.learned(project)
    source = read_data(project.root / params.data.path, params.data)
    task = infer_task(source)
    _check_settings(task, params)
    model.require_usable()
    present = task.for_split(params.split.method)
    is_same_task = model.task.definition() == present.definition()
    if not (is_same_task and has_same_columns(model.schema, present.schema, source.table)):
        raise RarefoldError(
            "The `data` parameters or the table changed since the model was trained. Run "
            "`rarefold run` first."
        )
    changed_keys = differing(model_settings(params), live["recipe"]["settings"])
    same_split = not any(key.startswith(("seed", "split", "data")) for key in changed_keys)
    folder = version_folder(project.models, live["version"])
    live_model = LiveModel.of(trained, folder, len(learned), same_split)
    return Learner(project, params, source, task, learned, live_model, force)


def _check_settings(task: Task, params: Params) -> None:
    """Raise if a project with these parameters cannot be updated."""
    check_options(params)
    task.check_update(params)
    if params.augment.p:
        raise RarefoldError(
            "A model with columns of noise is not published. Set manifold-augment.p to 0."
        )
    if params.update.mode == "incremental" and params.train.classifier not in INCREMENTAL:
        raise RarefoldError(
            "update.mode is incremental, which needs train.classifier to be one of "
            f"{listing(INCREMENTAL)}. "
            "Change it and run `rarefold run`, or set update.mode to retrain."
        )


def _reason_to_update(outcome: Outcome, learner: Learner, rows: pd.DataFrame) -> str:
    """Return why the live model needs an update, or "" if it is still sufficient.

    `rows` has the known rows, followed by all those that have not been learned.
    """
    if learner.task.reason_to_learn:
        return learner.task.reason_to_learn
    if learner.schema.label_delay:
        return "Earlier labels have come of age."
    rule = learner.params.update
    expected = learner.live.model.about["cross_validation"].get(rule.metric, np.nan)
    observed = outcome.before.get(rule.metric, np.nan)
    class_indices = learner.live.model.task.codes(rows)
    n_classes = len(learner.schema.classes)
    known_counts = np.bincount(class_indices[: len(learner.known)], minlength=n_classes)
    new_counts = np.bincount(class_indices[len(learner.known) :], minlength=n_classes)
    growth = (new_counts / np.maximum(known_counts, 1)).max()
    if rule.when == "always":
        return "update.when is always."
    if outcome.corrected > 0:
        return "It corrects labels."
    if outcome.broken:
        return "The model had broken a promise of its report."
    if expected - observed > rule.max_drop:
        return f"Its {rule.metric} had fallen from {expected:.3f} to {observed:.3f}."
    if max(outcome.drift.values(), default=0) > rule.max_drift:
        return "The columns had drifted past update.max_drift."
    if growth > rule.max_growth:
        return f"A class had grown by {growth:.0%}."
    return ""
