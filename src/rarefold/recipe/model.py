"""The saved model: one versioned file that scores a raw table."""

import io
import json
import zipfile
import zlib
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from rarefold import __version__
from rarefold.errors import RarefoldError, require_format
from rarefold.files import replacing
from rarefold.recipe.decision import Decision
from rarefold.recipe.fitting import score_rows
from rarefold.recipe.storage import dump_object, load_object
from rarefold.tables.cells import Cells
from rarefold.tables.columns import Array
from rarefold.tables.schema import Schema

FORMAT = 1
_ABOUT = "rarefold.json"


@dataclass
class Model:
    """Fitted steps with their schema and decision. Get one from `load_model`.

    Its methods take a DataFrame with the training columns in any order and letter case.

    Attributes
    ----------
    about : dict
        The parameters, library versions and cross-validated scores at training.
    """

    schema: Schema
    steps: Pipeline
    decision: Decision
    about: dict[str, Any] = field(default_factory=dict)

    @property
    def classes_(self) -> Array:
        """The order of `predict_proba`'s columns. Of two classes, the rare one is second."""
        return np.array(self.schema.classes, dtype=object)

    @property
    def threshold(self) -> float:
        """With two classes, the probability from which the rare one is predicted."""
        return float(self.decision.thresholds[1])

    @property
    def columns(self) -> list[str]:
        """What the first step reads: the features and, for interpolation, time and group."""
        return list(self.about["inputs"])

    @property
    def reads_neighbours(self) -> bool:
        return len(self.columns) > len(self.schema.features)

    def predict_proba(self, table: pd.DataFrame) -> Array:
        return self.probabilities(self.prepare(Cells.from_frame(table), self.schema.parser()))

    def predict(self, table: pd.DataFrame) -> Array:
        return self.classes_[self.decision.predict(self.predict_proba(table))]

    def prepare(self, cells: Cells, parser: Any) -> pd.DataFrame:
        self.require_usable()
        return self.schema.conform(self.schema.typed(cells, parser, context=self.reads_neighbours))

    def require_usable(self) -> None:
        if added := self.steps["augment"].n_added_:
            raise RarefoldError(
                f"This model is an experiment: it was trained with {added} columns of pure noise, "
                "which make it worse on purpose. Set manifold-augment.p to 0 and run again."
            )

    def probabilities(self, rows: pd.DataFrame) -> Array:
        """For rows that the schema has conformed."""
        if rows.empty:
            return np.empty((0, len(self.classes_)))
        return self.decision.probabilities(score_rows(self.steps, rows[self.columns]))

    def save(self, path: Path) -> None:
        about = {"format": FORMAT, "rarefold": __version__, "schema": self.schema.to_dict()}
        with replacing(path) as scratch:
            dump_object({"steps": self.steps.steps, "decision": self.decision}, scratch)
            with zipfile.ZipFile(scratch, "a", zipfile.ZIP_DEFLATED) as archive:
                archive.writestr(_ABOUT, json.dumps({**about, "about": self.about}, indent=1))


def load_model(path: str | PathLike[str]) -> Model:
    """Open a model file. It runs no code from the file, and imports no torch.

    Raises
    ------
    RarefoldError
        If the file is missing, damaged, of a newer format, or holds an untrusted type.
    """
    if not (path := Path(path)).is_file():
        raise RarefoldError(f"There is no model at {path}. Train one with `rarefold run`.")
    # Read once, since an update may publish another model at any moment.
    content = path.read_bytes()
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            stored = json.loads(archive.read(_ABOUT)) if _ABOUT in archive.namelist() else {}
        # The format comes first, since a newer file may hold types unknown here.
        require_format(path, stored.get("format", FORMAT), FORMAT)
        fitted = load_object(content, path)
        require_format(path, stored.get("format"), FORMAT)
        schema = Schema.from_dict(stored["schema"])
        return Model(schema, Pipeline(fitted["steps"]), fitted["decision"], stored["about"])
    except RarefoldError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
        raise RarefoldError(
            f"{path} is cut off, damaged or not a model ({error}). Copy it again, or restore the "
            "project's model with `rarefold run`."
        ) from None
