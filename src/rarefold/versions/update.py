"""Scoring a new labelled batch, and learning from it if that does no harm."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from rarefold.errors import RarefoldError, listing
from rarefold.evaluation.drift import drift
from rarefold.metrics import ranking
from rarefold.model.building import check_options, check_scale
from rarefold.model.model_file import load_model
from rarefold.model.rare_classifier import RareClassifier
from rarefold.parameters.methods import INCREMENTAL
from rarefold.parameters.params import Params
from rarefold.project import ledger
from rarefold.project.layout import Project
from rarefold.project.ledger import Batch
from rarefold.project.rows import BATCH, read_rows, unseen, with_batches
from rarefold.project.split import TrainTestSplit, divide
from rarefold.project.training import identity, learn_batches, train_model
from rarefold.reading.spectra import read_spectra
from rarefold.schema.column import CATEGORY, FLAG, MEASURED
from rarefold.schema.schema import VALUE, Schema
from rarefold.versions.intake import checked_batch, keep
from rarefold.versions.publishing import History, current_model, now, publish_trained


@dataclass
class Outcome:
    """What became of a batch.

    Attributes
    ----------
    status : {"published", "waiting", "declined", "duplicate"}
    before : dict
        The current model's scores on the batch, before anything was learned from it.
    comparison : dict
        For "earlier" and "recent" held-out rows, the "old" and "new" model's score.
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

    def lines(self) -> list[str]:
        said = [
            f"Before learning, {name} on its {self.rows:,} rows was {one:.3f}."
            for name, one in self.before.items()
        ]
        if self.drift:
            said.append(
                "Drift: "
                + ", ".join(f"{name!r} {one:.2f}" for name, one in self.drift.items())
                + "."
            )
        for rows, scores in self.comparison.items():
            said.append(
                f"On {rows} held-out rows the old model scores {scores['old']:.3f} and the new "
                f"{scores['new']:.3f}."
            )
        return [*said, f"{self.file}: {self.status}. {self.reason}"]


def update(project: Project, params: Params, path: Path, **reading: Any) -> Outcome:
    """The caller holds the project's lock. A bad batch raises `Rejected`."""
    _check_settings(params, path)
    if path.is_dir():
        # A batch is kept as one file, so a folder's spectra become a table on the model's axis.
        schema = load_model(current_model(project), params.trusted_types()).schema_
        table = read_spectra(path, axis=schema.axis, **reading)
        with TemporaryDirectory() as scratch:
            table.to_parquet(as_file := Path(scratch) / f"{path.resolve().name}.parquet")
            return update(project, params, as_file)
    model = load_model(current_model(project), params.trusted_types())
    base, schema = read_rows(project, params)
    model.require_usable()
    if not _same_table(model.schema_, schema):
        raise RarefoldError(
            "The `data` parameters or the table changed since the model was trained. Run "
            "`rarefold run` first."
        )
    learned, waiting = ledger.learned(project), ledger.waiting(project)
    known = with_batches(base, project, schema, learned)
    batch, rows, checks = checked_batch(project, params, path, schema, known, reading)
    if batch.id in [one.id for one in learned] or (rows := unseen(rows, known)).empty:
        return Outcome(path.name, "duplicate", "Its rows have already been learned.", checks=checks)

    before = divide(known, schema, params, learned)
    # Later dates and new sentences are no drift.
    moved = drift(rows[schema.of_kind(*MEASURED, CATEGORY, FLAG)], before.train)
    cut = model.schema_.cut
    codes = cut.codes(rows[VALUE].to_numpy()) if cut else rows[schema.target].to_numpy()
    scores = ranking(codes, model.probabilities(rows))
    outcome = Outcome(
        path.name,
        "waiting",
        "",
        len(rows),
        scores,
        moved[moved > 0].head(5).to_dict(),
        checks=checks,
    )
    keep(project, path, batch)
    number = max((one.update for one in learned), default=0) + 1
    new = [
        replace(one, update=number, mode=params.update.mode, weight=params.update.new_weight)
        for one in [*(one for one in waiting if one.id != batch.id), batch]
    ]
    after = divide(
        with_batches(base, project, schema, [*learned, *new]), schema, params, [*learned, *new]
    )
    needed, outcome.reason = _need(outcome, model, after, len(learned), params)
    if needed:
        _learn(project, params, model, before, after, [*learned, *new], len(learned), outcome)
    entry = {
        "time": now(),
        **asdict(replace(outcome, checks=[])),
        "batches": [asdict(one) for one in new],
    }
    ledger.append_log(project, entry)
    return outcome


def _same_table(trained: Schema, now: Schema) -> bool:
    # Format 1 left dates and text out, which an update brings in.
    same_columns = (
        trained.features == now.features
        if trained.training_rows
        else trained.features.items() <= now.features.items()
    )
    cuts = [schema.cut and (schema.cut.share or schema.cut) for schema in (trained, now)]
    roles = [(schema.labels, schema.context) for schema in (trained, now)]
    return same_columns and cuts[0] == cuts[1] and roles[0] == roles[1]


def _check_settings(params: Params, path: Path) -> None:
    check_options(params)
    if not path.exists():
        raise RarefoldError(f"{path} is not a file. Name a file of labelled rows.")
    if params.data.background:
        raise RarefoldError(
            "An update is judged on rare rows, and this project has only background. Add the new "
            "spectra to data.path, and run `rarefold run`."
        )
    if params.update.mode == "incremental" and params.train.classifier not in INCREMENTAL:
        raise RarefoldError(
            "update.mode is incremental, which needs train.classifier to be one of "
            f"{listing(INCREMENTAL)}. "
            "Change it and run `rarefold run`, or set update.mode to retrain."
        )


def _need(
    outcome: Outcome, model: RareClassifier, parts: TrainTestSplit, known: int, params: Params
) -> tuple[bool, str]:
    """Whether the current model falls short, and why."""
    rule, expected = params.update, model.about_["cross_validation"][params.update.metric]
    rows = pd.concat([one[[BATCH, parts.schema.target]] for one in (parts.train, parts.test)])
    rows, size = rows[~rows.index.duplicated()], len(parts.schema.classes)
    old, new = (
        np.bincount(rows[parts.schema.target][side], minlength=size)
        for side in (rows[BATCH] <= known, rows[BATCH] > known)
    )
    growth, found = (new / old).max(), outcome.before.get(rule.metric, np.nan)
    for applies, reason in (
        (rule.when == "always", "update.when is always."),
        (
            expected - found > rule.max_drop,
            f"Its {rule.metric} had fallen from {expected:.3f} to {found:.3f}.",
        ),
        (
            max(outcome.drift.values(), default=0) > rule.max_drift,
            "The columns had drifted past update.max_drift.",
        ),
        (growth > rule.max_growth, f"A class had grown by {growth:.0%}."),
    ):
        if applies:
            return True, reason
    return False, "The current model is still sufficient, so the batch is kept for the next update."


def _learn(
    project: Project,
    params: Params,
    model: RareClassifier,
    before: TrainTestSplit,
    after: TrainTestSplit,
    batches: list[Batch],
    known: int,
    outcome: Outcome,
) -> None:
    if params.update.mode == "incremental" and model.about_["identity"] == identity(before, params):
        candidate = learn_batches(model, after, params, list(range(known + 1, len(batches) + 1)))
    else:
        check_scale(params, np.bincount(after.first[after.schema.target]))
        candidate = train_model(after, params)
    codes = after.test[after.schema.target].to_numpy()
    recent = (after.test[BATCH] > known).to_numpy()
    old = model.probabilities(after.test)
    new = candidate.probabilities(after.test)
    rule = params.update
    for name, rows, allowed, key in (
        ("earlier", ~recent, rule.max_forgetting, "max_forgetting"),
        ("recent", recent, rule.tolerance, "tolerance"),
    ):
        # Rows of one class cannot rank two models.
        if scores := ranking(codes[rows], old[rows]):
            pair = {"old": scores[rule.metric], "new": ranking(codes[rows], new[rows])[rule.metric]}
            outcome.comparison[name] = pair
            if pair["old"] - pair["new"] > allowed:
                outcome.status = "declined"
                outcome.reason = (
                    f"The new model's {rule.metric} is worse on {name} rows by more than "
                    f"update.{key}, so the old one stays."
                )
    if outcome.status == "declined":
        return
    if (
        History(project).current is None
        and (project.reports / "metrics.json").exists()
        and project.trained.exists()
    ):
        publish_trained(project)  # in a pulled clone, so that there is a version to roll back to
    staged = project.state / "candidate.skops"
    candidate.save(staged)
    outcome.version = History(project).publish(staged, "update", ranking(codes, new), batches)
    ledger.set_learned(project, batches)
    staged.unlink()
    outcome.status = "published"
    outcome.reason += (
        f" The new model is version {outcome.version}; `rarefold run` brings the report up to date."
    )
