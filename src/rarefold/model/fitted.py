"""`FittedModel`: the parts of a trained model, and what it answers for conformed rows.

Conformed rows are the output of `Schema.conform`: they have the training columns and dtypes.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array
from rarefold._core.parallel import working_on
from rarefold.explanation.explainer import Explainer, typical_value
from rarefold.history.features import late_column
from rarefold.history.state import History
from rarefold.metrics.predictions import HeldOutPredictions
from rarefold.model.held_out import CrossFit, FoldModels
from rarefold.model.probe import probe_rows
from rarefold.schema.batch_check import BatchCheck
from rarefold.schema.schema import Schema
from rarefold.steps.capacity import TOP_PER
from rarefold.steps.equation import equation_table
from rarefold.steps.heads import Head
from rarefold.steps.lateness import Lateness
from rarefold.steps.spectrum_checks import InstrumentWatch, SpectrumChecks, Unusual
from rarefold.steps.steps import Steps, describe_imputer
from rarefold.tasks.base import Task
from rarefold.tasks.registry import task_of

# Building the Shapley-value explainer of a fitted model.

# Keeps the log-odds finite where a probability has rounded to 0 or 1.
MIN_PROBABILITY = 1e-15


def odds_explainer(
    schema: Schema, steps: Steps, probabilities: Callable[[pd.DataFrame], Array], codes: list[int]
) -> Explainer:
    """Return the explainer of the log-odds that a row is in any of the classes `codes`.

    `probabilities` gives those of prepared rows. The baseline is the `typical_row`.
    """

    def log_odds(prepared: pd.DataFrame) -> Array:
        by_class = probabilities(prepared)
        sides = by_class[:, codes].sum(axis=1), np.delete(by_class, codes, axis=1).sum(axis=1)
        chosen, rest = np.log(np.maximum(sides, MIN_PROBABILITY))
        return chosen - rest

    explainer = Explainer(schema, typical_row(schema, steps), log_odds)
    explainer.comparisons = steps.encoder.comparisons
    return explainer


def typical_row(schema: Schema, steps: Steps) -> pd.DataFrame:
    """Return one prepared row with each column's typical training value."""
    # A probe row supplies the dtypes. The imputer fills any typical value that is not recorded.
    probe = schema.conform(pd.DataFrame(probe_rows(schema))).iloc[:1]
    typical_values = {name: typical_value(column) for name, column in schema.columns.items()}
    row = pd.DataFrame([{name: typical_values.get(name, probe[name].iloc[0]) for name in probe}])
    dtypes = {name: dtype for name, dtype in probe.dtypes.items() if dtype != row[name].dtype}
    return steps.prepare(row.astype(dtypes))


# `FittedModel`: the parts of a trained model, and what it answers for conformed rows.


@dataclass(eq=False, repr=False)
class FittedModel:
    """A trained model, as plain data. Classes are in the order of `schema.classes` throughout.

    Attributes
    ----------
    schema : Schema
        The columns, and what they held in training.
    steps : Steps
        From conformed rows to uncalibrated scores.
    head : Head
        From those scores to probabilities, predicted classes and any forecasts of a value.
    history : History, optional
        For entities, what their rows have shown so far.
    unusual, spectrum_checks : optional
        For spectra, the detectors of those that are unlike training.
    fold_models : FoldModels, optional
        The fitted steps of each fold.
    about : dict
        The parameters, library versions and cross-validated metrics.
    version : int, optional
        Its number in the project that published it.
    estimator : dict
        What `load_model` needs to give it as a scikit-learn estimator: the `settings` of a project,
        or the arguments, classes and input names of the estimator that fitted it.
    cross_fit : CrossFit, optional
        The training rows' held-out scores and predictions. A model's file does not keep them.
    n_jobs : int, optional
        The most cores to score on.
    lateness : Lateness, optional
        For entities, what the scores are worth when labels are late.
    """

    schema: Schema
    steps: Steps
    head: Head
    history: History | None = None
    unusual: Unusual | None = None
    spectrum_checks: SpectrumChecks | None = None
    fold_models: FoldModels | None = None
    about: dict[str, Any] = field(default_factory=dict)
    version: int | None = None
    estimator: dict[str, Any] = field(default_factory=dict)
    cross_fit: CrossFit | None = None
    n_jobs: int | None = None
    lateness: Lateness | None = None
    # On a wide table an explainer takes seconds to build.
    _explainers: dict[tuple[int, ...], Explainer] = field(default_factory=dict, init=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_explainers": {}}

    @cached_property
    def task(self) -> Task:
        return task_of(self.schema)

    @property
    def rule(self) -> dict[str, Any]:
        """The keys of `train.threshold`."""
        return self.about["params"]["train"]["threshold"]

    def scores(self, rows: pd.DataFrame) -> Array:
        """Return the uncalibrated scores of conformed rows."""
        return self.prepared_scores(self.prepare(rows))

    def probabilities(self, rows: pd.DataFrame) -> Array:
        """Return the calibrated probabilities of conformed rows."""
        if not len(rows):
            return np.empty((0, len(self.schema.classes)))
        return self.head.probabilities(self.scores(rows))

    def decide(self, probabilities: Array, rows: pd.DataFrame | None = None) -> Array:
        """Return the index of the class that the model predicts for each row of probabilities.

        With `data.amount`, the cost rule reads what each of the conformed `rows` is worth.
        """
        return self.task.decide(self.head, self.rule, probabilities, rows)

    def is_rare(self, codes: Array) -> Array:
        """Return whether each class index is that of a rare class."""
        return np.isin(codes, self.schema.rare)

    @property
    def threshold(self) -> float | None:
        """The probability from which the rare one of two classes is predicted, if there is one."""
        has_one = len(self.schema.classes) == 2 and not self.task.weighs_amounts(self.rule)
        return float(self.head.thresholds[1]) if has_one and self.rule["rule"] != TOP_PER else None

    def predictions_for(self, rows: pd.DataFrame, units: Array) -> HeldOutPredictions:
        """Return the predictions for examples that it has not learned, in these split groups."""
        scores = self.scores(rows)
        probabilities = self.head.probabilities(scores)
        return HeldOutPredictions(
            rows,
            rows[self.schema.target].to_numpy(),
            self.task.cases(rows, units),
            probabilities,
            self.decide(probabilities, rows),
            self.schema.rare,
            self.head.forecasts(scores),
        )

    def without_each_fold(self) -> list[tuple["FittedModel", Array]]:
        """Return the model of each fold that has a head, with the positions of its test rows."""
        if not (self.fold_models and self.cross_fit):
            return []
        folds = self.fold_models
        return [
            (
                replace(self, steps=folds.steps[fold].with_member_weights(weights), head=head),
                folds.held[fold],
            )
            for fold, (weights, head) in self.cross_fit.by_fold.items()
            if fold < len(folds.steps)
        ]

    def prepare(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return conformed rows with missing values imputed and any noise columns added."""
        with working_on(rows, self.n_jobs):
            return self.steps.prepare(rows)

    def prepared_scores(self, prepared: pd.DataFrame) -> Array:
        """Return the uncalibrated scores of rows from `prepare`."""
        with working_on(prepared, self.n_jobs):
            scores = self.steps.prepared_scores(prepared)
        if not (self.lateness and self.schema.timeline):
            return scores
        return self.lateness(scores, prepared[late_column(self.schema.timeline)].to_numpy())

    def prepared_probabilities(self, prepared: pd.DataFrame) -> Array:
        """Return the calibrated probabilities of rows from `prepare`."""
        return self.head.probabilities(self.prepared_scores(prepared))

    def explainer(self, codes: list[int] | None = None) -> Explainer:
        """Return the explainer of the log-odds of these classes, by default the rare ones."""
        if not self.head.gives_odds:
            raise RarefoldError(
                "A model of background alone gives no odds, so there are none to explain."
            )
        codes = codes or self.schema.rare
        if (key := tuple(codes)) not in self._explainers:
            parts = self.schema, self.steps, self.prepared_probabilities
            self._explainers[key] = odds_explainer(*parts, codes)
        return self._explainers[key]

    def batch_check(self) -> BatchCheck:
        """Return a new check of whether later rows resemble the training rows."""
        is_ranked = self.rule["rule"] == TOP_PER  # few alarms then say nothing of the rows
        check = BatchCheck(self.schema, None if is_ranked else self.about.get("alarm_share"))
        check.instrument = self.spectrum_checks and InstrumentWatch(self.spectrum_checks)
        return check

    def checked(self, rows: pd.DataFrame, is_rare: Array) -> BatchCheck:
        """Return the batch check of labelled rows, as scoring them would make it.

        A history is not worked out for this, so there the labels stand in for the alarms.
        """
        check = self.batch_check()
        if self.history or self.schema.is_spectrum or rows.empty:
            check.alarm_share = None
        else:
            is_rare = self.is_rare(self.decide(self.probabilities(rows), rows))
        check.add(rows, is_rare)
        return check

    def require_usable(self) -> None:
        """Raise if the model is one of the paper's experiments with added noise."""
        if n_added := self.steps.augmenter.n_added_:
            raise RarefoldError(
                f"This model is an experiment: it was trained with {n_added} columns of pure "
                "noise, which make it worse on purpose. Set manifold-augment.p to 0 and run again."
            )

    @property
    def given_columns(self) -> list[str]:
        """The columns of the user's table that the model reads, for its steps or its history."""
        if self.history is None:
            return list(self.steps.inputs)
        return list(self.schema.needed(context=self.reads_neighbours))

    @property
    def reads_neighbours(self) -> bool:
        """Whether imputation reads neighbouring rows, so that a file cannot be scored in chunks."""
        return bool(self.steps.context)

    def equation(self) -> pd.DataFrame:
        """Return a model that can be read as the table of `RareClassifier.equation`."""
        self.require_usable()
        return equation_table(self.schema, self.steps, self.head)

    def describe_imputation(self) -> dict[str, Any]:
        """Return the imputation method, why it was chosen, and details such as its convergence."""
        return describe_imputer(self.steps.imputer, self.about["params"]["impute"]["method"])
