"""What `RareClassifier` and `RareRegressor` share, and all that a project needs of either."""

from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_consistent_length
from sklearn.utils.validation import check_is_fitted

from rarefold._core.numerics import Array
from rarefold.explanation.explainer import Explainer
from rarefold.history.state import History
from rarefold.model import settings
from rarefold.model.engine import ModelEngine
from rarefold.model.explaining import explainer_for
from rarefold.model.inputs import input_frame
from rarefold.model.labels import later_codes
from rarefold.model.procedure import Procedure, procedure_for
from rarefold.model.staged import StagedFit
from rarefold.model.steps import Steps
from rarefold.parameters.methods import INCREMENTAL
from rarefold.parameters.params import Params
from rarefold.schema.schema import Schema
from rarefold.schema.training_rows import TrainingRows


class TableModel(ModelEngine, BaseEstimator):
    """A scikit-learn estimator of raw tables, whose arguments stand for keys of `params.yaml`."""

    threshold_: Any

    def _arguments(self, **changes: Any) -> dict[str, Any]:
        """Return the arguments, with these changes, under the names that `settings` knows."""
        raise NotImplementedError

    def _set_classes(self, classes: Array, order: Array) -> None:
        """Set the public attributes that follow from the head and from these classes."""
        raise NotImplementedError

    def _params(self, **changes: Any) -> Params:
        """Return the model's arguments, with these changes, as validated `Params`."""
        return settings.to_params(self._arguments(**changes))

    def fit_rows(
        self,
        schema: Schema,
        rows: TrainingRows,
        steps: StagedFit | Steps | None = None,
        params: Params | None = None,
        history: History | None = None,
    ) -> Self:
        """Fit on a project's conformed rows.

        `steps` are given if the stages have already fitted them. `params` are the project's,
        which spares working them out again from this model's arguments. `history` is that from
        which entities' rows got their history columns.
        """
        params = params or self._params()
        self._fit(
            self._procedure(params, schema),
            rows,
            fitted_steps=steps.steps_ if isinstance(steps, StagedFit) else steps,
            keep_fold_models=params.train.classifier in INCREMENTAL,
            history=history,
        )
        self._set_classes(np.array(schema.classes, dtype=object), np.arange(len(schema.classes)))
        self.feature_names_in_ = np.array(self.given_columns, dtype=object)
        self.n_features_in_ = len(self.given_columns)
        return self

    def _procedure(self, params: Params, schema: Schema) -> Procedure:
        estimators = settings.given_estimators(self._arguments())
        return procedure_for(params, schema, estimators)

    def unfitted_steps(
        self, schema: Schema, rows: TrainingRows, params: Params | None = None
    ) -> Steps:
        """Return the steps that this model would fit on these real rows."""
        return self._procedure(params or self._params(), schema).steps(rows)

    def _conformed(self, X: Any, y: Any = None) -> pd.DataFrame:
        """Return a raw table with the columns and dtypes that the fitted steps expect.

        The labels `y` are only for the rows' history.
        """
        check_is_fitted(self, "steps_")
        self.require_usable()
        table = self.schema_.select(input_frame(self, X, reset=False), self.reads_neighbours)
        if y is None:
            return self.with_history(self.schema_.conform(table))
        codes = later_codes(y, self.schema_)
        check_consistent_length(table, codes)
        return self.with_history(self.schema_.conform(table), codes)

    def explainer(self) -> Explainer:
        """Return the `Explainer` of the log-odds that a row is rare."""
        return explainer_for(self, self.schema_.rare)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a file for `load_model` and `rarefold predict --model`."""
        from rarefold.model.model_file import save_model

        check_is_fitted(self, "steps_")
        save_model(self, Path(path))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
