"""The table of targets, and the choice among them."""

from typing import Any

from rarefold.schema.targets.background import BackgroundTarget
from rarefold.schema.targets.base import Target
from rarefold.schema.targets.classes import ClassTarget
from rarefold.schema.targets.event_log import EventLogTarget
from rarefold.schema.targets.extremes import CutTarget
from rarefold.schema.targets.follow_up import FollowUpTarget
from rarefold.schema.targets.value import ValueTarget

TARGETS: dict[str, type[Target]] = {
    target.kind: target
    for target in (
        ClassTarget,
        CutTarget,
        BackgroundTarget,
        EventLogTarget,
        FollowUpTarget,
        ValueTarget,
    )
}


def target_class(data: Any) -> type[Target]:
    """Return the target that the `data` section of the parameters, or its `Roles`, asks for."""
    if data.value:
        return ValueTarget
    if data.background:
        return BackgroundTarget
    if data.events:
        return EventLogTarget
    if data.follow_up:
        return FollowUpTarget
    return CutTarget if data.cut else ClassTarget
