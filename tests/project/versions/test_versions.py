"""Which model is live, after edits, rollbacks, faults and upgrades."""

import errno
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from helpers import ROOT, cli, killed_at, patients, run_stages, served, states, update
from rarefold import RarefoldError, load_model
from rarefold._core.errors import RarefoldWarning, StageFailed
from rarefold._core.files import read_json, write_text
from rarefold.project.data import ledger
from rarefold.project.layout import Project
from rarefold.project.run import assessment, code_versions, running
from rarefold.project.versions import folders
from rarefold.project.versions.publishing import History, recovered_history

KNN = {"train.classifier": "knn"}


def rerun(project, changes, first="train"):
    project.edit_params(changes)
    run_stages(project, first)


@pytest.fixture(scope="module")
def twice_trained_once(trained_once, tmp_path_factory):
    folder = tmp_path_factory.mktemp("twice") / "project"
    project = Project(shutil.copytree(trained_once.root, folder, symlinks=True))
    rerun(project, KNN)
    return project


@pytest.fixture
def twice_trained(twice_trained_once, tmp_path):
    """A copy of `trained` whose live model is version 2, with `KNN`."""
    return Project(shutil.copytree(twice_trained_once.root, tmp_path / "twice", symlinks=True))


def as_a_new_release(monkeypatch):
    monkeypatch.setattr(code_versions, "all_versions", lambda: {"rarefold": "9.0"})


def test_only_the_live_version_is_ever_served(trained, monkeypatch):
    first, old_copy = served(trained), trained.model.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(assessment, "write_results", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            rerun(trained, KNN)
    trained.model.unlink()
    assert served(trained) == first
    assert load_model(trained.model).version_ == 1
    assert "`rarefold run` to publish" in cli(trained.root, "predict", "data/raw/table.csv")[1]

    run_stages(trained, "evaluate")
    trained.model.write_bytes(old_copy)
    assert (served(trained)[0], load_model(trained.model).version_) == (2, 2)
    shutil.rmtree(trained.models / "versions/0002")
    status, said = cli(trained.root, "predict", "data/raw/table.csv")
    assert (status, "dvc pull" in said) == (2, True)


def test_a_second_rollback_does_not_restore_the_withdrawn_model(trained, monkeypatch):
    first = served(trained)
    for seed, number in ((1, 2), (2, 3)):
        update(trained, patients(200, seed), f"b{seed}.csv")
        assert served(trained)[0] == number
        assert cli(trained.root, "rollback")[0] == 0
        assert served(trained) == first
    assert cli(trained.root, "rollback")[0] == 2
    assert states(trained) == {"b1.csv": "declined", "b2.csv": "declined"}
    as_a_new_release(monkeypatch)
    run_stages(trained)
    assert (served(trained)[1], History(trained).record.live["batches"]) == (first[1], [])


def test_rolled_back_settings_stay_out_of_runs_upgrades_and_updates(trained, monkeypatch):
    first, report = served(trained), (trained.reports / "report.html").read_text()
    rerun(trained, KNN)
    assert (trained.reports / "report.html").read_text() != report
    cli(trained.root, "rollback")
    as_a_new_release(monkeypatch)
    run_stages(trained, "train")
    assert (served(trained), (trained.reports / "report.html").read_text()) == (first, report)
    assert ">knn<" in (trained.models / "versions/0002/report.html").read_text()

    assert "keeps those of version 1" in update(trained, patients(200, 1))[1]
    run_stages(trained)
    model = load_model(trained.model)
    assert (model.version_, model.classifier) == (3, "logistic_regression")
    rerun(trained, {"train.classifier": "naive_bayes"})
    rerun(trained, KNN)
    assert load_model(trained.model).classifier == "knn"


@pytest.mark.parametrize(
    "damage", [None, "[]", "{}", '{"format": 2, "current": 7}', '{"format": 2, "cur']
)
def test_a_damaged_history_is_refused_and_then_rebuilt_from_the_versions(twice_trained, damage):
    second = served(twice_trained)
    twice_trained.history.unlink() if damage is None else twice_trained.history.write_text(damage)
    for command in (("predict", "data/raw/table.csv"), ("history",), ("rollback",)):
        status, said = cli(twice_trained.root, *command)
        assert (status, "rarefold rollback VERSION" in said) == (2, True)
    with pytest.raises(RarefoldError, match="not known which model is live"):
        running.prepare(twice_trained)
    assert cli(twice_trained.root, "rollback", 2)[0] == 0
    assert served(twice_trained) == second
    assert cli(twice_trained.root, "rollback") == (0, "The model is now version 1.\n")


def test_a_history_that_git_took_back_is_noticed_and_no_number_is_used_twice(trained):
    older = trained.history.read_text()
    update(trained, patients(200, 1))
    second = served(trained)
    trained.history.write_text(older)
    assert "had published version 2" in cli(trained.root, "predict", "data/raw/table.csv")[1]
    running.prepare(trained)
    rerun(trained, KNN, "validate")
    assert served(trained)[0] == 3
    cli(trained.root, "rollback", 2)
    assert (served(trained), states(trained)) == (
        second,
        {"data/batches/" + ledger.learned(trained)[0].file: "learned"},
    )


def test_a_model_with_noise_columns_is_not_published(trained):
    first = served(trained)
    rerun(trained, {"manifold-augment.p": 1}, "manifold-augment")
    assert (served(trained), len(History(trained).versions)) == (first, 1)


def test_what_a_failure_says_of_the_live_model_is_true(trained, monkeypatch):
    def dvc_fails_after(stages):
        def dvc(project, *_, **__):
            run_stages(project, "train", stages)
            raise StageFailed("Stopped.")

        monkeypatch.setattr(running, "dvc", dvc)
        with pytest.raises(StageFailed) as failure:
            running.run(trained)
        return str(failure.value), served(trained)[0]

    trained.edit_params(KNN)
    assert dvc_fails_after("train") == ("Stopped. The published model is unchanged: version 1.", 1)
    assert dvc_fails_after("evaluate") == (
        "Stopped. It had already published version 2, which is live.",
        2,
    )

    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(folders, "copy_report", no_room)
    with pytest.warns(RarefoldWarning, match="Version 1 is live"):
        recovered_history(trained).roll_back(None)
    assert served(trained)[0] == 1


def test_a_project_of_format_1_migrates_whole_however_often_it_is_killed(tmp_path):
    shutil.unpack_archive(ROOT / "tests/fixtures/format_1/project.zip", tmp_path / "old")
    project = Project(tmp_path / "old")

    def seen():
        history = History(project)
        models = [
            load_model(history.file(version)).predict_proba(patients())
            for version in history.versions
        ]
        return (
            history.current,
            ledger.learned(project),
            ledger.waiting(project),
            np.array(models).tolist(),
        )

    before, write = seen(), 1
    while killed_at(write, project.root, lambda: recovered_history(project)):
        assert seen() == before
        write += 1 + write // 3
    assert write > 50
    assert (seen(), read_json(project.history)["format"]) == (before, 2)
    assert sorted(path.name for path in project.models.glob("versions/*")) == [
        "0001",
        "0001.dvc",
        "0002",
        "0002.dvc",
    ]
    assert load_model(project.model).version_ == 2


def test_format_1_keeps_a_rollback_and_serves_a_clone(tmp_path):
    shutil.unpack_archive(ROOT / "tests/fixtures/format_1/project.zip", tmp_path / "old")
    project = Project(tmp_path / "old")
    shutil.copytree(
        project.root, clone := tmp_path / "clone", ignore=shutil.ignore_patterns("models")
    )
    shutil.copy(project.model, tmp_path / "trained.skops")
    # As release 0.1 left it after an edit, a run and a rollback.
    stored = read_json(project.history)
    stored["versions"][1] |= {"source": "run", "batches": []}
    project.history.write_text(
        json.dumps(stored | {"current": 1, "withdrawn": [stored["versions"][1]["identity"]]})
    )
    running.prepare(project)
    run_stages(project)
    assert (History(project).current, ledger.learned(project)) == (1, [])

    clone = Project(clone)
    folders.copy_file(tmp_path / "trained.skops", clone.trained)
    (clone.reports / "metrics.json").write_text("{}")
    before = cli(clone.root, "predict", "data/raw/table.csv")
    assert (before[0], recovered_history(clone).current, len(ledger.learned(clone))) == (0, 1, 1)


def test_history_shows_how_the_scored_files_have_moved(trained):
    for name, table in {
        "usual": patients(300, 1),
        "heavier": patients(300, 2).eval("weight = weight + 15"),
    }.items():
        table.to_csv(trained.root / f"{name}.csv", index=False)
        cli(trained.root, "predict", f"{name}.csv", "-o", "out.csv")
    usual, heavier = (line.split() for line in cli(trained.root, "history")[1].splitlines()[-2:])
    flagged = (pd.read_csv(trained.root / "out.csv")["prediction"] == "ill").mean()
    assert (usual[1:4], usual[-1]) == (["usual.csv", "1", "300"], "none")
    assert (heavier[4], heavier[-2]) == (f"{flagged:.1%}", "weight")
    assert float(heavier[5]) == pytest.approx(100 * flagged - float(usual[4][:-1]), abs=0.11)


def files_of(project):
    paths = [*project.models.rglob("*"), *project.reports.rglob("*"), *project.batches.rglob("*")]
    return {path: path.read_bytes() for path in paths if path.is_file()}


def break_logistic_regression(monkeypatch):
    """As an upgrade of scikit-learn might, after which a stored model predicts otherwise."""
    monkeypatch.setattr(LogisticRegression, "decision_function", lambda self, rows: -rows[:, 0])


@pytest.mark.parametrize("history_is_damaged", [False, True])
def test_a_rollback_to_a_version_that_cannot_be_loaded_changes_nothing(
    trained, twice_trained, monkeypatch, history_is_damaged
):
    first = served(trained)
    if history_is_damaged:
        twice_trained.history.write_text("{")
    before = files_of(twice_trained)
    with monkeypatch.context() as upgraded:
        break_logistic_regression(upgraded)
        status, said = cli(twice_trained.root, "rollback", 1)
    assert status == 2
    assert "Version 1 cannot be loaded" in said
    assert files_of(twice_trained) == before
    (twice_trained.root / "params.yaml").write_text("train: [")  # which must not stop a rollback
    assert cli(twice_trained.root, "rollback", 1)[0] == 0
    assert served(twice_trained) == first


def test_a_run_does_not_return_to_an_equal_version_that_cannot_be_loaded(
    twice_trained, monkeypatch
):
    draft = twice_trained.models / "versions/0001"
    break_logistic_regression(monkeypatch)
    with pytest.raises(RarefoldError, match="Version 1 cannot be loaded"):
        recovered_history(twice_trained).publish(draft / "model.skops", draft, "run")
    assert served(twice_trained)[0] == 2


def test_an_update_whose_saved_model_cannot_be_loaded_is_not_published(trained, monkeypatch):
    first = served(trained)
    monkeypatch.setattr(
        "rarefold.project.run.training.write_model", lambda _, path: write_text(path, "cut off")
    )
    status, said = update(trained, patients(400, 7))
    assert status == 2
    assert "The new model cannot be loaded" in said
    assert served(trained) == first
    assert not (trained.models / "versions/0002").exists()
