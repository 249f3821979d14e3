"""The `impute` stage, which fills in missing values."""

from rarefold._core.errors import counted
from rarefold._core.files import write_json
from rarefold._core.parallel import fitting_on
from rarefold.parameters.params import Params
from rarefold.project.data.split import TrainTestSplit
from rarefold.project.layout import Project
from rarefold.project.run.stages.handover import (
    check_imputed,
    fingerprint_of,
    hand_on,
    steps_so_far,
)
from rarefold.quality.suites import guard
from rarefold.steps.steps import describe_imputer


def run(project: Project, params: Params) -> None:
    """Fit the published model's imputer, fill its rows and any test rows, and check the result."""
    split = TrainTestSplit.load(project.interim("split")).published
    steps, rows = steps_so_far(project, params, split)
    before = [rows.X, split.test] if len(split.test) else [rows.X]
    with fitting_on(rows.X):
        after = [steps.fit_imputer(rows).X, *map(steps.fill, before[1:])]
    guard(check_imputed(project, params, steps, before, after), project.check_report("imputed"))
    imputation = describe_imputer(steps.imputer, params.impute.method)
    write_json(project.reports / "imputation.json", imputation)
    hand_on(project, "impute", steps, fingerprint_of(after[0]))
    gaps = (table[steps.inputs].drop(columns=steps.unfilled).isna() for table in before)
    n_missing = sum(int(is_missing.sum().sum()) for is_missing in gaps)
    summary = f"Filled {counted(n_missing, 'missing value')} by {imputation['method']}."
    print(f"{summary} {imputation['reason']}".strip())
