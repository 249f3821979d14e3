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
from rarefold.aside import results_of, shared, start_helpers

def begun(work, *arguments):
    job = shared(work, *arguments)
    module._pool.submit(int).result()
    return job

is_here = lambda result: result() == os.getpid()
print("alone", is_here(shared(os.getpid)))
module.cpu_count = lambda: 2
start_helpers(os.open(os.devnull, os.O_RDONLY))
helper = begun(os.getpid)()
print("helped", helper != os.getpid())
print("in_order", results_of([shared(abs, -n) for n in range(3000)], "", "") == list(range(3000)))
print("unpicklable", is_here(begun(lambda: os.getpid())))
try:
    begun(int, "x")()
except ValueError:
    print("raised", True)
os.kill(helper, signal.SIGSTOP)
jobs = [shared(os.mkdir, str(n)) for n in range(10)]
time.sleep(0.2)  # for the pool to queue the first ones
print("taken_back", [job() for job in jobs] == [None] * 10)
for n in range(10):
    os.rmdir(str(n))
os.kill(helper, signal.SIGCONT)
print("not_done_again", begun(os.listdir)() == [])
os.kill(helper, signal.SIGSTOP)
jobs = [shared(os.getpid) for _ in range(10)]
jobs[-1]()
os.kill(helper, signal.SIGKILL)
print("after_its_death", all(map(is_here, jobs)))
module._pool.submit = lambda *job: Future()
lost = shared(os.getpid)
module._take_back = lambda *job: False  # as if the helper had begun it
print("lost_by_the_pool", is_here(lost))
"""
PAINTING = """
import os, signal, sys, threading
from rarefold import aside
from rarefold.report import plots
from rarefold.report.painter import painted, start_painter

def line(axes):
    axes.plot([0, 1], [1, 0])

is_here = lambda result: result() == os.getpid()
print("alone", is_here(painted(os.getpid)))
aside.cpu_count = lambda: 2
start_painter(os.open(os.devnull, os.O_RDONLY))
print("no_thread_before_the_helpers", threading.active_count() == 1)
print("unpicklable", is_here(painted(lambda: os.getpid())))
drawn = painted(plots.svg, line, size=(3, 2))()
print("elsewhere", "matplotlib" not in sys.modules)
print("the_same", drawn == plots.svg(line, size=(3, 2)))
large = [painted(bytes, bytes([n]) * 10**6) for n in range(9)]
print("in_order", [job()[0] for job in large] == list(range(9)))
if sys.argv[1] == "killed":
    os.kill(painter := painted(os.getpid)(), signal.SIGSTOP)
    jobs = [painted(os.getpid) for _ in range(3)]
    os.kill(painter, signal.SIGKILL)
else:
    try:
        painted(int, "x")()
    except ValueError:
        jobs = [painted(os.getpid) for _ in range(3)]
print("after_its_end", all(map(is_here, jobs)))
"""
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="they are forked on Linux alone")


@linux_only
@pytest.mark.parametrize("end", ["killed", "raised"])
def test_the_painter_draws_the_same_figure_and_its_work_comes_back_when_it_ends(tmp_path, end):
    said = shell(tmp_path, sys.executable, "-c", PAINTING, end)
    steps = (
        "alone no_thread_before_the_helpers unpicklable elsewhere the_same in_order after_its_end"
    )
    assert said.splitlines() == [f"{step} True" for step in steps.split()]


@linux_only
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
