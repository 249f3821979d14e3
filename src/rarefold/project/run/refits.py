"""The scores that cost fits to get, stored so that another threshold needs no fit."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from rarefold._core.files import replacing
from rarefold._core.numerics import Array
from rarefold.model.held_out import HeldOut

HELD_OUT, REFITS = "held_out.npz", "refits.npz"
Arrays = dict[str, Array]


def save_held_out(held_out: HeldOut | None, folder: Path) -> None:
    if held_out is not None:
        _save({"positions": held_out.positions, "scores": held_out.scores}, folder / HELD_OUT)


def load_held_out(folder: Path) -> HeldOut | None:
    stored = _load(folder / HELD_OUT)
    return HeldOut(stored["positions"], stored["scores"]) if stored else None


class Refits:
    """Work by name. What the folder `earlier` holds under the same name is not done again."""

    def __init__(self, earlier: Path | None) -> None:
        self.earlier, self.used = _load(earlier / REFITS) if earlier else {}, Arrays()

    def get(self, name: str, work: Callable[[], Arrays]) -> Arrays:
        prefix = f"{name}:"
        stored = {
            k.removeprefix(prefix): v for k, v in self.earlier.items() if k.startswith(prefix)
        }
        found = stored or work()
        self.used |= {prefix + key: values for key, values in found.items()}
        return found

    def save(self, folder: Path) -> None:
        _save(self.used, folder / REFITS)


def _save(arrays: Arrays, path: Path) -> None:
    with replacing(path) as scratch:
        np.savez(scratch, **arrays)  # type: ignore[arg-type]


def _load(path: Path) -> Arrays:
    if not path.exists():
        return {}
    with np.load(path) as stored:
        return dict(stored)
