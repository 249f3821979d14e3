"""A cut on a numeric target, which makes its extreme values the rare class."""

import re
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, Context
from typing import Any, Self

import numpy as np

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array

_BOUND = re.compile(r"([<>]=?)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)")
_PERCENTAGE = re.compile(r"(top|bottom)\s*(\d+\.?\d*|\.\d+)\s*%")
_OPPOSITE = {">": "<=", ">=": "<", "<": ">=", "<=": ">"}


@dataclass(frozen=True)
class Cut:
    """A rule such as ">150000" or "top 5%", which says which values of the target are rare.

    For a percentage, `share` is the fraction of rows, and `fixed_on` sets `bound` from the training
    values.

    >>> Cut.parse("top 20%").fixed_on(np.arange(1, 11)).classes
    ['<9', '>=9']
    """

    operator: str
    bound: float | None = None
    share: float | None = None

    @classmethod
    def parse(cls, text: Any) -> Self:
        """Return the cut for a text such as ">150000", "<=3", "top 5%" or "bottom 5%"."""
        normalised = str(text).strip().lower().replace("≥", ">=").replace("≤", "<=")
        if bound := _BOUND.fullmatch(normalised):
            return cls(bound[1], float(bound[2]))
        percentage = _PERCENTAGE.fullmatch(normalised)
        if percentage and 0 < float(percentage[2]) <= 50:
            return cls(">=" if percentage[1] == "top" else "<=", share=float(percentage[2]) / 100)
        raise RarefoldError(
            f"data.cut cannot be {text!r}. Use a bound such as '>150000' or '<=3', without "
            "thousands separators, or a percentage up to 50 such as 'top 5%' or 'bottom 5%'."
        )

    @property
    def direction(self) -> int:
        """1 if high values are rare, and -1 if low ones are."""
        return 1 if self.operator.startswith(">") else -1

    @property
    def classes(self) -> list[str]:
        """The names of the majority class and the rare class, such as "<9" and ">=9"."""
        return [f"{side}{self.bound:.12g}" for side in (_OPPOSITE[self.operator], self.operator)]

    def fixed_on(self, values: Array, weights: Array | None = None) -> Self:
        """Return the cut with the bound that puts nearest to `share` of these values beyond it.

        The bound is rounded as far as that leaves the same values beyond it. A cut that was given
        as a bound is returned as it is.
        """
        if self.share is None:
            return self
        distinct, positions = np.unique(-self.direction * values, return_inverse=True)
        counts = np.bincount(positions, weights)
        # The least extreme value is left out, so that equal values cannot make every row rare.
        fraction_beyond = counts.cumsum()[: max(1, len(distinct) - 1)] / counts.sum()
        last = np.abs(fraction_beyond - self.share).argmin()
        bound = _rounded_up(distinct[last], distinct[min(last + 1, len(distinct) - 1)])
        return replace(self, bound=-self.direction * bound + 0.0)

    def codes(self, values: Array) -> Array:
        """Return 1 for each value in the rare class, and 0 for the others."""
        beyond = self.direction * (values - self.bound)
        return (beyond >= 0 if self.operator.endswith("=") else beyond > 0).astype(np.int64)


def _rounded_up(value: float, limit: float) -> float:
    """Return the number of fewest digits, but at least six, from `value` to just below `limit`.

    >>> _rounded_up(642.589594917, 642.71)
    642.59
    """
    roundings = (Context(digits, ROUND_CEILING) for digits in range(6, 13))
    rounded = (float(rounding.create_decimal(repr(float(value)))) for rounding in roundings)
    return next((number for number in rounded if number < limit), float(value))
