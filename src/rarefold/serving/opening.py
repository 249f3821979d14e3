"""Opening a `Scorer` from a project or from a model's file, with its trust and its journal."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rarefold._core.errors import RarefoldError
from rarefold.model.fitted import FittedModel
from rarefold.model.live import live_file
from rarefold.model.model_file import read_model
from rarefold.model.scorer import Scorer
from rarefold.project.layout import Project
from rarefold.project.versions.loading import load_version
from rarefold.project.versions.reading import current_model, notices, read_record
from rarefold.serving.journal.access import EXPORTED, JOURNAL, JournalAccess


class StoredScorer(Scorer):
    """A scorer of the model in the file `path`, beside which a version keeps its other files."""

    def __init__(self, model: FittedModel, journal: JournalAccess | None, path: Path) -> None:
        super().__init__(model, journal)
        self.path = path


@dataclass(frozen=True)
class ModelSource:
    """Where a command or a flow gets its model.

    Attributes
    ----------
    place : Project or Path
        A project, which gives whichever version is live when it is asked, or a model's file.
    trusted : list of str
        The types that the user has named with --trust.
    is_own : bool
        Whether a project is the one that the user works in. Only that one may say which types to
        trust, and where to send the rows.
    """

    place: Project | Path
    trusted: Sequence[str] = ()
    is_own: bool = True

    @classmethod
    def named(cls, model: Path | None, trusted: Sequence[str] = ()) -> Self:
        """Return the file or the project that --model names, or else the current project."""
        if trusted and str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        if model is None:
            return cls(Project.find(), trusted)
        return cls(Project.find(model) if model.is_dir() else model, trusted, is_own=False)

    @property
    def project(self) -> Project | None:
        """The project, unless this is only a file."""
        return self.place if isinstance(self.place, Project) else None

    def notices(self) -> list[str]:
        """Return warnings that the live model may not be the one that the user expects."""
        return notices(self.project, read_record(self.project)) if self.project else []

    def file(self) -> Path:
        """Return the file of the model that is live now."""
        return live_file(self.place) if isinstance(self.place, Path) else current_model(self.place)

    def load(self) -> tuple[FittedModel, Path]:
        """Return the model that is live now, and its file."""
        if self.project and self.is_own:
            record = read_record(self.project)
            path = current_model(self.project, record)
            return load_version(self.project, record.live, path, self.trusted), path
        path = self.file()
        return read_model(path, self.trusted), path

    def open(self, journal: JournalAccess | None = None) -> StoredScorer:
        """Return a scorer of the model that is live now, with any `journal`."""
        model, path = self.load()
        return StoredScorer(model, journal, path)

    def journal(
        self, place: str | None = None, dry_run: bool = False, replaces: bool = False
    ) -> JournalAccess | None:
        """Return the journal at `place` or in the variable `JOURNAL`, or else the model's own.

        That is its project's, or the one that `export` has started beside its file.
        """
        place = place or os.environ.get(JOURNAL)
        if isinstance(self.place, Path):
            beside = self.place.with_name(EXPORTED)
            place = place or (str(beside) if beside.is_file() else None)
            return JournalAccess(place, dry_run, replaces) if place else None
        keys = self.place.journal_keys()
        if keys.url and not (self.is_own or place):
            raise RarefoldError(
                f"{self.place.root} sets journal.url, which is followed only from inside that "
                "project. Run the command there, or name the journal with --journal."
            )
        return JournalAccess.of(self.place, keys, dry_run, place, replaces)
