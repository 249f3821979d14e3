"""Evaluating a project's model, and writing every file of its version except the model itself."""

import io
import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import joblib
import numpy as np
import pandas as pd
from ruamel.yaml import YAML

from rarefold._core.errors import RarefoldError
from rarefold._core.files import digest, write_json, write_text
from rarefold._core.numerics import Array
from rarefold.evaluation import baselines, sites, value_baselines
from rarefold.evaluation.events import independent_cases
from rarefold.evaluation.judged import HeldOutPredictions, cross_validated_predictions
from rarefold.evaluation.promises import promise_of
from rarefold.evaluation.summary import evaluate, site_metrics
from rarefold.model import nested
from rarefold.model.held_out import HeldOut
from rarefold.model.live import STAMP
from rarefold.model.table_model import TableModel
from rarefold.model.value_head import forecast_names
from rarefold.parameters.params import Params
from rarefold.project.data import held_out_rows
from rarefold.project.data.row_files import columns_for, files_of
from rarefold.project.data.rows import BATCH, ROW
from rarefold.project.data.split import UNIT, TrainTestSplit
from rarefold.project.layout import Project
from rarefold.project.recipe import recipe_of
from rarefold.project.run.fits import TESTED, Fit, Fits
from rarefold.project.run.over_time import add_evidence_over_time
from rarefold.project.run.refits import Refits, save_held_out
from rarefold.project.run.results import write_results
from rarefold.reading.write import write_table
from rarefold.schema.repeats import row_hashes
from rarefold.schema.targets.extremes import VALUE


@dataclass
class Assessment:
    """The evaluation of a trained model, on the test rows or by nested cross-validation.

    Attributes
    ----------
    held_out : HeldOut or None
        The training rows' out-of-fold scores, from the model's own calibration folds.
    earlier : Path or None
        The folder of a version that differs from this model at most in its threshold. Its stored
        scores are reused, so that nothing is refitted.
    refit : Fit or None
        The fit on every row that is published in the model's place. No figure comes from it.
    """

    project: Project
    params: Params
    split: TrainTestSplit
    model: TableModel
    held_out: HeldOut | None
    earlier: Path | None = None
    refit: Fit | None = None

    @classmethod
    def of(
        cls,
        project: Project,
        params: Params,
        split: TrainTestSplit,
        fits: Fits,
        earlier: Path | None = None,
    ) -> Self:
        """Return the evaluation of the tested one of these fits."""
        tested = fits.tested
        return cls(project, params, split, tested.model, tested.held_out, earlier, fits.refit)

    def write(self, folder: Path, context: dict[str, Any]) -> dict[str, Any]:
        """Evaluate the model, replace `folder` with the results, and return the metrics.

        `context` has what the report shows from earlier stages: the data profile, the checks, the
        imputation and the synthetic rows.
        """
        split = self.split
        model = self.model
        self.refits = Refits(self.earlier)
        shutil.rmtree(folder, ignore_errors=True)

        summary = context | {"split": self._describe_split()}
        predictions = self._held_out_predictions()
        rows = self._evaluated_rows
        read_columns = partial(self._read_columns, rows, key="evaluate.by")
        settings = self.params.evaluate
        summary |= evaluate(model, predictions, split.first, rows, settings, read_columns)
        if model.schema_.site and not self._is_cross_validated:
            left_out = self._by_other_sites().with_sites(model.schema_)
            summary["sites"] = sites.by_site(left_out.take(left_out.followed))
            summary["plots"]["sites"] = summary["sites"]["table"]
            summary["metrics"]["sites"] = site_metrics(summary["sites"])
        has_baselines = settings.baselines and model.schema_.target_type.has_rare_rows
        summary["helped"] = None
        if has_baselines and model.schema_.predicts_value:
            summary["of_values"]["helped"] = self._compare_forecasts(predictions)
        elif has_baselines:
            summary["helped"] = self._compare_with_baselines(predictions)
        add_evidence_over_time(summary, split, Fit(model, self.held_out), predictions, self.params)
        metrics = summary["metrics"]
        if self.refit and "threshold" in metrics:
            metrics["tested_threshold"] = metrics["threshold"]
            metrics["threshold"] = self.refit.model.threshold_

        if model.weighs_amounts:  # each row has its own
            metrics.pop("threshold", None)
        if model.schema_.target_type.has_rare_rows:
            followed = predictions.with_sites(model.schema_).take(predictions.followed)
            metrics["promise"] = promise_of(followed, self.refit.model if self.refit else None)

        write_table([self._out_of_fold_table(predictions)], folder / "out_of_fold.csv")
        summary["published"] = (self.refit or self).model
        cohorts = {"development": split.unweighted, "test": split.test}
        write_results(folder, model, self.params.data.path, summary, cohorts)
        held_out_rows.save(folder, split, model, self.held_out)
        save_held_out((self.refit or self).held_out, folder)
        if self.refit:  # the next update is compared with the tested fit
            Fit(model, self.held_out).save(folder / TESTED)
        self.refits.save(folder)
        params_text = io.StringIO()
        YAML().dump(self.params.to_dict(), params_text)
        write_text(folder / "params.yaml", params_text.getvalue())
        description = {
            "identity": model.about_["identity"],
            "fit": model.about_["fit"],
            "metrics": {
                name: summary["metrics"].get(name) for name in ("roc_auc", "average_precision")
            },
            "batches": split.batches,
            "recipe": recipe_of(self.project, self.params),
        }
        write_json(folder / STAMP, description)
        return summary["metrics"]

    @property
    def _is_cross_validated(self) -> bool:
        return self.split.test.empty

    @property
    def _evaluated_rows(self) -> pd.DataFrame:
        """Return the rows behind the metrics: the test rows, or all rows in cross-validation."""
        return self.split.unweighted if self._is_cross_validated else self.split.test

    def _describe_split(self) -> dict[str, Any]:
        return {
            "method": self.split.method,
            "train": len(self.split.train),
            "distinct": len(self.split.unweighted),
            "test": len(self._evaluated_rows),
            "set_aside": self.split.set_aside,
            "refit": self.refit.model.schema_.training_rows if self.refit else 0,
            "rounds": (1 if self.split.schema.site else self.params.split.rounds)
            * self._is_cross_validated,
            "folds": self.params.split.folds,
            "supplied": self.params.data.test and Path(self.params.data.test).name,
        }

    def _nested_scores(self) -> Array:
        """Return the nested cross-validation's scores, reusing an earlier version's if stored."""

        def compute() -> dict[str, Array]:
            rows = self.split.training_rows(self.split.unweighted)
            return {"scores": nested.nested_scores(self.params, self.split.schema, rows)}

        name = f"nested-{self.params.split.folds}-{self.params.split.rounds}"
        return self.refits.get(name, compute)["scores"]

    def _held_out_predictions(self) -> HeldOutPredictions:
        """Return each evaluated row's prediction, from a model that was fitted without it."""
        rows = self._evaluated_rows
        if not self._is_cross_validated:
            cases = independent_cases(rows, self.split.schema, rows[UNIT].to_numpy())
            return HeldOutPredictions.by(self.model, rows, cases)
        if self.split.schema.site:
            return self._by_other_sites()
        self.nested = self._nested_scores()
        training_rows = self.split.training_rows(rows)
        judged = cross_validated_predictions(self.model, self.params, training_rows, self.nested)
        return replace(judged, rows=rows)

    def _by_other_sites(self) -> HeldOutPredictions:
        """Return each training row's prediction from a model of the other sites."""
        schema = self.split.schema
        rows = self.split.training_rows(self.split.unweighted)
        name = f"sites-{digest(self.model.about_['identity'])}"
        answers = self.refits.get(
            name, lambda: sites.left_out_predictions(self.params, schema, rows)
        )
        rare = self.model.schema_.rare
        return HeldOutPredictions(
            self.split.unweighted, rows.codes, rows.units, rare=rare, **answers
        )

    def _read_columns(self, rows: pd.DataFrame, names: list[str], key: str) -> pd.DataFrame:
        """Return the named columns for these rows, from the data files where necessary."""
        files = files_of(self.project, self.params, self.split)
        return columns_for(rows, names, self.model.schema_, files, key)

    def _baseline_folds(self) -> tuple[list[baselines.Pair], Array]:
        """Return the baselines' training and test rows, and the test rows' positions in turn."""
        model = self.model
        rows = self.split.training_rows(self._evaluated_rows)
        if self._is_cross_validated and model.schema_.site:
            folds = sites.site_folds(rows, model.schema_)
            order = np.concatenate([test for _, test in folds])
            train_test_pairs = [(rows.take(train), rows.take(test)) for train, test in folds]
        elif self._is_cross_validated:
            fold = nested.fold_numbers(rows, self.params, model.schema_.classes, 0)
            order = np.argsort(fold, kind="stable")
            train_test_pairs = []
            for number in range(fold.max() + 1):
                train = rows.take(np.flatnonzero(fold != number))
                test = rows.take(np.flatnonzero(fold == number))
                train_test_pairs.append((train, test))
        else:
            order = np.arange(len(rows))
            train_test_pairs = [(self.split.training_rows(self.split.train), rows)]
        return train_test_pairs, order

    def _compare_forecasts(self, predictions: HeldOutPredictions) -> dict[str, Any]:
        """Return the report's comparison of a model of values with simpler ones."""
        pairs, order = self._baseline_folds()
        rows = self._evaluated_rows.iloc[order]
        name = f"forecasts-{digest(joblib.hash(row_hashes(rows)), len(pairs))}"
        others = self.refits.get(
            name, lambda: value_baselines.baseline_forecasts(self.model, pairs)
        )
        cut = self.model.schema_.cut
        assert cut is not None and predictions.forecasts is not None
        own, units = predictions.forecasts[order], predictions.units[order]
        return value_baselines.compare_forecasts(
            own, others, rows[VALUE].to_numpy(), units, cut.direction
        )

    def _compare_with_baselines(self, predictions: HeldOutPredictions) -> dict[str, Any]:
        """Return the report's comparison of the model with simpler ones, on the same rows."""
        model = self.model
        rows = self.split.training_rows(self._evaluated_rows)
        train_test_pairs, order = self._baseline_folds()

        def compute() -> dict[str, Array]:
            if self._is_cross_validated and model.schema_.site:
                return baselines.baseline_scores(model, train_test_pairs, None)
            if self._is_cross_validated:
                fold = nested.fold_numbers(rows, self.params, model.schema_.classes, 0)
                first_round = self.nested[0, fold[order], order]
                return baselines.baseline_scores(model, train_test_pairs, first_round)
            model_scores = None if model.about_.get("learned_later") else model.scores(rows.X)
            return baselines.baseline_scores(model, train_test_pairs, model_scores)

        rows_hash = joblib.hash((row_hashes(rows.X), order))
        scores = self.refits.get(f"baselines-{digest(rows_hash, len(train_test_pairs))}", compute)
        followed = np.argsort(order)[predictions.followed]
        scores = {
            name: values[followed] if values.ndim else values for name, values in scores.items()
        }
        cases = predictions.with_sites(model.schema_).units[order][followed]
        return baselines.compare_with_baselines(scores, rows.codes[order][followed], cases)

    def _out_of_fold_table(self, predictions: HeldOutPredictions) -> pd.DataFrame:
        """Return `out_of_fold.csv`: each training row's prediction from a fit that left it out."""
        model = self.model
        schema = model.schema_
        if self._is_cross_validated:
            rows = self._evaluated_rows
            probabilities = predictions.probabilities
            predicted = predictions.predicted
            forecasts = predictions.forecasts
        else:
            assert self.held_out is not None
            row_numbers, first_copies = np.unique(
                self.split.train.index[self.held_out.positions], return_index=True
            )
            rows = self.split.unweighted.loc[row_numbers]
            probabilities = model.calibrate(self.held_out.scores[first_copies])
            predicted = model.decide(probabilities, rows)
            forecasts = model.forecasts(self.held_out.scores[first_copies])

        identifiers = {"row": rows[ROW]}
        if self.split.batches:
            identifiers["batch"] = rows[BATCH]
        with suppress(RarefoldError):  # a training file need not have the id column
            id_columns = self._read_columns(rows, [schema.id] if schema.id else [], "data.id")
            identifiers |= dict(id_columns.items())
        classes = np.array(schema.classes, object)
        labelled = pd.DataFrame(identifiers).assign(label=classes[rows[schema.target]])
        n_rounds = len(predicted) // len(rows)
        columns = {}
        if n_rounds > 1:
            columns["round"] = np.repeat(np.arange(1, n_rounds + 1), len(rows))
        columns["prediction"] = classes[predicted]
        if schema.predicts_value and forecasts is not None:
            labelled["value"] = rows[VALUE]
            columns |= dict(zip(forecast_names(), forecasts.T, strict=True))
        table = pd.concat([labelled] * n_rounds)
        return table.assign(**columns, **schema.probability_columns(probabilities))
