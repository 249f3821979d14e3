"""Between `RareClassifier`'s arguments and the keys of `params.yaml`."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from rarefold._core.errors import RarefoldError, warn
from rarefold._core.numerics import draw_seed, generator
from rarefold.parameters.methods import class_path
from rarefold.parameters.params import Params, changed_keys, flattened
from rarefold.schema.data_keys import ReadingKeys, RoleKeys, keys_of

# Each argument that is also a key.
KEYS = {
    "random_state": "seed",
    "cut": "data.cut",
    "imputer": "impute.method",
    "sampler": "oversample.method",
    "classifier": "train.classifier",
    "class_weight": "train.class_weight",
    "calibration": "train.calibration",
    "folds": "train.folds",
}
# The arguments that take a name or an estimator, and their sections.
SLOTS = {"imputer": "impute", "sampler": "oversample", "classifier": "train"}
# These speak of a project's files and test rows, which a model in memory does not have.
PROJECT_KEYS = (
    "data.path", "data.test",
    *(f"data.{name}" for name, info, _ in keys_of(RoleKeys, ReadingKeys) if info.files_only),
    "split.test_size", "split.evaluation", "split.folds", "split.rounds", "trusted",
    "validate.", "evaluate.", "compare.", "update.", "schedule.",
)  # fmt: skip
# What `to_params` always sets.
_ALWAYS_SET = {*KEYS.values(), "train.threshold.rule"}


class ChosenThreshold(float):
    """A loaded model's `threshold`: the probability in use, which remembers its `rule`."""

    rule: Any

    @classmethod
    def of(cls, probability: float, rule: Any) -> Self:
        threshold = cls(probability)
        threshold.rule = rule
        return threshold


def to_params(arguments: dict[str, Any]) -> Params:
    """An estimator in a slot goes by the path of its class."""
    arguments = _plain(arguments)
    if not isinstance(arguments["random_state"], int):
        arguments["random_state"] = draw_seed(generator(arguments["random_state"]))
    for slot, section in SLOTS.items():
        if section in given_estimators(arguments):
            arguments[slot] = class_path(arguments[slot])
    chosen = {key: arguments[name] for name, key in KEYS.items()}
    rule, cv = arguments["threshold"], arguments["cv"]
    if not isinstance(rule, dict):
        rule = {"rule": rule} if isinstance(rule, str) else {"rule": "fixed", "value": rule}
    chosen["train.threshold"] = rule
    if isinstance(cv, int | str):
        chosen["train.folds" if isinstance(cv, int) else "split.method"] = cv
    params = Params().changed(chosen).changed(arguments["settings"] or {})
    for key in changed_keys(params):
        if key.startswith(PROJECT_KEYS):
            raise RarefoldError(
                f"settings has {key}, which applies only to a project's files and test rows, so "
                "it would have no effect here. Leave it out."
            )
    return params


def warn_of_idle_keys(params: Params) -> None:
    """They are not refused, since a search may try the same settings with each sampler."""
    sampling = params.oversample
    idle = {
        "oversample.ratio": sampling.method == "none",
        "oversample.skip_noise": sampling.method == "none",
        "oversample.downsample_ratio": sampling.downsample == "none",
    }
    for key in changed_keys(params):
        if idle.get(key):
            warn(f"settings has {key}, which has no effect without its sampler.")


def to_arguments(params: Params) -> dict[str, Any]:
    values = flattened(params.to_dict())
    arguments = {name: values[key] for name, key in KEYS.items()}
    settings = {
        key: values[key]
        for key in changed_keys(params)
        if key not in _ALWAYS_SET and not key.startswith(PROJECT_KEYS)
    }
    prefix = "train.threshold."
    details = {
        key.removeprefix(prefix): settings.pop(key) for key in list(settings) if prefix in key
    }
    rule = params.train.threshold.rule
    threshold = {"rule": rule, **details} if details else rule
    return {**arguments, "threshold": threshold, "settings": settings or None}


def given_estimators(arguments: dict[str, Any]) -> dict[str, Any]:
    """The slots that hold an estimator, by section."""
    given = {section: arguments[slot] for slot, section in SLOTS.items()}
    for section, value in given.items():
        if isinstance(value, type) or not (
            value is None or isinstance(value, str) or hasattr(value, "get_params")
        ):
            raise RarefoldError(f"The method for {section} must be a name or an estimator: {value}")
    return {section: value for section, value in given.items() if hasattr(value, "get_params")}


def _plain(value: Any) -> Any:
    """NumPy's scalars, which a parameter search hands over, as Python's."""
    if isinstance(value, Mapping):
        return {_plain(key): _plain(inner) for key, inner in value.items()}
    return value.item() if isinstance(value, np.generic) else value
