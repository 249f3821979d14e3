"""Requests that are too large, too slow or cut off, and exports that were."""

import json
import socket
import threading
import tracemalloc
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import uvicorn
from fastapi.testclient import TestClient
from jsonschema import validate

from helpers import eventually, killed_at, labelled
from rarefold import RareClassifier, RarefoldWarning, load_model
from rarefold.serving.opening import ModelSource
from rarefold.serving.service import app, listening
from rarefold.serving.service.app import LiveModelWatcher
from rarefold.serving.service.export import export

ROW = {"marker": 1, "echo": 90, "weight": 70, "visits": 2, "site": "North"}
HALF_SENT = b"POST /predict HTTP/1.1\r\nHost: here\r\nContent-Length: 999\r\n\r\n{"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("limits") / "model.skops"
    RareClassifier(classifier="incremental_svc", folds=2).fit(*labelled(200)).save(path)
    return path


def watching(path):
    return LiveModelWatcher(ModelSource(path))


def fields(count, start=0):
    return dict.fromkeys(map(str, range(start, start + count)), 0)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (lambda: fields(300_000), 413),
        (lambda: {"rows": [ROW], **fields(20_000)}, 422),
        (lambda: {"rows": [ROW | fields(300_000)]}, 413),
        (lambda: {"rows": [ROW | fields(500, 500 * row) for row in range(40)]}, 422),
        (lambda: {"rows": [ROW | {"x": [[]] * 500_000}]}, 413),
        (lambda: {"rows": [ROW | {"weight": "x" * 3_000_000}]}, 422),
        (lambda: {"rows": [ROW | {"site": "x" * 3_000_000}]}, 422),
        (lambda: {"rows": [ROW], "x" * 3_000_000: 1}, 422),
        (lambda: {"rows": [ROW | {"weight": "x" * 9_000}]}, 422),
        (lambda: {"rows": [ROW | {"site": "x" * 9_000}]}, 200),
        (lambda: {"rows": [ROW | fields(900)] * 5}, 200),
    ],
)
def test_a_large_request_takes_little_memory_and_gets_a_short_reply(path, body, status):
    client, content = TestClient(app.build_app(watching(path))), json.dumps(body()).encode()
    client.post("/predict", json={"rows": [ROW]})
    tracemalloc.start()
    try:
        reply = client.post("/predict", content=content)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (reply.status_code, len(reply.content) < 1_500) == (status, True), reply.text[:200]
    assert peak < 4 * len(content) + 5e6


def test_every_reply_matches_the_specification_and_advises_no_flag(path):
    client = TestClient(app.build_app(watching(path), "secret"))
    replies = [client.post("/predict", json={"rows": [ROW]})]
    client.headers["Authorization"] = "Bearer secret"
    replies += [
        client.post("/predict", json={"rows": [ROW], "explain": True}),
        client.post("/predict", json={"rows": [ROW] * 1_001, "explain": True}),
        client.post("/predict?explain=maybe", json={"rows": [ROW]}),
        client.post("/predict", json={"rows": [{"marker": 1}]}),
        client.post("/predict", json={"rows": [ROW], "threshold": 2}),
        client.post("/predict", json={"rows": [ROW | {"echo": text} for text in ("1,5", "1.5")]}),
    ]
    assert [reply.status_code for reply in replies[:6]] == [401, 200, 413, 422, 422, 422]
    specification = client.get("/openapi.json").json()
    responses = specification["paths"]["/predict"]["post"]["responses"]
    for reply in replies:
        schema = responses[str(reply.status_code)]["content"]["application/json"]["schema"]
        validate(reply.json(), schema | {"components": specification["components"]})
        assert "--" not in reply.text


@contextmanager
def half_sent_request(path, monkeypatch):
    """Yield a real server on loopback, and a connection that has sent it half of a request."""
    servers = []
    real_server = uvicorn.Server
    monkeypatch.setattr(
        uvicorn, "Server", lambda config: servers.append(real_server(config)) or servers[0]
    )
    arguments = (ModelSource(path), "127.0.0.1", 0, True)
    thread = threading.Thread(target=listening.serve, args=arguments, daemon=True)
    thread.start()
    (server,) = eventually(lambda: servers, 30)
    try:
        eventually(lambda: server.started, 30)
        with socket.create_connection(server.servers[0].sockets[0].getsockname(), 30) as client:
            client.sendall(HALF_SENT)
            eventually(lambda: server.server_state.tasks, 30, 0.001)
            yield server, client
    finally:
        server.should_exit = True
        thread.join(30)
    assert not thread.is_alive()


def test_a_stalled_upload_times_out(path, monkeypatch, capsys):
    monkeypatch.setattr(app, "PAUSE_SECONDS", 1)
    with half_sent_request(path, monkeypatch) as (_, client):
        assert client.makefile("rb").read().startswith(b"HTTP/1.1 408")
    assert capsys.readouterr().err == ""


def test_a_stalled_upload_does_not_keep_the_service_from_stopping(path, monkeypatch, capsys):
    monkeypatch.setattr(app, "PAUSE_SECONDS", 1_000)
    monkeypatch.setattr(listening, "SHUTDOWN_SECONDS", 0.2)
    with half_sent_request(path, monkeypatch) as (server, _):
        server.should_exit = True
        eventually(lambda: not server.server_state.tasks, 30)
    assert "Traceback" not in capsys.readouterr().err


def test_a_client_that_hangs_up_leaves_one_line(path, monkeypatch, capsys):
    with half_sent_request(path, monkeypatch) as (server, client):
        client.close()
        eventually(lambda: not server.server_state.tasks, 30)
    (line,) = capsys.readouterr().err.splitlines()
    assert "hung up" in line


def test_a_damaged_new_model_leaves_the_old_one_serving(path, tmp_path):
    (copy := tmp_path / "model.skops").write_bytes(content := bytearray(path.read_bytes()))
    client = TestClient(app.build_app(watching(copy)))
    before = client.post("/predict", json={"rows": [ROW]}).json()
    content[content.rindex(b"PK\x01\x02") + 10] = 99  # an unknown compression
    copy.write_bytes(content + b" ")
    after = client.post("/predict", json={"rows": [ROW]}).json()
    assert after["predictions"] == before["predictions"]
    assert "damaged" in after["warnings"][0]


@pytest.mark.parametrize("write", [3, 7])
def test_a_killed_export_can_be_repeated(path, tmp_path, write):
    folder = tmp_path / "export"
    assert killed_at(write, folder, lambda: export(ModelSource(path).open(), folder))
    assert list(folder.glob(".partial-*"))
    with pytest.warns(RarefoldWarning, match="holds training rows"):
        export(ModelSource(path).open(), folder)
    assert not list(folder.glob(".partial-*"))
    assert list(load_model(folder / "model.skops").feature_names_in_) == list(ROW)
    assert "jcamp" not in (folder / "requirements.txt").read_text()


def test_an_export_of_a_spectra_model_has_the_readers(tmp_path):
    rng = np.random.default_rng(0)
    spectra = pd.DataFrame(rng.normal(size=(60, 64)).cumsum(axis=1), columns=range(400, 464))
    model = RareClassifier(classifier="incremental_svc", folds=2, settings={"data.spectrum": True})
    model.fit(spectra, np.arange(60) < 15).save(tmp_path / "model.skops")
    with pytest.warns(RarefoldWarning, match="holds training rows"):
        export(ModelSource(tmp_path / "model.skops").open(), tmp_path / "export")
    pinned = (tmp_path / "export/requirements.txt").read_text()
    readers = ("brukeropus", "jcamp", "sandiaspecutils", "spc-io")
    assert [name for name in readers if f"\n{name}==" not in pinned] == []
