"""Fit the imputer on the training rows, fill both parts, and check the result."""

import pandas as pd

from rarefold._core.files import write_json
from rarefold.parameters.params import Params
from rarefold.project.data.split import TrainTestSplit
from rarefold.project.layout import Project
from rarefold.project.run.stages.handover import fingerprint_of, hand_on
from rarefold.project.run.training import staged_fit
from rarefold.quality.statistics import changed_cells, column_statistics
from rarefold.quality.suites import guard, run_suite


def run(project: Project, params: Params) -> None:
    split = TrainTestSplit.load(project.interim("split"))
    steps = staged_fit(split, params)
    before, after = [steps.rows.X[steps.inputs]], [steps.fit_imputer()]
    if len(split.test):
        before.append(split.test[steps.inputs])
        after.append(steps.fill(split.test))

    filled = pd.concat(after)
    columns = column_statistics(filled).assign(changed=sum(map(changed_cells, before, after)))
    columns = columns.drop(index=steps.unfilled)
    checks = run_suite(
        project.suite("imputed"), {"rows": filled, "columns": columns}, params.checks.model_dump()
    )
    guard(checks, project.check_report("imputed"))

    about = steps.imputation()
    write_json(project.reports / "imputation.json", about)
    hand_on(project, "impute", steps, fingerprint_of(after[0]))
    gaps = sum(int(part.drop(columns=steps.unfilled).isna().sum().sum()) for part in before)
    print(f"Filled {gaps:,} gaps by {about['method']}. {about['reason']}".strip())
