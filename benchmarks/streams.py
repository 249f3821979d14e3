"""Replay two tables in time order, scoring each batch before it is learned."""

import time
from typing import Any

import numpy as np
import pandas as pd
from common import arguments, labelled, report
from river import forest, naive_bayes
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

from rarefold import IncrementalGMMClassifier, IncrementalSVC
from rarefold.classify.blend import BlendClassifier

FIRST_ROWS = 3_000
BATCH_ROWS = 3_000


class Frozen:
    """A learner that is fitted on the first batch and never updated."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.started = False

    def learn(self, X: Any, y: Any) -> None:
        if not self.started:
            self.model = self.model.fit(X, y)
            self.started = True

    def score(self, X: Any) -> Any:
        return self.model.decision_function(X)


class Incremental(Frozen):
    """A learner that is updated on each batch with `partial_fit`."""

    def learn(self, X: Any, y: Any) -> None:
        self.model.partial_fit(X, y)


class Retrained(Frozen):
    """A learner refitted on all rows, as by `rarefold update`, with the newest ones repeated."""

    def __init__(self, model: Any, new_weight: int) -> None:
        self.model = model
        self.new_weight = new_weight
        self.batches = []

    def learn(self, X: Any, y: Any) -> None:
        rows = self.batches + [(X, y)] * (self.new_weight if self.batches else 1)
        self.model = clone(self.model).fit(*map(np.concatenate, zip(*rows, strict=True)))
        self.batches.append((X, y))


class River(Frozen):
    """One of river's models, which learns and scores a row at a time."""

    def learn(self, X: Any, y: Any) -> None:
        for row, label in zip(X.tolist(), y.tolist(), strict=True):
            self.model.learn_one(dict(enumerate(row)), label)

    def score(self, X: Any) -> Any:
        return [self.model.predict_proba_one(dict(enumerate(row))).get(1, 0) for row in X.tolist()]


def learners() -> dict[str, Frozen]:
    blend = BlendClassifier(class_weight="balanced", random_state=0)
    return {
        "frozen blend": Frozen(clone(blend)),
        "retrained blend": Retrained(blend, 1),
        "retrained blend, new rows × 3": Retrained(blend, 3),
        "IncrementalGMMClassifier": Incremental(IncrementalGMMClassifier(random_state=0)),
        "the same, forgetting 0.5": Incremental(
            IncrementalGMMClassifier(forgetting_factor=0.5, random_state=0)
        ),
        "IncrementalSVC, keep_margin 0.5": Incremental(
            IncrementalSVC(gamma="auto", keep_margin=0.5)
        ),
        "river GaussianNB": River(naive_bayes.GaussianNB()),
        "river adaptive forest": River(forest.ARFClassifier(seed=0)),
    }


if __name__ == "__main__":
    args = arguments(__doc__)
    results = {}
    for name in ("noaa_weather", "elec2"):
        table, y = labelled(args.data_dir, name)
        X = StandardScaler().fit(table[:FIRST_ROWS]).transform(table)
        first, *batches = np.split(np.arange(len(y)), range(FIRST_ROWS, len(y), BATCH_ROWS))
        for label, learner in learners().items():
            start = time.process_time()
            aucs = []
            for previous, batch in zip([first, *batches], batches, strict=False):
                learner.learn(X[previous], y[previous])
                aucs.append(roc_auc_score(y[batch], learner.score(X[batch])))
            mean = np.average(aucs, weights=[len(batch) for batch in batches])
            results[name, label] = {
                "mean batch AUC": mean,
                "CPU seconds": time.process_time() - start,
            }
            print(name, label, results[name, label], flush=True)
    report(pd.DataFrame(results).T, args.out, "streams")
