"""Run the stages of `dvc.yaml` as a Prefect flow: `python flows/pipeline.py`."""

from rarefold.orchestration.pipeline import pipeline
from rarefold.orchestration.server import run_once

if __name__ == "__main__":
    raise SystemExit(run_once(pipeline))
