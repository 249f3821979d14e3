"""A project's two fits: the one that is tested, and the one that is published.

With `split.refit`, the published model has also learned the test rows, so no figure may come from
it. Otherwise the two are one.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rarefold.model.held_out import HeldOut
from rarefold.model.live import MODEL
from rarefold.model.model_file import load_model
from rarefold.model.table_model import TableModel
from rarefold.project.run.refits import load_held_out, save_held_out

# The subfolder, beside a refitted model's file, that has the tested fit.
TESTED = "tested"


@dataclass
class Fit:
    """A model, and the out-of-fold scores of its training rows, which its file does not keep."""

    model: TableModel
    held_out: HeldOut | None

    @classmethod
    def of(cls, model: TableModel) -> Self:
        return cls(model, model.held_out)

    @classmethod
    def load(cls, folder: Path, trusted: list[str]) -> Self:
        return cls(load_model(folder / MODEL, trusted), load_held_out(folder))

    def save(self, folder: Path) -> None:
        self.model.save(folder / MODEL)
        save_held_out(self.held_out, folder)


@dataclass
class Fits:
    """The fit on the training rows, and any refit on every row."""

    tested: Fit
    refit: Fit | None = None

    @property
    def published(self) -> Fit:
        return self.refit or self.tested

    @classmethod
    def load(cls, folder: Path, trusted: list[str]) -> Self:
        """Read the fits in a version's folder, or in that of the train stage."""
        published = Fit.load(folder, trusted)
        if not published.model.about_.get("refitted"):
            return cls(published)
        return cls(Fit.load(folder / TESTED, trusted), published)

    def save(self, folder: Path) -> None:
        self.published.save(folder)
        if self.refit:
            self.tested.save(folder / TESTED)
