"""Reading the contents of a model file of format 1."""

from dataclasses import replace
from typing import Any

import numpy as np

from rarefold.model import settings
from rarefold.model.building import context_of
from rarefold.model.steps import Steps
from rarefold.parameters.params import parse_params
from rarefold.schema.schema import Schema


def from_format_1(stored: dict[str, Any], described: dict[str, Any]) -> dict[str, Any]:
    """Return today's contents. Format 1 held a list of steps, and no record of the levels."""
    schema = Schema.from_dict(described["schema"])
    about = described["about"]
    named = dict(stored["steps"])
    imputer = getattr(named["impute"], "imputer_", named["impute"])
    for position, levels in zip(imputer.columns_, imputer.categories_, strict=True):
        name = imputer.feature_names_in_[position]
        schema.columns[name] = replace(schema.columns[name], levels=dict.fromkeys(levels or [], 1))
    steps = Steps(
        schema.classes,
        about["inputs"],
        unfilled=[],
        context=context_of(named["impute"]),
        imputer=named["impute"],
        augmenter=named["augment"],
        downsampler=None,
        oversampler=None,
        encoder=named["encode"],
        classifier=named["classify"],
    )
    names = np.array(about["inputs"], dtype=object)
    return {
        "arguments": settings.to_arguments(parse_params(about.get("params", {}))),
        "schema": schema,
        "steps": steps,
        "decision": stored["decision"],
        "classes": np.array(schema.classes, dtype=object),
        "order": np.arange(len(schema.classes)),
        "input": {"n_features_in_": len(names), "feature_names_in_": names},
    }
