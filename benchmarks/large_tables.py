"""Time the default model on a large simulated table, beside LightGBM with 300 trees."""

import time

import pandas as pd
from common import arguments, report
from lightgbm import LGBMClassifier
from simulated import numbers
from sklearn.metrics import average_precision_score, roc_auc_score
from threadpoolctl import threadpool_limits

from rarefold import RareClassifier

if __name__ == "__main__":
    args = arguments(__doc__, data=False, rows=300_000, rate=0.005, seed=0)
    table = numbers(2 * args.rows, 50, args.rate, args.seed)
    is_rare = (table.pop("label") == "rare").to_numpy()
    truth = is_rare[args.rows :]
    models = {
        "rarefold": RareClassifier(n_jobs=1),
        "lightgbm": LGBMClassifier(
            n_estimators=300, learning_rate=0.05, reg_lambda=5, n_jobs=1, verbose=-1
        ),
    }
    results = {}
    with threadpool_limits(1):
        for name, model in models.items():
            started = time.process_time()
            model.fit(table[: args.rows], is_rare[: args.rows])
            fitted = time.process_time()
            risk = model.predict_proba(table[args.rows :])[:, 1]
            results[name] = {
                "fit, CPU s": fitted - started,
                "scoring, CPU s": time.process_time() - fitted,
                "roc_auc": roc_auc_score(truth, risk),
                "average_precision": average_precision_score(truth, risk),
                "mean probability over the rate": risk.mean() / truth.mean(),
            }
    report(pd.DataFrame(results).T, args.out, "large_tables")
