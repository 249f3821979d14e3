"""Adding what the rows' times show to the evaluation of a project's model."""

from typing import Any

import numpy as np
import pandas as pd

from rarefold.evaluation import periods
from rarefold.evaluation.judged import HeldOutPredictions
from rarefold.model.folds import default_folds
from rarefold.parameters.params import Params
from rarefold.project.data.split import TrainTestSplit
from rarefold.project.run.fits import Fit
from rarefold.schema.targets.metrics import ranking


def add_evidence_over_time(
    summary: dict[str, Any],
    split: TrainTestSplit,
    tested: Fit,
    judged: HeldOutPredictions,
    params: Params,
) -> None:
    """Add the dates of the split, a backtest, and the alarms by period to `summary`, in place."""
    schema = split.schema
    if not schema.time:
        return
    metrics = summary["metrics"]
    metrics["periods"] = {
        "train": periods.first_and_last(split.train, schema),
        "test": periods.first_and_last(judged.rows, schema),
    }
    if split.without_labels is not None:
        rows = split.test.assign(**dict(split.without_labels.items()))
        metrics["without_new_labels"] = ranking(judged.codes, tested.model.probabilities(rows))
    if split.method != "time" or not schema.target_type.has_rare_rows:
        return
    summary["plots"]["backtest"] = _backtest(split, tested, judged, params)
    summary["plots"]["alarms_by_period"] = periods.alarms_by_period(judged, schema)
    summary["over_limit"] = periods.alarms_over_limit(judged, schema, params.train.threshold)


def _backtest(
    split: TrainTestSplit, tested: Fit, judged: HeldOutPredictions, params: Params
) -> pd.DataFrame:
    """Return the ranking in each forward fold's period and in the test, each by an earlier fit."""
    schema = split.schema
    records = []
    if tested.held_out is not None:
        scored = tested.held_out.positions
        probabilities = tested.model.calibrate(tested.held_out.scores)
        # A fold's model that has gone on to learn later batches is no longer earlier than its rows.
        has_learned_later = tested.model.about_.get("learned_later")
        rows = split.train
        folds = (
            [] if has_learned_later else default_folds(params, schema, split.training_rows(rows))
        )
        for _, test in folds:
            in_fold = np.isin(scored, test) & ~rows.index.duplicated()[scored]
            period = rows.iloc[scored[in_fold]]
            records.append(periods.ranking_in_period(period, probabilities[in_fold], schema))
    records.append(periods.ranking_in_period(judged.rows, judged.probabilities, schema))
    return pd.DataFrame(records)
