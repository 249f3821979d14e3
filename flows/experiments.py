"""`compare` and `benchmark` as Prefect flows. `python flows/experiments.py` runs the first."""

from rarefold.orchestration.experiments import benchmark, compare
from rarefold.orchestration.server import run_once

__all__ = ["benchmark", "compare"]

if __name__ == "__main__":
    raise SystemExit(run_once(compare))
