"""The coverage of the intervals for sites, and the mean risk under censoring, in simulations."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from common import arguments, report
from scipy.special import expit, logit
from scipy.stats import norm

from rarefold import RareClassifier
from rarefold.metrics.intervals import ranking_intervals
from rarefold.metrics.predictions import HeldOutPredictions
from rarefold.metrics.subgroups import by_site

RARE_RATE = 0.12
# The mean distance between the classes' scores, in standard deviations.
SEPARATION = 1.2
HORIZON = 365


def site_coverage(n_trials: int) -> Iterator[dict[str, Any]]:
    """Yield how often each interval of the AUC holds the truth, by the sites' number and spread."""
    rng = np.random.default_rng(0)
    for n_sites, spread in ((1, 0), (4, 0), (4, 0.3), (6, 0), (6, 0.3), (12, 0), (12, 0.3)):
        mean_auc = norm.cdf(SEPARATION / np.sqrt(2 + spread**2))
        held = []
        for _ in range(n_trials):
            site = np.repeat(np.arange(n_sites), rng.integers(150, 500, n_sites))
            truth = rng.random(len(site)) < RARE_RATE
            score = rng.normal(truth * rng.normal(SEPARATION, spread, n_sites)[site])
            risk = expit(logit(RARE_RATE) + SEPARATION * (score - SEPARATION / 2))
            codes, units = truth.astype(int), np.arange(len(site))
            if n_sites == 1:
                auc = ranking_intervals(codes, risk, units)["roc_auc"]
                held.append({"mean": auc["low"] <= mean_auc <= auc["high"]})
                continue
            probabilities = np.column_stack([1 - risk, risk])
            rows = pd.DataFrame(index=units)
            judged = HeldOutPredictions(
                rows, codes, units, probabilities, codes, [1], np.empty((len(codes), 0)), site
            )
            auc = by_site(judged)["pooled"]["roc_auc"]
            new_site = norm.cdf(rng.normal(SEPARATION, spread) / np.sqrt(2))
            held.append(
                {
                    "mean": auc["low"] <= mean_auc <= auc["high"],
                    "a new site": auc["new_site_low"] <= new_site <= auc["new_site_high"],
                }
            )
        yield {"sites": n_sites, "spread": spread, **pd.DataFrame(held).mean()}


def censored_risk(n_trials: int) -> Iterator[dict[str, Any]]:
    """Yield the mean risk over the true one, with weights and with the two usual shortcuts."""
    for leaving in (0.0, 0.6):
        ratios = []
        for seed in range(n_trials):
            rng = np.random.default_rng(seed)
            X = pd.DataFrame(rng.normal(size=(4_000, 5))).add_prefix("x")
            hazard = 0.1 / HORIZON * np.exp(0.9 * X["x0"] + 0.4 * X["x1"])
            death = rng.exponential(1 / hazard)
            left = rng.exponential(450 * np.exp(-leaving * X["x0"]))
            days, died = np.minimum(death, left), death <= left
            by_then, is_known = died & (days <= HORIZON), died | (days >= HORIZON)
            followed = RareClassifier(horizon=HORIZON, settings={"data.follow_up": "days"})
            risks = {
                "data.follow_up": followed.fit(X.assign(days=days), died)
                .predict_proba(X)[:, 1]
                .mean(),
                "rate with the censored dropped": by_then[is_known].mean(),
                "rate with them as healthy": by_then.mean(),
            }
            true_risk = 1 - np.exp(-HORIZON * hazard).mean()
            ratios.append(
                {
                    "censored": 1 - is_known.mean(),
                    **{name: risk / true_risk for name, risk in risks.items()},
                }
            )
        table = pd.DataFrame(ratios)
        yield {
            "the sicker leave sooner": bool(leaving),
            **table.mean(),
            "sd": table["data.follow_up"].std(),
        }


if __name__ == "__main__":
    options = arguments(__doc__, data=False, trials=500, fits=10)
    report(pd.DataFrame(site_coverage(options.trials)), options.out, "site_coverage")
    report(pd.DataFrame(censored_risk(options.fits)), options.out, "censored_risk")
