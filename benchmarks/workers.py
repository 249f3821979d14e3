"""Time the same benchmark trials on two workers and on one, start-up included."""

from pathlib import Path
from tempfile import TemporaryDirectory

from common import arguments, report, timed

from rarefold._core.errors import counted
from rarefold.benchmark.protocol import Protocol
from rarefold.evaluation.trials import Workers, run_trials

if __name__ == "__main__":
    args = arguments(__doc__, trials=2)
    timings = {}
    trials = Protocol(args.data_dir, p=[0, 90], trials=args.trials).plan()
    for jobs in (2, 1):
        with TemporaryDirectory() as folder:
            seconds, _ = timed(run_trials, trials, Path(folder), Workers(jobs))
        timings[f"{counted(jobs, 'worker')}, s"] = seconds
    timings["times faster"] = timings["1 worker, s"] / timings["2 workers, s"]
    report({"local": timings}, args.out, "workers")
