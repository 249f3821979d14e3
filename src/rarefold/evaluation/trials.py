"""One trial: several candidates, scored on the same split."""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from threadpoolctl import threadpool_limits

from rarefold.classify.scores import winners
from rarefold.evaluation.metrics import balanced_accuracy, ranking
from rarefold.files import code_digest, digest, step_seed
from rarefold.recipe.pipeline import SKIP
from rarefold.tables.columns import Array

Cell = dict[str, Any]


@dataclass
class Split:
    train: Any
    train_labels: Array
    test: Any
    test_labels: Array


class Candidate:
    """Unfitted steps that end in a classifier, and the names they go by in the results.

    With a `refusal`, it cannot be run and that is recorded as its failure.
    """

    def __init__(
        self, names: dict[str, str], steps: list[Any], columns: Any = None, refusal: str = ""
    ) -> None:
        self.names, self.columns, self.refusal = names, columns, refusal
        self.steps = [step for step in steps if step != SKIP]
        # One key for each leading run of steps, by which candidates share fitted steps.
        self.keys = [digest(columns, refusal)]
        for step in self.steps:
            self.keys.append(digest(self.keys[-1], _describe(step)))


@dataclass
class Trial:
    """`source` fingerprints whatever `split` depends on, which is only called if there is work."""

    names: dict[str, Any]
    source: str
    split: Callable[[], Split]
    candidates: list[Candidate]

    def key(self, candidate: Candidate) -> str:
        return digest(self.names, self.source, candidate.keys[-1], _environment())


@cache
def _environment() -> str:
    libraries = ("numpy", "scipy", "pandas", "scikit-learn", "imbalanced-learn", "torch")
    return digest([version(name) for name in libraries], code_digest(__name__))


def _describe(value: Any) -> Any:
    """An estimator's class, code and settings."""
    if isinstance(value, dict):
        return {str(key): _describe(one) for key, one in value.items()}
    if not isinstance(value, BaseEstimator):
        return value
    module = type(value).__module__
    code = code_digest(module) if module.startswith("rarefold.") else module
    return [type(value).__name__, code, _describe(value.get_params(deep=False))]


def run_trial(names: dict[str, Any], split: Split, candidates: dict[str, Candidate]) -> list[Cell]:
    """A cell for each candidate, by its key: its scores, or why it failed."""
    cells = []
    # Candidates that share steps are adjacent, so only the latest run of steps is kept.
    prepared: dict[str, Split | Exception] = {}
    # One thread, so that sums round the same way on every worker.
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for key, candidate in sorted(candidates.items(), key=lambda item: item[1].keys):
            prepared = {one: prepared[one] for one in candidate.keys if one in prepared}
            start = time.perf_counter()
            try:
                found = _score(names, split, candidate, prepared)
            except Exception as error:
                found = {"error": f"{type(error).__name__}: {error}"}
            cells.append({"key": key, **found, "seconds": round(time.perf_counter() - start, 4)})
    return cells


def _score(names: Any, split: Split, candidate: Candidate, prepared: dict[str, Any]) -> Cell:
    if candidate.refusal:
        return {"error": candidate.refusal}
    if columns := candidate.columns:
        split = Split(
            split.train[columns], split.train_labels, split.test[columns], split.test_labels
        )
    sizes = {
        "train_rows": len(split.train),
        "train_rare": int(np.bincount(split.train_labels).min()),
    }
    for step, key in zip(candidate.steps[:-1], candidate.keys[1:], strict=False):
        if key not in prepared:
            try:
                prepared[key] = _apply(_seeded(step, names), split)
            except Exception as error:
                prepared[key] = error
        if isinstance(split := prepared[key], Exception):
            raise split
    model = _seeded(candidate.steps[-1], names).fit(split.train, split.train_labels)
    scores, truth = model.decision_function(split.test), split.test_labels
    found = {"balanced_accuracy": balanced_accuracy(truth, winners(scores))}
    return {**ranking(truth, scores), **found, **sizes}


def _seeded(step: Any, names: Any) -> Any:
    """A copy whose seeds depend on the trial too, so that trials do not share their luck."""
    seeds = {
        name: step_seed(seed, names)
        for name, seed in step.get_params().items()
        if name.endswith("random_state") and seed is not None
    }
    return clone(step).set_params(**seeds)


def _apply(step: Any, split: Split) -> Split:
    if hasattr(step, "fit_resample"):
        rows, labels = step.fit_resample(split.train, split.train_labels)
        return Split(rows, labels, split.test, split.test_labels)
    rows = step.fit_transform(split.train, split.train_labels)
    return Split(rows, split.train_labels, step.transform(split.test), split.test_labels)
