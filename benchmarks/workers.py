"""Two workers against one, on the same trials, start-up included."""

from pathlib import Path
from tempfile import TemporaryDirectory

from common import arguments, report, timed

from rarefold.benchmark.protocol import Protocol
from rarefold.evaluation.engine import Workers, run_trials

if __name__ == "__main__":
    given, found = arguments(__doc__, trials=2), {}
    trials = Protocol(given.data_dir, p=[0, 90], trials=given.trials).plan()
    for jobs in (2, 1):
        with TemporaryDirectory() as folder:
            seconds, _ = timed(run_trials, trials, Path(folder), Workers(jobs))
        found[f"{jobs} worker(s), s"] = seconds
    found["times faster"] = found["1 worker(s), s"] / found["2 worker(s), s"]
    report({"local": found}, given.out, "workers")
