"""What reviewing the likeliest rows would bring, and whether acting on the model pays."""

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array
from rarefold.evaluation.evidence import proportion
from rarefold.evaluation.judged import Judged

SHARES = (0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3)
FEWEST_REVIEWED = 3
CURVE_POINTS = 60


def by_budget(judged: Judged) -> pd.DataFrame:
    """For each share of the rows: the precision, recall and lift of reviewing that many."""
    size, truth, rows = len(judged.rows), judged.truth, []
    risk = judged.risk.reshape(judged.rounds, size)
    # Ties fall at random, since a table may be sorted by its label.
    chance = np.broadcast_to(np.random.default_rng(0).random(size), risk.shape)
    place = np.lexsort((chance, -risk)).argsort(axis=1).ravel()
    for share in SHARES:
        if (count := round(share * size)) < FEWEST_REVIEWED and share != SHARES[-1]:
            continue
        reviewed = place < max(1, count)
        right = proportion(truth[reviewed], judged.units[reviewed])
        caught = proportion(reviewed[truth], judged.units[truth])
        assert right is not None and caught is not None
        row = {"share": share, "rows": max(1, count), "threshold": judged.risk[reviewed].min()}
        for name, found in (("precision", right), ("recall", caught)):
            row |= {
                name: found["share"],
                f"{name}_low": found["low"],
                f"{name}_high": found["high"],
            }
        rows.append(row | {"lift": right["share"] / truth.mean()})
    return pd.DataFrame(rows)


def decision_curve(truth: Array, risk: Array) -> pd.DataFrame:
    """Vickers and Elkin's net benefit: cases caught, less false alarms at the threshold's odds."""
    rate = truth.mean()
    top = np.clip(np.quantile(risk, 1 - rate / 4), 2 * rate, 0.8) if rate < 0.4 else 0.9
    thresholds = np.linspace(top / CURVE_POINTS, top, CURVE_POINTS)
    caught, false_alarms = (
        1 - np.searchsorted(np.sort(risk[side]), thresholds) / side.sum()
        for side in (truth, ~truth)
    )
    odds = thresholds / (1 - thresholds)
    return pd.DataFrame(
        {
            "threshold": thresholds,
            "model": rate * caught - (1 - rate) * false_alarms * odds,
            "everyone": rate - (1 - rate) * odds,
        }
    )
