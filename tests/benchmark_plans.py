"""A small benchmark plan, for the data sets of `benchmark/conftest.py`."""

from rarefold.benchmark.protocol import Protocol
from rarefold.evaluation.engine import Workers, run_trials

SMALL = {
    "datasets": ["big"],
    "samplers": ["none", "pca"],
    "classifiers": ["knn", "naive_bayes"],
    "p": [0, 90],
    "trials": 2,
}


def run(data, out="out", jobs=1, scheduler=None, **changes):
    return run_trials(
        Protocol(data, **{**SMALL, **changes}).plan(), data / out, Workers(jobs, scheduler)
    )
