"""The coverage of the intervals for sites, and the mean risk under censoring, in simulations."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from common import arguments, report
from scipy.special import expit, logit
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

from rarefold import RareClassifier
from rarefold._core.findings import OpenQuestions
from rarefold.history.censoring import WEIGHT, Censoring
from rarefold.metrics.intervals import ranking_intervals
from rarefold.metrics.predictions import HeldOutPredictions
from rarefold.metrics.subgroups import by_site
from rarefold.schema.splits import UNKNOWN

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


def equal_sites(n_results: int) -> Iterator[dict[str, Any]]:
    """Yield how often a site's observed over expected excludes 1, where half began later.

    Each site is scored by a weighted logistic regression on the others.
    """
    rng = np.random.default_rng(0)
    for n_sites, size in ((4, 600), (8, 200), (24, 500)):
        tables = []
        for _ in range(n_results // n_sites):
            site, x = rng.integers(n_sites, size=n_sites * size), rng.normal(size=n_sites * size)
            death = rng.exponential(1 / (0.03 * np.exp(0.7 * x)))
            end = np.where(site % 2, rng.uniform(1, 7, len(x)), rng.uniform(5, 10, len(x)))
            columns = pd.DataFrame({"x": x, "site": site.astype(str)})
            censoring = Censoring(np.where(death <= end, -death, end), 5, columns, "site")
            cohort = columns[["site"]].assign(
                code=np.where(censoring.is_censored, UNKNOWN, censoring.is_event)
            )
            rows = columns.assign(**{WEIGHT: censoring.weights()})[~censoring.is_censored]
            codes = cohort["code"][rows.index].to_numpy()
            probabilities = np.empty((len(rows), 2))
            for is_there in pd.get_dummies(rows["site"]).to_numpy().T:
                X, weights = rows[["x"]].to_numpy(), rows[WEIGHT][~is_there]
                model = LogisticRegression().fit(X[~is_there], codes[~is_there], weights)
                probabilities[is_there] = model.predict_proba(X[is_there])
            arrays = codes, rows.index.to_numpy(), probabilities, codes, [1], probabilities[:, :0]
            judged = HeldOutPredictions(rows, *arrays, rows["site"].to_numpy(), by_other_sites=True)
            tables.append(by_site(judged, cohort)["table"])
        ratios = pd.concat(tables).set_index("site").filter(like="observed")
        value, low, high = ratios.to_numpy().T
        is_late = ratios.index.astype(int) % 2 == 1
        yield {
            "sites": n_sites,
            "patients a site": size,
            "excludes 1": np.mean((low > 1) | (high < 1)),
            "ratio at early sites": np.nanmean(value[~is_late]),
            "ratio at late sites": np.nanmean(value[is_late]),
        }


def late_recruits(n_trials: int) -> Iterator[dict[str, Any]]:
    """Yield the mean risk over the true one, by third of recruiting and at the extreme sites.

    A study of 4,000 recruits for six years and ends in the eighth. The horizon is five years, or
    the one that a stop proposes. Each study has another column that tells when a patient came.
    """
    for clue in ("none", "date", "drug", "noisy", "late sites", "short sites", "the old first"):
        results = []
        for seed in range(n_trials):
            rng, n = np.random.default_rng(seed), 4_000
            entry, age, site = rng.uniform(0, 6, n), rng.normal(60, 10, n), rng.integers(6, size=n)
            if clue.endswith("sites"):
                entry = np.where(site % 2, rng.uniform(3.2 if "late" in clue else 2, 6, n), entry)
            if clue == "the old first":
                age += 6 - 2 * entry
            hazard = np.exp(0.05 * (age - 60)) / 20
            death = rng.exponential(1 / hazard)
            told = {
                "date": pd.Timestamp("2010") + pd.to_timedelta((365 * entry).round(), "D"),
                "drug": (entry > 3.2) & (rng.random(n) < 0.7),
                "noisy": entry + rng.normal(0, 1.5, n),
            }.get(clue, rng.normal(size=n))
            X = pd.DataFrame({"age": age, "told": told, "site": site.astype(str)})
            X["years"] = np.minimum(death, 8 - entry)
            keys = {"data.follow_up": "years", "data.site": "site"}
            model = RareClassifier(classifier="logistic_regression", horizon=5, settings=keys)
            try:
                model.fit(X, death < 8 - entry)
            except OpenQuestions as stop:
                answer = next(iter(stop.questions[0].answers.values()))
                model.set_params(horizon=float(answer["data.horizon"])).fit(X, death < 8 - entry)
            risk, truth = model.predict_proba(X)[:, 1], 1 - np.exp(-model.horizon * hazard)
            thirds, sites = (
                np.bincount(part, risk) / np.bincount(part, truth)
                for part in ((entry // 2).astype(int), site)
            )
            results.append([model.horizon < 5, model.horizon, *thirds, *sites])
        stopped, horizon, *ratios = np.mean(results, axis=0)
        yield {
            "clue": clue,
            "stopped": stopped,
            "horizon": horizon,
            **dict(zip(("first third", "second", "last"), ratios, strict=False)),
            "lowest site": min(ratios[3:]),
            "highest site": max(ratios[3:]),
            "sd of a third": np.std(np.array(results)[:, 2:5], axis=0).max(),
        }


if __name__ == "__main__":
    options = arguments(__doc__, data=False, trials=500, fits=10)
    report(pd.DataFrame(site_coverage(options.trials)), options.out, "site_coverage")
    report(pd.DataFrame(censored_risk(options.fits)), options.out, "censored_risk")
    report(pd.DataFrame(equal_sites(2 * options.trials)), options.out, "equal_sites")
    report(pd.DataFrame(late_recruits(options.fits)), options.out, "late_recruits")
