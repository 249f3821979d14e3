"""The rare extremes of a numeric target."""

import re
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array

_BOUND = re.compile(r"([<>]=?)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)")
_SHARE = re.compile(r"(top|bottom)\s*(\d+\.?\d*|\.\d+)\s*%")
_OPPOSITE = {">": "<=", ">=": "<", "<": ">=", "<=": ">"}


@dataclass(frozen=True)
class Cut:
    """Values on one side of `bound` are rare. A `share` sets the bound from training values.

    >>> Cut.parse("top 20%").fixed_on(np.arange(1, 11)).classes
    ['<9', '>=9']
    """

    operator: str
    bound: float | None = None
    share: float | None = None

    @classmethod
    def parse(cls, text: Any) -> Self:
        plain = str(text).strip().lower().replace("≥", ">=").replace("≤", "<=")
        if bound := _BOUND.fullmatch(plain):
            return cls(bound[1], float(bound[2]))
        if (share := _SHARE.fullmatch(plain)) and 0 < float(share[2]) <= 50:
            return cls(">=" if share[1] == "top" else "<=", share=float(share[2]) / 100)
        raise RarefoldError(
            f"data.cut cannot be {text!r}. Use a bound such as '>150000' or '<=3', without "
            "thousands separators, or a share of at most a half such as 'top 5%' or 'bottom 5%'."
        )

    @property
    def direction(self) -> int:
        return 1 if self.operator.startswith(">") else -1

    @property
    def classes(self) -> list[str]:
        return [f"{side}{self.bound:.12g}" for side in (_OPPOSITE[self.operator], self.operator)]

    def fixed_on(self, values: Array) -> Self:
        """With the bound that makes the rare share of these values nearest to `share`."""
        if self.share is None:
            return self
        levels, counts = np.unique(-self.direction * values, return_counts=True)
        # The least extreme level is left out, so that equal values cannot make every row rare.
        reached = counts.cumsum()[: max(1, len(levels) - 1)] / len(values)
        bound = -self.direction * levels[np.abs(reached - self.share).argmin()]
        return replace(self, bound=float(bound) + 0.0)

    def codes(self, values: Array) -> Array:
        beyond = self.direction * (values - self.bound)
        return (beyond >= 0 if self.operator.endswith("=") else beyond > 0).astype(np.int64)
