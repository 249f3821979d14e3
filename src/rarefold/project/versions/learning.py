"""Training a model on further batches, judging it, and publishing it."""

import shutil
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rarefold.model.building import check_scale
from rarefold.model.rare_classifier import RareClassifier
from rarefold.parameters.params import Params
from rarefold.project.data.ledger import Batch, Entry
from rarefold.project.data.overlap import label_columns
from rarefold.project.data.rows import stored_batch, supplied_rows, with_batch, with_batches
from rarefold.project.data.split import TrainTestSplit, divide
from rarefold.project.layout import Project
from rarefold.project.run.assessment import Assessment
from rarefold.project.run.training import identities, learn_batches, train_model
from rarefold.project.versions import gate
from rarefold.project.versions.publishing import History
from rarefold.quality.profile import profile
from rarefold.schema.schema import Schema
from rarefold.schema.source import Source


@dataclass
class Candidate:
    """A model that has also learned `added`. It may go live unless there is an `objection`."""

    added: list[Batch]
    split: TrainTestSplit
    model: RareClassifier
    comparison: gate.Comparison
    objection: str


@dataclass
class Learner:
    """The project's rows and its live model, as an update finds them."""

    project: Project
    params: Params
    source: Source
    schema: Schema
    learned: list[Batch]
    live: gate.LiveModel

    @cached_property
    def known(self) -> pd.DataFrame:
        table = self.schema.conform(self.source.table)
        return with_batches(table, self.project, self.schema, self.learned)

    @cached_property
    def supplied(self) -> pd.DataFrame | None:
        return supplied_rows(self.project, self.params, self.schema)

    @cached_property
    def before(self) -> TrainTestSplit:
        return divide(self.known, self.schema, self.params, self.learned, self.supplied)

    def rows_with(self, added: list[Batch]) -> pd.DataFrame:
        rows = self.known
        for number, batch in enumerate(added, start=len(self.learned) + 1):
            rows = with_batch(
                rows, stored_batch(self.project, self.schema, batch), self.schema, number
            )
        return rows

    def _corrects(self, rows: pd.DataFrame) -> bool:
        labels = label_columns(self.schema)
        return not rows[labels].iloc[: len(self.known)].equals(self.known[labels])

    def candidate(self, added: list[Batch]) -> Candidate:
        params, rows, old = self.params, self.rows_with(added), self.live.model
        # A wrong label cannot be unlearned.
        mode = "retrain" if self._corrects(rows) else params.update.mode
        number = max((batch.update for batch in self.learned), default=0) + 1
        added = [
            replace(one, update=number, mode=mode, weight=params.update.new_weight) for one in added
        ]
        split = divide(rows, self.schema, params, [*self.learned, *added], self.supplied)
        if (
            mode == "incremental"
            and old.about_.get("fit") == identities(self.before, params)["fit"]
        ):
            model = learn_batches(old, split, params, split.later[-len(added) :])
        else:
            check_scale(params, np.bincount(split.first[split.schema.target]))
            model = train_model(split, params)
        comparison = gate.compare(self.live, model, split, params.update.metric)
        return Candidate(added, split, model, comparison, gate.objection(comparison, params.update))

    def best(self, waiting: list[Batch], new: Batch) -> tuple[Candidate, list[Candidate]]:
        """The model for the new batch, and those that show a waiting batch to be harmful.

        The harm is traced to its batch, so that a bad one takes no good one with it.
        """
        together = self.candidate([*waiting, new])
        if not together.objection or not waiting:
            return together, []
        best, harmful = self.candidate([new]), []
        for batch in [] if best.objection else waiting:
            batches = [*best.added[:-1], batch, new]
            tried = together if len(batches) == len(together.added) else self.candidate(batches)
            if tried.objection:
                harmful.append(tried)
            else:
                best = tried
        return best, harmful

    def publish(self, history: History, new: Candidate, checks: Any, decisions: list[Entry]) -> int:
        params, draft = self.params, self.project.state / "candidate"
        if new.split.later:  # the baselines would be refitted on every row
            params = params.changed({"evaluate.baselines": False})
        context = {
            "profile": profile(self.source, self.schema),
            "imputation": new.model.describe_imputation(),
            "checks": {"batch": checks},
            "synthetic": None,
        }
        try:
            assessment = Assessment(self.project, params, new.split, new.model, new.model.held_out)
            assessment.write(draft / "version", context)
            new.model.save(draft / "model.skops")
            return history.publish(draft / "model.skops", draft / "version", "update", decisions)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
