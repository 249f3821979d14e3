"""Fit the imputer on the training rows, fill both parts, and check the result."""

import pandas as pd

from rarefold.files import write_json
from rarefold.project.layout import Project
from rarefold.project.parts import Parts
from rarefold.project.stages.handover import save_step
from rarefold.quality.statistics import changed_cells, column_statistics
from rarefold.quality.suites import guard, run_suite
from rarefold.recipe.params import Params
from rarefold.recipe.pipeline import build_pipeline, check_options, inputs


def run(project: Project, params: Params) -> None:
    check_options(params)
    parts = Parts.load(project.interim("split"))
    before = [inputs(rows, params, parts.schema) for rows in (parts.first, parts.test)]
    imputer = build_pipeline(params, parts.schema)["impute"].fit(before[0])
    after = [imputer.transform(rows) for rows in before]

    filled = pd.concat(after)
    columns = column_statistics(filled).assign(changed=sum(map(changed_cells, before, after)))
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
    gaps = sum(int(rows.isna().sum().sum()) for rows in before)
    print(f"Filled {gaps:,} gaps by {method}. {reason}".strip())
