"""Evaluating models of spectra: importance along the axis, and false alarms on background."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d, median_filter
from scipy.signal import find_peaks, peak_widths

from rarefold._core.numerics import Array, as_floats, evenly
from rarefold.metrics.classification import recall_at
from rarefold.metrics.intervals import proportion, ranking_intervals
from rarefold.metrics.predictions import HeldOutPredictions
from rarefold.model.answers import log_probabilities, pooled
from rarefold.model.fitted import FittedModel
from rarefold.schema.channels import COUNTS, axis_value, gaps_interpolated
from rarefold.schema.schema import Schema
from rarefold.spectra.exposure import exposures_of, median_live_time
from rarefold.steps.heads import AlarmLimit

# The report gives the recall at each of these false-alarm rates.
FALSE_ALARM_RATES = (0.001, 0.01)
# A class's mean spectrum is taken over at most this many rows, to save time.
SUBSAMPLE_ROWS = 5_000
# More curves would crowd a figure, and more points would only enlarge its file.
MAX_CLASSES_DRAWN = 6
POINTS = 300
# A class's bands come from at most this many of its rows, and of the majority class's.
BAND_ROWS = 300
# A band must stand this many standard errors from the majority class, and have this fraction of the
# clearest band's height. A class shows at most so many.
MIN_BAND_SIGNIFICANCE = 4.0
MIN_BAND_HEIGHT = 0.15
MAX_BANDS = 5
# A running median over this fraction of the axis is taken for the baseline under the bands.
BASELINE_WINDOW = 1 / 6


def on_labelled_rows(
    model: FittedModel,
    train: pd.DataFrame,
    judged: HeldOutPredictions,
    lost: dict[tuple[str, ...], float],
) -> dict[str, Any]:
    """Return the report's extra results for a classifier of spectra.

    They are the importance along the axis, each rare class's bands and excess, the figures by
    sample, and the recall at fixed false-alarm rates. `lost` has each band's importance.
    """
    schema = model.schema
    axis = pd.Series(_axis(schema), schema.channels)
    truth = judged.truth
    risk = judged.risk
    recalls = {rate: recall_at(rate, truth, risk) for rate in FALSE_ALARM_RATES}
    by_sample = figures_by_sample(model, judged)
    metrics: dict[str, Any] = {
        # A key with a dot in it could not be named to DVC.
        f"recall_at_1_false_alarm_in_{round(1 / rate)}": recall
        for rate, recall in recalls.items()
    }
    if by_sample and not by_sample["mixed"]:
        metrics["by_sample"] = {
            "samples": by_sample["samples"],
            "roc_auc": by_sample["roc_auc"]["value"],
            "recall": by_sample["caught"]["share"],
            "false_alarm_rate": by_sample["false_alarms"]["share"],
        }
    return {
        "treatment": str(model.steps.encoder.spectrum_),
        "importance": [
            (axis[names[0]], axis[names[-1]], importance)
            for names, importance in lost.items()
            if names[0] in axis
        ],
        "excess": _excess(schema, train),
        "recalls": recalls,
        "ordinary_rows": int((~truth).sum()) // judged.rounds,
        "bands": class_bands(schema, train),
        "by_sample": by_sample,
        "metrics": metrics,
    }


def class_bands(schema: Schema, train: pd.DataFrame) -> dict[str, list[dict[str, Any]]]:
    """Return for each rare class the bands in which it differs most clearly from the majority.

    A band has its "centre", "start" and "end" on the axis, and "is_higher". Each spectrum's own
    baseline is taken off first, and the replicates of a group count as one spectrum.
    """
    typical_time = median_live_time(train, schema.live_time)
    codes = train[schema.target].to_numpy()
    axis = _axis(schema)
    window = int(BASELINE_WINDOW * len(axis)) | 1

    def moments(mask: Array) -> tuple[Array, Array, int]:
        rows = train.iloc[np.flatnonzero(mask)[evenly(int(mask.sum()), BAND_ROWS)]]
        spectra = gaps_interpolated(as_floats(rows[schema.channels]))
        spectra /= exposures_of(rows, schema.live_time, typical_time)[:, None]
        if schema.spectrum != COUNTS:
            # The median of three passes over most cosmic spikes.
            spectra = median_filter(spectra, (1, 3), mode="nearest")
        spectra = gaussian_filter1d(spectra, 1)
        spectra -= [median_filter(row, window, mode="nearest") for row in spectra]
        if schema.group and schema.group in rows and rows[schema.group].nunique() > 2:
            spectra = pd.DataFrame(spectra).groupby(rows[schema.group].to_numpy()).mean().to_numpy()
        return spectra.mean(axis=0), spectra.var(axis=0), len(spectra)

    majority_mean, variance, n_majority = moments(~np.isin(codes, schema.rare))
    variance = np.maximum(variance, 0.1 * np.median(variance)) + 1e-300
    bands = {}
    for code in np.intersect1d(schema.rare, codes):
        mean, _, n_rows = moments(codes == code)
        scores = (mean - majority_mean) / np.sqrt(variance * (1 / n_rows + 1 / n_majority))
        # A source only adds counts.
        heights = np.maximum(scores, 0) if schema.spectrum == COUNTS else np.abs(scores)
        lowest = max(MIN_BAND_SIGNIFICANCE, MIN_BAND_HEIGHT * heights.max())
        peaks = find_peaks(heights, prominence=lowest)[0]
        peaks = np.sort(peaks[np.argsort(-heights[peaks])][:MAX_BANDS])
        starts, ends = np.interp(peak_widths(heights, peaks)[2:], np.arange(len(axis)), axis)
        bands[schema.classes[code]] = [
            {"centre": axis[peak], "start": start, "end": end, "is_higher": scores[peak] > 0}
            for peak, start, end in zip(peaks, starts, ends, strict=True)
        ]
    return bands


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


def on_background(model: FittedModel, judged: HeldOutPredictions) -> dict[str, Any]:
    """Return the report's results for a background-only model: its false alarms on test rows."""
    assert isinstance(model.head, AlarmLimit)
    probabilities = judged.probabilities
    false_alarms = proportion(judged.alarms, judged.units)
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
            "false_alarm_rate_asked": model.head.rate,
        },
        "false_alarms": false_alarms,
        "scores": model.scores(judged.rows),
        "limit": model.head.limit,
        # DVC's plots name these columns. Those that need rare rows stay empty.
        "plots": {
            "thresholds": rates,
            "calibration": pd.DataFrame(
                {"predicted": rates["threshold"], "observed": 1 - rates["false_alarm_rate"]}
            ),
        },
    }


# A model's figures when each group's rows are replicates of one sample, and get one answer.


def figures_by_sample(model: FittedModel, judged: HeldOutPredictions) -> dict[str, Any] | None:
    """Return the figures of the answers that `predict --by` gives, or None without replicates.

    A group that holds several classes is no sample. "mixed" counts those, and if there are any the
    result has no figures, since parting a group by its labels would use them.
    """
    group = model.schema.group
    if not group or group not in judged.rows:
        return None
    # A row without a group is a sample of its own.
    numbers = pd.factorize(judged.rows[group])[0]
    numbers = np.where(numbers < 0, -1 - np.arange(len(numbers)), numbers)
    distinct, sample_of_row = np.unique(numbers, return_inverse=True)
    if len(distinct) == len(numbers):
        return None
    rounds = np.repeat(np.arange(judged.rounds), len(numbers))
    keys = [rounds, np.tile(sample_of_row, judged.rounds)]
    n_classes = pd.Series(judged.codes).groupby(keys).nunique()
    result = {"group": group, "samples": len(distinct), "mixed": int((n_classes[0] > 1).sum())}
    if result["mixed"]:
        return result

    codes, units = (
        pd.Series(values).groupby(keys).first().to_numpy()
        for values in (judged.codes, judged.units)
    )
    logs = pd.DataFrame(log_probabilities(judged.probabilities))
    probabilities = pooled(logs.groupby(keys).mean().to_numpy())
    is_rare = np.isin(codes, judged.rare)
    alarms = np.isin(model.decide(probabilities), judged.rare)
    caught = proportion(alarms[is_rare], units[is_rare])
    false_alarms = proportion(alarms[~is_rare], units[~is_rare])
    if caught is None or false_alarms is None:
        return None
    auc = ranking_intervals(codes, probabilities, units)["roc_auc"]
    return result | {"roc_auc": auc, "caught": caught, "false_alarms": false_alarms}
