"""Imputation by one model for each column."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, RidgeCV

from rarefold._core.errors import require_number
from rarefold._core.numerics import Array, at_most, draw_seed, generator
from rarefold._legacy.hook import ReadsOldStates
from rarefold.impute.base import Imputer
from rarefold.impute.standardised import MAX_LEVELS, StandardisedColumns

MIN_ROWS = 3


class LinearPredictor:
    """The coefficients of a fitted ridge or logistic regression, which need no library to store."""

    def __init__(self, fitted: Any) -> None:
        self.coef_ = fitted.coef_
        self.intercept_ = fitted.intercept_
        self.classes_ = getattr(fitted, "classes_", None)

    def predict(self, X: Array) -> Array:
        """Return the predicted number, or the likeliest class."""
        scores = X @ self.coef_.T + self.intercept_
        if self.classes_ is None:
            return scores
        if len(self.classes_) == 2:
            return self.classes_[(scores[:, 0] > 0).astype(np.intp)]
        return self.classes_[scores.argmax(axis=1)]


class RegressionImputer(ReadsOldStates, Imputer):
    """Predict each column's gaps from the columns most correlated with it, in rounds.

    Numbers get a regressor and categories a classifier. Fills stay within the range seen in
    training.

    Parameters
    ----------
    regressor : estimator, optional
        Ridge regression by default.
    classifier : estimator, optional
        Logistic regression by default.
    n_predictors : int, default=20
        The most columns that one model reads, which bounds the work on wide tables.
    n_rounds : int, default=3
        How often each column's gaps are predicted again from the others' latest fills.
    max_rows : int, default=5000
        The most rows that the models are fitted on.
    add_indicator : bool, default=False
        Append a 0/1 `<name>_was_missing` column for each column with gaps in training.
    random_state : int, Generator or RandomState, optional
        Makes the result repeatable.

    Attributes
    ----------
    statistics_ : ndarray
        For each column, what a gap gets when nothing better is known.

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
        rng = generator(self.random_state)
        self.design_ = design = StandardisedColumns(values, self.categories_)
        values = values[at_most(np.arange(len(values)), self.max_rows, rng)]
        rows, gaps = np.nan_to_num(design.expand(values)), np.isnan(values)
        self.models_: list[tuple[int, Array, Any]] = []
        for left in reversed(range(self.n_rounds)):
            self.models_ = []
            for column in np.unique(design.owner).tolist():
                known = ~gaps[:, column]
                if design.is_text[column]:
                    known &= values[:, column] < MAX_LEVELS
                # A complete column needs a model too, for later rows, and one round does.
                if (left and known.all()) or known.sum() < MIN_ROWS:
                    continue
                target, predictors = values[known, column], self._predictors(rows, known, column)
                if len(predictors) and np.ptp(target) > 0:
                    model = self._model(design.is_text[column], rng)
                    model.fit(rows[np.ix_(known, predictors)], target)
                    if type(model) in (LogisticRegression, RidgeCV):
                        model = LinearPredictor(model)
                    self.models_.append((column, predictors, model))
                    self._predict(rows, gaps[:, column], *self.models_[-1])

    def _predictors(self, rows: Array, known: Array, column: int) -> Array:
        own = self.design_.owner == column
        strength = np.abs((rows[:, own] * known[:, None]).T @ rows).max(axis=0)
        others = np.flatnonzero(~own)
        return others[np.argsort(-strength[others], kind="stable")[: self.n_predictors]]

    def _model(self, is_text: bool, rng: np.random.Generator) -> Any:
        given = self.classifier if is_text else self.regressor
        if given is None:
            return LogisticRegression(max_iter=500) if is_text else RidgeCV(np.logspace(-2, 3, 6))
        model = clone(given)
        if model.get_params().get("random_state", 0) is None:
            model.set_params(random_state=draw_seed(rng))
        return model

    def _predict(
        self, rows: Array, gaps: Array, column: int, predictors: Array, model: Any
    ) -> None:
        """Write one column's predictions into the standardised rows."""
        if not gaps.any():
            return
        design, own = self.design_, np.flatnonzero(self.design_.owner == column)
        found = model.predict(rows[np.ix_(gaps, predictors)])[:, None]
        found = np.clip(found, design.low[column], design.high[column])
        raw = found == design.level[own] if design.is_text[column] else found
        rows[np.ix_(gaps, own)] = (raw - design.centre[own]) / design.scale[own]

    def _fill(self, values: Array, frame: pd.DataFrame) -> Array:
        wanting = np.isnan(values).any(axis=1)
        rows, gaps = np.nan_to_num(self.design_.expand(values[wanting])), np.isnan(values[wanting])
        for column, predictors, model in self.models_ * self.n_rounds:
            self._predict(rows, gaps[:, column], column, predictors, model)
        values[wanting] = self.design_.collapse(rows)
        return values
