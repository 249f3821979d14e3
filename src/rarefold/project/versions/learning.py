"""Training a candidate model on new batches, comparing it with the live one, and publishing it."""

import shutil
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rarefold.model.building import check_scale
from rarefold.model.table_model import TableModel
from rarefold.parameters.params import Params
from rarefold.project.data.ledger import Batch, Entry
from rarefold.project.data.overlap import label_columns
from rarefold.project.data.rows import (
    read_log,
    read_test_file,
    stored_batch,
    with_batch,
    with_batches,
)
from rarefold.project.data.split import TrainTestSplit, split_train_test
from rarefold.project.layout import Project
from rarefold.project.run.assessment import Assessment
from rarefold.project.run.fits import Fits
from rarefold.project.run.training import fits_learned_further, identities, train_fits
from rarefold.project.versions import gate
from rarefold.project.versions.publishing import History
from rarefold.quality.profile import profile
from rarefold.schema.schema import Schema
from rarefold.schema.source import Source


@dataclass
class Candidate:
    """A model that has also learned the batches in `added`, and how it compares with the live one.

    `objection` is the reason to decline it. If that is empty, the model may be published.
    """

    added: list[Batch]
    split: TrainTestSplit
    fits: Fits
    comparison: gate.Comparison
    objection: str

    @property
    def model(self) -> TableModel:
        """Return the model that would be published."""
        return self.fits.published.model


@dataclass
class Learner:
    """The trainer of an update's candidate models, with the project's data and its live model.

    `source` is the project's own table, and `learned` lists the live model's batches.
    """

    project: Project
    params: Params
    source: Source
    schema: Schema
    learned: list[Batch]
    live: gate.LiveModel

    @cached_property
    def known(self) -> pd.DataFrame:
        """Return the conformed rows of the project's table and of the batches already learned."""
        table = self.schema.conform(self.source.table)
        return with_batches(table, self.project, self.schema, self.learned)

    @cached_property
    def supplied(self) -> pd.DataFrame | None:
        """Return the conformed rows of `data.test`, or None without such a file."""
        return read_test_file(self.project, self.params, self.schema)

    @cached_property
    def log(self) -> pd.DataFrame | None:
        """Return the conformed events of `data.events`, or None without such a file."""
        return read_log(self.project, self.params, self.schema)

    def _split(self, rows: pd.DataFrame, batches: list[Batch]) -> TrainTestSplit:
        return split_train_test(rows, self.schema, self.params, batches, self.supplied, self.log)

    @cached_property
    def before(self) -> TrainTestSplit:
        """Return the train/test split of the known rows, before any new batch is added."""
        return self._split(self.known, self.learned)

    def rows_with(self, added: list[Batch]) -> pd.DataFrame:
        """Return the known rows with the label corrections and new rows of these stored batches."""
        rows = self.known
        for number, batch in enumerate(added, start=len(self.learned) + 1):
            batch_rows = stored_batch(self.project, self.schema, batch)
            rows = with_batch(rows, batch_rows, self.schema, number)
        return rows

    def _changes_known_labels(self, rows: pd.DataFrame) -> bool:
        labels = label_columns(self.schema)
        return not rows[labels].iloc[: len(self.known)].equals(self.known[labels])

    def candidate(self, added: list[Batch]) -> Candidate:
        """Train a model that also learns these batches, and compare it with the live model."""
        params = self.params
        live_model = self.live.model
        rows = self.rows_with(added)
        # An incremental learner cannot unlearn a wrong label.
        mode = "retrain" if self._changes_known_labels(rows) else params.update.mode
        update_number = max((batch.update for batch in self.learned), default=0) + 1
        added = [
            replace(batch, update=update_number, mode=mode, weight=params.update.new_weight)
            for batch in added
        ]
        split = self._split(rows, [*self.learned, *added])
        can_continue_live_model = (
            mode == "incremental"
            and live_model.about_.get("fit") == identities(self.before, params)["fit"]
        )
        if can_continue_live_model:
            fits = fits_learned_further(self.live.fits, split, params, len(added))
        else:
            check_scale(params, np.bincount(split.first[split.schema.target]))
            fits = train_fits(split, params)
        comparison = gate.compare(self.live, fits.tested.model, split, params.update.metric)
        return Candidate(added, split, fits, comparison, gate.objection(comparison, params.update))

    def best(self, waiting: list[Batch], new: Batch) -> tuple[Candidate, list[Candidate]]:
        """Return the candidate that learns the new batch and every harmless waiting batch.

        If the model of all the batches is declined, the waiting ones are added one at a time, so
        that a bad batch does not take good ones with it. The second result lists the candidates
        that were declined in that search. In each, the harmful batch is `added[-2]`.
        """
        together = self.candidate([*waiting, new])
        if not together.objection or not waiting:
            return together, []
        best = self.candidate([new])
        if best.objection:
            return best, []
        declined = []
        for batch in waiting:
            batches = [*best.added[:-1], batch, new]
            trial = together if len(batches) == len(together.added) else self.candidate(batches)
            if trial.objection:
                declined.append(trial)
            else:
                best = trial
        return best, declined

    def publish(self, history: History, new: Candidate, checks: Any, decisions: list[Entry]) -> int:
        """Write the candidate's report, make it the live model, and return its version number.

        The batch's `checks` go into the report, and `decisions` into the history.
        """
        params = self.params
        draft = self.project.state / "candidate"
        if new.split.later:  # an incremental update must not refit baselines on every row
            params = params.changed({"evaluate.baselines": False})
        context = {
            "profile": profile(self.source, self.schema, self.log),
            "imputation": new.fits.tested.model.describe_imputation(),
            "checks": {"batch": checks},
            "synthetic": None,
        }
        try:
            Assessment.of(self.project, params, new.split, new.fits).write(
                draft / "version", context
            )
            new.model.save(draft / "model.skops")
            return history.publish(draft / "model.skops", draft / "version", "update", decisions)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
