"""`RareRegressor`, which predicts a distribution of the value for each row of a raw table."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.utils import check_consistent_length, column_or_1d

from rarefold._core.errors import RarefoldError
from rarefold._core.frames import as_pandas, is_polars
from rarefold._core.numerics import Array
from rarefold.classify.scores import checked_weights
from rarefold.explanation.explainer import Explainer
from rarefold.model import settings
from rarefold.model.answers import checked_levels, checked_numbers
from rarefold.model.estimator import RareEstimator
from rarefold.model.fitted import typical_row
from rarefold.model.inputs import input_frame, source_of
from rarefold.tasks.value import checked_values


class RareRegressor(RegressorMixin, RareEstimator):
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
    exposure : str, optional
        A column of time or size, such as the years insured. The expected value is proportional to
        it, and no value may be negative.
    time, entity, label_delay : str, optional
        As for `RareClassifier`. With `entity`, each row also gets its entity's earlier values, and
        `cut` must be a bound.
    settings : dict, optional
        Other keys of `params.yaml`, such as ``{"data.group": "site"}``. One that could have no
        effect here is refused.
    n_jobs : int, optional
        The most cores to use. By default it is all of them, and the result is the same.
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
    .. [1] Rarefold's manual, "Methods": the method, which is our own.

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

    def __init__(
        self,
        *,
        imputer: Any = "median",
        sampler: Any = "none",
        regressor: Any = "blend",
        folds: int = 5,
        cv: Any = None,
        cut: str | None = None,
        exposure: str | None = None,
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
        self.exposure = exposure
        self.time = time
        self.entity = entity
        self.label_delay = label_delay
        self.settings = settings
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Fit every step on a raw table, and calibrate the distribution by cross-validation.

        Parameters
        ----------
        X : DataFrame, dict, list or array-like of shape (n_samples, n_features)
            The table, which may have gaps, categories, text and dates.
        y : array-like of shape (n_samples,)
            The values. With `entity`, some may be missing.
        groups : array-like of shape (n_samples,), optional
            Rows with the same value stay in one fold, and so do copies of a row.
        sample_weight : array-like of shape (n_samples,), optional
            These apply to the regressor and to the calibration, so they change the population that
            the distribution describes.

        Returns
        -------
        self
        """
        frame = input_frame(self, X, reset=True)
        if y is None:
            raise RarefoldError("RareRegressor requires y to be passed, but the target y is None.")
        params = settings.to_params(self.get_params(deep=False))
        values = checked_values(_one_column(y), allow_missing=bool(params.data.entity))
        weights = None if sample_weight is None else checked_weights(sample_weight, len(values))
        self._fit(source_of(frame, values, params), params, groups, weights)
        return self

    def _forecasts(self, X: Any, levels: Any = (), limits: Any = (), values: Any = None) -> Array:
        """Return each row's expected value, its quantiles and its chances of passing limits."""
        frame = self._frame(X)
        codes = None if values is None else self.model_.task.label_codes(pd.Series(values))
        check_consistent_length(frame, codes)
        scores = self._scorer().predict(frame, codes, values).scores
        return self.model_.head.forecasts(scores, levels, limits)

    def predict(self, X: Any) -> Array:
        """Return each row's expected value. For a skewed target that is well above the median.

        This method and the next two give a `BatchWarning` if the rows are unlike the training rows.

        Parameters
        ----------
        X : DataFrame, dict, list or array-like of shape (n_samples, n_features)
            A raw table with the training columns.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self._forecasts(X)[:, 0]

    def predict_quantiles(self, X: Any, levels: Any) -> Array:
        """Return the values that each row stays at or below with these chances.

        Parameters
        ----------
        X : DataFrame, dict, list or array-like of shape (n_samples, n_features)
            A raw table with the training columns.
        levels : float or array-like of shape (n_levels,)
            Chances strictly between 0 and 1, in any order.

        Returns
        -------
        ndarray of shape (n_samples, n_levels)
        """
        return self._forecasts(X, levels=checked_levels(levels))[:, 1:]

    def predict_exceedance(self, X: Any, limits: Any) -> Array:
        """Return the chance of a value strictly above each limit.

        One minus this is the chance of a value at or below it. Past the largest training value the
        chance falls exponentially, which is an assumption and not a measurement.

        Parameters
        ----------
        X : DataFrame, dict, list or array-like of shape (n_samples, n_features)
            A raw table with the training columns.
        limits : float or array-like of shape (n_limits,)
            In the target's unit.

        Returns
        -------
        ndarray of shape (n_samples, n_limits)
        """
        return self._forecasts(X, limits=checked_numbers("limits", limits))[:, 1:]

    def replay(self, X: Any, y: Any) -> Array:
        """Return `predict` for entities' rows as it would have gone, had `y` come in over time.

        Parameters
        ----------
        X : DataFrame, dict, list or array-like of shape (n_samples, n_features)
            A raw table with the training columns.
        y : array-like of shape (n_samples,)
            Each row sees those of the values that were known by its time. Some may be missing.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self._forecasts(X, values=checked_values(_one_column(y), allow_missing=True))[:, 0]

    def explain(self, X: Any) -> pd.DataFrame:
        """Return each input column's contribution to each row's expected value, as Shapley values.

        Parameters
        ----------
        X : DataFrame, dict, list or array-like of shape (n_samples, n_features)
            A raw table with the training columns.

        Returns
        -------
        DataFrame
            A row's contributions add up to its expected value minus that of the typical row, which
            is the result's ``attrs["baseline"]``.
        """
        rows = self._rows(X)
        model = self.model_

        def expected(prepared: pd.DataFrame) -> Array:
            return model.head.forecasts(model.prepared_scores(prepared), levels=())[:, 0]

        typical = typical_row(model.schema, model.steps)
        return self._contributions(rows, Explainer(model.schema, typical, expected))


def _one_column(y: Any) -> Array:
    """Return a target of any container as a 1-D array, without converting its cells."""
    return column_or_1d(np.asarray(as_pandas(y) if is_polars(y) else y), dtype=None, warn=True)
