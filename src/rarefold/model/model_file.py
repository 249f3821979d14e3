"""Saving and loading a model as one versioned file.

The file is an archive of the fitted objects (see `storage.py`), with a JSON description added.
"""

import io
import json
import warnings
import zipfile
from collections.abc import Iterable
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import InconsistentVersionWarning

from rarefold import __version__
from rarefold._core.environment import library_versions
from rarefold._core.errors import RarefoldError, listing, require_format, warn
from rarefold._core.files import replacing
from rarefold._core.stored_classes import class_path, stable_name
from rarefold._legacy.models import from_format_1, upgraded_head
from rarefold.classify.scores import WeightedScorer
from rarefold.model.fitted import FittedModel
from rarefold.model.live import ZIP_DAMAGE, live_file, stamped_number
from rarefold.model.probe import probe_rows
from rarefold.model.storage import (
    Untrusted,
    add_new_arguments,
    dump_object,
    library_estimators_in,
    load_object,
    parts_of,
)
from rarefold.parameters.methods import CLASSIFIERS
from rarefold.schema.schema import Schema

FORMAT = 5
ABOUT = "rarefold.json"
# A file that unpacks to more than this many times its size is refused as a zip bomb. Real models
# compress up to about 20 times. A file that unpacks to less than 256 MB is harmless in any case.
MAX_PACKING = 60
PACKING_CHECKED_FROM = 2**28
# Processors and numerical libraries round differently, so a probe's probability may move this far.
PROBE_TOLERANCE = 1e-4
# A text encoder rounds at single precision, which now and then takes a row across a tree's split.
TEXT_PROBE_TOLERANCE = 5e-3
_OPTIONAL_PARTS = ("history", "unusual", "spectrum_checks", "fold_models", "lateness")
_ESTIMATOR_PARTS = ("settings", "arguments", "input", "classes", "order")
# Rarefold itself keeps old models working, and the other libraries' data are plain arrays.
_LIBRARIES_WITH_STORED_CLASSES = ("scikit-learn", "skops", "imbalanced-learn", "chemotools")
# What reading a damaged file, or one from other versions of the libraries, can raise.
_DAMAGE = (*ZIP_DAMAGE, AttributeError, ImportError)
# Where neighbours, support vector machines, kernel models and incremental learners keep their rows.
_ROW_ATTRIBUTES = {"_fit_X", "support_vectors_", "X_fit_", "X_train_", "rows_", "scatters_"}


def write_model(model: FittedModel, path: Path) -> None:
    """Write a fitted model to `path`, replacing any file there only once the new one is whole."""
    steps = copy(model.steps)
    if isinstance(steps.classifier, WeightedScorer):
        steps.classifier = steps.classifier.storable()
    content = {
        "steps": steps,
        "decision": model.head,
        **{name: getattr(model, name) for name in _OPTIONAL_PARTS},
        **model.estimator,
    }
    rows = probe_rows(model.schema)
    description = {
        "format": FORMAT,
        "rarefold": __version__,
        "tied_to_libraries": library_estimators_in(content),
        "saved_with": library_versions(),
        "schema": model.schema.to_dict(),
        "about": model.about,
        "probe": {"rows": rows, "probabilities": _probe_probabilities(model, rows).tolist()},
    }
    if steps.text_encoder:
        description["text_encoder"] = steps.text_encoder.__getstate__()
    with replacing(path) as scratch:
        dump_object(content, scratch)
        with zipfile.ZipFile(scratch, "a", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(ABOUT, json.dumps(description, default=str))


def read_model(path: Path, trusted: Iterable[Any] = ()) -> FittedModel:
    """Return the model in a file of any format, or raise as `load_model` says."""
    path = live_file(path)
    if not path.is_file():
        raise RarefoldError(f"There is no model at {path}. Run `dvc pull`, or `rarefold run`.")
    # Read once, since an update may publish another model at any moment.
    content = path.read_bytes()
    differences = ""
    try:
        description = _read_description(content, path)
        differences = _version_advice(description)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", InconsistentVersionWarning)
            stored = load_object(content, path, trusted)
        require_format(path, description.get("format"), FORMAT)
        if differences:
            add_new_arguments(stored)
        if description["format"] == 1:
            stored = from_format_1(stored, description)
        model = _restored(stored, description)
        for steps in (model.steps, *(model.fold_models.steps if model.fold_models else ())):
            if steps.text_encoder:
                steps.text_encoder.find(path)
        probe = description.get("probe")
        error = (
            np.abs(_probe_probabilities(model, probe["rows"]) - probe["probabilities"]).max()
            if probe
            else 0
        )
    except Untrusted as refusal:
        raise Untrusted(f"{refusal} {differences}".strip()) from None
    except RarefoldError:
        raise
    except _DAMAGE as damage:
        raise RarefoldError(
            f"{path} could not be opened ({damage}). {differences}"
            if differences
            else f"{path} is cut off, damaged or not a model ({damage}). Copy it again, or "
            "restore the project's model with `rarefold run`."
        ) from None
    if not error <= (TEXT_PROBE_TOLERANCE if model.steps.text_encoder else PROBE_TOLERANCE):
        cause = differences or "The file, or the code of one of its classes, has been changed."
        raise RarefoldError(
            f"{path} no longer predicts what it did when it was saved: on its probe rows, a "
            f"probability differs by {error:.2g}. {cause}"
        )
    if differences and not probe:
        warn(f"{path} has no probe rows by which to check its predictions. {differences}")
    return model


def stored_rows_notice(model: FittedModel) -> str:
    """Return what the model's file tells of single training rows, or "" if it keeps none."""
    if not model.steps.pools_rows:
        return (
            "This model was trained by an earlier release, so its file holds training rows and "
            "every category's name. Train it again before you hand it on."
        )
    parts = [part for part, _ in parts_of(model.steps) if hasattr(part, "fit")]
    keeping = {type(part).__name__ for part in parts if _ROW_ATTRIBUTES & set(vars(part))}
    built_in = {method.path.rpartition(".")[2] for method in CLASSIFIERS.values()}
    others = {type(part).__name__ for part in parts if not stable_name(class_path(part))}
    sentences = []
    if keeping:
        sentences.append(
            f"The model's file holds training rows, since {listing(sorted(keeping))} needs them. "
            "The default methods keep none."
        )
    if unknown := others - built_in - keeping:
        sentences.append(
            f"Rarefold cannot tell whether {listing(sorted(unknown))} keeps training "
            "rows in the model's file."
        )
    if model.history and model.history.streams:
        sentences.append(
            "The model's file holds each entity's latest times, values and labels, under a hash of "
            "its id. Guard it as you do the table."
        )
    return " ".join(sentences)


def _read_description(content: bytes, path: Path) -> dict[str, Any]:
    """Return the JSON description in a model file, and refuse a zip bomb or a newer format."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        size = sum(entry.file_size for entry in archive.infolist())
        if size > max(PACKING_CHECKED_FROM, MAX_PACKING * len(content)):
            raise RarefoldError(
                f"{path} unpacks to more than {MAX_PACKING} times its size, which no model does."
            )
        description = json.loads(archive.read(ABOUT)) if ABOUT in archive.namelist() else {}
        description["version"] = stamped_number(archive)
    # The format comes first, since a newer file may hold types unknown here.
    require_format(path, description.get("format", FORMAT), FORMAT)
    return description


def _version_advice(description: dict[str, Any]) -> str:
    """Return a message about libraries whose versions differ from the saved ones, if any do."""
    saved = description.get("saved_with") or description.get("about", {}).get("versions", {})
    installed = library_versions()
    changed = [
        name
        for name in _LIBRARIES_WITH_STORED_CLASSES
        if saved.get(name, installed[name]) != installed[name]
    ]
    if not changed:
        return ""
    saved_text = ", ".join(f"{name} {saved[name]}" for name in changed)
    installed_text = ", ".join(f"{name} {installed[name]}" for name in changed)
    advice = (
        f"It was saved with {saved_text}, and this is {installed_text}. Install those, or train "
        "it again."
    )
    tied = description.get("tied_to_libraries")
    if tied:
        advice += (
            f" It holds {listing(tied)}, which may open only with the library version that saved "
            "it. Rarefold's own estimators have no such limit."
        )
    return advice


def _probe_probabilities(model: FittedModel, rows: dict[str, list[Any]]) -> np.ndarray:
    """Return the model's answers for the probe rows."""
    return model.task.probe(model.head, model.scores(model.schema.conform(pd.DataFrame(rows))))


def _restored(stored: dict[str, Any], description: dict[str, Any]) -> FittedModel:
    """Return a fitted model, built from a file's objects and its JSON description."""
    return FittedModel(
        stored.get("schema") or Schema.from_dict(description["schema"]),
        stored["steps"],
        upgraded_head(stored["decision"]),
        about=description["about"],
        version=description["version"],
        estimator={name: stored[name] for name in _ESTIMATOR_PARTS if name in stored},
        **{name: stored.get(name) for name in _OPTIONAL_PARTS},
    )
