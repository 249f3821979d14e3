"""The typed form of `params.yaml`. The file that `init` writes explains each key."""

import re
from collections.abc import Collection
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from rarefold._core.errors import RarefoldError, suggestion
from rarefold.parameters import methods
from rarefold.schema.data_keys import ReadingKeys, RoleKeys, keys_of
from rarefold.schema.parsing.layout_keys import checked_header, checked_skip

FORMAT = 1
# Mappings whose keys are the user's columns and labels.
_BY_NAME = ("sentinels", "class_weight")
METRICS = ("average_precision", "roc_auc")
RULES = (
    "balanced_accuracy",
    "fbeta",
    "cost",
    "recall",
    "false_alarm_rate",
    "false_alarms_per",
    "share",
    "alarms_per",
    "fixed",
)


def _among(choices: Collection[str], or_class: bool = False) -> BeforeValidator:
    def check(value: Any) -> str:
        if or_class and methods.is_class_path(value):
            return value
        name = "none" if value is None else str(value).strip().lower().replace("-", "_")
        if name not in choices:
            others = " A class's path, such as my_module.MyClass, works too." if or_class else ""
            raise ValueError(f"cannot be {value!r}. {suggestion(value, choices)}{others}")
        return name

    return BeforeValidator(check)


def _as_name(value: Any) -> Any:
    """YAML reads the label 1 or the column 2024 as a number."""
    return str(value) if isinstance(value, int | float) else value


def _as_list(value: Any) -> Any:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _weights(value: Any) -> Any:
    if value is None or value in ("none", "balanced"):
        return "none" if value is None else value
    weights = value.values() if isinstance(value, dict) else [value]
    if not all(type(w) in (int, float) and 0 < w < float("inf") for w in weights):
        raise ValueError(
            f"cannot be {value!r}. Use none, balanced, a weight above 0 for rare rows, or a "
            "weight for each class."
        )
    return {str(label): w for label, w in value.items()} if isinstance(value, dict) else value


def _check_options(options: dict[str, Any], table: Collection[str], chosen: str) -> None:
    for name in options.keys() - {*table, chosen.rsplit(".", 1)[-1]}:
        if not methods.is_class_path(name):
            raise ValueError(f"has no method {name!r} for options. {suggestion(name, table)}")


Name = Annotated[str, BeforeValidator(_as_name)]
Names = Annotated[list[Name], BeforeValidator(_as_list)]
Share = Annotated[float, Field(ge=0, le=1)]
Ratio = Annotated[float, Field(gt=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Options = dict[str, dict[str, Any]]
Imputer = Annotated[str, _among(methods.IMPUTER_NAMES, or_class=True)]
Classifier = Annotated[str, _among(methods.CLASSIFIERS, or_class=True)]
Metric = Annotated[str, _among(METRICS)]
Cadence = Annotated[str | Positive | None, Field(union_mode="left_to_right")]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given if isinstance(given, dict) else ():
            if key not in keys:
                raise ValueError(f"has no key {key!r}. {suggestion(key, keys)}")
        return {} if given is None else given


class Data(Section, ReadingKeys, RoleKeys):
    """The `data` section. Its keys are inherited; those below are a project's own, or stricter."""

    path: str = ""
    test: str | None = None
    target: str = "class"
    spectrum: bool | Literal["counts", "continuous"] | None = None
    sentinels: dict[Name, Annotated[list[float], BeforeValidator(_as_list)]] = {}
    header: Annotated[Any, BeforeValidator(checked_header)] = None
    skip: Annotated[Any, BeforeValidator(checked_skip)] = []

    @model_validator(mode="before")
    @classmethod
    def _names_as_text(cls, section: Any) -> Any:
        """Turn names into text, and give every list of names a list, even if it is left out."""
        if not isinstance(section, dict | None):
            return section
        section = dict(section or {})
        for key, info, _ in keys_of(RoleKeys, ReadingKeys):
            if cls.model_fields[key].annotation == list[str]:
                section[key] = [_as_name(name) for name in _as_list(section.get(key))]
            elif info.is_name and key in section:
                section[key] = _as_name(section[key])
        return section


class Validate(Section):
    max_missing_per_column: Share = 0.95
    max_missing_per_row: Share = 0.8
    max_sparse_rows: Share = 0.1
    min_rare_rows: int = Field(default=5, ge=3)


class Split(Section):
    method: Annotated[str, _among(("auto", "stratified", "grouped", "time"))] = "auto"
    repeats: Annotated[str, _among(("auto", "together", "independent"))] = "auto"
    test_size: float = Field(default=0.25, gt=0, lt=1)
    evaluation: Annotated[str, _among(("holdout", "cross_validation"))] = "holdout"
    folds: int = Field(default=5, ge=3, le=20)
    rounds: int = Field(default=2, ge=1, le=100)


class Impute(Section):
    method: Imputer = "median"
    indicators: bool = True
    options: Options = {}

    @model_validator(mode="after")
    def _known_methods(self) -> Self:
        _check_options(self.options, methods.IMPUTERS, self.method)
        return self


class Augment(Section):
    p: float = Field(default=0.0, ge=0, le=10)


class Oversample(Section):
    method: Annotated[str, _among(methods.SAMPLER_NAMES, or_class=True)] = "none"
    ratio: Ratio = 1.0
    skip_noise: bool = False
    downsample: Annotated[str, _among(methods.DOWNSAMPLER_NAMES)] = "none"
    downsample_ratio: Ratio = 0.1
    options: Options = {}

    @model_validator(mode="after")
    def _known_methods(self) -> Self:
        _check_options(self.options, methods.SAMPLERS, self.method)
        return self


class Threshold(Section):
    rule: Annotated[str, _among(RULES)] = "balanced_accuracy"
    beta: Positive = 1.0
    miss_cost: Positive = 10.0
    false_alarm_cost: Positive = 1.0
    min_recall: Ratio = 0.9
    max_false_alarm_rate: Share = 0.05
    max_false_alarms: Positive = 1.0
    max_share: Ratio = 0.05
    max_alarms: Positive = 50.0
    period: Annotated[str, _among(("hour", "day", "week", "month"))] = "day"
    value: float = Field(default=0.5, gt=0, lt=1)


class Spectra(Section):
    baseline: Annotated[str, _among(("auto", "none", "polynomial", "asls", "rubberband"))] = "auto"
    scatter: Annotated[str, _among(("auto", "none", "snv", "msc"))] = "auto"
    derivative: Literal["auto", 0, 1, 2] = "auto"
    resolution: Annotated[float, Field(gt=0, le=0.5)] | None = None


class Train(Section):
    classifier: Classifier = "blend"
    class_weight: Annotated[Any, BeforeValidator(_weights)] = "balanced"
    scaling: Annotated[str, _among(("standard", "minmax", "robust", "none"))] = "standard"
    calibration: Annotated[str, _among(("sigmoid", "isotonic"))] = "sigmoid"
    folds: int = Field(default=5, ge=2, le=100)
    spectra: Spectra = Field(default_factory=Spectra)
    threshold: Threshold = Field(default_factory=Threshold)
    options: Options = {}

    @model_validator(mode="after")
    def _known_methods(self) -> Self:
        _check_options(self.options, methods.CLASSIFIERS, self.classifier)
        return self


class Evaluate(Section):
    beta: Positive = 1.0
    baselines: bool = True
    by: Names = []


class Compare(Section):
    imputers: Annotated[list[Imputer], BeforeValidator(_as_list)] = []
    samplers: Annotated[
        list[Annotated[str, _among(methods.REBALANCING_NAMES, or_class=True)]],
        BeforeValidator(_as_list),
    ] = ["smote", "pca", "tangent"]
    classifiers: Annotated[list[Classifier], BeforeValidator(_as_list)] = []
    metric: Metric = "average_precision"
    folds: int = Field(default=5, ge=2, le=100)
    repeats: int = Field(default=2, ge=1, le=100)
    budget_seconds: Positive = 300.0


class Update(Section):
    when: Annotated[str, _among(("needed", "always"))] = "needed"
    mode: Annotated[str, _among(("retrain", "incremental"))] = "retrain"
    new_weight: float = Field(default=1.0, gt=0, le=100)
    metric: Metric = "roc_auc"
    max_drop: Share = 0.02
    max_drift: Share = 0.2
    max_growth: float = Field(default=0.1, ge=0)
    max_jump: Share = 0.3
    tolerance: Share = 0.01
    max_forgetting: Share = 0.02


class Schedule(Section):
    pipeline: Cadence = "0 2 * * *"
    update: Cadence = "0 * * * *"
    score: Cadence = "*/10 * * * *"
    timezone: str = "UTC"
    update_inbox: str = "inbox/update"
    score_inbox: str = "inbox/score"
    outbox: str = "outbox"
    settle_seconds: float = Field(default=5.0, ge=0)
    strict: bool = True
    retries: int = Field(default=2, ge=0)
    retry_seconds: float = Field(default=30.0, ge=0)


class Params(Section):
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
    schedule: Schedule = Field(default_factory=Schedule)

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True)

    def class_paths(self) -> dict[str, str]:
        """The methods that are named by the path of a class, by section."""
        chosen = {
            "impute": self.impute.method,
            "oversample": self.oversample.method,
            "train": self.train.classifier,
        }
        return {section: name for section, name in chosen.items() if methods.is_class_path(name)}

    def trusted_types(self) -> list[str]:
        """Naming a class here runs its package's code, so that package's classes are trusted."""
        packages = [path.partition(".")[0] for path in self.class_paths().values()]
        return [*self.trusted, *(f"{package}.*" for package in packages)]

    def changed(self, changes: dict[str, Any]) -> "Params":
        """A checked copy with other values at dotted keys such as "train.classifier"."""
        return parse_params(assign(self.to_dict(), changes))


def assign(tree: Any, changes: dict[str, Any]) -> Any:
    """Set dotted keys in nested mappings. A section given as a mapping keeps its other keys."""
    for dotted, value in changes.items():
        *parents, key = _key_parts(str(dotted))
        branch = tree
        for parent in parents:
            if not isinstance(branch.get(parent), dict):
                branch[parent] = {}
            branch = branch[parent]
        if key == "options" and isinstance(value, dict) and isinstance(branch.get(key), dict):
            assign(branch, {f"options.{name}": options for name, options in value.items()})
        elif isinstance(value, dict) and isinstance(branch.get(key), dict) and key not in _BY_NAME:
            assign(branch[key], value)
        else:
            branch[key] = value
    return tree


def _key_parts(dotted: str) -> list[str]:
    """Split at the dots, except those in the path of a class under `options`.

    >>> _key_parts("train.options.sklearn.svm.SVC.C"), _key_parts("train.options.svm.C")[2:]
    (['train', 'options', 'sklearn.svm.SVC', 'C'], ['svm', 'C'])
    """
    match = re.fullmatch(r"(\w+\.)?options\.(([a-z_]\w*)(?:\.[a-z_]\w*)*\.[A-Z]\w*)(\..+)?", dotted)
    if not match or match[3] in (*methods.IMPUTERS, *methods.SAMPLERS, *methods.CLASSIFIERS):
        return dotted.split(".")
    return [
        *(match[1] or "").split(".")[:-1],
        "options",
        match[2],
        *(match[4] or "").split(".")[1:],
    ]


def flattened(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """By dotted key. Mappings whose keys are the user's own stay whole."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, dict) and key not in (*_BY_NAME, "options"):
            flat |= flattened(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def changed_keys(params: Params) -> list[str]:
    defaults = flattened(Params().to_dict())
    return [key for key, value in flattened(params.to_dict()).items() if value != defaults[key]]


def parse_params(given: Any) -> Params:
    try:
        return Params.model_validate(given)
    except ValidationError as error:
        raise RarefoldError("\n".join(dict.fromkeys(map(_explain, error.errors())))) from None


def _without_types(place: list[str]) -> list[str]:
    """For a key that takes several types, pydantic adds the one that it tried."""
    if place[:1] == ["schedule"] or place[:2] == ["data", "spectrum"]:
        return place[:2]
    return place


def _explain(problem: Any) -> str:
    named = [part for part in problem["loc"] if isinstance(part, str)]
    key = ".".join(_without_types(named)) or "params.yaml"
    if problem["type"] == "value_error":
        return f"{key} {str(problem['ctx']['error']).removeprefix(f'{key} ')}"
    if problem["type"] == "model_type":
        return f"{key} must hold keys and values, not {problem['input']!r}."
    return f"{key} cannot be {problem['input']!r}: it {problem['msg'].removeprefix('Input ')}."


def rebalancing(name: str) -> dict[str, str]:
    """The parameters that make a sampler, or class weights, the only rebalancing."""
    weighted = name == "class_weights"
    return {
        "oversample.method": "none" if weighted else name,
        "train.class_weight": "balanced" if weighted else "none",
    }
