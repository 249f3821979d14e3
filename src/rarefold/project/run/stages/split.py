"""Set the test rows aside, before anything is fitted."""

from rarefold._core.files import read_json
from rarefold.parameters.params import Params
from rarefold.project.data import ledger
from rarefold.project.data.rows import BATCH, SUPPLIED
from rarefold.project.data.split import divide
from rarefold.project.data.stored_tables import load_table
from rarefold.project.layout import Project
from rarefold.schema.schema import Schema


def run(project: Project, params: Params) -> None:
    folder = project.interim("validate")
    schema = Schema.from_dict(read_json(folder / "schema.json"))
    rows = load_table(folder / "table.parquet")
    is_supplied = rows[BATCH] == SUPPLIED
    supplied = rows[is_supplied] if params.data.test else None
    parts = divide(rows[~is_supplied], schema, params, ledger.learned(project), supplied)
    parts.save(project.interim("split"))
    tested = f"{len(parts.test):,} test rows" if len(parts.test) else "all are tested in folds"
    print(f"Split ({parts.method}): {len(parts.train):,} training rows, and {tested}.")
    if parts.schema.cut:
        print(f"The rare class is {parts.schema.target} {parts.schema.classes[1]}.")
    if parts.set_aside:
        print(f"{parts.set_aside:,} row(s) would have straddled the split, and are set aside.")
