"""Storing cross-validated scores with a version, so that changing the threshold refits nothing."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from rarefold._core.files import replacing
from rarefold._core.numerics import Array
from rarefold.model.held_out import HeldOut

HELD_OUT = "held_out.npz"
REFITS = "refits.npz"
Arrays = dict[str, Array]


def save_held_out(held_out: HeldOut | None, folder: Path) -> None:
    """Write a model's out-of-fold scores into the folder, if it has any."""
    if held_out is not None:
        _save({"positions": held_out.positions, "scores": held_out.scores}, folder / HELD_OUT)


def load_held_out(folder: Path) -> HeldOut | None:
    """Return the out-of-fold scores stored in the folder, or None if there are none."""
    stored = _load(folder / HELD_OUT)
    return HeldOut(stored["positions"], stored["scores"]) if stored else None


class Refits:
    """A cache of named results that take extra fits to compute, such as the baselines' scores.

    It starts with the results that were saved in the folder `earlier`.
    """

    def __init__(self, earlier: Path | None) -> None:
        self.earlier = _load(earlier / REFITS) if earlier else {}
        self.used: Arrays = {}

    def get(self, name: str, work: Callable[[], Arrays]) -> Arrays:
        """Return the arrays stored under `name`, or else call `work` to compute them."""
        prefix = f"{name}:"
        stored = {
            key.removeprefix(prefix): values
            for key, values in self.earlier.items()
            if key.startswith(prefix)
        }
        arrays = stored or work()
        self.used |= {prefix + key: values for key, values in arrays.items()}
        return arrays

    def save(self, folder: Path) -> None:
        """Write every result that `get` has returned into the folder."""
        _save(self.used, folder / REFITS)


def _save(arrays: Arrays, path: Path) -> None:
    with replacing(path) as scratch:
        np.savez(scratch, **arrays)  # type: ignore[arg-type]


def _load(path: Path) -> Arrays:
    """Return the arrays in an `.npz` file by name, or none if the file does not exist."""
    if not path.exists():
        return {}
    with np.load(path) as stored:
        return dict(stored)
