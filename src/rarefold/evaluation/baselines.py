"""The report's baselines: other settings, judged on the same rows and in the same way."""

from typing import Any

import numpy as np

from rarefold._core.numerics import Array, at_most, generator
from rarefold.parameters.dotted_keys import assign
from rarefold.parameters.params import Params, parse_params
from rarefold.tasks.base import Task

# To save time, the baselines are fitted on a subsample of this many rows,
REFIT_ROWS = 50_000
# or on a larger one if that is needed to keep this many rows of the rarest class.
REFIT_RARE_ROWS = 500


def baselines_for(task: Task, params: Params) -> dict[str, Params]:
    """Return the parameters of each baseline that `evaluate.baselines` asks for, by its name."""
    wanted = params.evaluate.baselines
    changes = task.baselines(params, every=wanted == "all") if wanted else {}
    baselines = {name: _with_methods(params, keys) for name, keys in changes.items()}
    return {name: changed for name, changed in baselines.items() if changed != params}


def _with_methods(params: Params, changes: dict[str, Any]) -> Params:
    """Return the parameters with another sampler or classifier."""
    # Options under the bare name of the user's own class are invalid once it is replaced.
    tree = assign(params.to_dict(), changes)
    for section, key in (("oversample", "method"), ("train", "classifier")):
        user_class = params.class_paths().get(section)
        if user_class and user_class != tree[section][key]:
            tree[section]["options"].pop(user_class.rpartition(".")[2], None)
    return parse_params(tree)


def stratified_subsample(codes: Array, seed: int) -> Array:
    """Return the positions of a stratified subsample of a large table, or all of a small one.

    Every class keeps the same fraction, since keeping more rare rows would itself rebalance.
    """
    rng = generator(seed)
    counts = np.bincount(codes)
    fraction = max(REFIT_ROWS / len(codes), REFIT_RARE_ROWS / counts.min())
    by_class = [np.flatnonzero(codes == code) for code in range(len(counts))]
    kept = [at_most(positions, round(fraction * len(positions)), rng) for positions in by_class]
    return np.sort(np.concatenate(kept))
