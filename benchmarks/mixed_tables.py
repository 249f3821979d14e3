"""Compare RareClassifier with other libraries on tables with categories, text and dates.

Finished results are kept in --out, so that a run can be resumed.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import pandas as pd
from common import arguments, report
from mixed_protocol import catalogue

from rarefold._core.environment import own_version

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "LOKY_MAX_CPU_COUNT"), "1")


def cell(args: Any, table: str, model: str) -> dict[str, float]:
    """Return one model's scores on one table, computing them in a subprocess unless stored."""
    version = own_version() if model in ("rarefold", "additive") else "peer"
    stored = args.out / f"mixed/{table}-{model}-{args.seed}-{version}.json"
    if not stored.exists():
        python = args.autogluon if model == "autogluon" else sys.executable
        script = Path(__file__).with_name("mixed_models.py")
        command = [python, script, args.data_dir, table, model, str(args.seed)]
        output = subprocess.check_output(command, env=os.environ | ONE_THREAD, text=True)
        stored.parent.mkdir(exist_ok=True)
        stored.write_text(output.splitlines()[-1])
    return json.loads(stored.read_text())


if __name__ == "__main__":
    args = arguments(
        __doc__,
        models="rarefold,additive,linear,skrub,catboost,autogluon",
        autogluon=sys.executable,
        seed=0,
    )
    cells = {
        (table, model): cell(args, table, model)
        for table in catalogue(args.data_dir).index
        for model in args.models.split(",")
    }
    for measure, values in pd.DataFrame(cells).T.items():
        by_table = values.unstack(sort=False)
        by_table.loc["mean"] = by_table.mean()
        report(by_table, args.out, f"mixed_{measure.replace(' ', '_')}")
