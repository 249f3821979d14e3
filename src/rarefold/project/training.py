"""From a project's training rows to its model, in stages or in memory."""

from copy import deepcopy
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import joblib
from sklearn.pipeline import Pipeline

from rarefold import __version__
from rarefold.evaluation.metrics import all_metrics
from rarefold.files import digest
from rarefold.project.fingerprints import stage_code
from rarefold.project.parts import Parts
from rarefold.project.rows import BATCH
from rarefold.recipe.fitting import decide, fit_steps, held_out_scores
from rarefold.recipe.methods import INCREMENTAL
from rarefold.recipe.model import Model
from rarefold.recipe.params import Params
from rarefold.recipe.pipeline import build_pipeline, inputs
from rarefold.recipe.splits import row_hashes

SECTIONS = ("seed", "impute", "manifold-augment", "oversample", "train")
LIBRARIES = ("numpy", "pandas", "scikit-learn", "imbalanced-learn", "skops")


def _settings(params: Params) -> dict[str, Any]:
    return {name: params.to_dict()[name] for name in SECTIONS}


def identity(parts: Parts, params: Params) -> str:
    """Equal for models with the same rows, parameters and code, whose bytes would still differ."""
    rows = joblib.hash(row_hashes(parts.train))
    schema = parts.schema.to_dict()
    return digest(rows, parts.method, parts.later, schema, _settings(params), stage_code("train"))


def train_model(parts: Parts, params: Params, steps: Pipeline | None = None) -> Model:
    """Calibrate on held-out rows. `steps` are fitted here unless the stages have fitted them."""
    if parts.later and params.train.classifier not in INCREMENTAL:
        # This classifier cannot learn batches one by one, so every step takes them at once.
        return train_model(replace(parts, later=[]), params)
    rows, schema = parts.first, parts.schema
    pipeline, X = build_pipeline(params, schema), inputs(rows, params, schema)
    scores, codes = held_out_scores(pipeline, X, parts.splitter(rows), params, schema.classes)
    decision = decide(scores, codes, params)
    held_out = decision.probabilities(scores)
    about = {
        "inputs": list(X.columns),
        "params": _settings(params),
        "versions": {"rarefold": __version__, **{name: version(name) for name in LIBRARIES}},
        "cross_validation": all_metrics(codes, held_out, decision.predict(held_out), 1.0),
    }
    steps = steps or fit_steps(pipeline, X, rows[schema.target].to_numpy())
    return learn_batches(Model(schema, steps, decision, about), parts, params, parts.later)


def learn_batches(model: Model, parts: Parts, params: Params, numbers: list[int]) -> Model:
    """A model whose classifier has also learned these batches, from their rows alone."""
    steps = deepcopy(model.steps) if numbers else model.steps
    for number in numbers:
        if len(rows := parts.train[parts.train[BATCH] == number]):
            X = rows[model.columns]
            for _, step in steps.steps[:-1]:
                X = step.transform(X)
            steps["classify"].partial_fit(X, rows[parts.schema.target].to_numpy())
    about = {**model.about, "identity": identity(parts, params), "learned_later": len(parts.later)}
    return replace(model, steps=steps, about=about)
