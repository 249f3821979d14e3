"""A zip archive of JSON and NumPy arrays, for objects that are all of Rarefold's own classes.

Reading it takes nothing but NumPy, so no upgrade of a modelling library can stop it from opening.
`objects.json` lists each object's stable name and attributes, with every object after those that
it holds. Each array of numbers is a `.npy` file.
"""

import io
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from rarefold.model.stored_classes import class_at, class_path, present_path, stable_name

OBJECTS = "objects.json"
_COLLECTIONS = {"tuple": tuple, "set": set}


class NotPlain(TypeError):
    """An object holds something other than arrays, plain values and the stored classes."""


def write_plain(content: Any, path: Path) -> None:
    """Write `content` as an archive, or raise `NotPlain` before writing anything."""
    encoder = _Encoder()
    root = encoder.encode(content)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(OBJECTS, json.dumps({"objects": encoder.objects, "root": root}))
        for number, array in enumerate(encoder.arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)


def is_plain(content: bytes) -> bool:
    """Return whether these bytes are an archive that `write_plain` wrote."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return OBJECTS in archive.namelist()


def read_plain(content: bytes) -> Any:
    """Return the object in an archive, or raise if it names a class that is not a stored one."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        stored = json.loads(archive.read(OBJECTS))
        decoder = _Decoder(archive)
        for name, state in stored["objects"]:
            path = present_path(name)
            if path is None:
                raise NotPlain(f"it names the class {name!r:.80}")
            decoder.objects.append(_new_object(class_at(path), decoder.decode(state)))
        return decoder.decode(stored["root"])


def _new_object(kind: type, state: dict[str, Any] | None) -> Any:
    """Return an object of this class with these attributes, as unpickling would."""
    instance: Any = object.__new__(kind)
    if hasattr(instance, "__setstate__"):
        instance.__setstate__(state or {})
    else:
        vars(instance).update(state or {})
    return instance


class _Encoder:
    """Turns values into JSON, and collects their objects and arrays. A shared one is kept once."""

    def __init__(self) -> None:
        self.objects: list[Any] = []
        self.arrays: list[np.ndarray] = []
        # Each value is kept beside its reference, so that no other value can get its id.
        self.references: dict[int, tuple[Any, dict[str, int]]] = {}

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if kind is list:
            return [self.encode(item) for item in value]
        if kind in _COLLECTIONS.values():
            return {kind.__name__: self.encode(list(value))}
        if kind is dict:
            return {"dict": [self.encode([key, item]) for key, item in value.items()]}
        if isinstance(value, np.number | np.bool_ | np.str_):
            return {"scalar": [value.dtype.str, value.item()]}
        if kind is np.ndarray and value.dtype == object:
            return {"items": [value.shape, self.encode(value.ravel().tolist())]}
        if id(value) not in self.references:
            self.references[id(value)] = value, self._collect(value)
        return self.references[id(value)][1]

    def _collect(self, value: Any) -> dict[str, int]:
        """Add an array or an object to its list, and return a reference to it."""
        if type(value) is np.ndarray:
            self.arrays.append(value)
            return {"array": len(self.arrays) - 1}
        path = class_path(type(value))
        name = stable_name(path)
        if name is None:
            raise NotPlain(path)
        self.objects.append([name, self.encode(value.__getstate__())])
        return {"object": len(self.objects) - 1}


class _Decoder:
    """The inverse of `_Encoder`. `objects` has those that have been rebuilt so far."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.objects: list[Any] = []
        self.arrays = {
            name: np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
            for name in archive.namelist()
            if name.endswith(".npy")
        }

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        [(kind, content)] = node.items()
        if kind == "object":
            return self.objects[content]
        if kind == "array":
            return self.arrays[f"{content}.npy"]
        if kind == "dict":
            return dict(self.decode(content))
        if kind == "scalar":
            return np.dtype(content[0]).type(content[1])
        if kind == "items":
            return np.fromiter(self.decode(content[1]), object).reshape(content[0])
        return _COLLECTIONS[kind](self.decode(content))
