"""The saved model: one versioned file that scores a raw table."""

import io
import json
import warnings
import zipfile
import zlib
from collections.abc import Iterable
from copy import copy
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import InconsistentVersionWarning

from rarefold import __version__
from rarefold._core.compact import packed, unpacked
from rarefold._core.environment import library_versions
from rarefold._core.errors import RarefoldError, listing, require_format, warn
from rarefold._core.files import replacing
from rarefold._legacy.background import upgraded_head
from rarefold._legacy.format_1 import from_format_1
from rarefold.classify.scores import WeightedScorer
from rarefold.model import settings
from rarefold.model.live import live_file, stamped_number
from rarefold.model.probe import probe_rows
from rarefold.model.rare_classifier import RareClassifier
from rarefold.model.storage import (
    Untrusted,
    add_new_arguments,
    dump_object,
    library_estimators_in,
    load_object,
)
from rarefold.schema.schema import Schema

FORMAT = 4
ABOUT = "rarefold.json"
# Real models shrink up to about 20 times.
MAX_PACKING, PACKING_CHECKED_FROM = 60, 2**28
# Processors and numerical libraries round differently.
PROBE_TOLERANCE = 1e-4
_INPUT_ATTRIBUTES = ("n_features_in_", "feature_names_in_", "input_names_")
_DAMAGE = (
    zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError, AttributeError,
    ImportError,
)  # fmt: skip


def save_model(model: RareClassifier, path: Path) -> None:
    arguments = model.get_params(deep=False)
    arguments["random_state"] = model.about_.get("params", {}).get("seed", 0)
    if type(arguments["cv"]).__module__.split(".")[0] != "sklearn":
        # Folds that were listed mean nothing for other rows.
        arguments["cv"] = arguments["cv"] if isinstance(arguments["cv"], int | str) else None
    steps = copy(model.steps_)
    if isinstance(steps.classifier, WeightedScorer):
        steps.classifier = steps.classifier.storable()
    content = {
        "arguments": arguments,
        "steps": steps,
        "decision": model.decision_,
        "unusual": model.unusual_,
        "fold_models": model.fold_models_,
        "classes": model.classes_,
        "order": model.order_,
        "input": packed(
            {name: getattr(model, name) for name in _INPUT_ATTRIBUTES if hasattr(model, name)}
        ),
    }
    rows = probe_rows(model.schema_)
    described = {
        "format": FORMAT,
        "rarefold": __version__,
        "tied_to_libraries": library_estimators_in(content),
        "saved_with": library_versions(),
        "schema": model.schema_.to_dict(),
        "about": model.about_,
        "probe": {"rows": rows, "probabilities": _probe(model, rows).tolist()},
    }
    with replacing(path) as scratch:
        dump_object(content, scratch)
        with zipfile.ZipFile(scratch, "a", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(ABOUT, json.dumps(described, default=str))


def load_model(path: str | PathLike[str], trusted: Iterable[Any] = ()) -> RareClassifier:
    """Open a model file. It runs no code from the file, and needs no torch.

    Parameters
    ----------
    path : path
        A file that `RareClassifier.save` or a project wrote.
    trusted : list of classes or of their paths, optional
        Types from outside Rarefold and scikit-learn that the model may hold. Their modules are
        imported, so name only those that you would run. "package.*" names a package's classes.

    Returns
    -------
    RareClassifier
        Fitted, with the attributes and the order of classes that it was saved with.

    Raises
    ------
    RarefoldError
        If the file is missing, damaged, of a newer format or holds an untrusted type, or if the
        installed libraries make it predict otherwise than when it was saved.
    """
    if not (path := live_file(Path(path))).is_file():
        raise RarefoldError(f"There is no model at {path}. Run `dvc pull`, or `rarefold run`.")
    # Read once, since an update may publish another model at any moment.
    content, differences = path.read_bytes(), ""
    try:
        described = _described(content, path)
        differences = _other_versions(described)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", InconsistentVersionWarning)
            stored = load_object(content, path, trusted)
        require_format(path, described.get("format"), FORMAT)
        if differences:
            add_new_arguments(stored)
        model = _restored(
            from_format_1(stored, described) if described["format"] == 1 else stored, described
        )
        probe = described.get("probe")
        error = np.abs(_probe(model, probe["rows"]) - probe["probabilities"]).max() if probe else 0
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
    if not error <= PROBE_TOLERANCE:
        cause = differences or "The file, or the code of one of its classes, has been changed."
        raise RarefoldError(
            f"{path} no longer predicts what it did when it was saved: on its probe rows, a "
            f"probability differs by {error:.2g}. {cause}"
        )
    if differences and not probe:
        warn(f"{path} has no probe rows by which to check its predictions. {differences}")
    return model


def _described(content: bytes, path: Path) -> dict[str, Any]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        size = sum(entry.file_size for entry in archive.infolist())
        if size > max(PACKING_CHECKED_FROM, MAX_PACKING * len(content)):
            raise RarefoldError(
                f"{path} unpacks to more than {MAX_PACKING} times its size, which no model does."
            )
        described = json.loads(archive.read(ABOUT)) if ABOUT in archive.namelist() else {}
        described["version"] = stamped_number(archive)
    # The format comes first, since a newer file may hold types unknown here.
    require_format(path, described.get("format", FORMAT), FORMAT)
    return described


def _other_versions(described: dict[str, Any]) -> str:
    then = described.get("saved_with") or described.get("about", {}).get("versions", {})
    now = library_versions()
    # Rarefold itself keeps old models working, and the other libraries' data are plain arrays.
    judged = ("scikit-learn", "skops", "imbalanced-learn", "chemotools")
    if not (names := [name for name in judged if then.get(name, now[name]) != now[name]]):
        return ""
    saved, here = (", ".join(f"{n} {versions[n]}" for n in names) for versions in (then, now))
    advice = f"It was saved with {saved}, and this is {here}. Install those, or train it again."
    if tied := described.get("tied_to_libraries"):
        advice += f" It holds {listing(tied)}, which another library stores in its own way."
    return advice


def _probe(model: RareClassifier, rows: dict[str, list[Any]]) -> np.ndarray:
    return model.probabilities(model.schema_.conform(pd.DataFrame(rows)))


def _restored(stored: dict[str, Any], described: dict[str, Any]) -> RareClassifier:
    model = RareClassifier(**stored["arguments"])
    inputs = unpacked(stored["input"])
    model.__dict__.update({name: inputs[name] for name in _INPUT_ATTRIBUTES if name in inputs})
    model.schema_, model.about_ = (
        stored.get("schema") or Schema.from_dict(described["schema"]),
        described["about"],
    )
    model.steps_, model.decision_ = stored["steps"], upgraded_head(stored["decision"])
    model.unusual_, model.fold_models_ = stored.get("unusual"), stored.get("fold_models")
    model.version_, model._held_out = described["version"], None
    model._set_classes(stored["classes"], stored["order"])
    model.threshold = settings.ChosenThreshold.of(model.decision_.thresholds[1], model.threshold)
    return model
