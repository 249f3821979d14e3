"""Training a candidate model on new batches, comparing it with the live one, and publishing it."""

import shutil
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import pandas as pd

from rarefold._core.parallel import fitting_on
from rarefold.model.fitting import Staged
from rarefold.model.live import MODEL
from rarefold.parameters.params import Params
from rarefold.project.data.examined import Examined
from rarefold.project.data.ledger import Batch, Entry
from rarefold.project.data.rows import BATCH, read_test_file, with_batches, with_events
from rarefold.project.data.split import TrainTestSplit, split_train_test
from rarefold.project.layout import Project
from rarefold.project.run.assessment import Assessment
from rarefold.project.run.stages.handover import check_imputed, resample_and_check
from rarefold.project.run.training import Trained, for_classifier, identities, train
from rarefold.project.versions import gate
from rarefold.project.versions.publishing import History
from rarefold.quality.suites import Check, failures
from rarefold.schema.schema import Schema
from rarefold.tasks.base import Task


@dataclass
class Candidate:
    """A model that has also learned the batches in `added`, and how it compares with the live one.

    `objection` is the reason to decline it. If that is empty, the model may be published. There is
    no model if its imputed or resampled rows failed their `checks`.
    """

    added: list[Batch]
    split: TrainTestSplit
    checks: dict[str, list[Check]]
    objection: str = ""
    trained: Trained | None = None
    comparison: gate.Comparison = field(default_factory=dict)


@dataclass
class Learner:
    """The trainer of an update's candidate models, with the project's data and its live model.

    `table` is the project's own, and `learned` lists the live model's batches. With `force`,
    the user insists that a batch's labels are right.
    """

    project: Project
    params: Params
    table: Examined
    learned: list[Batch]
    live: gate.LiveModel
    force: bool = False

    @property
    def task(self) -> Task:
        return self.table.task

    @property
    def schema(self) -> Schema:
        return self.task.schema

    @cached_property
    def known(self) -> pd.DataFrame:
        """Return the conformed rows of the project's table and of the batches already learned."""
        return with_batches(self.table.rows, self.project, self.task, self.learned)

    @cached_property
    def supplied(self) -> pd.DataFrame | None:
        """Return the conformed rows of `data.test`, or None without such a file."""
        return read_test_file(self.project, self.params, self.task)

    def log_with(self, added: list[Batch]) -> pd.DataFrame | None:
        """Return the events of `data.events`, of the learned batches and of these, or None."""
        return with_events(self.table.log, self.project, [*self.learned, *added])

    def _split(self, rows: pd.DataFrame, batches: list[Batch]) -> TrainTestSplit:
        log = with_events(self.table.log, self.project, batches)
        return split_train_test(
            rows, self.task, self.params, batches, self.supplied, log, self.table.left_out
        )

    @cached_property
    def before(self) -> TrainTestSplit:
        """Return the train/test split of the known rows, before any new batch is added."""
        return self._split(self.known, self.learned)

    def rows_with(self, added: list[Batch]) -> pd.DataFrame:
        """Return the known rows with the label corrections and new rows of these stored batches."""
        batches = [*self.learned, *added]
        known = self.known, len(self.learned)
        return with_batches(self.table.rows, self.project, self.task, batches, *known)

    def _changes_known_labels(self, rows: pd.DataFrame) -> bool:
        labels = self.task.label_columns
        return not rows[labels][rows[BATCH] <= len(self.learned)].equals(self.known[labels])

    def candidate(self, added: list[Batch]) -> Candidate:
        """Train a model that also learns these batches, and compare it with the live model."""
        params = self.params
        live_model = self.live.model
        rows = self.rows_with(added)
        corrects = self._changes_known_labels(rows)
        # An incremental learner cannot unlearn a wrong label.
        mode = "retrain" if corrects else params.update.mode
        update_number = max((batch.update for batch in self.learned), default=0) + 1
        added = [
            replace(batch, update=update_number, mode=mode, weight=params.update.new_weight)
            for batch in added
        ]
        split = self._split(rows, [*self.learned, *added])
        if corrects and not self.force and gate.has_random_corrections(self.live, self.known, rows):
            return Candidate(added, split, {}, f"{gate.RANDOM_LABELS} {gate.FORCE}")
        can_continue = (
            mode == "incremental"
            and live_model.about.get("fit") == identities(self.before, params)["fit"]
        )
        staged, checks = self._checked_steps(for_classifier(split, params).published, can_continue)
        if failed := failures([check for suite in checks.values() for check in suite]):
            reason = f"The new model's rows fail a check, so the old one stays. {' '.join(failed)}"
            return Candidate(added, split, checks, reason)
        earlier = self.live.trained if can_continue else None
        trained = train(for_classifier(split, params), params, staged, earlier)
        comparison = gate.compare(self.live, trained.tested, split, params)
        objection = gate.objection(comparison, params.update, self.force)
        return Candidate(added, split, checks, objection, trained, comparison)

    def _checked_steps(
        self, split: TrainTestSplit, continues: bool
    ) -> tuple[Staged | None, dict[str, list[Check]]]:
        """Do the work of the stages before `train`, and return it with their suites' results.

        A model that `continues` to learn keeps its imputer, and resamples nothing.
        """
        project, params = self.project, self.params
        rows = split.training_rows(split.train if continues else split.first)
        steps = self.live.model.steps if continues else split.task.steps(params, rows)
        before = [rows.X, split.test] if len(split.test) else [rows.X]
        with fitting_on(rows.X):
            filled = replace(rows, X=steps.fill(rows.X)) if continues else steps.fit_imputer(rows)
            after = [filled.X, *map(steps.fill, before[1:])]
            checks = {"imputed": check_imputed(project, params, steps, before, after)}
            if continues or failures(checks["imputed"]):
                return None, checks
            prepared = steps.fit_augmenter(filled)
            rows, _, checks["resampled"] = resample_and_check(
                project, params, split.task, steps, prepared
            )
        return (steps, rows), checks

    def best(
        self, waiting: list[list[Batch]], new: list[Batch]
    ) -> tuple[Candidate, list[tuple[list[Batch], Candidate]]]:
        """Return the candidate that learns a new file's batches and every harmless waiting file's.

        If the model of them all is declined, the waiting files are added one at a time, so that a
        bad one does not take good ones with it. The second result lists the batches that were
        declined in that search, each with its candidate.
        """
        together = self.candidate([*chain(*waiting), *new])
        if not together.objection or not waiting:
            return together, []
        best = self.candidate(new)
        if best.objection:
            return best, []
        declined = []
        for of_file in waiting:
            batches = [*best.added[: -len(new)], *of_file, *new]
            trial = together if len(batches) == len(together.added) else self.candidate(batches)
            if trial.objection:
                declined.append((of_file, trial))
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
        assert new.trained is not None
        context = {
            "profile": self.table.profile(),
            "imputation": new.trained.model.describe_imputation(),
            "checks": {"batch": checks, **new.checks},
            "synthetic": None,
        }
        try:
            Assessment(self.project, params, new.split, new.trained).write(
                draft / "report", context
            )
            new.trained.save(draft / "train")
            return history.publish(draft / "train" / MODEL, draft / "report", "update", decisions)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
