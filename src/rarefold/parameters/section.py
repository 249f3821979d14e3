"""The base class of a section of `params.yaml`, and the types and validators of its keys."""

from collections.abc import Collection
from datetime import date
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from rarefold._core.errors import suggestion
from rarefold.parameters import methods

METRICS = ("average_precision", "roc_auc")


def one_of(choices: Collection[str], or_class: bool = False) -> BeforeValidator:
    """Return a validator that accepts one of `choices`, and with `or_class` also a class's path.

    Letter case is ignored, "-" counts as "_", and null counts as "none".
    """

    def check(value: Any) -> str:
        if or_class and methods.is_class_path(value):
            return value
        name = "none" if value is None else str(value).strip().lower().replace("-", "_")
        if name not in choices:
            others = " A class's path, such as my_module.MyClass, works too." if or_class else ""
            raise ValueError(f"cannot be {value!r}. {suggestion(value, choices)}{others}")
        return name

    return BeforeValidator(check)


def as_name(value: Any) -> Any:
    """Return a number or a date as text, since YAML gives a type to 2024 and to 9999-12-31."""
    return str(value) if isinstance(value, int | float | date) else value


def as_list(value: Any) -> Any:
    """Return the value as a list: empty for null, and with one item for a single value."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def check_class_weight(value: Any) -> Any:
    """Validate `train.class_weight`: none, balanced, one positive weight, or one for each class."""
    if value is None:
        return "none"
    if value in ("none", "balanced"):
        return value
    weights = value.values() if isinstance(value, dict) else [value]
    if not all(type(weight) in (int, float) and 0 < weight < float("inf") for weight in weights):
        raise ValueError(
            f"cannot be {value!r}. Use none, balanced, a weight above 0 for rare rows, or a "
            "weight for each class."
        )
    if isinstance(value, dict):
        return {str(label): weight for label, weight in value.items()}
    return value


def check_period(value: Any) -> Any:
    """Validate a period: a word for dates, or a length above 0 for a time column of numbers."""
    if type(value) in (int, float) and value > 0:
        return value
    return one_of(("hour", "day", "week", "month")).func(value)  # type: ignore[call-arg]


def check_option_names(
    options: dict[str, Any], built_in: Collection[str], chosen_method: str
) -> None:
    """Raise if `options` has an entry for a name that is no built-in method and no class."""
    for name in options.keys() - {*built_in, chosen_method.rsplit(".", 1)[-1]}:
        if not methods.is_class_path(name):
            raise ValueError(f"has no method {name!r} for options. {suggestion(name, built_in)}")


Name = Annotated[str, BeforeValidator(as_name)]
Names = Annotated[list[Name], BeforeValidator(as_list)]
Share = Annotated[float, Field(ge=0, le=1)]
Ratio = Annotated[float, Field(gt=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Options = dict[str, dict[str, Any]]
Imputer = Annotated[str, one_of(methods.IMPUTER_NAMES, or_class=True)]
Classifier = Annotated[str, one_of(methods.CLASSIFIERS, or_class=True)]
Metric = Annotated[str, one_of(METRICS)]
# A cron line, an interval in seconds, or None for never.
Cadence = Annotated[str | Positive | None, Field(union_mode="left_to_right")]


class Section(BaseModel):
    """A section of `params.yaml`. An unknown key is an error that suggests the valid ones."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, section: Any) -> Any:
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        for key in section if isinstance(section, dict) else ():
            if key not in keys:
                raise ValueError(f"has no key {key!r}. {suggestion(key, keys)}")
        return {} if section is None else section
