import numpy as np
import pytest

from helpers import cli, patients, run_stages
from rarefold import load_model
from rarefold.classify.incremental_gmm import IncrementalGMMClassifier
from rarefold.evaluation.drift import drift
from rarefold.project import ledger
from rarefold.project.rows import BATCH
from rarefold.project.split import TrainTestSplit
from rarefold.versions.publishing import History

LENIENT = {"update.tolerance": 0.2, "update.max_forgetting": 0.2}


def update(project, table, name="batch.csv", **options):
    table.to_csv(project.root / name, index=False, **options)
    return cli(project.root, "update", name)


def probabilities(path):
    return load_model(path).predict_proba(patients(seed=9))


@pytest.mark.parametrize(
    ("mode", "classifier"), [("retrain", "logistic_regression"), ("incremental", "incremental_svc")]
)
def test_an_update_publishes_a_model_that_the_stages_reproduce(trained, mode, classifier):
    trained.edit_params(
        {
            **LENIENT,
            "update.mode": mode,
            "update.new_weight": 2,
            "train.classifier": classifier,
            "oversample.method": "pca",
        }
    )
    run_stages(trained, "oversample")
    before, tested = (
        probabilities(trained.model),
        TrainTestSplit.load(trained.interim("split")).test,
    )
    for seed in (1, 2):
        status, said = update(trained, patients(200, seed))
        assert (status, "published" in said, "On earlier" in said, "On recent" in said) == (
            0,
            True,
            True,
            True,
        ), said
    published = probabilities(trained.model)
    assert not np.allclose(published, before)
    run_stages(trained)
    np.testing.assert_allclose(probabilities(trained.trained), published, atol=1e-9)
    assert History(trained).current == 4
    parts = TrainTestSplit.load(trained.interim("split"))
    assert parts.train[BATCH].value_counts().to_dict() == {
        0: 450,
        1: 150 if mode == "retrain" else 300,
        2: 300,
    }
    assert parts.test[parts.test[BATCH] == 0].index.equals(tested.index)


def test_an_incremental_update_reads_the_new_rows_alone(trained, monkeypatch):
    trained.edit_params({**LENIENT, "update.mode": "incremental"})
    assert "needs train.classifier" in update(trained, patients(200, 1))[1]
    trained.edit_params({"train.classifier": "incremental_gmm"})
    run_stages(trained, "train")
    seen, learn = [], IncrementalGMMClassifier._learn
    monkeypatch.setattr(
        IncrementalGMMClassifier,
        "_learn",
        lambda self, X, *rest: seen.append(len(X)) or learn(self, X, *rest),
    )
    assert "published" in update(trained, patients(200, 1))[1]
    assert seen == [150]


def test_the_same_rows_are_never_learned_twice_and_a_rollback_holds(trained):
    trained.edit_params(LENIENT)
    first, batch = probabilities(trained.model), patients(200, 1)
    assert "published" in update(trained, batch)[1]
    assert "duplicate" in update(trained, batch[::-1], "again.csv", sep=";", decimal=",")[1]
    assert "duplicate" in update(trained, patients()[:300], "part of the table.csv")[1]
    assert "2  " in cli(trained.root, "history")[1].splitlines()[-1]
    assert cli(trained.root, "rollback") == (0, "The model is now version 1.\n")
    run_stages(trained)
    assert (History(trained).current, ledger.learned(trained)) == (1, [])
    np.testing.assert_array_equal(probabilities(trained.model), first)
    assert cli(trained.root, "rollback", 2)[0] == 0
    stored = trained.batches / ledger.learned(trained)[0].file
    assert stored.with_name(f"{stored.name}.dvc").exists()
    stored.unlink()
    stored.write_text("changed")
    assert "immutable" in update(trained, patients(200, 2))[1]


def test_a_rollback_to_other_parameters_is_not_undone_by_a_run(trained):
    trained.edit_params({"train.classifier": "knn"})
    run_stages(trained, "train")
    cli(trained.root, "rollback")
    run_stages(trained, "evaluate")
    assert History(trained).current == 1
    trained.edit_params({"train.classifier": "naive_bayes"})
    run_stages(trained, "train")
    assert History(trained).current == 3


def test_a_batch_that_is_not_needed_waits_for_the_next(trained):
    trained.edit_params(LENIENT)
    assert "still sufficient" in update(trained, patients(30, 1, rate=0))[1]
    assert History(trained).current == 1
    assert "published" in update(trained, patients(200, 2))[1]
    assert (len(ledger.learned(trained)), ledger.waiting(trained)) == (2, [])


def test_a_model_that_forgets_is_not_published(trained):
    trained.edit_params({"update.new_weight": 5})
    before = trained.model.read_bytes()
    status, said = update(trained, patients(600, 1, shift=-1.4))
    assert (status, "declined" in said, "max_forgetting" in said) == (0, True, True)
    assert ledger.read_log(trained)[0]["before"]["roc_auc"] < 0.3
    assert (trained.model.read_bytes(), ledger.learned(trained)) == (before, [])


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (
            lambda table: table.drop(columns="echo"),
            "missing 1 column(s) that the model needs: 'echo'",
        ),
        (lambda table: table.assign(marker=table["marker"][::2]), "jump in gaps"),
        (
            lambda table: table.assign(weight=table["weight"].mask(table.index < 90, -999)),
            "new sentinel. Not met by: 'weight'",
        ),
        (lambda table: table.replace({"ill": "sick"}), "'sick', which the model has never seen"),
        (lambda table: table.assign(marker=np.inf), "infinity"),
    ],
)
def test_a_bad_batch_is_set_aside_and_nothing_else_changes(trained, spoil, reason):
    def files():
        return {
            path: path.read_bytes()
            for folder in ("models", "data/batches")
            for path in (trained.root / folder).rglob("*.*")
        }

    before = files()
    status, said = update(trained, spoil(patients(200, 1)))
    assert (status, reason in said) == (3, True), said
    assert reason in (trained.root / "data/rejected/batch.csv.reason.txt").read_text()
    assert files() == before


def test_drift_is_zero_by_chance_and_names_the_column_that_moved():
    known, batch = (
        patients(rows, seed).drop(columns="label") for rows, seed in ((2_000, 0), (300, 1))
    )
    assert drift(batch, known).max() == 0
    moved = drift(batch.assign(weight=batch["weight"] + 12, site="North"), known)
    assert set(moved[moved > 0.2].index) == {"weight", "site"}
