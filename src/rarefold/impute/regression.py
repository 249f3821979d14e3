"""Imputation by chained regressions, with one model for each column."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, RidgeCV

from rarefold._core.errors import require_number
from rarefold._core.numerics import Array, at_most, draw_seed, generator
from rarefold.impute.base import MAX_LEVELS, Imputer, StandardisedColumns

# A column with fewer known values than this gets no model, only its typical value.
MIN_ROWS = 3
# The penalties among which the default ridge regression chooses by leave-one-out error.
RIDGE_ALPHAS = np.logspace(-2, 3, 6)


class LinearPredictor:
    """The coefficients of a fitted ridge or logistic regression, which need no library to store."""

    def __init__(self, fitted: Any) -> None:
        self.coef_ = fitted.coef_
        self.intercept_ = fitted.intercept_
        self.classes_ = getattr(fitted, "classes_", None)

    def predict(self, X: Array) -> Array:
        """Return the predicted number, or the most probable class."""
        scores = X @ self.coef_.T + self.intercept_
        if self.classes_ is None:
            return scores
        if len(self.classes_) == 2:
            return self.classes_[(scores[:, 0] > 0).astype(np.intp)]
        return self.classes_[scores.argmax(axis=1)]


class RegressionImputer(Imputer):
    """Predict each column's missing values from the columns most correlated with it, in rounds.

    Numbers get a regressor and categories a classifier. Imputed values stay within the range
    seen in training.

    Parameters
    ----------
    regressor : estimator, optional
        Ridge regression by default.
    classifier : estimator, optional
        Logistic regression by default.
    n_predictors : int, default=20
        The most columns that one model reads, which bounds the work on wide tables.
    n_rounds : int, default=3
        How often the missing values are predicted again from the latest imputed values.
    max_rows : int, default=5000
        The most rows that the models are fitted on.
    add_indicator : bool, default=False
        Append a 0/1 `<name>_was_missing` column for each column with missing training values.
    random_state : int, Generator or RandomState, optional
        Makes the result repeatable.

    Attributes
    ----------
    statistics_ : ndarray
        For each column, the value that is imputed when nothing better is known.

    See Also
    --------
    EMImputer : Usually more accurate, up to 3,000 columns.

    References
    ----------
    .. [1] Rarefold's manual, "Methods": imputers.

    Examples
    --------
    >>> X = np.outer(np.arange(50.0), [1, 2])
    >>> X[10, 1] = np.nan
    >>> RegressionImputer().fit_transform(X)[10].round().tolist()
    [10.0, 20.0]
    """

    def __init__(
        self,
        regressor: Any = None,
        classifier: Any = None,
        *,
        n_predictors: int = 20,
        n_rounds: int = 3,
        max_rows: int = 5_000,
        add_indicator: bool = False,
        random_state: Any = None,
    ) -> None:
        self.regressor = regressor
        self.classifier = classifier
        self.n_predictors = n_predictors
        self.n_rounds = n_rounds
        self.max_rows = max_rows
        self.add_indicator = add_indicator
        self.random_state = random_state

    def _check_parameters(self, frame: pd.DataFrame) -> None:
        for name in ("n_predictors", "n_rounds", "max_rows"):
            require_number(name, getattr(self, name), 1, whole=True)

    def _learn(self, values: Array) -> None:
        """Fit a model for each column, round after round, and keep those of the last round."""
        rng = generator(self.random_state)
        design = StandardisedColumns(values, self.categories_)
        self.design_ = design
        values = values[at_most(np.arange(len(values)), self.max_rows, rng)]
        rows = np.nan_to_num(design.expand(values))
        is_missing = np.isnan(values)
        self.models_: list[tuple[int, Array, Any]] = []
        for rounds_left in reversed(range(self.n_rounds)):
            self.models_ = []
            for column in np.unique(design.owner).tolist():
                is_known = ~is_missing[:, column]
                if design.is_text[column]:
                    is_known &= values[:, column] < MAX_LEVELS
                # A complete column needs a model only for later rows, so the last round fits it.
                if (rounds_left and is_known.all()) or is_known.sum() < MIN_ROWS:
                    continue
                target = values[is_known, column]
                predictors = self._best_predictors(rows, is_known, column)
                if len(predictors) and np.ptp(target) > 0:
                    model = self._new_model(design.is_text[column], rng)
                    model.fit(rows[np.ix_(is_known, predictors)], target)
                    if type(model) in (LogisticRegression, RidgeCV):
                        model = LinearPredictor(model)
                    self.models_.append((column, predictors, model))
                    self._impute_column(rows, is_missing[:, column], column, predictors, model)

    def _best_predictors(self, rows: Array, is_known: Array, column: int) -> Array:
        """Return the positions in the standardised `rows` that correlate most with a column."""
        is_target = self.design_.owner == column
        correlation = np.abs((rows[:, is_target] * is_known[:, None]).T @ rows).max(axis=0)
        others = np.flatnonzero(~is_target)
        return others[np.argsort(-correlation[others], kind="stable")[: self.n_predictors]]

    def _new_model(self, is_categorical: bool, rng: np.random.Generator) -> Any:
        """Return an unfitted classifier for a categorical column, or a regressor for a number."""
        estimator = self.classifier if is_categorical else self.regressor
        if estimator is None:
            return LogisticRegression(max_iter=500) if is_categorical else RidgeCV(RIDGE_ALPHAS)
        model = clone(estimator)
        if model.get_params().get("random_state", 0) is None:
            model.set_params(random_state=draw_seed(rng))
        return model

    def _impute_column(
        self, rows: Array, is_missing: Array, column: int, predictors: Array, model: Any
    ) -> None:
        """Predict one column's missing values, and write them into the standardised `rows`."""
        if not is_missing.any():
            return
        design = self.design_
        positions = np.flatnonzero(design.owner == column)
        predicted = model.predict(rows[np.ix_(is_missing, predictors)])[:, None]
        predicted = np.clip(predicted, design.low[column], design.high[column])
        encoded = predicted == design.level[positions] if design.is_text[column] else predicted
        standardised = (encoded - design.centre[positions]) / design.scale[positions]
        rows[np.ix_(is_missing, positions)] = standardised

    def _fill(self, values: Array, frame: pd.DataFrame) -> Array:
        """Impute `values` in place, by applying all the columns' models `n_rounds` times."""
        is_incomplete = np.isnan(values).any(axis=1)
        rows = np.nan_to_num(self.design_.expand(values[is_incomplete]))
        is_missing = np.isnan(values[is_incomplete])
        for column, predictors, model in self.models_ * self.n_rounds:
            self._impute_column(rows, is_missing[:, column], column, predictors, model)
        values[is_incomplete] = self.design_.collapse(rows)
        return values
