"""Choosing an imputer by how well it restores cells hidden on purpose."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin, clone

from rarefold._core.errors import RarefoldError, muted
from rarefold._core.numerics import Array, generator, is_number

TRIAL_ROWS = 4_000
HIDDEN_SHARE = 0.1
NEAR_ENOUGH = 0.02


class AutoImputer(TransformerMixin, BaseEstimator):
    """Use the first of `candidates` whose error is within 2% of the least.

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
        Root mean squared error in standard deviations. A wrong category counts as one.
    chosen_, reason_ : str
    """

    def __init__(
        self, candidates: dict[str, Any], context: Any = (), random_state: Any = None
    ) -> None:
        self.candidates = candidates
        self.context = context
        self.random_state = random_state

    def _for(self, imputer: Any, X: pd.DataFrame) -> pd.DataFrame:
        return X if getattr(imputer, "time", None) else X.drop(columns=list(self.context))

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        features = X.drop(columns=list(self.context))
        # The columns that have gaps are the ones that will need filling.
        asked = features.columns[features.isna().any() & features.notna().any()]
        self.errors_ = self._try(X, asked) if len(asked) else {}
        if self.errors_:
            least = min(self.errors_.values())
            near = [name for name, one in self.errors_.items() if one <= least * (1 + NEAR_ENOUGH)]
            found = ", ".join(f"{name} {error:.3f}" for name, error in self.errors_.items())
            self.chosen_ = near[0]
            self.reason_ = (
                f"It is the simplest method within {NEAR_ENOUGH:.0%} of the least error on hidden "
                f"training cells ({found})."
            )
        else:
            self.chosen_ = next(iter(self.candidates))
            self.reason_ = (
                "The training rows have too few gaps to judge by, so the simplest is used."
            )
        imputer = clone(self.candidates[self.chosen_])
        self.imputer_ = imputer.fit(self._for(imputer, X))
        return self

    def _try(self, X: pd.DataFrame, asked: Any) -> dict[str, float]:
        rng = generator(self.random_state)
        if self.context:
            rows = X.sort_values(list(self.context)[::-1], kind="stable").tail(TRIAL_ROWS)
        else:
            rows = X.iloc[rng.permutation(len(X))[:TRIAL_ROWS]]
        rows = rows.reset_index(drop=True)
        truth, holed, errors = rows[asked], rows.copy(), {}
        hidden = truth.notna() & (rng.random(truth.shape) < HIDDEN_SHARE)
        holed[asked] = truth.mask(hidden)
        for name, candidate in self.candidates.items() if hidden.any(axis=None) else ():
            try:
                # Hiding cells may empty a column, which is no fault of the user's.
                with muted():
                    filled = clone(candidate).fit_transform(self._for(candidate, holed))
            except RarefoldError:
                continue  # it does not scale to this table
            misses = [_misses(truth[one], filled[one])[hidden[one].to_numpy()] for one in asked]
            errors[name] = float(np.sqrt(np.mean(np.concatenate(misses) ** 2)))
        return errors

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        return self.imputer_.transform(self._for(self.imputer_, X))


def _misses(truth: pd.Series, filled: pd.Series) -> Array:
    if not is_number(truth.dtype):
        return (truth.astype("str") != filled.astype("str")).to_numpy(float)
    unit = truth.std() if truth.nunique() > 1 else 1
    return ((filled - truth) / unit).to_numpy(float, na_value=np.nan)
