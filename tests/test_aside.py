"""The helper processes that draw figures and share small refits during a run."""

import sys

import pytest

from helpers import QUICK, patients, shell
from rarefold.aside import shared
from rarefold.evaluation.sharing import job_maker
from rarefold.parameters.params import Params
from rarefold.training_rows import TrainingRows

PROGRAM = """
import os, signal, time
from concurrent.futures import Future
from rarefold import aside as module
from rarefold.aside import aside, results_of, shared, start_helpers

is_here = lambda result: result() == os.getpid()
print("alone", is_here(aside(os.getpid)))
module.cpu_count = lambda: 2
start_helpers(os.open(os.devnull, os.O_RDONLY))
helper = aside(os.getpid)()
print("helped", helper != os.getpid())
print("in_order", results_of([shared(abs, -n) for n in range(3000)], "", "") == list(range(3000)))
print("unpicklable", is_here(aside(lambda: os.getpid())))
try:
    aside(int, "x")()
except ValueError:
    print("raised", True)
os.kill(helper, signal.SIGSTOP)
jobs = [shared(os.mkdir, str(n)) for n in range(10)]
time.sleep(0.2)  # for the pool to queue the first ones
print("taken_back", [job() for job in jobs] == [None] * 10)
for n in range(10):
    os.rmdir(str(n))
os.kill(helper, signal.SIGCONT)
print("not_done_again", aside(os.listdir)() == [])
os.kill(helper, signal.SIGSTOP)
jobs = [shared(os.getpid) for _ in range(10)]
jobs[-1]()
jobs.append(aside(os.getpid))
os.kill(helper, signal.SIGKILL)
print("after_its_death", all(map(is_here, jobs)))
module._pool.submit = lambda *job: Future()
print("lost_by_the_pool", is_here(aside(os.getpid)))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="helpers are forked on Linux alone")
def test_work_goes_to_a_helper_and_comes_back_when_that_is_busy_or_dies(tmp_path):
    said = shell(tmp_path, sys.executable, "-c", PROGRAM)
    steps = (
        "alone helped in_order unpicklable raised taken_back not_done_again after_its_death "
        "lost_by_the_pool"
    )
    assert said.splitlines() == [f"{step} True" for step in steps.split()]


@pytest.mark.parametrize(
    ("count", "changes", "is_shared"),
    [
        (600, {}, True),
        (20_000, {}, False),
        (600, {"oversample.method": "autoencoder"}, False),
        (600, {"train.classifier": "sklearn.svm.SVC"}, False),
    ],
)
def test_only_small_fits_of_our_own_methods_are_shared(count, changes, is_shared):
    table = patients(count)
    codes = (table.pop("label") == "ill").to_numpy(int)
    params = Params().changed(QUICK | changes)
    assert (job_maker(params, TrainingRows(table, codes, codes)) is shared) == is_shared
