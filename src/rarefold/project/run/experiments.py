"""Running `rarefold compare` on a project, and writing its results."""

from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from rarefold._core.files import digest
from rarefold.evaluation import comparison
from rarefold.evaluation.trials import Workers, run_trials
from rarefold.features.encoder_files import training_in
from rarefold.parameters.params import Params
from rarefold.project.data import ledger
from rarefold.project.data.examined import examine
from rarefold.project.data.rows import read_test_file, with_batches, with_events
from rarefold.project.data.split import split_train_test
from rarefold.project.layout import Project
from rarefold.project.run.code_versions import code_identity, methods_versions
from rarefold.reading.write import write_table
from rarefold.report.page import write_comparison_report
from rarefold.steps.building import check_options


def compare(
    project: Project, params: Params, workers: Workers, tune: bool = False
) -> comparison.Standings:
    """Cross-validate the candidate methods, write `reports/compare/`, and return their ranking.

    Only the project's training rows are used. With `tune`, the candidates come from a search over
    the options of the project's own methods, and not from the lists under `compare`.
    """
    check_options(params)
    table = examine(project.root / params.data.path, params, project.root)
    task = table.task
    task.check_compare()
    batches = ledger.learned(project)
    rows = with_batches(table.rows, project, task, batches)
    supplied = read_test_file(project, params, task)
    log = with_events(table.log, project, batches)
    split = split_train_test(rows, task, params, batches, supplied, log, table.left_out)
    folder = project.reports / "compare"
    candidates = comparison.candidates(params, split.task)
    code_hash = digest(sorted({code_identity(candidate.params) for candidate in candidates}))
    trials, ratio = comparison.plan(split.training_rows(split.train), split.task, params, code_hash)

    class_paths: set[str] = set()
    for candidate in candidates:
        class_paths.update(candidate.params.class_paths().values())
    workers = replace(workers, fingerprint=partial(methods_versions, tuple(sorted(class_paths))))

    def score(to_score: list[Any]) -> pd.DataFrame:
        planned = [replace(trial, candidates=to_score) for trial in trials]
        with training_in(project.root):
            return run_trials(planned, folder, workers)

    if tune:
        candidates, results = comparison.tune(params, split.task, score)
    else:
        results = score(candidates)
    write_table([results], folder / "results.csv")
    standings = comparison.rank(results, candidates, params.compare.metric, ratio)
    write_table([standings.table], folder / "ranking.csv")
    write_comparison_report(folder / "report.html", standings, len(trials))
    return standings
