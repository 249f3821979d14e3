"""The `impute` stage, which fills in missing values."""

import pandas as pd

from rarefold._core.errors import counted
from rarefold._core.files import write_json
from rarefold.parameters.params import Params
from rarefold.project.data.split import TrainTestSplit
from rarefold.project.layout import Project
from rarefold.project.run.stages.handover import fingerprint_of, hand_on
from rarefold.project.run.training import staged_fit
from rarefold.quality.statistics import changed_cells, column_statistics
from rarefold.quality.suites import guard, run_suite


def run(project: Project, params: Params) -> None:
    """Fit the imputer on the training rows, impute both sets, and check the result."""
    split = TrainTestSplit.load(project.interim("split"))
    steps = staged_fit(split, params)
    before = [steps.rows.X[steps.inputs]]
    after = [steps.fit_imputer()]
    if len(split.test):
        before.append(split.test[steps.inputs])
        after.append(steps.fill(split.test))

    filled = pd.concat(after)
    columns = column_statistics(filled).assign(changed=sum(map(changed_cells, before, after)))
    tables = {"rows": filled, "columns": columns.drop(index=steps.unfilled)}
    checks = run_suite(project.suite("imputed"), tables, params.checks.model_dump())
    guard(checks, project.check_report("imputed"))

    imputation = steps.imputation()
    write_json(project.reports / "imputation.json", imputation)
    hand_on(project, "impute", steps, fingerprint_of(after[0]))
    n_missing = sum(int(table.drop(columns=steps.unfilled).isna().sum().sum()) for table in before)
    summary = f"Filled {counted(n_missing, 'missing value')} by {imputation['method']}."
    print(f"{summary} {imputation['reason']}".strip())
