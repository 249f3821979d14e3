"""The service and an exported folder, as real processes on loopback."""

import json
import re
import socket
import sys
import threading
import venv
from importlib.metadata import distribution
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

from helpers import (
    AS_A_USER,
    LINEAR,
    OWN_MODULE,
    claims,
    cli,
    eventually,
    patients,
    run_stages,
    serving,
    shell,
)
from rarefold import RareClassifier, load_model
from rarefold.serving.opening import ModelSource
from rarefold.serving.service import app
from rarefold.serving.service.app import LiveModelWatcher


def records(table):
    return json.loads(table.to_json(orient="records", date_format="iso"))


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    X, y = claims()
    (model := RareClassifier(**LINEAR).fit(X, y)).save(
        path := tmp_path_factory.mktemp("served") / "model.skops"
    )
    return model, X[:20], LiveModelWatcher(ModelSource(path))


def test_clients_get_each_new_version_and_no_error(trained):
    rows, replies, done = patients(5, 3).drop(columns="label"), [], threading.Event()
    with serving(trained.root, "rarefold", "serve") as client:

        def ask():
            while not done.wait(0.05):
                replies.append(client.post("/predict", json={"rows": records(rows)}))

        askers = [threading.Thread(target=ask) for _ in range(4)]
        [asker.start() for asker in askers]
        try:
            eventually(lambda: replies)
            trained.edit_params({"train.classifier": "knn"})
            run_stages(trained, "train")
            eventually(lambda: replies[-1].json()["version"] == 2, 30)
            cli(trained.root, "rollback")
            assert client.get("/health").json() == {"status": "ok", "version": 1}
        finally:
            done.set()
            [asker.join() for asker in askers]
        trained.history.write_text("[]")
        assert client.get("/health").json() == {"status": "stale", "version": 1}
        assert (
            "not known which model"
            in client.post("/predict", json={"rows": records(rows)}).json()["warnings"][0]
        )
    expected = {
        n: load_model(trained.models / f"versions/000{n}/model.skops").predict_proba(rows)[:, 1]
        for n in (1, 2)
    }
    assert {reply.status_code for reply in replies} == {200}
    for reply in map(httpx.Response.json, replies):
        np.testing.assert_allclose(
            [one["probability"] for one in reply["predictions"]], expected[reply["version"]]
        )


def test_every_kind_of_column_gets_the_librarys_answer_with_reasons_and_a_schema(mixed):
    model, rows, following = mixed
    client = TestClient(app.build_app(following))
    reply = client.post("/predict", json={"rows": records(rows), "explain": True}).json()
    found = pd.DataFrame(reply["predictions"])
    np.testing.assert_allclose(found["probability"], model.predict_proba(rows)[:, 1])
    assert found["prediction"].tolist() == model.predict(rows).astype(str).tolist()
    for reasons, (_, parts) in zip(found["reasons"], model.explain(rows).iterrows(), strict=True):
        assert reasons[0]["part"] == pytest.approx(parts[reasons[0]["column"]])
    alone = client.post(
        "/predict", json={"rows": records(rows.rename(columns=str.upper))[3:4]}
    ).json()
    assert alone["predictions"][0]["probability"] == pytest.approx(found["probability"][3])
    odd = client.post("/predict", json={"rows": records(rows.assign(amount=rows["amount"] * 1e5))})
    assert "'amount'" in odd.json()["warnings"][0]
    body = client.get("/openapi.json").json()["paths"]["/predict"]["post"]["requestBody"]
    fields = body["content"]["application/json"]["schema"]["properties"]["rows"]["items"]
    assert (fields["required"], fields["properties"]["amount"]["type"]) == (
        list(rows),
        ["number", "null"],
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [("amount", "lots"), ("amount", [1]), ("amount", True), ("amount", 10**400), ("amount", "inf"),
     ("opened", "soon"), ("opened", 5), ("waited", 3),
     ("job", {"a": 1}), ("insured", "maybe"), ("count", ...)],
)  # fmt: skip
def test_a_bad_row_gets_a_4xx_that_names_the_field(mixed, name, value):
    rows = records(mixed[1][:2])
    rows[1].pop(name) if value is ... else rows[1].update({name: value})
    reply = TestClient(app.build_app(mixed[2])).post("/predict", json={"rows": rows})
    assert (reply.status_code, f"'{name}'" in reply.json()["detail"]) == (422, True), reply.text


def test_bodies_rows_and_strangers_have_limits(mixed, monkeypatch):
    client, row = TestClient(app.build_app(mixed[2], "sésame".encode().hex())), records(mixed[1])[0]
    assert [
        client.post("/predict", json={"rows": [row]}, headers=headers).status_code
        for headers in ({}, {"Authorization": "Bearer no"})
    ] == [401, 401]
    assert (client.get("/openapi.json").status_code, client.get("/health").status_code) == (
        401,
        200,
    )
    client.headers["Authorization"] = f"Bearer {'sésame'.encode().hex()}"
    bodies = {
        b"": 422,
        b"[" * 99_999: 422,
        b'{"rows": []}': 422,
        b'{"rows": [3]}': 422,
        b"\xff": 422,
    }
    bodies |= {
        json.dumps({"rows": [row]}): 200,
        json.dumps({"rows": [{}] * (app.MAX_ROWS + 1)}): 413,
    }
    assert {body: client.post("/predict", content=body).status_code for body in bodies} == bodies
    monkeypatch.setattr(app, "MAX_BODY_BYTES", 100)
    assert [
        client.post("/predict", content=body).status_code
        for body in (b" " * 101, iter([b" " * 60] * 2))
    ] == [413, 413]


def test_another_host_needs_a_token_and_a_taken_port_is_named(trained_once, monkeypatch):
    monkeypatch.delenv("RAREFOLD_TOKEN", raising=False)
    status, said = cli(trained_once.root, "serve", "--host", "0.0.0.0")
    assert (status, "RAREFOLD_TOKEN" in said) == (2, True)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, said = cli(trained_once.root, "serve", "--port", taken.getsockname()[1])
    assert (status, "--port" in said) == (2, True)


def environment_with_only(requirements, folder):
    """A new environment with links to the pinned distributions, so that it needs no network."""
    venv.create(folder, symlinks=True)
    packages = next(folder.glob("lib/*/site-packages"))
    for name, version in re.findall(r"(?m)^(?!rarefold)([\w.-]+)==(.+)", requirements.read_text()):
        assert (installed := distribution(name)).version == version
        for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(Path(installed.locate_file(top)))
    pip = (sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--no-index")
    shell(folder, *pip, "--no-compile", "--requirement", requirements)
    return folder / "bin"


def test_an_export_predicts_the_same_without_the_libraries_for_training(
    trained, tmp_path, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", AS_A_USER["PYTHONPATH"])
    (trained.root / "exported_methods.py").write_text(OWN_MODULE)
    trained.edit_params(
        {"train.classifier": "exported_methods.Centroids", "evaluate.baselines": False}
    )
    run_stages(trained, "train")
    rows = patients(20, 3)
    expected = load_model(trained.model, ["exported_methods.*"]).predict_proba(rows)[:, 1]
    for _ in range(2):
        assert cli(trained.root, "export", folder := tmp_path / "export")[0] == 0
    assert cli(trained.root, "export", "data")[0] == 2
    programs = environment_with_only(folder / "requirements.txt", tmp_path / "env")
    find = "import importlib.util as u, sys; print(*filter(u.find_spec, sys.argv[1:]))"
    assert (
        shell(
            folder,
            programs / "python",
            "-c",
            find,
            "torch",
            "dvc",
            "prefect",
            "great_expectations",
            "sklearn",
        )
        == "sklearn\n"
    )

    command = json.loads(re.search("CMD (.*)", (folder / "Dockerfile").read_text())[1])
    assert command[-2:] == ["--host", "0.0.0.0"]
    with serving(folder, programs / command[0], *command[1:-2]) as client:
        reply = client.post("/predict?explain=true", json={"rows": records(rows)}).json()
    assert reply["version"] == 2
    np.testing.assert_allclose([one["probability"] for one in reply["predictions"]], expected)
    rows.to_csv(folder / "rows.csv", index=False)
    predict = re.search("rarefold (predict .*)", (folder / "README.md").read_text())[1].split()
    shell(folder, programs / "rarefold", *predict, "-o", "out.csv")
    np.testing.assert_allclose(pd.read_csv(folder / "out.csv")["probability"], expected)
