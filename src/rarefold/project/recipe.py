"""What the user chose for a model, apart from the release that trained it."""

from pathlib import Path
from typing import Any

from typing_extensions import TypedDict

from rarefold._core.files import digest, file_digest
from rarefold.parameters.params import Params, changed_keys, flattened
from rarefold.project.layout import Project
from rarefold.project.run.code_versions import own_code

MODEL_SECTIONS = ("seed", "data", "split", "impute", "manifold-augment", "oversample", "train")
Settings = dict[str, Any]


class Recipe(TypedDict):
    """`table` and `code` are fingerprints of the data and of the user's own methods."""

    settings: Settings
    table: str
    code: str


def recipe_of(project: Project, params: Params) -> Recipe:
    table = _fingerprint(project.root / params.data.path)
    return {"settings": model_settings(params), "table": table, "code": own_code(params)}


def model_settings(params: Params) -> Settings:
    """Only those that differ from the defaults, so that a release may add keys."""
    values = flattened(params.to_dict())
    return {key: values[key] for key in changed_keys(params) if key.split(".")[0] in MODEL_SECTIONS}


def with_settings(params: Params, settings: Settings) -> Params:
    """The same updates, checks and schedules, for a model with other settings."""
    model = Params().changed(settings).to_dict()
    return Params.model_validate(params.to_dict() | {name: model[name] for name in MODEL_SECTIONS})


def differing(one: Settings, other: Settings) -> list[str]:
    return [key for key in {**one, **other} if one.get(key) != other.get(key)]


def _fingerprint(path: Path) -> str:
    files = sorted(path.rglob("[!.]*")) if path.is_dir() else [path]
    return digest([file_digest(file) for file in files if file.is_file()])
