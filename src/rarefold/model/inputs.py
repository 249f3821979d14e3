"""Matching what is given to `RareClassifier` with the columns that it was fitted on."""

from typing import Any

import pandas as pd
from sklearn.utils.validation import validate_data

from rarefold._core.errors import RarefoldError
from rarefold._core.frames import as_pandas


def input_frame(model: Any, X: Any, reset: bool) -> pd.DataFrame:
    """Return `X` as a pandas frame whose columns can be matched with those of training.

    Columns match by name, or by position if either table has no names. `reset` is True in `fit`,
    where the names and the number of columns are recorded on the model.
    """
    frame = as_pandas(X)
    is_frame = isinstance(frame, pd.DataFrame)
    if reset:
        model.input_names_ = [str(name) for name in frame.columns] if is_frame else None
    names = getattr(model, "input_names_", model.given_columns if not reset else None)
    if is_frame and reset:
        if frame.empty:
            raise RarefoldError(f"The table is empty: its shape is {frame.shape}.")
        has_text_names = frame.columns.inferred_type == "string"
        validate_data(
            model,
            frame if has_text_names else frame.set_axis(range(frame.shape[1]), axis=1),
            skip_check_array=True,
        )
    elif not is_frame:
        array = validate_data(model, X, reset=reset, ensure_all_finite="allow-nan")
        frame = pd.DataFrame(array, columns=names, copy=False)
    elif names is None:
        validate_data(model, frame, reset=False, skip_check_array=True)
        frame = frame.set_axis(range(frame.shape[1]), axis=1)
    return frame
