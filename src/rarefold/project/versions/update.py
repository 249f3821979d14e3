"""Scoring a new labelled batch, and learning from it if that does no harm."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, listing
from rarefold.evaluation.drift import drift, drifting_columns
from rarefold.model.building import check_options
from rarefold.model.live import version_folder
from rarefold.model.model_file import load_model
from rarefold.parameters.methods import INCREMENTAL
from rarefold.parameters.params import Params
from rarefold.project.data import ledger
from rarefold.project.data.overlap import sort_batch
from rarefold.project.data.rows import read_data
from rarefold.project.layout import Project
from rarefold.project.recipe import differing, model_settings, recipe_of, with_settings
from rarefold.project.versions.gate import LiveModel
from rarefold.project.versions.intake import Rejected, checked_batch, keep
from rarefold.project.versions.learning import Learner
from rarefold.project.versions.old_columns import as_trained, has_same_columns
from rarefold.project.versions.outcome import Outcome
from rarefold.project.versions.publishing import History, current_model, settled
from rarefold.reading.any_file import read_cells
from rarefold.schema.infer import infer_schema
from rarefold.schema.schema import Schema
from rarefold.schema.targets.metrics import ranking
from rarefold.schema.targets.registry import target_class

SUFFICIENT = "The current model is still sufficient, so the batch is kept for the next update."


def update(project: Project, params: Params, path: Path, **reading: Any) -> Outcome:
    """The caller holds the project's lock. A bad batch raises `Rejected`."""
    if not path.exists():
        raise RarefoldError(f"{path} is not a file. Name a file of labelled rows.")
    history = settled(project)
    params, notes = _live_settings(history, params)
    _check_settings(params)
    learner = learner_for(history, params)
    try:
        if not path.is_dir():
            return _take(history, learner, path, reading, notes)
        # A batch is kept as one file, so a folder becomes one table.
        schema = learner.live.model.schema_
        table = read_cells(path, schema.parser(**reading).reading, schema.axis).table.to_pandas()
        with TemporaryDirectory() as scratch:
            table.to_parquet(as_file := Path(scratch) / f"{path.resolve().name}.parquet")
            return _take(history, learner, as_file, {}, notes)
    except Rejected as error:
        record_rejection(history, path, " ".join(error.reasons))
        raise


def record_rejection(history: History, path: Path, reason: str) -> None:
    history.note([Outcome(path.name, "rejected", reason).entry(None)])


def _take(
    history: History, learner: Learner, path: Path, reading: dict[str, Any], notes: list[str]
) -> Outcome:
    project, params, schema, known = history.project, learner.params, learner.schema, learner.known
    batch, rows, checks = checked_batch(project, params, path, schema, known, reading)
    rows, corrected = sort_batch(given := rows, known, schema)
    if batch.id in [one.id for one in learner.learned] or (rows.empty and corrected.empty):
        return Outcome(path.name, "duplicate", "Its rows have already been learned.", checks=checks)

    outcome = Outcome(path.name, "waiting", SUFFICIENT, len(rows), checks=checks, notes=notes)
    outcome.corrected = len(corrected)
    _score_before_learning(outcome, learner, rows)
    waiting = ledger.waiting_among(history.record.updates, learner.learned)
    is_repeat = bool(waiting) and not any(
        map(len, sort_batch(given, learner.rows_with(waiting), schema))
    )
    if is_repeat:
        batch = next((one for one in waiting if one.id == batch.id), waiting[-1])
    else:
        keep(project, path, batch)
    waiting = [one for one in waiting if one.id != batch.id]
    if not (need := _need(outcome, learner, learner.rows_with([*waiting, batch]))):
        if is_repeat:
            return Outcome(path.name, "duplicate", "Its rows are already waiting.", checks=checks)
        history.note([outcome.entry(batch)])
        return outcome

    candidate, harmful = learner.best(waiting, batch)
    outcome.comparison, decisions = candidate.comparison, []
    outcome.status, outcome.reason = (
        ("declined", why) if (why := candidate.objection) else ("published", need)
    )
    for tried in harmful:
        bad, log = tried.added[-2], history.record.updates
        name = next(one["file"] for one in log[::-1] if bad.id in [b["id"] for b in one["batches"]])
        decisions.append(
            Outcome(name, "declined", tried.objection, comparison=tried.comparison).entry(bad)
        )
        outcome.notes.append(f"{name}, which was waiting, does harm and is left out.")
    if not candidate.comparison:
        outcome.notes.append("Too few rare rows were held out from both models to compare them.")
    decisions.append(outcome.entry(candidate.added[-1]))
    if candidate.objection:
        history.note(decisions)
    else:
        outcome.version = learner.publish(history, candidate, checks, decisions)
    return outcome


def _live_settings(history: History, params: Params) -> tuple[Params, list[str]]:
    """The parameters for the new model, which must not bring back what a rollback undid."""
    live, recipe = history.record.live, recipe_of(history.project, params)
    left = history.holding_back(recipe)
    if live is None or left is None or recipe == live["recipe"]:
        return params, []
    restored = with_settings(params, live["recipe"]["settings"])
    if recipe["settings"] == live["recipe"]["settings"] or _shares_fault(history, restored):
        raise RarefoldError(
            f"The table or your own methods are still those of version {left['version']}, which "
            "was rolled back. Restore or correct them, and run `rarefold run` first."
        )
    return restored, [
        f"params.yaml has the settings of version {left['version']}, which was rolled back, so "
        f"this update keeps those of version {live['version']}."
    ]


def _shares_fault(history: History, restored: Params) -> bool:
    """Whether the table is one that only a withdrawn version had."""
    record, table = history.record, recipe_of(history.project, restored)["table"]
    left = filter(None, map(record.version, record.held_back))
    is_live = record.live is not None and table == record.live["recipe"]["table"]
    return not is_live and any(table == version["recipe"]["table"] for version in left)


def learner_for(history: History, params: Params) -> Learner:
    project, live = history.project, history.record.live
    path = current_model(project, history.record)
    assert live is not None
    trusted = [
        *params.trusted_types(),
        *with_settings(params, live["recipe"]["settings"]).trusted_types(),
    ]
    model, learned = load_model(path, trusted), history.record.learned(project)
    model.require_usable()
    source = read_data(project.root / params.data.path, params.data)
    schema = infer_schema(source)
    if not _same_table(model.schema_, schema, source.table):
        raise RarefoldError(
            "The `data` parameters or the table changed since the model was trained. Run "
            "`rarefold run` first."
        )
    keys = differing(model_settings(params), live["recipe"]["settings"])
    same_split = not any(key.startswith(("seed", "split", "data")) for key in keys)
    folder = version_folder(project.models, live["version"])
    return Learner(
        project,
        params,
        source,
        schema,
        learned,
        LiveModel.of(model, folder, len(learned), same_split),
    )


def _same_table(trained: Schema, now: Schema, table: pd.DataFrame) -> bool:
    same_columns = has_same_columns(trained, now, table)
    same_target = trained.target_type.definition() == now.target_type.definition()
    return same_columns and same_target and trained.context == now.context


def _check_settings(params: Params) -> None:
    check_options(params)
    if not target_class(params.data).has_rare_rows:
        raise RarefoldError(
            "An update is judged on rare rows, and this project has only background. Add the new "
            "spectra to data.path, and run `rarefold run`."
        )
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


def _codes(learner: Learner, rows: pd.DataFrame) -> Any:
    return learner.live.model.schema_.target_type.codes(rows)


def _score_before_learning(outcome: Outcome, learner: Learner, rows: pd.DataFrame) -> None:
    moved = drift(rows[drifting_columns(learner.schema)], learner.before.train)
    outcome.drift = moved[moved > 0].head(5).to_dict()
    model = learner.live.model
    probabilities = model.probabilities(as_trained(model.schema_, rows))
    outcome.before = ranking(_codes(learner, rows), probabilities)


def _need(outcome: Outcome, learner: Learner, rows: pd.DataFrame) -> str:
    """Why the current model falls short, if it does. `rows` are the known ones and the rest."""
    rule, size = learner.params.update, len(learner.schema.classes)
    expected = learner.live.model.about_["cross_validation"][rule.metric]
    old, new = (
        np.bincount(part, minlength=size)
        for part in np.split(_codes(learner, rows), [len(learner.known)])
    )
    growth, found = (new / np.maximum(old, 1)).max(), outcome.before.get(rule.metric, np.nan)
    reasons = (
        (rule.when == "always", "update.when is always."),
        (outcome.corrected > 0, "It corrects labels."),
        (
            expected - found > rule.max_drop,
            f"Its {rule.metric} had fallen from {expected:.3f} to {found:.3f}.",
        ),
        (
            max(outcome.drift.values(), default=0) > rule.max_drift,
            "The columns had drifted past update.max_drift.",
        ),
        (growth > rule.max_growth, f"A class had grown by {growth:.0%}."),
    )
    return next((reason for applies, reason in reasons if applies), "")
