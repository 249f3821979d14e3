"""The steps from conformed rows to a score, fitted together or a stage at a time."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from joblib import effective_n_jobs, parallel_config
from sklearn import config_context
from sklearn.base import clone

from rarefold._core.compact import CompactState
from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array, columns_of, thread_pools
from rarefold.schema.training_rows import TrainingRows

# A tree of few rows is mostly Python, so threads only wait for each other.
THREADED_FROM_CELLS, THREADED_FROM_ROWS = 50_000, 1_000
CHUNK_CELLS = 2_000_000
CHUNK_ROWS = 100_000


@dataclass
class Steps(CompactState):
    """Impute, augment, resample, make features, classify. A step that is not wanted is None.

    Attributes
    ----------
    classes : list of str
    inputs : list of str
        The columns that the steps read.
    unfilled : list of str
        Text and dates, whose gaps say something and are left to the features.
    context : list of str
        The time and group, if the imputer reads them.
    """

    classes: list[str]
    inputs: list[str]
    unfilled: list[str]
    context: list[str]
    imputer: Any
    augmenter: Any
    downsampler: Any
    oversampler: Any
    encoder: Any
    classifier: Any

    def fit(self, rows: TrainingRows) -> Self:
        """A fitted copy."""
        steps = replace(self)
        steps.fit_classifier(steps.resample(steps.fit_augmenter(steps.fit_imputer(rows)))[0])
        return steps

    def fit_imputer(self, rows: TrainingRows) -> TrainingRows:
        if self.imputer is not None:
            self.imputer = clone(self.imputer).fit(self.imputer_columns(rows.X))
        return replace(rows, X=self.fill(rows.X))

    def fit_augmenter(self, rows: TrainingRows) -> TrainingRows:
        self.augmenter = clone(self.augmenter).fit(rows.X)
        return replace(rows, X=self.augmenter.transform(rows.X))

    def resample(self, rows: TrainingRows) -> tuple[TrainingRows, Array]:
        """The rebalanced rows, and the position among those given of each one or its seed."""
        seeds, classes_given = np.arange(len(rows)), rows.codes.max() + 1
        rows = replace(rows, synthetic=np.zeros(len(rows), bool))
        for template in (self.downsampler, self.oversampler):
            if template is None:
                continue
            # With the classes' names, so that the sampler's messages have them.
            sampler, labels = clone(template), pd.Categorical.from_codes(rows.codes, self.classes)
            X, labels = sampler.fit_resample(rows.X, pd.Series(labels))
            rows = replace(
                rows.take(sampler.seed_indices_, X),
                codes=labels.cat.codes.to_numpy(np.intp),
                synthetic=sampler.is_synthetic_,
            )
            seeds = seeds[sampler.seed_indices_]
        if not (counts := np.bincount(rows.codes, minlength=classes_given)).all():
            raise RarefoldError(
                f"The sampler removed every row of {self.classes[counts.argmin()]!r}. Choose one "
                "that removes fewer rows, such as smote or tangent."
            )
        return rows, seeds

    def fit_classifier(self, rows: TrainingRows) -> None:
        self.encoder = clone(self.encoder)
        matrix = self.encoder.fit_rows(rows)
        self.classifier = clone(self.classifier)
        self.classifier.fit(
            matrix, rows.codes, rows.weights, rows.extremity, self.encoder.given_scores_
        )
        # Samplers play no part in prediction, and are not stored.
        self.downsampler = self.oversampler = None

    def learn_more(self, rows: TrainingRows) -> None:
        """Teach an incremental classifier these rows. Every other step stays as it is."""
        self.classifier.partial_fit(self.encoder.transform(self.prepare(rows.X)), rows.codes)

    def imputer_columns(self, X: pd.DataFrame) -> pd.DataFrame:
        left = set(self.unfilled) - set(self.context)
        return columns_of(X, [name for name in self.inputs if name not in left])

    def fill(self, X: pd.DataFrame) -> pd.DataFrame:
        if self.imputer is None:
            return X[self.unfilled]
        filled = self.imputer.transform(self.imputer_columns(X))
        if not self.unfilled:
            return filled
        return filled.assign(**{name: X[name].array for name in self.unfilled})

    def prepare(self, X: pd.DataFrame) -> pd.DataFrame:
        return self.augmenter.transform(self.fill(X)) if self.augmenter.n_added_ else self.fill(X)

    def scores(self, X: pd.DataFrame, by_member: bool = False) -> Array:
        """The rare class's score, or each class's. `by_member` gives a blend's parts of it."""
        # Filling comes first and whole, since interpolation reads neighbouring rows.
        return self.prepared_scores(self.prepare(X), by_member)

    def prepared_scores(self, X: pd.DataFrame, by_member: bool = False) -> Array:
        score = self.classifier.member_scores if by_member else self.classifier.decision_function
        size = min(CHUNK_ROWS, max(1, CHUNK_CELLS // X.shape[1]))
        pieces = (
            [X] if len(X) <= size else (X.iloc[at : at + size] for at in range(0, len(X), size))
        )
        return np.concatenate([score(self.encoder.transform(piece)) for piece in pieces])


def describe_imputer(imputer: Any, method: str) -> dict[str, Any]:
    """Return the method that a fitted imputer used, why it was chosen, and how it went."""
    chosen = getattr(imputer, "imputer_", imputer)
    details = {
        name: getattr(chosen, f"{name}_")
        for name in ("n_components", "ridge", "n_iter", "converged")
        if hasattr(chosen, f"{name}_")
    }
    return {
        "method": getattr(imputer, "chosen_", method),
        "reason": getattr(imputer, "reason_", ""),
        **details,
    }


def fitting_on(X: pd.DataFrame, n_jobs: int | None = None) -> AbstractContextManager[None]:
    """A small table is fitted on one thread: idle ones spin, and take the core from other work."""
    return working_on(X, 1 if n_jobs is None and X.size <= THREADED_FROM_CELLS else n_jobs)


@contextmanager
def working_on(X: pd.DataFrame, n_jobs: int | None = None) -> Iterator[None]:
    """Set the threads, and shield the steps from scikit-learn's global settings."""
    is_large = X.size > THREADED_FROM_CELLS
    if n_jobs is None and is_large and len(X) < THREADED_FROM_ROWS:
        n_jobs = 1
    threads = (-1 if is_large else 1) if n_jobs is None else n_jobs
    with (
        parallel_config("threading", n_jobs=threads),
        config_context(transform_output="default", enable_metadata_routing=False),
    ):
        limits = None if n_jobs is None else thread_pools().limit(limits=effective_n_jobs(n_jobs))
        try:
            yield
        except TypeError as error:
            # scikit-learn's InvalidParameterError is both, and is not public.
            if not isinstance(error, ValueError):
                raise
            raise RarefoldError(f"{error} Correct it under `options` in params.yaml.") from None
        finally:
            if limits:
                limits.restore_original_limits()
