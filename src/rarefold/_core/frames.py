"""Converting an estimator's input (pandas, polars, dicts, records or arrays) to a DataFrame."""

from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils.validation import validate_data

from rarefold._core.errors import RarefoldError, listing


def is_polars(data: Any) -> bool:
    """Return whether an object comes from polars, without importing that library."""
    return type(data).__module__.split(".")[0] == "polars"


def as_pandas(data: Any) -> Any:
    """Convert a polars frame, a dict of columns, a record or a list of records to a DataFrame.

    Anything else is returned unchanged.

    >>> as_pandas({"dose": 2, "site": "north"}).shape, as_pandas([{"dose": 2}, {}]).shape
    ((1, 2), (2, 1))
    """
    if is_polars(data):
        return (data.collect() if hasattr(data, "collect") else data).to_pandas()
    if isinstance(data, Mapping) and not issparse(data):
        is_record = not any(pd.api.types.is_list_like(value) for value in data.values())
        return pd.DataFrame([data] if is_record else dict(data))
    if isinstance(data, list | tuple) and data and all(isinstance(row, Mapping) for row in data):
        return pd.DataFrame(list(data))
    return data


def like_input(result: Any, given: Any) -> Any:
    """Convert a pandas `result` to polars if the input `given` was polars, with its dtypes."""
    if not is_polars(given):
        return result
    import polars

    converted: Any = polars.from_pandas(result)
    if isinstance(converted, polars.Series):
        return converted.cast(given.dtype)
    # Numbers are left alone, since imputation may have put fractions among integers.
    kept = {name: kind for name, kind in given.collect_schema().items() if not kind.is_numeric()}
    return converted.cast({name: kind for name, kind in kept.items() if name in converted.columns})


def checked_frame(estimator: Any, X: Any, reset: bool) -> pd.DataFrame:
    """Return an estimator's input as a DataFrame, after validating its columns.

    With `reset`, as in `fit`, the columns are recorded on the estimator. Otherwise they are
    checked against that record.
    """
    X = as_pandas(X)
    if reset:
        vars(estimator).pop("numbered_columns_", None)
    if not isinstance(X, pd.DataFrame):
        if isinstance(X, np.ndarray) and X.dtype == object:
            X = np.where(pd.isna(X), np.nan, X)  # NumPy cannot convert pd.NA to a float
        array = validate_data(
            estimator, X, reset=reset, dtype=(np.float64, np.float32), ensure_all_finite="allow-nan"
        )
        return pd.DataFrame(array, copy=False)
    if reset or X.columns.tolist() != list(getattr(estimator, "feature_names_in_", [None])):
        validate_data(estimator, X, reset=reset, skip_check_array=True)
    if X.shape[1] == 0 or (reset and len(X) == 0):
        raise RarefoldError(f"The table is empty: its shape is {X.shape}.")
    if not hasattr(estimator, "feature_names_in_"):
        X = _in_training_order(estimator, X, reset)
    return _with_numbers_as_floats(X) if np.dtype(object) in set(X.dtypes.tolist()) else X


def _with_numbers_as_floats(frame: pd.DataFrame) -> pd.DataFrame:
    """Convert the object columns that hold only numbers and missing values.

    pandas keeps a column as objects if it has a `Decimal`, or a missing value such as `pd.NA`.
    """
    frame = frame.infer_objects()
    for position in np.flatnonzero(frame.dtypes == np.dtype(object)).tolist():
        column = frame.iloc[:, position]
        present = column.dropna()
        if len(present) and all(map(_is_real_number, present)):
            frame.isetitem(position, column.to_numpy(np.float64, na_value=np.nan))
    return frame


def _is_real_number(value: Any) -> bool:
    return isinstance(value, Real | Decimal) and not isinstance(value, bool | np.timedelta64)


def _in_training_order(estimator: Any, X: pd.DataFrame, reset: bool) -> pd.DataFrame:
    """Return columns that are named by numbers, as channels are, in their training order.

    scikit-learn ignores such names, and would match the columns by position.
    """
    if reset and X.columns.is_unique and X.columns.inferred_type in ("integer", "floating"):
        estimator.numbered_columns_ = X.columns.tolist()
    known = getattr(estimator, "numbered_columns_", None)
    if known is None or X.columns.tolist() == known:
        return X
    absent = [name for name in known if name not in X.columns]
    if absent:
        raise RarefoldError(f"The table lacks columns that were there in fit: {listing(absent)}.")
    return X[known]


def feature_names(estimator: Any, input_features: Any = None) -> list[str]:
    """Return the names of a fitted estimator's input columns, or x0, x1, … if it saw no names."""
    return list(OneToOneFeatureMixin.get_feature_names_out(estimator, input_features))
