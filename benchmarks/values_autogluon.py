"""Fit AutoGluon's quantile mode for `values.py`, in an environment that has AutoGluon."""

import json
import sys
import time
from pathlib import Path

import pandas as pd
from autogluon.tabular import TabularPredictor

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    started = time.process_time()
    predictor = TabularPredictor(
        "target",
        problem_type="quantile",
        quantile_levels=[float(level) for level in sys.argv[2:]],
        path=str(folder / "models"),
    )
    predictor.fit(
        pd.read_csv(folder / "train.csv"),
        presets="medium",
        excluded_model_types=["NN_TORCH", "FASTAI"],
        num_cpus=1,
    )
    quantiles = predictor.predict(pd.read_csv(folder / "test.csv")).to_numpy().tolist()
    answer = {"quantiles": quantiles, "seconds": time.process_time() - started}
    (folder / "answer.json").write_text(json.dumps(answer))
