"""What the test rows say: how much is caught, and how sure a difference is."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from rarefold.evaluation.judged import Judged
from rarefold.metrics import one_against_rest
from rarefold.numerics import Array, generator

Z_95 = 1.959964
RESAMPLES = 400
ENOUGH_RARE_ROWS = 30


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
    """How often each row is drawn, when whole units are drawn with replacement."""
    rng, unit = generator(seed), pd.factorize(units)[0]
    size = unit.max() + 1
    for _ in range(count):
        yield np.bincount(rng.integers(size, size=size), minlength=size)[unit].astype(float)


class Ranking:
    """ROC AUC and average precision under any row weights, with the sorting done once."""

    def __init__(self, codes: Array, scores: Array) -> None:
        self.sides = [
            (truth, np.unique(-score, return_inverse=True)[1])
            for _, truth, score in one_against_rest(codes, scores)
        ]

    def __call__(self, weights: Array) -> Array:
        found = []
        for truth, level in self.sides:
            everyone = np.bincount(level, weights)
            rare = np.bincount(level[truth], weights[truth], len(everyone))
            caught, others = rare.cumsum(), everyone - rare
            if caught[-1] > 0 and others.sum() > 0:
                area = others @ (caught - rare / 2) / others.sum()
                precision = rare @ (caught / np.maximum(everyone.cumsum(), 1e-12))
                found.append(np.array([area, precision]) / caught[-1])
        return np.mean(found, axis=0) if found else np.full(2, np.nan)


def paired_differences(
    codes: Array, units: Array, ours: Array, others: list[Array], seed: int
) -> list[dict[str, Any]]:
    """Each other model's scores, and ours less theirs, with 95% intervals from resampled units."""
    rankings = [Ranking(codes, scores) for scores in (ours, *others)]
    draws = resampled_weights(units, RESAMPLES, seed)
    resampled = np.array([[ranking(weights) for ranking in rankings] for weights in draws])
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
