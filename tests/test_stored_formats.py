"""What format 1 stored must open in every later release. Never regenerate these fixtures."""

import shutil

import numpy as np
import pandas as pd
import pytest

from helpers import ROOT, cli, patients, run_stages
from rarefold import load_model
from rarefold.evaluation.engine import read_cells
from rarefold.project import ledger
from rarefold.project.layout import Project
from rarefold.project.publishing import History

FORMAT_1 = ROOT / "tests/fixtures/format_1"


@pytest.mark.parametrize(
    "name", ["blend", "blend_with_ellipsoids", "incremental_gmm", "incremental_svc"]
)
def test_a_model_predicts_what_it_predicted_when_it_was_saved(name):
    rows = pd.read_csv(FORMAT_1 / "predictions.csv")
    np.testing.assert_allclose(
        load_model(FORMAT_1 / f"{name}.skops").predict_proba(rows)[:, 1], rows[name], atol=1e-6
    )


def test_a_project_keeps_its_history_and_batches_and_goes_on(tmp_path):
    shutil.unpack_archive(FORMAT_1 / "project.zip", tmp_path)
    project = Project(tmp_path)
    assert (
        History(project).current,
        len(ledger.learned(project)),
        len(ledger.waiting(project)),
    ) == (2, 1, 1)
    assert len(read_cells(project.reports / "compare/cells.jsonl")) == 4
    before = load_model(project.model).predict_proba(patients())
    run_stages(project)
    np.testing.assert_allclose(
        load_model(project.trained).predict_proba(patients()), before, atol=0.02
    )
    patients(200, 7).to_csv(tmp_path / "batch.csv", index=False)
    assert "published" in cli(tmp_path, "update", "batch.csv")[1]
    assert cli(tmp_path, "rollback", 1)[0] == 0
