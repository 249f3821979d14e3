"""Compare `RareRegressor` with its peers, and its samplers with one another, on uneven targets.

Each loss is divided by that of the training rows' own mean or quantiles, so 1 is no skill. A low
tail is negated. Finished cells are kept in the output folder, so a run can be resumed.
"""

import json
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from common import arguments, report
from mixed_protocol import catalogue
from scipy.stats import gaussian_kde, norm
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor
from sklearn.linear_model import RidgeCV
from sklearn.metrics import average_precision_score
from threadpoolctl import threadpool_limits

from rarefold import RareClassifier, RareRegressor
from rarefold.regress.blend import ValueBlend

BODY = np.arange(0.05, 1, 0.1).round(2)
TAIL = np.array([0.9, 0.95, 0.99])
LEVELS = np.union1d(BODY, TAIL)
TRAIN_ROWS, TEST_ROWS = 1_500, 4_000
# These tables under business/, with these columns as the target, shaped no default.
ASIDE = {
    "stroke": "avg_glucose_level",
    "diabetes_readmission": "time_in_hospital",
    "lending_club": "annual_income",
}
Answer = dict[str, Any]


def tables(folder: Path) -> Iterator[tuple[str, pd.DataFrame, Any]]:
    for name, entry in catalogue(folder / "extremes").iterrows():
        table = pd.read_csv(folder / "extremes" / entry["path"]).drop_duplicates()
        yield (
            str(name),
            table,
            table.pop("target").to_numpy(float) * (1 if entry["tail"] == "high" else -1),
        )
    for name, target in ASIDE.items():
        table = pd.read_csv(folder / f"business/{name}.csv.gz").dropna(subset=target)
        yield name, table.drop(columns=["class", target]), table[target].to_numpy(float)


def as_numbers(X: pd.DataFrame, test: pd.DataFrame) -> tuple[Any, Any]:
    """Return both tables with a column for each frequent level, and medians in the gaps."""
    both = pd.concat([X, test])
    for name in X.select_dtypes(exclude="number"):
        both[name] = both[name].where(both[name].isin(X[name].value_counts().index[:30]))
    both = pd.get_dummies(both, dtype=float)
    both = both.fillna(both[: len(X)].median()).fillna(0).to_numpy()
    return both[: len(X)], both[len(X) :]


def rarefold(X: pd.DataFrame, y: Any, test: pd.DataFrame, **options: Any) -> Answer:
    model = RareRegressor(cut="top 5%", n_jobs=1, **options).fit(X, y)
    return {
        "mean": model.predict(test),
        "quantiles": model.predict_quantiles(test, LEVELS),
        "risk": model.predict_exceedance(test, np.quantile(y, 0.95))[:, 0],
    }


def classifier(X: pd.DataFrame, y: Any, test: pd.DataFrame) -> Answer:
    model = RareClassifier(cut=f">{np.quantile(y, 0.95)}", n_jobs=1).fit(X, y)
    return {"risk": model.predict_proba(test)[:, 1]}


def quantile_forest(X: pd.DataFrame, y: Any, test: pd.DataFrame) -> Answer:
    """Meinshausen's forest: a row's distribution is that of the training rows in its leaves."""
    known, new = as_numbers(X, test)
    forest = RandomForestRegressor(300, min_samples_leaf=3, max_features=0.5, random_state=0)
    forest.fit(known, y)
    order = np.argsort(y)
    weights = np.zeros((len(new), len(y)), np.float32)
    for leaves, asked in zip(forest.apply(known[order]).T, forest.apply(new).T, strict=True):
        weights += (asked[:, None] == leaves) / np.bincount(leaves)[leaves].astype(np.float32)
    cdf = weights.cumsum(axis=1) / weights.sum(axis=1, keepdims=True)
    quantiles = np.column_stack([y[order][(cdf >= level).argmax(axis=1)] for level in LEVELS])
    return {"mean": forest.predict(new), "quantiles": quantiles}


def lightgbm(X: pd.DataFrame, y: Any, test: pd.DataFrame) -> Answer:
    from lightgbm import LGBMRegressor

    known, new = as_numbers(X, test)

    def predicted(**objective: Any) -> Any:
        model = LGBMRegressor(
            n_estimators=200, learning_rate=0.05, n_jobs=1, verbose=-1, **objective
        )
        return model.fit(known, y).booster_.predict(new)

    quantiles = [predicted(objective="quantile", alpha=level) for level in LEVELS]
    return {"mean": predicted(), "quantiles": np.sort(np.column_stack(quantiles))}


def catboost(X: pd.DataFrame, y: Any, test: pd.DataFrame) -> Answer:
    """CatBoost's mean, with normal quantiles from a second model that learns its uncertainty."""
    from catboost import CatBoostRegressor

    levels = list(X.select_dtypes(exclude="number"))
    X, test = (
        table.fillna(dict.fromkeys(levels, "")).astype(dict.fromkeys(levels, object))
        for table in (X, test)
    )
    build = partial(
        CatBoostRegressor, cat_features=levels, thread_count=1, verbose=0, allow_writing_files=False
    )
    mean, variance = build(loss_function="RMSEWithUncertainty").fit(X, y).predict(test).T
    quantiles = norm.ppf(LEVELS, mean[:, None], np.sqrt(variance)[:, None])
    return {"mean": build().fit(X, y).predict(test), "quantiles": quantiles}


def autogluon(X: pd.DataFrame, y: Any, test: pd.DataFrame, python: str) -> Answer:
    """AutoGluon's quantile mode, in its own environment. The mean is that of its quantiles."""
    with TemporaryDirectory() as folder:
        X.assign(target=y).to_csv(f"{folder}/train.csv", index=False)
        test.to_csv(f"{folder}/test.csv", index=False)
        script = Path(__file__).with_name("values_autogluon.py")
        subprocess.run([python, script, folder, *map(str, LEVELS)], check=True, capture_output=True)
        answer = json.loads(Path(folder, "answer.json").read_text())
    quantiles = np.array(answer["quantiles"])
    return answer | {
        "mean": quantiles[:, np.isin(LEVELS, BODY)].mean(axis=1),
        "quantiles": quantiles,
    }


def density_weights(y: Any) -> Any:
    """Return DenseWeight's weights (Steininger and others, 2021), with alpha = 1."""
    density = gaussian_kde(y, "silverman")(y)
    weights = np.maximum(1 - (density - density.min()) / np.ptp(density), 1e-3)
    return weights / weights.mean()


class WeightedBlend(ValueBlend):
    def fit(self, X: Any, values: Any, weights: Any, scale: Any) -> Any:
        return super().fit(X, values, weights * density_weights(values), scale)


class WeightedRidge(RidgeCV):
    def fit(self, X: Any, y: Any) -> Any:
        return super().fit(X, y, density_weights(y))


class WeightedTrees(ExtraTreesRegressor):
    def fit(self, X: Any, y: Any) -> Any:
        return super().fit(X, y, density_weights(y))


def sampler_models() -> dict[str, Any]:
    """Return each regressor with each sampler. SMOTE with the value as a coordinate is SMOTER."""
    regressors = {
        "ridge": (RidgeCV(), WeightedRidge()),
        "trees": (ExtraTreesRegressor(50), WeightedTrees(50)),
        "blend": (ValueBlend(), WeightedBlend()),
    }
    models = {}
    for name, (plain, weighted) in regressors.items():
        for sampler in ("none", "smote", "pca", "tangent"):
            options = {
                "sampler": sampler,
                "settings": {"oversample.ratio": 0.3} if sampler != "none" else None,
            }
            models[f"{name}, {sampler}"] = partial(rarefold, regressor=plain, folds=3, **options)
        models[f"{name}, density weights"] = partial(rarefold, regressor=weighted, folds=3)
    return models


def pinball(y: Any, quantiles: Any, levels: Any) -> float:
    errors = y[:, None] - quantiles[:, np.isin(LEVELS, levels)]
    return float(np.maximum(levels * errors, (levels - 1) * errors).mean())


def measured(model: Any, X: pd.DataFrame, y: Any, seed: int) -> dict[str, float]:
    """Return a model's figures on one random split."""
    train, test = np.array_split(np.random.default_rng(seed).permutation(len(y)), 2)
    train, test = train[:TRAIN_ROWS], test[:TEST_ROWS]
    started = time.process_time()
    answer = model(X.iloc[train], y[train], X.iloc[test])
    figures = {"seconds": answer.get("seconds", time.process_time() - started)}
    truth = y[test]
    if "risk" in answer:
        is_top = truth > np.quantile(y[train], 0.95)
        figures["average precision"] = average_precision_score(is_top, answer["risk"])
    if "mean" in answer:
        unskilled = np.quantile(y[train], LEVELS)[None]
        is_above = truth > answer["quantiles"][:, LEVELS == 0.95][:, 0]
        figures |= {
            "rmse": np.linalg.norm(truth - answer["mean"])
            / np.linalg.norm(truth - y[train].mean()),
            "body": pinball(truth, answer["quantiles"], BODY) / pinball(truth, unskilled, BODY),
            "tail": pinball(truth, answer["quantiles"], TAIL) / pinball(truth, unskilled, TAIL),
            "above": is_above.mean(),
            "above, riskiest tenth": is_above[
                np.argsort(-answer["mean"])[: len(test) // 10]
            ].mean(),
        }
    return {name: float(figure) for name, figure in figures.items()}


def main() -> None:
    args = arguments(__doc__, part="peers", models="", autogluon="", seed=0)
    peers = (rarefold, classifier, quantile_forest, lightgbm, catboost)
    models: dict[str, Any] = {model.__name__: model for model in peers}
    if args.autogluon:
        models["autogluon"] = partial(autogluon, python=args.autogluon)
    if args.part == "samplers":
        models = sampler_models()
    cells = []
    for table, X, y in tables(args.data_dir):
        if table in ASIDE and args.part == "samplers":
            continue
        for name in args.models.split(";") if args.models else models:
            for seed in range(args.seed, args.seed + (3 if len(y) < 1_000 else 1)):
                stored = args.out / f"values-{table}-{name}-{seed}.json"
                if not stored.exists():
                    stored.write_text(json.dumps(measured(models[name], X, y, seed)))
                cells.append({"table": table, "model": name, **json.loads(stored.read_text())})
    by_table = pd.DataFrame(cells).groupby(["model", "table"], sort=False).mean()
    names = by_table.index.get_level_values("table")
    is_aside = names.isin(ASIDE)
    means = by_table[~is_aside].groupby("model", sort=False).mean()
    rmse = by_table["rmse"][~is_aside].unstack()
    means["rmse, pipeline_costs"] = rmse.pop("pipeline_costs")
    means["rmse"] = rmse.mean(axis=1)
    report(by_table, args.out, f"values_{args.part}_by_table")
    report(
        by_table[is_aside].groupby("model", sort=False).mean(),
        args.out,
        f"values_{args.part}_aside",
    )
    report(means, args.out, f"values_{args.part}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
