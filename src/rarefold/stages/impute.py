"""Fit the imputer on the training rows, fill both parts, and check the result."""

import pandas as pd

from rarefold.files import write_json
from rarefold.parameters.params import Params
from rarefold.project.layout import Project
from rarefold.project.split import TrainTestSplit
from rarefold.project.training import unfitted
from rarefold.quality.statistics import changed_cells, column_statistics
from rarefold.quality.suites import guard, run_suite
from rarefold.stages.handover import save_step


def run(project: Project, params: Params) -> None:
    split = TrainTestSplit.load(project.interim("split"))
    steps, rows = unfitted(split, params)
    before = [rows.X[steps.inputs], split.test[steps.inputs]]
    after = [steps.fit_imputer(rows).X, steps.fill(split.test)]

    filled, imputer = pd.concat(after), steps.imputer
    columns = column_statistics(filled).assign(changed=sum(map(changed_cells, before, after)))
    columns = columns.drop(index=steps.unfilled)
    checks = run_suite(
        project.suite("imputed"), {"rows": filled, "columns": columns}, params.checks.model_dump()
    )
    guard(checks, project.check_report("imputed"))

    method = getattr(imputer, "chosen_", params.impute.method)
    reason = getattr(imputer, "reason_", "")
    used = getattr(imputer, "imputer_", imputer)
    details = {
        name: getattr(used, f"{name}_")
        for name in ("n_components", "ridge", "n_iter", "converged")
        if hasattr(used, f"{name}_")
    }
    write_json(project.reports / "imputation.json", {"method": method, "reason": reason, **details})
    save_step(project.interim("impute"), imputer, *after)
    gaps = sum(int(part.drop(columns=steps.unfilled).isna().sum().sum()) for part in before)
    print(f"Filled {gaps:,} gaps by {method}. {reason}".strip())
