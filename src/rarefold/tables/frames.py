"""scikit-learn's input checks, for estimators that take text and categories too."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils.validation import validate_data

from rarefold.errors import RarefoldError


def checked_frame(estimator: Any, X: Any, reset: bool) -> pd.DataFrame:
    """The input as a DataFrame, after checking its columns against those seen in `fit`."""
    if not isinstance(X, pd.DataFrame):
        array = validate_data(
            estimator, X, reset=reset, dtype=np.float64, ensure_all_finite="allow-nan"
        )
        return pd.DataFrame(array, copy=False)
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    if X.shape[1] == 0 or (reset and len(X) == 0):
        raise RarefoldError(f"The table is empty: its shape is {X.shape}.")
    # Numbers with None among them arrive as objects.
    return X.infer_objects() if any(dtype.kind == "O" for dtype in X.dtypes) else X


def feature_names(estimator: Any, input_features: Any = None) -> list[str]:
    """The names of a fitted estimator's input columns: x0, x1, … where it saw none."""
    return list(OneToOneFeatureMixin.get_feature_names_out(estimator, input_features))
