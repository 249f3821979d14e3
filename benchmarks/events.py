"""Compare RareClassifier's history with rows alone and with an analyst's features in LightGBM.

`--periods 3` first cuts each set down to a short panel. Finished results are kept in --out, so
that a run can be resumed.
"""

import json
import time
import warnings
from typing import Any

import pandas as pd
from common import arguments, report
from events_protocol import EventSet, analyst_features, catalogue, load
from sklearn.metrics import average_precision_score, roc_auc_score
from threadpoolctl import threadpool_limits

from rarefold import RareClassifier
from rarefold._core.environment import own_version


def history(data: EventSet) -> Any:
    about = data.about
    X = data.table.drop(columns="class")
    y = data.table["class"]
    model = RareClassifier(
        entity=about.entity,
        time=about.time,
        horizon=about.horizon if about.kind == "horizon" else None,
        label_delay=about.label_delay,
        n_jobs=1,
    ).fit(X[data.known], y[data.known])
    # The last training rows come again, since their labels were too young to be learned.
    times = X[about.time]
    later = times >= times[~data.known].min() - 2 * data.delay if data.delay else ~data.known
    return model.replay(X[later], y[later])[data.test[later], 1]


def rows_alone(data: EventSet) -> Any:
    about = data.about
    X = data.table.drop(columns=["class", about.entity])
    by_time = about.split == "time"
    model = RareClassifier(time=about.time if by_time else None, n_jobs=1)
    groups = None if by_time else data.table[about.entity][data.train]
    model.fit(X[data.train], data.outcome[data.train].astype(int), groups)
    return model.predict_proba(X[data.test])[:, 1]


def lightgbm(data: EventSet, *features: pd.DataFrame) -> Any:
    from lightgbm import LGBMClassifier

    about = data.about
    unused = ["class", about.entity] + [about.time] * (about.split == "time")
    X = pd.concat([data.table.drop(columns=unused), *features], axis=1)
    X = X.astype(dict.fromkeys(X.select_dtypes("str"), "category"))
    model = LGBMClassifier(
        n_estimators=200, num_leaves=15, learning_rate=0.04, n_jobs=1, verbose=-1
    )
    return model.fit(X[data.train], data.outcome[data.train]).predict_proba(X[data.test])[:, 1]


def analyst(data: EventSet) -> Any:
    about = data.about
    return lightgbm(data, analyst_features(data.table, about.entity, about.time, data.delay))


MODELS = {model.__name__: model for model in (history, rows_alone, analyst, lightgbm)}


def cell(args: Any, name: str, model: str) -> dict[str, float]:
    """Return one model's scores on one set, computing them unless they are stored."""
    version = own_version() if model in ("history", "rows_alone") else "peer"
    stored = args.out / f"events/{name}-{args.periods}-{model}-{version}.json"
    if not stored.exists():
        data = load(args.data_dir, name, args.periods)
        start = time.process_time()
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            scores = MODELS[model](data)
        truth = data.outcome[data.test]
        result = {
            "CPU seconds": time.process_time() - start,
            "AUC": roc_auc_score(truth, scores),
            "average precision": average_precision_score(truth, scores),
        }
        stored.parent.mkdir(exist_ok=True)
        stored.write_text(json.dumps(result))
    return json.loads(stored.read_text())


if __name__ == "__main__":
    args = arguments(__doc__, models=",".join(MODELS), sets="", periods=0)
    names = args.sets.split(",") if args.sets else catalogue(args.data_dir).index
    cells = {
        (name, model): cell(args, name, model) for name in names for model in args.models.split(",")
    }
    for measure, values in pd.DataFrame(cells).T.items():
        by_set = values.unstack(sort=False)
        by_set.loc["mean"] = by_set.mean()
        report(by_set, args.out, f"events_{measure.replace(' ', '_')}")
