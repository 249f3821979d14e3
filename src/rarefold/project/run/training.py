"""Training a project's model from its split, for the train stage and for an update."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import joblib
import numpy as np

from rarefold._core.files import digest, read_json, replacing, write_json
from rarefold._core.numerics import Array
from rarefold._core.parallel import quietly, run_fits
from rarefold.evaluation.importance import Importances, permutation_importances
from rarefold.evaluation.imputation import under_another_fill
from rarefold.metrics.classification import ranking
from rarefold.model.fitted import FittedModel
from rarefold.model.fitting import RECORDED_SECTIONS, Staged, fit_model, learned_further, with_head
from rarefold.model.held_out import CrossFit, HeldOut, OutOfFold
from rarefold.model.late_labels import fit_lateness
from rarefold.model.live import MODEL
from rarefold.model.model_file import write_model
from rarefold.parameters.methods import INCREMENTAL
from rarefold.parameters.params import Params
from rarefold.project.data.split import JOINED, TrainTestSplit
from rarefold.project.data.streaming import require_whole_table
from rarefold.project.run.code_versions import code_identity
from rarefold.schema.repeats import row_hashes

# Storing cross-validated scores with a version, so that changing the threshold refits nothing.

CROSS_FIT = "folds.npz"
REFITS = "refits.npz"
FORMAT = 2
Arrays = dict[str, Array]


def save_cross_fit(cross_fit: CrossFit | None, folder: Path) -> None:
    """Write a model's held-out scores and predictions into the folder."""
    assert cross_fit is not None
    parts = {"held_out": cross_fit.held_out, "predictions": cross_fit.predictions}
    arrays = {
        f"{part}:{name}": values
        for part, fields in parts.items()
        for name, values in vars(fields).items()
        if values is not None
    }
    _save(arrays, folder / CROSS_FIT)


def load_cross_fit(folder: Path) -> CrossFit | None:
    """Return what `save_cross_fit` wrote into the folder, or None if it has not."""
    if not (stored := _load(folder / CROSS_FIT)):
        return None
    held_out, predictions = (_under(name, stored) for name in ("held_out", "predictions"))
    return CrossFit(HeldOut(**held_out), OutOfFold(**predictions))


class Refits:
    """A cache of named results that take extra fits to compute, such as the baselines' scores.

    It starts with the results that were saved in the folder `earlier`.
    """

    def __init__(self, earlier: Path | None) -> None:
        self.earlier = _load(earlier / REFITS) if earlier else {}
        self.used: Arrays = {}

    def get(self, name: str, work: Callable[[], Arrays]) -> Arrays:
        """Return the arrays stored under `name`, or else call `work` to compute them."""
        arrays = _under(name, self.earlier) or work()
        self.used |= {f"{name}:{key}": values for key, values in arrays.items()}
        return arrays

    def save(self, folder: Path) -> None:
        """Write every result that `get` has returned into the folder."""
        _save(self.used, folder / REFITS)


def _under(name: str, arrays: Arrays) -> Arrays:
    prefix = f"{name}:"
    return {key[len(prefix) :]: values for key, values in arrays.items() if key.startswith(prefix)}


def _save(arrays: Arrays, path: Path) -> None:
    with replacing(path) as scratch:
        np.savez(scratch, format=FORMAT, **arrays)  # type: ignore[arg-type]


def _load(path: Path) -> Arrays:
    """Return the arrays in an `.npz` file by name, or none if there is none of this format.

    Only a fit by the same code is used again, so another format's arrays are never needed.
    """
    if not path.exists():
        return {}
    with np.load(path) as stored:
        return dict(stored) if stored.get("format") == FORMAT else {}


# Training a project's model from its split, for the train stage and for an update.

# These rules seek the best of many thresholds that are nearly as good, so a second fit may choose
# one with several times the false alarms. A refit keeps the threshold that the report tested.
FLAT_RULES = ("balanced_accuracy", "fbeta", "cost")
# The subfolder, beside a refitted model's file, that has the model of its outer fold.
TESTED = "tested"
MEASURES = "measures.json"
MEASURES_FORMAT = 1


@dataclass
class Trained:
    """The model to publish, with what the evaluation needs of its training.

    Attributes
    ----------
    model : FittedModel
        The model to publish.
    tested : FittedModel
        The model that has not learned the split's test rows. It is the same one, unless a holdout
        with `split.refit` makes the test an outer fold.
    importances : dict
        The columns' permutation importances in the model's folds.
    metrics : dict
        Any figures that took the folds' models, which are not kept.
    """

    model: FittedModel
    tested: FittedModel
    importances: Importances = field(default_factory=dict)
    metrics: dict[str, Any] = field(default_factory=dict)

    @property
    def is_refitted(self) -> bool:
        return self.tested is not self.model

    def save(self, folder: Path) -> None:
        """Write the model's file, and all else that `load` reads."""
        write_model(self.model, folder / MODEL)
        save_cross_fit(self.model.cross_fit, folder)
        if self.is_refitted:
            write_model(self.tested, folder / TESTED / MODEL)
            save_cross_fit(self.tested.cross_fit, folder / TESTED)
        measures = {"importances": list(self.importances.items()), "metrics": self.metrics}
        write_json(folder / MEASURES, {"format": MEASURES_FORMAT, **measures})

    @classmethod
    def load(cls, folder: Path, open_model: Callable[[Path], FittedModel]) -> Self:
        """Read the folder of a version of any format, or that of the train stage."""

        def read(folder: Path) -> FittedModel:
            return replace(open_model(folder / MODEL), cross_fit=load_cross_fit(folder))

        model = read(folder)
        trained = cls(model, read(folder / TESTED) if model.about.get("refitted") else model)
        if (folder / MEASURES).exists():
            stored = read_json(folder / MEASURES, MEASURES_FORMAT)
            trained.importances = {tuple(names): value for names, value in stored["importances"]}
            trained.metrics = stored["metrics"]
        return trained


def identities(split: TrainTestSplit, params: Params) -> dict[str, str]:
    """Return two hashes that recognise the model that this split and these parameters would give.

    "identity" covers the training rows, the parameters and the code. It is needed because equal
    models do not give equal files. "fit" leaves out the threshold's parameters, so two models with
    the same "fit" differ at most in their threshold.
    """
    split = for_classifier(split, params)
    sections = params.to_dict()
    settings: dict[str, Any] = {name: sections[name] for name in RECORDED_SECTIONS}
    decision_settings = [settings["train"].pop(key) for key in split.task.head_keys]
    refit_rows = None if split.whole is None else row_hashes(split.whole)
    rows_hash = joblib.hash((row_hashes(split.train), refit_rows, split.history))
    schema = split.schema.to_dict()
    fit = digest(rows_hash, split.method, split.later, schema, settings, code_identity(params))
    return {"fit": fit, "identity": digest(fit, decision_settings, split.batches)}


def for_classifier(split: TrainTestSplit, params: Params) -> TrainTestSplit:
    """Return the split, with no batch left for later unless the classifier is incremental."""
    return split if params.train.classifier in INCREMENTAL else replace(split, later=[])


def train(
    split: TrainTestSplit,
    params: Params,
    staged: Staged | None = None,
    earlier: Trained | None = None,
) -> Trained:
    """Fit the model to publish and, if a holdout is refitted, that of the outer fold.

    `staged` is what the stages have made of the first's rows. `earlier` was fitted on the same rows
    but for batches that it can learn incrementally. Only those and its threshold are then fitted.
    """
    require_whole_table(split.train, params)
    if split.later != for_classifier(split, params).later:
        # The stages left out batches that this classifier needs from the start.
        split, staged = for_classifier(split, params), None
    is_refitted = split.whole is not None
    start = earlier.model if earlier and earlier.is_refitted == is_refitted else None
    jobs = [partial(_fit, split.published, params, staged, start)]
    if is_refitted:
        jobs.append(
            partial(quietly()(_fit), split, params, None, earlier.tested if earlier else None)
        )
    models = run_fits(jobs, split.train, "Training", params.side_by_side, params.train.folds + 1)
    model, tested = models[0], models[-1]
    if is_refitted and params.train.threshold.rule in FLAT_RULES and model.cross_fit:
        rows = split.training_rows(split.published.train)
        with quietly():
            model = with_head(model, params, rows, model.cross_fit.held_out, tested.head.thresholds)
    about = identities(split, params) | {"learned_later": len(split.later)}
    tested.about |= about
    model.about |= about | ({"refitted": True} if is_refitted else {})
    trained = Trained(model, tested)
    if earlier and not model.fold_models:
        trained.importances, trained.metrics = earlier.importances, earlier.metrics
    else:
        _measure(trained, split)
        if split.series is not None:
            model.lateness = fit_lateness(model, split.published.train, split.series, split.log)
    if params.train.classifier not in INCREMENTAL:
        model.fold_models = tested.fold_models = None
    return trained


def _fit(
    split: TrainTestSplit, params: Params, staged: Staged | None, start: FittedModel | None
) -> FittedModel:
    """Return the model of a split's training rows, with the batches that it learns later."""
    if start is None:
        rows = split.training_rows(split.first)
        is_published = split.whole is None
        start = fit_model(
            split.task, params, rows, split.history, staged=staged, with_odds=is_published
        )
        if not split.later:
            return start
    numbers = split.later[start.about.get("learned_later", 0) :]
    batches = [np.flatnonzero(split.train[JOINED] == number) for number in numbers]
    start = replace(start, schema=replace(start.schema, training_share=split.schema.training_share))
    rows = split.training_rows(split.train)
    return learned_further(start, params, rows, [batch for batch in batches if len(batch)])


def _measure(trained: Trained, split: TrainTestSplit) -> None:
    """Set the importances, and the ranking had no label come in, from rows that were held out."""
    learned = split.published.train
    tests = [(model, learned.iloc[held]) for model, held in trained.model.without_each_fold()]
    trained.importances = permutation_importances(tests, learned)
    in_time = split.method == "time"
    trained.metrics |= under_another_fill(trained.model, learned, trained.importances, in_time)
    if split.series is None:
        return
    if len(split.test):
        tests = [(trained.tested, split.test)]
    tables = [rows[rows.index.isin(split.series.index)] for _, rows in tests]
    if tables and all(map(len, tables)):  # the rows of data.test are not among the series
        tables = split.task.without_new_labels(split.series, split.log, tables)
        answers = [
            model.probabilities(rows) for (model, _), rows in zip(tests, tables, strict=True)
        ]
        codes = np.concatenate([rows[split.schema.target] for rows in tables])
        trained.metrics["without_new_labels"] = ranking(codes, np.vstack(answers))
