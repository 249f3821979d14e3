"""The helper process that draws the report's figures during a run."""

import sys

from helpers import shell

PROGRAM = """
import os, signal
from rarefold.aside import aside, start_helper

is_here = lambda result: result() == os.getpid()
print(is_here(aside(os.getpid)))
start_helper(os.open(os.devnull, os.O_RDONLY))
helper = aside(os.getpid)()
print(helper == os.getpid())
try:
    aside(int, "x")()
except ValueError:
    print("raised")
os.kill(helper, signal.SIGSTOP)
under_way = aside(os.getpid)
os.kill(helper, signal.SIGKILL)
print(is_here(under_way), is_here(aside(os.getpid)))
"""


def test_work_goes_to_the_helper_and_comes_back_when_that_dies(tmp_path):
    said = shell(tmp_path, sys.executable, "-c", PROGRAM)
    assert said.split() == ["True", "False", "raised", "True", "True"]
