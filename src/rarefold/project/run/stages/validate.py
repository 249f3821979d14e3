"""The `validate` stage, which reads the user's data and checks it."""

import numpy as np
import pandas as pd

from rarefold._core.files import write_json
from rarefold._core.numerics import evenly
from rarefold.history.examples import require_both_outcomes
from rarefold.history.outcomes import with_outcomes
from rarefold.model.building import check_options
from rarefold.model.procedure import build_steps
from rarefold.parameters.params import Params
from rarefold.project.data import ledger
from rarefold.project.data.rows import (
    checked_columns,
    read_data,
    read_log,
    read_test_file,
    with_batches,
)
from rarefold.project.data.stored_tables import save_table
from rarefold.project.layout import Project
from rarefold.quality.profile import profile
from rarefold.quality.statistics import raw_statistics
from rarefold.quality.suites import guard, run_suite
from rarefold.schema.infer import infer_schema
from rarefold.schema.training_rows import TrainingRows


def run(project: Project, params: Params) -> None:
    """Read and check the data, and store its schema and its typed rows, with those of any batch."""
    check_options(params)
    source = read_data(project.root / params.data.path, params.data)
    schema = infer_schema(source)
    rows = schema.conform(source.table)
    log = read_log(project, params, schema)
    known = with_outcomes(rows, schema, log)
    require_both_outcomes(known, schema)
    class_indices = known[schema.target].to_numpy()
    # Build the steps for as many rows as will train, so that a mistake in a later stage's
    # parameters stops the run at once.
    training = evenly(len(known), round(len(known) * (1 - params.split.test_size)))
    extremity = schema.target_type.extremity(known)
    all_rows = TrainingRows(known, class_indices, np.arange(len(known)), extremity=extremity)
    build_steps(params, schema, all_rows.take(training))

    limits = params.checks
    checked = known.reindex(columns=checked_columns(schema))
    tables = raw_statistics(
        checked, class_indices, schema.labelled_classes, limits.max_missing_per_row
    )
    checks = run_suite(project.suite("raw"), {"rows": source.table, **tables}, limits.model_dump())
    data_profile = profile(source, schema, log)
    write_json(project.reports / "profile.json", data_profile)
    for warning in data_profile["warnings"]:
        print("Warning:", warning["message"])
    guard(checks, project.check_report("raw"))

    folder = project.interim("validate")
    write_json(folder / "schema.json", schema.to_dict())
    if log is not None:
        save_table(log, folder / "events.parquet")
    table = with_batches(rows, project, schema, ledger.learned(project))
    save_table(
        pd.concat([table, read_test_file(project, params, schema)]), folder / "table.parquet"
    )
