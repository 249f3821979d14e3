"""`RareClassifier`, the one model that users, pipeline stages, updates and comparisons fit."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from rarefold._core.errors import (
    BatchWarning,
    RarefoldError,
    require_choice,
    warn,
)
from rarefold._core.numerics import Array
from rarefold.explanation.explainer import Explainer
from rarefold.history.outcomes import outcomes
from rarefold.model import building, settings
from rarefold.model.explaining import explainer_for
from rarefold.model.folds import choose_folds
from rarefold.model.held_out import HeldOut
from rarefold.model.inputs import input_frame
from rarefold.model.labels import label_array, later_codes
from rarefold.model.pipeline import as_pipeline
from rarefold.model.raw_table import read_training_table, training_rows
from rarefold.model.spectrum_methods import SpectrumMethods
from rarefold.parameters.params import Params
from rarefold.schema.targets.base import UNKNOWN
from rarefold.schema.training_rows import TrainingRows


class RareClassifier(ClassifierMixin, SpectrumMethods):
    """Impute, rebalance, classify, calibrate and choose a threshold, on a raw table.

    The table is a pandas or polars frame, a dict of columns, a list of records or an array. It may
    have missing values, categories, free text, dates and durations. Identifiers are left out. The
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
        A number is the weight of a rare row relative to a row of the majority class.
    calibration : {"sigmoid", "isotonic"}, default="sigmoid"
        The curve from scores to probabilities.
    threshold : str, float or dict, default="balanced_accuracy"
        A rule, a fixed probability, or a rule with its settings, such as
        ``{"rule": "cost", "miss_cost": 20}``. On a loaded model it reads as `threshold_`.
    folds : int, default=5
        The number of folds whose out-of-fold scores fit the calibration and the threshold.
    cv : int, str, splitter or list of folds, optional
        Takes the place of `folds`. The names are those of `split.method`.
    pos_label : label, optional
        Of two classes, the positive one for the threshold rule. By default it is the rarer.
    cut : str, optional
        For a numeric target, the values that form the rare class: ">150000", "<3" or "top 5%".
        The classes are then 0 and 1.
    time : str, optional
        A column of dates or numbers. The folds then train on earlier rows and score later ones.
    entity : str, optional
        With `time`, the column of the card, machine or patient whose rows form a series. Each row
        gets features from earlier rows, and a label may be missing.
    horizon : str, number or timedelta, optional
        `y` marks the rows where an event happens, and the model warns this long before, such as
        "7D". For a time column of numbers it is a number.
    label_delay : str, number or timedelta, optional
        How long a label takes to be known. Younger labels are not used.
    settings : dict, optional
        Other keys of `params.yaml`, such as ``{"data.drop": ["bill"]}``. One that could have no
        effect here is refused.
    n_jobs : int, optional
        Threads, with -1 for every core. By default a large table gets every core.
    random_state : int, Generator or RandomState, default=0
        Every step's seed is derived from it.

    Attributes
    ----------
    classes_ : ndarray
        The order of `predict_proba`'s columns. In a project's model the rare one of two is second.
    pos_label_ : label
        With two classes, the rare one.
    threshold_ : float or ndarray
        With two classes, `pos_label_` is predicted when its probability reaches this value. With
        more, there is one threshold for each class.
    schema_ : Schema
        Each column's kind and what it held in training, the columns left out, and any cut.
    steps_ : Steps
        The fitted steps. `pipeline_` has them as a scikit-learn pipeline.
    unusual_ : Unusual or None
        For spectra, the detectors behind `is_unusual`.
    about_ : dict
        The parameters, library versions and cross-validated scores.
    version_ : int or None
        The model's version number in the project that published it.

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
        time: str | None = None,
        entity: str | None = None,
        horizon: Any = None,
        label_delay: Any = None,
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
        self.time = time
        self.entity = entity
        self.horizon = horizon
        self.label_delay = label_delay
        self.settings = settings
        self.n_jobs = n_jobs
        self.random_state = random_state

    @classmethod
    def from_params(cls, params: Params) -> Self:
        """Return the unfitted model that a project's parameters describe."""
        return cls(**settings.to_arguments(params))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters. On a loaded model, `threshold` is the rule and not its result."""
        threshold = getattr(self.threshold, "rule", self.threshold)
        return {**super().get_params(deep), "threshold": threshold}

    def set_params(self, **params: Any) -> Self:
        """Set parameters, including nested ones such as ``classifier__C``.

        If the imputer, sampler or classifier is a name, setting a nested parameter first replaces
        the name with its estimator.
        """
        nested = {key.split("__")[0] for key in params if "__" in key}
        for argument in nested & settings.SECTION_OF_ARGUMENT.keys():
            method = params.get(argument, getattr(self, argument))
            if isinstance(method, str):
                section = settings.SECTION_OF_ARGUMENT[argument]
                with_method = self._params(**{argument: method})
                params[argument] = building.named_estimator(with_method, section)
        return super().set_params(**params)

    def _arguments(self, **changes: Any) -> dict[str, Any]:
        return self.get_params(deep=False) | changes

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Fit every step on a raw table, and calibrate the model by cross-validation.

        Rows with the same value of `groups` stay in one fold, and so do copies of a row.
        `sample_weight` applies to the classifier, the calibration and the threshold. A synthetic
        row has the weight of the real row that it was made from.
        """
        params = self._params()
        if params.data.value:
            raise RarefoldError("data.value is for projects. In Python, use RareRegressor.")
        frame = input_frame(self, X, reset=True)
        merge_case = settings.merges_case(self.settings)
        table, labels = read_training_table(frame, y, groups, params, self.pos_label, merge_case)
        rows, schema, history, groups = training_rows(table, labels, params, groups, sample_weight)
        rows, folds = choose_folds(self.cv, params, schema, rows, groups)
        self._fit(self._procedure(params, schema), rows, folds, history=history)
        self._set_classes(labels.classes, labels.order)
        return self

    def decided_again(
        self, params: Params, rows: TrainingRows, held_out: HeldOut, thresholds: Array | None = None
    ) -> Self:
        model = super().decided_again(params, rows, held_out, thresholds)
        model.set_params(**settings.to_arguments(params))
        model._set_classes(self.classes_, self.order_)
        return model

    def _set_classes(self, classes: Array, order: Array) -> None:
        """Set `classes_`, `threshold_` and `pos_label_`. `order` maps `classes` to the schema's."""
        self.classes_ = classes
        self.order_ = order
        thresholds = self.decision_.thresholds
        self.threshold_ = float(thresholds[1]) if len(classes) == 2 else thresholds
        self.threshold = getattr(self.threshold, "rule", self.threshold)
        self.__dict__.pop("pos_label_", None)
        if len(classes) == 2:
            self.pos_label_ = classes.tolist()[order[1]]

    def _score_table(self, X: Any, y: Any = None) -> tuple[Array, Array]:
        """Return probabilities and predicted class indices, and warn if the rows look unusual."""
        rows = self._conformed(X, y)
        probabilities = self.probabilities(rows)
        codes = self.decide(probabilities, rows)
        check = self.batch_check()
        check.add(rows, np.isin(codes, self.schema_.rare))
        for finding in check.findings():
            warn(finding, BatchWarning)
        return probabilities, codes

    def predict_proba(self, X: Any) -> Array:
        """Return calibrated probabilities, with columns in the order of `classes_`.

        This method and `predict` give a `BatchWarning` if the rows are unlike the training rows.
        With `entity`, a row's history is the model's and X's earlier rows, in any order.
        """
        return self._score_table(X)[0][:, self.order_]

    def replay(self, X: Any, y: Any) -> Array:
        """Return `predict_proba` as it would have gone, had the labels `y` come in over time.

        Each row also sees those of the labels that were known by its time. A label may be missing.
        """
        return self._score_table(X, y)[0][:, self.order_]

    def outcomes(self, X: Any, y: Any) -> Array:
        """Return, for entities' rows, 1 where the rare outcome came, 0 where not, or else NaN.

        This is what `replay` is judged against. With `horizon` it differs from the labels `y`.
        """
        check_is_fitted(self, "steps_")
        schema = self.schema_
        if not schema.timeline:
            raise RarefoldError("outcomes needs a model that was fitted with entity and time.")
        rows = schema.conform(schema.select(input_frame(self, X, reset=False)))
        codes, _ = outcomes(rows, schema, later_codes(y, schema))
        return np.where(codes == UNKNOWN, np.nan, np.isin(codes, schema.rare))

    def predict(self, X: Any) -> Array:
        """Return each row's class, by comparing `predict_proba` with `threshold_`.

        This is not in general the class with the highest probability.
        """
        codes = self._score_table(X)[1]
        return self.classes_[self.order_[codes]]

    def explain(self, X: Any, label: Any = None) -> pd.DataFrame:
        """Return each input column's contribution to each row's log-odds, as Shapley values.

        The baseline is the typical row, which has each column's training median or most frequent
        category, and no text. A row's contributions add up to its log-odds minus the baseline's,
        which is the result's ``attrs["baseline"]``. The odds are those of the class `label`, or by
        default of any rare class.
        """
        rows = self._conformed(X)
        explainer = self.explainer(label)
        filled = self.prepare(rows) if len(rows) else explainer.usual.iloc[:0]
        contributions = explainer.by_column(filled).set_axis(rows.index)
        contributions.attrs["baseline"] = explainer.baseline
        return contributions

    def explainer(self, label: Any = None) -> Explainer:
        """Return the `Explainer` behind `explain`, for the class `label` or any rare class."""
        if label is None:
            return explainer_for(self, self.schema_.rare)
        labels = self.classes_.tolist()
        require_choice("label", label, labels)
        return explainer_for(self, [self.order_[labels.index(label)]])

    def is_unusual(self, X: Any) -> Array:
        """Return whether each spectrum is unlike every class that the model was trained on."""
        rows = self._conformed(X)
        if self.unusual_ is None:
            raise RarefoldError(
                "is_unusual needs a model of spectra that was trained with a rare class and "
                "enough rows of the majority class."
            )
        codes = self.decide(self.probabilities(rows))
        return self.unusual_(rows, np.isin(codes, self.schema_.rare))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy. `y` is as given to `fit`, so with a cut it holds the numbers."""
        check_is_fitted(self, "steps_")
        if self.schema_.timeline and self.schema_.timeline.horizon:
            truth = self.outcomes(X, y)
            is_known = ~np.isnan(truth)
            weights = None if sample_weight is None else np.asarray(sample_weight)[is_known]
            is_right = (self._score_table(X, y)[1] == truth)[is_known]
            return float(np.average(is_right, weights=weights))
        if self.schema_.cut and self.classes_.dtype != object:
            y = self.schema_.cut.codes(label_array(y))
        elif len(self.schema_.labels) > len(self.classes_):
            y = self.classes_[self.order_[self.schema_.class_codes(pd.Series(label_array(y)))]]
        return super().score(X, y, sample_weight)

    @property
    def pipeline_(self) -> Pipeline:
        """The fitted steps as a scikit-learn pipeline, from a raw table to uncalibrated scores."""
        return as_pipeline(self.schema_, self.steps_, self.history_)

    # Release 0.1 gave a loaded model these names.
    schema = property(lambda self: self.schema_)
    steps = property(lambda self: self.pipeline_)
    decision = property(lambda self: self.decision_)
    about = property(lambda self: self.about_)
