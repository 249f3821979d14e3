"""From a project's training rows to its model, in stages or in memory."""

from dataclasses import replace

import joblib

from rarefold.files import digest
from rarefold.model.rare_classifier import RECORDED_SECTIONS, RareClassifier
from rarefold.model.steps import Steps
from rarefold.parameters.methods import INCREMENTAL
from rarefold.parameters.params import Params
from rarefold.project.code_versions import code_identity
from rarefold.project.rows import BATCH
from rarefold.project.split import TrainTestSplit
from rarefold.repeats import row_hashes
from rarefold.training_rows import TrainingRows


def identity(split: TrainTestSplit, params: Params) -> str:
    """Equal for models with the same rows, parameters and code, whose bytes would still differ."""
    rows, schema = joblib.hash(row_hashes(split.train)), split.schema.to_dict()
    settings = [params.to_dict()[name] for name in RECORDED_SECTIONS]
    return digest(rows, split.method, split.later, schema, settings, code_identity(params))


def unfitted(split: TrainTestSplit, params: Params) -> tuple[Steps, TrainingRows]:
    """The model's steps and the rows that they start from, for the stages to fit one by one."""
    rows = split.training_rows(split.first)
    return RareClassifier.from_params(params).unfitted_steps(split.schema, rows), rows


def train_model(
    split: TrainTestSplit, params: Params, steps: Steps | None = None
) -> RareClassifier:
    """`steps` are fitted here unless the stages have fitted them."""
    if split.later and params.train.classifier not in INCREMENTAL:
        # This classifier cannot learn batches one by one, so every step takes them at once.
        return train_model(replace(split, later=[]), params)
    rows = split.training_rows(split.first)
    model = RareClassifier.from_params(params).fit_rows(split.schema, rows, steps)
    return learn_batches(model, split, params, split.later)


def learn_batches(
    model: RareClassifier, split: TrainTestSplit, params: Params, numbers: list[int]
) -> RareClassifier:
    """A model whose classifier has also learned these batches, from their rows alone."""
    batches = [split.train[split.train[BATCH] == number] for number in numbers]
    model = model.learned_further([split.training_rows(rows) for rows in batches if len(rows)])
    model.about_ = model.about_ | {
        "identity": identity(split, params),
        "learned_later": len(split.later),
    }
    return model
