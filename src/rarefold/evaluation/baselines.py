"""What helped: the same classifier with each other rebalancing, and a plain regression."""

from typing import Any

import numpy as np

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array, at_most, generator
from rarefold.evaluation.evidence import paired_differences
from rarefold.model.rare_classifier import RareClassifier
from rarefold.model.variants import Variant, score_variants, scores_or_raise
from rarefold.parameters.params import Params, assign, parse_params, rebalancing
from rarefold.schema.training_rows import TrainingRows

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
    folds = [(sample_at_real_rates(train, params.seed), test.X) for train, test in pairs]
    n_fitted_rows = len(folds[0][0])
    uses_all_rows = n_fitted_rows == len(pairs[0][0])
    wanted = {name: _variant(params, name) for name in BASELINES}
    wanted = {name: changed for name, changed in wanted.items() if changed != params}
    regression_is_none = REGRESSION in wanted and wanted[REGRESSION] == wanted.get("none")
    if regression_is_none:
        del wanted[REGRESSION]
    scores = {}
    if uses_all_rows and own is not None:
        scores[OWN] = np.asarray(own)
    else:
        wanted[OWN] = params
    blend_like = model if uses_all_rows else None
    variants = [Variant.of(changed, model.schema_, blend_like) for changed in wanted.values()]
    results = score_variants(variants, folds, title="Baselines")
    for name, by_fold in zip(wanted, results, strict=True):
        try:
            scores[name] = np.concatenate(scores_or_raise(by_fold))
        except RarefoldError as error:
            if name == OWN:
                raise
            scores[name] = np.array(str(error))
    if regression_is_none:
        scores[REGRESSION] = scores["none"]
    if not uses_all_rows:
        scores["rows"] = np.array(n_fitted_rows)
    return scores


def _variant(params: Params, name: str) -> Params:
    changes = {
        **rebalancing("none" if name == REGRESSION else name),
        "oversample.downsample": "none",
    }
    if name == REGRESSION:
        changes["train.classifier"] = REGRESSION
    # Options under the bare name of the user's own class hold only while that class is chosen.
    tree = assign(params.to_dict(), changes)
    for section, key in (("oversample", "method"), ("train", "classifier")):
        if (before := params.class_paths().get(section)) and before != tree[section][key]:
            tree[section]["options"].pop(before.rpartition(".")[2], None)
    return parse_params(tree)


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
