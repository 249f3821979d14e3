"""`RareRegressor`, which predicts a distribution of the value for each row of a raw table."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.utils import column_or_1d
from sklearn.utils.validation import check_is_fitted

from rarefold._core.errors import BatchWarning, RarefoldError, warn
from rarefold._core.frames import as_pandas, is_polars
from rarefold._core.numerics import Array
from rarefold.classify.weights import checked_weights
from rarefold.explanation.explainer import Explainer
from rarefold.model import building, settings, value_building
from rarefold.model.explaining import typical_row
from rarefold.model.held_out import HeldOut
from rarefold.model.inputs import input_frame
from rarefold.model.labels import later_codes
from rarefold.model.rare_classifier import RareClassifier
from rarefold.model.raw_table import read_training_table, training_rows
from rarefold.model.steps import working_on
from rarefold.model.table_model import TableModel
from rarefold.model.value_head import ValueHead
from rarefold.parameters.params import Params
from rarefold.regress.distribution import Distributions
from rarefold.regress.scale import MAX_REACH
from rarefold.schema.batch_check import BatchCheck
from rarefold.schema.targets.extremes import VALUE
from rarefold.schema.targets.value import checked_values
from rarefold.schema.training_rows import TrainingRows


class RareRegressor(RegressorMixin, TableModel):
    """Predict a number whose extremes matter, as one calibrated distribution for each row.

    The expected value, the quantiles and the chances of passing limits all come from that
    distribution, so they never cross or disagree. The table is any that `RareClassifier` takes.
    The target may be skewed or negative, a count, or often zero.

    Parameters
    ----------
    imputer : str or estimator, default="median"
        A method's name, the path of a class, or any scikit-learn imputer.
    sampler : str or estimator, default="none"
        The same, for any imbalanced-learn sampler. It makes rows in the tail that `cut` names,
        with the value as one more coordinate. Only real rows calibrate the distribution.
    regressor : str or estimator, default="blend"
        "blend", the path of a class, or any scikit-learn regressor.
    folds : int, default=5
        The number of folds whose out-of-fold errors calibrate the distribution.
    cv : int, str, splitter or list of folds, optional
        Takes the place of `folds`. The names are those of `split.method`.
    cut : str, optional
        The rare tail, for the sampler: ">150000", "<3" or "top 5%". By default it is the outer 5%
        on the side to which the values are skewed.
    time, entity, label_delay : str, optional
        As for `RareClassifier`. With `entity`, each row also gets its entity's earlier values, and
        `cut` must be a bound.
    settings : dict, optional
        Other keys of `params.yaml`, such as ``{"data.group": "site"}``. One that could have no
        effect here is refused.
    n_jobs : int, optional
        Threads, with -1 for every core. By default a large table gets every core.
    random_state : int, Generator or RandomState, default=0
        Every step's seed is derived from it.

    Attributes
    ----------
    schema_ : Schema
        Each column's kind and what it held in training, the columns left out, and the cut.
    steps_ : Steps
        The fitted steps.
    about_ : dict
        The parameters and library versions.

    See Also
    --------
    RareClassifier : With `cut`, the chance of passing one limit, and a threshold for alarms.

    References
    ----------
    .. [1] Rarefold's manual, "Predicting a value": the method, which is our own.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> table = pd.DataFrame({"size": rng.uniform(1, 9, 200)})
    >>> cost = table["size"] * rng.lognormal(size=200)
    >>> model = RareRegressor(regressor="sklearn.linear_model.Ridge").fit(table, cost)
    >>> bound = model.predict_quantiles(table[:1], [0.95])[0]
    >>> model.predict_exceedance(table[:1], bound).round(2).tolist()
    [[0.05]]
    """

    decision_: ValueHead

    def __init__(
        self,
        *,
        imputer: Any = "median",
        sampler: Any = "none",
        regressor: Any = "blend",
        folds: int = 5,
        cv: Any = None,
        cut: str | None = None,
        time: str | None = None,
        entity: str | None = None,
        label_delay: Any = None,
        settings: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.imputer = imputer
        self.sampler = sampler
        self.regressor = regressor
        self.folds = folds
        self.cv = cv
        self.cut = cut
        self.time = time
        self.entity = entity
        self.label_delay = label_delay
        self.settings = settings
        self.n_jobs = n_jobs
        self.random_state = random_state

    @classmethod
    def from_params(cls, params: Params) -> Self:
        """Return the unfitted model that a project's parameters describe."""
        arguments = settings.to_arguments(params.changed({"data.value": False}))
        arguments["regressor"] = arguments["classifier"]
        if arguments["threshold"] != Params().train.threshold.rule:
            rule = params.train.threshold.model_dump(exclude_defaults=True)
            arguments["settings"] = (arguments["settings"] or {}) | {"train.threshold": rule}
        return cls(**{name: arguments[name] for name in arguments.keys() & cls._get_param_names()})

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A nested one, such as ``sampler__beta``, works with a method's name."""
        nested = {key.split("__")[0] for key in params if "__" in key}
        for argument in nested & {"imputer", "sampler", "regressor"}:
            method = params.get(argument, getattr(self, argument))
            if isinstance(method, str):
                named = self._params(**{argument: method})
                params[argument] = (
                    value_building.regressor(named, {})
                    if argument == "regressor"
                    else building.named_estimator(named, settings.SECTION_OF_ARGUMENT[argument])
                )
        return super().set_params(**params)

    def _arguments(self, **changes: Any) -> dict[str, Any]:
        arguments = self.get_params(deep=False) | changes
        regressor = arguments["classifier"] = arguments.pop("regressor")
        if not hasattr(regressor, "get_params"):
            value_building.require_regressor_name(regressor)
        arguments["settings"] = (arguments["settings"] or {}) | {"data.value": True}
        return RareClassifier().get_params(deep=False) | arguments

    def _set_classes(self, classes: Array, order: Array) -> None:
        self.threshold_ = float(self.decision_.thresholds[1])

    def decided_again(
        self, params: Params, rows: TrainingRows, held_out: HeldOut, thresholds: Array | None = None
    ) -> Self:
        model = super().decided_again(params, rows, held_out, thresholds)
        model.set_params(**self.from_params(params).get_params(deep=False))
        model.threshold_ = float(model.decision_.thresholds[1])
        return model

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Fit every step on a raw table, and calibrate the distribution by cross-validation.

        Rows with the same value of `groups` stay in one fold, and so do copies of a row.
        `sample_weight` applies to the regressor and to the calibration, so it changes the
        population that the distribution describes.
        """
        frame = input_frame(self, X, reset=True)
        if y is None:
            raise RarefoldError("RareRegressor requires y to be passed, but the target y is None.")
        params = self._params()
        values = checked_values(_one_column(y), allow_missing=bool(params.data.entity))
        merge_case = settings.merges_case(self.settings)
        table, labels = read_training_table(frame, values, groups, params, None, merge_case)
        weights = None if sample_weight is None else checked_weights(sample_weight, len(values))
        rows, schema, history, groups = training_rows(table, labels, params, groups, weights)
        rows, folds = value_building.value_folds(self.cv, params, schema, rows, groups)
        self._fit(self._procedure(params, schema), rows, folds, history=history)
        self._set_classes(labels.classes, labels.order)
        self._warn_of_giants(value_building.values_of(rows.with_weight(), schema))
        return self

    def _warn_of_giants(self, values: Array) -> None:
        """Warn if a value is so far from all the others that it was trimmed."""
        calibration = self.decision_.calibration
        values = values[~calibration.support.at_mass(values)]
        trimmed = calibration.scale.trimmed(values, MAX_REACH)
        for value, counted_as in np.unique(np.c_[values, trimmed][trimmed != values], axis=0):
            warn(
                f"The target has {value:g}, which is over {MAX_REACH} times as far out as any "
                f"other value, so it counts as {counted_as:.3g}. If it is no mistake, the expected "
                "values and the far tail understate the risk."
            )

    def _answers(
        self, rows: pd.DataFrame, ask: Callable[[Distributions], Array], *shape: int
    ) -> Array:
        """Return what `ask` gives for conformed rows, each of this shape. Warn if they are odd."""
        if not len(rows):
            return np.empty((0, *shape))
        check = BatchCheck(self.schema_)
        check.add(rows, np.zeros(len(rows), bool))
        for finding in check.findings():
            warn(finding, BatchWarning)
        return self.decision_.answers(self.scores(rows), ask)

    def predict(self, X: Any) -> Array:
        """Return each row's expected value. For a skewed target that is well above the median.

        This method and the next two give a `BatchWarning` if the rows are unlike the training rows.
        """
        return self._answers(self._conformed(X), Distributions.mean)

    def predict_quantiles(self, X: Any, levels: Any) -> Array:
        """Return the value that each row stays at or below, with a column for each level.

        The levels are chances strictly between 0 and 1, in any order.
        """
        levels = checked_levels(levels)
        return self._answers(self._conformed(X), lambda rows: rows.quantiles(levels), len(levels))

    def predict_exceedance(self, X: Any, limits: Any) -> Array:
        """Return the chance of a value strictly above each limit, with a column for each limit.

        One minus this is the chance of a value at or below it. Past the largest training value the
        chance falls exponentially, which is an assumption and not a measurement.
        """
        limits = checked_numbers("limits", limits)
        return self._answers(self._conformed(X), lambda rows: rows.exceedance(limits), len(limits))

    def explain(self, X: Any) -> pd.DataFrame:
        """Return each input column's contribution to each row's expected value, as Shapley values.

        They add up to the row's expected value minus that of the typical row, which is the result's
        ``attrs["baseline"]``.
        """
        rows = self._conformed(X)

        def expected(prepared: pd.DataFrame) -> Array:
            with working_on(prepared, self.n_jobs):
                scores = self.steps_.prepared_scores(prepared)
            return self.decision_.answers(scores, Distributions.mean)

        explainer = Explainer(self.schema_, typical_row(self.schema_, self.steps_), expected)
        filled = self.prepare(rows) if len(rows) else explainer.usual.iloc[:0]
        contributions = explainer.by_column(filled).set_axis(rows.index)
        contributions.attrs["baseline"] = explainer.baseline
        return contributions

    def replay(self, X: Any, y: Any) -> Array:
        """Return `predict` for entities' rows as it would have gone, had `y` come in over time."""
        check_is_fitted(self, "steps_")
        schema = self.schema_
        values = checked_values(_one_column(y), allow_missing=True)
        rows = schema.conform(schema.select(input_frame(self, X, reset=False)))
        rows = self.with_history(rows.assign(**{VALUE: values}), later_codes(values, schema))
        return self._answers(rows, Distributions.mean)


def _one_column(y: Any) -> Array:
    """Return a target of any container as a 1-D array, without converting its cells."""
    return column_or_1d(np.asarray(as_pandas(y) if is_polars(y) else y), dtype=None, warn=True)


def checked_levels(given: Any) -> Array:
    """Return the levels of quantiles as a 1-D array, or raise unless they are chances."""
    levels = checked_numbers("levels", given)
    if not ((levels > 0) & (levels < 1)).all():
        raise RarefoldError(
            f"Levels must be above 0 and below 1, such as 0.95, and these are {levels.tolist()}."
        )
    return levels


def checked_numbers(name: str, given: Any) -> Array:
    """Return a number or a list of numbers as a 1-D array. `name` names it in errors."""
    try:
        numbers = np.atleast_1d(np.asarray(given, np.float64))
    except (TypeError, ValueError):
        numbers = np.empty(0)
    if numbers.ndim != 1 or not len(numbers) or np.isnan(numbers).any():
        raise RarefoldError(f"{name} must be a number or a list of numbers, not {given!r:.80}.")
    return numbers
