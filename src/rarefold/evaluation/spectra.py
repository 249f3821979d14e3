"""Evaluating models of spectra: importance along the axis, and false alarms on background."""

from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array, as_floats, evenly
from rarefold.evaluation.evidence import proportion
from rarefold.evaluation.judged import HeldOutPredictions
from rarefold.model.rare_classifier import RareClassifier
from rarefold.schema.channels import COUNTS, axis_value
from rarefold.schema.schema import Schema
from rarefold.schema.targets.metrics import recall_at
from rarefold.spectra.exposure import exposures_of, median_live_time

# The report gives the recall at each of these false-alarm rates.
FALSE_ALARM_RATES = (0.001, 0.01)
# A class's mean spectrum is taken over at most this many rows, to save time.
SUBSAMPLE_ROWS = 5_000
# More curves would crowd a figure, and more points would only enlarge its file.
MAX_CLASSES_DRAWN = 6
POINTS = 300


def on_labelled_rows(
    model: RareClassifier,
    train: pd.DataFrame,
    judged: HeldOutPredictions,
    lost: dict[tuple[str, ...], float],
) -> dict[str, Any]:
    """Return the report's extra results for a classifier of spectra.

    They are the importance along the axis, each rare class's excess over the majority class, and
    the recall at fixed false-alarm rates. `lost` has each band's permutation importance.
    """
    schema = model.schema_
    axis = pd.Series(_axis(schema), schema.channels)
    truth = judged.truth
    risk = judged.risk
    recalls = {rate: recall_at(rate, truth, risk) for rate in FALSE_ALARM_RATES}
    return {
        "treatment": model.describe_spectrum(),
        "importance": [
            (axis[names[0]], axis[names[-1]], importance)
            for names, importance in lost.items()
            if names[0] in axis
        ],
        "excess": _excess(schema, train),
        "recalls": recalls,
        "ordinary_rows": int((~truth).sum()) // judged.rounds,
        # A key with a dot in it could not be named to DVC.
        "metrics": {
            f"recall_at_1_false_alarm_in_{round(1 / rate)}": recall
            for rate, recall in recalls.items()
        },
    }


def _axis(schema: Schema) -> Array:
    """Return the channels' axis values, or their positions if the names give no rising axis."""
    values = np.array([axis_value(name) for name in schema.channels])
    return values if (np.diff(values) > 0).all() else np.arange(len(values), dtype=np.float64)


def _excess(schema: Schema, train: pd.DataFrame) -> pd.DataFrame:
    """Return each rare class's mean spectrum minus that of the majority class, standardised.

    The unit is the standard deviation of each channel in the majority class.
    """
    typical_time = median_live_time(train, schema.live_time)
    codes = train[schema.target].to_numpy()

    def spectra(mask: Array) -> pd.DataFrame:
        rows = train.iloc[np.flatnonzero(mask)[evenly(int(mask.sum()), SUBSAMPLE_ROWS)]]
        exposures = exposures_of(rows, schema.live_time, typical_time)
        return pd.DataFrame(as_floats(rows[schema.channels]) / exposures[:, None])

    majority = spectra(~np.isin(codes, schema.rare))
    # A channel that is nearly always empty would make one count look enormous.
    std = majority.std().clip(lower=0.5 if schema.spectrum == COUNTS else 1e-12)
    excess = {
        schema.classes[code]: (spectra(codes == code).mean() - majority.mean()) / std
        for code in schema.rare[:MAX_CLASSES_DRAWN]
    }
    return pd.DataFrame(excess).set_axis(_axis(schema))


def on_background(model: RareClassifier, test: pd.DataFrame, units: Array) -> dict[str, Any]:
    """Return the report's results for a background-only model: its false alarms on test rows."""
    probabilities = model.probabilities(test)
    limit, asked_rate = model.alarm_limit
    false_alarms = proportion(model.decide(probabilities) == 1, units)
    assert false_alarms is not None
    thresholds = np.sort(probabilities[:, 1])[::-1]
    rates = pd.DataFrame(
        {
            "threshold": thresholds,
            "false_alarm_rate": np.arange(1, len(thresholds) + 1) / len(thresholds),
        }
    )
    rates = rates.iloc[evenly(len(rates), POINTS)].assign(recall=np.nan, precision=np.nan)
    return {
        "page": "detector",
        "metrics": {
            "false_alarm_rate": false_alarms["share"],
            "false_alarm_rate_asked": asked_rate,
        },
        "false_alarms": false_alarms,
        "scores": model.scores(test),
        "limit": limit,
        # DVC's plots name these columns. Those that need rare rows stay empty.
        "plots": {
            "thresholds": rates,
            "calibration": pd.DataFrame(
                {"predicted": rates["threshold"], "observed": 1 - rates["false_alarm_rate"]}
            ),
        },
    }
