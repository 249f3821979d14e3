"""What helped: the same classifier with each other rebalancing, and a plain regression."""

from typing import Any

import numpy as np

from rarefold.aside import results_of
from rarefold.errors import RarefoldError
from rarefold.evaluation.evidence import paired_differences
from rarefold.evaluation.sharing import job_maker
from rarefold.model.building import build_steps
from rarefold.model.held_out import quietly
from rarefold.model.rare_classifier import RareClassifier
from rarefold.model.steps import Steps, fitting_on
from rarefold.numerics import Array, at_most, generator
from rarefold.parameters.params import Params, assign, parse_params, rebalancing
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

    variants = {name: _variant(params, name) for name in BASELINES}
    variants = {name: variant for name, variant in variants.items() if variant != params}
    if has_twin := REGRESSION in variants and variants[REGRESSION] == variants.get("none"):
        del variants[REGRESSION]
    is_known = is_whole and own is not None
    variants |= {} if is_known else {OWN: params}
    start = job_maker(params, pairs[0][0])
    jobs = [start(_scores_of_pair, model, params, variants, *pair, is_whole) for pair in samples]
    by_pair, found = results_of(jobs, "Baselines", "fold"), {}
    for name in variants:
        parts = [scores[name] for scores in by_pair]
        errors = [part for part in parts if not part.ndim]
        found[name] = errors[0] if errors else np.concatenate(parts)
    found |= {OWN: np.asarray(own)} if is_known else {}
    found |= {REGRESSION: found["none"]} if has_twin else {}
    return found if is_whole else found | {"rows": np.array(len(samples[0][0]))}


def _scores_of_pair(
    model: RareClassifier,
    params: Params,
    variants: dict[str, Params],
    train: TrainingRows,
    test: TrainingRows,
    is_whole: bool,
) -> dict[str, Array]:
    refitting, found = _Refitting(model, params, train, test, is_whole), {}
    for name, variant in variants.items():
        try:
            found[name] = refitting.scores(variant)
        except RarefoldError as error:
            if name == OWN:
                raise
            found[name] = np.array(str(error))
    return found


class _Refitting:
    """One pair's rows, filled once for all the baselines, which differ only in later steps."""

    def __init__(
        self,
        model: RareClassifier,
        params: Params,
        train: TrainingRows,
        test: TrainingRows,
        is_whole: bool,
    ) -> None:
        self.model, self.train, self.is_whole = model, train, is_whole
        first = self._steps(params)
        with fitting_on(train.X), quietly():
            self.filled = first.fit_augmenter(first.fit_imputer(train))
            self.test = first.prepare(test.X)

    def _steps(self, variant: Params) -> Steps:
        return build_steps(variant, self.model.schema_, self.train)

    def scores(self, variant: Params) -> Array:
        steps, ours = self._steps(variant), self.model.steps_.classifier
        is_like_ours = steps.classifier.has_members and self.is_whole
        if is_like_ours:
            steps.classifier.choose_members_like(ours)
        with fitting_on(self.train.X), quietly():
            steps.fit_classifier(steps.resample(self.filled)[0])
            if is_like_ours:
                steps.classifier.take_shares_of(ours)
            return steps.prepared_scores(self.test)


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
