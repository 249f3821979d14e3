"""An unfitted model: the steps, folds and head that the parameters and the target call for."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from rarefold._core.errors import RarefoldError, warn
from rarefold._core.numerics import Array
from rarefold.model import building, value_building
from rarefold.model.alarm_limit import AlarmLimit
from rarefold.model.decision import Decision
from rarefold.model.event_rules import EVENT_RULES, as_fixed_threshold, check_event_rule
from rarefold.model.folds import default_folds
from rarefold.model.head import Head
from rarefold.model.held_out import HeldOut, quietly, score_held_out
from rarefold.model.incremental import FoldModels
from rarefold.model.spectrum_checks import with_chosen_kind
from rarefold.model.steps import LARGE_FROM_CELLS, Steps
from rarefold.model.unusual import DetectorScorer, SpectraOnly, Unusual, detector_for
from rarefold.model.value_head import ValueHead
from rarefold.model.value_steps import ValueSteps
from rarefold.parameters.params import Params, Threshold, flattened
from rarefold.regress.calibration import ValueCalibration
from rarefold.regress.scorer import ValueScorer, as_row_counts
from rarefold.schema.column import DATE, FREE_TEXT
from rarefold.schema.schema import Schema
from rarefold.schema.splits import Fold
from rarefold.schema.training_rows import TrainingRows


@dataclass
class FittedParts:
    """The steps fitted on all rows, with the scores that those rows got while held out."""

    steps: Steps
    held_out: HeldOut
    fold_models: FoldModels | None = None
    unusual: Unusual | None = None


@dataclass(frozen=True)
class Procedure(ABC):
    """Everything that decides how a model is fitted. `procedure_for` picks the subclass.

    Attributes
    ----------
    estimators : mapping
        Estimators that the user gave in place of named methods, by section of the parameters.
    """

    params: Params
    schema: Schema
    estimators: Mapping[str, Any] = field(default_factory=dict)

    head: ClassVar[type[Head]]

    @abstractmethod
    def _final_steps(self, schema: Schema, rows: TrainingRows) -> tuple[Any, Any]:
        """Return the unfitted encoder, and the unfitted scorer that takes its output."""

    @abstractmethod
    def fit(
        self,
        rows: TrainingRows,
        folds: list[Fold] | None = None,
        fitted_steps: Steps | None = None,
        keep_fold_models: bool = False,
    ) -> FittedParts:
        """Fit everything but the head.

        `folds` replace the default ones. `fitted_steps` are given when a project's stages have
        already fitted them on these rows.
        """

    def steps(self, rows: TrainingRows) -> Steps:
        """Return the unfitted steps for these real rows, or raise if a parameter cannot work."""
        params = self.params
        class_counts = np.bincount(rows.codes)
        building.check_options(params)
        building.check_scale(params, class_counts)
        self.threshold_rule(rows)  # a rule that these rows cannot support is refused before any fit
        schema = self.schema.with_rare_classes(class_counts)
        unfilled = schema.of_kind(DATE, FREE_TEXT)
        imputer = building.imputer(params, schema, self.estimators.get("impute"))
        if len(unfilled) == len(schema.columns):
            imputer = None
        context = building.context_of(imputer)
        encoder, scorer = self._final_steps(schema, rows)
        return Steps(
            classes=schema.classes,
            inputs=list(dict.fromkeys([*schema.columns, *context])),
            unfilled=unfilled,
            context=context,
            imputer=imputer,
            augmenter=building.augmenter(params),
            downsampler=building.downsampler(params),
            oversampler=building.oversampler(params, schema, self.estimators.get("oversample")),
            encoder=encoder,
            classifier=scorer,
        )

    def threshold_rule(self, rows: TrainingRows) -> Threshold:
        """Return the threshold rule, with any limit per period turned into a rate per row."""
        check_event_rule(self.params.train.threshold, self.schema)
        return building.threshold_rule(self.params, self.schema, rows)

    def fit_head(
        self, scores: Array, rows: TrainingRows, positions: Array, rule: Threshold
    ) -> Head:
        """Return the head for the scores that the rows at `positions` got while held out."""
        codes = rows.codes[positions]
        weights = None if rows.weights is None else rows.weights[positions]
        calibration = self.params.train.calibration
        if rule.rule in EVENT_RULES:
            # These rules read the rows' order in time, so they are settled here as a fixed value.
            calibrated = self.head.fit(scores, codes, calibration, Threshold(), weights)
            probabilities = calibrated.probabilities(scores)[:, 1]
            rule = as_fixed_threshold(rule, probabilities, rows.take(positions), self.schema)
        return self.head.fit(scores, codes, calibration, rule, weights)

    def warn_if_too_few_rows(self, rule: Threshold, codes: Array) -> None:  # noqa: B027
        """Warn if the held-out rows, with these class indices, are too few for the rule."""

    def allows_processes(self, rows: TrainingRows) -> bool:
        """Return whether fits on these rows may run side by side in other processes.

        A large table already uses threads, and only one process may open a GPU. A user's own class
        may use either, and another process may be unable to import it.
        """
        if self.params.class_paths() or rows.X.size > LARGE_FROM_CELLS:
            return False
        if self.params.oversample.method != "autoencoder":
            return True
        from rarefold.sampling.network import usable_accelerator  # it imports torch

        options = self.params.oversample.options.get("autoencoder", {})
        with quietly():
            return usable_accelerator(options.get("accelerator", "auto")) == "cpu"


class ClassifierProcedure(Procedure):
    """A classifier, calibrated and given a threshold on cross-validated scores."""

    head: ClassVar[type[Head]] = Decision

    def _final_steps(self, schema: Schema, rows: TrainingRows) -> tuple[Any, Any]:
        encoder = building.encoder(self.params, schema)
        estimator = self.estimators.get("train")
        return encoder, building.classifier(self.params, schema, np.bincount(rows.codes), estimator)

    def fit(
        self,
        rows: TrainingRows,
        folds: list[Fold] | None = None,
        fitted_steps: Steps | None = None,
        keep_fold_models: bool = False,
    ) -> FittedParts:
        if folds is None:
            folds = default_folds(self.params, self.schema, rows)
        has_weight = rows.has_weight
        folds = [(train[has_weight[train]], test[has_weight[test]]) for train, test in folds]
        folds = [(train, test) for train, test in folds if len(test)]
        weighted_rows = rows.with_weight()
        unfitted = self.steps(weighted_rows)
        fold_steps: list[Steps] | None = [] if keep_fold_models else None
        held_out = score_held_out(unfitted, rows, folds, fold_steps)
        if not held_out.had_comparisons:
            # The calibration would not suit a model with strong features that the folds lacked.
            unfitted.encoder.set_params(compared=())
            if fitted_steps and fitted_steps.encoder.comparisons:
                fitted_steps = None
        parts = FittedParts(fitted_steps or unfitted.fit(weighted_rows), held_out)
        if held_out.shares is not None:
            parts.steps.classifier.estimator_.shares_ = held_out.shares
        if fold_steps:
            parts.fold_models = FoldModels(fold_steps, [test for _, test in folds])
        if self.schema.spectrum:
            schema = self.schema.with_rare_classes(np.bincount(weighted_rows.codes))
            schema = with_chosen_kind(schema, parts.steps.encoder)
            parts.unusual = Unusual.fit(schema, weighted_rows, self.params.train.spectra.resolution)
        return parts

    def warn_if_too_few_rows(self, rule: Threshold, codes: Array) -> None:
        n_majority = int((~np.isin(codes, self.schema.rare)).sum())
        rate = rule.max_false_alarm_rate
        if rule.rule == "false_alarm_rate" and 0 < rate * n_majority < 1:
            warn(
                f"{n_majority:,} ordinary rows cannot show a false-alarm rate of {rate:.2g}, so "
                f"later rows may have up to about {1 / n_majority:.2g}. It takes about "
                f"{1 / rate:,.0f} rows."
            )


class ValueProcedure(ClassifierProcedure):
    """A regressor, whose cross-validated errors give each row a distribution."""

    head = ValueHead

    def _final_steps(self, schema: Schema, rows: TrainingRows) -> tuple[Any, Any]:
        for key in ("class_weight", "calibration"):
            if getattr(self.params.train, key) != getattr(Params().train, key):
                raise RarefoldError(f"train.{key} is for classes, and not for a model of values.")
        regressor = value_building.regressor(self.params, self.estimators)
        scorer = ValueScorer(regressor, *value_building.scale_and_support(rows, schema))
        return building.encoder(self.params, schema), scorer

    def steps(self, rows: TrainingRows) -> Steps:
        assert self.schema.cut is not None
        return ValueSteps(**vars(super().steps(rows)), direction=self.schema.cut.direction)

    def fit_head(
        self, scores: Array, rows: TrainingRows, positions: Array, rule: Threshold
    ) -> Head:
        held_out = rows.take(positions)
        calibration = ValueCalibration(*value_building.scale_and_support(rows, self.schema)).fit(
            scores,
            value_building.values_of(held_out, self.schema),
            as_row_counts(held_out.weights, len(held_out)),
        )
        assert self.schema.cut is not None
        head = ValueHead(calibration, self.schema.cut)
        if rule.rule in EVENT_RULES:
            rule = as_fixed_threshold(rule, head.probabilities(scores)[:, 1], held_out, self.schema)
        return head.with_threshold(scores, held_out.codes, rule, held_out.weights)


class DetectorProcedure(Procedure):
    """A detector of spectra that are unlike the background, with a limit on its false alarms."""

    head = AlarmLimit

    def _final_steps(self, schema: Schema, rows: TrainingRows) -> tuple[Any, Any]:
        self._refuse_keys_that_need_labels()
        rule = self.threshold_rule(rows)
        if rule.rule != "false_alarm_rate" or not 0 < rule.max_false_alarm_rate <= 0.5:
            raise RarefoldError(
                "With background alone, train.threshold.rule must be false_alarms_per, or "
                "false_alarm_rate with a rate above 0 and at most 0.5."
            )
        resolution = self.params.train.spectra.resolution
        detector = detector_for(schema, rule.max_false_alarm_rate, resolution)
        return SpectraOnly(schema.channels, schema.live_time), DetectorScorer(detector)

    def _refuse_keys_that_need_labels(self) -> None:
        """Raise if a key of `train` or `oversample` is set that a detector would ignore."""
        train = self.params.train
        usable = {
            "train.threshold": train.threshold.model_dump(),
            "train.spectra.resolution": train.spectra.resolution,
        }
        allowed = flattened(Params().changed(usable).to_dict())
        for key, value in flattened(self.params.to_dict()).items():
            needs_labels = key.startswith(("train.", "oversample."))
            if needs_labels and not key.endswith(".options") and value != allowed[key]:
                raise RarefoldError(
                    f"{key} needs rare rows, and data.background says there are none."
                )

    def fit(
        self,
        rows: TrainingRows,
        folds: list[Fold] | None = None,
        fitted_steps: Steps | None = None,
        keep_fold_models: bool = False,
    ) -> FittedParts:
        """Fit the detector. It holds out consecutive periods by itself, so `folds` is ignored."""
        steps = fitted_steps or self.steps(rows).fit(rows)
        return FittedParts(steps, HeldOut(rows.time_order(), steps.classifier.held_out_scores))


# The procedure for each kind of target.
PROCEDURES: dict[str, type[Procedure]] = {
    "classes": ClassifierProcedure,
    "cut": ClassifierProcedure,
    "events": ClassifierProcedure,
    "follow_up": ClassifierProcedure,
    "background": DetectorProcedure,
    "value": ValueProcedure,
}


def procedure_for(
    params: Params, schema: Schema, estimators: Mapping[str, Any] | None = None
) -> Procedure:
    """Return the procedure for the schema's target."""
    return PROCEDURES[schema.target_kind](params, schema, estimators or {})


def build_steps(
    params: Params, schema: Schema, rows: TrainingRows, given: Mapping[str, Any] | None = None
) -> Steps:
    """Return the unfitted steps for these real rows. `given` has the user's estimators."""
    return procedure_for(params, schema, given).steps(rows)
