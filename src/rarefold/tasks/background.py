"""The task of monitoring spectra from background alone, with no example of a rare class."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array
from rarefold.parameters.params import Params, Threshold, flattened
from rarefold.schema.schema import Schema
from rarefold.schema.source import Source
from rarefold.schema.splits import Fold, TrainingRows
from rarefold.spectra.detector import TAIL_ROWS
from rarefold.steps.heads import AlarmLimit, Head
from rarefold.steps.spectrum_checks import DetectorScorer, SpectraOnly, detector_for
from rarefold.tasks.base import Task

BESIDE_BACKGROUND = "with background alone, only the channels are used"


class BackgroundTask(Task):
    """Every row is background, and the model raises an alarm for a spectrum unlike them."""

    kind = "background"
    label_type = None
    has_rare_rows = False
    # A monitor must keep its false-alarm rate on later background, so it is tested on that.
    keeps_row_order = True
    # The detector takes the false-alarm rate too, and warns when it has too few rows for it.
    head_keys = ()

    @classmethod
    def define(cls, schema: Schema, source: Source) -> Schema:
        roles = source.roles
        has_several_labels = roles.target and source.table[roles.target].nunique() > 1
        if roles.cut or roles.positive or has_several_labels:
            raise RarefoldError(
                "data.background says that every row is background, and yet there is a rare class. "
                "Leave its rows out, or set data.background to false to learn from them."
            )
        if not schema.spectrum:
            raise RarefoldError(
                "data.background needs spectra, and no channels were found. If the columns of "
                "numbers are channels, set data.spectrum to true."
            )
        used = {*schema.channels, schema.live_time}
        unused = [name for name in schema.columns if name not in used]
        return replace(
            schema,
            target_kind=cls.kind,
            columns={name: column for name, column in schema.columns.items() if name in used},
            left_out=schema.left_out | dict.fromkeys(unused, BESIDE_BACKGROUND),
            classes=["background", "alarm"],
        )

    @property
    def training_classes(self) -> list[str]:
        return self.schema.classes[:1]

    def encode(self, table: pd.DataFrame) -> dict[str, pd.Series]:
        return {self.schema.target: pd.Series(np.zeros(len(table), np.int64))}

    def evaluation(self, params: Params) -> str:
        """Return "holdout" in place of "folds", since the detector has none of the model's."""
        if params.split.evaluation == "cross_validation":
            raise RarefoldError(
                "split.evaluation is cross_validation, which cannot go with background alone. Set "
                "it to holdout."
            )
        return "file" if params.data.test else "holdout"

    def folds(self, params: Params, rows: TrainingRows) -> list[Fold]:
        """Return none. The detector holds out consecutive periods by itself."""
        return []

    def final_steps(self, params: Params, rows: TrainingRows, given: Any) -> tuple[Any, Any]:
        _refuse_keys_that_need_labels(params)
        rule = self.threshold_rule(params, rows)
        if rule.rule != "false_alarm_rate" or not 0 < rule.max_false_alarm_rate <= 0.5:
            raise RarefoldError(
                "With background alone, train.threshold.rule must be false_alarms_per, or "
                "false_alarm_rate with a rate above 0 and at most 0.5."
            )
        schema = self.schema
        detector = detector_for(schema, rule.max_false_alarm_rate, params.train.spectra.resolution)
        return SpectraOnly(schema.channels, schema.live_time), DetectorScorer(detector)

    def can_fit_head(self, codes: Array) -> bool:
        return len(codes) > TAIL_ROWS

    def fit_head(
        self, params: Params, rule: Threshold, scores: Array, rows: TrainingRows, positions: Array
    ) -> Head:
        return AlarmLimit.fit(scores, rule.max_false_alarm_rate)

    def review(self, head: Head, rule: Threshold, rows: TrainingRows, codes: Array) -> None:
        """Say nothing: the detector has warned if its rows were too few."""

    def probability_columns(self, probabilities: Array) -> dict[str, Array]:
        """Return the fraction of background that scores lower, as there is no rare row's chance."""
        return {"background_below": probabilities[:, 1]}

    def baselines(self, params: Params, every: bool) -> dict[str, dict[str, str]]:
        return {}

    def check_update(self, params: Params) -> None:
        raise RarefoldError(
            "An update is evaluated on rare rows, and this project has only background. Add the "
            "new spectra to data.path, and run `rarefold run`."
        )

    def check_compare(self) -> None:
        raise RarefoldError(
            "Methods are compared on rare rows, and this project has only background."
        )

    def metrics(
        self,
        codes: Array,
        probabilities: Array,
        predicted: Array,
        beta: float = 1.0,
        weights: Array | None = None,
    ) -> dict[str, Any]:
        """Return only the false-alarm rate, since every row is background."""
        return {"false_alarm_rate": float(predicted.mean())}


def _refuse_keys_that_need_labels(params: Params) -> None:
    """Raise if a key of `train` or `oversample` is set that a detector would ignore."""
    usable = {
        "train.threshold": params.train.threshold.model_dump(),
        "train.spectra.resolution": params.train.spectra.resolution,
    }
    allowed = flattened(Params().changed(usable).to_dict())
    for key, value in flattened(params.to_dict()).items():
        needs_labels = key.startswith(("train.", "oversample."))
        if needs_labels and not key.endswith(".options") and value != allowed[key]:
            raise RarefoldError(f"{key} needs rare rows, and data.background says there are none.")
