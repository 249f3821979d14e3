"""The service refuses other sites' pages, and does not hang on its journal."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi.testclient import TestClient

from helpers import LINEAR, cli, labelled, payments
from rarefold import RareClassifier
from rarefold._core.errors import StageFailed
from rarefold.serving.opening import ModelSource
from rarefold.serving.service import app

BODY = {"rows": [{"marker": 0, "echo": 0, "weight": 70, "visits": 2, "site": "North"}]}


@pytest.fixture(scope="module")
def following(tmp_path_factory):
    path = tmp_path_factory.mktemp("refusals") / "model.skops"
    RareClassifier(**LINEAR).fit(*labelled()).save(path)
    return app.LiveModelWatcher(ModelSource(path))


def statuses(service, **headers):
    client = TestClient(service, base_url="http://127.0.0.1:8000", headers=headers)
    replies = client.post("/predict", json=BODY), client.get("/openapi.json")
    assert ("north" in replies[1].text.lower()) == (replies[1].status_code == 200)
    return {reply.status_code for reply in replies}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Origin": "http://127.0.0.1:8000"}, 200),
        ({"Origin": "http://other.invalid"}, 403),
        ({"Origin": "http://127.0.0.1:3000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "other.invalid:8000"}, 403),
        ({"Host": "127.0.0.1.other.invalid"}, 403),
        ({"Host": "other.invalid:8000", "Origin": "http://other.invalid:8000"}, 403),
    ],
)
def test_another_sites_page_can_neither_post_nor_read(following, headers, status):
    assert statuses(app.build_app(following), **headers) == {status}


def test_a_proxys_name_passes_with_a_token_or_with_no_token_asked_for(following):
    name = {"Host": "models.invalid"}
    assert statuses(app.build_app(following, "key"), Authorization="Bearer key", **name) == {200}
    assert statuses(unguarded := app.build_app(following, hosts=None), **name) == {200}
    assert statuses(unguarded, Origin="http://other.invalid", **name) == {403}


def test_health_answers_and_the_queue_fails_at_once_behind_a_locked_journal(following, monkeypatch):
    n_threads, n_requests = 40, 60  # the first is the size of Starlette's pool
    arrived, waiting, timed_out = threading.Semaphore(0), threading.Semaphore(0), threading.Event()
    tries = []
    run_in_threadpool = app.run_in_threadpool

    def queued(*arguments):
        arrived.release()
        return run_in_threadpool(*arguments)

    def locked(*_):
        tries.append(1)
        waiting.release()
        timed_out.wait(60)
        raise StageFailed("The journal is locked.")

    with TestClient(app.build_app(following)) as client, ThreadPoolExecutor(n_requests) as pool:
        with monkeypatch.context() as patch:
            patch.setattr(app, "run_in_threadpool", queued)
            patch.setattr(app, "rows_of", locked)
            replies = [pool.submit(client.post, "/predict", json=BODY) for _ in range(n_requests)]
            assert all(arrived.acquire(timeout=60) for _ in range(n_requests))
            assert all(waiting.acquire(timeout=60) for _ in range(n_threads))
            assert client.get("/health").status_code == 200
            assert not any(reply.done() for reply in replies)
            timed_out.set()
            assert {reply.result().status_code for reply in replies} == {503}
        assert len(tries) == n_threads
        assert client.post("/predict", json=BODY).status_code == 200


def test_a_model_of_entities_is_not_served_without_a_journal(tmp_path):
    table = payments(600)
    model = RareClassifier(entity="card", time="paid", **LINEAR)
    model.fit(table.drop(columns="fraud"), table["fraud"]).save(tmp_path / "m.skops")
    status, said = cli(tmp_path, "serve", "--model", "m.skops", "--port", 0)
    assert (status, "--journal" in said) == (2, True)
