"""Compare the default model with CatBoost on simulated sales, where the sign is a unit price."""

import pandas as pd
from catboost import CatBoostClassifier
from common import arguments, report
from simulated import sales
from sklearn.metrics import average_precision_score

from rarefold import RareClassifier

if __name__ == "__main__":
    args = arguments(__doc__, data=False, rows=6_000)
    train, test = sales(args.rows, 1), sales(20_000, 2)
    labels, truth = (table.pop("label") == "rare" for table in (train, test))
    models = {
        "rarefold": RareClassifier(),
        "catboost": CatBoostClassifier(
            cat_features=["product"], verbose=0, allow_writing_files=False
        ),
    }
    precisions = {
        name: average_precision_score(truth, model.fit(train, labels).predict_proba(test)[:, 1])
        for name, model in models.items()
    }
    report(pd.Series(precisions, name="average_precision"), args.out, "ratios")
