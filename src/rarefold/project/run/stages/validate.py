"""The `validate` stage, which reads the user's data and checks it."""

import shutil

import numpy as np
import pandas as pd

from rarefold._core.files import write_json
from rarefold._core.numerics import evenly, without_columns
from rarefold.parameters.params import Params
from rarefold.project.data import ledger
from rarefold.project.data.examined import examine
from rarefold.project.data.rows import checked_columns, read_test_file, with_batches, with_events
from rarefold.project.data.split import save_table
from rarefold.project.data.streaming import require_whole_table
from rarefold.project.layout import Project
from rarefold.project.run.verdict import mends
from rarefold.quality.suites import guard, raw_statistics, run_suite
from rarefold.schema.sampled import stands_for
from rarefold.steps.building import check_options


def run(project: Project, params: Params) -> None:
    """Read and check the data, and store its schema and its typed rows, with those of any batch."""
    check_options(params)
    examined = examine(project.root / params.data.path, params, project.root)
    source, task, rows, log = examined.source, examined.task, examined.rows, examined.log
    schema = task.schema
    require_whole_table(rows, params)
    known = task.with_outcomes(rows, log)
    class_indices = task.codes(known)
    # Build the steps for as many rows as will train, so that a mistake in a later stage's
    # parameters stops the run at once.
    is_held_out = task.evaluation(params) == "holdout" and not params.split.refit
    training = evenly(len(known), round(len(known) * (1 - is_held_out * params.split.test_size)))
    task.steps(params, task.training_rows(known, np.arange(len(known)), "").take(training))

    limits = params.checks
    checked = known.reindex(columns=checked_columns(schema))
    tables = raw_statistics(
        checked, class_indices, task.training_classes, limits.max_missing_per_row, stands_for(known)
    )
    if examined.streamed:
        tables = examined.streamed.census.in_statistics(tables)
    used = without_columns(source.table, set(source.roles.drop) - {schema.group})
    checks = run_suite(project.suite("raw"), {"rows": used, **tables}, limits.model_dump())
    data_profile = examined.profile()
    write_json(project.reports / "profile.json", data_profile)
    for line in mends(data_profile, params):
        print(line)
    guard(checks, project.check_report("raw"))

    folder = project.interim("validate")
    write_json(folder / "schema.json", schema.to_dict())
    shutil.rmtree(pieces := folder / "left_out", ignore_errors=True)
    for number, piece in enumerate(examined.left_out or ()):
        pieces.mkdir(exist_ok=True)
        save_table(piece, pieces / f"{number:05}.parquet")
    batches = ledger.learned(project)
    if (log := with_events(log, project, batches)) is not None:
        save_table(log, folder / "events.parquet")
    table = with_batches(rows, project, task, batches)
    save_table(pd.concat([table, read_test_file(project, params, task)]), folder / "table.parquet")
