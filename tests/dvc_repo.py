"""DVC's Python interface, for the steps that run no stage and so need no process of their own."""

from contextlib import chdir, contextmanager

from dvc.repo import Repo


@contextmanager
def dvc_repo(folder):
    with chdir(folder), Repo() as repo:
        yield repo


def dvc_status(folder):
    """Return what `dvc status --json` prints: the changes for each stage that is out of date."""
    with dvc_repo(folder) as repo:
        return repo.status()
