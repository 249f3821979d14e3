"""Time adding batches of 100 rows to IncrementalSVC on `letter`, against refitting SVC."""

import numpy as np
import pandas as pd
from common import arguments, report, timed
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from rarefold import IncrementalSVC
from rarefold.benchmark.collection import from_folder

if __name__ == "__main__":
    args = arguments(__doc__)
    results = {}
    letter = from_folder(args.data_dir, "letter")
    X = scale(letter.rows[:19_000])
    X_test = scale(letter.rows)[19_000:]
    for task, labels in (("Z against the rest", letter.is_rare), ("26 letters", letter.labels)):
        y = labels[:19_000]
        y_test = labels[19_000:]
        for gamma, keep_margin in ((1 / 16, None), ("scale", None), (1 / 16, 0.5), (1 / 16, 0.1)):
            settings = {"gamma": gamma, "decision_function_shape": "ovo"}
            model = IncrementalSVC(keep_margin=keep_margin, **settings).fit(X[:-1_000], y[:-1_000])
            batches = np.split(np.arange(len(X))[-1_000:], 10)
            adding = np.mean([timed(model.partial_fit, X[batch], y[batch])[0] for batch in batches])
            refitting, peer = timed(SVC(**settings).fit, X, y)
            results[task, f"gamma={gamma}, keep_margin={keep_margin}"] = {
                "seconds a batch": adding,
                "times faster": refitting / adding,
                "greatest difference": np.abs(
                    model.decision_function(X_test) - peer.decision_function(X_test)
                ).max(),
                "rows kept": len(model.rows_),
                "accuracy": model.score(X_test, y_test),
                "SVC's accuracy": peer.score(X_test, y_test),
            }
    report(pd.DataFrame(results).T, args.out, "incremental_svc")
