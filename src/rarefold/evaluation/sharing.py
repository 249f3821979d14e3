"""Which refits may go to a run's helper processes."""

from collections.abc import Callable
from functools import partial

from rarefold.aside import Job, shared
from rarefold.model.steps import THREADED_FROM_CELLS
from rarefold.parameters.params import Params
from rarefold.training_rows import TrainingRows


def job_maker(params: Params, rows: TrainingRows) -> Callable[..., Job]:
    """A larger table has threads, and torch or the user's own class may have them or a GPU."""
    is_plain = not params.class_paths() and params.oversample.method != "autoencoder"
    return shared if is_plain and rows.X.size <= THREADED_FROM_CELLS else partial
