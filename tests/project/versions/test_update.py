import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from helpers import QUICK, cli, make_project, patients, run_stages, served, states, update
from rarefold import load_model
from rarefold._core.files import file_digest
from rarefold.classify.incremental import IncrementalGMMClassifier
from rarefold.project.data import ledger
from rarefold.project.data.rows import BATCH
from rarefold.project.data.split import TrainTestSplit
from rarefold.project.run.training import train
from rarefold.project.versions.publishing import History, recovered_history
from rarefold.project.versions.update import learner_for


def probabilities(path):
    return load_model(path).predict_proba(patients(seed=9))


@pytest.mark.parametrize(
    ("mode", "classifier"), [("retrain", "logistic_regression"), ("incremental", "incremental_svc")]
)
def test_an_update_publishes_a_model_that_the_stages_reproduce(trained, mode, classifier):
    trained.edit_params(
        {
            "update.mode": mode,
            "update.new_weight": 2,
            "train.classifier": classifier,
            "oversample.method": "pca",
        }
    )
    run_stages(trained, "impute")
    before, tested = (
        probabilities(trained.model),
        TrainTestSplit.load(trained.interim("split")).test,
    )
    for seed in (1, 2):
        status, said = update(trained, patients(200, seed))
        assert (status, History(trained).current) == (0, 2 + seed), said
    published = probabilities(trained.model)
    assert not np.allclose(published, before)
    run_stages(trained)
    assert History(trained).current == 4
    parts = TrainTestSplit.load(trained.interim("split"))
    afresh = train(parts, trained.params()).model.probabilities(
        parts.schema.conform(patients(seed=9))
    )
    np.testing.assert_allclose(afresh, published, atol=1e-9)
    assert parts.train[BATCH].value_counts().to_dict() == {
        0: 450,
        1: 150 if mode == "retrain" else 300,
        2: 300,
    }
    assert parts.test[parts.test[BATCH] == 0].index.equals(tested.index)


def test_an_incremental_update_reads_the_new_rows_alone(trained, monkeypatch):
    trained.edit_params({"update.mode": "incremental"})
    assert "needs train.classifier" in update(trained, patients(200, 1))[1]
    trained.edit_params({"train.classifier": "incremental_gmm"})
    run_stages(trained, "train")
    seen, learn = [], IncrementalGMMClassifier._learn
    monkeypatch.setattr(
        IncrementalGMMClassifier,
        "_learn",
        lambda self, X, *rest: seen.append(len(X)) or learn(self, X, *rest),
    )
    update(trained, patients(200, 1))
    # The model learns the batch's training rows, and each of its three folds two thirds of them.
    assert (History(trained).current, sorted(seen)) == (3, [100, 100, 100, 150])


@pytest.mark.parametrize("classifier", ["incremental_gmm", "incremental_svc"])
def test_incremental_updates_keep_the_probabilities_calibrated(trained, classifier):
    changes = {
        "oversample.method": "pca",
        "train.class_weight": "none",
        "update.mode": "incremental",
    }
    trained.edit_params({**changes, "train.classifier": classifier})
    run_stages(trained, "oversample")
    stale = load_model(trained.model).model_.head
    for seed in (1, 2):
        update(trained, patients(800, seed))
    model, later = load_model(trained.model), patients(6_000, 9)
    assert model.about_["learned_later"] == 2
    assert model.predict_proba(later)[:, 1].mean() == pytest.approx(0.12, rel=0.1)
    model.model_.head = stale
    assert model.model_.probabilities(model.schema_.conform(later))[:, 1].mean() != pytest.approx(
        0.12, rel=0.15
    )


def test_the_same_rows_are_never_learned_twice_and_a_rollback_holds(trained):
    first, batch = (
        probabilities(trained.model),
        patients(200, 1).eval("marker = marker * 1.0000001234"),
    )
    update(trained, batch)
    batch.astype(dict.fromkeys(["marker", "echo"], "float32")).to_parquet(
        trained.root / "narrow.parquet"
    )
    assert "duplicate" in cli(trained.root, "update", "narrow.parquet")[1]
    assert "duplicate" in update(trained, batch[::-1], "again.csv", sep=";", decimal=",")[1]
    assert "duplicate" in update(trained, patients()[:300], "part of the table.csv")[1]
    assert (History(trained).current, states(trained)) == (2, {"batch.csv": "learned"})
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


def test_a_batch_waits_for_the_next_and_a_bad_one_takes_no_other_with_it(trained):
    for name, table in {
        "small": patients(30, 1, rate=0),
        "bad": patients(1_500, 2, shift=-1.4),
    }.items():
        update(trained, table, f"{name}.csv")
    assert "duplicate" in update(trained, patients(30, 1, rate=0)[::-1], "again.csv")[1]
    assert (states(trained), History(trained).current) == (
        {"small.csv": "waiting", "bad.csv": "declined"},
        1,
    )
    update(trained, patients(200, 3), "good.csv")
    assert states(trained) == {"small.csv": "learned", "bad.csv": "declined", "good.csv": "learned"}
    cli(trained.root, "rollback")
    assert states(trained) == {
        "small.csv": "waiting",
        "bad.csv": "declined",
        "good.csv": "declined",
    }


def test_a_bad_batch_that_waited_is_found_and_does_not_sink_the_next(trained):
    patient = {"update.max_drop": 1.0, "update.max_drift": 1.0, "update.max_growth": 9.0}
    trained.edit_params(patient)
    update(trained, patients(1_500, 1, shift=-1.4), "bad.csv")
    update(trained, patients(60, 2), "fine.csv")
    trained.edit_params({"update.when": "always"})
    update(trained, patients(200, 3), "good.csv")
    assert states(trained) == {"bad.csv": "declined", "fine.csv": "learned", "good.csv": "learned"}


def test_a_corrected_label_replaces_the_old_one_and_moves_no_row(trained):
    before, table = TrainTestSplit.load(trained.interim("split")), patients()
    wrong = table[table["label"] == "well"].nlargest(3, "marker")
    said = update(trained, pd.concat([wrong.assign(label="ill"), table[:20], patients(5, 1)]))[1]
    assert "another label to 3 known rows" in said
    run_stages(trained, last="split")
    after = TrainTestSplit.load(trained.interim("split"))
    rows = pd.concat([after.train, after.test])
    assert (len(rows), rows["label"][wrong.index + 2].tolist()) == (605, [1, 1, 1])
    assert after.test[after.test[BATCH] == 0].index.equals(before.test.index)
    assert History(trained).current == 2


def test_after_another_seed_the_old_model_is_not_scored_on_its_training_rows(trained):
    trained.edit_params(
        {"train.classifier": "extra_trees", "train.options.extra_trees.n_estimators": 30}
    )
    run_stages(trained, "train")
    held_out = pd.read_parquet(trained.models / "versions/0002/split.parquet")
    is_ill = patients()["label"][held_out["row"] - 2] == "ill"
    honest = roc_auc_score(is_ill, held_out["probability_1"])
    assert (
        honest
        < 0.9
        < roc_auc_score(is_ill, load_model(trained.model).predict_proba(patients())[:, 1])
    )
    trained.edit_params({"seed": 1})
    update(trained, patients(200, 1))
    assert ledger.read_log(trained)[0]["comparison"]["earlier"]["old"] == pytest.approx(honest)
    assert History(trained).current == 3


def test_a_batch_cannot_change_the_way_of_splitting(tmp_path):
    def wards(seed, start, first_ward):
        days = pd.date_range(start, periods=400, freq="h")
        return patients(400, seed).assign(
            day=days, ward=first_ward + np.arange(400) // (1 if not first_ward else 10) % 40
        )

    project = make_project(
        tmp_path, wards(0, "2024-01-01", 0), {**QUICK, "data.time": "day", "data.group": "ward"}
    )
    run_stages(project)
    before = TrainTestSplit.load(project.interim("split"))
    update(project, wards(1, "2024-03-01", 100))
    run_stages(project, last="split")
    after = TrainTestSplit.load(project.interim("split"))
    assert (before.method, after.method, len(after.batches)) == ("grouped", "grouped", 1)
    assert set(before.test.index) <= set(after.test.index)


@pytest.mark.parametrize("evaluation", ["holdout", "folds"])
def test_at_the_defaults_chance_declines_few_good_batches_and_harm_is_seen(trained, evaluation):
    if evaluation != "holdout":
        trained.edit_params({"split.evaluation": evaluation, "evaluate.baselines": False})
        run_stages(trained, "split")
    learner, later = learner_for(recovered_history(trained), trained.params()), patients(4_000, 99)

    def tried(table):
        table.to_csv(path := trained.batches / "batch.csv", index=False)
        new = learner.candidate([ledger.Batch("id", path.name, file_digest(path), {})])
        old, now = (
            roc_auc_score(
                later["label"] == "ill", one.probabilities(one.schema.conform(later))[:, 1]
            )
            for one in (learner.live.model, new.trained.model)
        )
        return old - now, bool(new.objection)

    assert sum(tried(patients(200, seed))[1] for seed in range(1, 21)) <= 1
    harmed = [tried(patients(rows, rows, shift=-1.4)) for rows in (450, 500, 550, 600)]
    assert (
        sum(loss > 0.08 for loss, _ in harmed) >= 3,
        all(declined for loss, declined in harmed if loss > 0.08),
    ) == (True, True)


def test_a_model_that_forgets_is_not_published(trained):
    trained.edit_params({"update.new_weight": 5})
    before = trained.model.read_bytes()
    status, said = update(trained, patients(600, 1, shift=-1.4))
    assert (status, "declined" in said, "were reversed" in said) == (0, True, True)
    status, said = cli(trained.root, "update", "batch.csv", "--force")
    assert (status, "declined" in said, "max_forgetting" in said) == (0, True, True)
    assert ledger.read_log(trained)[0]["before"]["roc_auc"] < 0.3
    assert (trained.model.read_bytes(), ledger.learned(trained)) == (before, [])


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (
            lambda table: table.drop(columns="echo"),
            "missing 1 column that the model needs: 'echo'",
        ),
        (lambda table: table.assign(marker=table["marker"][::2]), "jump in missing values"),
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
            if path != trained.history
        }

    before = files()
    status, said = update(trained, spoil(patients(200, 1)))
    assert (status, reason in said) == (3, True), said
    assert reason in (trained.root / "data/rejected/batch.csv.reason.txt").read_text()
    assert (files(), states(trained), served(trained)[0]) == (before, {"batch.csv": "rejected"}, 1)
