"""`rarefold predict` in a project."""

import io

import numpy as np
import pandas as pd
import pytest

from helpers import QUICK, cli, make_project, patients, run_stages
from rarefold import load_model


def test_a_model_with_noise_columns_refuses_to_predict(trained):
    trained.edit_params({"manifold-augment.p": 0.5})
    run_stages(trained, "manifold-augment", "train")
    status, said = cli(trained.root, "predict", "data/raw/table.csv", "--model", trained.trained)
    assert (status, "pure noise" in said) == (2, True)


def test_predict_takes_a_file_saved_another_way_and_names_a_missing_column(trained):
    table = patients(50, seed=3)
    table.to_csv(trained.root / "plain.csv", index=False)
    other = table.drop(columns="label").iloc[:, ::-1].rename(columns=str.upper)
    other.assign(SITE=other["SITE"].str.upper(), note="x").to_csv(
        trained.root / "other.csv", index=False, sep=";", decimal=","
    )
    assert cli(trained.root, "predict", "other.csv") == (
        plain := cli(trained.root, "predict", "plain.csv")
    )
    assert len(plain[1].splitlines()) == 51
    table.drop(columns=["echo", "visits"]).to_csv(trained.root / "short.csv", index=False)
    assert "'echo', 'visits'" in cli(trained.root, "predict", "short.csv")[1]
    table.assign(visits="many").to_csv(trained.root / "words.csv", index=False)
    assert "'many' in row 2" in cli(trained.root, "predict", "words.csv")[1]
    assert "would be lost" in cli(trained.root, "predict", "plain.csv", "-o", "plain.csv")[1]


def test_top_and_threshold_choose_among_the_same_probabilities(trained, monkeypatch):
    monkeypatch.setattr("rarefold.reading.delimited.BLOCK", 2_000)
    patients(900, 3).to_csv(trained.root / "new.csv", index=False)

    def predicted(*flags):
        assert cli(trained.root, "predict", "new.csv", "-o", "out.csv", *flags)[0] == 0
        return pd.read_csv(trained.root / "out.csv")

    whole = predicted("--jobs", 1)
    pd.testing.assert_frame_equal(predicted("--jobs", 2), whole)
    pd.testing.assert_frame_equal(
        predicted("--top", 50), whole.nlargest(50, "probability").reset_index(drop=True)
    )
    for threshold in (0, 0.6):
        assert (predicted("--threshold", threshold)["prediction"] == "ill").equals(
            whole["probability"] >= threshold
        )
    assert cli(trained.root, "predict", "new.csv", "--threshold", 50)[0] == 2


@pytest.mark.parametrize(
    ("name", "in_training", "changes"),
    [
        ("policy_number", True, {}),
        ("policy_number", False, {}),
        ("ticket", True, {"data.id": "ticket"}),
        ("ticket", False, {"data.id": "ticket"}),
    ],
)
def test_the_id_goes_into_the_predictions_as_it_was_written(tmp_path, name, in_training, changes):
    table = patients().assign(
        **{name: np.random.default_rng(0).permutation(600)} if in_training else {}
    )
    project = make_project(tmp_path, table, QUICK | changes)
    run_stages(project, last="train")
    assert name not in load_model(project.trained).schema_.features
    ids = [f"{n:022d}" for n in range(50)]
    patients(50, 1).assign(**{name: ids}).to_csv(tmp_path / "new.csv", index=False)
    status, said = cli(tmp_path, "predict", "new.csv", "--model", project.trained)
    assert (status, pd.read_csv(io.StringIO(said), dtype=str)[name].tolist()) == (0, ids)
