"""Running the suites that guard imputation and resampling, for the stages and for an update."""

import pandas as pd

from rarefold.model.steps import Steps
from rarefold.parameters.params import Params
from rarefold.project.layout import Project
from rarefold.project.run.stages.handover import as_marked_table
from rarefold.quality.statistics import changed_cells, class_statistics, column_statistics
from rarefold.quality.suites import Check, run_suite
from rarefold.schema.training_rows import TrainingRows
from rarefold.tasks.base import Task


def check_imputed(
    project: Project,
    params: Params,
    steps: Steps,
    before: list[pd.DataFrame],
    after: list[pd.DataFrame],
) -> list[Check]:
    """Return the results of the `imputed` suite, for tables from before and after imputation."""
    filled = pd.concat(after)
    changed = sum(
        changed_cells(old[steps.inputs], new) for old, new in zip(before, after, strict=True)
    )
    columns = column_statistics(filled).assign(changed=changed).drop(index=steps.unfilled)
    tables = {"rows": filled, "columns": columns}
    return run_suite(project.suite("imputed"), tables, params.checks.model_dump())


def resample_and_check(
    project: Project, params: Params, task: Task, steps: Steps, real: TrainingRows
) -> tuple[TrainingRows, pd.DataFrame, list[Check]]:
    """Return prepared rows resampled, also as a marked table, and the results of their suite."""
    rows, seeds = steps.resample(real)
    changed = changed_cells(real.X.iloc[seeds[rows.is_real]], rows.X[rows.is_real])
    marked = as_marked_table(rows, real.X.index[seeds], task.schema.target)
    n_mislabelled = (rows.codes != real.codes[seeds]).sum()
    tables = {
        "rows": marked,
        "columns": column_statistics(rows.X).assign(changed=changed).drop(index=steps.unfilled),
        "classes": class_statistics(rows.codes, task.training_classes),
        "summary": pd.DataFrame({"mislabelled": [n_mislabelled]}, index=["the table"]),
    }
    return rows, marked, run_suite(project.suite("resampled"), tables, params.checks.model_dump())
