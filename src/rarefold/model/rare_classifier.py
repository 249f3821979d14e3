"""The model: what users, stages, updates and comparisons all fit."""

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

from rarefold._core.errors import BatchWarning, RarefoldError, listing, require_choice, warn
from rarefold._core.numerics import Array, without_columns
from rarefold.explanation.explainer import Explainer
from rarefold.model import building, settings
from rarefold.model.engine import ModelEngine
from rarefold.model.explaining import explainer_for
from rarefold.model.folds import choose_folds
from rarefold.model.held_out import HeldOut
from rarefold.model.inputs import input_frame
from rarefold.model.labels import label_array, read_labels, read_weights
from rarefold.model.pipeline import as_pipeline
from rarefold.model.procedure import Procedure, procedure_for
from rarefold.model.staged import StagedFit
from rarefold.model.steps import Steps
from rarefold.parameters.methods import INCREMENTAL
from rarefold.parameters.params import Params
from rarefold.schema.identifiers import NUMBERED, REPEATED
from rarefold.schema.infer import EMPTY, infer_columns
from rarefold.schema.schema import Schema
from rarefold.schema.source import frame_source, settings_of
from rarefold.schema.targets.registry import target_class
from rarefold.schema.training_rows import TrainingRows


class RareClassifier(ModelEngine, ClassifierMixin, BaseEstimator):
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
        if not target_class(roles).has_rare_rows:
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
        rows, folds = choose_folds(self.cv, params, schema, rows, groups)
        self._fit(self._procedure(params, schema), rows, folds)
        self._set_classes(labels.classes, labels.order)
        return self

    def _merges_case(self) -> bool:
        """A frame's spellings are kept apart unless the settings say otherwise."""
        given = self.settings or {}
        return given.get("data.keep_case", given.get("data", {}).get("keep_case")) is False

    def fit_rows(
        self,
        schema: Schema,
        rows: TrainingRows,
        steps: StagedFit | Steps | None = None,
        params: Params | None = None,
    ) -> Self:
        """Fit on a project's conformed rows.

        `steps` are given if the stages have already fitted them. `params` are the project's,
        which spares working them out again from this model's arguments.
        """
        params = params or self._params()
        self._fit(
            self._procedure(params, schema),
            rows,
            fitted_steps=steps.steps_ if isinstance(steps, StagedFit) else steps,
            keep_fold_models=params.train.classifier in INCREMENTAL,
        )
        self._set_classes(np.array(schema.classes, dtype=object), np.arange(len(schema.classes)))
        self.feature_names_in_ = np.array(self.columns, dtype=object)
        self.n_features_in_ = len(self.columns)
        return self

    def _procedure(self, params: Params, schema: Schema) -> Procedure:
        estimators = settings.given_estimators(self.get_params(deep=False))
        return procedure_for(params, schema, estimators)

    def unfitted_steps(
        self, schema: Schema, rows: TrainingRows, params: Params | None = None
    ) -> Steps:
        """Return the steps that this model would fit on these real rows."""
        return self._procedure(params or self._params(), schema).steps(rows)

    def decided_again(self, params: Params, rows: TrainingRows, held_out: HeldOut) -> Self:
        model = super().decided_again(params, rows, held_out)
        model.set_params(**settings.to_arguments(params))
        model._set_classes(self.classes_, self.order_)
        return model

    def _set_classes(self, classes: Array, order: Array) -> None:
        self.classes_, self.order_, thresholds = classes, order, self.decision_.thresholds
        self.threshold_ = float(thresholds[1]) if len(classes) == 2 else thresholds
        self.threshold = getattr(self.threshold, "rule", self.threshold)
        self.__dict__.pop("pos_label_", None)
        if len(classes) == 2:
            self.pos_label_ = classes.tolist()[order[1]]

    def _conformed(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self, "steps_")
        self.require_usable()
        table = self.schema_.select(input_frame(self, X, reset=False), self.reads_neighbours)
        return self.schema_.conform(table)

    def _score_table(self, X: Any) -> tuple[Array, Array]:
        probabilities = self.probabilities(rows := self._conformed(X))
        codes, check = self.decide(probabilities), self.batch_check()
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
        filled = self.prepare(rows) if len(rows) else explainer.usual.iloc[:0]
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
        codes = self.decide(self.probabilities(rows))
        return self.unusual_(rows, np.isin(codes, self.schema_.rare))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy. `y` is of the kind given to `fit`: with a cut, the numbers."""
        check_is_fitted(self, "steps_")
        if self.schema_.cut and self.classes_.dtype != object:
            y = self.schema_.cut.codes(label_array(y))
        elif len(self.schema_.labels) > len(self.classes_):
            y = self.classes_[self.order_[self.schema_.class_codes(pd.Series(label_array(y)))]]
        return super().score(X, y, sample_weight)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a file for `load_model` and `rarefold predict --model`."""
        from rarefold.model.model_file import save_model

        check_is_fitted(self, "steps_")
        save_model(self, Path(path))

    @property
    def pipeline_(self) -> Pipeline:
        return as_pipeline(self.schema_, self.steps_)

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
