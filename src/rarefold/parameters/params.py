"""The models that validate `params.yaml`. The file that `init` writes explains each key."""

import re
from collections.abc import Collection
from datetime import date
from typing import Annotated, Any, Literal, Self
from urllib.parse import unquote

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from rarefold._core.errors import RarefoldError, suggestion
from rarefold.parameters import methods
from rarefold.parameters.dotted_keys import assign, flattened
from rarefold.schema.data_keys import ReadingKeys, RoleKeys, keys_of
from rarefold.schema.parsing.layout_keys import checked_header, checked_skip

# The base class of a section of `params.yaml`, and the types and validators of its keys.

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
    return one_of(("hour", "day", "week", "month", "year")).func(value)  # type: ignore[call-arg]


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


# The models that validate `params.yaml`. The file that `init` writes explains each key.


FORMAT = 1
RULES = (
    "balanced_accuracy",
    "fbeta",
    "cost",
    "recall",
    "false_alarm_rate",
    "false_alarms_per",
    "share",
    "alarms_per",
    "top_per",
    "events_caught",
    "false_alarms_per_entity",
    "fixed",
)
# These count events and runs of false alarms, and not rows.
EVENT_RULES = ("events_caught", "false_alarms_per_entity")


class Data(Section, ReadingKeys, RoleKeys):
    """The `data` section. It inherits its keys, and adds the paths and some stricter types."""

    path: str = ""
    test: str | None = None
    target: str = "class"
    max_rows: int = Field(default=RoleKeys.max_rows, ge=1_000)
    spectrum: bool | Literal["counts", "continuous"] | None = None
    sentinels: dict[Name, Annotated[list[float], BeforeValidator(as_list)]] = {}
    header: Annotated[Any, BeforeValidator(checked_header)] = None
    skip: Annotated[Any, BeforeValidator(checked_skip)] = []

    @model_validator(mode="before")
    @classmethod
    def _names_as_text(cls, section: Any) -> Any:
        """Turn names into text, and give every list of names a list, even if it is left out."""
        if not isinstance(section, dict | None):
            return section
        section = dict(section or {})
        if isinstance(section.get("sentinels"), list | int | float):  # for every column
            section["sentinels"] = {"*": section["sentinels"]}
        for key, info, _ in keys_of(RoleKeys, ReadingKeys):
            if cls.model_fields[key].annotation == list[str]:
                section[key] = [as_name(name) for name in as_list(section.get(key))]
            elif info.is_name and key in section:
                section[key] = as_name(section[key])
        return section


class Validate(Section):
    """The `validate` section: the limits that the data checks apply."""

    max_missing_per_column: Share = 0.95
    max_missing_per_row: Share = 0.8
    max_sparse_rows: Share = 0.1
    min_rare_rows: int = Field(default=5, ge=3)


class Split(Section):
    """The `split` section: how rows are held out to evaluate the model."""

    method: Annotated[str, one_of(("auto", "stratified", "grouped", "time"))] = "auto"
    repeats: Annotated[str, one_of(("auto", "together", "independent"))] = "auto"
    test_size: float = Field(default=0.25, gt=0, lt=1)
    # `init` writes "folds". A project that leaves the key out is older, and keeps its holdout.
    evaluation: Annotated[str, one_of(("folds", "holdout", "cross_validation"))] = "holdout"
    folds: int = Field(default=5, ge=3, le=20)
    rounds: int = Field(default=2, ge=1, le=100)
    refit: bool | None = None


class Impute(Section):
    """The `impute` section: how missing values are filled in."""

    # `init` writes "default". A project that leaves the key out is older, and keeps its median.
    method: Imputer = "median"
    indicators: bool = True
    draws: int = Field(default=20, ge=0, le=1_000)
    options: Options = {}

    @model_validator(mode="after")
    def _known_methods(self) -> Self:
        if self.draws == 1:
            raise ValueError("needs 2 or more draws to pool, or 0 for no intervals.")
        check_option_names(self.options, methods.IMPUTERS, self.method)
        return self


class Augment(Section):
    """The `manifold-augment` section: the paper's experiment with added columns of noise."""

    p: float = Field(default=0.0, ge=0, le=10)


class Oversample(Section):
    """The `oversample` section: how the training rows are resampled to balance the classes."""

    method: Annotated[str, one_of(methods.SAMPLER_NAMES, or_class=True)] = "none"
    ratio: Ratio = 1.0
    skip_noise: bool = False
    downsample: Annotated[str, one_of(methods.DOWNSAMPLER_NAMES)] = "none"
    downsample_ratio: Ratio = 0.1
    options: Options = {}

    @model_validator(mode="after")
    def _known_methods(self) -> Self:
        check_option_names(self.options, methods.SAMPLERS, self.method)
        return self


class Threshold(Section):
    """The `train.threshold` section: the rule that turns probabilities into predictions."""

    rule: Annotated[str, one_of(RULES)] = "balanced_accuracy"
    beta: Positive = 1.0
    miss_cost: Positive = 10.0
    false_alarm_cost: Positive = 1.0
    min_recall: Ratio = 0.9
    max_false_alarm_rate: Share = 0.05
    max_false_alarms: Positive = 1.0
    max_share: Ratio = 0.05
    max_alarms: Positive = 50.0
    period: Annotated[str | Positive, BeforeValidator(check_period)] = "day"
    value: float = Field(default=0.5, gt=0, lt=1)


class Spectra(Section):
    """The `train.spectra` section: how spectra are preprocessed."""

    baseline: Annotated[str, one_of(("auto", "none", "polynomial", "asls", "rubberband"))] = "auto"
    scatter: Annotated[str, one_of(("auto", "none", "snv", "msc"))] = "auto"
    derivative: Literal["auto", 0, 1, 2] = "auto"
    resolution: Annotated[float, Field(gt=0, le=0.5)] | None = None


class Train(Section):
    """The `train` section: the classifier, its calibration and its threshold."""

    classifier: Classifier = "blend"
    class_weight: Annotated[Any, BeforeValidator(check_class_weight)] = "balanced"
    scaling: Annotated[str, one_of(("standard", "minmax", "robust", "none"))] = "standard"
    text_encoder: str | None = Field(default=None, min_length=1)
    calibration: Annotated[str, one_of(("sigmoid", "isotonic"))] = "sigmoid"
    folds: int = Field(default=5, ge=2, le=100)
    spectra: Spectra = Field(default_factory=Spectra)
    threshold: Threshold = Field(default_factory=Threshold)
    options: Options = {}

    @model_validator(mode="after")
    def _known_methods(self) -> Self:
        check_option_names(self.options, methods.CLASSIFIERS, self.classifier)
        return self


class Evaluate(Section):
    """The `evaluate` section: what the report includes."""

    beta: Positive = 1.0
    baselines: bool | Literal["all"] = True
    by: Names = []
    bands: dict[Name, Annotated[list[float], BeforeValidator(as_list)]] = {}


class Compare(Section):
    """The `compare` section: the candidates and the cross-validation of `rarefold compare`."""

    imputers: Annotated[list[Imputer], BeforeValidator(as_list)] = []
    samplers: Annotated[
        list[Annotated[str, one_of(methods.REBALANCING_NAMES, or_class=True)]],
        BeforeValidator(as_list),
    ] = ["smote", "pca", "tangent"]
    classifiers: Annotated[list[Classifier], BeforeValidator(as_list)] = []
    metric: Metric = "average_precision"
    folds: int = Field(default=5, ge=2, le=100)
    repeats: int = Field(default=2, ge=1, le=100)
    budget_seconds: Positive = 300.0


class Update(Section):
    """The `update` section: when a new batch is learned, and when the new model is declined."""

    when: Annotated[str, one_of(("needed", "always"))] = "needed"
    mode: Annotated[str, one_of(("retrain", "incremental"))] = "retrain"
    new_weight: float = Field(default=1.0, gt=0, le=100)
    metric: Metric = "roc_auc"
    max_drop: Share = 0.02
    max_drift: Share = 0.2
    max_growth: float = Field(default=0.1, ge=0)
    max_jump: Share = 0.3
    max_rate_change: Annotated[float, Field(gt=1)] | None = 2.0
    tolerance: Share = 0.01
    max_forgetting: Share = 0.02


def _without_password(url: str | None) -> str | None:
    """Return a journal's URL, or raise without quoting it if it has a password."""
    if url and re.search(r"(?i)://[^/:]*:.+@|\b(ssl)?(password|passwd|pwd)\s*=", unquote(url)):
        raise ValueError(
            "has a password, which Git and every version would keep. Set it to null, and put the "
            "whole URL in the variable RAREFOLD_JOURNAL."
        )
    return url


class JournalKeys(Section):
    """The `journal` section: where scored rows are recorded, and for how long."""

    url: Annotated[str | None, AfterValidator(_without_password)] = None
    keep_days: Positive | None = 400.0


class Monitor(Section):
    """The `monitor` section: the periods into which the scored rows are divided."""

    period: Annotated[str | Positive, BeforeValidator(check_period)] | None = None


class Schedule(Section):
    """The `schedule` section: when the Prefect flows run, and which folders they use."""

    pipeline: Cadence = "0 2 * * *"
    update: Cadence = "0 * * * *"
    score: Cadence = "*/10 * * * *"
    monitor: Cadence = "0 6 * * *"
    timezone: str = "UTC"
    update_inbox: str = "inbox/update"
    score_inbox: str = "inbox/score"
    outbox: str = "outbox"
    settle_seconds: float = Field(default=5.0, ge=0)
    strict: bool = True
    retries: int = Field(default=2, ge=0)
    retry_seconds: float = Field(default=30.0, ge=0)


class Params(Section):
    """All of `params.yaml`, validated. Any key that is left out has its default."""

    format: int = FORMAT
    seed: int = Field(default=0, ge=0)
    trusted: Names = []
    data: Data = Field(default_factory=Data)
    checks: Validate = Field(default_factory=Validate, alias="validate")
    split: Split = Field(default_factory=Split)
    impute: Impute = Field(default_factory=Impute)
    augment: Augment = Field(default_factory=Augment, alias="manifold-augment")
    oversample: Oversample = Field(default_factory=Oversample)
    train: Train = Field(default_factory=Train)
    evaluate: Evaluate = Field(default_factory=Evaluate)
    compare: Compare = Field(default_factory=Compare)
    update: Update = Field(default_factory=Update)
    journal: JournalKeys = Field(default_factory=JournalKeys)
    monitor: Monitor = Field(default_factory=Monitor)
    schedule: Schedule = Field(default_factory=Schedule)

    def to_dict(self) -> dict[str, Any]:
        """Return the parameters as nested dictionaries, with the keys that `params.yaml` uses."""
        return self.model_dump(by_alias=True)

    def class_paths(self) -> dict[str, str]:
        """Return the class paths that stand in place of a built-in method's name, by section."""
        by_section = {
            "impute": self.impute.method,
            "oversample": self.oversample.method,
            "train": self.train.classifier,
        }
        return {
            section: name for section, name in by_section.items() if methods.is_class_path(name)
        }

    @property
    def has_equation(self) -> bool:
        """Whether the classifier is a sum of terms. An estimator is named by its class's path."""
        name = self.train.classifier
        is_regression = name == "logistic_regression" or name.endswith(".LogisticRegression")
        return is_regression or name in methods.ADDITIVE

    @property
    def side_by_side(self) -> bool:
        """Whether fits may share a process. A user's own class may have global state."""
        return not self.class_paths()

    def trusted_types(self) -> list[str]:
        """Return the types that a model's file may hold, besides Rarefold's fixed list.

        They are those under `trusted`, and all from the package of any class that the parameters
        name, since naming a class already runs its package's code.
        """
        packages = [path.partition(".")[0] for path in self.class_paths().values()]
        return [*self.trusted, *(f"{package}.*" for package in packages)]

    def changed(self, changes: dict[str, Any]) -> "Params":
        """Return a validated copy with new values at dotted keys, such as "train.classifier"."""
        return parse_params(assign(self.to_dict(), changes))


def changed_keys(params: Params) -> list[str]:
    """Return the dotted keys whose values differ from the defaults."""
    defaults = flattened(Params().to_dict())
    return [key for key, value in flattened(params.to_dict()).items() if value != defaults[key]]


def parse_params(given: Any) -> Params:
    """Validate the parsed content of `params.yaml`, or raise with one line for each mistake."""
    try:
        return Params.model_validate(given)
    except ValidationError as error:
        raise RarefoldError("\n".join(dict.fromkeys(map(_error_message, error.errors())))) from None


def _without_union_member(location: list[str]) -> list[str]:
    """Return an error's location without the type name that pydantic adds for a union."""
    if location[:1] == ["schedule"] or location[1:2] in (["spectrum"], ["baselines"]):
        return location[:2]
    return location


def _error_message(problem: Any) -> str:
    """Return one of pydantic's errors as a sentence that starts with the dotted key."""
    location = [part for part in problem["loc"] if isinstance(part, str)]
    key = ".".join(_without_union_member(location)) or "params.yaml"
    if problem["type"] == "value_error":
        return f"{key} {str(problem['ctx']['error']).removeprefix(f'{key} ')}"
    if problem["type"] == "model_type":
        return f"{key} must hold keys and values, not {problem['input']!r}."
    return f"{key} cannot be {problem['input']!r}: it {problem['msg'].removeprefix('Input ')}."


def rebalancing(name: str) -> dict[str, str]:
    """Return the parameter changes that make `name` the only way of balancing the classes.

    `name` is a sampler, "class_weights" or "none".
    """
    uses_weights = name == "class_weights"
    return {
        "oversample.method": "none" if uses_weights else name,
        "train.class_weight": "balanced" if uses_weights else "none",
    }
