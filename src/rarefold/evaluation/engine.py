"""Running trials on local cores or a Dask cluster, and storing each result so that runs resume.

A cell is the result of one candidate in one trial.
"""

import json
from collections.abc import Iterable, Iterator
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout
from joblib import cpu_count, delayed

from rarefold._core.cluster import Fingerprint, cluster_at
from rarefold._core.environment import code_versions
from rarefold._core.errors import Busy, require_format
from rarefold._core.files import digest
from rarefold._core.parallel import process_pool
from rarefold._core.progress import progress
from rarefold.evaluation.trials import Cell, Trial, run_trial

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
