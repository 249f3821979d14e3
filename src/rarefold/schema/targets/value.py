"""The target for a numeric column whose value is predicted, and the checks on such a column."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, counted, listing
from rarefold._core.numerics import LARGEST_NUMBER, Array
from rarefold.schema.cut import Cut
from rarefold.schema.targets.extremes import CutTarget

if TYPE_CHECKING:
    from rarefold.schema.schema import Schema
    from rarefold.schema.source import Source


class ValueTarget(CutTarget):
    """The value itself. The cut says which tail is rare, and its classes are those of an alarm."""

    kind = "value"

    @classmethod
    def define(cls, schema: "Schema", source: "Source") -> "Schema":
        return replace(super().define(schema, source), target_kind=cls.kind)

    def metrics(
        self, codes: Array, probabilities: Array, predicted: Array, beta: float = 1.0
    ) -> dict[str, Any]:
        """Return the alarm's metrics, or none if every row is on one side of the cut."""
        return super().metrics(codes, probabilities, predicted, beta) if np.ptp(codes) else {}


def checked_values(y: Array) -> Array:
    """Return a target as floats, or raise unless all of it is finite numbers."""
    if y.dtype.kind in "mM":
        raise RarefoldError(
            "The target holds dates or durations. Convert it to a number, such as of days."
        )
    if y.dtype.kind == "c":
        raise RarefoldError("Complex data not supported: the target must hold real numbers.")
    cells = pd.Series(y)
    if n_missing := int(cells.isna().sum()):
        raise RarefoldError(
            f"The target is missing (NaN) in {counted(n_missing, 'row')}. Leave those rows out."
        )
    values = pd.to_numeric(cells, errors="coerce").to_numpy(np.float64)
    if np.isnan(values).any():
        raise RarefoldError(
            f"The target must hold numbers, and it has {listing(cells[np.isnan(values)].unique(), 3)}"
            ". Correct those cells, or use RareClassifier if they are classes."
        )
    if n_infinite := int((np.abs(values) > LARGEST_NUMBER).sum()):
        raise RarefoldError(
            f"The target is infinite (inf), or beyond ±{LARGEST_NUMBER:g}, in "
            f"{counted(n_infinite, 'row')}. Give those rows a value, or leave them out."
        )
    return values


def longer_tail(values: Array) -> str:
    """Return, as a `data.cut`, the outer 5% on the side to which the values are skewed.

    Raise if they are all equal.

    >>> longer_tail(np.array([-90.0, 1, 2, 3]))
    '<=-90.0'
    """
    if len(values) < 2 or not np.ptp(values):
        raise RarefoldError(
            f"The target has only one value, in {counted(len(values), 'sample')}, so there is "
            "nothing to predict."
        )
    offsets = (values - values.mean()) / np.ptp(values)
    cut = Cut.parse("top 5%" if (offsets**3).sum() >= 0 else "bottom 5%").fixed_on(values)
    return f"{cut.operator}{cut.bound!r}"
