"""Every command, on folders of simulated instrument files."""

import io

import numpy as np
import pandas as pd
import pytest

import spectra_files as files
from browser import opened
from helpers import QUICK, SMALL_BLEND, cli, run_stages
from rarefold import load_model, make_gamma_spectra
from rarefold._core.files import read_json
from rarefold.project.layout import Project
from rarefold.project.versions.publishing import History


def write_folder(folder, rows, share, seed, channels=128, labelled=True):
    settings = {"n_channels": channels, "snr": (15, 25), "dropout_fraction": 0, "return_X_y": True}
    X, y = make_gamma_spectra(rows, rare_fraction=share, random_state=seed, **settings)
    for number, (counts, label) in enumerate(zip(X.to_numpy(), y, strict=True)):
        place = folder / (label if labelled else "") / f"{seed}-{number:03d}.n42"
        files.write_gamma(place, counts, 3_000 / channels)
    return y


def predicted(project, path):
    status, said = cli(project.root, "predict", path, "--strict")
    assert status == 0, said
    return pd.read_csv(io.StringIO(said))


def test_a_folder_with_a_rare_class_from_init_to_update(tmp_path):
    write_folder(tmp_path / "runs", 300, 0.15, 0)
    assert "channel of a spectrum (counts)" in cli(tmp_path, "inspect", "runs")[1]
    assert cli(tmp_path, "init", "project", "--data", "runs")[0] == 0
    project = Project(tmp_path / "project")
    quick = {"train.folds": 2, "evaluate.baselines": False, **SMALL_BLEND}
    project.edit_params(quick | {"update.when": "always", "split.evaluation": "holdout"})
    run_stages(project)
    metrics = read_json(project.reports / "metrics.json")
    assert metrics["recall_at_1_false_alarm_in_100"] >= 0.9
    (page,) = opened(project.reports / "report.html")
    shown = ("Importance along the axis", "excess over background", "Caught at 0.1% false alarms")
    assert [part for part in shown if part not in page] == []

    truth = write_folder(tmp_path / "finer", 60, 0.1, 1, channels=256, labelled=False)
    answers = predicted(project, tmp_path / "finer")
    assert list(answers) == [
        "row",
        "file",
        "time",
        "prediction",
        "probability",
        "unusual",
        "unknown",
        "unknown_score",
        "nearest",
        "version",
        "doubtful",
    ]
    assert (answers["prediction"] == truth).mean() > 0.95
    first = predicted(project, tmp_path / "finer" / answers["file"][0])
    assert first["probability"].tolist() == pytest.approx(answers["probability"][:1].tolist())

    write_folder(tmp_path / "more", 80, 0.2, 2)
    assert cli(project.root, "update", tmp_path / "more")[0] == 0
    assert History(project).current == 2
    assert load_model(project.model).schema_.training_rows == 300 + 80


def test_a_project_on_background_alone(tmp_path):
    write_folder(tmp_path / "quiet", 500, 0, 0, labelled=False)
    assert cli(tmp_path, "init", "project", "--data", "quiet", "--background")[0] == 0
    run_stages(project := Project(tmp_path / "project"))
    metrics = read_json(project.reports / "metrics.json")
    assert (metrics["false_alarm_rate_asked"], metrics["false_alarm_rate"] < 0.04) == (0.01, True)
    assert "says nothing of how many sources" in opened(project.reports / "report.html")[0]
    truth = write_folder(tmp_path / "today", 140, 0.1, 1, labelled=False) == "isotope"
    answers = predicted(project, tmp_path / "today")
    alarms = answers["prediction"] == "alarm"
    assert (alarms[truth].all(), alarms[~truth].mean() < 0.04) == (True, True)
    assert (alarms == (answers["background_below"] > 0.99)).all()
    assert cli(project.root, "history")[0] == 0
    for command in (("compare",), ("update", tmp_path / "today")):
        status, said = cli(project.root, *command)
        assert (status, "only background" in said) == (2, True)
    project.edit_params({"oversample.method": "smote"})
    with pytest.raises(ValueError, match=r"oversample\.method needs rare rows"):
        run_stages(project)


def test_background_is_never_assumed(tmp_path):
    write_folder(tmp_path / "mixed", 40, 0.2, 0)
    status, said = cli(tmp_path, "init", "a", "--data", "mixed", "--background")
    assert (status, "there is a rare class" in said) == (2, True)
    status, said = cli(tmp_path, "init", "b", "--data", "mixed/background")
    assert (status, "--background" in said) == (2, True)


def test_spectra_in_columns_with_a_sheet_and_a_single_text_file(tmp_path):
    rng, axis, y = np.random.default_rng(0), np.arange(400.5, 600, 4), np.arange(80) % 5 == 0
    rows = (
        1 + np.sin(axis / 40) + np.outer(y, np.abs(axis - 500) < 9) + rng.normal(0, 0.05, (80, 50))
    )
    names, folder = [f"sample {number}" for number in range(80)], tmp_path / "lab"
    folder.mkdir()
    pd.DataFrame(rows.T, axis, names).rename_axis("nm").to_csv(folder / "all.csv")
    pd.DataFrame({"name": names, "result": np.where(y, "bad", "ok")}).to_excel(
        folder / "labels.xlsx", index=False
    )
    assert cli(tmp_path, "init", "project", "--data", "lab", "--target", "result")[0] == 0
    (project := Project(tmp_path / "project")).edit_params({**QUICK, "evaluate.baselines": False})
    run_stages(project)
    assert (predicted(project, folder / "all.csv")["prediction"] == "bad").tolist() == y.tolist()
    single = files.write_text(tmp_path / "single.txt", axis, rows[0], " ")
    assert predicted(project, single)["prediction"].tolist() == ["bad"]
