"""Random search over the hyperparameters of a project's methods, within a time budget."""

import time
from collections.abc import Callable, Iterator
from itertools import islice

import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.files import step_seed
from rarefold._core.numerics import generator
from rarefold.evaluation.comparison import ModelCandidate, baseline_names
from rarefold.evaluation.trials import OUT_OF_TIME
from rarefold.parameters.params import Params
from rarefold.parameters.search_spaces import search_space
from rarefold.tasks.base import Task

# Sixty random draws include one of the best 5% of settings with a probability of 95%.
MOST_CANDIDATES = 60
# A small search space repeats itself, so up to this many draws are made for each candidate.
DRAWS_PER_CANDIDATE = 20
# Each round scores this many candidates on every fold, so that the last round wastes little.
ROUND_SIZE = 2


def tune(
    params: Params, task: Task, score: Callable[[list[ModelCandidate]], pd.DataFrame]
) -> tuple[list[ModelCandidate], pd.DataFrame]:
    """Score random candidates until the time budget ends. Return those tried, and their results.

    `score` cross-validates a list of candidates. One that ran out of time has no results. The
    project's own settings are always scored. The others come in an order that the seed fixes, so a
    second search reuses the stored results and goes further.
    """
    deadline = time.time() + params.compare.budget_seconds
    waiting = islice(_random_candidates(params, task), MOST_CANDIDATES)
    tried = list(islice(waiting, 1))
    results = [score(tried)]
    while time.time() < deadline and (next_round := list(islice(waiting, ROUND_SIZE))):
        for candidate in next_round:
            candidate.deadline = deadline
        scored = score(next_round)
        unfinished = scored["options"][scored["error"] == OUT_OF_TIME]
        results.append(scored[~scored["options"].isin(unfinished)])
        tried += next_round
    return tried, pd.concat(results, ignore_index=True)


def _random_candidates(params: Params, task: Task) -> Iterator[ModelCandidate]:
    """Yield the project's own settings, and then distinct random draws from the search space."""
    space = search_space(params)
    if not space:
        raise RarefoldError(
            "None of the project's methods has options that --tune knows. For a class of your "
            "own, use `dvc exp run` or scikit-learn's GridSearchCV."
        )
    names = baseline_names(params)
    rng = generator(step_seed(params.seed, "tune"))
    yield ModelCandidate(names, params, {}, task)
    seen = set()
    for _ in range(DRAWS_PER_CANDIDATE * MOST_CANDIDATES):
        changes = {key: values[rng.integers(len(values))] for key, values in space.items()}
        label = ", ".join(f"{key.rsplit('.', 1)[1]}={value}" for key, value in changes.items())
        if label not in seen:
            seen.add(label)
            yield ModelCandidate(names | {"options": label}, params, changes, task)
