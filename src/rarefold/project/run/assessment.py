"""Judging a project's model, and writing all that its version will hold beside the model."""

import io
import shutil
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from ruamel.yaml import YAML

from rarefold._core.errors import RarefoldError
from rarefold._core.files import digest, write_json, write_text
from rarefold._core.numerics import Array
from rarefold.evaluation import baselines
from rarefold.evaluation.judged import Judged, judged_in_folds
from rarefold.evaluation.summary import evaluate
from rarefold.model import nested
from rarefold.model.held_out import HeldOut
from rarefold.model.live import STAMP
from rarefold.model.rare_classifier import RareClassifier
from rarefold.parameters.params import Params
from rarefold.project.data import held_out_rows
from rarefold.project.data.row_files import columns_for, files_of
from rarefold.project.data.rows import BATCH, ROW
from rarefold.project.data.split import UNIT, TrainTestSplit
from rarefold.project.layout import Project
from rarefold.project.recipe import recipe_of
from rarefold.project.run.refits import Refits, save_held_out
from rarefold.reading.write import write_table
from rarefold.report.model import write_report
from rarefold.schema.repeats import row_hashes

METRICS_FORMAT = 1


@dataclass
class Assessment:
    """`held_out` has the training rows' scores in the model's own folds.

    `earlier` is the folder of a version with the same fit, whose refitted scores are used again.
    """

    project: Project
    params: Params
    split: TrainTestSplit
    model: RareClassifier
    held_out: HeldOut | None
    earlier: Path | None = None

    def write(self, folder: Path, context: dict[str, Any]) -> dict[str, Any]:
        """Returns the metrics. `context` has the profile, checks, imputation and synthetic rows."""
        split, model, self.refits = self.split, self.model, Refits(self.earlier)
        shutil.rmtree(folder, ignore_errors=True)
        summary = context | {"split": self._about_split()}
        judged = self._judged()
        read_columns = partial(self._columns, self._rows, key="evaluate.by")
        wanted = self.params.evaluate
        summary |= evaluate(model, judged, split.first, self._rows, wanted, read_columns)
        has_baselines = wanted.baselines and model.schema_.target_type.has_rare_rows
        summary["helped"] = self._what_helped() if has_baselines else None
        write_table([self._out_of_fold(judged)], folder / "out_of_fold.csv")
        write_results(folder, model, self.params.data.path, summary)
        held_out_rows.save(folder, split, model, self.held_out)
        save_held_out(self.held_out, folder)
        self.refits.save(folder)
        YAML().dump(self.params.to_dict(), text := io.StringIO())
        write_text(folder / "params.yaml", text.getvalue())
        described = {
            **{name: model.about_[name] for name in ("identity", "fit")},
            "metrics": {
                name: summary["metrics"].get(name) for name in ("roc_auc", "average_precision")
            },
            "batches": split.batches,
            "recipe": recipe_of(self.project, self.params),
        }
        write_json(folder / STAMP, described)
        return summary["metrics"]

    @property
    def _is_in_folds(self) -> bool:
        return self.split.test.empty

    @property
    def _rows(self) -> pd.DataFrame:
        """Those that the figures are about."""
        return self.split.unweighted if self._is_in_folds else self.split.test

    def _about_split(self) -> dict[str, Any]:
        split, wanted = self.split, self.params.split
        return {
            "method": split.method,
            "train": len(split.train),
            "test": len(self._rows),
            "set_aside": split.set_aside,
            "rounds": wanted.rounds if self._is_in_folds else 0,
            "supplied": self.params.data.test and Path(self.params.data.test).name,
        }

    def _nested_scores(self) -> Array:
        wanted = self.params.split

        def work() -> dict[str, Array]:
            rows = self.split.training_rows(self.split.unweighted)
            return {"scores": nested.nested_scores(self.params, self.split.schema, rows)}

        return self.refits.get(f"nested-{wanted.folds}-{wanted.rounds}", work)["scores"]

    def _judged(self) -> Judged:
        if not self._is_in_folds:
            return Judged.by(self.model, self._rows, self._rows[UNIT].to_numpy())
        self.nested, rows = self._nested_scores(), self.split.training_rows(self._rows)
        return judged_in_folds(self.model, self.params, rows, self.nested)

    def _columns(self, rows: pd.DataFrame, names: list[str], key: str) -> pd.DataFrame:
        files = files_of(self.project, self.params, self.split)
        return columns_for(rows, names, self.model.schema_, files, key)

    def _what_helped(self) -> dict[str, Any]:
        model, rows = self.model, self.split.training_rows(self._rows)
        if self._is_in_folds:
            fold = nested.fold_numbers(rows, self.params, model.schema_.classes, 0)
            order, numbers = np.argsort(fold, kind="stable"), range(fold.max() + 1)
            pairs = [
                (rows.take(np.flatnonzero(fold != at)), rows.take(np.flatnonzero(fold == at)))
                for at in numbers
            ]
        else:
            order, pairs = (
                np.arange(len(rows)),
                [(self.split.training_rows(self.split.train), rows)],
            )

        def work() -> dict[str, Array]:
            if self._is_in_folds:
                return baselines.baseline_scores(model, pairs, self.nested[0, fold[order], order])
            own = None if model.about_.get("learned_later") else model.scores(rows.X)
            return baselines.baseline_scores(model, pairs, own)

        name = f"baselines-{digest(joblib.hash((row_hashes(rows.X), order)), len(pairs))}"
        return baselines.what_helped(
            self.refits.get(name, work), rows.codes[order], rows.units[order]
        )

    def _out_of_fold(self, judged: Judged) -> pd.DataFrame:
        """Each training row's answer from a model that was fitted without it."""
        model, schema = self.model, self.model.schema_
        if self._is_in_folds:
            rows, probabilities, predicted = self._rows, judged.probabilities, judged.predicted
        else:
            assert self.held_out is not None
            at, first = np.unique(
                self.split.train.index[self.held_out.positions], return_index=True
            )
            rows = self.split.unweighted.loc[at]
            probabilities = model.calibrate(self.held_out.scores[first])
            predicted = model.decide(probabilities)
        known, classes = {"row": rows[ROW]}, np.array(schema.classes, object)
        known |= {"batch": rows[BATCH]} if self.split.batches else {}
        with suppress(RarefoldError):  # only the files that are scored need have the id
            known |= dict(self._columns(rows, [schema.id] if schema.id else [], "data.id").items())
        rounds = len(predicted) // len(rows)
        table = pd.concat([pd.DataFrame(known).assign(label=classes[rows[schema.target]])] * rounds)
        answers = {"round": np.repeat(np.arange(1, rounds + 1), len(rows))} if rounds > 1 else {}
        answers["prediction"] = classes[predicted]
        return table.assign(**answers, **schema.probability_columns(probabilities))


def write_results(
    folder: Path,
    model: RareClassifier,
    data: str,
    summary: dict[str, Any],
) -> None:
    write_report(folder / "report.html", model, data, summary)
    for name, points in summary["plots"].items():
        write_table([points], folder / f"plots/{name}.csv")
    write_json(folder / "metrics.json", {"format": METRICS_FORMAT, **summary["metrics"]})
