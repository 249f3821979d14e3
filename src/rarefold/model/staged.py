"""A model's fit, one pipeline stage at a time."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from rarefold._core.numerics import Array
from rarefold.model.procedure import procedure_for
from rarefold.model.steps import describe_imputer, fitting_on
from rarefold.model.storage import dump_object, load_object
from rarefold.parameters.params import Params
from rarefold.schema.schema import Schema
from rarefold.schema.training_rows import TrainingRows

# The step that each stage fits and saves for the later ones.
_STEP_OF_STAGE = {"impute": "imputer", "manifold-augment": "augmenter"}


class StagedFit:
    """The steps of one model, which DVC's stages fit in turn and hand on through files.

    When the classifier is fitted, `RareClassifier.fit_rows` takes this object and completes the
    model with its folds and its head.

    Attributes
    ----------
    rows : TrainingRows
        The real training rows.
    inputs, unfilled : list of str
        The columns that the steps read, and those among them that are not imputed.
    resamples : bool
        Whether any sampler adds or removes rows.
    """

    def __init__(self, params: Params, schema: Schema, rows: TrainingRows) -> None:
        self.rows = rows
        self.steps_ = procedure_for(params, schema).steps(rows)
        self.inputs = self.steps_.inputs
        self.unfilled = self.steps_.unfilled
        self.resamples = bool(self.steps_.downsampler or self.steps_.oversampler)
        self._imputer_name = params.impute.method

    def fit_imputer(self) -> pd.DataFrame:
        """Fit the imputer, and return the filled training rows."""
        return self.steps_.fit_imputer(self.rows).X

    def imputation(self) -> dict[str, Any]:
        """Return what the report says of the fitted imputer."""
        return describe_imputer(self.steps_.imputer, self._imputer_name)

    def fill(self, X: pd.DataFrame) -> pd.DataFrame:
        """Return conformed rows with their missing values imputed."""
        return self.steps_.fill(X)

    def fit_augmenter(self) -> tuple[int, int]:
        """Fit the step that adds noise, and return its number of columns and its seed."""
        # It learns only the columns' names, so one row is enough.
        augmenter = self.steps_.augmenter.fit(self.fill(self.rows.X.iloc[:1]))
        return augmenter.n_added_, augmenter.seed_

    def prepare(self, X: pd.DataFrame) -> pd.DataFrame:
        """Return conformed rows with missing values imputed and any noise columns added."""
        return self.steps_.prepare(X)

    def resample(self, prepared: pd.DataFrame) -> tuple[TrainingRows, Array]:
        """Return the rebalanced training rows, and the position of the real row behind each."""
        return self.steps_.resample(replace(self.rows, X=prepared))

    @property
    def device(self) -> str:
        """The device on which `resample` trained a network, or "" if it trained none."""
        return self.steps_.device_

    def fit_classifier(self, resampled: TrainingRows) -> None:
        with fitting_on(resampled.X):
            self.steps_.fit_classifier(resampled)

    def save_step(self, stage: str, path: Path) -> None:
        """Write the step that this stage has fitted."""
        dump_object(getattr(self.steps_, _STEP_OF_STAGE[stage]), path)

    def load_step(self, stage: str, path: Path, trusted: list[str]) -> None:
        """Take over the step that an earlier stage has fitted."""
        setattr(self.steps_, _STEP_OF_STAGE[stage], load_object(path.read_bytes(), path, trusted))
