"""Add 100 rows to `letter`, against refitting scikit-learn's SVC."""

import numpy as np
import pandas as pd
from common import arguments, report, timed
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from rarefold import IncrementalSVC
from rarefold.benchmark.collection import from_folder

if __name__ == "__main__":
    given, found = arguments(__doc__), {}
    letter = from_folder(given.data_dir, "letter")
    X, probe = scale(letter.rows[:19_000]), scale(letter.rows)[19_000:]
    for task, labels in (("Z against the rest", letter.is_rare), ("26 letters", letter.labels)):
        y, truth = labels[:19_000], labels[19_000:]
        for gamma, keep in ((1 / 16, None), ("scale", None), (1 / 16, 0.5), (1 / 16, 0.1)):
            settings = {"gamma": gamma, "decision_function_shape": "ovo"}
            model = IncrementalSVC(keep_margin=keep, **settings).fit(X[:-1_000], y[:-1_000])
            batches = np.split(np.arange(len(X))[-1_000:], 10)
            adding = np.mean([timed(model.partial_fit, X[batch], y[batch])[0] for batch in batches])
            refitting, peer = timed(SVC(**settings).fit, X, y)
            found[task, f"gamma={gamma}, keep_margin={keep}"] = {
                "seconds a batch": adding,
                "times faster": refitting / adding,
                "greatest difference": np.abs(
                    model.decision_function(probe) - peer.decision_function(probe)
                ).max(),
                "rows kept": len(model.rows_),
                "accuracy": model.score(probe, truth),
                "SVC's accuracy": peer.score(probe, truth),
            }
    report(pd.DataFrame(found).T, given.out, "incremental_svc")
