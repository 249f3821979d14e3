"""The `oversample` stage, which rebalances the classes of the training rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from rarefold._core.files import write_json, write_text
from rarefold._core.parallel import fitting_on
from rarefold.parameters.params import Params
from rarefold.project.data.split import TrainTestSplit, save_table
from rarefold.project.layout import Project
from rarefold.project.run.stages.handover import (
    FINGERPRINT,
    RESAMPLED,
    SEARCHES,
    STEP_OF_STAGE,
    fingerprint_of,
    resample_and_check,
    steps_so_far,
)
from rarefold.quality.suites import guard


def run(project: Project, params: Params) -> None:
    """Resample the published model's rows, check them, and store them if any sampler ran."""
    split = TrainTestSplit.load(project.interim("split"))
    steps, real = steps_so_far(project, params, split, *STEP_OF_STAGE)
    with fitting_on(real.X):
        real = replace(real, X=steps.prepare(real.X))
        rows, marked, checks = resample_and_check(project, params, split.task, steps, real)
    guard(checks, project.check_report("resampled"))
    folder = project.interim("oversample")
    write_text(folder / FINGERPRINT, fingerprint_of(marked))
    found: list[dict[str, Any]] = list(steps.searches_)
    searches = [{key: np.asarray(one[key]).tolist() for key in one} for one in found]
    write_json(folder / SEARCHES, {"searches": searches})
    (folder / RESAMPLED).unlink(missing_ok=True)
    if steps.downsampler or steps.oversampler:
        save_table(marked, folder / RESAMPLED)
    n_real = rows.is_real.sum()
    print(f"Kept {n_real:,} real rows and made {len(rows) - n_real:,} synthetic ones.")
