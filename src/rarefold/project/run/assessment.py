"""Evaluating a project's model, and writing the results that its version keeps."""

import io
import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from ruamel.yaml import YAML

from rarefold._core.errors import RarefoldError
from rarefold._core.files import digest, write_json, write_text
from rarefold._core.numerics import Array, generator
from rarefold._core.parallel import run_fits
from rarefold.evaluation import validation
from rarefold.evaluation.imputation import imputation_report
from rarefold.evaluation.summary import evaluate, site_metrics, sites_of, with_published_head
from rarefold.evaluation.validation import baselines_for, stratified_subsample
from rarefold.metrics import over_time
from rarefold.metrics.predictions import HeldOutPredictions
from rarefold.metrics.promises import make_promise
from rarefold.model.fitted import FittedModel
from rarefold.model.held_out import OutOfFold
from rarefold.model.live import STAMP
from rarefold.parameters.params import Params
from rarefold.project.data import held_out_rows
from rarefold.project.data.row_files import columns_for, files_of
from rarefold.project.data.rows import BATCH, ROW, SUPPLIED
from rarefold.project.data.split import UNIT, TrainTestSplit
from rarefold.project.layout import Project
from rarefold.project.recipe import recipe_of
from rarefold.project.run.training import Arrays, Refits, Trained
from rarefold.reading.write import write_table
from rarefold.report.model import write_equation, write_report
from rarefold.report.paper import write_paper
from rarefold.schema.repeats import row_hashes
from rarefold.schema.sampled import STANDS_FOR, is_sampled, representative_rows, stands_for
from rarefold.schema.splits import UNKNOWN

# Among the baselines, the key of the model's own settings on a subsample.
OWN = "own"


@dataclass
class Assessment:
    """The evaluation of a trained model, on rows that were held out as `split.evaluation` says.

    Attributes
    ----------
    earlier : Path or None
        The folder of a version that differs from this model at most in its threshold. Its stored
        scores are reused, so that nothing is refitted.
    """

    project: Project
    params: Params
    split: TrainTestSplit
    trained: Trained
    earlier: Path | None = None

    def __post_init__(self) -> None:
        self.model = self.trained.tested
        self.task = self.model.task
        self.evaluation = self.task.evaluation(self.params)
        self.refits = Refits(self.earlier)

    def write(self, folder: Path, context: dict[str, Any]) -> dict[str, Any]:
        """Evaluate the model, replace `folder` with the results, and return the metrics.

        `context` has what the report shows from earlier stages: the data profile, the checks, the
        imputation and the synthetic rows.
        """
        split, model, published = self.split, self.model, self.trained.model
        shutil.rmtree(folder, ignore_errors=True)
        judged = self._judged()
        summary: dict[str, Any] = context | {
            "split": self._describe_split(judged),
            "published": published,
            "imputation": imputation_report(
                published,
                split.training_rows(representative_rows(split.unweighted, split.schema.target)),
                self.params.seed,
            ),
        }
        cohort = self._with_censored(judged.rows)
        read_columns = partial(self._read_columns, cohort, key="evaluate.by")
        importances = self.trained.importances
        summary |= evaluate(
            model, judged, split.first, importances, self.params.evaluate, read_columns, cohort
        )
        metrics = summary["metrics"]
        metrics |= self.trained.metrics
        if is_sampled(split.train):
            weights = np.append(stands_for(split.unweighted), stands_for(split.test))
            metrics["sample"] = {
                "rows": len(weights),
                "left_out": round(weights.sum()) - len(weights),
            }
        if model.schema.site and self.evaluation != "sites":
            left_out = self._by_other_sites().with_sites(model.schema)
            summary["sites"] = sites_of(left_out, self._with_censored(left_out.rows), model.schema)
            summary["plots"]["sites"] = summary["sites"]["table"]
            metrics["sites"] = site_metrics(summary["sites"])
        self._add_baselines(summary, judged)
        self._add_periods(summary, judged)
        if self.trained.is_refitted and "threshold" in metrics:
            metrics |= {"tested_threshold": metrics["threshold"], "threshold": published.threshold}
        served = self._as_served() or judged
        served = served.with_sites(model.schema).take(served.followed)
        metrics["promise"] = make_promise(served, model.schema)
        out_of_fold = judged if split.test.empty else self._in_own_folds
        write_table([self._out_of_fold_table(out_of_fold)], folder / "out_of_fold.csv")
        cohorts = {
            "development": self._with_censored(split.unweighted),
            "test": self._with_censored(split.test),
        }
        if split.cohort is not None and self.evaluation == "holdout":
            cohorts = {"whole cohort": split.cohort} | cohorts
        write_results(folder, model, self.params.data.path, summary, cohorts)
        held_out_rows.save(folder, split, model)
        self.refits.save(folder)
        params_text = io.StringIO()
        YAML().dump(self.params.to_dict(), params_text)
        write_text(folder / "params.yaml", params_text.getvalue())
        description = {
            "identity": model.about["identity"],
            "fit": model.about["fit"],
            "metrics": {name: metrics.get(name) for name in ("roc_auc", "average_precision")},
            "batches": split.batches,
            "recipe": recipe_of(self.project, self.params),
        }
        write_json(folder / STAMP, description)
        return metrics

    def _with_censored(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return the rows, with the censored ones that a split would have put among them.

        Each of those goes with a row that has an outcome: one of its group, or else the last
        before it in a split by time, or else one at random.
        """
        if (cohort := self.split.cohort) is None or rows.empty:
            return rows
        cohort = cohort[(cohort[BATCH] == SUPPLIED) == (rows[BATCH].iloc[0] == SUPPLIED)]
        schema = self.task.schema
        is_known = self.task.codes(cohort) != UNKNOWN
        is_among = pd.Series(cohort.index.isin(rows.index), cohort.index, float).where(is_known)
        if self.split.method == "time":
            in_order = is_among.iloc[np.argsort(cohort[schema.time].to_numpy(), kind="stable")]
            is_among = in_order.ffill().bfill().reindex(cohort.index)
        else:
            at_random = generator(self.params.seed).choice(is_among.dropna(), len(cohort))
            at_random = pd.Series(at_random, cohort.index)
            if schema.group in cohort:
                for sides in (is_among, at_random):
                    is_among = is_among.fillna(
                        sides.groupby(cohort[schema.group]).transform("first")
                    )
            is_among = is_among.fillna(at_random)
        return cohort[is_among == 1]

    @property
    def _has_folds_of_entities(self) -> bool:
        """Whether the figures are from a short panel's own folds, which are not in time."""
        return self.evaluation == "folds" and "periods" in self.model.about

    def _describe_split(self, judged: HeldOutPredictions) -> dict[str, Any]:
        split = self.split
        cohort = (
            split.test if split.cohort is None else split.cohort[split.cohort[BATCH] != SUPPLIED]
        )
        return {
            "without_outcome": int((self.task.codes(cohort) == UNKNOWN).sum()),
            "sites": split.train[site].nunique() if (site := split.schema.site) else 0,
            "evaluation": self.evaluation,
            "method": "entity" if self._has_folds_of_entities else split.method,
            "train": len(split.train),
            "distinct": len(split.unweighted),
            "test": len(judged.rows),
            "set_aside": split.set_aside,
            "refit": len(split.published.train) if self.trained.is_refitted else 0,
            "rounds": judged.rounds if split.test.empty else 0,
            "folds": self.params.split.folds,
            "supplied": self.params.data.test and Path(self.params.data.test).name,
        }

    def _judged(self) -> HeldOutPredictions:
        """Return the predictions behind the figures, each by a fit that never saw its row."""
        split = self.split
        if len(split.test):
            return self.model.predictions_for(split.test, split.test[UNIT].to_numpy())
        if self.evaluation == "sites":
            return self._by_other_sites()
        if self.evaluation == "nested":
            rows = split.training_rows(split.unweighted)
            scores = self.refits.get(
                f"nested-{self.params.split.folds}-{self.params.split.rounds}",
                lambda: {"scores": validation.nested_scores(self.task, self.params, rows)},
            )["scores"]
            predictions = validation.nested_predictions(self.task, self.params, rows, scores)
            return self._of_rows(split.unweighted, predictions)
        if len(np.unique(self._in_own_folds.truth)) < 2:
            raise RarefoldError(
                "The rare rows lie in too few periods to judge the model: one must train a fit, a "
                "later one calibrate it, and a third test it. Add rows, or set split.method to "
                "stratified or grouped if the order of time does not matter."
            )
        return _with_final_head(self._in_own_folds, self.model, split.train)

    def _as_served(self) -> HeldOutPredictions | None:
        """Return the published model's own folds, unless test rows judge that very model."""
        model, table = self.trained.model, self.split.published.train
        assert model.cross_fit is not None
        predictions = model.cross_fit.predictions
        if len(self.split.published.test) or not len(predictions.positions):
            return None
        in_folds = self._of_rows(table, predictions)
        return _with_final_head(in_folds, model, table) if in_folds.truth.any() else None

    @cached_property
    def _in_own_folds(self) -> HeldOutPredictions:
        assert self.model.cross_fit is not None
        return self._of_rows(self.split.train, self.model.cross_fit.predictions)

    def _by_other_sites(self) -> HeldOutPredictions:
        """Return each training row's prediction from a model of the other sites."""
        table = self.split.unweighted
        stored = self.refits.get(
            f"sites-{digest(self.model.about['identity'])}",
            lambda: vars(self._validated(self.params, table, "sites")),
        )
        return replace(self._of_rows(table, OutOfFold(**stored)), by_other_sites=True)

    def _validated(self, params: Params, table: pd.DataFrame, evaluation: str) -> OutOfFold:
        """Fit these parameters on a table's rows, and predict once each that is to be judged."""
        task = self.task
        rows = self.split.training_rows(table)
        if evaluation == "folds":
            return validation.in_own_folds(task, params, rows)
        if evaluation == "nested":
            scores = validation.nested_scores(task, params.changed({"split.rounds": 1}), rows)
            return validation.nested_predictions(task, params, rows, scores)
        if evaluation == "sites":
            folds = validation.site_folds(rows, task.schema)
        else:
            is_test = table.index.isin(self.split.test.index)
            folds = [(np.flatnonzero(~is_test), np.flatnonzero(is_test))]
        return validation.in_outer_folds(task, params, rows, folds)

    def _of_rows(self, table: pd.DataFrame, predictions: OutOfFold) -> HeldOutPredictions:
        """Return predictions with their rows, in the table's order and without weighting copies."""
        positions = predictions.positions
        round_of_entry = pd.Series(positions).groupby(positions).cumcount().to_numpy()
        entries = np.lexsort((positions, round_of_entry))
        entries = entries[~table.index.duplicated()[positions[entries]]]
        rows = table.iloc[np.unique(positions[entries])]
        n_rounds = round_of_entry.max(initial=0) + 1
        units = self.task.cases(rows, rows[UNIT].to_numpy()) if len(rows) else positions
        return HeldOutPredictions(
            rows,
            np.tile(rows[self.task.schema.target], n_rounds),
            np.tile(units, n_rounds),
            predictions.probabilities[entries],
            predictions.predicted[entries],
            self.task.schema.rare,
            predictions.forecasts[entries],
        )

    def _add_baselines(self, summary: dict[str, Any], judged: HeldOutPredictions) -> None:
        """Add the report's comparison of the model with other settings, on the same rows."""
        summary["helped"] = None
        if not (to_fit := baselines_for(self.task, self.params)):
            return
        split = self.split
        train = split.unweighted if self.evaluation in ("nested", "sites") else split.train
        # A sample is small enough, and a part of it would take another fit of the model itself.
        kept = np.arange(len(train))
        if not is_sampled(train):
            kept = stratified_subsample(self.task.codes(train), self.params.seed)
        n_rows = len(kept) if len(kept) < len(train) else None
        if n_rows:
            to_fit[OWN] = self.params
        table = pd.concat([train.iloc[kept], split.test])
        key = digest(joblib.hash(row_hashes(table)), self.evaluation, self.params.split.folds)

        def fit(params: Params) -> Arrays:
            try:
                return vars(self._validated(params, table, self.evaluation))
            except RarefoldError as error:
                if params is self.params:
                    raise
                return {"error": np.array(str(error))}

        jobs = [
            partial(self.refits.get, f"{name}-{key}", partial(fit, params))
            for name, params in to_fit.items()
        ]
        fits = run_fits(jobs, table, "Baselines", self.params.side_by_side, self.params.train.folds)
        results = dict(zip(to_fit, fits, strict=True))
        failed = {name: str(found["error"]) for name, found in results.items() if "error" in found}
        by_name = {OWN: judged.first_round()} | {
            name: self._of_rows(table, OutOfFold(**found))
            for name, found in results.items()
            if name not in failed
        }
        by_name = _on_the_same_rows(by_name)
        own = by_name.pop(OWN).with_sites(self.task.schema)
        own = replace(own, by_other_sites=judged.by_other_sites)
        others = {name: other.take(own.followed) for name, other in by_name.items()}
        remarks = {"failed": failed, "rows": n_rows}
        self.task.add_comparison(summary, own.take(own.followed), others, remarks)

    def _add_periods(self, summary: dict[str, Any], judged: HeldOutPredictions) -> None:
        """Add the dates of the split, a backtest, and the alarms by period."""
        split, schema = self.split, self.task.schema
        if not schema.time:
            return
        summary["metrics"]["periods"] = {
            "train": over_time.first_and_last(split.train, schema),
            "test": over_time.first_and_last(judged.rows, schema),
        }
        if split.method != "time" or not self.task.has_rare_rows:
            return
        assert self.model.cross_fit is not None
        predictions = self.model.cross_fit.predictions
        fold_of_row = np.full(len(split.train), -1)
        fold_of_row[predictions.positions] = predictions.folds
        folds = fold_of_row[(fold_of_row >= 0) & ~split.train.index.duplicated()]
        in_time = folds[:0] if "periods" in self.model.about else np.unique(folds)
        parts = [self._in_own_folds.take(np.flatnonzero(folds == fold)) for fold in in_time]
        parts += [judged] if len(split.test) else []
        if backtest := [over_time.ranking_in_period(part, schema) for part in parts]:
            summary["plots"]["backtest"] = pd.DataFrame(backtest)
        if self._has_folds_of_entities:
            summary["metrics"]["periods_learned"] = self.model.about["periods"]
        summary["plots"]["alarms_by_period"] = over_time.alarms_by_period(judged, schema)
        rule = self.params.train.threshold
        summary["over_limit"] = over_time.alarms_over_limit(judged, schema, rule)

    def _read_columns(self, rows: pd.DataFrame, names: list[str], key: str) -> pd.DataFrame:
        """Return the named columns for these rows, from the data files where necessary."""
        files = files_of(self.project, self.params, self.split)
        return columns_for(rows, names, self.task.schema, files, key)

    def _out_of_fold_table(self, judged: HeldOutPredictions) -> pd.DataFrame:
        """Return `out_of_fold.csv`: each training row's prediction from a fit that left it out."""
        task, rows = self.task, judged.rows
        identifiers = {"row": rows[ROW]}
        if self.split.batches:
            identifiers["batch"] = rows[BATCH]
        if is_sampled(rows):
            identifiers["weight"] = rows[STANDS_FOR]
        if task.schema.id and len(rows):
            with suppress(RarefoldError):  # a training file need not have the id column
                identifiers |= dict(self._read_columns(rows, [task.schema.id], "data.id").items())
        classes = np.array(task.schema.classes, object)
        truth = {"label": classes[rows[task.schema.target]], **task.true_values(rows)}
        columns: dict[str, Array] = {}
        if judged.rounds > 1:
            columns["round"] = np.repeat(np.arange(1, judged.rounds + 1), len(rows))
        columns["prediction"] = classes[judged.predicted]
        columns |= dict(zip(task.forecast_names, judged.forecasts.T, strict=True))
        table = pd.concat([pd.DataFrame(identifiers).assign(**truth)] * judged.rounds)
        return table.assign(**columns, **task.probability_columns(judged.probabilities))


def _with_final_head(
    in_folds: HeldOutPredictions, model: FittedModel, table: pd.DataFrame
) -> HeldOutPredictions:
    """Return `with_published_head` for the own folds of a model of this table."""
    is_judged = table.index.isin(in_folds.rows.index) & ~table.index.duplicated()
    return with_published_head(in_folds, model, np.flatnonzero(is_judged))


def _on_the_same_rows(by_name: dict[str, HeldOutPredictions]) -> dict[str, HeldOutPredictions]:
    """Return each model's predictions for the rows that all of them have judged, in one order."""
    common = by_name[OWN].rows.index
    for predictions in by_name.values():
        common = common[common.isin(predictions.rows.index)]
    return {name: each.take(each.rows.index.get_indexer(common)) for name, each in by_name.items()}


# Writing an evaluation's files: the report, the metrics, the plots' tables and the paper's.

METRICS_FORMAT = 1


def write_results(
    folder: Path,
    model: FittedModel,
    data: str,
    summary: dict[str, Any],
    cohorts: dict[str, pd.DataFrame] | None = None,
) -> None:
    """Write the files from a model's `summary`. `data` names the data file.

    `cohorts` has the conformed rows that `paper/` describes, by name.
    """
    figures = write_report(folder / "report.html", model, data, summary)
    write_equation(folder, summary.get("published", model))
    if cohorts and "performance" in summary:
        write_paper(folder / "paper", model, summary, figures, cohorts)
    for name, points in summary["plots"].items():
        write_table([points], folder / f"plots/{name}.csv")
    write_json(folder / "metrics.json", {"format": METRICS_FORMAT, **summary["metrics"]})
