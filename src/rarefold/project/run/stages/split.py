"""The `split` stage, which holds out the test rows before anything is fitted."""

import shutil

from rarefold._core.errors import counted
from rarefold._core.files import read_json
from rarefold.parameters.params import Params
from rarefold.project.data import ledger
from rarefold.project.data.rows import BATCH, SUPPLIED
from rarefold.project.data.split import load_table, split_train_test
from rarefold.project.layout import Project
from rarefold.schema.schema import Schema
from rarefold.tasks.registry import task_of


def run(project: Project, params: Params) -> None:
    """Split the validated table into training and test rows, and store both."""
    folder = project.interim("validate")
    task = task_of(Schema.from_dict(read_json(folder / "schema.json")))
    rows = load_table(folder / "table.parquet")
    is_supplied = rows[BATCH] == SUPPLIED
    supplied = rows[is_supplied] if is_supplied.any() else None
    log = load_table(folder / "events.parquet") if task.needs_log else None
    pieces = sorted(folder.glob("left_out/*.parquet"))
    left_out = map(load_table, pieces) if pieces else None
    batches = ledger.learned(project)
    split = split_train_test(rows[~is_supplied], task, params, batches, supplied, log, left_out)
    shutil.rmtree(project.interim("split"), ignore_errors=True)  # a split has optional files
    split.save(project.interim("split"))
    tested = (
        f"{len(split.test):,} test rows"
        if len(split.test)
        else "no test set: the evidence is from folds"
    )
    print(f"Split ({split.method}): {len(split.train):,} training rows, and {tested}.")
    if split.schema.cut:
        print(f"The rare class is {split.schema.target} {split.schema.classes[1]}.")
    if split.set_aside:
        print(
            f"Left out {counted(split.set_aside, 'row')} that would have leaked between the "
            "training and test sets."
        )
