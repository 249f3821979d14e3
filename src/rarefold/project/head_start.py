"""Cross-validating the procedure needs no trained model, so helpers begin it during `train`."""

from contextlib import suppress

from rarefold.aside import Job, has_helpers
from rarefold.errors import RarefoldError
from rarefold.evaluation.nested import start_nested_scores
from rarefold.model.building import build_steps
from rarefold.numerics import Array
from rarefold.parameters.params import Params
from rarefold.project.split import TrainTestSplit

# By the model's `fit`, and the numbers of folds and of rounds.
_begun: dict[tuple[str, int, int], Job] = {}


def begin(fit: str, split: TrainTestSplit, params: Params) -> None:
    if has_helpers() and params.split.evaluation == "cross_validation":
        with suppress(RarefoldError):  # its own stage says what is wrong
            _begun[_key(fit, params)] = _start(split, params)


def nested_scores(fit: str, split: TrainTestSplit, params: Params) -> Array:
    job = _begun.pop(_key(fit, params), None) or _start(split, params)
    return job()


def _key(fit: str, params: Params) -> tuple[str, int, int]:
    return fit, params.split.folds, params.split.rounds


def _start(split: TrainTestSplit, params: Params) -> Job:
    rows = split.training_rows(split.unweighted)
    steps = build_steps(params, split.schema, rows)
    return start_nested_scores(steps, params, rows)
