"""Whether rebalancing helped: the same classifier, refitted with each other kind."""

from typing import Any

import numpy as np
from tqdm import tqdm

from rarefold.errors import RarefoldError
from rarefold.evaluation.evidence import paired_differences
from rarefold.model.held_out import PROGRESS_AFTER_SECONDS
from rarefold.model.rare_classifier import RareClassifier
from rarefold.model.steps import working_on
from rarefold.numerics import Array, at_most, generator
from rarefold.parameters.params import Params, parse_params, rebalancing
from rarefold.training_rows import TrainingRows

BASELINES = ("none", "class_weights", "smote")
# A larger table is sampled, down to this many rows or until its rarest class has that many.
REFIT_ROWS, REFIT_RARE_ROWS = 50_000, 500


def what_helped(model: RareClassifier, train: TrainingRows, test: TrainingRows) -> dict[str, Any]:
    """Each baseline's scores on the test rows, and the model's gain over it."""
    params = parse_params(model.about_["params"])
    rows = sample_at_real_rates(train, params.seed)

    def refitted(variant: Params) -> Array:
        steps = RareClassifier.from_params(variant).unfitted_steps(model.schema_, rows)
        with working_on(rows.X):
            steps = steps.fit(rows)
            if len(rows) == len(train) and steps.classifier.has_members:
                steps.classifier.take_shares_of(model.steps_.classifier)
            return steps.scores(test.X)

    # Uncalibrated on both sides, since calibrating several classes reorders their rows.
    is_comparable = len(rows) == len(train) and not model.about_.get("learned_later")
    ours = model.scores(test.X) if is_comparable else refitted(params)
    scores, failed = {}, {}
    for name in tqdm(BASELINES, "Baselines", delay=PROGRESS_AFTER_SECONDS):
        variant = params.changed({**rebalancing(name), "oversample.downsample": "none"})
        try:
            if variant != params:
                scores[name] = refitted(variant)
        except RarefoldError as error:
            failed[name] = str(error)
    own, *others = paired_differences(test.codes, test.units, ours, [*scores.values()], params.seed)
    return {
        "own": own,
        "others": dict(zip(scores, others, strict=True)),
        "failed": failed,
        "rows": None if len(rows) == len(train) else len(rows),
    }


def sample_at_real_rates(rows: TrainingRows, seed: int) -> TrainingRows:
    """The same share of every class, since keeping more rare rows would itself rebalance."""
    rng, counts = generator(seed), np.bincount(rows.codes)
    share = max(REFIT_ROWS / len(rows), REFIT_RARE_ROWS / counts.min())
    if share >= 1:
        return rows
    members = [np.flatnonzero(rows.codes == code) for code in range(len(counts))]
    kept = [at_most(positions, round(share * len(positions)), rng) for positions in members]
    return rows.take(np.sort(np.concatenate(kept)))
