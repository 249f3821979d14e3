"""Reading the contents of model files of earlier formats."""

from dataclasses import dataclass, replace
from typing import Any

from rarefold._core.numerics import Array
from rarefold.model import settings
from rarefold.parameters.params import parse_params
from rarefold.schema.schema import Schema
from rarefold.steps.building import context_of
from rarefold.steps.heads import AlarmLimit
from rarefold.steps.steps import Steps

# Reading the contents of a model file of format 1.


def from_format_1(stored: dict[str, Any], described: dict[str, Any]) -> dict[str, Any]:
    """Return the objects of a format 1 file in the layout of the current format.

    Format 1 held a list of named steps. Its schema had no categories, so they are taken from the
    imputer.
    """
    schema = Schema.from_dict(described["schema"])
    about = described["about"]
    params = parse_params(about.get("params", {}))
    about.setdefault("params", params.to_dict())
    steps_by_name = dict(stored["steps"])
    imputer = getattr(steps_by_name["impute"], "imputer_", steps_by_name["impute"])
    for position, categories in zip(imputer.columns_, imputer.categories_, strict=True):
        name = imputer.feature_names_in_[position]
        counts = dict.fromkeys(categories or [], 1)
        schema.columns[name] = replace(schema.columns[name], levels=counts)
    steps = Steps(
        schema.classes,
        about["inputs"],
        unfilled=[],
        context=context_of(steps_by_name["impute"]),
        imputer=steps_by_name["impute"],
        augmenter=steps_by_name["augment"],
        downsampler=None,
        oversampler=None,
        encoder=steps_by_name["encode"],
        classifier=steps_by_name["classify"],
    )
    return {
        "settings": settings.model_keys(params),
        "schema": schema,
        "steps": steps,
        "decision": stored["decision"],
    }


# Reading the alarm limit of a background-only model of format 2 or 3.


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
