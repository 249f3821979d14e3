"""Expected totals and Tweedie deviance of `RareRegressor`, with and without `exposure`.

`--part motor` compares it with a Tweedie GLM on a real portfolio. `--part yearly` simulates a
fund's losses, whose true expected total is known. Finished cells are kept in the output folder.
"""

import json
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import arguments, report
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance
from threadpoolctl import threadpool_limits

from rarefold import RareRegressor

POWER = 1.5
TRAIN_ROWS = 15_000
POLICIES = 1_100


def glm(table: pd.DataFrame, y: Any, train: Any, test: Any, as_offset: bool) -> Any:
    """Return the predictions of an all but unpenalised Tweedie GLM with a log link."""
    exposure = table["expo"].to_numpy()
    X = pd.get_dummies(table.drop(columns="expo"), drop_first=True, dtype=float)
    X = X if as_offset else X.assign(log_exposure=np.log(exposure))
    X = ((X - X.iloc[train].mean()) / X.iloc[train].std()).to_numpy()
    offset = exposure if as_offset else np.ones(len(y))
    model = TweedieRegressor(power=POWER, link="log", alpha=1e-4, solver="newton-cholesky")
    # A rate with these weights has the same likelihood as a value with an offset.
    model.fit(X[train], (y / offset)[train], offset[train] ** (2 - POWER))
    return model.predict(X[test]) * offset[test]


def motor(folder: Path, form: str, seed: int) -> dict[str, float]:
    """Return the figures on one random half, with exposure as an "offset" or as a "column"."""
    table = pd.read_csv(folder / "jobs/motor_claims.csv.gz")
    y = table.pop("amount").to_numpy()
    train, test = np.split(np.random.default_rng(seed).permutation(len(y)), [TRAIN_ROWS])
    options = {"exposure": "expo"} if form == "offset" else {}
    model = RareRegressor(n_jobs=1, **options).fit(table.iloc[train], y[train])
    ours, theirs = model.predict(table.iloc[test]), glm(table, y, train, test, form == "offset")
    deviance = partial(mean_tweedie_deviance, y[test], power=POWER)
    return {
        "deviance over the GLM's": deviance(ours) / deviance(theirs),
        "total over the real one": ours.sum() / y[test].sum(),
        "the GLM's total": theirs.sum() / y[test].sum(),
    }


def fund(seed: int) -> tuple[pd.DataFrame, Any, Any]:
    """Return four simulated years of policies, their losses, and their true expected losses."""
    rng = np.random.default_rng(seed)
    size = rng.normal(size=POLICIES)
    kind = rng.choice(["school", "city", "county", "village"], POLICIES)
    frailty = rng.gamma(2, 0.5, POLICIES)
    policies = pd.DataFrame({"policy": np.arange(POLICIES), "kind": kind})
    table = pd.concat([policies.assign(year=2006 + year) for year in range(4)], ignore_index=True)
    size = np.tile(size, 4) + rng.normal(0, 0.03, len(table))
    table["coverage"] = np.exp(2 + 1.5 * size).round(2)
    table["deductible"] = np.tile(rng.choice([500, 1_000, 5_000], POLICIES), 4)
    rate = 0.3 * np.exp(0.9 * size + 0.4 * (table["kind"] == "county")) * np.tile(frailty, 4)
    location, sigma = 8.3 + 0.3 * size, 1.6
    claims = np.repeat(table.index, rng.poisson(rate))
    losses = np.bincount(claims, rng.lognormal(location[claims], sigma), len(table))
    return table, losses.round(2), (rate * np.exp(location + sigma**2 / 2)).to_numpy()


YEARLY = {
    "plain": {"settings": {"data.drop": ["year", "policy"]}},
    "time": {"time": "year", "settings": {"data.drop": ["policy"]}},
    "entity": {"time": "year", "entity": "policy", "cut": ">50000"},
}


def yearly(folder: Path, form: str, seed: int) -> dict[str, float]:
    """Return the fourth year's expected total over the true one, after training on three."""
    table, losses, truth = fund(seed)
    is_past = (table["year"] < 2009).to_numpy()
    model = RareRegressor(n_jobs=1, **YEARLY[form])
    model.set_params(settings=(model.settings or {}) | {"data.keep": ["class"]})  # giants are real
    model.fit(table[is_past], losses[is_past])
    return {
        "total over the true one": model.predict(table[~is_past]).sum() / truth[~is_past].sum(),
        "training's own total": losses[is_past].sum() / truth[is_past].sum(),
    }


def main() -> None:
    args = arguments(__doc__, part="motor", forms="", seed=1, splits=3)
    measure, forms = (motor, ["offset", "column"]) if args.part == "motor" else (yearly, [*YEARLY])
    cells = []
    for seed in range(args.seed, args.seed + args.splits):
        for form in args.forms.split(",") if args.forms else forms:
            stored = args.out / f"totals-{args.part}-{form}-{seed}.json"
            if not stored.exists():
                started = time.process_time()
                figures = measure(args.data_dir, form, seed)
                stored.write_text(json.dumps(figures | {"seconds": time.process_time() - started}))
            cells.append({"form": form, **json.loads(stored.read_text())})
    report(pd.DataFrame(cells).groupby("form", sort=False).mean(), args.out, f"totals_{args.part}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
