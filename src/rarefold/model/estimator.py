"""What `RareClassifier` and `RareRegressor` share: scikit-learn's interface to a `FittedModel`."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_consistent_length
from sklearn.utils.validation import check_is_fitted

from rarefold._core.compact import packed, unpacked
from rarefold._core.numerics import Array
from rarefold._core.parallel import working_on
from rarefold.explanation.explainer import Explainer
from rarefold.model import settings
from rarefold.model.fitted import FittedModel
from rarefold.model.fitting import fit_model
from rarefold.model.inputs import input_frame, rows_and_folds, say_findings, warn_of_left_out
from rarefold.model.late_labels import fit_lateness
from rarefold.model.model_file import write_model
from rarefold.model.scorer import Scorer
from rarefold.parameters.params import Params
from rarefold.schema.schema import Schema
from rarefold.schema.source import Source
from rarefold.steps import building
from rarefold.steps.steps import Steps
from rarefold.tasks.registry import infer_task

_INPUT_ATTRIBUTES = ("n_features_in_", "feature_names_in_", "input_names_")


class RareEstimator(BaseEstimator):
    """An estimator of raw tables, whose arguments stand for keys of `params.yaml`."""

    model_: FittedModel
    cv: Any
    settings: dict[str, Any] | None
    n_jobs: int | None

    @property
    def schema_(self) -> Schema:
        return self.model_.schema

    @property
    def steps_(self) -> Steps:
        return self.model_.steps

    @property
    def about_(self) -> dict[str, Any]:
        return self.model_.about

    @property
    def version_(self) -> int | None:
        return self.model_.version

    def set_params(self, **params: Any) -> Self:
        """Set parameters, including nested ones such as ``classifier__C``.

        If an imputer, a sampler or a model is given by name, setting a nested parameter first
        replaces the name with its estimator.

        Parameters
        ----------
        **params : dict
            The new values, by name.

        Returns
        -------
        self
        """
        nested = {key.split("__")[0] for key in params if "__" in key}
        for argument in nested & settings.SECTION_OF_ARGUMENT.keys() & set(self._get_param_names()):
            method = params.get(argument, getattr(self, argument))
            if isinstance(method, str):
                named = settings.to_params(self.get_params(deep=False) | {argument: method})
                params[argument] = (
                    building.regressor(named)
                    if argument == "regressor"
                    else building.named_estimator(named, settings.SECTION_OF_ARGUMENT[argument])
                )
        return super().set_params(**params)

    def _fit(self, source: Source, params: Params, groups: Any, sample_weight: Any) -> None:
        """Fit `model_` on a labelled table, as a project's stages would."""
        check_consistent_length(source.table, groups, sample_weight)
        task = infer_task(
            source, settings.merges_case(self.settings), groups is None, params.split.repeats
        )
        warn_of_left_out(task.schema)
        settings.warn_of_unused_keys(params)
        task = task.for_split(params.split.method)
        rows = task.conform(source.table).reset_index(drop=True)
        say_findings(source, task, rows, params.split.repeats)
        examples, task, history = task.examples(rows)
        training, folds = rows_and_folds(task, params, examples, groups, sample_weight, self.cv)
        given = settings.given_estimators(self.get_params(deep=False))
        with working_on(training.X, self.n_jobs):
            model = fit_model(task, params, training, history, folds=folds, estimators=given)
            model.lateness = fit_lateness(model, examples, rows, None)
        self.model_ = replace(model, fold_models=None)

    def _scorer(self) -> Scorer:
        check_is_fitted(self, "model_")
        self.model_.n_jobs = self.n_jobs
        return Scorer(self.model_)

    def _frame(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self, "model_")
        return input_frame(self, X, reset=False)

    def _rows(self, X: Any) -> pd.DataFrame:
        """Return a raw table as conformed rows, with any history."""
        return self._scorer().read(self._frame(X)).conformed

    def _contributions(self, rows: pd.DataFrame, explainer: Explainer) -> pd.DataFrame:
        """Return the result of `explain` for conformed rows."""
        prepared = self.model_.prepare(rows) if len(rows) else explainer.usual.iloc[:0]
        contributions = explainer.by_column(prepared).set_axis(rows.index)
        contributions.attrs["baseline"] = explainer.baseline
        return contributions

    def doubtful(self, X: Any) -> Array:
        """Return why each row's answer is not to be trusted, as `rarefold predict` marks it.

        Parameters
        ----------
        X : DataFrame, dict, list or array-like of shape (n_samples, n_features)
            A raw table with the training columns. Its rows are checked together.

        Returns
        -------
        ndarray of str, of shape (n_samples,)
            A cause such as "glucose: another unit or source", or "" for a sound row.
        """
        scorer = self._scorer()
        return scorer.score(scorer.read(self._frame(X)))[0].doubtful

    def equation(self) -> pd.DataFrame:
        """Return a `logistic_regression` or `additive` model as terms in the table's own units.

        A row's terms add up to its calibrated log-odds of `pos_label_`.

        Returns
        -------
        DataFrame
            It is indexed by term: "intercept", and then the columns. It has each term's
            `coefficient`, its `odds_ratio` with the `low` and `high` of a 95% interval, the `kind`
            of term, its `variable` and `value`, what is used `if_missing`, and a `note`.
        """
        check_is_fitted(self, "model_")
        return self.model_.equation()

    def save(self, path: str | PathLike[str]) -> None:
        """Write a file for `load_model` and `rarefold predict --model`.

        Parameters
        ----------
        path : path
            Any file there is replaced only once the new one is whole.
        """
        check_is_fitted(self, "model_")
        write_model(replace(self.model_, estimator=self._state()), Path(path))

    def _state(self) -> dict[str, Any]:
        """Return what `_of` needs besides the model, in a form that can be stored."""
        arguments = self.get_params(deep=False)
        arguments["random_state"] = self.about_.get("params", {}).get("seed", 0)
        if type(self.cv).__module__.split(".")[0] != "sklearn":
            # Folds that were listed mean nothing for other rows.
            arguments["cv"] = self.cv if isinstance(self.cv, int | str) else None
        for name in {"horizon", "label_delay"} & arguments.keys():
            arguments[name] = settings.plain_values(arguments[name])
        inputs = {name: getattr(self, name) for name in _INPUT_ATTRIBUTES if hasattr(self, name)}
        return {"arguments": arguments, "input": packed(inputs)}

    @classmethod
    def _of(cls, model: FittedModel) -> Self:
        """Return the fitted estimator of a model that a project or `save` has stored."""
        state = model.estimator
        if "arguments" in state:
            estimator = cls(**state["arguments"])
            inputs = unpacked(state["input"])
        else:
            estimator = cls(**settings.to_arguments(state["settings"], cls._get_param_names()))
            names = np.array(model.given_columns, object)
            inputs = {"n_features_in_": len(names), "feature_names_in_": names}
        estimator.__dict__.update(
            {name: inputs[name] for name in _INPUT_ATTRIBUTES if name in inputs}
        )
        estimator.model_ = model
        return estimator

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
