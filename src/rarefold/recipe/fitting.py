"""Fitting the pipeline, and calibrating it on rows that it has not seen."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from joblib import parallel_config
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import Pipeline
from tqdm import tqdm

from rarefold.errors import RarefoldError
from rarefold.files import step_seed
from rarefold.recipe.decision import Decision
from rarefold.recipe.params import Params
from rarefold.recipe.pipeline import SAMPLING_STEPS
from rarefold.recipe.splits import Splitter
from rarefold.tables.columns import Array

THREADED_FROM_CELLS = 50_000
CHUNK_CELLS = 2_000_000
PROGRESS_AFTER_SECONDS = 10


@contextmanager
def working_on(X: pd.DataFrame) -> Iterator[None]:
    """Use every core where the table is large enough to gain by it."""
    with parallel_config("threading", n_jobs=-1 if X.size > THREADED_FROM_CELLS else 1):
        try:
            yield
        except TypeError as error:
            # scikit-learn's InvalidParameterError is both, and is not public.
            if not isinstance(error, ValueError):
                raise
            raise RarefoldError(f"{error} Correct it under `options` in params.yaml.") from None


def without_samplers(steps: list[tuple[str, Any]]) -> Pipeline:
    return Pipeline([(name, step) for name, step in steps if name not in SAMPLING_STEPS])


def fit_steps(pipeline: Any, X: pd.DataFrame, codes: Array) -> Pipeline:
    """A fitted copy, without the samplers, which play no part in prediction."""
    with working_on(X):
        return without_samplers(clone(pipeline).fit(X, codes).steps)


def score_rows(steps: Pipeline, X: pd.DataFrame) -> Array:
    # Filling comes first and whole, since interpolation reads neighbouring rows.
    for _, step in steps.steps[:-2]:
        X = step.transform(X)
    size = max(1, CHUNK_CELLS // X.shape[1])
    with working_on(X):
        pieces = (
            steps["encode"].transform(X.iloc[at : at + size]) for at in range(0, len(X), size)
        )
        return np.concatenate([steps["classify"].decision_function(piece) for piece in pieces])


def held_out_scores(
    pipeline: Any, X: pd.DataFrame, splitter: Splitter, params: Params, classes: list[str]
) -> tuple[Array, Array]:
    """Scores and class codes of real rows, each from a pipeline fitted without it."""
    folds = splitter.folds(params.train.folds, step_seed(params.seed, "folds"), classes)
    scores, pipeline, told = [], clone(pipeline), "classify__estimator__row_share"
    for fit, held in tqdm(folds, "Cross-validating", unit="fold", delay=PROGRESS_AFTER_SECONDS):
        if told in pipeline.get_params():
            pipeline.set_params(**{told: len(fit) / len(X)})
        with warnings.catch_warnings():
            # The final fit gives the same warning, once.
            warnings.simplefilter("ignore", ConvergenceWarning)
            steps = fit_steps(pipeline, X.iloc[fit], splitter.codes[fit])
        scores.append(score_rows(steps, X.iloc[held]))
    return np.concatenate(scores), splitter.codes[np.concatenate([held for _, held in folds])]


def decide(scores: Array, codes: Array, params: Params) -> Decision:
    return Decision.fit(scores, codes, params.train.calibration, params.train.threshold)
