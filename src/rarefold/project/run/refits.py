"""Storing cross-validated scores with a version, so that changing the threshold refits nothing."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from rarefold._core.files import replacing
from rarefold._core.numerics import Array
from rarefold.model.held_out import CrossFit, HeldOut, OutOfFold

CROSS_FIT = "folds.npz"
REFITS = "refits.npz"
FORMAT = 2
Arrays = dict[str, Array]


def save_cross_fit(cross_fit: CrossFit | None, folder: Path) -> None:
    """Write a model's held-out scores and predictions into the folder."""
    assert cross_fit is not None
    parts = {"held_out": cross_fit.held_out, "predictions": cross_fit.predictions}
    arrays = {
        f"{part}:{name}": values
        for part, fields in parts.items()
        for name, values in vars(fields).items()
        if values is not None
    }
    _save(arrays, folder / CROSS_FIT)


def load_cross_fit(folder: Path) -> CrossFit | None:
    """Return what `save_cross_fit` wrote into the folder, or None if it has not."""
    if not (stored := _load(folder / CROSS_FIT)):
        return None
    held_out, predictions = (_under(name, stored) for name in ("held_out", "predictions"))
    return CrossFit(HeldOut(**held_out), OutOfFold(**predictions))


class Refits:
    """A cache of named results that take extra fits to compute, such as the baselines' scores.

    It starts with the results that were saved in the folder `earlier`.
    """

    def __init__(self, earlier: Path | None) -> None:
        self.earlier = _load(earlier / REFITS) if earlier else {}
        self.used: Arrays = {}

    def get(self, name: str, work: Callable[[], Arrays]) -> Arrays:
        """Return the arrays stored under `name`, or else call `work` to compute them."""
        arrays = _under(name, self.earlier) or work()
        self.used |= {f"{name}:{key}": values for key, values in arrays.items()}
        return arrays

    def save(self, folder: Path) -> None:
        """Write every result that `get` has returned into the folder."""
        _save(self.used, folder / REFITS)


def _under(name: str, arrays: Arrays) -> Arrays:
    prefix = f"{name}:"
    return {key[len(prefix) :]: values for key, values in arrays.items() if key.startswith(prefix)}


def _save(arrays: Arrays, path: Path) -> None:
    with replacing(path) as scratch:
        np.savez(scratch, format=FORMAT, **arrays)  # type: ignore[arg-type]


def _load(path: Path) -> Arrays:
    """Return the arrays in an `.npz` file by name, or none if there is none of this format.

    Only a fit by the same code is used again, so another format's arrays are never needed.
    """
    if not path.exists():
        return {}
    with np.load(path) as stored:
        return dict(stored) if stored.get("format") == FORMAT else {}
