"""The report's baselines: the same classifier rebalanced in other ways, and a plain regression."""

from typing import Any

import numpy as np

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array, at_most, generator
from rarefold.evaluation.evidence import paired_differences
from rarefold.model.table_model import TableModel
from rarefold.model.variants import Variant, score_variants, scores_or_raise
from rarefold.parameters.methods import ADDITIVE
from rarefold.parameters.params import Params, assign, parse_params, rebalancing
from rarefold.schema.training_rows import TrainingRows

REGRESSION = "logistic_regression"
# The key for the scores of the model itself.
OWN = "own"
BASELINES = ("none", "class_weights", "smote", REGRESSION)
# An additive model is also compared with the default, to show what being readable costs.
BLEND = "blend"
# To save time, the baselines are fitted on a subsample of this many rows,
REFIT_ROWS = 50_000
# or on a larger one if that is needed to keep this many rows of the rarest class.
REFIT_RARE_ROWS = 500
# The training rows and the test rows of one fold.
Pair = tuple[TrainingRows, TrainingRows]


def baseline_scores(model: TableModel, pairs: list[Pair], own: Array | None) -> dict[str, Array]:
    """Refit each baseline on the (train, test) pairs, and return its test scores by name.

    A baseline that fails has its error's text instead, as a 0-d array. The key "own" has the
    model's scores: the argument `own`, or a refit's if that is None or a subsample was used. In the
    latter case, the key "rows" has the subsample's size. All scores are uncalibrated, since
    calibrating several classes changes the ranking of the rows.
    """
    params = parse_params(model.about_["params"])
    folds = [(stratified_subsample(train, params.seed), test.X) for train, test in pairs]
    n_fitted_rows = len(folds[0][0])
    uses_all_rows = n_fitted_rows == len(pairs[0][0])
    to_fit = {name: _named_baseline(params, name) for name in BASELINES}
    if params.train.classifier in ADDITIVE:
        to_fit[BLEND] = params.changed({"train.classifier": BLEND})
    to_fit = {name: changed for name, changed in to_fit.items() if changed != params}
    regression_is_none = REGRESSION in to_fit and to_fit[REGRESSION] == to_fit.get("none")
    if regression_is_none:
        del to_fit[REGRESSION]
    scores = {}
    if uses_all_rows and own is not None:
        scores[OWN] = np.asarray(own)
    else:
        to_fit[OWN] = params
    blend_like = model if uses_all_rows and BLEND not in to_fit else None
    variants = [Variant.of(changed, model.schema_, blend_like) for changed in to_fit.values()]
    results = score_variants(variants, folds, title="Baselines")
    for name, by_fold in zip(to_fit, results, strict=True):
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


def _named_baseline(params: Params, name: str) -> Params:
    """Return the model's parameters, changed to those of the named baseline."""
    changes = {
        **rebalancing("none" if name == REGRESSION else name),
        "oversample.downsample": "none",
    }
    if name == REGRESSION:
        changes["train.classifier"] = REGRESSION
    return baseline_params(params, changes)


def baseline_params(params: Params, changes: dict[str, Any]) -> Params:
    """Return the parameters with another sampler or classifier."""
    # Options under the bare name of the user's own class are invalid once it is replaced.
    tree = assign(params.to_dict(), changes)
    for section, key in (("oversample", "method"), ("train", "classifier")):
        user_class = params.class_paths().get(section)
        if user_class and user_class != tree[section][key]:
            tree[section]["options"].pop(user_class.rpartition(".")[2], None)
    return parse_params(tree)


def compare_with_baselines(scores: dict[str, Array], codes: Array, units: Array) -> dict[str, Any]:
    """Compare the model with its baselines, from the result of `baseline_scores`.

    The result has the `paired_differences` for the model ("own") and for each baseline ("others"),
    the errors of those that "failed", and the size of any subsample ("rows").
    """
    tried = {name: scores[name] for name in (*BASELINES, BLEND) if name in scores}
    scored = {name: values for name, values in tried.items() if values.ndim}
    model_result, *others = paired_differences(codes, units, scores[OWN], list(scored.values()), 0)
    return {
        "own": model_result,
        "others": dict(zip(scored, others, strict=True)),
        "failed": {name: str(error) for name, error in tried.items() if not error.ndim},
        "rows": int(scores["rows"]) if "rows" in scores else None,
    }


def stratified_subsample(rows: TrainingRows, seed: int) -> TrainingRows:
    """Return a stratified subsample of a large table, or all the rows of a small one.

    Every class keeps the same fraction, since keeping more rare rows would itself rebalance.
    """
    rng = generator(seed)
    counts = np.bincount(rows.codes)
    fraction = max(REFIT_ROWS / len(rows), REFIT_RARE_ROWS / counts.min())
    if fraction >= 1:
        return rows
    by_class = [np.flatnonzero(rows.codes == code) for code in range(len(counts))]
    kept = [at_most(positions, round(fraction * len(positions)), rng) for positions in by_class]
    return rows.take(np.sort(np.concatenate(kept)))
