"""Reading the alarm limit of a background-only model of format 2 or 3."""

from dataclasses import dataclass
from typing import Any

from rarefold._core.numerics import Array
from rarefold.model.alarm_limit import AlarmLimit


@dataclass
class ShareOfBackground:
    """The curve that such a model kept in the place of its `Decision`'s calibration."""

    scores: Array
    limit: float
    rate: float


def upgraded_head(head: Any) -> Any:
    """Return an `AlarmLimit` for an old background-only `Decision`, and any other head as it is."""
    curve = getattr(head, "calibrations", [None])[0]
    if isinstance(curve, ShareOfBackground):
        return AlarmLimit(curve.scores, curve.limit, curve.rate)
    return head
