"""Converting between the estimators' arguments and the keys of `params.yaml`."""

from collections.abc import Collection, Mapping
from datetime import timedelta
from typing import Any, Self

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, warn
from rarefold._core.numerics import draw_seed, generator
from rarefold._core.stored_classes import class_path
from rarefold.parameters.params import Params, Threshold, changed_keys, flattened
from rarefold.schema.data_keys import ReadingKeys, RoleKeys, keys_of
from rarefold.steps.building import require_regressor_name

# The arguments that map directly to one key.
KEY_OF_ARGUMENT = {
    "random_state": "seed",
    "cut": "data.cut",
    "entity": "data.entity",
    "time": "data.time",
    "horizon": "data.horizon",
    "label_delay": "data.label_delay",
    "exposure": "data.exposure",
    "imputer": "impute.method",
    "sampler": "oversample.method",
    "classifier": "train.classifier",
    "regressor": "train.classifier",
    "class_weight": "train.class_weight",
    "calibration": "train.calibration",
    "folds": "train.folds",
}
# The arguments that take a name or an estimator, and their sections.
SECTION_OF_ARGUMENT = {
    "imputer": "impute",
    "sampler": "oversample",
    "classifier": "train",
    "regressor": "train",
}
# These keys concern a project's files and test rows, which a model in memory does not have.
PROJECT_KEYS = (
    "data.path", "data.test",
    *(f"data.{name}" for name, info, _ in keys_of(RoleKeys, ReadingKeys) if info.files_only),
    "split.test_size", "split.evaluation", "split.folds", "split.rounds", "split.refit",
    "trusted", "validate.", "evaluate.", "compare.", "update.", "journal.", "monitor.", "schedule.",
)  # fmt: skip


class ChosenThreshold(float):
    """A loaded model's `threshold`: a float, with the `rule` that chose it as an attribute.

    It reads as the probability in use, while a clone of the model still gets the rule.
    """

    rule: Any

    @classmethod
    def of(cls, probability: float, rule: Any) -> Self:
        threshold = cls(probability)
        threshold.rule = rule
        return threshold


def to_params(arguments: dict[str, Any]) -> Params:
    """Return the validated `Params` for an estimator's arguments.

    An argument that is an estimator is recorded as the import path of its class. Raise if
    `settings` has a key that applies only to projects.
    """
    arguments = plain_values(arguments)
    if not isinstance(arguments["random_state"], int):
        arguments["random_state"] = draw_seed(generator(arguments["random_state"]))
    changes = {key: arguments[name] for name, key in KEY_OF_ARGUMENT.items() if name in arguments}
    for section, estimator in given_estimators(arguments).items():
        key = "train.classifier" if section == "train" else f"{section}.method"
        changes[key] = class_path(estimator)
    if "regressor" in arguments:
        require_regressor_name(changes["train.classifier"])
        changes["data.value"] = True
    rule = arguments.get("threshold", {})
    if not isinstance(rule, dict):
        rule = {"rule": rule} if isinstance(rule, str) else {"rule": "fixed", "value": rule}
    changes["train.threshold"] = rule
    cv = arguments["cv"]
    if isinstance(cv, int | str):
        changes["train.folds" if isinstance(cv, int) else "split.method"] = cv
    params = Params().changed(changes).changed(arguments["settings"] or {})
    for key in changed_keys(params):
        if key.startswith(PROJECT_KEYS):
            raise RarefoldError(
                f"settings has {key}, which applies only to a project's files and test rows, so "
                "it would have no effect here. Leave it out."
            )
    return params


def merges_case(keys: dict[str, Any] | None) -> bool:
    """Return whether the argument `settings` asks for categories to ignore letter case."""
    keys = keys or {}
    return keys.get("data.keep_case", keys.get("data", {}).get("keep_case")) is False


def warn_of_unused_keys(params: Params) -> None:
    """Warn about sampler settings that have no effect because that sampler is "none".

    They are not refused, since a parameter search may try the same settings with every sampler.
    """
    sampling = params.oversample
    is_unused = {
        "oversample.ratio": sampling.method == "none",
        "oversample.skip_noise": sampling.method == "none",
        "oversample.downsample_ratio": sampling.downsample == "none",
    }
    for key in changed_keys(params):
        if is_unused.get(key):
            warn(f"settings has {key}, which has no effect without its sampler.")


def model_keys(params: Params) -> dict[str, Any]:
    """Return the keys that differ from their defaults, but for those that only projects have."""
    values = flattened(params.to_dict())
    return {key: values[key] for key in changed_keys(params) if not key.startswith(PROJECT_KEYS)}


def to_arguments(keys: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Return the arguments, of those with these names, that stand for a project's `model_keys`."""
    settings = {key: value for key, value in keys.items() if key != "data.value"}
    # The estimators' default is that of a new project, and not that of a key that is left out.
    settings.setdefault("impute.method", Params().impute.method)
    arguments = {
        name: settings.pop(KEY_OF_ARGUMENT[name])
        for name in names
        if KEY_OF_ARGUMENT.get(name) in settings
    }
    prefix = "train.threshold."
    if "threshold" in names and (keys_of_rule := [key for key in settings if prefix in key]):
        rule = {key.removeprefix(prefix): settings.pop(key) for key in keys_of_rule}
        rule = {"rule": Threshold().rule} | rule
        arguments["threshold"] = rule if len(rule) > 1 else rule["rule"]
    return arguments | {"settings": settings or None}


def given_estimators(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the imputer, sampler and classifier that were given as estimators, not as names.

    The keys are the sections of the parameters: "impute", "oversample" and "train".
    """
    names = SECTION_OF_ARGUMENT.keys() & arguments.keys()
    methods = {SECTION_OF_ARGUMENT[name]: arguments[name] for name in sorted(names)}
    for section, value in methods.items():
        is_name = value is None or isinstance(value, str)
        is_estimator = hasattr(value, "get_params") and not isinstance(value, type)
        if not (is_name or is_estimator):
            raise RarefoldError(f"The method for {section} must be a name or an estimator: {value}")
    return {section: value for section, value in methods.items() if hasattr(value, "get_params")}


def plain_values(value: Any) -> Any:
    """Return the value as `params.yaml` would have it.

    NumPy scalars, which parameter searches pass, become Python's, and a duration becomes text.
    """
    if isinstance(value, Mapping):
        return {plain_values(key): plain_values(inner) for key, inner in value.items()}
    if isinstance(value, timedelta | np.timedelta64):
        return f"{pd.Timedelta(value).total_seconds()}s"
    return value.item() if isinstance(value, np.generic) else value
