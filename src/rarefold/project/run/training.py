"""From a project's training rows to its model, in stages or in memory."""

from dataclasses import replace
from typing import Any

import joblib
import numpy as np

from rarefold._core.files import digest
from rarefold.model.engine import RECORDED_SECTIONS
from rarefold.model.held_out import HeldOut
from rarefold.model.procedure import procedure_for
from rarefold.model.rare_classifier import RareClassifier
from rarefold.model.staged import StagedFit
from rarefold.parameters.methods import INCREMENTAL
from rarefold.parameters.params import Params
from rarefold.project.data.rows import BATCH
from rarefold.project.data.split import TrainTestSplit
from rarefold.project.run.code_versions import code_identity
from rarefold.schema.repeats import row_hashes


def identities(split: TrainTestSplit, params: Params) -> dict[str, str]:
    """`identity` is equal for models with the same rows, parameters and code, whose bytes would
    still differ. `fit` is also equal where they differ in the deciding keys.
    """
    split, tree = _as_learned(split, params), params.to_dict()
    settings: dict[str, Any] = {name: tree[name] for name in RECORDED_SECTIONS}
    head = procedure_for(params, split.schema).head
    deciding = [settings["train"].pop(key) for key in head.own_keys]
    rows, schema = joblib.hash(row_hashes(split.train)), split.schema.to_dict()
    fit = digest(rows, split.method, split.later, schema, settings, code_identity(params))
    return {"fit": fit, "identity": digest(fit, deciding, split.batches)}


def identity(split: TrainTestSplit, params: Params) -> str:
    return identities(split, params)["identity"]


def _as_learned(split: TrainTestSplit, params: Params) -> TrainTestSplit:
    """A classifier that cannot learn batches one by one takes them at once, in every step."""
    return split if params.train.classifier in INCREMENTAL else replace(split, later=[])


def staged_fit(split: TrainTestSplit, params: Params) -> StagedFit:
    """Return the model's unfitted steps, for the stages to fit one by one."""
    return StagedFit(params, split.schema, split.training_rows(split.first))


def train_model(
    split: TrainTestSplit, params: Params, steps: StagedFit | None = None
) -> RareClassifier:
    """`steps` are fitted here unless the stages have fitted them."""
    if split.later != (split := _as_learned(split, params)).later:
        steps = None
    rows = split.training_rows(split.first)
    model = RareClassifier.from_params(params).fit_rows(split.schema, rows, steps, params)
    return learn_batches(model, split, params, split.later)


def learn_batches(
    model: RareClassifier, split: TrainTestSplit, params: Params, numbers: list[int]
) -> RareClassifier:
    """A model whose classifier has also learned these batches, from their rows alone."""
    if numbers:
        batches = [np.flatnonzero(split.train[BATCH] == number) for number in numbers]
        model = model.learned_further(
            params, split.schema, split.training_rows(split.train), list(filter(len, batches))
        )
    return _described(model, split, params)


def decided_again(
    model: RareClassifier, held_out: HeldOut, split: TrainTestSplit, params: Params
) -> RareClassifier:
    """What `train_model` would give, from a model with the same `fit`."""
    rows = split.training_rows(split.train)
    return _described(model.decided_again(params, rows, held_out), split, params)


def _described(model: RareClassifier, split: TrainTestSplit, params: Params) -> RareClassifier:
    later = len(_as_learned(split, params).later)
    model.about_ = model.about_ | identities(split, params) | {"learned_later": later}
    return model
