"""The trials of an experiment, and running them so that each result is stored."""

import json
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout
from joblib import cpu_count, delayed
from sklearn.base import BaseEstimator, clone
from threadpoolctl import threadpool_limits

from rarefold._core.cluster import Fingerprint, cluster_at
from rarefold._core.environment import all_versions, code_versions
from rarefold._core.errors import Busy, RarefoldError, require_format
from rarefold._core.files import digest, step_seed
from rarefold._core.numerics import Array
from rarefold._core.parallel import process_pool
from rarefold._core.progress import progress
from rarefold._core.stored_classes import class_path
from rarefold.classify.scores import best_class_indices
from rarefold.metrics.classification import balanced_accuracy, ranking

# One trial of an experiment: several candidates, fitted and scored on the same split.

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
    test_weights: Array | None = None  # of a sample, or for censoring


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
    truth, weights = split.test_labels, split.test_weights
    return {
        **ranking(truth, scores, weights),
        "balanced_accuracy": balanced_accuracy(truth, best_class_indices(scores), weights),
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
    return replace(split, train=rows, test=step.transform(split.test), scaler=None)


# Running trials on local cores or a Dask cluster, and storing each result so that runs resume.
# A cell is the result of one candidate in one trial.

FORMAT = 1
MEASURES = ["roc_auc", "average_precision", "balanced_accuracy"]
_COLUMNS = [*MEASURES, "train_rows", "train_rare", "seconds", "error"]


@dataclass
class Workers:
    """Where trials run: on `jobs` local processes (all cores by default), or a Dask cluster."""

    jobs: int | None = None
    scheduler: str | None = None
    fingerprint: Fingerprint = code_versions


def run_trials(trials: list[Trial], folder: Path, workers: Workers) -> pd.DataFrame:
    """Score every candidate in every trial, and return a table with a row for each such cell.

    Cells already stored in `folder` are not computed again. The table's `attrs["computed"]` is the
    number of those that were computed.
    """
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / ".lock", timeout=0):
            cells, computed = _run_missing_cells(trials, folder / "cells.jsonl", workers)
    except Timeout:
        raise Busy(f"Another run is writing to {folder}. Wait for it to finish.") from None
    rows = [
        {**trial.names, **candidate.names, **cells[trial.key(candidate)]}
        for trial in trials
        for candidate in trial.candidates
    ]
    names = [*trials[0].names, *trials[0].candidates[0].names]
    results = pd.DataFrame(rows).reindex(columns=[*names, *_COLUMNS])
    results.attrs["computed"] = computed
    return results


def read_cells(path: Path) -> dict[str, Cell]:
    """Return the cells stored in a JSON Lines file, by key. A missing file has none."""
    cells = {}
    for line in path.read_bytes().splitlines() if path.exists() else ():
        try:
            cell = json.loads(line)
        except ValueError:
            continue  # a blank line, or one cut short when a run was killed
        require_format(path, cell.pop("format", None), FORMAT)
        cells[cell["key"]] = cell
    return cells


def _run_missing_cells(
    trials: list[Trial], path: Path, workers: Workers
) -> tuple[dict[str, Cell], int]:
    """Compute and append the cells that `path` lacks. Return all cells, and how many are new."""
    # A failure may have been the machine's, so it is tried again.
    cells = {key: cell for key, cell in read_cells(path).items() if "error" not in cell}
    missing_by_trial = []
    for trial in trials:
        by_key = {trial.key(candidate): candidate for candidate in trial.candidates}
        missing = {key: candidate for key, candidate in by_key.items() if key not in cells}
        if missing:
            missing_by_trial.append((trial, missing))
    n_missing = sum(len(missing) for _, missing in missing_by_trial)
    if not n_missing:
        return cells, 0
    # Shuffled, so that slow and quick data sets mix and the estimate of the time left is sound.
    missing_by_trial.sort(key=lambda pair: digest(pair[0].names))
    tasks = ((trial.names, trial.split(), missing) for trial, missing in missing_by_trial)
    if workers.scheduler:
        finished = _on_cluster(tasks, workers.scheduler, workers.fingerprint)
    else:
        finished = _on_cores(tasks, min(workers.jobs or cpu_count(), len(missing_by_trial)))
    bar = progress(None, "Trials", "cell", total=n_missing, delay=0, smoothing=0.02, mininterval=1)
    with path.open("a", encoding="utf-8") as log, bar:
        log.write("\n")  # ends any line that a killed run left unfinished
        for batch in finished:
            log.writelines(json.dumps({"format": FORMAT, **cell}) + "\n" for cell in batch)
            log.flush()
            cells.update({cell["key"]: cell for cell in batch})
            bar.update(len(batch))
    return cells, n_missing


def _on_cores(tasks: Iterable[Any], jobs: int) -> Iterator[list[Cell]]:
    """Run the tasks in local processes, and yield each one's cells as it finishes."""
    pool = process_pool(jobs, return_as="generator_unordered")
    try:
        yield from pool(delayed(run_trial)(*task) for task in tasks)
    except BrokenProcessPool:
        raise Busy(
            "A worker was killed, perhaps for lack of memory. Finished cells are kept: "
            "run the command again, with fewer --jobs."
        ) from None


def _on_cluster(
    tasks: Iterator[Any], address: str, fingerprint: Fingerprint
) -> Iterator[list[Cell]]:
    """Run the tasks on a Dask cluster, a few at a time, and yield each one's cells."""
    with cluster_at(address, fingerprint) as cluster:
        from distributed import KilledWorker

        pending: dict[Any, list[str]] = {}
        while True:
            # Rows travel inside each task, so that the death of a worker loses nothing.
            n_to_submit = 2 * max(1, cluster.threads()) + 2 - len(pending)
            for task in islice(tasks, max(n_to_submit, 0)):
                pending[cluster.submit(run_trial, *task)] = list(task[2])
            if not pending:
                return
            future = cluster.first_finished(list(pending))
            keys = pending.pop(future)
            try:
                yield future.result()
            except KilledWorker:
                yield [{"key": key, "error": "It killed its workers."} for key in keys]
