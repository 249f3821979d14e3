"""Set the test rows aside, before anything is fitted."""

import pandas as pd

from rarefold.files import read_json
from rarefold.parameters.params import Params
from rarefold.project import ledger
from rarefold.project.layout import Project
from rarefold.project.split import divide
from rarefold.schema.schema import Schema


def run(project: Project, params: Params) -> None:
    folder = project.interim("validate")
    schema = Schema.from_dict(read_json(folder / "schema.json"))
    parts = divide(
        pd.read_parquet(folder / "table.parquet"), schema, params, ledger.learned(project)
    )
    parts.save(project.interim("split"))
    print(
        f"Split ({parts.method}): {len(parts.train):,} training rows and {len(parts.test):,} test "
        "rows."
    )
    if parts.schema.cut:
        print(f"The rare class is {parts.schema.target} {parts.schema.classes[1]}.")
    if parts.set_aside:
        print(f"{parts.set_aside:,} row(s) would have straddled the split, and are set aside.")
