"""What a report on spectra shows along their axis, and how a monitor does on later background."""

from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array, as_floats, evenly
from rarefold.evaluation.evidence import proportion
from rarefold.evaluation.judged import Judged
from rarefold.model.rare_classifier import RareClassifier
from rarefold.schema.channels import COUNTS, axis_value
from rarefold.schema.schema import Schema
from rarefold.schema.targets.metrics import recall_at
from rarefold.spectra.exposure import exposures_of, usual_live_time

FALSE_ALARM_RATES = (0.001, 0.01)
SURVEY_ROWS, MOST_CLASSES_DRAWN, POINTS = 5_000, 6, 300


def on_labelled_rows(
    model: RareClassifier,
    train: pd.DataFrame,
    judged: Judged,
    lost: dict[tuple[str, ...], float],
) -> dict[str, Any]:
    """`lost` is the importance of each band of channels."""
    schema = model.schema_
    axis = pd.Series(_axis(schema), schema.channels)
    truth, score = judged.truth, judged.risk
    recalls = {rate: recall_at(rate, truth, score) for rate in FALSE_ALARM_RATES}
    return {
        "treatment": model.describe_spectrum(),
        "importance": [
            (axis[names[0]], axis[names[-1]], share)
            for names, share in lost.items()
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
    values = np.array([axis_value(name) for name in schema.channels])
    return values if (np.diff(values) > 0).all() else np.arange(len(values), dtype=np.float64)


def _excess(schema: Schema, train: pd.DataFrame) -> pd.DataFrame:
    """Each rare class's mean less the usual one's, in the usual rows' standard deviations."""
    usual_time, codes = usual_live_time(train, schema.live_time), train[schema.target].to_numpy()

    def spectra(chosen: Array) -> pd.DataFrame:
        rows = train.iloc[np.flatnonzero(chosen)[evenly(int(chosen.sum()), SURVEY_ROWS)]]
        exposures = exposures_of(rows, schema.live_time, usual_time)
        return pd.DataFrame(as_floats(rows[schema.channels]) / exposures[:, None])

    usual = spectra(~np.isin(codes, schema.rare))
    # A channel that is nearly always empty would make one count look enormous.
    unit = usual.std().clip(lower=0.5 if schema.spectrum == COUNTS else 1e-12)
    excess = {
        schema.classes[code]: (spectra(codes == code).mean() - usual.mean()) / unit
        for code in schema.rare[:MOST_CLASSES_DRAWN]
    }
    return pd.DataFrame(excess).set_axis(_axis(schema))


def on_background(model: RareClassifier, test: pd.DataFrame, units: Array) -> dict[str, Any]:
    """For a model that has seen no rare row, and so can be judged only by its false alarms."""
    shares = model.probabilities(test)
    limit, asked_rate = model.alarm_limit
    false_alarms = proportion(model.decide(shares) == 1, units)
    assert false_alarms is not None
    levels = np.sort(shares[:, 1])[::-1]
    rates = pd.DataFrame(
        {"threshold": levels, "false_alarm_rate": np.arange(1, len(levels) + 1) / len(levels)}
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
