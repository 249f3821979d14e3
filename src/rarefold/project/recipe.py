"""The recorded settings of a model, or its "recipe": the user's parameters, data and code.

Library versions are left out, so that a recipe stays the same after an upgrade. That is how a
rolled-back model is recognised when the pipeline trains it again.
"""

from pathlib import Path
from typing import Any

from typing_extensions import TypedDict

from rarefold._core.files import digest, file_digest
from rarefold.parameters.dotted_keys import flattened
from rarefold.parameters.params import Params, changed_keys
from rarefold.project.layout import Project
from rarefold.project.run.code_versions import own_code

# The sections of params.yaml that affect the trained model.
MODEL_SECTIONS = ("seed", "data", "split", "impute", "manifold-augment", "oversample", "train")
# An older project has another value of this than the default, though its recipes say nothing.
UNRECORDED = "data.exact_entities"
# Parameter values by dotted key.
Settings = dict[str, Any]


class Recipe(TypedDict):
    """What the user chose for a model.

    `settings` has the parameters that differ from their defaults. `table` is a hash of the
    training data, and `code` is a hash of the source files of the user's own methods.
    """

    settings: Settings
    table: str
    code: str


def recipe_of(project: Project, params: Params) -> Recipe:
    """Return the settings, data hash and code hash of a model trained now with these parameters."""
    table = _content_hash(project.root / params.data.path)
    if params.data.events:
        table = digest(table, _content_hash(project.root / params.data.events))
    return {"settings": model_settings(params), "table": table, "code": own_code(params)}


def model_settings(params: Params) -> Settings:
    """Return the parameters that affect the model and differ from their defaults, by dotted key.

    Defaults are left out, so that a release can add keys without changing any stored recipe.
    """
    values = flattened(params.to_dict())
    keys = [key for key in changed_keys(params) if key != UNRECORDED]
    return {key: values[key] for key in keys if key.split(".")[0] in MODEL_SECTIONS}


def with_settings(params: Params, settings: Settings) -> Params:
    """Return `params` with its model sections replaced by the defaults plus `settings`.

    The other sections, such as those for updates, checks and schedules, are kept.
    """
    restored = Params().changed(settings | {UNRECORDED: params.data.exact_entities}).to_dict()
    model_sections = {name: restored[name] for name in MODEL_SECTIONS}
    return Params.model_validate(params.to_dict() | model_sections)


def differing(one: Settings, other: Settings) -> list[str]:
    """Return the dotted keys whose values differ between two sets of settings."""
    return [key for key in {**one, **other} if one.get(key) != other.get(key)]


def _content_hash(path: Path) -> str:
    """Return a hash of a file, or of all the files under a folder except the hidden ones."""
    files = sorted(path.rglob("[!.]*")) if path.is_dir() else [path]
    return digest([file_digest(file) for file in files if file.is_file()])
