"""Choosing an imputer by how well it restores observed cells that are hidden from it."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin, clone

from rarefold._core.errors import RarefoldError, muted
from rarefold._core.numerics import Array, generator, is_number

# The candidates are compared on at most this many rows, which trades precision for time.
TRIAL_ROWS = 4_000
# Enough hidden cells to measure an error, and few enough to leave the table much as it was.
HIDDEN_FRACTION = 0.1
# A simpler method is preferred unless its error is larger by more than this fraction.
ERROR_TOLERANCE = 0.02


class AutoImputer(TransformerMixin, BaseEstimator):
    """Impute with the first of `candidates` whose error on hidden cells is within 2% of the least.

    Parameters
    ----------
    candidates : dict
        Imputers by name, simplest first.
    context : list of str
        Time and group columns, which only an imputer with a `time` parameter is given.
    random_state : int, Generator or RandomState, optional

    Attributes
    ----------
    errors_ : dict
        Each candidate's root mean squared error, in standard deviations. A wrong category counts
        as one.
    chosen_, reason_ : str
        The name of the chosen candidate, and a sentence that says why it was chosen.
    imputer_ : estimator
        That candidate, fitted on all the rows.
    """

    def __init__(
        self, candidates: dict[str, Any], context: Any = (), random_state: Any = None
    ) -> None:
        self.candidates = candidates
        self.context = context
        self.random_state = random_state

    def _input_for(self, imputer: Any, X: pd.DataFrame) -> pd.DataFrame:
        """Return `X`, without the time and group columns unless the imputer uses time."""
        return X if getattr(imputer, "time", None) else X.drop(columns=list(self.context))

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        """Compare the candidates on the columns that have missing values, and fit the winner."""
        features = X.drop(columns=list(self.context))
        incomplete = features.columns[features.isna().any() & features.notna().any()]
        self.errors_ = self._errors_on_hidden_cells(X, incomplete) if len(incomplete) else {}
        if self.errors_:
            limit = min(self.errors_.values()) * (1 + ERROR_TOLERANCE)
            self.chosen_ = next(name for name, error in self.errors_.items() if error <= limit)
            errors = ", ".join(f"{name} {error:.3f}" for name, error in self.errors_.items())
            self.reason_ = (
                f"It is the simplest method within {ERROR_TOLERANCE:.0%} of the least error on "
                f"hidden training cells ({errors})."
            )
        else:
            self.chosen_ = next(iter(self.candidates))
            self.reason_ = (
                "The training rows have too few missing values to compare the methods, so the "
                "simplest is used."
            )
        imputer = clone(self.candidates[self.chosen_])
        self.imputer_ = imputer.fit(self._input_for(imputer, X))
        return self

    def _errors_on_hidden_cells(self, X: pd.DataFrame, columns: Any) -> dict[str, float]:
        """Hide some observed cells of `columns`, and return each candidate's error on them."""
        rng = generator(self.random_state)
        if self.context:
            # Interpolation in time needs neighbouring rows, which a random subsample would lose.
            rows = X.sort_values(list(self.context)[::-1], kind="stable").tail(TRIAL_ROWS)
        else:
            rows = X.iloc[rng.permutation(len(X))[:TRIAL_ROWS]]
        rows = rows.reset_index(drop=True)
        truth = rows[columns]
        is_hidden = truth.notna() & (rng.random(truth.shape) < HIDDEN_FRACTION)
        if not is_hidden.any(axis=None):
            return {}
        masked = rows.copy()
        masked[columns] = truth.mask(is_hidden)
        errors = {}
        for name, candidate in self.candidates.items():
            try:
                # Hiding cells may empty a column, which is no fault of the user's.
                with muted():
                    filled = clone(candidate).fit_transform(self._input_for(candidate, masked))
            except RarefoldError:
                continue  # it does not scale to this table
            by_column = [
                cell_errors(truth[column], filled[column])[is_hidden[column].to_numpy()]
                for column in columns
            ]
            errors[name] = float(np.sqrt(np.mean(np.concatenate(by_column) ** 2)))
        return errors

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """Impute with the chosen candidate."""
        return self.imputer_.transform(self._input_for(self.imputer_, X))


def cell_errors(truth: pd.Series, filled: pd.Series) -> Array:
    """Return each cell's error: in standard deviations for numbers, and 0 or 1 for categories."""
    if not is_number(truth.dtype):
        return (truth.astype("str") != filled.astype("str")).to_numpy(float)
    scale = truth.std() if truth.nunique() > 1 else 1
    return ((filled - truth) / scale).to_numpy(float, na_value=np.nan)
