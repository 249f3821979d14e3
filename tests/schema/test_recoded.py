"""A column whose codes have changed their meaning."""

import warnings

import numpy as np
import pandas as pd

from rarefold import RareClassifier


def test_when_a_flags_codes_have_moved_up_the_rows_with_a_known_code_are_marked_too():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"male": rng.integers(2, size=400), "age": rng.normal(50, 9, 400)})
    model = RareClassifier(classifier="logistic_regression").fit(X, rng.random(400) < 0.2)
    with warnings.catch_warnings(action="ignore"):
        assert (np.asarray(model.doubtful(X.assign(male=X["male"] + 1))) != "").all()
        stray = X.assign(male=X["male"].mask(X.index < 40, 2))
        assert (np.asarray(model.doubtful(stray)) != "").sum() == 40
