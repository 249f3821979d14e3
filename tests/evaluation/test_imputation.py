"""What the report says of the gaps."""

import numpy as np
import pandas as pd
import pytest

from rarefold import LinearImputer
from rarefold.evaluation.imputation import describe_gaps
from rarefold.impute.auto import AutoImputer
from rarefold.impute.simple import TypicalImputer


def with_gaps(n_rows):
    rng = np.random.default_rng(0)
    is_rare = rng.random(n_rows) < 0.1
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["known", "idle", "telling"])
    X["idle"] = 0.8 * X["known"] + 0.6 * X["idle"]
    X["ward"] = rng.choice(["a", "b"], n_rows, p=[0.75, 0.25])
    chances = {"idle": 0.4, "ward": 0.2, "telling": 0.1 + 0.2 * is_rare}
    gappy = {name: X[name].mask(rng.random(n_rows) < chance) for name, chance in chances.items()}
    return X.assign(**gappy), is_rare


@pytest.mark.parametrize(
    ("imputer", "error"),
    [
        (TypicalImputer(), 1),
        (LinearImputer(), 0.6),
        (AutoImputer({"median": TypicalImputer(), "linear": LinearImputer()}, (), 0), 0.6),
    ],
)
def test_only_gaps_that_follow_the_outcome_are_a_signal_and_errors_are_true(imputer, error):
    X, is_rare = with_gaps(5_000)
    lines = describe_gaps(imputer.fit(X), X, is_rare, np.arange(5_000), 1)
    lines = pd.DataFrame(lines).set_index("name")
    assert lines["signal"].to_dict() == {"telling": True, "idle": False, "ward": False}
    assert lines["if_missing"]["telling"] == pytest.approx(0.25, abs=0.04)
    np.testing.assert_allclose(lines["error"], [1, error, 0.25], atol=0.09)


def test_copies_of_a_row_are_no_evidence_of_a_signal():
    X, is_rare = with_gaps(60)
    copies = np.repeat(np.arange(60), 50)
    X, is_rare = X.iloc[copies].drop(columns="telling"), is_rare[copies]
    signals = [
        any(line["signal"] for line in describe_gaps(TypicalImputer(), X, is_rare, units, 0))
        for units in (copies, np.arange(3_000))
    ]
    assert signals == [False, True]
