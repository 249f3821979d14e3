"""What the test rows say: how much is caught, and how sure a difference is."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csc_array

from rarefold._core.numerics import Array, generator
from rarefold.evaluation.judged import Judged
from rarefold.schema.targets.metrics import one_against_rest

Z_95 = 1.959964
RESAMPLES = 400
ENOUGH_RARE_ROWS = 30
WEIGHTS_AT_ONCE = 500_000
TINY = 1e-12


def wilson(share: Any, count: Any) -> tuple[Any, Any]:
    """A 95% interval for a proportion, sound at 0 and 1 too."""
    centre, scale = share + Z_95**2 / (2 * count), 1 + Z_95**2 / count
    half = Z_95 * np.sqrt(share * (1 - share) / count + (Z_95 / (2 * count)) ** 2)
    return np.clip((centre - half) / scale, 0, share), np.clip((centre + half) / scale, share, 1)


def proportion(hits: Array, units: Array) -> dict[str, Any] | None:
    """The share of hits. Rows of one unit that agree count as less than separate rows."""
    if not len(hits):
        return None
    share, unit = float(hits.mean()), pd.factorize(units)[0]
    variance = (np.bincount(unit, hits - share) ** 2).sum() / len(hits) ** 2
    worth = min(len(hits), share * (1 - share) / variance) if variance > 1e-18 else unit.max() + 1
    low, high = wilson(share, worth)
    return {
        "share": share,
        "low": float(low),
        "high": float(high),
        "hits": int(hits.sum()),
        "of": len(hits),
    }


def verdicts(judged: Judged, classes: list[str]) -> list[dict[str, Any]]:
    """For each rare class: how many are caught, and at how many false alarms."""
    found, units = [], judged.units
    for code in judged.rare:
        truth, flagged = judged.codes == code, judged.predicted == code
        found.append(
            {
                "label": classes[code],
                "rows": int(truth.sum()) // judged.rounds,
                "caught": proportion(flagged[truth], units[truth]),
                "false_alarms": proportion(flagged[~truth], units[~truth]),
                "alarms_right": proportion(truth[flagged], units[flagged]),
                "too_few": len(np.unique(units[truth])) < ENOUGH_RARE_ROWS,
            }
        )
    return found


def resampled_weights(units: Array, count: int, seed: int) -> Iterator[Array]:
    """How often each row is drawn, when whole units are drawn with replacement.

    Each array has a column for each of several draws.
    """
    rng, unit = generator(seed), pd.factorize(units)[0]
    size, at_once = unit.max() + 1, max(1, WEIGHTS_AT_ONCE // len(unit))
    for done in range(0, count, at_once):
        draws = [rng.integers(size, size=size) for _ in range(min(at_once, count - done))]
        counts = np.column_stack([np.bincount(draw, minlength=size) for draw in draws])
        yield counts[unit].astype(float)


class Ranking:
    """ROC AUC and average precision under any row weights, with the sorting done once."""

    def __init__(self, codes: Array, scores: Array) -> None:
        self.sides = [_by_step(truth, score) for _, truth, score in one_against_rest(codes, scores)]

    def __call__(self, weights: Array) -> Array:
        """Both measures, or both for each column of weights. They are NaN with only one class."""
        total, measured = np.zeros((2, *weights.shape[1:])), np.zeros(weights.shape[1:])
        for rare_rows, other_rows in self.sides:
            rare, others = rare_rows @ weights, other_rows @ weights
            caught, false_alarms = rare.cumsum(axis=0), others.cumsum(axis=0)
            has_both = (caught[-1] > 0) & (false_alarms[-1] > 0)
            area = (others * (caught - rare / 2)).sum(axis=0) / np.maximum(false_alarms[-1], TINY)
            precision = (rare * caught / np.maximum(caught + false_alarms, TINY)).sum(axis=0)
            total += has_both * np.array([area, precision]) / np.maximum(caught[-1], TINY)
            measured += has_both
        return (total / np.where(measured, measured, np.nan)).T


def _by_step(truth: Array, score: Array) -> tuple[csc_array, csc_array]:
    """Matrices that sum the rare rows' weights, and the others', from the highest score down.

    Each rare row's score is a step, and all the scores between two of them are one step.
    """
    levels, rows = np.unique(-score[truth]), len(truth)
    step = np.searchsorted(levels, -score, "left") + np.searchsorted(levels, -score, "right")
    rare, others = (
        csc_array((side.astype(float), step, np.arange(rows + 1)), (2 * len(levels) + 1, rows))
        for side in (truth, ~truth)
    )
    return rare, others


def paired_differences(
    codes: Array, units: Array, ours: Array, others: list[Array], seed: int
) -> list[dict[str, Any]]:
    """Each other model's scores, and ours less theirs, with 95% intervals from resampled units."""
    rankings = [Ranking(codes, scores) for scores in (ours, *others)]
    draws = resampled_weights(units, RESAMPLES, seed)
    by_batch = [np.stack([ranking(weights) for ranking in rankings], axis=1) for weights in draws]
    resampled = np.concatenate(by_batch)
    whole = np.array([ranking(np.ones(len(codes))) for ranking in rankings])
    low, high = np.nanquantile(resampled[:, :1] - resampled, [0.025, 0.975], axis=0)
    return [
        {
            name: {
                "value": float(whole[model, slot]),
                "gain": float(whole[0, slot] - whole[model, slot]),
                "low": float(low[model, slot]),
                "high": float(high[model, slot]),
            }
            for slot, name in enumerate(("roc_auc", "average_precision"))
        }
        for model in range(len(rankings))
    ]
