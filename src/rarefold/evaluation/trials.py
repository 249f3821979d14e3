"""One trial of an experiment: several candidates, fitted and scored on the same split."""

import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from threadpoolctl import threadpool_limits

from rarefold._core.environment import all_versions
from rarefold._core.errors import RarefoldError
from rarefold._core.files import digest, step_seed
from rarefold._core.numerics import Array
from rarefold.classify.scores import best_class_indices
from rarefold.evaluation.metrics import balanced_accuracy, ranking
from rarefold.model.stored_classes import class_path

# One candidate's result in one trial: its metrics, or its error.
Cell = dict[str, Any]
OUT_OF_TIME = "The time budget ran out."


# The results of finished work, or its errors, by key.
Cache = dict[str, Any]


def chained_keys(descriptions: Iterable[Any]) -> list[str]:
    """Return a key for each step, which is equal wherever it and all earlier steps are equal."""
    return list(accumulate(descriptions, digest, initial=""))[1:]


def cached(cache: Cache, key: str, work: Callable[[], Any]) -> Any:
    """Return the work's result or raise its error, doing the work only once for each key."""
    if key not in cache:
        try:
            cache[key] = work()
        except Exception as error:
            cache[key] = error
    if isinstance(cache[key], Exception):
        raise cache[key]
    return cache[key]


@dataclass
class Split:
    """The training and test rows of one trial, with their class indices."""

    train: Any
    train_labels: Array
    test: Any
    test_labels: Array
    scaler: Any = None  # already fitted, and applied just before the classifier


class Candidate:
    """Unfitted steps that end in a classifier, and the names they go by in the results."""

    # The time, as `time.time` gives it, after which none of its cells is started.
    deadline = float("inf")

    def __init__(self, names: dict[str, str], steps: list[Any]) -> None:
        self.names = names
        self.steps = [step for step in steps if step is not None]
        self.keys = chained_keys(_describe(step) for step in self.steps)

    def scores(self, trial_names: Any, split: Split, prepared: dict[str, Any]) -> Array:
        """Fit the steps on the split's training rows, and return the scores of its test rows.

        `prepared` caches the output of each step by its key, for candidates that share steps.
        """
        for step, key in zip(self.steps[:-1], self.keys, strict=False):
            split = cached(prepared, key, partial(_apply, _seeded(step, trial_names), split))
        train, test = split.train, split.test
        if split.scaler:
            train, test = split.scaler.transform(train), split.scaler.transform(test)
        model = _seeded(self.steps[-1], trial_names).fit(train, split.train_labels)
        return model.decision_function(test)


@dataclass
class Trial:
    """One split of the data, and the candidates to score on it.

    `names` identify the trial in the results. `split` makes the split, and is called only if there
    is work to do. `source` is a fingerprint of everything that the split depends on.
    """

    names: dict[str, Any]
    source: str
    split: Callable[[], Split]
    candidates: list[Candidate]

    def key(self, candidate: Candidate) -> str:
        """Return the key under which this candidate's result in this trial is stored."""
        return digest(self.names, self.source, candidate.keys[-1], all_versions())


def _describe(value: Any) -> Any:
    """Return an estimator's class and parameters as plain data, to be hashed."""
    if isinstance(value, dict):
        return {str(key): _describe(inner) for key, inner in value.items()}
    if not isinstance(value, BaseEstimator):
        return value
    return [class_path(value), _describe(value.get_params(deep=False))]


def run_trial(names: dict[str, Any], split: Split, candidates: dict[str, Candidate]) -> list[Cell]:
    """Score the candidates, given by key, on one split. Return each one's metrics or its error."""
    cells = []
    # Candidates that share steps are adjacent, so only the current one's steps stay cached.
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
    scores = candidate.scores(names, split, prepared)
    truth = split.test_labels
    return {
        **ranking(truth, scores),
        "balanced_accuracy": balanced_accuracy(truth, best_class_indices(scores)),
        "train_rows": len(split.train),
        "train_rare": int(np.bincount(split.train_labels).min()),
    }


def _seeded(step: Any, names: Any) -> Any:
    """Return a clone whose seeds also depend on the trial, so that trials are independent."""
    seeds = {
        name: step_seed(seed, names)
        for name, seed in step.get_params().items()
        if name.endswith("random_state") and seed is not None
    }
    return clone(step).set_params(**seeds)


def _apply(step: Any, split: Split) -> Split:
    """Fit a sampler or a transformer on the training rows, and return the changed split."""
    if hasattr(step, "fit_resample"):
        rows, labels = step.fit_resample(split.train, split.train_labels)
        return replace(split, train=rows, train_labels=labels)
    rows = step.fit_transform(split.train, split.train_labels)
    return Split(rows, split.train_labels, step.transform(split.test), split.test_labels)
