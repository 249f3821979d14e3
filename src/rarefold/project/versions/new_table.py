"""The gate for a run whose settings are unchanged and whose table is new, as after an extract."""

from dataclasses import replace
from functools import partial
from math import hypot
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, listing
from rarefold._core.files import read_json
from rarefold.metrics.promises import promised
from rarefold.model.fitted import FittedModel
from rarefold.model.live import version_folder
from rarefold.parameters.params import Params, Update
from rarefold.project.data.held_out_rows import distinct_rows
from rarefold.project.data.overlap import row_keys
from rarefold.project.data.split import TrainTestSplit
from rarefold.project.layout import Project
from rarefold.project.run.training import Trained
from rarefold.project.versions import gate
from rarefold.project.versions.folders import METRICS
from rarefold.project.versions.loading import load_version
from rarefold.project.versions.record import Version
from rarefold.schema.sampled import representative_rows, stands_for

# A stray bad cell is left to the checks that any first table gets.
MAX_DOUBTFUL_FRACTION = 0.1
# A table has only grown if it has this fraction of the live model's rows. Otherwise a row that
# seems new may be an edited one that the live model has learned, and would flatter it.
MIN_KEPT_FRACTION = 0.99
# With less than this fraction of the rows, an extract was probably cut off.
MIN_SIZE_FRACTION = 0.6


def objection_to_table(
    project: Project, params: Params, split: TrainTestSplit, new: Trained, version: Version
) -> str:
    """Return why the evaluated model of a new table must not replace the live `version`, or "".

    Its new rows are checked, and the two models compared, as in an update. A table's labels may be
    the very thing that is broken, so each model's own report is compared too.
    """
    folder = version_folder(project.models, version["version"])
    try:
        old = Trained.load(folder, partial(load_version, project, version))
        live = gate.LiveModel.of(old, folder, len(version["batches"]), same_split=False)
    except (RarefoldError, OSError):
        return ""  # a run is how a damaged or missing version is replaced
    # The names of a cut's classes hold its number, which moves with the table.
    if not new.model.schema.cut and (was := old.model.schema.classes) != split.schema.classes:
        return f"Its classes are {listing(split.schema.classes)}, and were {listing(was)}."
    rows = distinct_rows(split)
    if live.rows is not None:
        n_now, n_before = stands_for(rows).sum(), stands_for(live.rows).sum()
        if n_now < MIN_SIZE_FRACTION * n_before:
            return f"It has {n_now:,.0f} rows, and the live model's had {n_before:,.0f}."
    comparison: gate.Comparison = {}
    if live.rows is not None and _can_score(old.model, new.model, rows):
        is_known = np.isin(row_keys(rows, split.schema), live.rows["key"])
        if reason := _broken_rows(old.model, representative_rows(rows[~is_known])):
            return reason
        if is_known.any() and new.model.task.has_rare_rows:
            has_grown = is_known.sum() >= MIN_KEPT_FRACTION * len(live.rows)
            comparison = gate.compare(replace(live, has_grown=has_grown), new.tested, split, params)
    if reason := gate.objection(comparison, params.update, remedy=""):
        return reason
    before, after = (read_json(path / METRICS) for path in (folder, project.interim("evaluate")))
    # Later periods may be harder for any model. The earlier ones show whether the table is whole.
    lowest = before.get(f"{params.update.metric}_low", np.inf)
    if split.method == "time" and comparison.get("earlier", {}).get("old", -1) >= lowest:
        return ""
    return _fall(before, after, params.update) or _other_labels(
        before, after, old.model, new.model, params.update.max_rate_change
    )


def _can_score(old: FittedModel, new: FittedModel, rows: pd.DataFrame) -> bool:
    """Return whether the new table's conformed rows mean the same to the old model."""
    has_same_columns = old.schema.features == new.schema.features
    return has_same_columns and set(old.steps.inputs) <= set(rows.columns)


def _broken_rows(model: FittedModel, rows: pd.DataFrame) -> str:
    """Return the faults of the batch check, if they make many of these rows doubtful."""
    check = model.checked(rows, np.zeros(len(rows), bool))
    if np.count_nonzero(check.marks(rows)) <= MAX_DOUBTFUL_FRACTION * len(rows):
        return ""
    return f"Its new rows are unlike those that the live model learned. {' '.join(check.faults())}"


def _fall(before: dict[str, Any], after: dict[str, Any], rule: Update) -> str:
    """Return a sentence if the reported ranking has fallen by more than is allowed, and chance."""
    name = rule.metric
    if before.get(f"{name}_low") is None or after.get(f"{name}_high") is None:
        return ""
    old, new = before[name], after[name]
    chance = hypot(old - before[f"{name}_low"], after[f"{name}_high"] - new)
    if old - new <= max(rule.max_forgetting, chance):
        return ""
    return (
        f"Its {name} is {new:.3f}, and the live model's was {old:.3f}. That is a fall of more than "
        "update.max_forgetting, and chance does not explain it."
    )


def _other_labels(
    before: dict[str, Any],
    after: dict[str, Any],
    old: FittedModel,
    new: FittedModel,
    factor: float | None,
) -> str:
    """Return a sentence if the rate of rare rows, or the spread of values, has moved this far."""
    if factor is None or not new.task.has_rare_rows:
        return ""
    usual, seen = promised(before)["rare_rate"], promised(after)["rare_rate"]
    if seen.differs(usual, factor):
        return f"{seen.share:.1%} of its rows are rare, and {usual.share:.1%} were before."
    was, now = (np.ptp(model.about.get("without_skill", [0])[1:] or [0]) for model in (old, new))
    if was and not 1 / factor < now / was < factor:
        return f"Its values are spread {now / was:.2g} times as widely as before: check their unit."
    return ""
