"""Compare RareClassifier with other models: on UCI sets with 25 rare rows, and on whole tables."""

import time
from typing import Any

import pandas as pd
from catboost import CatBoostClassifier
from common import arguments, labelled, report
from imblearn.ensemble import BalancedRandomForestClassifier
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline
from sklearn.base import BaseEstimator, clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from rarefold import RareClassifier
from rarefold._core.environment import own_version
from rarefold.benchmark.protocol import Protocol
from rarefold.evaluation.trials import Candidate, Workers, run_trials
from rarefold.metrics.classification import ranking


class Ranked(BaseEstimator):
    """A wrapper that scores by a model's `decision_function`, or else its probability minus 0.5."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def fit(self, X: Any, y: Any) -> "Ranked":
        self.model_ = clone(self.model).fit(X, y)
        return self

    def decision_function(self, X: Any) -> Any:
        if hasattr(self.model_, "decision_function"):
            return self.model_.decision_function(X)
        return self.model_.predict_proba(X)[:, 1] - 0.5


class CatBoost(BaseEstimator):
    """CatBoost with balanced class weights on one thread, in a form that can be cloned."""

    def __init__(self, random_state: int = 0) -> None:
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> "CatBoost":
        quiet = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
        self.model_ = CatBoostClassifier(
            300, depth=4, auto_class_weights="Balanced", random_seed=self.random_state, **quiet
        ).fit(X, y)
        return self

    def predict_proba(self, X: Any) -> Any:
        return self.model_.predict_proba(X)


PEERS = {
    "SMOTE + random forest": [SMOTE(random_state=0), RandomForestClassifier(300, random_state=0)],
    "balanced random forest": [BalancedRandomForestClassifier(300, random_state=0)],
    "weighted extra trees": [ExtraTreesClassifier(300, class_weight="balanced", random_state=0)],
    "weighted SVM": [SVC(class_weight="balanced")],
    "CatBoost": [CatBoost()],
}


def few_rare_rows(args: Any) -> None:
    """Report each model's scores under the paper's protocol: 25 rare and 250 majority rows."""
    models = {"RareClassifier": [RareClassifier()], **PEERS}
    candidates = [
        Candidate({"model": name}, [*steps[:-1], Ranked(steps[-1])])
        for name, steps in models.items()
    ]
    trials = Protocol(args.data_dir, p=[0], trials=args.trials).plan(candidates)
    results = run_trials(trials, args.out / f"models-{own_version()}", Workers())
    by_set = results.groupby(["dataset", "model"])[
        ["roc_auc", "average_precision", "seconds"]
    ].mean(skipna=False)
    overall = by_set.groupby("model").mean(skipna=False)
    best = by_set.drop(index="RareClassifier", level="model").groupby("dataset").max()
    overall.loc["best peer per set, in hindsight"] = best.drop(columns="seconds").mean()
    report(by_set["roc_auc"].unstack(), args.out, "models_by_set")
    report(overall, args.out, "models")


def whole_tables(args: Any) -> None:
    """Report each model's scores on four whole tables, by 3-fold cross-validation."""
    prepare = make_column_transformer(
        (
            make_pipeline(
                SimpleImputer(strategy="median", keep_empty_features=True), StandardScaler()
            ),
            make_column_selector(dtype_include="number"),
        ),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    rows = []
    for name in ("secom", "sick", "ozone1hr", "adult"):
        X, y = labelled(args.data_dir, name)
        models = {"RareClassifier": RareClassifier()}
        models |= {
            peer: make_pipeline(prepare, *PEERS[peer])
            for peer in ("CatBoost", "weighted extra trees")
        }
        for train, test in StratifiedKFold(3, shuffle=True, random_state=0).split(X, y):
            for label, model in models.items():
                start = time.process_time()
                fitted = Ranked(model).fit(X.iloc[train], y[train])
                seconds = time.process_time() - start
                scores = fitted.decision_function(X.iloc[test])
                rates = {"mean_probability": scores.mean() + 0.5, "rare_rate": y[test].mean()}
                rows.append(
                    {
                        "table": name,
                        "model": label,
                        **ranking(y[test], scores),
                        **rates,
                        "CPU seconds": seconds,
                    }
                )
    report(
        pd.DataFrame(rows).groupby(["table", "model"], sort=False).mean(), args.out, "models_whole"
    )


if __name__ == "__main__":
    args = arguments(__doc__, trials=30, part="both")
    if args.part != "whole":
        few_rare_rows(args)
    if args.part != "few":
        whole_tables(args)
