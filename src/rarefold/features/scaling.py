"""The scaling of numeric columns, kept as plain arrays."""

from typing import Any

from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, RobustScaler, StandardScaler

from rarefold._core.numerics import Array

SCALERS = {
    "standard": StandardScaler,
    "minmax": MinMaxScaler,
    "robust": RobustScaler,
    "none": FunctionTransformer,
}


class Scaler:
    """The offsets and scales of a fitted scikit-learn scaler, which `scaling` names in `SCALERS`.

    It repeats that scaler's arithmetic, so it rounds in the same way.

    Attributes
    ----------
    offset_, scale_ : ndarray or float
        "minmax" multiplies by the scale and adds the offset. The others subtract the offset and
        divide by the scale.
    """

    def __init__(self, scaling: str, fitted: Any) -> None:
        self.scaling = scaling
        self.scale_: Any
        if scaling == "none":
            self.offset_ = 0.0
            self.scale_ = 1.0
        else:
            offset_name = {"standard": "mean_", "minmax": "min_", "robust": "center_"}[scaling]
            self.offset_ = getattr(fitted, offset_name)
            self.scale_ = fitted.scale_

    def transform(self, X: Array) -> Array:
        """Return the scaled columns."""
        if self.scaling == "minmax":
            return X * self.scale_ + self.offset_
        return (X - self.offset_) / self.scale_
