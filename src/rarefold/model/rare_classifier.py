"""`RareClassifier`, the scikit-learn estimator of a rare class in a raw table."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array, check_consistent_length
from sklearn.utils.multiclass import check_classification_targets

from rarefold._core.errors import RarefoldError, muted, require_choice, suggestion
from rarefold._core.numerics import Array
from rarefold.history.outcomes import outcomes
from rarefold.model import settings
from rarefold.model.answers import Answers
from rarefold.model.estimator import RareEstimator
from rarefold.model.fitted import FittedModel
from rarefold.model.inputs import input_frame, known_labels, label_column, source_of
from rarefold.model.pipeline import as_pipeline
from rarefold.parameters.params import Data
from rarefold.schema.splits import UNKNOWN
from rarefold.steps.spectrum_checks import Unusual
from rarefold.tasks.classes import refuse_numeric_target
from rarefold.tasks.registry import ask_for_event, task_class


class RareClassifier(ClassifierMixin, RareEstimator):
    """Impute, rebalance, classify, calibrate and choose a threshold, on a raw table.

    The table is a pandas or polars frame, a dict of columns, a list of records or an array. It may
    have missing values, categories, free text, dates and durations. Identifiers are left out. The
    parameters take the values of their keys in `params.yaml`, and have the same defaults.

    Parameters
    ----------
    imputer : str or estimator, default="default"
        A method's name, the path of a class, or any scikit-learn imputer. The default is "linear"
        for a classifier with an equation, and "median" for the others.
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
        The most cores to use. By default it is all of them, and the result is the same.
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
        imputer: Any = "default",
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

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters. On a loaded model, `threshold` is the rule and not its result.

        Parameters
        ----------
        deep : bool, default=True
            Whether to add those of any estimators that were given as methods.

        Returns
        -------
        dict
        """
        threshold = getattr(self.threshold, "rule", self.threshold)
        return {**super().get_params(deep), "threshold": threshold}

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Fit every step on a raw table, and calibrate the model by cross-validation.

        Parameters
        ----------
        X : DataFrame, dict, list or array-like of shape (n_samples, n_features)
            The table, which may have gaps, categories, text and dates.
        y : array-like of shape (n_samples,)
            The labels or, with `cut`, the numbers. With `entity`, some may be missing.
        groups : array-like of shape (n_samples,), optional
            Rows with the same value stay in one fold, and so do copies of a row.
        sample_weight : array-like of shape (n_samples,), optional
            These apply to the classifier, the calibration and the threshold. A synthetic row has
            the weight of the real row that it was made from.

        Returns
        -------
        self
        """
        params = settings.to_params(self.get_params(deep=False))
        data = params.data
        if data.value:
            raise RarefoldError("data.value is for projects. In Python, use RareRegressor.")
        frame = input_frame(self, X, reset=True)
        labels, is_known = known_labels(y, allow_missing=bool(data.entity))
        if data.background:
            raise RarefoldError(
                "data.background is for projects. In Python, use BackgroundDetector."
            )
        if self.pos_label is not None and (data.cut or data.positive):
            raise RarefoldError("pos_label names the rare class, and so does cut or data.positive.")
        if data.cut:
            classes, positive = np.arange(2), data.positive
        else:
            classes, positive = self._classes_among(labels, data)
        if data.follow_up and not positive:
            ask_for_event(getattr(y, "name", ""), labels)
        column = label_column(labels, is_known, task_class(data).label_type)
        source = source_of(frame, column, params)
        source.roles.positive = positive
        self._fit(source, params, groups, sample_weight)
        names = self.schema_.classes
        if len(classes) > len(names):  # data.positive has merged them
            self._set_classes(np.array(names), np.arange(2))
        elif data.cut:
            self._set_classes(classes, classes)
        else:
            order = [names.index(self.schema_.labels[str(label)]) for label in classes]
            self._set_classes(classes, np.array(order))
        return self

    def _classes_among(self, labels: Array, data: Data) -> tuple[Array, list[str]]:
        """Return the distinct labels in order, and the names of any that were given as rare."""
        if labels.dtype.kind in "fiu" and not data.positive:
            check_array(labels[:, None], input_name="y", ensure_min_samples=0)
            refuse_numeric_target(pd.Series(labels, name="y"), "Unknown label type: ")
        check_classification_targets(labels)
        classes, counts = np.unique(labels, return_counts=True)
        if len(classes) < 2:
            raise RarefoldError("The labels hold one class or none, and a classifier needs two.")
        if len(classes) > 2 or data.positive or (data.follow_up and self.pos_label is None):
            return classes, data.positive
        rare = int(counts[1] <= counts[0])
        if self.pos_label is not None:
            if self.pos_label not in classes.tolist():
                choices = suggestion(self.pos_label, classes.tolist())
                raise RarefoldError(f"pos_label cannot be {self.pos_label!r}. {choices}")
            rare = classes.tolist().index(self.pos_label)
        return classes, [str(classes[rare])]

    def _set_classes(self, classes: Array, order: Array) -> None:
        """Set `classes_`, `threshold_` and `pos_label_`. `order` has each class's schema index."""
        self.classes_ = classes
        self._order = order
        thresholds = self.model_.head.thresholds
        self.threshold_ = float(thresholds[1]) if len(classes) == 2 else thresholds[order]
        self.threshold = getattr(self.threshold, "rule", self.threshold)
        self.__dict__.pop("pos_label_", None)
        if len(classes) == 2:
            self.pos_label_ = classes.tolist()[order[1]]

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"classes": self.classes_, "order": self._order}

    @classmethod
    def _of(cls, model: FittedModel) -> Self:
        estimator = super()._of(model)
        classes = model.estimator.get("classes", np.array(model.schema.classes, object))
        estimator._set_classes(classes, model.estimator.get("order", np.arange(len(classes))))
        rule = estimator.threshold
        estimator.threshold = settings.ChosenThreshold.of(model.head.thresholds[1], rule)
        return estimator

    @property
    def unusual_(self) -> Unusual | None:
        return self.model_.unusual

    @property
    def pipeline_(self) -> Pipeline:
        """The fitted steps as a scikit-learn pipeline, from a raw table to uncalibrated scores."""
        return as_pipeline(self.schema_, self.steps_, self.model_.history)

    def _codes(self, y: Any, allow_missing: bool = True) -> Array:
        """Return the class indices of labels like those of training, or `UNKNOWN`."""
        task = self.model_.task
        column = label_column(*known_labels(y, allow_missing), task.label_type, self.schema_.labels)
        return task.label_codes(pd.Series(column, name=self.schema_.target))

    def _answers(self, X: Any, y: Any = None) -> Answers:
        frame = self._frame(X)
        check_consistent_length(frame, y)
        return self._scorer().predict(frame, None if y is None else self._codes(y))

    def _labels(self, codes: Array) -> Array:
        return self.classes_[np.argsort(self._order)[codes]]

    def predict_proba(self, X: Any) -> Array:
        """Return calibrated probabilities.

        This method and `predict` give a `BatchWarning` if the rows are unlike the training rows.
        With `entity`, a row's history is the model's and X's earlier rows, in any order.

        Parameters
        ----------
        X : DataFrame, dict, list or array-like of shape (n_samples, n_features)
            A raw table with the training columns.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The columns are in the order of `classes_`.
        """
        return self._answers(X).probabilities[:, self._order]

    def predict(self, X: Any) -> Array:
        """Return each row's class, by comparing `predict_proba` with `threshold_`.

        Parameters
        ----------
        X : DataFrame, dict, list or array-like of shape (n_samples, n_features)
            A raw table with the training columns.

        Returns
        -------
        ndarray of shape (n_samples,)
            A row's label is not in general that of the class with the highest probability. An
            unknown spectrum gets its nearest class, as scikit-learn requires. A warning names
            those that are more than chance, and `is_unknown` gives them all.
        """
        answers = self._answers(X)
        if checks := self.model_.spectrum_checks:
            with muted():
                rows = self._rows(X)
            checks.warn_of_unknown(rows, answers.doubtful)
        return self._labels(answers.predicted)

    def replay(self, X: Any, y: Any) -> Array:
        """Return `predict_proba` as it would have gone, had the labels come in over time.

        Parameters
        ----------
        X : DataFrame, dict, list or array-like of shape (n_samples, n_features)
            A raw table with the training columns.
        y : array-like of shape (n_samples,)
            Each row sees those of the labels that were known by its time. Some may be missing.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        return self._answers(X, y).probabilities[:, self._order]

    def outcomes(self, X: Any, y: Any) -> Array:
        """Return what `replay` is judged against. With `horizon` it differs from the labels.

        Parameters
        ----------
        X : DataFrame, dict, list or array-like of shape (n_samples, n_features)
            A raw table with the training columns.
        y : array-like of shape (n_samples,)
            The entities' labels.

        Returns
        -------
        ndarray of shape (n_samples,)
            It is 1 where the rare outcome came, 0 where it did not, and NaN where that is unknown.
        """
        frame = self._frame(X)
        schema = self.schema_
        if not schema.timeline:
            raise RarefoldError("outcomes needs a model that was fitted with entity and time.")
        codes, _ = outcomes(schema.conform(schema.select(frame)), schema, self._codes(y))
        return np.where(codes == UNKNOWN, np.nan, self.model_.is_rare(codes))

    def explain(self, X: Any, label: Any = None) -> pd.DataFrame:
        """Return each input column's contribution to each row's log-odds, as Shapley values.

        The baseline is the typical row, which has each column's training median or most frequent
        category, and no text.

        Parameters
        ----------
        X : DataFrame, dict, list or array-like of shape (n_samples, n_features)
            A raw table with the training columns.
        label : label, optional
            The class whose odds are explained. By default they are those of any rare class.

        Returns
        -------
        DataFrame
            A row's contributions add up to its log-odds minus the baseline's, which is the result's
            ``attrs["baseline"]``.
        """
        rows = self._rows(X)
        codes = None
        if label is not None:
            require_choice("label", label, self.classes_.tolist())
            codes = [int(self._order[self.classes_.tolist().index(label)])]
        return self._contributions(rows, self.model_.explainer(codes))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy.

        Parameters
        ----------
        X : DataFrame, dict, list or array-like of shape (n_samples, n_features)
            A raw table with the training columns.
        y : array-like of shape (n_samples,)
            As given to `fit`, so with a cut it holds the numbers.
        sample_weight : array-like of shape (n_samples,), optional
            The rows' weights.

        Returns
        -------
        float
        """
        schema = self._scorer().schema
        if schema.timeline and schema.timeline.horizon:
            truth = self.outcomes(X, y)
            is_known = ~np.isnan(truth)
            weights = None if sample_weight is None else np.asarray(sample_weight)[is_known]
            is_right = (self._answers(X, y).predicted == truth)[is_known]
            return float(np.average(is_right, weights=weights))
        is_cut = schema.cut and self.classes_.dtype != object
        if is_cut or len(schema.labels) > len(self.classes_):
            y = self._labels(self._codes(y, allow_missing=False))
        return super().score(X, y, sample_weight)

    def is_unusual(self, X: Any) -> Array:
        """Return whether each spectrum is unlike every class that the model was trained on.

        Parameters
        ----------
        X : DataFrame, dict, list or array-like of shape (n_samples, n_features)
            A raw table with the training columns.

        Returns
        -------
        ndarray of bool, of shape (n_samples,)
        """
        rows = self._rows(X)
        if self.unusual_ is None:
            raise RarefoldError(
                "is_unusual needs a model of spectra that was trained with a rare class and "
                "enough rows of the majority class."
            )
        return self.unusual_(rows, self._scorer().answer(rows).alarms)

    def is_unknown(self, X: Any) -> Array:
        """Return whether each spectrum holds something that none of the classes explains.

        Among counts, a known source is not unknown at any strength, and nor are two together.

        Parameters
        ----------
        X : DataFrame, dict, list or array-like of shape (n_samples, n_features)
            A raw table with the training columns.

        Returns
        -------
        ndarray of bool, of shape (n_samples,)
        """
        return self.unknown_scores(X) > 1

    def unknown_scores(self, X: Any) -> Array:
        """Return how poorly the classes explain each spectrum.

        Parameters
        ----------
        X : DataFrame, dict, list or array-like of shape (n_samples, n_features)
            A raw table with the training columns.

        Returns
        -------
        ndarray of shape (n_samples,)
            A spectrum is unknown above 1.
        """
        return self._contents(X)[0]

    def find_sources(self, X: Any) -> pd.DataFrame:
        """Return whether each spectrum of counts holds each rare class.

        Unlike `predict`, this can name several classes in one spectrum.

        Parameters
        ----------
        X : DataFrame, dict, list or array-like of shape (n_samples, n_features)
            A raw table with the training columns.

        Returns
        -------
        DataFrame of bool
            It has a column for each rare class.
        """
        is_present = self._contents(X)[1]
        if is_present is None:
            raise RarefoldError(
                "find_sources needs counts, and this model's spectra are continuous."
            )
        names = np.array(self.schema_.classes, object)[self.schema_.rare]
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(is_present, index, names)

    def _contents(self, X: Any) -> tuple[Array, Array | None]:
        rows = self._rows(X)
        checks = self.model_.spectrum_checks
        if checks is None or checks.unknown is None:
            raise RarefoldError(
                "This needs a model of spectra that was trained by release 0.4 or later, with a "
                "rare class and a dozen rows or more."
            )
        return checks.contents(rows)
