"""Running `compare`, and writing its files."""

from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.files import digest
from rarefold.evaluation import comparison, tuning
from rarefold.evaluation.engine import Workers, run_trials
from rarefold.model.building import check_options
from rarefold.parameters.params import Params
from rarefold.project.data import ledger
from rarefold.project.data.rows import read_rows, supplied_rows, with_batches
from rarefold.project.data.split import divide
from rarefold.project.layout import Project
from rarefold.project.run.code_versions import code_identity, methods_versions
from rarefold.reading.write import write_table
from rarefold.report.experiments import write_comparison_report
from rarefold.schema.targets.registry import target_class


def compare(
    project: Project, params: Params, workers: Workers, tune: bool = False
) -> comparison.Standings:
    """Rank candidates on the rows that the pipeline trains on. The test rows play no part."""
    check_options(params)
    if not target_class(params.data).has_rare_rows:
        raise RarefoldError(
            "Methods are compared on rare rows, and this project has only background."
        )
    batches, (rows, schema) = ledger.learned(project), read_rows(project, params)
    supplied = supplied_rows(project, params, schema)
    split = divide(with_batches(rows, project, schema, batches), schema, params, batches, supplied)
    schema, folder = split.schema, project.reports / "compare"
    entrants = comparison.candidates(params, schema)
    code = digest(sorted({code_identity(entrant.params) for entrant in entrants}))
    trials, ratio = comparison.plan(split.training_rows(split.train), schema, params, code)

    paths = sorted({path for entrant in entrants for path in entrant.params.class_paths().values()})
    workers = replace(workers, fingerprint=partial(methods_versions, tuple(paths)))

    def score(candidates: list[Any]) -> pd.DataFrame:
        planned = [replace(trial, candidates=candidates) for trial in trials]
        return run_trials(planned, folder, workers)

    entrants, results = tuning.tune(params, schema, score) if tune else (entrants, score(entrants))
    write_table([results], folder / "results.csv")
    standings = comparison.rank(results, entrants, params.compare.metric, ratio)
    write_table([standings.table], folder / "ranking.csv")
    write_comparison_report(folder / "report.html", standings, len(trials))
    return standings
