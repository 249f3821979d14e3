"""Reading the contents of a model file of format 1."""

from dataclasses import replace
from typing import Any

from rarefold.model import settings
from rarefold.model.building import context_of
from rarefold.model.steps import Steps
from rarefold.parameters.params import parse_params
from rarefold.schema.schema import Schema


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
