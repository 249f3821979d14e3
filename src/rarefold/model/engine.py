"""The model's core, which fits and scores conformed rows for the rest of the library.

Conformed rows are the output of `Schema.conform`: they have the training columns and dtypes.
"""

from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from rarefold._core.environment import library_versions
from rarefold._core.errors import RarefoldError, warn
from rarefold._core.numerics import Array
from rarefold.history.examples import later_examples
from rarefold.history.state import History
from rarefold.model.alarm_limit import AlarmLimit
from rarefold.model.decision import worth_an_alarm
from rarefold.model.equation import equation_table
from rarefold.model.head import Head
from rarefold.model.held_out import HeldOut
from rarefold.model.incremental import FoldModels
from rarefold.model.odds_intervals import record_intervals
from rarefold.model.procedure import Procedure, procedure_for
from rarefold.model.spectrum_checks import InstrumentWatch, SpectrumChecks, with_chosen_kind
from rarefold.model.steps import Steps, describe_imputer, fitting_on, working_on
from rarefold.model.terms import is_readable
from rarefold.model.unusual import Unusual
from rarefold.model.value_building import values_of
from rarefold.model.value_head import LEVELS, ValueHead
from rarefold.parameters.params import Params
from rarefold.schema.batch_check import BatchCheck
from rarefold.schema.schema import Schema
from rarefold.schema.splits import Fold
from rarefold.schema.training_rows import TrainingRows

# The sections of the parameters that a model records in `about_`.
RECORDED_SECTIONS = ("seed", "impute", "manifold-augment", "oversample", "train")
# Two series that are read at the same times repeat half of them. One series repeats only a few.
MAX_SHARED_TIMES = 0.3


class ModelEngine:
    """The part of a model that works on rows which its schema has already conformed.

    `TableModel` adds scikit-learn's interface for raw tables. Code outside this package uses
    the methods here, and never reads `steps_`, `decision_`, `unusual_` or `fold_models_`.
    Classes are in the order of `schema_.classes` throughout. The head (`decision_`) is the last
    part, which turns the steps' scores into probabilities and predicted classes.
    """

    n_jobs: int | None
    schema_: Schema
    steps_: Steps
    decision_: Head
    unusual_: Unusual | None
    spectrum_checks_: SpectrumChecks | None = None
    fold_models_: FoldModels | None
    history_: History | None
    about_: dict[str, Any]
    version_: int | None
    _held_out: HeldOut | None

    def _fit(
        self,
        procedure: Procedure,
        rows: TrainingRows,
        folds: list[Fold] | None = None,
        fitted_steps: Steps | None = None,
        keep_fold_models: bool = False,
        history: History | None = None,
    ) -> None:
        """Fit the steps and then the head. Every fit of a whole model comes through here."""
        with fitting_on(rows.X, self.n_jobs):
            parts = procedure.fit(rows, folds, fitted_steps, keep_fold_models)
        weighted_rows = rows.with_weight()
        self.schema_ = procedure.schema.described(weighted_rows.X, weighted_rows.codes)
        self.schema_ = with_chosen_kind(self.schema_, parts.steps.encoder)
        with fitting_on(rows.X, self.n_jobs):
            record_intervals(self.schema_, parts.steps, weighted_rows)
            resolution = procedure.params.train.spectra.resolution
            self.spectrum_checks_ = SpectrumChecks.fit(self.schema_, weighted_rows, resolution)
        self.steps_ = parts.steps
        self.history_ = history
        self.unusual_ = parts.unusual
        self.fold_models_ = parts.fold_models
        self._fit_head(procedure.params, rows, parts.held_out)
        self._warn_if_series_are_mixed(rows.X)

    def _warn_if_series_are_mixed(self, rows: pd.DataFrame) -> None:
        """Warn if gaps are filled along one series, although many of its rows share a time."""
        is_one_series = self.steps_.context == [self.schema_.time]
        if is_one_series and rows[self.schema_.time].duplicated().mean() >= MAX_SHARED_TIMES:
            warn(
                "Gaps are filled from the neighbouring rows in time, and many rows share a time. "
                "If they are of several machines or patients, name that column as data.entity, or "
                "one's gap is filled from another's value."
            )

    def _fit_head(
        self, params: Params, rows: TrainingRows, held_out: HeldOut, thresholds: Array | None = None
    ) -> None:
        """Fit the head on the held-out scores, and record how it does on them."""
        procedure = procedure_for(params, self.schema_)
        rule = procedure.threshold_rule(rows)
        codes = rows.codes[held_out.positions]
        self.decision_ = procedure.fit_head(held_out.scores, rows, held_out.positions, rule)
        if thresholds is not None:
            self.decision_.thresholds = thresholds
        self._held_out = held_out
        procedure.warn_if_too_few_rows(rule, codes)
        sections = params.to_dict()
        self.version_ = None
        self.about_ = {
            "inputs": self.steps_.inputs,
            "params": {name: sections[name] for name in RECORDED_SECTIONS},
            "versions": library_versions(),
        }
        probabilities = self.calibrate(held_out.scores)
        amounts = rows.X.iloc[held_out.positions] if self.weighs_amounts else None
        predicted = self.decide(probabilities, amounts)
        is_weighted = self.schema_.follow_up and rows.weights is not None
        weights = np.asarray(rows.weights)[held_out.positions] if is_weighted else None
        metrics = self.schema_.target_type.metrics(codes, probabilities, predicted, 1.0, weights)
        self.about_ |= {
            "cross_validation": metrics,
            "alarm_share": float(
                np.average(np.isin(predicted, self.schema_.rare), weights=weights)
            ),
        }
        if self.schema_.predicts_value:
            values = values_of(rows.with_weight(), self.schema_)
            self.about_["without_skill"] = [values.mean(), *np.quantile(values, LEVELS).tolist()]

    def decided_again(
        self, params: Params, rows: TrainingRows, held_out: HeldOut, thresholds: Array | None = None
    ) -> Self:
        """Return a copy that is recalibrated and given new thresholds, without refitting its steps.

        `params` has the calibration method and threshold rule, and `held_out` has the out-of-fold
        scores of `rows`. Any `thresholds` are taken in place of the rule's.
        """
        model = copy(self)
        model._fit_head(params, rows, held_out, thresholds)
        return model

    def learned_further(
        self, params: Params, schema: Schema, rows: TrainingRows, batches: list[Array]
    ) -> Self:
        """Return a copy whose incremental classifier has also learned these batches.

        Each batch is given as positions in `rows`. The folds' models learn the batches too, so
        that all of `rows` can calibrate the copy.
        """
        assert self.fold_models_ is not None
        model = copy(self)
        model.schema_ = replace(self.schema_, training_share=schema.training_share)
        with fitting_on(rows.X, self.n_jobs):
            model.steps_, model.fold_models_ = self.fold_models_.learned_further(
                self.steps_, rows, batches, params.seed
            )
            held_out = model.fold_models_.held_out(rows)
        return model.decided_again(params, rows, held_out)

    @property
    def held_out(self) -> HeldOut | None:
        """The training rows' cross-validated scores. A model's file does not keep them."""
        return self._held_out

    def with_history(self, rows: pd.DataFrame, codes: Array | None = None) -> pd.DataFrame:
        """Return conformed rows with their history columns, which a model of entities needs.

        A row's history is the model's, and the earlier of these rows. With `codes`, the rows' own
        labels, it also has those that were known by its time.
        """
        if self.history_ is None:
            return rows
        return pd.concat([rows, self.history_.columns_for(rows, self.schema_, codes)], axis=1)

    def examples(self, rows: pd.DataFrame, log: pd.DataFrame | None = None) -> pd.DataFrame:
        """Return the conformed, labelled rows on which the model can be judged.

        Entities' rows get their history and their outcomes, with the events of any `log`.
        """
        return later_examples(rows, self.schema_, self.history_, log)

    def scores(self, rows: pd.DataFrame) -> Array:
        """Return the uncalibrated scores of conformed rows."""
        with working_on(rows, self.n_jobs):
            return self.steps_.scores(rows)

    def calibrate(self, scores: Array) -> Array:
        """Return the probabilities for uncalibrated scores."""
        return self.decision_.probabilities(scores)

    def ranking(self, scores: Array) -> Array:
        """Return uncalibrated scores as plain numbers that are higher for a rare row."""
        return self.decision_.ranking(scores)

    def forecasts(self, scores: Array) -> Array:
        """Return each row's expected value and its quantiles. A classifier gives no column."""
        return self.decision_.forecasts(scores)

    def values(self, scores: Array, levels: Array, limits: Array) -> Array:
        """Return each row's expected value, its quantiles, and its chances of passing limits."""
        assert isinstance(self.decision_, ValueHead)
        return self.decision_.answers(
            scores,
            lambda rows: np.column_stack(
                [rows.mean(), rows.quantiles(levels), rows.exceedance(limits)]
            ),
        )

    def probabilities(self, rows: pd.DataFrame) -> Array:
        """Return the calibrated probabilities of conformed rows."""
        if not len(rows):
            return np.empty((0, len(self.schema_.classes)))
        return self.calibrate(self.scores(rows))

    def decide(self, probabilities: Array, rows: pd.DataFrame | None = None) -> Array:
        """Return the index of the class that the model predicts for each row of probabilities.

        With `data.amount`, the cost rule reads what each of the conformed `rows` is worth.
        """
        if rows is None or not self.weighs_amounts:
            return self.decision_.predict(probabilities)
        cost = self.about_["params"]["train"]["threshold"]["false_alarm_cost"]
        return worth_an_alarm(probabilities, self.schema_.rare, self.schema_.amounts(rows), cost)

    @property
    def weighs_amounts(self) -> bool:
        """Whether each row has its own threshold, from the cost rule and its amount."""
        has_amount = self.schema_.amount is not None
        return has_amount and self.about_["params"]["train"]["threshold"]["rule"] == "cost"

    def prepare(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return conformed rows with missing values imputed and any noise columns added."""
        with working_on(rows, self.n_jobs):
            return self.steps_.prepare(rows)

    def prepared_probabilities(self, prepared: pd.DataFrame) -> Array:
        """Return the calibrated probabilities of rows from `prepare`."""
        with working_on(prepared, self.n_jobs):
            return self.calibrate(self.steps_.prepared_scores(prepared))

    def feature_matrix(self, prepared: pd.DataFrame) -> Array:
        """Return the numbers that the classifier sees for rows from `prepare`."""
        return self.steps_.encoder.transform(prepared)

    def unusual_rows(self, rows: pd.DataFrame, alarms: Array) -> Array | None:
        """Return whether each spectrum is unlike every class, or None if the model cannot tell."""
        return None if self.unusual_ is None else self.unusual_(rows, alarms)

    def spectrum_contents(self, rows: pd.DataFrame) -> tuple[Array | None, Array | None]:
        """Return whether each spectrum is unknown, and its sources. Either may be None."""
        if self.spectrum_checks_ is None or self.spectrum_checks_.unknown is None:
            return None, None
        scores, sources = self.spectrum_checks_.contents(rows)
        return scores > 1, sources

    def batch_check(self) -> BatchCheck:
        """Return a new check of whether later rows resemble the training rows."""
        check = BatchCheck(self.schema_, self.about_.get("alarm_share"))
        check.instrument = self.spectrum_checks_ and InstrumentWatch(self.spectrum_checks_)
        return check

    def require_usable(self) -> None:
        """Raise if the model is one of the paper's experiments with added noise."""
        if n_added := self.steps_.augmenter.n_added_:
            raise RarefoldError(
                f"This model is an experiment: it was trained with {n_added} columns of pure "
                "noise, which make it worse on purpose. Set manifold-augment.p to 0 and run again."
            )

    @property
    def columns(self) -> list[str]:
        """The columns that the steps read: the features and, for interpolation, time and group."""
        return list(self.steps_.inputs)

    @property
    def given_columns(self) -> list[str]:
        """The columns of the user's table that the model reads, for its steps or its history."""
        schema = self.schema_
        if not schema.timeline:
            return self.columns
        return list(schema.needed(context=self.reads_neighbours))

    @property
    def reads_neighbours(self) -> bool:
        """Whether imputation reads neighbouring rows, so that a file cannot be scored in chunks."""
        return bool(self.steps_.context)

    @property
    def columns_following_time(self) -> list[str]:
        """The columns that were left out because they only rise or fall with time."""
        return list(self.steps_.encoder.following_time_)

    @property
    def class_thresholds(self) -> Array:
        """For each class, the probability from which it can be predicted."""
        return self.decision_.thresholds

    @property
    def alarm_limit(self) -> tuple[float, float]:
        """A detector's limit on its score, and the false-alarm rate that it was set for."""
        assert isinstance(self.decision_, AlarmLimit)
        return self.decision_.limit, self.decision_.rate

    @property
    def is_readable(self) -> bool:
        """Whether the classifier is of a kind that has an `equation`."""
        return is_readable(self.steps_)

    def equation(self) -> pd.DataFrame:
        """Return a `logistic_regression` or `additive` model as terms in the table's own units.

        A row's terms add up to its calibrated log-odds of `pos_label_`. The frame is indexed by
        term: "intercept", and then the columns. It has each term's `coefficient`, its `odds_ratio`
        with the `low` and `high` of a 95% interval, the `kind` of term, its `variable` and `value`,
        what is used `if_missing`, and a `note`.
        """
        check_is_fitted(self, "steps_")
        self.require_usable()
        return equation_table(self.schema_, self.steps_, self.decision_)

    def describe_imputation(self) -> dict[str, Any]:
        """Return the imputation method, why it was chosen, and details such as its convergence."""
        return describe_imputer(self.steps_.imputer, self.about_["params"]["impute"]["method"])

    def describe_spectrum(self) -> str:
        """Return a phrase for how the channels of a spectrum are treated."""
        return str(self.steps_.encoder.spectrum_)
