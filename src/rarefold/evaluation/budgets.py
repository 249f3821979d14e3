"""Precision and recall for a review budget, and decision-curve analysis."""

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array
from rarefold.evaluation.evidence import proportion
from rarefold.evaluation.judged import HeldOutPredictions

# The review budgets in the report, as fractions of the rows.
BUDGETS = (0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3)
# A budget of fewer rows says nothing, and is skipped unless it is the largest.
MIN_REVIEWED = 3
CURVE_POINTS = 60


def by_budget(judged: HeldOutPredictions, amounts: Array | None = None) -> pd.DataFrame:
    """Return the precision, recall and lift of reviewing only the rows with the highest risk.

    The table has a row for each fraction in `BUDGETS`, with 95% intervals. With their `amounts`,
    rows are reviewed in order of expected loss, and the table has the money that is caught.
    """
    n_rows = len(judged.rows)
    truth = judged.truth
    risk = judged.risk.reshape(judged.rounds, n_rows) * (1 if amounts is None else amounts)
    # Ties are broken at random, since a table may be sorted by its label.
    tie_breaker = np.broadcast_to(np.random.default_rng(0).random(n_rows), risk.shape)
    rank = np.lexsort((tie_breaker, -risk)).argsort(axis=1).ravel()
    records = []
    for budget in BUDGETS:
        n_reviewed = max(1, round(budget * n_rows))
        if n_reviewed < MIN_REVIEWED and budget != BUDGETS[-1]:
            continue
        reviewed = rank < n_reviewed
        precision = proportion(truth[reviewed], judged.units[reviewed])
        recall = proportion(reviewed[truth], judged.units[truth])
        assert precision is not None and recall is not None
        record = {"share": budget, "rows": n_reviewed, "threshold": risk.ravel()[reviewed].min()}
        for name, estimate in (("precision", precision), ("recall", recall)):
            record[name] = estimate["share"]
            record[f"{name}_low"] = estimate["low"]
            record[f"{name}_high"] = estimate["high"]
        record["lift"] = precision["share"] / truth.mean()
        if amounts is not None:
            at_stake = np.tile(amounts, judged.rounds) * truth
            record["money"] = at_stake[reviewed].sum() / judged.rounds
            record["money_share"] = at_stake[reviewed].sum() / (at_stake.sum() or 1)
        records.append(record)
    return pd.DataFrame(records)


def decision_curve(truth: Array, risk: Array) -> pd.DataFrame:
    """Return the net benefit per row of acting on the model, and on everyone, at each threshold.

    Net benefit (Vickers and Elkin) is the true positives minus the false positives, with each of
    those weighted by the odds of the threshold.
    """
    prevalence = truth.mean()
    # The curve stops where few rows are still flagged, since it is only noise beyond that.
    max_threshold = (
        np.clip(np.quantile(risk, 1 - prevalence / 4), 2 * prevalence, 0.8)
        if prevalence < 0.4
        else 0.9
    )
    thresholds = np.linspace(max_threshold / CURVE_POINTS, max_threshold, CURVE_POINTS)
    recall, false_alarm_rate = (
        1 - np.searchsorted(np.sort(risk[mask]), thresholds) / mask.sum()
        for mask in (truth, ~truth)
    )
    odds = thresholds / (1 - thresholds)
    return pd.DataFrame(
        {
            "threshold": thresholds,
            "model": prevalence * recall - (1 - prevalence) * false_alarm_rate * odds,
            "everyone": prevalence - (1 - prevalence) * odds,
        }
    )
