"""`rarefold update`: scoring a new labelled batch, and learning from it if that does no harm."""

from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from rarefold._core.errors import RarefoldError, listing
from rarefold.features.encoder_files import training_in
from rarefold.history.streams import entity_places, timeline_of
from rarefold.model.live import version_folder
from rarefold.parameters.methods import INCREMENTAL
from rarefold.parameters.params import Params
from rarefold.project.data import ledger
from rarefold.project.data.examined import examine, stop_for
from rarefold.project.data.ledger import Batch
from rarefold.project.layout import Project
from rarefold.project.recipe import differing, model_settings, recipe_of, with_settings
from rarefold.project.run.training import Trained
from rarefold.project.versions.facts import Arrival
from rarefold.project.versions.gate import (
    RANDOM_LABELS,
    TOO_FEW,
    LiveModel,
    can_judge,
    has_same_columns,
)
from rarefold.project.versions.intake import Outcome, Rejected, score_before_learning
from rarefold.project.versions.learning import Learner
from rarefold.project.versions.loading import load_version
from rarefold.project.versions.pending import Pending
from rarefold.project.versions.publishing import (
    History,
    current_model,
    recovered_history,
    require_table_not_declined,
)
from rarefold.quality.advice import about_labels
from rarefold.reading.inputs import require_room
from rarefold.schema.sampled import stands_for
from rarefold.schema.source import settings_of
from rarefold.schema.timeline import later
from rarefold.serving.journal.access import JournalAccess
from rarefold.steps.building import check_options
from rarefold.tasks.base import Task

SUFFICIENT = "The current model is still sufficient, so the batch is kept for the next update."


def update(
    project: Project, params: Params, path: Path, force: bool = False, **reading: Any
) -> Outcome:
    """Record a file's facts, learn from them if the model needs it, and return the decision.

    The file has labelled rows, the labels of rows in the journal, or events. The new model is
    published unless it is worse than the live one. A batch that fails its checks raises `Rejected`.
    With `force` the file is taken to be right, and is learned at once. `reading` has options for
    this file. The caller holds the project's lock.
    """
    if not path.exists():
        raise RarefoldError(f"{path} is not a file. Name a file of labelled rows.")
    history = recovered_history(project)
    params, notes = _params_for_update(history, params)
    outcome = Outcome(path.name, "waiting", SUFFICIENT, notes=notes)
    with (
        training_in(project.root),
        JournalAccess.of(project, params.journal) as access,
        TemporaryDirectory() as scratch,
    ):
        why = "A batch is read whole. Give it in parts, or add it to the table and run."
        require_room(path, settings_of(params.data)[0], params.data.max_rows, why)
        learner = learner_for(history, params, force)
        pending = Pending(learner, access, history.record.updates, Path(scratch), outcome)
        arrival = Arrival(pending, path, reading)
        try:
            arrival.take_in()
        except Rejected as error:
            history.note([Outcome(path.name, error.status, " ".join(error.reasons)).entry()])
            raise
        _decide(history, pending, arrival)
        if outcome.status == "published" and access.exists:
            access.journal.set_learned([batch.id for batch in history.record.learned(project)])
    return outcome


def record_rejection(history: History, path: Path, reason: str) -> None:
    """Write into the history that this file was rejected, and why."""
    history.note([Outcome(path.name, "rejected", reason).entry()])


def _decide(history: History, pending: Pending, arrival: Arrival) -> None:
    """Learn a file's batches or keep them waiting, and fill in the outcome."""
    learner, outcome = pending.learner, pending.outcome
    waiting, new = pending.waiting, pending.new
    is_again = not new and bool(waiting) and (arrival.is_waiting or learner.force)
    if is_again:
        *waiting, new = waiting
    elif not new:
        outcome.status, outcome.reason = arrival.without_batch()
        if outcome.status != "duplicate":
            history.note([outcome.entry()])
        return
    added = [*chain(*waiting), *new]
    rows, log = learner.rows_with(added), learner.log_with(added)
    stop_for(about_labels(rows, learner.task, learner.table.source.roles, log), learner.params)
    score_before_learning(outcome, learner, added, len(new), arrival.answered)
    if reason := _reason_to_update(outcome, learner, added):
        _learn_and_decide(history, learner, outcome, waiting, new, reason)
        if outcome.reason.startswith(RANDOM_LABELS):
            arrival.doubt(RANDOM_LABELS)
    elif is_again:
        outcome.status, outcome.reason = "duplicate", "Its rows are already waiting."
    else:
        history.note([outcome.entry(*new)])


def _learn_and_decide(
    history: History,
    learner: Learner,
    outcome: Outcome,
    waiting: list[list[Batch]],
    new: list[Batch],
    reason_to_update: str,
) -> None:
    """Train on the new and the waiting batches, publish or decline, and fill in `outcome`."""
    candidate, declined = learner.best(waiting, new)
    outcome.comparison = candidate.comparison
    outcome.status = "declined" if candidate.objection else "published"
    outcome.reason = candidate.objection or reason_to_update
    if not (candidate.objection or can_judge(candidate.comparison) or learner.force):
        outcome.status, outcome.reason = "waiting", TOO_FEW
    decisions = []
    for harmful, trial in declined:
        name = _original_file_name(history, harmful[-1])
        refusal = Outcome(name, "declined", trial.objection, comparison=trial.comparison)
        decisions.append(refusal.entry(*harmful))
        outcome.notes.append(f"{name}, which was waiting, does harm and is left out.")
    decisions.append(outcome.entry(*candidate.added[-len(new) :]))
    if outcome.status == "published":
        outcome.version = learner.publish(history, candidate, outcome.checks, decisions)
    else:
        history.note(decisions)


def _original_file_name(history: History, batch: Batch) -> str:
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
    require_table_not_declined(project, params)
    table = examine(project.root / params.data.path, params, project.root)
    source, task = table.source, table.task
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
    return Learner(project, params, table, learned, live_model, force)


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


def _class_counts(learner: Learner, added: list[Batch]) -> np.ndarray:
    """Return how many rows have each outcome, once these batches are added."""
    task = learner.live.model.task
    rows = learner.rows_with(added)
    rows = rows.assign(**{task.schema.target: task.codes(rows)})
    known = task.with_outcomes(rows, learner.log_with(added))
    return np.bincount(known[task.schema.target], stands_for(known), len(task.schema.classes))


def _changes_learned_outcomes(learner: Learner, added: list[Batch]) -> bool:
    """Return whether these batches add or take out an event of the live model's own time."""
    old, new, history = learner.log_with([]), learner.log_with(added), learner.live.model.history
    if old is None or new is None or history is None:
        return False
    # A register's history ends with the start of its last period.
    end = later(history.end, timeline_of(learner.schema).every)
    changed = np.setxor1d(entity_places(old, learner.schema), entity_places(new, learner.schema))
    return bool((changed.imag < end).any())


def _reason_to_update(outcome: Outcome, learner: Learner, added: list[Batch]) -> str:
    """Return why the live model must learn these batches now, or "" if it is still sufficient."""
    if learner.task.reason_to_learn:
        return learner.task.reason_to_learn
    rule = learner.params.update
    expected = learner.live.model.about["cross_validation"].get(rule.metric, np.nan)
    observed = outcome.before.get(rule.metric, np.nan)
    known_counts = _class_counts(learner, [])
    growth = ((_class_counts(learner, added) - known_counts) / np.maximum(known_counts, 1)).max()
    if rule.when == "always":
        return "update.when is always."
    if outcome.corrected > 0:
        return "It corrects labels."
    if any(batch.kind == ledger.WITHDRAWN for batch in added):
        return "It takes back rows that have been corrected or withdrawn."
    if _changes_learned_outcomes(learner, added):
        return "It changes the events of a time that has been learned."
    if outcome.broken:
        return "The model had broken a promise of its report."
    if expected - observed > rule.max_drop:
        return f"Its {rule.metric} had fallen from {expected:.3f} to {observed:.3f}."
    if max(outcome.drift.values(), default=0) > rule.max_drift:
        return "The columns had drifted past update.max_drift."
    if growth > rule.max_growth:
        return f"A class had grown by {growth:.0%}."
    return "--force was given." if learner.force else ""
