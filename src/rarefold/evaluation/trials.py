"""One trial: several candidates, scored on the same split."""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from threadpoolctl import threadpool_limits

from rarefold._core.environment import all_versions
from rarefold._core.errors import RarefoldError
from rarefold._core.files import digest, step_seed
from rarefold._core.numerics import Array
from rarefold.classify.scores import winners
from rarefold.model.variants import cached, chained_keys
from rarefold.parameters.methods import class_path
from rarefold.schema.targets.metrics import balanced_accuracy, ranking

Cell = dict[str, Any]
OUT_OF_TIME = "The time budget ran out."


@dataclass
class Split:
    train: Any
    train_labels: Array
    test: Any
    test_labels: Array
    scaler: Any = None  # fitted, for just before the classifier


class Candidate:
    """Unfitted steps that end in a classifier, and the names they go by in the results."""

    # The time, as `time.time` gives it, after which none of its cells is started.
    deadline = float("inf")

    def __init__(self, names: dict[str, str], steps: list[Any]) -> None:
        self.names = names
        self.steps = [step for step in steps if step is not None]
        self.keys = chained_keys(_describe(step) for step in self.steps)

    def scores(self, trial_names: Any, split: Split, prepared: dict[str, Any]) -> Array:
        """For the test rows. `prepared` holds the work that candidates share, by key."""
        for step, key in zip(self.steps[:-1], self.keys, strict=False):
            split = cached(prepared, key, partial(_apply, _seeded(step, trial_names), split))
        train, test = split.train, split.test
        if split.scaler:
            train, test = split.scaler.transform(train), split.scaler.transform(test)
        model = _seeded(self.steps[-1], trial_names).fit(train, split.train_labels)
        return model.decision_function(test)


@dataclass
class Trial:
    """`source` fingerprints whatever `split` depends on, which is only called if there is work."""

    names: dict[str, Any]
    source: str
    split: Callable[[], Split]
    candidates: list[Candidate]

    def key(self, candidate: Candidate) -> str:
        return digest(self.names, self.source, candidate.keys[-1], all_versions())


def _describe(value: Any) -> Any:
    """An estimator's class and settings."""
    if isinstance(value, dict):
        return {str(key): _describe(inner) for key, inner in value.items()}
    if not isinstance(value, BaseEstimator):
        return value
    return [class_path(value), _describe(value.get_params(deep=False))]


def run_trial(names: dict[str, Any], split: Split, candidates: dict[str, Candidate]) -> list[Cell]:
    """A cell for each candidate, by its key: its scores, or why it failed."""
    cells = []
    # Candidates that share steps are adjacent, so only the latest run of steps is kept.
    prepared: dict[str, Any] = {}
    # One thread, so that sums round the same way on every worker.
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for key, candidate in sorted(candidates.items(), key=lambda item: item[1].keys):
            prepared = {step: prepared[step] for step in candidate.keys if step in prepared}
            start = time.perf_counter()
            try:
                cell = _score(names, split, candidate, prepared)
            except RarefoldError as error:
                cell = {"error": str(error)}
            except Exception as error:
                cell = {"error": f"{type(error).__name__}: {error}"}
            cells.append({"key": key, **cell, "seconds": round(time.perf_counter() - start, 4)})
    return cells


def _score(names: Any, split: Split, candidate: Candidate, prepared: dict[str, Any]) -> Cell:
    if time.time() > candidate.deadline:
        return {"error": OUT_OF_TIME}
    scores, truth = candidate.scores(names, split, prepared), split.test_labels
    return {
        **ranking(truth, scores),
        "balanced_accuracy": balanced_accuracy(truth, winners(scores)),
        "train_rows": len(split.train),
        "train_rare": int(np.bincount(split.train_labels).min()),
    }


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
        return replace(split, train=rows, train_labels=labels)
    rows = step.fit_transform(split.train, split.train_labels)
    return Split(rows, split.train_labels, step.transform(split.test), split.test_labels)
