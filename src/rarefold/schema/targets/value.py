"""The target for a numeric column whose value is predicted, and the checks on such a column."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, counted, listing
from rarefold._core.numerics import LARGEST_NUMBER, Array
from rarefold.schema.targets.extremes import CutTarget, with_cut

if TYPE_CHECKING:
    from rarefold.schema.schema import Schema
    from rarefold.schema.source import Roles, Source


class ValueTarget(CutTarget):
    """The value itself. The cut says which tail is rare, and its classes are those of an alarm."""

    kind = "value"

    @classmethod
    def define(cls, schema: "Schema", source: "Source") -> "Schema":
        values = source.table[schema.target].dropna().to_numpy()
        return with_value(schema, source.roles, checked_values(values))

    def metrics(
        self,
        codes: Array,
        probabilities: Array,
        predicted: Array,
        beta: float = 1.0,
        weights: Array | None = None,
    ) -> dict[str, Any]:
        """Return the alarm's metrics, or none if every row is on one side of the cut."""
        if not np.ptp(codes):
            return {}
        return super().metrics(codes, probabilities, predicted, beta, weights)


def checked_values(y: Array, allow_missing: bool = False) -> Array:
    """Return a target as floats, or raise unless all of it is finite numbers."""
    if y.dtype.kind in "mM":
        raise RarefoldError(
            "The target holds dates or durations. Convert it to a number, such as of days."
        )
    if y.dtype.kind == "c":
        raise RarefoldError("Complex data not supported: the target must hold real numbers.")
    cells = pd.Series(y)
    if (n_missing := int(cells.isna().sum())) and not allow_missing:
        raise RarefoldError(
            f"The target is missing (NaN) in {counted(n_missing, 'row')}. Leave those rows out."
        )
    values = pd.to_numeric(cells, errors="coerce").to_numpy(np.float64)
    is_text = np.isnan(values) & cells.notna()
    if is_text.any():
        raise RarefoldError(
            f"The target must hold numbers, and it has "
            f"{listing(cells[is_text].unique(), 3)}. "
            "Correct those cells, or use RareClassifier if they are classes."
        )
    if n_infinite := int((np.abs(values) > LARGEST_NUMBER).sum()):
        raise RarefoldError(
            f"The target is infinite (inf), or beyond ±{LARGEST_NUMBER:g}, in "
            f"{counted(n_infinite, 'row')}. Give those rows a value, or leave them out."
        )
    return values


def with_value(schema: "Schema", roles: "Roles", values: Array) -> "Schema":
    """Return the schema with these values as its target.

    Without `data.cut`, the rare tail is the outer 5% on the side to which they are skewed.
    """
    for key in ("background", "events", "horizon", "follow_up", "site", "amount"):
        if getattr(roles, key):
            raise RarefoldError(f"A model of values cannot use data.{key}. Leave it out.")
    if len(values) < 2 or not np.ptp(values):
        raise RarefoldError(
            f"The target has only one value, in {counted(len(values), 'sample')}, so there is "
            "nothing to predict."
        )
    offsets = (values - values.mean()) / np.ptp(values)
    longer_tail = "top 5%" if (offsets**3).sum() >= 0 else "bottom 5%"
    schema = with_cut(schema, replace(roles, cut=roles.cut or longer_tail), values)
    if roles.entity and not roles.cut:
        raise RarefoldError(
            f"With data.entity, give data.cut as a bound, such as {schema.classes[1]!r}. A "
            "percentage would let later values decide the earlier alarms."
        )
    return replace(schema, target_kind=ValueTarget.kind)
