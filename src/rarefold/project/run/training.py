"""Training a project's model from its training rows, in the DVC stages or in one process."""

from dataclasses import replace
from typing import Any

import joblib
import numpy as np

from rarefold._core.files import digest
from rarefold.model.choice import model_for
from rarefold.model.engine import RECORDED_SECTIONS
from rarefold.model.held_out import HeldOut
from rarefold.model.procedure import procedure_for
from rarefold.model.staged import StagedFit
from rarefold.model.table_model import TableModel
from rarefold.parameters.methods import INCREMENTAL
from rarefold.parameters.params import Params
from rarefold.project.data.split import JOINED, TrainTestSplit
from rarefold.project.run.code_versions import code_identity
from rarefold.project.run.fits import Fit, Fits
from rarefold.schema.repeats import row_hashes

# These rules seek the best of many thresholds that are nearly as good, so a second fit may choose
# one with several times the false alarms. The refit keeps the threshold that the report tested.
FLAT_RULES = ("balanced_accuracy", "fbeta", "cost")


def identities(split: TrainTestSplit, params: Params) -> dict[str, str]:
    """Return two hashes that recognise the model that this split and these parameters would give.

    "identity" covers the training rows, the parameters and the code. It is needed because equal
    models do not give equal files. "fit" leaves out the threshold's parameters, so two models with
    the same "fit" differ at most in their threshold.
    """
    split = _split_for_classifier(split, params)
    sections = params.to_dict()
    settings: dict[str, Any] = {name: sections[name] for name in RECORDED_SECTIONS}
    head = procedure_for(params, split.schema).head
    decision_settings = [settings["train"].pop(key) for key in head.own_keys]
    refit_rows = row_hashes(split.whole.train) if split.whole else None
    rows_hash = joblib.hash((row_hashes(split.train), refit_rows, split.history))
    schema = split.schema.to_dict()
    fit = digest(rows_hash, split.method, split.later, schema, settings, code_identity(params))
    return {"fit": fit, "identity": digest(fit, decision_settings, split.batches)}


def identity(split: TrainTestSplit, params: Params) -> str:
    """Return a hash of the training rows, parameters and code, which is equal for equal models."""
    return identities(split, params)["identity"]


def _split_for_classifier(split: TrainTestSplit, params: Params) -> TrainTestSplit:
    """Return the split, with no batch left for later unless the classifier is incremental."""
    return split if params.train.classifier in INCREMENTAL else replace(split, later=[])


def staged_fit(split: TrainTestSplit, params: Params) -> StagedFit:
    """Return the model's unfitted steps, for the stages to fit one by one."""
    return StagedFit(params, split.schema, split.training_rows(split.first))


def train_model(
    split: TrainTestSplit, params: Params, steps: StagedFit | None = None
) -> TableModel:
    """Fit and return the project's model, including any batches that it learns incrementally.

    `steps` has the steps that the stages have already fitted. Without it, all are fitted here.
    """
    staged_split = split
    split = _split_for_classifier(split, params)
    if split.later != staged_split.later:
        steps = None  # they were fitted without batches that this classifier needs from the start
    rows = split.training_rows(split.first)
    model = model_for(params).fit_rows(split.schema, rows, steps, params, split.history)
    return learn_batches(model, split, params, split.later)


def train_fits(split: TrainTestSplit, params: Params, steps: StagedFit | None = None) -> Fits:
    """Fit the model that is tested, with any `steps` from the stages, and then any refit."""
    tested = train_model(split, params, steps)
    refit = train_model(split.whole, params) if split.whole else None
    return _paired(tested, refit, split, params)


def fits_learned_further(live: Fits, split: TrainTestSplit, params: Params, count: int) -> Fits:
    """Return the fits after they have incrementally learned the split's last `count` batches."""
    numbers = split.later[-count:]
    tested = learn_batches(live.tested.model, split, params, numbers)
    if split.whole and live.refit:
        return _paired(
            tested, learn_batches(live.refit.model, split.whole, params, numbers), split, params
        )
    refit = train_model(split.whole, params) if split.whole else None
    return _paired(tested, refit, split, params)


def fits_decided_again(fits: Fits, split: TrainTestSplit, params: Params) -> Fits:
    """Return the fits with their thresholds set afresh, as `decided_again` does for one."""

    def decided(fit: Fit, rows: TrainTestSplit) -> TableModel:
        assert fit.held_out is not None
        return decided_again(fit.model, fit.held_out, rows, params)

    refit = decided(fits.refit, split.whole) if fits.refit and split.whole else None
    return _paired(decided(fits.tested, split), refit, split, params)


def _paired(
    tested: TableModel, refit: TableModel | None, split: TrainTestSplit, params: Params
) -> Fits:
    """Return the models as `Fits`. The refit takes the tested one's hashes, which cover both."""
    if refit is None:
        return Fits(Fit.of(tested))
    if split.whole and refit.held_out and params.train.threshold.rule in FLAT_RULES:
        rows = split.whole.training_rows(split.whole.train)
        about = refit.about_
        refit = refit.decided_again(params, rows, refit.held_out, tested.class_thresholds)
        refit.about_ = about | refit.about_
    hashes = {name: tested.about_[name] for name in ("fit", "identity")}
    refit.about_ = refit.about_ | hashes | {"refitted": True}
    return Fits(Fit.of(tested), Fit.of(refit))


def learn_batches(
    model: TableModel, split: TrainTestSplit, params: Params, numbers: list[int]
) -> TableModel:
    """Return the model after its classifier has incrementally learned the numbered batches."""
    if numbers:
        positions = [np.flatnonzero(split.train[JOINED] == number) for number in numbers]
        batches = [batch for batch in positions if len(batch)]
        rows = split.training_rows(split.train)
        model = model.learned_further(params, split.schema, rows, batches)
    return _record_identities(model, split, params)


def decided_again(
    model: TableModel, held_out: HeldOut, split: TrainTestSplit, params: Params
) -> TableModel:
    """Return the model with its threshold set afresh from its out-of-fold scores, with no refit.

    If the model has the "fit" hash of this split and these parameters, the result equals what
    `train_model` would give.
    """
    rows = split.training_rows(split.train)
    return _record_identities(model.decided_again(params, rows, held_out), split, params)


def _record_identities(model: TableModel, split: TrainTestSplit, params: Params) -> TableModel:
    """Store the model's hashes and its number of incremental batches in `about_`, and return it."""
    n_incremental = len(_split_for_classifier(split, params).later)
    model.about_ = model.about_ | identities(split, params) | {"learned_later": n_incremental}
    return model
