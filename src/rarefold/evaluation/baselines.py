"""What helped: the same classifier with each other rebalancing, and a plain regression."""

from typing import Any

import numpy as np

from rarefold.errors import RarefoldError
from rarefold.evaluation.evidence import paired_differences
from rarefold.model.held_out import fit_quietly
from rarefold.model.rare_classifier import RareClassifier
from rarefold.model.steps import working_on
from rarefold.numerics import Array, at_most, generator
from rarefold.parameters.params import Params, parse_params, rebalancing
from rarefold.progress import progress
from rarefold.training_rows import TrainingRows

REGRESSION, OWN = "logistic_regression", "own"
BASELINES = ("none", "class_weights", "smote", REGRESSION)
# A larger table is sampled, down to this many rows or until its rarest class has that many.
REFIT_ROWS, REFIT_RARE_ROWS = 50_000, 500
# Rows to fit on, and rows to score.
Pair = tuple[TrainingRows, TrainingRows]


def baseline_scores(
    model: RareClassifier, pairs: list[Pair], own: Array | None
) -> dict[str, Array]:
    """Each baseline's scores on every pair's second half, or the text of its error.

    They are uncalibrated, since calibrating several classes reorders their rows. `own` has the
    model's, if it was fitted on the same rows at once.
    """
    params = parse_params(model.about_["params"])
    samples = [(sample_at_real_rates(train, params.seed), test) for train, test in pairs]
    is_whole = len(samples[0][0]) == len(pairs[0][0])

    def refitted(variant: Params) -> Array:
        scores = []
        for rows, test in samples:
            steps = RareClassifier.from_params(variant).unfitted_steps(model.schema_, rows)
            if steps.classifier.has_members and is_whole:
                steps.classifier.choose_members_like(model.steps_.classifier)
            with working_on(rows.X):
                steps = fit_quietly(steps, rows)
                if steps.classifier.has_members and is_whole:
                    steps.classifier.take_shares_of(model.steps_.classifier)
                scores.append(steps.scores(test.X))
        return np.concatenate(scores)

    found = {OWN: own if is_whole and own is not None else refitted(params)}
    for name in progress(BASELINES, "Baselines"):
        try:
            if (variant := _variant(params, name)) != params:
                found[name] = refitted(variant)
        except RarefoldError as error:
            found[name] = np.array(str(error))
    return found if is_whole else found | {"rows": np.array(len(samples[0][0]))}


def _variant(params: Params, name: str) -> Params:
    changes = {
        **rebalancing("none" if name == REGRESSION else name),
        "oversample.downsample": "none",
    }
    if name == REGRESSION:
        changes["train.classifier"] = REGRESSION
    return params.changed(changes)


def what_helped(scores: dict[str, Array], codes: Array, units: Array) -> dict[str, Any]:
    """From `baseline_scores`: each one's figures, and the model's gain over it."""
    tried = {name: scores[name] for name in BASELINES if name in scores}
    scored = {name: values for name, values in tried.items() if values.ndim}
    own, *others = paired_differences(codes, units, scores[OWN], list(scored.values()), 0)
    return {
        "own": own,
        "others": dict(zip(scored, others, strict=True)),
        "failed": {name: str(error) for name, error in tried.items() if not error.ndim},
        "rows": int(scores["rows"]) if "rows" in scores else None,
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
