"""Every route opens the live model, and gives the same answers for the same rows."""

import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

from helpers import (
    OWN_MODULE,
    QUICK,
    cli,
    copy_of,
    costs,
    make_project,
    patients,
    payments,
    predict,
    run_stages,
    update,
)
from rarefold import BatchWarning, RareRegressor, load_model
from rarefold.model.scorer import Scorer
from rarefold.orchestration import inboxes, monitoring
from rarefold.serving.opening import ModelSource
from rarefold.serving.service.app import LiveModelWatcher, build_app

pytestmark = pytest.mark.slow
SMALL = {"evaluate.baselines": False, "schedule.settle_seconds": 0}
ROWS = patients(40, 3)


@pytest.fixture(autouse=True)
def without_a_prefect_server(monkeypatch):
    """The flows' own functions run here. `test_prefect.py` runs them on a real server."""
    for flows in (inboxes, monitoring):
        monkeypatch.setattr(flows, "as_task", lambda work, *_: work)
        monkeypatch.setattr(flows, "show", lambda *_: None)


def by_request(source, rows):
    records = json.loads(rows.to_json(orient="records", date_format="iso"))
    client = TestClient(build_app(LiveModelWatcher(source)))
    return pd.json_normalize(client.post("/predict", json={"rows": records}).json()["predictions"])


def by_inbox(project, rows):
    (project.root / "inbox/score").mkdir(parents=True, exist_ok=True)
    rows.to_csv(project.root / "inbox/score/rows.csv", index=False)
    [output] = inboxes.score.fn(str(project.root))
    return pd.read_csv(output)


def by_export(project, rows, *flags):
    assert cli(project.root, "export", folder := project.root.parent / "export")[0] == 0
    return predict(project, rows, "--model", folder / "model.skops", *flags)


CARDS = {"data.entity": "card", "data.time": "paid", "data.label_delay": "2D"}
TASKS = {
    "classes": (patients(), "label", QUICK),
    "entities": (payments(1500), "fraud", QUICK | CARDS | {"split.refit": True}),
    "value": (
        costs(500),
        "cost",
        {"data.value": True, "train.classifier": "sklearn.linear_model.Ridge", "train.folds": 3},
    ),
}


@pytest.mark.parametrize("task", TASKS)
def test_a_file_a_request_the_inbox_an_export_and_python_agree(tmp_path, task):
    table, target, changes = TASKS[task]
    project = make_project(tmp_path, table[:-60], SMALL | changes, target=target)
    run_stages(project)
    rows = table[-60:].drop(columns=target)
    from_file = predict(project, rows, "--dry-run")
    pd.testing.assert_frame_equal(by_inbox(project, rows), from_file)
    pd.testing.assert_frame_equal(by_export(project, rows), from_file)
    reply = by_request(ModelSource(project), rows)
    reply.columns = reply.columns.str.replace("quantiles.", "quantile_")
    assert reply.pop("prediction").tolist() == from_file["prediction"].astype(str).tolist()
    assert reply.pop("doubtful").isna().all() and from_file.pop("doubtful").isna().all()
    pd.testing.assert_frame_equal(reply, from_file.loc[:, "probability":].drop(columns="version"))
    model = load_model(project.model)
    np.testing.assert_allclose(Scorer(model.model_).predict(rows).risk, from_file["probability"])
    if task == "value":
        np.testing.assert_allclose(model.predict(rows), from_file["expected"])
        quantiles = model.predict_quantiles(rows, [0.05, 0.5, 0.95])
        np.testing.assert_allclose(quantiles, from_file.filter(like="quantile_"))
    else:
        np.testing.assert_allclose(model.predict_proba(rows)[:, 1], from_file["probability"])
        assert model.predict(rows).tolist() == from_file["prediction"].astype(str).tolist()


def test_a_model_of_values_warns_of_shifted_spectra():
    rng = np.random.default_rng(0)
    axis = np.arange(400, 528)

    def spectra(amounts, shift=0):
        peaks = np.exp(-(((axis[:, None] - shift - [425, 460, 500]) / 4) ** 2))
        heights = np.column_stack([amounts, rng.uniform(1, 2, (len(amounts), 2))])
        return pd.DataFrame(rng.normal(heights @ peaks.T, 0.01), columns=axis.astype(str))

    amounts = rng.uniform(1, 3, 120)
    model = RareRegressor(regressor="sklearn.linear_model.Ridge", settings={"data.spectrum": True})
    model.fit(spectra(amounts), amounts)
    np.testing.assert_allclose(model.predict(spectra(amounts[:40])), amounts[:40], atol=0.2)
    assert model.predict_quantiles(spectra(amounts[:0]), [0.5]).shape == (0, 1)
    with pytest.warns(BatchWarning, match="instrument"):
        model.predict(spectra(amounts[:40], shift=3))


@pytest.fixture(scope="module")
def own_once(tmp_path_factory):
    """A project whose model holds the class that it names, and another that `trusted` lists."""
    changes = {"train.classifier": "named_method.Wrapped", "trusted": ["listed_part.Centroids"]}
    project = make_project(tmp_path_factory.mktemp("own"), patients(), QUICK | SMALL)
    (project.root / "listed_part.py").write_text(OWN_MODULE)
    (project.root / "named_method.py").write_text(
        "from listed_part import Centroids\n\n\n"
        "class Wrapped(Centroids):\n"
        "    def fit(self, X, y):\n"
        "        self.part_ = Centroids().fit(X, y)\n"
        "        return super().fit(X, y)\n"
    )
    project.edit_params(changes)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [*sys.path])
        run_stages(project)
    return project, predict(project, ROWS)["probability"]


@pytest.fixture
def own(own_once, tmp_path, monkeypatch):
    """That project once `params.yaml` names neither, as a new process finds it."""
    project = copy_of(own_once[0], tmp_path)
    project.edit_params({"train.classifier": "logistic_regression", "trusted": []})
    monkeypatch.setattr(sys, "path", [path for path in sys.path if not path.endswith("project")])
    for name in ("named_method", "listed_part"):
        sys.modules.pop(name, None)
    return project


ROUTES = {
    "file": predict,
    "request": lambda project, rows: by_request(ModelSource(project), rows),
    "export": lambda project, rows: by_export(
        project, rows, "--trust", "named_method.Wrapped", "--trust", "listed_part.Centroids"
    ),
    "inbox": by_inbox,
}


@pytest.mark.parametrize("route", ROUTES)
def test_the_live_model_scores_once_params_stop_naming_its_classes(own, own_once, route):
    np.testing.assert_allclose(ROUTES[route](own, ROWS)["probability"], own_once[1])


@pytest.mark.parametrize("mistake", ["train: [", "seed: soon"])
@pytest.mark.parametrize("route", ["file", "request", "export"])
def test_the_live_model_scores_with_a_mistake_in_params(own, own_once, route, mistake):
    (own.root / "params.yaml").write_text(mistake)
    np.testing.assert_allclose(ROUTES[route](own, ROWS)["probability"], own_once[1])


def test_the_live_model_is_monitored_and_evaluated(own):
    assert cli(own.root, "monitor")[0] == 0
    assert monitoring.monitor.fn(str(own.root)) == "waiting"
    patients(200, 4).to_csv(own.root / "cohort.csv", index=False)
    assert cli(own.root, "evaluate", "cohort.csv", "--out", "cohort")[0] == 0


def test_an_update_opens_the_live_model(own):
    status, said = update(own, patients(300, 4))
    assert (status, "Before learning" in said) == (0, True), said


def test_a_rollback_opens_the_earlier_model(own, own_once):
    run_stages(own, "train")
    assert cli(own.root, "rollback")[0] == 0
    np.testing.assert_allclose(predict(own, ROWS)["probability"], own_once[1])


def test_another_project_is_not_trusted_by_its_own_files(own, tmp_path):
    (own.root / "imported").unlink()
    shutil.copy(own.root / "data/raw/table.csv", tmp_path)
    status, said = cli(tmp_path, "predict", "table.csv", "--model", own.root)
    assert (status, "untrusted types" in said) == (2, True)
    assert not (own.root / "imported").exists()
