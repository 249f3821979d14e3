"""A history that follows the journal gives what `replay` gives, for each kind of simulated task."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import RidgeCV

from helpers import LINEAR
from rarefold import RareClassifier, RareRegressor
from rarefold.model.scorer import Scorer
from rarefold.serving.journal import following
from rarefold.serving.journal.access import JournalAccess

pytestmark = pytest.mark.filterwarnings("ignore")


def stores():
    rng, day = np.random.default_rng(0), np.arange(1000) // 10
    X = pd.DataFrame({"store": np.tile(np.arange(10), 100), "day": day, "x": rng.normal(size=1000)})
    y = 10 * X["store"] + X["x"] + rng.normal(size=(100, 10)).cumsum(axis=0).ravel()
    model = RareRegressor(entity="store", time="day", label_delay=2, cut=">80", regressor=RidgeCV())
    return model, X, y, day < 80


def engines():
    """Each counts its own cycles, and fails at its last."""
    rng = np.random.default_rng(0)
    lives = rng.integers(15, 30, 50)
    X = pd.DataFrame({"engine": np.repeat(np.arange(50), lives)})
    X["cycle"] = X.groupby("engine").cumcount()
    left = np.repeat(lives, lives) - X["cycle"] - 1
    X["x"] = rng.normal(3 * (left < 5))
    model = RareClassifier(entity="engine", time="cycle", horizon=4, **LINEAR)
    return model, X, (left == 0) * 1, X["engine"] < 40


@pytest.mark.parametrize("task", [stores, engines])
def test_rows_and_labels_in_pieces_give_the_answers_of_replay(task, tmp_path, monkeypatch):
    monkeypatch.setattr(following, "STRETCH", 5)
    estimator, X, y, is_past = task()
    model = estimator.fit(X[is_past], y[is_past]).model_
    later = X[~is_past].sort_values(model.schema.time, kind="stable")
    codes = model.task.label_codes(y[later.index].astype(float if task is stores else str))
    expected = Scorer(model).predict(later, codes, y[later.index].to_numpy()).scores
    answers = []
    with JournalAccess(str(tmp_path / "journal.db")) as access:
        scorer = Scorer(model, access)
        for _, rows in later.groupby(model.schema.time):
            # The first row comes twice, and is wrong the first time.
            sent = pd.concat([rows[:1].assign(x=1.5), rows])
            conformed = scorer.conform(lambda: sent, ids=sent.index.tolist())  # noqa: B023
            answers.append(scorer.score(conformed)[0].scores[1:])
            recorded = access.journal.table()["original"][-len(rows) :]
            labels = {"label": y[rows.index].astype(str).to_numpy(), "rare": False}
            facts = pd.DataFrame(labels | {"settled": True, "inferred": False}, recorded)
            if task is stores:  # an engine's answers need no label
                access.journal.add_labels(facts, access.journal.add_file("labels", "labels"))
    live, replayed = map(model.head.ranking, (np.concatenate(answers), expected))
    np.testing.assert_allclose(live, replayed, rtol=1e-7, atol=1e-9)


def test_a_corrected_row_is_not_seen_by_the_later_rows_of_its_own_file(tmp_path):
    estimator, X, y, is_past = stores()
    model, later = estimator.fit(X[is_past], y[is_past]).model_, X[~is_past]
    sent = pd.concat([later[:1].assign(x=1.5), later])
    with JournalAccess(str(tmp_path / "journal.db")) as access:
        rows = Scorer(model, access).conform(lambda: sent, ids=sent.index.tolist())
    pd.testing.assert_frame_equal(rows.conformed[1:], Scorer(model).read(later).conformed)
