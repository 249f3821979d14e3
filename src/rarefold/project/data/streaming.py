"""Streaming a table of more than `data.max_rows` rows into a weighted sample."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, counted
from rarefold._core.files import step_seed
from rarefold._core.findings import MEND, Finding, Findings
from rarefold.parameters.params import Params
from rarefold.project.data.census import Census
from rarefold.project.data.design import Design
from rarefold.project.data.long_series import sample_of_series
from rarefold.schema.sampled import Pieces, is_sampled, stands_for
from rarefold.schema.source import Source
from rarefold.tasks.base import Task


@dataclass
class Streamed:
    """What is kept of a large table.

    Attributes
    ----------
    task, rows : Task, DataFrame
        The task as the whole table shows it, and the conformed sample with its weights.
    census : Census
        The whole table's counts.
    remark : str
        A sentence on any groups or histories.
    left_out : iterable of DataFrame, optional
        For entities, all the other rows, in pieces in order of time.
    """

    task: Task
    rows: pd.DataFrame
    census: Census
    remark: str = ""
    left_out: Pieces | None = None

    def findings(self, log: pd.DataFrame | None) -> list[Finding]:
        """Return what was sampled, unless the rows that have a label were few enough."""
        if not is_sampled(self.rows):
            return []
        known = self.task.with_outcomes(self.rows, log)
        codes, weights, census = self.task.codes(known), stands_for(known), self.census
        phrases = []
        for code, label in enumerate(self.task.schema.classes):
            kept, total = np.count_nonzero(weights[codes == code]), round(weights @ (codes == code))
            amount = f"all {total:,}" if kept == total else f"{kept:,} of the {total:,}"
            phrases.append(f"{amount} rows of {label!r}")
        undated = f" Left out {counted(census.undated, 'row')} with no time." * bool(census.undated)
        return [Finding(MEND, "sampled", [], (
            f"The table has {census.rows + census.unlabelled:,} rows, more than data.max_rows, "
            f"so the model has a sample: {', and '.join(phrases)}.{self.remark} Weights make every "
            f"figure that of the whole table.{undated} Raise data.max_rows to use more rows."
        ))]  # fmt: skip


def stream(
    path: Path, pilot: Source, task: Task, log: pd.DataFrame | None, params: Params, found: Findings
) -> Streamed | None:
    """Read every row of a table by its pilot's task, and draw the sample. A small one has none.

    `found` gathers the questions. One that many pieces raise is asked once.
    """
    if pilot.weights is None:
        return None
    # The pilot has another seed, so that what it decides of a row does not depend on this draw.
    seed = step_seed(params.seed, "sample")
    census = Census(pilot, task.schema, params.checks.max_missing_per_row)
    pieces = census.pieces(path, task.label_types)
    n_asked = len(found.questions)
    if task.schema.entity:
        task, rows, left_out = sample_of_series(pieces, pilot, task, log, seed)
        remark = f" The history of each {task.schema.entity!r} has seen every row."
        streamed = Streamed(task, rows, census, remark, left_out)
    else:
        design = Design(pilot, task, seed)
        rows = design.sample(pieces)
        rows, task = task.fixed_on(rows, np.ones(len(rows), bool))
        streamed = Streamed(task, rows, census, _on_groups(design))
    pilot.unlabelled = census.unlabelled
    asked = {str(question.answers) for question in found.questions[:n_asked]}
    later = {str(question.answers): question for question in found.questions[n_asked:][::-1]}
    found.questions[n_asked:] = [question for key, question in later.items() if key not in asked]
    return streamed


def _on_groups(design: Design) -> str:
    if not (group := design.task.schema.group):
        return ""
    if design.rare_groups is not None:
        return f" Each {group!r} is kept or left out whole."
    return f" Whole groups would not fit, so rows are sampled, and no split parts a {group!r}."


def require_whole_table(rows: pd.DataFrame, params: Params) -> None:
    """Raise if these rows are a sample, and a parameter needs rows that follow each other."""
    rule = params.train.threshold.rule
    needs = {
        f"The threshold rule {rule}": rule in ("false_alarms_per_entity", "top_per"),
        "The imputer time_series": params.impute.method == "time_series",
        "An incremental update": params.update.mode == "incremental",
    }
    for what in (what for what, is_set in needs.items() if is_set and is_sampled(rows)):
        raise RarefoldError(
            f"{what} needs every row, and the table is sampled, since it is past the limit of "
            f"{params.data.max_rows:,} rows. Choose another, or raise data.max_rows above the "
            "table's length."
        )
