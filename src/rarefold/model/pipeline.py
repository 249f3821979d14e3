"""A fitted model's steps as a scikit-learn pipeline."""

from dataclasses import replace
from typing import Any, Self

import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import Pipeline

from rarefold._core.frames import as_pandas
from rarefold.history.state import History
from rarefold.model.steps import Steps
from rarefold.schema.schema import Schema


class TableImputer(TransformerMixin, BaseEstimator):
    """The pipeline's first step: it conforms a raw table to the schema, and imputes it.

    Dates and free text pass through unfilled. The fitted attributes of `imputer` can be read
    from this step too.
    """

    def __init__(
        self, imputer: Any, schema: Schema, steps: Steps, history: History | None = None
    ) -> None:
        self.history = history
        self.imputer = imputer
        self.schema = schema
        self.steps = steps

    def fit(self, X: Any, y: Any = None) -> Self:
        if self.imputer is not None:
            self.imputer.fit(self.steps.imputer_columns(self._conformed(X)))
        return self

    def transform(self, X: Any) -> pd.DataFrame:
        return replace(self.steps, imputer=self.imputer).fill(self._conformed(X))

    def _conformed(self, X: Any) -> pd.DataFrame:
        table = as_pandas(X)
        if not isinstance(table, pd.DataFrame):
            table = pd.DataFrame(table)
            if table.shape[1] == len(self.steps.inputs):
                table = table.set_axis(self.steps.inputs, axis=1)
        rows = self.schema.conform(self.schema.select(table, bool(self.steps.context)))
        if self.history is None:
            return rows
        return pd.concat([rows, self.history.columns_for(rows, self.schema)], axis=1)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "imputer" not in vars(self):
            raise AttributeError(name)
        return getattr(self.imputer, name)

    def __sklearn_is_fitted__(self) -> bool:
        return True


def as_pipeline(schema: Schema, steps: Steps, history: History | None = None) -> Pipeline:
    """Return a pipeline from a raw table to the model's uncalibrated scores."""
    columns_only = replace(steps, imputer=None, augmenter=None, encoder=None, classifier=None)
    return Pipeline(
        [
            ("impute", TableImputer(steps.imputer, schema, columns_only, history)),
            ("augment", steps.augmenter),
            ("encode", steps.encoder),
            ("classify", steps.classifier),
        ]
    )
