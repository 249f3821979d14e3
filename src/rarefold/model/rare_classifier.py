"""The model: what users, stages, updates and comparisons all fit."""

from copy import copy
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import check_consistent_length
from sklearn.utils.validation import check_is_fitted

from rarefold.environment import library_versions
from rarefold.errors import BatchWarning, RarefoldError, listing, require_choice, warn
from rarefold.explanation.explainer import Explainer
from rarefold.metrics import all_metrics
from rarefold.model import building, settings
from rarefold.model.decision import Decision
from rarefold.model.explaining import explainer_for
from rarefold.model.folds import choose_folds, own_folds
from rarefold.model.held_out import HeldOut, score_held_out
from rarefold.model.incremental import FoldModels
from rarefold.model.inputs import input_frame
from rarefold.model.labels import label_array, read_labels, read_weights
from rarefold.model.steps import Steps, fitting_on, working_on
from rarefold.model.unusual import Unusual
from rarefold.numerics import Array, without_columns
from rarefold.parameters.methods import INCREMENTAL
from rarefold.parameters.params import Params, Threshold
from rarefold.schema.batch_check import BatchCheck
from rarefold.schema.identifiers import NUMBERED, REPEATED
from rarefold.schema.infer import EMPTY, infer_columns
from rarefold.schema.schema import Schema
from rarefold.schema.source import frame_source, settings_of
from rarefold.splits import Fold
from rarefold.training_rows import TrainingRows

RECORDED_SECTIONS = ("seed", "impute", "manifold-augment", "oversample", "train")


class RareClassifier(ClassifierMixin, BaseEstimator):
    """Impute, rebalance, classify, calibrate and choose a threshold, on a raw table.

    The table is a pandas or polars frame, a dict of columns, a list of records or an array. It may
    have gaps, categories, free text, dates and durations. Identifiers are left out. The
    parameters take the values of their keys in `params.yaml`, and have the same defaults.

    Parameters
    ----------
    imputer : str or estimator, default="median"
        A method's name, the path of a class, or any scikit-learn imputer.
    sampler : str or estimator, default="none"
        The same, for any imbalanced-learn sampler.
    classifier : str or estimator, default="blend"
        The same, for any scikit-learn classifier. ``classifier__C`` works with a name too.
    class_weight : "balanced", dict, float or None, default="balanced"
        A number is the weight of a rare row against a common one.
    calibration : {"sigmoid", "isotonic"}, default="sigmoid"
        The curve from scores to probabilities.
    threshold : str, float or dict, default="balanced_accuracy"
        A rule, a fixed probability, or a rule with its settings, such as
        ``{"rule": "cost", "miss_cost": 20}``. On a loaded model it reads as `threshold_`.
    folds : int, default=5
        The calibration and the threshold come from the held-out rows of these folds.
    cv : int, str, splitter or list of folds, optional
        Takes the place of `folds`. The names are those of `split.method`.
    pos_label : label, optional
        Of two classes, the one that the threshold rule speaks of. By default the rarer.
    cut : str, optional
        For a target of numbers, those that make the rare class: ">150000", "<3" or "top 5%".
        The classes are then 0 and 1.
    settings : dict, optional
        Other keys of `params.yaml`, such as ``{"data.drop": ["bill"]}``. One that could have no
        effect here is refused.
    n_jobs : int, optional
        Threads, with -1 for every core. By default a large table gets every core.
    random_state : int, Generator or RandomState, default=0
        Every step's seed follows from it.

    Attributes
    ----------
    classes_ : ndarray
        The order of `predict_proba`'s columns. In a project's model the rare one of two is second.
    pos_label_ : label
        With two classes, the rare one.
    threshold_ : float or ndarray
        With two classes, `pos_label_` is predicted from this probability of it. With more, one
        threshold for each class.
    schema_ : Schema
        Each column's kind and what it held in training, the columns left out, and any cut.
    steps_ : Steps
        The fitted steps. `pipeline_` has them as a scikit-learn pipeline.
    unusual_ : Unusual or None
        For spectra, the detectors behind `is_unusual`.
    about_ : dict
        The parameters, library versions and cross-validated scores.
    version_ : int or None
        Its number in the project that published it.

    See Also
    --------
    load_model : Open a model that `save` or a project wrote.

    References
    ----------
    .. [1] C. Bellinger, C. Drummond and N. Japkowicz, "Beyond the Boundaries of SMOTE: A
       Framework for Manifold-Based Synthetically Oversampling", ECML PKDD 2016.

    Examples
    --------
    >>> table = pd.DataFrame({"dose": [*range(59), None], "site": ["a", "b", None] * 20})
    >>> label = ["ill"] * 10 + ["well"] * 50
    >>> model = RareClassifier(classifier="logistic_regression").fit(table, label)
    >>> model.predict(table.iloc[[0, 40]]).tolist()
    ['ill', 'well']
    """

    fold_models_: FoldModels | None

    def __init__(
        self,
        *,
        imputer: Any = "median",
        sampler: Any = "none",
        classifier: Any = "blend",
        class_weight: Any = "balanced",
        calibration: str = "sigmoid",
        threshold: Any = "balanced_accuracy",
        folds: int = 5,
        cv: Any = None,
        pos_label: Any = None,
        cut: str | None = None,
        settings: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.imputer = imputer
        self.sampler = sampler
        self.classifier = classifier
        self.class_weight = class_weight
        self.calibration = calibration
        self.threshold = threshold
        self.folds = folds
        self.cv = cv
        self.pos_label = pos_label
        self.cut = cut
        self.settings = settings
        self.n_jobs = n_jobs
        self.random_state = random_state

    @classmethod
    def from_params(cls, params: Params) -> Self:
        """The model that a project's parameters describe."""
        return cls(**settings.to_arguments(params))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        threshold = getattr(self.threshold, "rule", self.threshold)
        return {**super().get_params(deep), "threshold": threshold}

    def set_params(self, **params: Any) -> Self:
        """A slot's name becomes its estimator when one of that estimator's parameters is set."""
        for slot in {key.split("__")[0] for key in params if "__" in key} & settings.SLOTS.keys():
            if isinstance(name := params.get(slot, getattr(self, slot)), str):
                section = settings.SLOTS[slot]
                params[slot] = building.named_estimator(self._params(**{slot: name}), section)
        return super().set_params(**params)

    def _params(self, **changes: Any) -> Params:
        return settings.to_params(self.get_params(deep=False) | changes)

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Rows that share one of `groups`, like copies of a row, stay in one fold.

        `sample_weight` counts in the classifier, the calibration and the threshold. A synthetic
        row has its seed's weight.
        """
        params, frame = self._params(), input_frame(self, X, reset=True)
        y = label_array(y)
        check_consistent_length(frame, y, groups)
        reading, roles = settings_of(params.data)
        if roles.background:
            raise RarefoldError(
                "data.background is for projects. In Python, use BackgroundDetector."
            )
        is_named = "data.target" in settings.changed_keys(params)
        roles.target = reading.find(roles.target, map(str, frame.columns)) if is_named else None
        source = frame_source(frame, reading, roles)
        schema = infer_columns(source, merge_case=self._merges_case())
        labels = read_labels(y, schema, source.roles, self.pos_label)
        schema = replace(labels.schema, target=params.data.target) if is_named else labels.schema
        _warn_of_left_out(schema, groups)
        settings.warn_of_idle_keys(params)
        table = schema.conform(without_columns(source.table, [schema.target]))
        if schema.group and groups is not None:
            raise RarefoldError("Both groups and data.group say which rows belong together.")
        groups = table[schema.group] if schema.group else groups
        weights = read_weights(sample_weight, labels.codes, schema.classes)
        rows = TrainingRows(table, labels.codes, labels.codes, weights, extremity=labels.extremity)
        self._fit(params, schema, *choose_folds(self.cv, params, schema, rows, groups))
        self._set_classes(labels.classes, labels.order)
        return self

    def _merges_case(self) -> bool:
        """A frame's spellings are kept apart unless the settings say otherwise."""
        given = self.settings or {}
        return given.get("data.keep_case", given.get("data", {}).get("keep_case")) is False

    def fit_rows(self, schema: Schema, rows: TrainingRows, steps: Steps | None = None) -> Self:
        """Fit on a project's conformed rows. `steps` are given if the stages have fitted them."""
        params = self._params()
        if schema.is_background:
            self._fit_background(params, schema, rows, steps)
        else:
            folds = own_folds(params, schema, rows)
            kept: list[Steps] | None = [] if params.train.classifier in INCREMENTAL else None
            self._fit(params, schema, rows, folds, steps, kept)
            if kept:
                self.fold_models_ = FoldModels(kept, [held for _, held in folds])
        self._set_classes(np.array(schema.classes, dtype=object), np.arange(len(schema.classes)))
        self.feature_names_in_ = np.array(self.columns, dtype=object)
        self.n_features_in_ = len(self.columns)
        return self

    def unfitted_steps(
        self, schema: Schema, rows: TrainingRows, params: Params | None = None
    ) -> Steps:
        """The steps that this model would fit on these real rows."""
        params = params or self._params()
        given = settings.given_estimators(self.get_params(deep=False))
        return building.build_steps(params, schema, rows, given)

    def _fit(
        self,
        params: Params,
        schema: Schema,
        rows: TrainingRows,
        folds: list[Fold],
        steps: Steps | None = None,
        kept: list[Steps] | None = None,
    ) -> None:
        counts = np.ones(len(rows), bool) if rows.weights is None else rows.weights > 0
        folds = [(fit[counts[fit]], held[counts[held]]) for fit, held in folds]
        folds = [fold for fold in folds if len(fold[1])]
        counted = rows if counts.all() else rows.take(np.flatnonzero(counts))
        unfitted = self.unfitted_steps(schema, counted, params)
        with fitting_on(rows.X, self.n_jobs):
            held_out = score_held_out(unfitted, rows, folds, kept)
            self.steps_ = steps or unfitted.fit(counted)
        if held_out.shares is not None:
            self.steps_.classifier.estimator_.shares_ = held_out.shares
        self.schema_ = schema.described(counted.X, counted.codes)
        self.unusual_: Unusual | None = None
        self.fold_models_ = None
        if schema.spectrum:
            self.unusual_ = Unusual.fit(self.schema_, counted, params.train.spectra.resolution)
        self._decide(params, rows, held_out)

    def _decide(self, params: Params, rows: TrainingRows, held_out: HeldOut) -> None:
        """Calibrate and set the threshold, on the scores that real rows got while held out."""
        at, rule = held_out.positions, building.threshold_rule(params, self.schema_, rows)
        codes, weights = rows.codes[at], None if rows.weights is None else rows.weights[at]
        self._held_out: HeldOut | None = held_out
        self.decision_ = Decision.fit(
            held_out.scores, codes, params.train.calibration, rule, weights
        )
        probabilities = self.decision_.probabilities(held_out.scores)
        predicted = self.decision_.predict(probabilities)
        _warn_if_too_few_for(rule, codes, self.schema_)
        cross_validation = all_metrics(codes, probabilities, predicted, 1.0)
        self._record(params, cross_validation, np.isin(predicted, self.schema_.rare).mean())

    def decided_again(self, params: Params, rows: TrainingRows, held_out: HeldOut) -> Self:
        """A copy with the same fitted steps, and the calibration and threshold of `params`."""
        model = copy(self).set_params(**settings.to_arguments(params))
        model._decide(params, rows, held_out)
        model._set_classes(self.classes_, self.order_)
        return model

    @property
    def held_out(self) -> HeldOut | None:
        """The training rows' scores in the folds. A model's file does not keep them."""
        return self._held_out

    def _fit_background(
        self, params: Params, schema: Schema, rows: TrainingRows, steps: Steps | None
    ) -> None:
        with fitting_on(rows.X, self.n_jobs):
            self.steps_ = steps or self.unfitted_steps(schema, rows, params).fit(rows)
        self.schema_, self.unusual_ = schema.described(rows.X, rows.codes), None
        self.decision_, self.fold_models_, self._held_out = (
            self.steps_.classifier.decision(),
            None,
            None,
        )
        detector = self.steps_.classifier.detector_
        flagged = float(np.mean(detector.held_out_scores_ < detector.offset_))
        self._record(params, {"false_alarm_rate": flagged}, flagged)

    def _record(self, params: Params, cross_validation: dict[str, Any], alarm_share: Any) -> None:
        sections = params.to_dict()
        self.version_: int | None = None
        self.about_: dict[str, Any] = {
            "inputs": self.steps_.inputs,
            "params": {name: sections[name] for name in RECORDED_SECTIONS},
            "versions": library_versions(),
            "cross_validation": cross_validation,
            "alarm_share": float(alarm_share),
        }

    def _set_classes(self, classes: Array, order: Array) -> None:
        self.classes_, self.order_, thresholds = classes, order, self.decision_.thresholds
        self.threshold_ = float(thresholds[1]) if len(classes) == 2 else thresholds
        self.threshold = getattr(self.threshold, "rule", self.threshold)
        self.__dict__.pop("pos_label_", None)
        if len(classes) == 2:
            self.pos_label_ = classes.tolist()[order[1]]

    def learned_further(
        self, params: Params, schema: Schema, rows: TrainingRows, batches: list[Array]
    ) -> Self:
        """A copy whose incremental classifier has also learned the rows at these positions.

        The folds' models learn them too, so that all of `rows` can calibrate it again.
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

    def probabilities(self, rows: pd.DataFrame) -> Array:
        """For rows that the schema has conformed, in the order of the schema's classes."""
        if not len(rows):
            return np.empty((0, len(self.classes_)))
        return self.decision_.probabilities(self.scores(rows))

    def scores(self, rows: pd.DataFrame) -> Array:
        """Uncalibrated, for rows that the schema has conformed."""
        with working_on(rows, self.n_jobs):
            return self.steps_.scores(rows)

    def batch_check(self) -> BatchCheck:
        return BatchCheck(self.schema_, self.about_.get("alarm_share"))

    def _conformed(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self, "steps_")
        self.require_usable()
        table = self.schema_.select(input_frame(self, X, reset=False), self.reads_neighbours)
        return self.schema_.conform(table)

    def _score_table(self, X: Any) -> tuple[Array, Array]:
        probabilities = self.probabilities(rows := self._conformed(X))
        codes, check = self.decision_.predict(probabilities), self.batch_check()
        check.add(rows, np.isin(codes, self.schema_.rare))
        for finding in check.findings():
            warn(finding, BatchWarning)
        return probabilities, codes

    def predict_proba(self, X: Any) -> Array:
        """Calibrated probabilities, in the order of `classes_`.

        Rows unlike the training rows bring a `BatchWarning`, here and in `predict`.
        """
        return self._score_table(X)[0][:, self.order_]

    def predict(self, X: Any) -> Array:
        """The class that follows from `predict_proba` and `threshold_`."""
        codes = self._score_table(X)[1]
        return self.classes_[self.order_[codes]]

    def explain(self, X: Any, label: Any = None) -> pd.DataFrame:
        """Each input column's part in each row's log-odds: its Shapley value against the usual row.

        The usual row has each column's training median or commonest level, and no text. A row's
        parts add up to its log-odds less that row's, which is the result's ``attrs["baseline"]``.
        The odds are those of the class `label`, or by default of any rare class.
        """
        rows, explainer = self._conformed(X), self.explainer(label)
        with working_on(rows, self.n_jobs):
            filled = self.steps_.prepare(rows) if len(rows) else explainer.usual.iloc[:0]
        parts = explainer.by_column(filled).set_axis(rows.index)
        parts.attrs["baseline"] = explainer.baseline
        return parts

    def explainer(self, label: Any = None) -> Explainer:
        if label is not None:
            require_choice("label", label, self.classes_.tolist())
        codes = (
            self.schema_.rare
            if label is None
            else [self.order_[self.classes_.tolist().index(label)]]
        )
        return explainer_for(self, codes)

    def is_unusual(self, X: Any) -> Array:
        """For a model of spectra, whether each row is unlike every class that it was trained on."""
        rows = self._conformed(X)
        if self.unusual_ is None:
            raise RarefoldError("Only a model of spectra that had a rare class can tell that.")
        codes = self.decision_.predict(self.probabilities(rows))
        return self.unusual_(rows, np.isin(codes, self.schema_.rare))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy. `y` is of the kind given to `fit`: with a cut, the numbers."""
        check_is_fitted(self, "steps_")
        if self.schema_.cut and self.classes_.dtype != object:
            y = self.schema_.cut.codes(label_array(y))
        elif len(self.schema_.labels) > len(self.classes_):
            y = self.classes_[self.order_[self.schema_.class_codes(pd.Series(label_array(y)))]]
        return super().score(X, y, sample_weight)

    def require_usable(self) -> None:
        if added := self.steps_.augmenter.n_added_:
            raise RarefoldError(
                f"This model is an experiment: it was trained with {added} columns of pure noise, "
                "which make it worse on purpose. Set manifold-augment.p to 0 and run again."
            )

    def save(self, path: str | PathLike[str]) -> None:
        """Write a file for `load_model` and `rarefold predict --model`."""
        from rarefold.model.model_file import save_model

        check_is_fitted(self, "steps_")
        save_model(self, Path(path))

    @property
    def pipeline_(self) -> Pipeline:
        return self.steps_.as_pipeline()

    @property
    def columns(self) -> list[str]:
        """What the steps read: the features and, for interpolation, time and group."""
        return list(self.steps_.inputs)

    @property
    def reads_neighbours(self) -> bool:
        return bool(self.steps_.context)

    # Release 0.1 gave a loaded model these names.
    schema = property(lambda self: self.schema_)
    steps = property(lambda self: self.pipeline_)
    decision = property(lambda self: self.decision_)
    about = property(lambda self: self.about_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _warn_of_left_out(schema: Schema, groups: Any) -> None:
    for reason in (EMPTY, NUMBERED, *([] if groups is not None else [REPEATED])):
        if names := [name for name, why in schema.left_out.items() if why == reason]:
            warn(f"{len(names)} column(s) are left out. For {listing(names)}, {reason}.")


def _warn_if_too_few_for(rule: Threshold, codes: Array, schema: Schema) -> None:
    usual, rate = int((~np.isin(codes, schema.rare)).sum()), rule.max_false_alarm_rate
    if rule.rule == "false_alarm_rate" and 0 < rate * usual < 1:
        warn(
            f"{usual:,} ordinary rows cannot show a false-alarm rate of {rate:.2g}, so later rows "
            f"may have up to about {1 / usual:.2g}. It takes about {1 / rate:,.0f} rows."
        )
