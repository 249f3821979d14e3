"""Fit one model on every split of one mixed table, on one thread, and print its scores as JSON.

`mixed_tables.py` starts this in a process of its own, since AutoGluon needs other versions of
pandas and scikit-learn than Rarefold does. Each model imports its own library for that reason.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import pandas as pd
from mixed_protocol import splits
from sklearn.metrics import average_precision_score, roc_auc_score

Scorer = Callable[[pd.DataFrame], Any]


def string_columns(X: pd.DataFrame) -> list[str]:
    """Return the names of the columns that are not numeric."""
    return [name for name in X if not pd.api.types.is_numeric_dtype(X[name])]


def free_text(X: pd.DataFrame) -> list[str]:
    """Return the columns of three words or more on average, most of whose values are distinct."""
    return [
        name
        for name in string_columns(X)
        if X[name].str.count(" ").mean() >= 2 and X[name].nunique() > 0.5 * X[name].count()
    ]


def with_empty_strings(X: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Return the table with the named columns as strings, and "" for their missing values."""
    return X.assign(**{name: X[name].astype(object).fillna("").astype(str) for name in names})


def rarefold(X: pd.DataFrame, y: Any) -> Scorer:
    """Fit the model and return its scoring function, as each of the next functions does."""
    from rarefold import RareClassifier

    model = RareClassifier().fit(X, y)
    return lambda rows: model.predict_proba(rows)[:, 1]


def additive(X: pd.DataFrame, y: Any) -> Scorer:
    from rarefold import RareClassifier

    model = RareClassifier(classifier="additive").fit(X, y)
    return lambda rows: model.predict_proba(rows)[:, 1]


def linear(X: pd.DataFrame, y: Any) -> Scorer:
    """Fit a logistic regression on one-hot categories, splines and character n-grams."""
    from sklearn.compose import make_column_transformer
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, QuantileTransformer, SplineTransformer

    strings = string_columns(X)
    texts = free_text(X)
    curves = make_pipeline(
        SimpleImputer(strategy="median", add_indicator=True),
        QuantileTransformer(n_quantiles=200),
        SplineTransformer(n_knots=4, degree=2),
    )
    characters = TfidfVectorizer(
        analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True, min_df=2
    )
    prepare = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), [name for name in strings if name not in texts]),
        (curves, [name for name in X if name not in strings]),
        *[(characters, name) for name in texts],
    )
    regression = LogisticRegressionCV(
        Cs=np.logspace(-2.5, 1.5, 7), cv=3, scoring="roc_auc", max_iter=300
    )
    model = make_pipeline(prepare, regression).fit(with_empty_strings(X, strings), y)
    return lambda rows: model.predict_proba(with_empty_strings(rows, strings))[:, 1]


def skrub(X: pd.DataFrame, y: Any) -> Scorer:
    from skrub import tabular_pipeline

    model = tabular_pipeline("classifier").fit(X, y)
    return lambda rows: model.predict_proba(rows)[:, 1]


def catboost(X: pd.DataFrame, y: Any) -> Scorer:
    from catboost import CatBoostClassifier

    strings = string_columns(X)
    texts = free_text(X)
    model = CatBoostClassifier(
        500,
        cat_features=[name for name in strings if name not in texts],
        text_features=texts or None,
        thread_count=1,
        verbose=False,
        allow_writing_files=False,
    ).fit(with_empty_strings(X, strings), y)
    return lambda rows: model.predict_proba(with_empty_strings(rows, strings))[:, 1]


def autogluon(X: pd.DataFrame, y: Any) -> Scorer:
    from autogluon.tabular import TabularPredictor

    model = TabularPredictor("label", eval_metric="roc_auc", path=mkdtemp(), verbosity=0).fit(
        X.assign(label=y), presets="medium", excluded_model_types=["NN_TORCH", "FASTAI"], num_cpus=1
    )
    return lambda rows: model.predict_proba(rows)[1].to_numpy()


MODELS = {fit.__name__: fit for fit in (rarefold, additive, linear, skrub, catboost, autogluon)}

if __name__ == "__main__":
    folder, table, model, seed = sys.argv[1:]
    results = []
    for train, train_labels, test, truth in splits(Path(folder), table, int(seed)):
        start = time.process_time()
        score = MODELS[model](train, train_labels)
        seconds = time.process_time() - start
        scores = score(test)
        results.append(
            {
                "roc_auc": roc_auc_score(truth, scores),
                "average_precision": average_precision_score(truth, scores),
                "mean probability over the rate": scores.mean() / truth.mean(),
                "CPU seconds": seconds,
            }
        )
    print(json.dumps(pd.DataFrame(results).mean().to_dict()))
