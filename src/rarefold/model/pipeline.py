"""A fitted model's steps as a scikit-learn pipeline, which can be cloned and fitted again."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import check_consistent_length
from sklearn.utils.metaestimators import available_if

from rarefold._core.frames import as_pandas
from rarefold._core.numerics import Array
from rarefold._core.parallel import run_fits
from rarefold.classify.scores import WeightedScorer
from rarefold.features.encode import Encoder
from rarefold.history.state import History
from rarefold.model.held_out import HeldOut, fold_jobs
from rarefold.model.inputs import as_level, known_labels, label_column, rows_and_folds
from rarefold.parameters.params import Params
from rarefold.sampling.augment import ManifoldAugmenter
from rarefold.schema.parsing import parse
from rarefold.schema.schema import Schema
from rarefold.schema.splits import Fold, TrainingRows
from rarefold.steps.steps import Steps
from rarefold.tasks.base import Task
from rarefold.tasks.classes import ClassTask, find_classes
from rarefold.tasks.registry import task_of


class TableImputer(TransformerMixin, BaseEstimator):
    """The pipeline's first step: it conforms a raw table to the schema, and imputes it.

    Entities' rows get their history columns. Dates and free text pass through unfilled. The fitted
    attributes of `imputer` can be read from this step too.
    """

    def __init__(
        self, imputer: Any, schema: Schema, steps: Steps, history: History | None = None
    ) -> None:
        self.history = history
        self.imputer = imputer
        self.schema = schema
        self.steps = steps

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit as `fit_transform` does."""
        self.fit_transform(X, y)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> pd.DataFrame:
        """Fit the imputer, and make any history anew from these rows and labels alone.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            A raw table.
        y : array-like of shape (n_samples,), optional
            Its labels, which only a history reads.

        Returns
        -------
        DataFrame
            The imputed rows.
        """
        rows = self.schema.conform(self._selected(X, bool(self.steps.context)))
        if self.history is not None:
            task, labels = _task_for(y, self.schema)
            self.history, columns = History.of(rows, self.schema, task.label_codes(labels))
            rows = pd.concat([rows, columns], axis=1)
        if self.imputer is not None:
            self.imputer.fit(self.steps.imputer_columns(rows))
        return replace(self.steps, imputer=self.imputer).fill(rows)

    def transform(self, X: Any) -> pd.DataFrame:
        """Return a raw table's rows, conformed and imputed, with any history columns."""
        rows = self.schema.conform(self._selected(X, bool(self.steps.context)))
        if self.history is not None:
            rows = pd.concat([rows, self.history.columns_for(rows, self.schema)], axis=1)
        return replace(self.steps, imputer=self.imputer).fill(rows)

    def examples(
        self, X: Any, y: Any, groups: Any, sample_weight: Any
    ) -> tuple[TrainingRows, list[Fold], History | None, Array]:
        """Return a model's training rows, their folds and history, and each class's label."""
        check_consistent_length(X, y, groups, sample_weight)
        task, labels = _task_for(y, self.schema)
        table = self._selected(X, context=True).reset_index(drop=True)
        further = {name: as_pandas(X)[name].array for name in list(task.label_types)[1:]}
        table = table.assign(**{task.schema.target: labels}, **further)
        examples, task, history = task.examples(task.conform(table))
        rows, folds = rows_and_folds(task, Params(), examples, groups, sample_weight)
        given = pd.Series(np.asarray(y)[labels.notna()])
        by_class = given.groupby(task.label_codes(labels.dropna()))
        # Labels that the model joins into one class have no name of their own for it.
        is_named = (by_class.nunique() == 1).all()
        names = by_class.first().to_numpy() if is_named else np.arange(by_class.ngroups)
        return rows, folds, history, names

    def _selected(self, X: Any, context: bool) -> pd.DataFrame:
        table = as_pandas(X)
        if not isinstance(table, pd.DataFrame):
            table = pd.DataFrame(table)
            if table.shape[1] == len(self.steps.inputs):
                table = table.set_axis(self.steps.inputs, axis=1)
        return self.schema.select(table, context)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "imputer" not in vars(self):
            raise AttributeError(name)
        return getattr(self.imputer, name)

    def __sklearn_is_fitted__(self) -> bool:
        return True


class ModelPipeline(Pipeline):
    """A pipeline that fits a model's four steps together, as the model does.

    One step at a time, the encoder would not know the rows' times and groups, nor the classifier
    which features are scores already. A slice, or a pipeline with other steps, is fitted that way.

    A blend's members are weighted on the default folds, since the steps do not record the model's.
    """

    steps: list[tuple[str, Any]]

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Fit the steps on a raw table.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            A table with the columns that the model was trained on.
        y : array-like of shape (n_samples,)
            Its labels.
        **params
            `groups` and `sample_weight`, as in `RareClassifier.fit`, or else a pipeline's own.

        Returns
        -------
        self
        """
        names, parts = zip(*self.steps, strict=True)
        kinds = (TableImputer, ManifoldAugmenter, Encoder, WeightedScorer)
        is_whole = len(parts) == len(kinds) and all(map(isinstance, parts, kinds))
        if not is_whole or params.keys() - {"groups", "sample_weight"}:
            return super().fit(X, y, **params)
        first, augmenter, encoder, classifier = parts
        rows, folds, history, labels = first.examples(
            X, y, params.get("groups"), params.get("sample_weight")
        )
        unfitted = replace(
            first.steps,
            imputer=first.imputer,
            augmenter=augmenter,
            encoder=encoder,
            classifier=classifier,
        )
        folds = folds if classifier.has_members else []
        jobs: list[Any] = [
            partial(unfitted.fit, rows.with_weight()),
            *fold_jobs(unfitted, rows, folds),
        ]
        steps, *fits = run_fits(jobs, rows.X, "Cross-validating", classifier.has_members)
        if fits:
            steps = steps.with_member_weights(HeldOut.of_fits(folds, fits).fit_member_weights(rows))
        steps.classifier.classes_ = labels
        first = TableImputer(steps.imputer, first.schema, first.steps, history)
        parts = (first, steps.augmenter, steps.encoder, steps.classifier)
        self.steps = list(zip(names, parts, strict=True))
        return self

    @property
    def classes_(self) -> Array:
        """The labels in sorted order, as scikit-learn's scorers expect, whichever is rare."""
        return np.sort(super().classes_)

    @available_if(lambda self: hasattr(self.steps[-1][1], "decision_function"))
    def decision_function(self, X: Any, **params: Any) -> Array:
        """Return uncalibrated scores: for `classes_[1]` of two classes, or for each of several."""
        scores = super().decision_function(X, **params)
        order = np.argsort(super().classes_)
        if scores.ndim > 1:
            return scores[:, order]
        return -scores if order[0] else scores


def as_pipeline(schema: Schema, steps: Steps, history: History | None = None) -> Pipeline:
    """Return a pipeline from a raw table to the model's uncalibrated scores."""
    columns_only = replace(steps, imputer=None, augmenter=None, encoder=None, classifier=None)
    return ModelPipeline(
        [
            ("impute", TableImputer(steps.imputer, schema, columns_only, history)),
            ("augment", steps.augmenter),
            ("encode", steps.encoder),
            ("classify", steps.classifier),
        ]
    )


def _task_for(y: Any, schema: Schema) -> tuple[Task, pd.Series]:
    """Return `y` as a label column, with the model's task if these are its labels, or a new one."""
    given, is_known = known_labels(y, allow_missing=True)
    distinct = np.unique(given)
    is_own = set(map(as_level, distinct)) <= set(map(as_level, schema.labels))
    if len(distinct) > 2 if schema.cut else is_own:
        task = task_of(schema)
        return task, pd.Series(label_column(given, is_known, task.label_type, schema.labels))
    labels = pd.Series(label_column(given, is_known, parse.TEXT))
    classes, names = find_classes(labels, [], schema.reading)
    plain = replace(schema, target_kind=ClassTask.kind, cut=None, classes=classes, labels=names)
    return task_of(plain), labels
